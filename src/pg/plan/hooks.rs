//! The planner's hooks.
//!
//! The library may be loaded in the middle of planning, when a partition is opened. The hooks that add paths then
//! still run for every AO table, but the one around the whole planning has been missed.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;

use pgrx::pg_sys::{self, Oid};

use super::new_table::Execution;
use super::query::Query;
use super::{List, Node, Raw, Rel, Root, joins, order_inputs, writers};
use crate::pg::{guard, sys};

pub type Statement = Node<pg_sys::PlannedStmt>;

pub struct JoinInputs {
    pub outer: Rel,
    pub inner: Rel,
    pub join_type: pg_sys::JoinType::Type,
    pub extra: Node<pg_sys::JoinPathExtraData>,
}

pub struct UpperInputs {
    pub stage: pg_sys::UpperRelationKind::Type,
    pub input: Rel,
    /// Present for `UPPERREL_GROUP_AGG`.
    pub grouping: Option<Node<pg_sys::GroupPathExtraData>>,
}

pub struct Hooks {
    /// Plans a statement with the planner that it is given, which changes the query.
    pub statement: fn(Query, &dyn Fn(Query) -> Statement) -> Statement,
    pub base_paths: fn(Root, Rel, Node<pg_sys::RangeTblEntry>),
    /// For the relations of one search for a join order, in a statement that is vectorized.
    pub needs_no_merges: fn(Root, List<Rel>) -> bool,
    pub join_paths: fn(Root, Rel, &JoinInputs),
    /// Only for a statement that is vectorized.
    pub upper_paths: fn(Root, Rel, &UpperInputs),
    /// For the relation that holds a query level's results, in a statement that is vectorized.
    pub final_paths: fn(Root, Rel),
    /// Before and after the executor starts a statement.
    pub starting: fn(Execution),
    pub started: fn(Execution),
}

struct Chain {
    ours: Hooks,
    planner: pg_sys::planner_hook_type,
    base_paths: pg_sys::set_rel_pathlist_hook_type,
    join_search: pg_sys::join_search_hook_type,
    join_paths: pg_sys::set_join_pathlist_hook_type,
    upper_paths: pg_sys::create_upper_paths_hook_type,
    executor_start: pg_sys::ExecutorStart_hook_type,
}

static CHAIN: OnceLock<Chain> = OnceLock::new();

thread_local! {
    /// Of the innermost planning that began after the library was loaded.
    static CURSOR_OPTIONS: Cell<Option<u32>> = const { Cell::new(None) };
}

pub fn install(ours: Hooks) {
    writers::install();
    // SAFETY: a backend has one thread, and each new hook calls the one that it replaces.
    CHAIN.get_or_init(|| unsafe {
        Chain {
            ours,
            planner: (&raw mut pg_sys::planner_hook).replace(Some(plan)),
            base_paths: (&raw mut pg_sys::set_rel_pathlist_hook).replace(Some(add_base_paths)),
            join_search: (&raw mut pg_sys::join_search_hook).replace(Some(search_joins)),
            join_paths: (&raw mut pg_sys::set_join_pathlist_hook).replace(Some(add_join_paths)),
            upper_paths: (&raw mut pg_sys::create_upper_paths_hook).replace(Some(add_upper_paths)),
            executor_start: (&raw mut pg_sys::ExecutorStart_hook).replace(Some(start_executor)),
        }
    });
}

fn chain() -> &'static Chain {
    CHAIN.get().expect("hooks run only once installed")
}

/// No relation has this OID, so among those that a plan depends on it is a flag and nothing else.
const VECTORIZED_FLAG: Oid = Oid::INVALID;

/// Notes that the statement being planned reads an AO table.
pub fn start_vectorizing(root: Root) {
    // SAFETY: the field is a list of OIDs.
    let flagged = unsafe { pg_sys::list_append_unique_oid(root.glob().relationOids, VECTORIZED_FLAG) };
    root.glob().update(|glob| glob.relationOids = flagged);
}

pub fn stop_vectorizing(root: Root) {
    // SAFETY: the field is a list of OIDs.
    let unflagged = unsafe { pg_sys::list_delete_oid(root.glob().relationOids, VECTORIZED_FLAG) };
    root.glob().update(|glob| glob.relationOids = unflagged);
}

pub fn is_vectorized(root: Root) -> bool {
    has_flag(root.glob().relationOids)
}

pub fn is_plan_vectorized(statement: Statement) -> bool {
    has_flag(statement.relationOids)
}

/// Whether a plan depends on every table that another does, and checks the same privileges.
pub fn has_tables_of(statement: Statement, other: Statement) -> bool {
    #[cfg(from_pg16)]
    // SAFETY: both are lists of nodes.
    if !unsafe { pg_sys::list_difference(other.permInfos, statement.permInfos) }.is_null() {
        return false;
    }
    // SAFETY: both are lists of OIDs.
    unsafe { pg_sys::list_difference_oid(other.relationOids, statement.relationOids).is_null() }
}

fn has_flag(relations: *mut pg_sys::List) -> bool {
    // SAFETY: every caller passes a list of OIDs.
    unsafe { List::<Oid>::wrap(relations) }.iter().any(|relation| relation == VECTORIZED_FLAG)
}

/// Whether the planner was asked for a cursor's plan. False if its hook was missed.
pub fn is_for_cursor() -> bool {
    CURSOR_OPTIONS
        .get()
        .is_some_and(|options| options & (pg_sys::CURSOR_OPT_FAST_PLAN | pg_sys::CURSOR_OPT_SCROLL) != 0)
}

/// Whether the planner's caller can run a parallel plan.
pub(super) fn allows_workers() -> bool {
    CURSOR_OPTIONS.get().is_some_and(|options| options & pg_sys::CURSOR_OPT_PARALLEL_OK != 0)
}

/// Whether the statement being planned may be a cursor's, which can move backwards.
pub fn may_be_cursor(root: Root) -> bool {
    if CURSOR_OPTIONS.get().is_some() {
        return is_for_cursor();
    }
    // A cursor is planned while another statement runs, and for part of its result unless the setting says all.
    let top = root.levels().last().unwrap_or(root);
    // SAFETY: it only reads two variables.
    unsafe { !pg_sys::ActivePortal.is_null() && (top.tuple_fraction > 0.0 || pg_sys::cursor_tuple_fraction >= 1.0) }
}

/// Calls a hook that another library has set.
macro_rules! call_previous {
    ($hook:expr, $($arg:expr),+) => {
        $hook.map(|hook| pg_sys::ffi::pg_guard_ffi_boundary(|| hook($($arg),+)))
    };
}

unsafe extern "C-unwind" fn plan(
    query: *mut pg_sys::Query,
    text: *const c_char,
    options: c_int,
    parameters: pg_sys::ParamListInfo,
) -> *mut pg_sys::PlannedStmt {
    guard(|| {
        struct Restore(Option<u32>);

        impl Drop for Restore {
            fn drop(&mut self) {
                CURSOR_OPTIONS.set(self.0);
            }
        }

        let _outer = Restore(CURSOR_OPTIONS.replace(Some(options as u32)));
        // SAFETY: the arguments are the planner's own.
        unsafe {
            let planner = |query: Query| {
                let statement = call_previous!(chain().planner, query.raw(), text, options, parameters);
                Node::wrap(
                    statement.unwrap_or_else(|| pg_sys::standard_planner(query.raw(), text, options, parameters)),
                )
            };
            let plan = || (chain().ours.statement)(Node::wrap(query), &planner);
            joins::with_withheld_merges(|| writers::planning(text, plan)).raw()
        }
    })
}

unsafe extern "C-unwind" fn add_base_paths(
    root: *mut pg_sys::PlannerInfo,
    rel: *mut pg_sys::RelOptInfo,
    index: pg_sys::Index,
    entry: *mut pg_sys::RangeTblEntry,
) {
    guard(|| {
        // SAFETY: the arguments are the planner's own.
        unsafe {
            call_previous!(chain().base_paths, root, rel, index, entry);
            (chain().ours.base_paths)(Node::wrap(root), Node::wrap(rel), Node::wrap(entry));
            if (*rel).reloptkind == pg_sys::RelOptKind::RELOPT_BASEREL {
                order_inputs::set_aside(Node::wrap(root), Node::wrap(rel));
            }
        }
    })
}

unsafe extern "C-unwind" fn search_joins(
    root: *mut pg_sys::PlannerInfo,
    count: c_int,
    inputs: *mut pg_sys::List,
) -> *mut pg_sys::RelOptInfo {
    guard(|| {
        // SAFETY: the arguments are the planner's own.
        unsafe {
            let search = || {
                call_previous!(chain().join_search, root, count, inputs).unwrap_or_else(|| {
                    if pg_sys::enable_geqo && count >= pg_sys::geqo_threshold {
                        pg_sys::ffi::pg_guard_ffi_boundary(|| sys::geqo(root, count, inputs))
                    } else {
                        pg_sys::standard_join_search(root, count, inputs)
                    }
                })
            };
            let (root, inputs) = (Root::wrap(root), List::wrap(inputs));
            let needs_no_merges = is_vectorized(root) && (chain().ours.needs_no_merges)(root, inputs);
            if needs_no_merges { joins::without_merges(root, search) } else { search() }
        }
    })
}

unsafe extern "C-unwind" fn add_join_paths(
    root: *mut pg_sys::PlannerInfo,
    rel: *mut pg_sys::RelOptInfo,
    outer: *mut pg_sys::RelOptInfo,
    inner: *mut pg_sys::RelOptInfo,
    join_type: pg_sys::JoinType::Type,
    extra: *mut pg_sys::JoinPathExtraData,
) {
    guard(|| {
        // SAFETY: the arguments are the planner's own.
        unsafe {
            call_previous!(chain().join_paths, root, rel, outer, inner, join_type, extra);
            let inputs =
                JoinInputs { outer: Node::wrap(outer), inner: Node::wrap(inner), join_type, extra: Node::wrap(extra) };
            (chain().ours.join_paths)(Node::wrap(root), Node::wrap(rel), &inputs);
            if (*rel).reloptkind == pg_sys::RelOptKind::RELOPT_JOINREL {
                order_inputs::set_aside(Node::wrap(root), Node::wrap(rel));
            }
        }
    })
}

unsafe extern "C-unwind" fn add_upper_paths(
    root: *mut pg_sys::PlannerInfo,
    stage: pg_sys::UpperRelationKind::Type,
    input: *mut pg_sys::RelOptInfo,
    rel: *mut pg_sys::RelOptInfo,
    extra: *mut c_void,
) {
    guard(|| {
        // SAFETY: the arguments are the planner's own, and the stage tells what `extra` is.
        unsafe {
            call_previous!(chain().upper_paths, root, stage, input, rel, extra);
            let (root, rel) = (Root::wrap(root), Rel::wrap(rel));
            // A set operation has no single input.
            let Some(input) = Option::<Rel>::wrap(input).filter(|_| is_vectorized(root)) else { return };
            // The last stage has freed paths of its input.
            if stage == pg_sys::UpperRelationKind::UPPERREL_FINAL {
                return (chain().ours.final_paths)(root, rel);
            }
            if stage == pg_sys::UpperRelationKind::UPPERREL_ORDERED {
                order_inputs::forget_freed(root, input, rel);
            }
            let grouping = if stage == pg_sys::UpperRelationKind::UPPERREL_GROUP_AGG { Raw::wrap(extra) } else { None };
            (chain().ours.upper_paths)(root, rel, &UpperInputs { stage, input, grouping });
            order_inputs::set_aside(root, rel);
        }
    })
}

unsafe extern "C-unwind" fn start_executor(query: *mut pg_sys::QueryDesc, flags: c_int) {
    guard(|| {
        // SAFETY: the arguments are the executor's own.
        unsafe {
            // Compiling expressions takes longer than most vectorized queries, which would hardly run them.
            let statement = (*query).plannedstmt;
            if (*statement).jitFlags != 0 && has_flag((*statement).relationOids) {
                (*statement).jitFlags = 0;
            }
            (chain().ours.starting)(Execution::wrap(query));
            super::rechecks::stop_pruning_by_rows(Node::wrap(statement));
            call_previous!(chain().executor_start, query, flags)
                .unwrap_or_else(|| pg_sys::standard_ExecutorStart(query, flags));
            (chain().ours.started)(Execution::wrap(query));
        }
    })
}
