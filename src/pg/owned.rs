//! Rust values that live inside PostgreSQL's structures.

use std::ffi::c_void;

use pgrx::pg_sys;

/// A C header followed by our state, as PostgreSQL expects an access method's descriptors to be.
///
/// It has a memory context of its own, so that an abort, which calls no end callback, still drops the state.
#[repr(C)]
pub struct Extended<Header, State> {
    pub header: Header,
    pub state: State,
    context: pg_sys::MemoryContext,
    on_reset: pg_sys::MemoryContextCallback,
}

impl<Header, State> Extended<Header, State> {
    /// The state's drop must not call PostgreSQL.
    pub fn allocate(header: Header, state: State) -> *mut Header {
        unsafe extern "C-unwind" fn drop_state<State>(state: *mut c_void) {
            // SAFETY: a context calls each callback once, before it frees its memory.
            unsafe { state.cast::<State>().drop_in_place() }
        }

        const { assert!(align_of::<Self>() <= pg_sys::MAXIMUM_ALIGNOF as usize) };
        // SAFETY: the allocation is new, aligned and large enough. These sizes let PostgreSQL recycle the context.
        unsafe {
            let context =
                pg_sys::AllocSetContextCreateInternal(pg_sys::CurrentMemoryContext, c"pg_ao".as_ptr(), 0, 1024, 8192);
            let this = pg_sys::MemoryContextAlloc(context, size_of::<Self>()).cast::<Self>();
            let arg = (&raw mut (*this).state).cast();
            let on_reset =
                pg_sys::MemoryContextCallback { func: Some(drop_state::<State>), arg, next: std::ptr::null_mut() };
            this.write(Self { header, state, context, on_reset });
            pg_sys::MemoryContextRegisterResetCallback(context, &raw mut (*this).on_reset);
            this.cast()
        }
    }

    /// # Safety
    /// `header` came from [`Self::allocate`] and has not been freed.
    pub unsafe fn of<'a>(header: *mut Header) -> &'a mut Self {
        // SAFETY: the header comes first.
        unsafe { &mut *header.cast() }
    }

    /// # Safety
    /// As for [`Self::of`]. It is not used afterwards.
    pub unsafe fn free(header: *mut Header) {
        // SAFETY: the context holds nothing else.
        unsafe { pg_sys::MemoryContextDelete(Self::of(header).context) }
    }
}

/// The same, for a state that is made only when it is first needed.
#[repr(C)]
pub struct Deferred<Header, State> {
    header: Header,
    context: pg_sys::MemoryContext,
    state: *mut Extended<(), State>,
}

impl<Header, State> Deferred<Header, State> {
    pub fn allocate(header: Header) -> *mut Header {
        // SAFETY: the allocation is new, aligned and large enough.
        unsafe {
            let this = pg_sys::palloc(size_of::<Self>()).cast::<Self>();
            this.write(Self { header, context: pg_sys::CurrentMemoryContext, state: std::ptr::null_mut() });
            this.cast()
        }
    }

    /// # Safety
    /// `header` came from [`Self::allocate`] and has not been freed.
    #[inline]
    pub unsafe fn state<'a>(header: *mut Header, make: impl FnOnce() -> State) -> &'a mut State {
        // SAFETY: the header comes first, and the context that holds it is alive.
        unsafe {
            let this = &mut *header.cast::<Self>();
            if this.state.is_null() {
                let (state, previous) = (make(), pg_sys::MemoryContextSwitchTo(this.context));
                this.state = Extended::allocate((), state).cast();
                pg_sys::MemoryContextSwitchTo(previous);
            }
            &mut (*this.state).state
        }
    }

    /// # Safety
    /// As for [`Self::state`]. It is not used afterwards.
    pub unsafe fn free(header: *mut Header) {
        // SAFETY: both allocations are ours.
        unsafe {
            let state = (*header.cast::<Self>()).state;
            if !state.is_null() {
                Extended::<(), State>::free(state.cast());
            }
            pg_sys::pfree(header.cast());
        }
    }
}
