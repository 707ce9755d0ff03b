//! Keeps the transition values of PostgreSQL's aggregates.

use pgrx::pg_sys::{self, NullableDatum, Oid, ffi::pg_guard_ffi_boundary};
use pgrx::varlena;

use crate::pg::function::Function;
use crate::pg::plan::PlanState;
use crate::pg::sys;

#[derive(Clone, Copy)]
pub(super) struct State {
    pub(super) value: NullableDatum,
    /// A strict function with no initial value takes its first input as the state.
    pub(super) awaits_input: bool,
}

/// Where states that are passed by reference live.
pub(super) struct Store {
    pub(super) context: *mut pg_sys::ExprContext,
    len: i16,
    by_value: bool,
}

impl Store {
    pub(super) fn new(state_type: Oid, node: PlanState) -> Self {
        // SAFETY: the node is being started, so its query's state is live.
        let mut store = Self { context: unsafe { pg_sys::CreateExprContext(node.state) }, len: 0, by_value: false };
        // SAFETY: a catalog lookup that fills two variables.
        unsafe { pg_sys::get_typlenbyval(state_type, &raw mut store.len, &raw mut store.by_value) };
        store
    }

    pub(super) fn memory(&self) -> pg_sys::MemoryContext {
        // SAFETY: the context lasts as long as the query.
        unsafe { (*self.context).ecxt_per_tuple_memory }
    }

    /// A value of the state's type that lasts until the store is reset.
    pub(super) unsafe fn keep(&self, value: NullableDatum) -> NullableDatum {
        if self.by_value || value.isnull {
            return value;
        }
        // SAFETY: the caller vouches for the value's type.
        unsafe {
            // Only a function that knows of aggregates may keep a state expanded, and it does so in their memory. Any
            // other could take over such an argument, and free it.
            if self.is_expanded(value) && (*(*pg_sys::DatumGetEOHP(value.value)).eoh_context).parent == self.memory() {
                return value;
            }
            let previous = pg_sys::MemoryContextSwitchTo(self.memory());
            let kept = pg_guard_ffi_boundary(|| sys::datumCopy(value.value, false, self.len.into()));
            pg_sys::MemoryContextSwitchTo(previous);
            NullableDatum { value: kept, isnull: false }
        }
    }

    /// Whether a value of the state's type is an expanded object that may be changed in place.
    unsafe fn is_expanded(&self, state: NullableDatum) -> bool {
        let pointer = state.value.cast_mut_ptr();
        // SAFETY: a value of length -1 is a varlena.
        self.len == -1
            && !state.isnull
            && unsafe {
                varlena::varatt_is_1b_e(pointer)
                    && u32::from(varlena::vartag_external(pointer)) == pg_sys::vartag_external::VARTAG_EXPANDED_RW
            }
    }

    /// Calls `function` with the state and the inputs that it has been given, and makes its result the state.
    #[inline(always)]
    pub(super) unsafe fn advance(&self, state: &mut State, function: Function) {
        let old = state.value;
        // SAFETY: the caller vouches for the types, and `keep` allocated the old state.
        unsafe {
            if state.awaits_input && function.is_strict() {
                *state = State { value: self.keep(function.argument(1)), awaits_input: false };
                return;
            }
            function.set(0, old);
            state.value = function.call_again();
            state.awaits_input &= state.value.isnull;
            if self.by_value || (!old.isnull && !state.value.isnull && old.value == state.value.value) {
                return;
            }
            state.value = self.keep(state.value);
            if self.is_expanded(old) {
                pg_sys::DeleteExpandedObject(old.value);
            } else if !old.isnull {
                pg_sys::pfree(old.value.cast_mut_ptr());
            }
        }
    }

    /// The state as an argument that the function must not take over.
    pub(super) unsafe fn lend(&self, state: State) -> NullableDatum {
        // SAFETY: the state is of its type.
        unsafe {
            if !self.is_expanded(state.value) {
                return state.value;
            }
            NullableDatum { value: pg_sys::MakeExpandedObjectReadOnlyInternal(state.value.value), isnull: false }
        }
    }
}
