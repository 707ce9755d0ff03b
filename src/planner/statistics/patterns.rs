//! Patterns that match too few rows for a histogram to show.
//!
//! PostgreSQL tries a pattern on a hundred values. If it matches one row in a hundred, it often matches none of those,
//! and is taken for one in ten thousand. The joins above it then look up each row by an index.

use ao_vector::Vector;
use pgrx::pg_sys;

use super::samples::Samples;
use crate::pg::plan::statistics::Pattern;
use crate::pg::plan::{Rel, Root, joins, scans};
use crate::pg::storage::relation::Relation;

/// From this share on, the histogram has found matches.
const VISIBLE_SHARE: f64 = 0.005;
/// Fewer matches in the sample may be chance.
const LEAST_MATCHES: usize = 3;

thread_local!(static VALUES: Samples<Vector, 32> = Samples::new());

/// Raises the table's estimated rows to what a larger sample shows.
pub fn correct_rows(root: Root, rel: Rel, table: Relation) {
    if rel.reloptkind != pg_sys::RelOptKind::RELOPT_BASEREL || !scans::has_joins(root) {
        return;
    }
    for condition in
        rel.baserestrictinfo().iter().filter(|condition| (0.0..VISIBLE_SHARE).contains(&condition.norm_selec))
    {
        let Some(pattern) = Pattern::of(condition.clause()) else { continue };
        let values = VALUES.with(|known| known.get(root, table, pattern.column(), |sample, _| Some(sample.values)));
        let Some(values) = values else { continue };
        let matches = pattern.count_matches(&values);
        let (share, expected) = (matches as f64 / values.len as f64, condition.norm_selec.max(1.0 / rel.tuples));
        if matches >= LEAST_MATCHES && share > expected {
            joins::set_rows(
                rel,
                joins::round_rows((rel.rows * share / expected).min(rel.tuples * share)).max(rel.rows),
            );
        }
    }
}
