//! Leaves the duplicates of set operations to `SELECT DISTINCT`, which is vectorized and parallel.
//!
//! `a UNION b` becomes `SELECT DISTINCT * FROM (a UNION ALL b)`. `INTERSECT` and `EXCEPT` stay, over distinct inputs.

use super::{Rewrite, gain_if_large};
use crate::pg::plan::query::Query;
use crate::pg::plan::set_operations::SetOperation;
use crate::pg::plan::{expr, state};

pub(super) const REWRITE: Rewrite = Rewrite { applies, apply, required_gain: gain_if_large };

fn applies(query: Query) -> bool {
    query.set_operation().is_some_and(|top| is_plain_union(query, top) || !needless_duplicates(query, top).is_empty())
}

fn apply(query: Query) {
    let Some(top) = query.set_operation() else { return };
    for (operation, input) in needless_duplicates(query, top) {
        query.make_input_distinct(input, operation);
    }
    if is_plain_union(query, top) {
        keep_duplicates(top, top);
        query.make_distinct(top);
    }
}

fn drops_duplicates_by_hash(operation: SetOperation) -> bool {
    let keys = operation.groupClauses();
    !operation.all && !keys.is_empty() && keys.iter().all(|key| key.hashable)
}

/// A `WITH` clause goes into the subquery, where a `LIMIT` could not read it, and where it may change no rows.
fn is_plain_union(query: Query, top: SetOperation) -> bool {
    top.is_union() && drops_duplicates_by_hash(top) && !query.hasSubLinks && !query.hasModifyingCTE
}

/// Also in the unions below that compare as `top` does.
fn keep_duplicates(operation: SetOperation, top: SetOperation) {
    state::check_stack_depth();
    if operation.is_union() && operation.columns().eq(top.columns()) {
        operation.keep_duplicates();
        operation.nested().for_each(|nested| keep_duplicates(nested, top));
    }
}

/// Each input of an `INTERSECT` or `EXCEPT` whose own columns are those that it compares.
fn needless_duplicates(query: Query, operation: SetOperation) -> Vec<(SetOperation, usize)> {
    state::check_stack_depth();
    let is_alike = |input: &usize| {
        let outputs = query.input(*input).outputs().map(|entry| entry.expr());
        outputs.map(|output| (expr::type_of(output), expr::collation_of(output))).eq(operation.columns())
    };
    let is_wanted = !operation.is_union() && drops_duplicates_by_hash(operation);
    let own = operation.inputs().filter(|input| is_wanted && is_alike(input)).map(|input| (operation, input));
    own.chain(operation.nested().flat_map(|nested| needless_duplicates(query, nested))).collect()
}
