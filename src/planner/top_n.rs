//! Paths that thin out the input of a sort under a `LIMIT`.

use ao_vector::Scalar;
use pgrx::pg_sys::{self, UpperRelationKind};

use super::costs::step;
use super::sort::{self, Offer};
use super::{cheapest_batches, passes_rows_through, yields_batches};
use crate::executor;
use crate::executor::sort::order::SortKey;
use crate::executor::top_n::{Settings, TopN};
use crate::pg::plan::custom_path::NewPath;
use crate::pg::plan::hooks::{self, UpperInputs};
use crate::pg::plan::{Expr, List, Path, Rel, Root, expr, grouping, paths, sorting};

const STARTUP_STEPS: f64 = 2000.0;
const ROW_STEPS: f64 = 1.0;
/// For a first key that has no kernel.
const COMPARED_ROW_STEPS: f64 = 10.0;
const CANDIDATE_STEPS: f64 = 100.0;
/// What a limit or an offset is taken to be when it is not known before the query runs.
const UNKNOWN_COUNT: f64 = 100.0;
/// Fetching a row's columns alone pays where it is one of this many.
const ROWS_PER_FETCH: f64 = 100.0;

pub fn add_paths(root: Root, rel: Rel, inputs: &UpperInputs) -> Option<()> {
    let query = root.parse();
    // Locking may skip rows, and a set-returning function may make none of a row.
    let counts_sorted_rows = root.rowMarks.is_null() && !query.hasTargetSRFs && !root.sort_pathkeys().is_empty();
    let limit =
        query.limitCount().filter(|_| inputs.stage == UpperRelationKind::UPPERREL_ORDERED && counts_sorted_rows)?;
    let counts: List<Expr> = std::iter::once(limit).chain(query.limitOffset()).collect();
    if counts.iter().any(|count| expr::is_volatile(count) || expr::has_subplan(count)) {
        return None;
    }
    let wanted = counts.iter().map(|count| estimate(root, count)).sum::<f64>().max(1.0);
    let offer = |input| path(root, rel, input, counts, wanted);

    if let Some(serial) = cheapest_batches(inputs.input.pathlist()).and_then(offer) {
        add_sorted(root, rel, serial);
    }
    let partial =
        cheapest_batches(inputs.input.partial_pathlist()).and_then(offer).filter(|path| path.parallel_safe)?;
    let gathered = grouping::gather(root, rel, partial, partial.rows * f64::from(partial.parallel_workers + 1));
    add_sorted(root, rel, gathered);
    Some(())
}

fn add_sorted(root: Root, rel: Rel, candidates: Path) {
    // A cursor over PostgreSQL's Sort can move backwards.
    let is_ours = yields_batches(candidates) && sort::is_worthwhile(candidates) && !hooks::may_be_cursor(root);
    let sorted = is_ours.then(|| Offer { root, rel }.sort(candidates, root.parse().sortClause(), &[], false)).flatten();
    let with_target = |sorted| sorting::with_final_target(root, rel, sorted);
    paths::add(rel, sorted.map_or_else(|| sorting::ordered(root, rel, candidates), with_target));
}

fn estimate(root: Root, count: Expr) -> f64 {
    let value = sorting::estimated_value(root, count).cast().map(expr::constant_value);
    if let Some(Scalar::Int(count)) = value.as_ref().map(|value| value.get(0)) { count as f64 } else { UNKNOWN_COUNT }
}

fn path(root: Root, rel: Rel, input: Path, counts: List<Expr>, wanted: f64) -> Option<Path> {
    let target = input.pathtarget();
    if wanted * 2.0 > input.rows || !passes_rows_through(input) {
        return None;
    }
    let key = |clause| SortKey::of_target(target, clause);
    let settings = Settings {
        keys: root.parse().sortClause().iter().map(key).collect::<Option<_>>()?,
        keeps_ties: root.parse().limitOption == pg_sys::LimitOption::LIMIT_OPTION_WITH_TIES,
        fetches_late: input.parent().tuples > wanted * ROWS_PER_FETCH && input.rows > wanted * 10.0,
    };
    // Of rows in no particular order, about this many are among the best so far when they come.
    let candidates = wanted * (1.0 + (input.rows / wanted).ln());
    let has_kernel = Offer::has_kernel(input, root.parse().sortClause().get(0)?);
    let row_steps = if has_kernel { ROW_STEPS } else { COMPARED_ROW_STEPS };
    let cost = input.total_cost + (STARTUP_STEPS + input.rows * row_steps + candidates * CANDIDATE_STEPS) * step();
    Some(executor::path::<TopN>(NewPath {
        rel,
        target,
        param_info: None,
        pathkeys: List::default(),
        rows: wanted,
        startup_cost: cost,
        total_cost: cost,
        parallel_aware: false,
        parallel_safe: input.parallel_safe && counts.iter().all(|count| sorting::is_parallel_safe(root, count)),
        parallel_workers: input.parallel_workers,
        children: vec![input],
        expressions: vec![counts],
        settings,
    }))
}
