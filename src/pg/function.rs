//! Calls one of PostgreSQL's functions many times.

use pgrx::pg_sys::{self, NullableDatum, Oid, ffi::pg_guard_ffi_boundary};

use super::datum::{Arena, NULL};

/// A prepared call. It lives in the memory context that was current when it was made.
#[derive(Clone, Copy)]
pub(super) struct Function(pg_sys::FunctionCallInfo);

impl Function {
    pub(super) fn new(oid: Oid, arguments: usize, collation: Oid) -> Self {
        let size = size_of::<pg_sys::FunctionCallInfoBaseData>() + arguments * size_of::<NullableDatum>();
        // SAFETY: both allocations have their type's size, and zeros are valid in the fields that are not set.
        unsafe {
            let call = pg_sys::palloc0(size).cast::<pg_sys::FunctionCallInfoBaseData>();
            (*call).flinfo = pg_sys::palloc0(size_of::<pg_sys::FmgrInfo>()).cast();
            pg_sys::fmgr_info(oid, (*call).flinfo);
            ((*call).nargs, (*call).fncollation) = (arguments as i16, collation);
            std::slice::from_raw_parts_mut((*call).args.as_mut_ptr(), arguments).fill(NULL);
            Self(call)
        }
    }

    /// Gives the function an expression to learn its argument types from, and the node that it is called by.
    pub(super) fn describe(self, expression: *mut pg_sys::FuncExpr, caller: *mut pg_sys::Node) {
        // SAFETY: the call is live.
        unsafe { ((*(*self.0).flinfo).fn_expr, (*self.0).context) = (expression.cast(), caller) };
    }

    pub(super) fn is_strict(self) -> bool {
        // SAFETY: the call is live.
        unsafe { (*(*self.0).flinfo).fn_strict }
    }

    /// Sets one argument for the next calls.
    #[inline(always)]
    pub(super) fn set(self, position: usize, argument: NullableDatum) {
        // SAFETY: the call is live and has room for `nargs` arguments.
        let place = unsafe { &mut (*self.0).args.as_mut_slice((*self.0).nargs as usize)[position] };
        // Copying the pair as one would wait for the two stores that made it.
        (place.value, place.isnull) = (argument.value, argument.isnull);
    }

    /// Arguments that are not given stay as they were, at first NULL. A strict function is not called with a NULL.
    ///
    /// # Safety
    /// All arguments have the function's types.
    #[inline(always)]
    pub(super) unsafe fn call(self, arguments: impl IntoIterator<Item = NullableDatum>) -> NullableDatum {
        arguments.into_iter().enumerate().for_each(|(position, argument)| self.set(position, argument));
        // SAFETY: the caller's promise is the same.
        unsafe { self.call_again() }
    }

    /// NULL if the function has no such argument.
    pub(super) fn argument(self, position: usize) -> NullableDatum {
        // SAFETY: the call is live and has room for `nargs` arguments.
        unsafe { (*self.0).args.as_slice((*self.0).nargs as usize) }.get(position).copied().unwrap_or(NULL)
    }

    /// # Safety
    /// The arguments that have been set have the function's types.
    #[inline(always)]
    pub(super) unsafe fn call_again(self) -> NullableDatum {
        // SAFETY: the call is live and has room for `nargs` arguments.
        unsafe {
            let places = (*self.0).args.as_slice((*self.0).nargs as usize);
            if self.is_strict() && places.iter().any(|argument| argument.isnull) {
                return NULL;
            }
            (*self.0).isnull = false;
            let function = (*(*self.0).flinfo).fn_addr.expect("a function has an address");
            let value = pg_guard_ffi_boundary(|| function(self.0));
            NullableDatum { value, isnull: (*self.0).isnull }
        }
    }
}

/// Memory for the arguments of calls, and for what the functions leave behind.
pub(super) struct Scratch {
    memory: pg_sys::MemoryContext,
    arena: Arena,
}

impl Scratch {
    /// It lasts as long as the current memory context.
    pub(super) fn new() -> Self {
        // SAFETY: both belong to the current context.
        unsafe {
            let parent = pg_sys::CurrentMemoryContext;
            let memory = pg_sys::AllocSetContextCreateInternal(parent, c"pg_ao calls".as_ptr(), 0, 8 << 10, 8 << 20);
            Self { memory, arena: Arena::new(parent) }
        }
    }

    pub(super) fn memory(&self) -> pg_sys::MemoryContext {
        self.memory
    }

    /// Runs `work` in this memory, and then frees what it allocated.
    #[inline]
    pub(super) fn run<R>(&mut self, work: impl FnOnce(&mut Arena) -> R) -> R {
        // SAFETY: both contexts are live. After an error, PostgreSQL's recovery chooses the current one.
        unsafe {
            let previous = pg_sys::MemoryContextSwitchTo(self.memory);
            let result = work(&mut self.arena);
            pg_sys::MemoryContextSwitchTo(previous);
            if !(*self.memory).isReset || !(*self.memory).firstchild.is_null() {
                pg_sys::MemoryContextReset(self.memory);
            }
            self.arena.reset();
            result
        }
    }
}
