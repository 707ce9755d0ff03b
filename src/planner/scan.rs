//! Paths for the vectorized scan.

use ao_vector::Kind;
use pgrx::pg_sys::{self, NodeTag};

use super::costs::{BATCH_DISCOUNT, step};
use crate::executor::node::CustomScan;
use crate::executor::scan::TableScan;
use crate::pg::plan::custom_path::NewPath;
use crate::pg::plan::{Expr, List, Node, Path, Rel, Root, expr, hooks, paths, scans};
use crate::pg::relation::Relation;
use crate::storage;

const STARTUP_STEPS: f64 = 2000.0;
const ROW_STEPS: f64 = 0.1;
/// A tail row is taken apart on its own.
const TAIL_ROW_STEPS: f64 = 30.0;
const NUMBER_STEPS: f64 = 1.0;
const STRING_STEPS: f64 = 6.0;
/// The share of a column's decoding that is spent on its blocks, however few rows are picked from them.
const BLOCK_SHARE: f64 = 0.2;
const BLOCK_ROWS: f64 = ao_format::ROW_ALIGNMENT as f64;
/// From this correlation on, the blocks of a column hardly overlap.
const CLUSTERED: f64 = 0.99;
/// For fewer rows than this, skipping is not worth a look at the statistics.
const LEAST_SKIPPABLE_ROWS: f64 = 8.0 * BLOCK_ROWS;

type Var = Node<pg_sys::Var>;

/// Puts the vectorized scan in the place of Seq Scan, where it can do all that is asked of that.
pub fn add_paths(root: Root, rel: Rel, table: Relation) {
    let conditions = expr::bare_clauses(rel.baserestrictinfo(), false);
    let (tested, returned) =
        (scans::columns_of(rel, conditions.iter()), scans::columns_of(rel, rel.reltarget().exprs().iter()));
    let is_supported = |var: &Var| matches!(var.varattno, 1..|scans::ROW_ID| scans::TABLE_ID);
    let names_cursor = conditions.iter().any(|condition| condition.tag() == NodeTag::T_CurrentOfExpr);
    if !tested.iter().chain(&returned).all(is_supported)
        || names_cursor
        || !scans::are_full_scans_enabled()
        || may_scroll(root)
    {
        return;
    }

    let param_info = scans::lateral_parameters(root, rel);
    let rows = param_info.map_or(rel.rows, |parameters| parameters.ppi_rows);
    let read = rows_read(root, rel).max(rows);
    let steps_of =
        |var: &Var| if expr::value_type(var.base()).kind() == Kind::Bytes { STRING_STEPS } else { NUMBER_STEPS };
    let late = returned.iter().filter(|var| tested.iter().all(|other| other.varattno != var.varattno));
    let steps = read * (ROW_STEPS + tested.iter().map(steps_of).sum::<f64>())
        + (rows + BLOCK_SHARE * (read.min(rows * BLOCK_ROWS) - rows)) * late.map(steps_of).sum::<f64>()
        + storage::estimate(table).tail_rows as f64 * TAIL_ROW_STEPS;
    let testing: f64 = conditions.iter().map(|condition| per_row(root, condition)).sum();
    let target = rel.reltarget().cost;
    let startup_cost = STARTUP_STEPS * step() + rel.baserestrictcost.startup + target.startup;
    let run_cost = steps * step() + read * testing + rows * target.per_tuple * BATCH_DISCOUNT;

    let path = |workers: i32| -> Path {
        let processes = paths::parallel_divisor(workers);
        TableScan::path(NewPath {
            rel,
            target: rel.reltarget(),
            param_info,
            pathkeys: List::default(),
            rows: (rows / processes).round().max(1.0),
            startup_cost,
            total_cost: startup_cost + run_cost / processes,
            parallel_aware: workers > 0,
            parallel_safe: rel.consider_parallel,
            parallel_workers: workers,
            children: Vec::new(),
            expressions: Vec::new(),
            settings: (),
        })
    };
    paths::remove(rel, |path| path.pathtype == NodeTag::T_SeqScan);
    paths::add(rel, path(0));
    if let (true, None, workers @ 1..) = (rel.consider_parallel, param_info, scans::parallel_workers(rel)) {
        paths::add_partial(rel, path(workers));
    }
}

/// A cursor over nothing but a Seq Scan can move backwards, and serve `WHERE CURRENT OF`.
fn may_scroll(root: Root) -> bool {
    let passes_rows_on = |level: Root| {
        let query = level.parse();
        !query.hasAggs
            && query.groupClause().is_empty()
            && query.distinctClause().is_empty()
            && level.sort_pathkeys().is_empty()
    };
    hooks::may_be_cursor(root)
        && !scans::has_joins(root)
        && std::iter::successors(Some(root), |level| level.parent_root()).all(passes_rows_on)
}

/// A subquery runs row by row, at its full price.
fn per_row(root: Root, condition: Expr) -> f64 {
    let cost = paths::evaluation_cost(root, List::from_iter([condition])).per_tuple;
    if expr::has_subplan(condition) { cost } else { cost * BATCH_DISCOUNT }
}

/// The rows of the blocks that cannot be skipped: by a column whose values follow the order of the rows, few.
fn rows_read(root: Root, rel: Rel) -> f64 {
    if rel.tuples < LEAST_SKIPPABLE_ROWS {
        return rel.tuples;
    }
    let is_on_clustered_column = |clause: &Node<pg_sys::RestrictInfo>| {
        let operands = expr::as_call(clause.clause()).map(|(_, _, operands)| operands).unwrap_or_default();
        let column = operands.iter().map(expr::without_relabeling).find(|operand| operand.tag() == NodeTag::T_Var);
        let column = column.filter(|_| expr::vars(clause.clause()).len() == 1);
        column
            .and_then(|column| scans::correlation(root, column))
            .is_some_and(|correlation| correlation.abs() >= CLUSTERED)
    };
    let share = scans::selectivity(root, rel.baserestrictinfo().iter().filter(is_on_clustered_column).collect());
    rel.tuples.min(rel.tuples * (share + 0.01) + BLOCK_ROWS)
}
