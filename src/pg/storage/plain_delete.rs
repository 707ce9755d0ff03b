//! Runs a `DELETE` that does nothing but delete, many rows at a time.
//!
//! At the first row that somebody else holds or has changed, PostgreSQL's node starts the scan again. It passes over
//! the rows that this command has deleted already, as it would if a join had brought them twice.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;

use ao_format::table::RowNumber;
use pgrx::pg_sys::{self, ModifyTableState, NodeTag, PlanState, ResultRelInfo, TupleTableSlot};

use crate::pg::guard;
use crate::pg::plan::{self, Raw};
use crate::pg::storage::lifecycle::callbacks;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::tid;

const BATCH_ROWS: usize = 2048;
/// Rows that come out of order, as those of a sorted segment file do, share pages of the visimap only in such numbers.
const SCATTERED_ROWS: usize = 1 << 20;

thread_local!(static ROW_BY_ROW: Cell<pg_sys::ExecProcNodeMtd> = const { Cell::new(None) });

/// # Safety
/// `state` is the top node of a `DELETE` that has been started.
pub(in crate::pg) unsafe fn take_over(state: *mut PlanState) {
    // SAFETY: the node is what its tag says.
    unsafe {
        if (*state).type_ == NodeTag::T_ModifyTableState && is_plain(&*state.cast()) {
            ROW_BY_ROW.set((*state).ExecProcNodeReal.replace(run));
        }
    }
}

/// Whether nothing can tell when each row is deleted, or that the scan runs twice.
unsafe fn is_plain(node: &ModifyTableState) -> bool {
    // SAFETY: the node has been started, and has as many tables as it says.
    unsafe {
        let (executor, tables) =
            (&*node.ps.state, std::slice::from_raw_parts(node.resultRelInfo, node.mt_nrels as usize));
        let statement = &*executor.es_plannedstmt;
        statement.rowMarks.is_null()
            && statement.subplans.is_null()
            && executor.es_crosscheck_snapshot.is_null()
            && tables
                .iter()
                .all(|table| Relation::new(table.ri_RelationDesc).is_ao() && table.ri_projectReturning.is_null())
            && !tables.iter().chain(node.rootResultRelInfo.as_ref()).any(|table| has_delete_triggers(table))
            && !is_volatile(node.ps.lefttree, null_mut())
    }
}

unsafe fn has_delete_triggers(table: &ResultRelInfo) -> bool {
    // SAFETY: the description is null or live.
    unsafe { table.ri_TrigDesc.as_ref() }.is_some_and(|triggers| {
        triggers.trig_delete_before_row
            || triggers.trig_delete_after_row
            || triggers.trig_delete_before_statement
            || triggers.trig_delete_after_statement
    })
}

unsafe extern "C-unwind" fn is_volatile(state: *mut PlanState, _: *mut c_void) -> bool {
    // SAFETY: the walker passes nodes of the plan. In a plan without joins, only a filter can be volatile.
    guard(|| unsafe {
        pg_sys::contain_volatile_functions((*(*state).plan).qual.cast())
            || pg_sys::planstate_tree_walker(state, Some(is_volatile), null_mut())
    })
}

unsafe extern "C-unwind" fn run(state: *mut PlanState) -> *mut TupleTableSlot {
    let node = state.cast::<ModifyTableState>();
    // SAFETY: this is the node that was taken over. PostgreSQL's function may leave by a long jump, and has nothing
    // to do for a node that is done.
    unsafe {
        guard(|| {
            if !(*node).mt_done {
                (*node).mt_done = delete_all(node).is_some();
            }
            if !(*node).mt_done {
                pg_sys::ExecReScan((*state).lefttree);
            }
        });
        ROW_BY_ROW.get().unwrap_unchecked()(state)
    }
}

/// `None` if a row needs PostgreSQL's node.
unsafe fn delete_all(node: *mut ModifyTableState) -> Option<()> {
    // SAFETY: the node is live, and its input has each row's `ctid`, with its table's OID if there are several.
    unsafe {
        let (input, executor) = (plan::PlanState::wrap((*node).ps.lefttree), (*node).ps.state);
        let (mut table, mut rows) = ((*node).resultRelInfo, Vec::new());
        let delete = |table: *mut ResultRelInfo, rows: &mut Vec<RowNumber>| {
            if rows.is_empty() {
                return Some(());
            }
            rows.sort_unstable();
            let deleted =
                (callbacks().delete_many)(Relation::new((*table).ri_RelationDesc), rows, (*executor).es_output_cid);
            if (*node).canSetTag {
                (*executor).es_processed += deleted as u64;
            }
            (deleted == rows.len()).then(|| rows.clear())
        };
        while let Some(slot) = input.next_tuple() {
            let column = |number: i32| pg_sys::slot_getattr(slot.raw(), number, &mut false);
            if (*node).mt_resultOidAttno > 0 {
                let oid = pg_sys::Oid::from(column((*node).mt_resultOidAttno).value() as u32);
                if oid != (*(*table).ri_RelationDesc).rd_id {
                    delete(table, &mut rows)?;
                    table = pg_sys::ExecLookupResultRelByOid(node, oid, false, true);
                }
            }
            rows.push(tid::row(*column((*table).ri_RowIdAttNo.into()).cast_mut_ptr())?);
            if rows.len() == SCATTERED_ROWS || (rows.len() == BATCH_ROWS && rows.is_sorted()) {
                delete(table, &mut rows)?;
            }
        }
        delete(table, &mut rows)
    }
}
