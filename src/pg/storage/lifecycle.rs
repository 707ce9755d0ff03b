//! Hooks at the edges of statements and transactions.
//!
//! They see every statement of the backend, so they call on to PostgreSQL outside any guard.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use ao_format::table::RowNumber;
use pgrx::pg_sys::{self, NodeTag, QueryDesc, SubTransactionId, SubXactEvent, XactEvent};

use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::SystemColumns;
use crate::pg::storage::{scan_nodes, swaps, xact};
use crate::pg::sys;
use crate::pg::{datum, ddl, export, guard, import};

/// What the layers above do for this one.
pub struct Callbacks {
    /// Something is about to happen that needs every buffered row in its table.
    pub needs_all_rows: fn(),
    pub command_ended: fn(u32),
    /// The transaction has written all its rows, and is about to commit or be prepared.
    pub committing: fn(),
    pub subtransaction_aborted: fn(SubTransactionId),
    pub transaction_ended: fn(),
    pub find_system_columns: fn(Relation, RowNumber) -> Option<SystemColumns>,
    /// Copies the bytes of one column of a row, which must be as many as there is room for.
    pub copy_value: fn(Relation, RowNumber, usize, &mut [u8]),
}

struct Chain {
    callbacks: Callbacks,
    start: pg_sys::ExecutorStart_hook_type,
    finish: pg_sys::ExecutorFinish_hook_type,
    utility: pg_sys::ProcessUtility_hook_type,
}

static CHAIN: OnceLock<Chain> = OnceLock::new();

thread_local! {
    /// The command of the last statement to start that writes, if that is an `INSERT` which returns nothing.
    static PLAIN_INSERT: Cell<Option<u32>> = const { Cell::new(None) };
}

/// Whether the command is known to show nobody the TIDs of its rows.
#[inline]
pub fn is_plain_insert(command: u32) -> bool {
    PLAIN_INSERT.get() == Some(command)
}

fn chain() -> &'static Chain {
    CHAIN.get().expect("hooks run only once installed")
}

pub(in crate::pg) fn callbacks() -> &'static Callbacks {
    &chain().callbacks
}

pub fn install(callbacks: Callbacks) {
    // SAFETY: the backend has one thread, and each new hook calls the one that it replaces.
    CHAIN.get_or_init(|| unsafe {
        pg_sys::RegisterXactCallback(Some(on_transaction), null_mut());
        pg_sys::RegisterSubXactCallback(Some(on_subtransaction), null_mut());
        Chain {
            callbacks,
            start: (&raw mut pg_sys::ExecutorStart_hook).replace(Some(start_executor)),
            finish: (&raw mut pg_sys::ExecutorFinish_hook).replace(Some(finish_executor)),
            utility: (&raw mut pg_sys::ProcessUtility_hook).replace(Some(process_utility)),
        }
    });
}

unsafe extern "C-unwind" fn on_transaction(event: XactEvent::Type, _: *mut c_void) {
    guard(match event {
        XactEvent::XACT_EVENT_PRE_COMMIT | XactEvent::XACT_EVENT_PRE_PREPARE => prepare_commit,
        XactEvent::XACT_EVENT_PARALLEL_PRE_COMMIT => callbacks().needs_all_rows,
        _ => end_transaction,
    });
}

fn prepare_commit() {
    swaps::check_transaction();
    (callbacks().needs_all_rows)();
    (callbacks().committing)();
}

fn end_transaction() {
    (callbacks().transaction_ended)();
    PLAIN_INSERT.take();
    xact::forget_outcomes();
    datum::forget_base_types();
}

unsafe extern "C-unwind" fn on_subtransaction(
    event: SubXactEvent::Type,
    id: SubTransactionId,
    _: SubTransactionId,
    _: *mut c_void,
) {
    if event == SubXactEvent::SUBXACT_EVENT_ABORT_SUB {
        guard(|| (callbacks().subtransaction_aborted)(id));
    }
}

unsafe extern "C-unwind" fn start_executor(query: *mut QueryDesc, flags: c_int) {
    // SAFETY: the arguments are the executor's own.
    unsafe {
        if (*(*query).plannedstmt).parallelModeNeeded {
            guard(callbacks().needs_all_rows);
        }
        let slots_before = scan_nodes::slots_made();
        chain().start.unwrap_or(sys::standard_ExecutorStart)(query, flags);
        if scan_nodes::slots_made() != slots_before {
            guard(|| scan_nodes::adapt((*query).planstate));
        }
        let statement = &*(*query).plannedstmt;
        if statement.commandType != pg_sys::CmdType::CMD_SELECT || statement.hasModifyingCTE {
            let is_plain = statement.commandType == pg_sys::CmdType::CMD_INSERT
                && !(statement.hasReturning || statement.hasModifyingCTE);
            PLAIN_INSERT.set(is_plain.then(|| (*(*query).estate).es_output_cid));
        }
    }
}

unsafe extern "C-unwind" fn finish_executor(query: *mut QueryDesc) {
    // SAFETY: the argument is the executor's own.
    unsafe {
        chain().finish.unwrap_or(sys::standard_ExecutorFinish)(query);
        if (*query).operation != pg_sys::CmdType::CMD_SELECT || (*(*query).plannedstmt).hasModifyingCTE {
            guard(|| (callbacks().command_ended)((*(*query).estate).es_output_cid));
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
            guard(callbacks().needs_all_rows);
        }
        let command = (tag == T_CopyStmt).then(|| guard(|| pg_sys::GetCurrentCommandId(false)));
        let next = chain().utility.unwrap_or(sys::standard_ProcessUtility);
        let run = |planned: *mut pg_sys::PlannedStmt, read_only| {
            guard(|| crate::pg::plan::writers::note_command((*planned).utilityStmt, text));
            next(planned, text, read_only, context, parameters, environment, destination, completion)
        };
        match tag {
            T_CopyStmt if (*(*planned).utilityStmt.cast::<pg_sys::CopyStmt>()).is_from => {
                import::run_statement(completion, || run(planned, read_only))
            }
            T_CopyStmt => export::copy::run_statement(planned, text, |planned| run(planned, read_only)),
            _ => ddl::run_utility(planned, read_only, run),
        }
        if let Some(command) = command {
            guard(|| (callbacks().command_ended)(command));
        }
    }
}
