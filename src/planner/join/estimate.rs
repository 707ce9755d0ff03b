//! Corrects the estimates of joins that PostgreSQL takes to be far smaller than they are.
//!
//! After such a join it prefers index lookups, each of which costs as much as a thousand probes of a hash table.

use ao_vector::join::JoinKind;
use pgrx::pg_sys;

use super::{Equality, Join};
use crate::pg::plan::hooks::JoinInputs;
use crate::pg::plan::{Root, expr, joins};

/// PostgreSQL expects an anti join to return nothing as soon as both sides have as many distinct keys.
const LEAST_UNMATCHED_SHARE: f64 = 0.1;

/// The least that is plausible for the share of pairs with equal keys. PostgreSQL takes several keys to be independent
/// unless a foreign key says otherwise, but those of one table have no more combinations than it has rows.
pub(super) fn key_selectivity(root: Root, equalities: &[Equality]) -> f64 {
    let table = |side: usize| {
        let column = |equality: &Equality| expr::without_relabeling(equality.keys()[side]).cast::<pg_sys::Var>();
        let columns: Vec<_> = equalities.iter().map(column).collect::<Option<_>>()?;
        let rel =
            columns.iter().all(|var| var.varno == columns[0].varno).then(|| joins::base_rel(root, columns[0].varno))?;
        let attributes: Vec<i16> = columns.iter().map(|var| var.varattno).collect();
        let others = |spare: usize| [&attributes[..spare], &attributes[spare + 1..]].concat();
        let has_spare_key = (0..attributes.len()).any(|spare| joins::is_unique_on(rel, &others(spare)));
        Some((rel.tuples.max(rel.rows).max(1.0), joins::is_unique_on(rel, &attributes), has_spare_key))
    };
    if equalities.len() < 2 {
        return 0.0;
    }
    match (table(0), table(1)) {
        // Some keys find the row, and the others may test it against further tables.
        (Some((_, _, true)), None) | (None, Some((_, _, true))) => 0.0,
        (Some((rows, true, _)), Some((_, false, _)) | None) | (Some((_, false, _)) | None, Some((rows, true, _))) => {
            1.0 / rows
        }
        (Some((left, ..)), Some((right, ..))) => 1.0 / left.max(right),
        _ => 0.0,
    }
}

/// Raises the join's estimated rows to what its keys and the rows of these inputs imply.
///
/// PostgreSQL estimates from the first pair of inputs that it meets, and may since have met a corrected one.
pub(super) fn correct_rows(join: &Join, inputs: &JoinInputs) {
    let &JoinInputs { outer, inner, join_type, extra } = inputs;
    let rows = if join_type == pg_sys::JoinType::JOIN_INNER {
        let is_key = |clause| join.equalities.iter().any(|equality| equality.clause == clause);
        let others = extra.restrictlist().iter().filter(|&clause| !is_key(clause)).collect();
        outer.rows * inner.rows * join.key_selectivity * joins::selectivity(join.root, others, outer, inner)
    } else if join.kind == JoinKind::Anti && join.filter.is_empty() {
        outer.rows * LEAST_UNMATCHED_SHARE
    } else {
        return;
    };
    // Smaller differences come from rounding.
    if rows > 4.0 * join.rel.rows {
        joins::set_rows(join.rel, joins::round_rows(rows));
    }
}
