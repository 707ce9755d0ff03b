//! What a vectorized hash join costs, and what its run-time filters save the probe side.
//!
//! Work is counted in steps. A step is one operator on one row of a batch, about a nanosecond.

use ao_vector::Kind;
use ao_vector::join::{Index, JoinKind};
use pgrx::pg_sys;

use super::Join;
use crate::executor::expression::has_kernels;
use crate::pg::plan::custom_path::Filters;
use crate::pg::plan::{Expr, List, Path, custom_path, expr, joins, paths};
use crate::pg::team;
use crate::planner::costs::{BATCH_DISCOUNT, relay_saving, step};
use crate::planner::yields_batches;

const STARTUP_STEPS: f64 = 400.0;
/// Setting up shared memory and waiting for the others, as a share of what starting the workers costs.
const SHARING_SHARE: f64 = 0.07;
/// Putting a tuple in a batch, beyond taking it apart, which PostgreSQL's own nodes do too and are not charged for.
const TUPLE_STEPS: f64 = 3.0;
const TUPLE_COLUMN_STEPS: f64 = 1.0;
const INSERT_STEPS: f64 = 8.0;
const STORED_BYTE_STEPS: f64 = 0.6;
/// The kernel provides shared memory by small pages, and maps each into every process.
const SHARED_BYTE_STEPS: f64 = 0.7;
const LOOKUP_STEPS: f64 = 1.5;
/// For each key that is not the join's only integer.
const HASH_STEPS: f64 = 4.0;
const PAIR_STEPS: f64 = 2.0;
/// Added to each random access of a table that is far larger than the CPU's cache.
const MISS_STEPS: f64 = 4.0;
const CACHED_BYTES: f64 = 4e6;
const SPILLED_ROW_STEPS: f64 = 15.0;
const SPILLED_BYTE_STEPS: f64 = 1.5;
/// Reading a key in the scan and testing it against a run-time filter.
const FILTER_STEPS: f64 = 2.0;

pub(super) struct Cost {
    /// Of one process.
    pub rows: f64,
    pub startup: f64,
    pub total: f64,
    pub table_bytes: f64,
}

fn is_integer(key: Expr) -> bool {
    expr::value_type(key).kind() == Kind::Int
}

fn columns(path: Path) -> f64 {
    path.pathtarget().exprs().len() as f64
}

/// The bytes of a row in vectors, where no value takes fewer than eight.
fn row_bytes(path: Path) -> f64 {
    f64::from(path.pathtarget().width) + 4.0 * columns(path)
}

/// The least that it takes to put one of a path's rows in a table.
fn storing(path: Path) -> f64 {
    INSERT_STEPS + STORED_BYTE_STEPS * row_bytes(path)
}

/// The cost of all of a path's rows, once they are in batches.
pub(super) fn as_batches(path: Path) -> f64 {
    let steps = if yields_batches(path) { 0.0 } else { TUPLE_STEPS + TUPLE_COLUMN_STEPS * columns(path) };
    path.total_cost - relay_saving(path) + path.rows * steps * step()
}

pub(super) fn of(join: &Join, probe: Path, build: Path, shares_table: bool) -> Cost {
    let keys: Vec<[Expr; 2]> = join.equalities.iter().map(|equality| equality.keys()).collect();
    let hashing = if matches!(keys[..], [[key, _]] if is_integer(key)) { 0.0 } else { HASH_STEPS * keys.len() as f64 };
    let evaluate = |exprs: List<Expr>, rows: f64| {
        let cost = paths::evaluation_cost(join.root, exprs);
        // What runs row by row has its full price. Without keys, that is all of the cost.
        let is_row_by_row = |source| expr::has_subplan(source) || (keys.is_empty() && !has_kernels(source));
        cost.startup + rows * cost.per_tuple * if exprs.iter().any(is_row_by_row) { 1.0 } else { BATCH_DISCOUNT }
    };
    let side_keys = |side: usize| keys.iter().map(|keys| keys[side]).collect();

    let table_rows = build.rows * if shares_table { paths::parallel_divisor(build.parallel_workers) } else { 1.0 };
    let table_bytes = table_rows * (row_bytes(build) + Index::BYTES_PER_ROW as f64);
    let miss = MISS_STEPS * table_bytes / (table_bytes + CACHED_BYTES);
    let processes = if shares_table { f64::from(probe.parallel_workers) + 1.0 } else { 1.0 };
    let spills = table_bytes > team::hash_memory_limit() as f64 * processes;
    let spilling = |path| if spills { SPILLED_ROW_STEPS + SPILLED_BYTE_STEPS * row_bytes(path) } else { 0.0 };

    let publishing = if shares_table { SHARED_BYTE_STEPS * row_bytes(build) } else { 0.0 };
    let per_build_row = storing(build) + publishing + 3.0 * hashing + miss + spilling(build);
    let sharing = if shares_table { SHARING_SHARE * paths::prices().parallel_setup } else { 0.0 };
    let building = as_batches(build)
        + evaluate(side_keys(1), build.rows)
        + sharing
        + (STARTUP_STEPS + build.rows * per_build_row) * step();

    let rows = joins::round_rows(join.rel.rows / paths::parallel_divisor(probe.parallel_workers));
    let matches_per_row = table_rows * join.key_selectivity;
    let unfiltered = as_batches(probe);
    let filtered_keys = keys.iter().filter(|_| !join.kind.keeps_unmatched_probe_rows());
    let floor = filtered_keys.map(|keys| cost_if_all_filtered(probe, keys[0])).fold(probe.total_cost, f64::min);
    // Each of several keys has its own filter, so together they pass more rows than match.
    let passing = if floor < probe.total_cost { matches_per_row.min(1.0).powf(1.0 / keys.len() as f64) } else { 1.0 };
    let reading = floor + (unfiltered - floor) * passing;
    let probes = probe.rows * passing;

    let pairs = match join.kind {
        JoinKind::Semi | JoinKind::Anti if join.conditions.is_empty() => 0.0,
        _ if keys.is_empty() => probe.rows * table_rows,
        JoinKind::Semi | JoinKind::Anti => probe.rows * matches_per_row.min(2.0),
        JoinKind::RightSemi | JoinKind::RightAnti if join.conditions.is_empty() => {
            probe.rows * matches_per_row.min(1.0)
        }
        _ => probe.rows * matches_per_row,
    };
    let tested = if join.conditions.is_empty() { 0.0 } else { 2.0 + miss };
    let steps = probes * (LOOKUP_STEPS + hashing * (1.0 + miss / 2.0) + spilling(probe))
        + pairs * (PAIR_STEPS + miss + tested)
        + rows * (columns(probe) / 2.0 + columns(build) * (1.0 + miss / 2.0));
    let target = join.rel.reltarget().cost;
    let joining = steps * step()
        + evaluate(side_keys(0), probes)
        + evaluate(join.conditions, pairs)
        + evaluate(join.filter, rows.max(probes))
        + target.startup
        + target.per_tuple * rows;

    let total = building + reading + joining;
    let returns_late = spills || join.kind == JoinKind::RightAnti;
    Cost {
        rows,
        startup: if returns_late { total } else { building + probe.startup_cost.min(reading) },
        total,
        table_bytes,
    }
}

/// What a path would cost if a run-time filter on one of its columns let no row pass.
fn cost_if_all_filtered(path: Path, column: Expr) -> f64 {
    let column = expr::without_relabeling(column);
    let position = path.pathtarget().exprs().iter().position(|output| joins::is_same_column(output, column));
    let Some(position) = position.filter(|_| yields_batches(path)) else { return path.total_cost };
    let saving = |child: Path, column| child.total_cost - cost_if_all_filtered(child, column);
    let cost = if let Some(projection) = path.cast::<pg_sys::ProjectionPath>() {
        cost_if_all_filtered(projection.subpath(), column)
    } else if let Some(subquery) = path.cast::<pg_sys::SubqueryScanPath>() {
        let inside = expr::as_column(column).and_then(|output| subquery.subpath().pathtarget().exprs().get(output));
        inside.map_or(path.total_cost, |inside| cost_if_all_filtered(subquery.subpath(), inside))
    } else if let Some(append) = path.cast::<pg_sys::AppendPath>() {
        let part = |child: Path| Some(saving(child, child.pathtarget().exprs().get(position)?));
        path.total_cost - append.subpaths().iter().filter_map(part).sum::<f64>()
    } else {
        let children: Vec<Path> =
            path.cast::<pg_sys::CustomPath>().iter().flat_map(|path| path.custom_paths().iter()).collect();
        match (custom_path::capabilities(path).map(|can| can.filters), &children[..]) {
            (Some(Filters::Applies), _) => {
                let tested = path.parent().tuples / paths::parallel_divisor(path.parallel_workers);
                path.startup_cost
                    + tested * (FILTER_STEPS + if is_integer(column) { 0.0 } else { 2.0 * HASH_STEPS }) * step()
            }
            (Some(Filters::PassesOn), &[probe, build]) => match saving(probe, column) {
                0.0 => path.total_cost - saving(build, column),
                saved => probe.total_cost - saved + as_batches(build) + build.rows * storing(build) * step(),
            },
            // An aggregate passes on a filter of a grouping column, and then has nothing left to do.
            (Some(Filters::PassesOn), &[child]) if saving(child, column) > 0.0 => cost_if_all_filtered(child, column),
            _ => path.total_cost,
        }
    };
    cost.clamp(0.0, path.total_cost)
}
