//! Corrects the estimate of a join on several columns of the same two tables.
//!
//! PostgreSQL takes the columns to be independent unless a foreign key says otherwise, and can fall short by many
//! powers of ten. It then prefers index lookups for what follows, each of which costs as much as a thousand probes.

use pgrx::pg_sys;

use super::{Equality, Join};
use crate::pg::plan::{List, Rel, Root, expr, joins};

/// The least that is plausible for the share of pairs with equal keys: the keys of a table have no more combinations
/// than it has rows.
pub(super) fn key_selectivity(root: Root, equalities: &[Equality]) -> f64 {
    let table = |side: usize| {
        let column = |equality: &Equality| expr::without_relabeling(equality.keys()[side]).cast::<pg_sys::Var>();
        let columns: Vec<_> = equalities.iter().map(column).collect::<Option<_>>()?;
        let rel =
            columns.iter().all(|var| var.varno == columns[0].varno).then(|| joins::base_rel(root, columns[0].varno))?;
        let attributes: Vec<i16> = columns.iter().map(|var| var.varattno).collect();
        Some((rel.tuples.max(rel.rows).max(1.0), joins::is_unique_on(rel, &attributes)))
    };
    if equalities.len() < 2 {
        return 0.0;
    }
    match (table(0), table(1)) {
        (Some((rows, true)), Some((_, false))) | (Some((_, false)), Some((rows, true))) => 1.0 / rows,
        (Some((left, _)), Some((right, _))) => 1.0 / left.max(right),
        _ => 0.0,
    }
}

/// Raises an inner join's estimated rows to what its keys imply.
pub(super) fn correct_rows(join: &Join, outer: Rel, inner: Rel, clauses: List<joins::Clause>) {
    let least = key_selectivity(join.root, &join.equalities);
    if least == 0.0 {
        return;
    }
    let others = clauses.iter().filter(|&clause| join.equalities.iter().all(|equality| equality.clause != clause));
    let rows = outer.rows * inner.rows * least * joins::selectivity(join.root, others.collect(), outer, inner);
    if rows > join.rel.rows {
        joins::set_rows(join.rel, joins::round_rows(rows));
    }
}
