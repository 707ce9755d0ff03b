//! Adapts PostgreSQL's own scan nodes to AO tables, once the executor has made them.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, NodeTag, PlanState};

use crate::pg::guard;
use crate::pg::storage::index::take_columns;
use crate::pg::storage::slot::Slot;

thread_local!(static SLOTS_MADE: Cell<u64> = const { Cell::new(0) });

pub fn note_new_slot() {
    SLOTS_MADE.set(SLOTS_MADE.get() + 1);
}

/// Starting a plan changes this only if one of PostgreSQL's nodes holds rows of an AO table.
pub(in crate::pg) fn slots_made() -> u64 {
    SLOTS_MADE.get()
}

/// # Safety
/// `state` is null or a node that has been started.
pub(in crate::pg) unsafe fn adapt(state: *mut PlanState) {
    // SAFETY: by the caller's promise.
    unsafe { visit(state, null_mut()) };
}

unsafe extern "C-unwind" fn visit(state: *mut PlanState, _: *mut c_void) -> bool {
    // SAFETY: the walker passes nodes of the plan, each of which is what its tag says.
    guard(|| unsafe {
        let Some(plan) = state.as_ref().map(|state| state.plan) else { return false };
        match (*state).type_ {
            NodeTag::T_SeqScanState
            | NodeTag::T_SampleScanState
            | NodeTag::T_TidScanState
            | NodeTag::T_TidRangeScanState => {
                want_used_columns(state, &[]);
            }
            NodeTag::T_IndexScanState => {
                let plan = plan.cast::<pg_sys::IndexScan>();
                want_used_columns(state, &[(*plan).indexqualorig, (*plan).indexorderbyorig]);
            }
            NodeTag::T_IndexOnlyScanState => {
                Slot::new((*state.cast::<pg_sys::IndexOnlyScanState>()).ioss_TableSlot).want_only(&[])
            }
            NodeTag::T_BitmapHeapScanState => {
                want_used_columns(state, &[(*plan.cast::<pg_sys::BitmapHeapScan>()).bitmapqualorig]);
                // The node would prefetch TID blocks as pages of the file, which may not reach that far.
                #[cfg(not(from_pg18))]
                if crate::pg::storage::relation::Relation::new((*state.cast::<pg_sys::ScanState>()).ss_currentRelation)
                    .is_ao()
                {
                    (*state.cast::<pg_sys::BitmapHeapScanState>()).prefetch_maximum = 0;
                }
            }
            #[cfg(not(from_pg18))]
            NodeTag::T_ModifyTableState => {
                rechecks::watch(&raw mut (*state.cast::<pg_sys::ModifyTableState>()).mt_epqstate)
            }
            #[cfg(not(from_pg18))]
            NodeTag::T_LockRowsState => rechecks::watch(&raw mut (*state.cast::<pg_sys::LockRowsState>()).lr_epqstate),
            _ => {}
        }
        pg_sys::planstate_tree_walker(state, Some(visit), null_mut())
    })
}

/// Tells the node's slot which columns its plan uses.
unsafe fn want_used_columns(state: *mut PlanState, rechecks: &[*mut pg_sys::List]) {
    // SAFETY: the caller passes a scan node, and lists of its expressions.
    unsafe {
        let (plan, mut used) = ((*state).plan, null_mut());
        for expressions in [(*plan).targetlist, (*plan).qual].iter().chain(rechecks) {
            pg_sys::pull_varattnos(expressions.cast(), (*plan.cast::<pg_sys::Scan>()).scanrelid, &mut used);
        }
        if let Some(columns) = take_columns(used) {
            Slot::new((*state.cast::<pg_sys::ScanState>()).ss_ScanTupleSlot).want_only(&columns);
        }
    }
}

/// The recheck of a row that has just been changed starts the subqueries anew, and no hook hears of it.
#[cfg(not(from_pg18))]
pub(in crate::pg) mod rechecks {
    use std::cell::{Cell, RefCell};

    use pgrx::pg_sys::EPQState;
    use pgrx::{PgList, PgMemoryContexts};

    use crate::pg::owned::Extended;

    thread_local! {
        static WATCHED: RefCell<Vec<*mut EPQState>> = const { RefCell::new(Vec::new()) };
        static SLOTS_WHEN_ADAPTED: Cell<u64> = const { Cell::new(0) };
    }

    /// Goes with the memory of its query.
    struct Watch(*mut EPQState);

    impl Drop for Watch {
        fn drop(&mut self) {
            WATCHED.with_borrow_mut(|watched| watched.retain(|recheck| *recheck != self.0));
        }
    }

    pub(in crate::pg) unsafe fn watch(recheck: *mut EPQState) {
        // SAFETY: the caller passes part of a started node.
        unsafe {
            let executor = &*(*recheck).parentestate;
            if !(*executor.es_plannedstmt).subplans.is_null() && !WATCHED.with_borrow(|all| all.contains(&recheck)) {
                PgMemoryContexts::For(executor.es_query_cxt).switch_to(|_| Extended::allocate((), Watch(recheck)));
                WATCHED.with_borrow_mut(|watched| watched.push(recheck));
            }
        }
    }

    /// Call before a bitmap scan gets to prefetch.
    pub fn adapt() {
        if SLOTS_WHEN_ADAPTED.replace(super::slots_made()) == super::slots_made() {
            return;
        }
        for recheck in WATCHED.with_borrow(Vec::clone) {
            // SAFETY: a recheck is watched only while its query is alive. The list holds nodes or nulls.
            unsafe {
                let Some(executor) = (*recheck).recheckestate.as_ref() else { continue };
                PgList::from_pg(executor.es_subplanstates).iter_ptr().for_each(|state| super::adapt(state));
            }
        }
    }
}
