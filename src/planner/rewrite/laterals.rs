//! Turns a `LATERAL` subquery of aggregates into a join with all its groups, and one row that reads those.
//!
//! The planner merges that row into its parent. Conditions on the subquery, which would have run inside it and before
//! any other, then mix with the rest, and an output that is constant would be folded into them.

use pgrx::pg_sys;

use super::Rewrite;
use super::decorrelate::{self, Correlated};
use super::infallible::{self, Plain};
use crate::executor::expression::can_fail;
use crate::pg::plan::places::Lateral;
use crate::pg::plan::query::Query;
use crate::pg::plan::{Expr, Node, expr, state};

pub(super) const REWRITE: Rewrite = Rewrite { applies, apply, required_gain };

fn applies(query: Query) -> bool {
    next_in(query).is_some()
}

fn required_gain(statement: Query, cost: f64) -> Option<f64> {
    decorrelate::required_gain(statement, cost).filter(|_| !may_need_order_of_conditions(statement))
}

fn apply(query: Query) {
    while let Some((lateral, correlated)) = next_in(query) {
        let groups = correlated.join_at(lateral.place, query);
        lateral.select_only(|output| correlated.value_of(output, &groups));
    }
}

fn next_in(query: Query) -> Option<(Lateral, Correlated)> {
    Lateral::all_in(query).into_iter().filter(|_| decorrelate::accepts_joins(query)).find_map(|lateral| {
        let correlated = Correlated::of_subquery(lateral.subquery, query)?;
        let is_in_reach = correlated.outer_columns().all(|column| lateral.place.has_table(column.varno));
        (is_in_reach && returns_aggregates(lateral.subquery)).then_some((lateral, correlated))
    })
}

/// Whether each output is an aggregate, alone or with a default that cannot fail.
fn returns_aggregates(query: Query) -> bool {
    let is_aggregate = |value: Expr| value.tag() == pg_sys::NodeTag::T_Aggref;
    let has_default = |output: Expr| {
        let arguments = output.cast::<pg_sys::CoalesceExpr>().and_then(|choice| choice.args().exactly());
        arguments.is_some_and(|[value, default]| is_aggregate(value) && !can_fail(default))
    };
    expr::of_entries(query.targetList()).iter().all(|output| is_aggregate(output) || has_default(output))
}

/// Whether a condition at any level might fail on a value that comes from such a subquery.
fn may_need_order_of_conditions(query: Query) -> bool {
    state::check_stack_depth();
    let is_stored =
        |var: Node<pg_sys::Var>| var.varlevelsup == 0 && infallible::is_plain_column(var, query, Plain::Stored);
    // Any other output of a subquery may stand for an expression that can fail.
    let is_safe_to_read = |var: Node<pg_sys::Var>| {
        let source = || query.rtable().get(var.varno as usize - 1)?.subquery();
        var.varlevelsup > 0 || is_stored(var) || source().is_some_and(returns_aggregates)
    };
    let is_at_risk = |condition: Expr| {
        let mut columns = expr::vars(condition).into_iter();
        if can_fail(condition) {
            !columns.all(is_stored) || decorrelate::has_correlated_subquery(condition)
        } else {
            !columns.all(is_safe_to_read)
        }
    };
    query.commandType == pg_sys::CmdType::CMD_MERGE
        || query.row_conditions().into_iter().any(is_at_risk)
        || expr::inner_queries(query).into_iter().any(may_need_order_of_conditions)
}
