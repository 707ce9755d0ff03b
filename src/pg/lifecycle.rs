//! Hooks at the edges of statements and transactions.
//!
//! They see every statement of the backend, so they call on to PostgreSQL outside any guard.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use pgrx::pg_sys::{self, NodeTag, QueryDesc, SubTransactionId, SubXactEvent, XactEvent};

use super::guard;
use super::index::take_columns;
use super::slot::Slot;

pub struct Events {
    /// Something is about to happen that needs every buffered row in its table.
    pub needs_all_rows: fn(),
    pub command_ended: fn(u32),
    pub subtransaction_aborted: fn(SubTransactionId),
    pub transaction_ended: fn(),
}

struct Chain {
    events: Events,
    start: pg_sys::ExecutorStart_hook_type,
    finish: pg_sys::ExecutorFinish_hook_type,
    utility: pg_sys::ProcessUtility_hook_type,
}

static CHAIN: OnceLock<Chain> = OnceLock::new();

thread_local!(static SLOTS_MADE: Cell<u64> = const { Cell::new(0) });

/// Lets the executor hook pass over plans that touch no AO table.
pub fn note_new_slot() {
    SLOTS_MADE.set(SLOTS_MADE.get() + 1);
}

fn chain() -> &'static Chain {
    CHAIN.get().expect("hooks run only once installed")
}

pub fn install(events: Events) {
    // SAFETY: the backend has one thread, and each new hook calls the one that it replaces.
    CHAIN.get_or_init(|| unsafe {
        pg_sys::RegisterXactCallback(Some(on_transaction), null_mut());
        pg_sys::RegisterSubXactCallback(Some(on_subtransaction), null_mut());
        Chain {
            events,
            start: (&raw mut pg_sys::ExecutorStart_hook).replace(Some(start_executor)),
            finish: (&raw mut pg_sys::ExecutorFinish_hook).replace(Some(finish_executor)),
            utility: (&raw mut pg_sys::ProcessUtility_hook).replace(Some(process_utility)),
        }
    });
}

unsafe extern "C-unwind" {
    fn standard_ExecutorStart(query: *mut QueryDesc, flags: c_int);
    fn standard_ExecutorFinish(query: *mut QueryDesc);
}

unsafe extern "C-unwind" fn on_transaction(event: XactEvent::Type, _: *mut c_void) {
    guard(match event {
        XactEvent::XACT_EVENT_PRE_COMMIT
        | XactEvent::XACT_EVENT_PRE_PREPARE
        | XactEvent::XACT_EVENT_PARALLEL_PRE_COMMIT => chain().events.needs_all_rows,
        _ => chain().events.transaction_ended,
    });
}

unsafe extern "C-unwind" fn on_subtransaction(
    event: SubXactEvent::Type,
    id: SubTransactionId,
    _: SubTransactionId,
    _: *mut c_void,
) {
    if event == SubXactEvent::SUBXACT_EVENT_ABORT_SUB {
        guard(|| (chain().events.subtransaction_aborted)(id));
    }
}

unsafe extern "C-unwind" fn start_executor(query: *mut QueryDesc, flags: c_int) {
    // SAFETY: the arguments are the executor's own.
    unsafe {
        if (*(*query).plannedstmt).parallelModeNeeded {
            guard(chain().events.needs_all_rows);
        }
        let slots_before = SLOTS_MADE.get();
        chain().start.unwrap_or(standard_ExecutorStart)(query, flags);
        if SLOTS_MADE.get() != slots_before {
            adapt_scans((*query).planstate, null_mut());
        }
    }
}

unsafe extern "C-unwind" fn finish_executor(query: *mut QueryDesc) {
    // SAFETY: the argument is the executor's own.
    unsafe {
        chain().finish.unwrap_or(standard_ExecutorFinish)(query);
        if (*query).operation != pg_sys::CmdType::CMD_SELECT || (*(*query).plannedstmt).hasModifyingCTE {
            guard(|| (chain().events.command_ended)((*(*query).estate).es_output_cid));
        }
    }
}

unsafe extern "C-unwind" fn process_utility(
    planned: *mut pg_sys::PlannedStmt,
    text: *const c_char,
    read_only: bool,
    context: pg_sys::ProcessUtilityContext::Type,
    parameters: pg_sys::ParamListInfo,
    environment: *mut pg_sys::QueryEnvironment,
    destination: *mut pg_sys::DestReceiver,
    completion: *mut pg_sys::QueryCompletion,
) {
    use NodeTag::*;
    // SAFETY: the arguments are PostgreSQL's.
    unsafe {
        let tag = (*(*planned).utilityStmt).type_;
        // Triggers run these for row after row, and none of them touches a table but through the executor.
        let is_harmless = matches!(
            tag,
            T_TransactionStmt
                | T_VariableSetStmt
                | T_VariableShowStmt
                | T_NotifyStmt
                | T_CallStmt
                | T_DoStmt
                | T_LockStmt
        );
        if !is_harmless {
            guard(chain().events.needs_all_rows);
        }
        let command = (tag == T_CopyStmt).then(|| guard(|| pg_sys::GetCurrentCommandId(false)));
        let next = chain().utility.unwrap_or(super::ddl::standard_ProcessUtility);
        next(planned, text, read_only, context, parameters, environment, destination, completion);
        if let Some(command) = command {
            guard(|| (chain().events.command_ended)(command));
        }
    }
}

/// Tells the slots of PostgreSQL's own scan nodes which columns their plans use.
unsafe extern "C-unwind" fn adapt_scans(state: *mut pg_sys::PlanState, _: *mut c_void) -> bool {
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
                #[cfg(not(feature = "pg18"))]
                if super::relation::Relation::new((*state.cast::<pg_sys::ScanState>()).ss_currentRelation).is_ao() {
                    (*state.cast::<pg_sys::BitmapHeapScanState>()).prefetch_maximum = 0;
                }
            }
            _ => {}
        }
        pg_sys::planstate_tree_walker(state, Some(adapt_scans), null_mut())
    })
}

unsafe fn want_used_columns(state: *mut pg_sys::PlanState, rechecks: &[*mut pg_sys::List]) {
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
