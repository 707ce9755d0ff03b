//! Adds the price of decoding single rows to the paths that reach an AO table through an index.
//!
//! PostgreSQL has priced them as for a heap, where a row that has been found costs next to nothing.

use pgrx::pg_sys::{self, NodeTag};

use super::costs::{head_start, step};
use crate::pg::plan::{Path, Rel, Root, expr, paths, scans, statistics};

/// Finding a row, and reading one of its values, far from the last one.
const FAR_ROW_STEPS: f64 = 300.0;
const FAR_VALUE_STEPS: f64 = 600.0;
/// The same next to the last one.
const NEAR_ROW_STEPS: f64 = 60.0;
const NEAR_VALUE_STEPS: f64 = 10.0;
/// A bitmap scan that takes one row in this many finds each near the last.
const NEAR_ROWS: f64 = 16.0;
const LOOKUP_ROWS: f64 = 10.0;
/// What a scan may have to pass by the time that autovacuum comes.
const OLD_VERSIONS: f64 = 2000.0;

pub fn reprice(root: Root, rel: Rel) {
    if rel.indexlist.is_null() {
        return;
    }
    charge_for_old_versions(root, rel);
    let conditions = expr::bare_clauses(rel.baserestrictinfo(), false);
    let columns = scans::columns_of(rel, rel.reltarget().exprs().iter().chain(conditions.iter())).len() as f64;
    let fetching = |path: Path, processes: f64| {
        let (share, nearness) = access_pattern(root, path)?;
        let values = if path.pathtype == NodeTag::T_IndexOnlyScan { 0.0 } else { columns };
        let (far, near) = (FAR_ROW_STEPS + values * FAR_VALUE_STEPS, NEAR_ROW_STEPS + values * NEAR_VALUE_STEPS);
        let later_rows = (share * rel.tuples - 1.0).max(0.0) / processes;
        Some((far + later_rows * (nearness * near + (1.0 - nearness) * far)) * step())
    };
    // PostgreSQL counts a page for each row that is fetched, and so plans a worker for as few as a thousand.
    if !scans::has_joins(root) && rel.rel_parallel_workers < 0 {
        paths::remove(rel, |path| {
            path.parallel_workers > 0 && fetching(path, 1.0).is_some_and(|cost| cost < head_start())
        });
    }
    paths::surcharge(rel, |path| fetching(path, paths::parallel_divisor(path.parallel_workers)).unwrap_or(0.0));
}

/// For one row of a tiny table, PostgreSQL drops the index paths in favour of Seq Scan, since heap prunes old versions.
fn charge_for_old_versions(root: Root, rel: Rel) {
    let is_scan = |path: Path| path.pathtype == NodeTag::T_SeqScan;
    if rel.rows <= 1.0
        && !rel.baserestrictinfo().is_empty()
        && !scans::has_joins(root)
        && rel.pathlist().iter().any(is_scan)
    {
        paths::surcharge(rel, |path| if is_scan(path) { OLD_VERSIONS * paths::prices().tuple } else { 0.0 });
        scans::add_index_paths(root, rel);
    }
}

/// Whether the query wants a few rows of this table alone, and PostgreSQL would find them by an index. That stays quick
/// while old versions buffered up under a cached plan, and a scan does not.
pub fn is_lookup(root: Root, rel: Rel) -> bool {
    let cheapest = rel.pathlist().iter().find(|path| path.param_info.is_null());
    let pattern = cheapest.filter(|_| !scans::has_joins(root)).and_then(|path| access_pattern(root, path));
    pattern.is_some_and(|(share, _)| share * rel.tuples <= LOOKUP_ROWS)
}

/// The share of the table's rows that the path fetches, and the share of those that lie near the one before.
fn access_pattern(root: Root, path: Path) -> Option<(f64, f64)> {
    if let Some(index) = path.cast::<pg_sys::IndexPath>() {
        let correlation = scans::first_key(index).and_then(|key| statistics::correlation(root, key)).unwrap_or(0.0);
        return Some((index.indexselectivity, correlation * correlation));
    }
    let bitmap = path.cast::<pg_sys::BitmapHeapPath>()?.bitmapqual();
    let (share, nearness) = access_pattern(root, bitmap).unwrap_or_else(|| (scans::bitmap_share(bitmap), 0.0));
    Some((share, nearness.max(share * NEAR_ROWS).min(1.0)))
}
