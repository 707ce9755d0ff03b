//! Plans in which parallel workers write to a table.

use std::cell::Cell;
use std::ffi::c_char;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use pgrx::pg_sys::{self, NodeTag, Oid};

use super::query::Query;
use super::{List, Node, Raw, functions, new_table};
use crate::pg::guard;
use crate::pg::options::catalog::Table;
use crate::pg::storage::relation::Relation;

functions! {
    fn parallel_hazard(query: Query) -> c_char = max_parallel_hazard;
}

static PREVIOUS_HOOK: OnceLock<pg_sys::get_relation_info_hook_type> = OnceLock::new();

thread_local! {
    /// The text of a command that is about to plan the query for a new table that workers can write to.
    static FILLING: Cell<*const c_char> = const { Cell::new(null()) };
    /// Whether the innermost planning is that command's.
    static FILLS_TABLE: Cell<bool> = const { Cell::new(false) };
    /// The `INSERT` that is being planned with workers.
    static INSERT: Cell<*mut pg_sys::Query> = const { Cell::new(null_mut()) };
}

pub(super) fn install() {
    // SAFETY: a backend has one thread, and the new hook calls the one that it replaces.
    PREVIOUS_HOOK.get_or_init(|| unsafe { (&raw mut pg_sys::get_relation_info_hook).replace(Some(meet_table)) });
}

/// Calls a function when it is dropped.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// # Safety
/// The arguments are those of a utility command that is about to run.
pub(in crate::pg) unsafe fn note_command(mut command: *mut pg_sys::Node, text: *const c_char) {
    // SAFETY: each node is what its tag says.
    unsafe {
        if (*command).type_ == NodeTag::T_ExplainStmt {
            let explained = Query::wrap((*command.cast::<pg_sys::ExplainStmt>()).query);
            if explained.tag() == NodeTag::T_Query && !explained.utilityStmt.is_null() {
                command = explained.utilityStmt;
            }
        }
        let fills_table = match (*command).type_ {
            NodeTag::T_CreateTableAsStmt => {
                let clause = (*command.cast::<pg_sys::CreateTableAsStmt>()).into;
                new_table::makes_ao_table(clause)
                    && (*(*clause).rel).relpersistence as u8 != pg_sys::RELPERSISTENCE_TEMP
            }
            NodeTag::T_RefreshMatViewStmt => {
                let refresh = &*command.cast::<pg_sys::RefreshMatViewStmt>();
                let (lock, flags) = (pg_sys::NoLock as i32, pg_sys::RVROption::RVR_MISSING_OK);
                let view = pg_sys::RangeVarGetRelidExtended(refresh.relation, lock, flags, None, null_mut());
                !refresh.concurrent && Table::find(view).is_some_and(|view| view.is_ao())
            }
            _ => false,
        };
        let is_decoded = pg_sys::wal_level >= pg_sys::WalLevel::WAL_LEVEL_LOGICAL as i32;
        FILLING.set(if fills_table && !is_decoded { text } else { null() });
    }
}

/// Runs the planning of a statement that is part of `text`.
pub(super) fn planning<R>(text: *const c_char, plan: impl FnOnce() -> R) -> R {
    let outer = FILLS_TABLE.replace(!text.is_null() && FILLING.replace(null()) == text);
    let _restore = Finally(|| FILLS_TABLE.set(outer));
    plan()
}

/// Whether the query that is being planned is likely to fill a new table that workers can write to.
pub fn fills_table() -> bool {
    FILLS_TABLE.get()
}

impl Relation {
    /// Workers know nothing of each other's buffered rows, to which an index would lead them.
    pub fn takes_rows_from_workers(self) -> bool {
        self.is_ao() && !(self.file_id().temporary || self.class().relhasindex || self.is_logically_logged())
    }

    /// Whether all that an `INSERT` evaluates for the table's sake is fit for a worker.
    fn has_safe_definition(self) -> bool {
        let constraints = Node::<pg_sys::Query>::zeroed();
        constraints.update(|query| {
            query.havingQual = List::from_iter(self.checks().into_iter().chain(self.bounds())).unwrap_raw()
        });
        !self.class().relhastriggers
            && self.obstacle_to_batches().is_none()
            && !self.any_domain_check(|_| true)
            && parallel_hazard(constraints) as u8 == pg_sys::PROPARALLEL_SAFE
    }
}

/// Whether the statement is an `INSERT` that does only what is allowed in a parallel operation.
pub fn can_insert_in_parallel(query: Query) -> bool {
    let is_plain = query.commandType == pg_sys::CmdType::CMD_INSERT
        && !query.hasModifyingCTE
        && query.onConflict.is_null()
        && query.returningList.is_null()
        && query.withCheckOptions.is_null();
    let reads_tables = || query.rtable().iter().any(|entry| entry.rtekind == pg_sys::RTEKind::RTE_SUBQUERY);
    let is_fit = |table: Relation| table.takes_rows_from_workers() && table.has_safe_definition();
    // SAFETY: it only reads variables.
    let has_workers = unsafe {
        pg_sys::IsUnderPostmaster && pg_sys::max_parallel_workers_per_gather > 0 && pg_sys::ParallelWorkerNumber < 0
    };
    (is_plain && has_workers && super::hooks::allows_workers() && reads_tables())
        && query
            .rtable()
            .get(query.resultRelation as usize - 1)
            .is_some_and(|table| Relation::with(table.relid, is_fit))
        && parallel_hazard(query) as u8 != pg_sys::PROPARALLEL_UNSAFE
}

/// Runs the planning of an `INSERT` that [`can_insert_in_parallel`].
pub fn with_workers<R>(query: Query, plan: impl FnOnce() -> R) -> R {
    let outer = INSERT.replace(query.raw());
    let _restore = Finally(|| INSERT.set(outer));
    plan()
}

/// Runs a planning in which it costs nothing to pass a row from a worker to the leader.
pub fn with_free_gathering<R>(plan: impl FnOnce() -> R) -> R {
    // SAFETY: a backend has one thread.
    let set = |cost: f64| unsafe { (&raw mut pg_sys::parallel_tuple_cost).replace(cost) };
    let cost = set(0.0);
    let _restore = Finally(|| _ = set(cost));
    plan()
}

/// The planner has decided against workers by now, but has not yet acted on that.
unsafe extern "C-unwind" fn meet_table(
    root: *mut pg_sys::PlannerInfo,
    table: Oid,
    is_parent: bool,
    rel: *mut pg_sys::RelOptInfo,
) {
    // SAFETY: the arguments are the planner's own.
    unsafe {
        if let Some(previous) = PREVIOUS_HOOK.get().copied().flatten() {
            previous(root, table, is_parent, rel);
        }
        guard(|| {
            let root = super::Root::wrap(root);
            if !INSERT.get().is_null() && root.levels().last().is_some_and(|top| top.parse == INSERT.get()) {
                root.glob().update(|glob| glob.parallelModeOK = true);
            }
        });
    }
}
