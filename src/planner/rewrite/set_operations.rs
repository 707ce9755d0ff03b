//! Leaves the duplicates of set operations to `SELECT DISTINCT`, which is vectorized and parallel.
//!
//! `a UNION b` becomes `SELECT DISTINCT * FROM (a UNION ALL b)`. `INTERSECT` and `EXCEPT` group the rows of
//! all inputs, and keep a group by the inputs that it has rows of. Where that could differ, they get distinct inputs.

use super::{Rewrite, gain_if_large};
use crate::pg::plan::query::Query;
use crate::pg::plan::set_operations::SetOperation;
use crate::pg::plan::{expr, state};

/// PostgreSQL's set operations are not charged for turning batches into tuples, which is most of their time.
pub(super) const REWRITE: Rewrite =
    Rewrite { applies, apply, required_gain: |statement, cost| gain_if_large(statement, cost).map(|_| 0.5) };

/// Each input takes an aggregate.
const MOST_GROUPED_INPUTS: usize = 16;

fn applies(query: Query) -> bool {
    query.set_operation().is_some_and(|top| is_plain_union(query, top) || !needless_duplicates(query, top).is_empty())
}

fn apply(query: Query) {
    let Some(top) = query.set_operation() else { return };
    let operations = tree(top);
    if can_be_grouped(query, &operations) {
        // PostgreSQL moves no condition into an `EXCEPT`.
        let has_except = operations.iter().any(|operation| operation.is_except());
        return query.make_grouped(top, &inputs_in_order(&operations), has_except);
    }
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
fn can_move_down(query: Query, top: SetOperation) -> bool {
    drops_duplicates_by_hash(top) && !query.hasSubLinks && !query.hasModifyingCTE
}

fn is_plain_union(query: Query, top: SetOperation) -> bool {
    top.is_union() && can_move_down(query, top)
}

/// The operation and those below it, parents first.
fn tree(operation: SetOperation) -> Vec<SetOperation> {
    state::check_stack_depth();
    [operation].into_iter().chain(operation.nested().flat_map(tree)).collect()
}

/// The parser numbers them from the left.
fn inputs_in_order(operations: &[SetOperation]) -> Vec<usize> {
    let mut inputs: Vec<_> = operations.iter().flat_map(|operation| operation.inputs()).collect();
    inputs.sort_unstable();
    inputs
}

fn can_be_grouped(query: Query, operations: &[SetOperation]) -> bool {
    let top = operations[0];
    let is_plain = |operation: &SetOperation| {
        // Equal values can differ, as 1.0 and 1.00 do, so a group that is kept must have no row that an operation dropped.
        let may_be_overruled =
            |nested: SetOperation| operation.is_union() || (operation.is_except() && nested.base() == operation.rarg());
        let drops_rows = |nested: SetOperation| tree(nested).iter().any(|each| !each.is_union());
        (operation.is_union() || !operation.all)
            && operation.columns().eq(top.columns())
            && operation.inputs().all(|input| is_alike(query.input(input), top))
            && !operation.nested().any(|nested| may_be_overruled(nested) && drops_rows(nested))
    };
    operations.len() < MOST_GROUPED_INPUTS
        && can_move_down(query, top)
        && !operations.iter().all(|operation| operation.is_union())
        && operations.iter().all(is_plain)
}

/// Whether an input's own columns are those that the operation compares.
fn is_alike(input: Query, operation: SetOperation) -> bool {
    let outputs = input.outputs().map(|entry| entry.expr());
    outputs.map(|output| (expr::type_of(output), expr::collation_of(output))).eq(operation.columns())
}

/// Also in the unions below that compare as `top` does.
fn keep_duplicates(operation: SetOperation, top: SetOperation) {
    state::check_stack_depth();
    if operation.is_union() && operation.columns().eq(top.columns()) {
        operation.keep_duplicates();
        operation.nested().for_each(|nested| keep_duplicates(nested, top));
    }
}

/// Each input of an `INTERSECT` or `EXCEPT` that [`is_alike`].
fn needless_duplicates(query: Query, operation: SetOperation) -> Vec<(SetOperation, usize)> {
    state::check_stack_depth();
    let is_wanted = !operation.is_union() && drops_duplicates_by_hash(operation);
    let own = operation.inputs().filter(|&input| is_wanted && is_alike(query.input(input), operation));
    own.map(|input| (operation, input))
        .chain(operation.nested().flat_map(|nested| needless_duplicates(query, nested)))
        .collect()
}
