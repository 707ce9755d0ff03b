//! Turns a correlated aggregate subquery into a join with all its groups.
//!
//! `(SELECT f(avg(x)) FROM t WHERE t.k = outer.k AND p)` becomes `f(g.avg)`, with
//! `LEFT JOIN (SELECT k, avg(x) FROM t WHERE p GROUP BY k) g ON g.k = outer.k`. A row finds at most one group, and
//! none gives the NULL that the aggregate would. The join computes groups that no row asks for, so nothing in them may
//! be able to fail. `f` may be anything, so it must see no such group: it reads `CASE WHEN g.k = outer.k THEN g.avg END`,
//! which the planner cannot move below the join.

use ao_vector::accumulate::Growth;
use pgrx::pg_sys;

use super::Rewrite;
use super::infallible::{self, Plain};
use crate::executor::expression::part_can_fail;
use crate::pg::plan::expr::Step;
use crate::pg::plan::places::Place;
use crate::pg::plan::query::{self, Grouping, Joined, Query};
use crate::pg::plan::{Expr, Node, builtins, expr, grouping, state};

pub(super) const REWRITE: Rewrite = Rewrite { applies, apply, required_gain };

fn applies(query: Query) -> bool {
    replaceable_exprs(query).any(|expr| expr::any(expr, |part| Correlated::of(part, query).is_some()))
}

/// How many times cheaper the rewritten statement must be. A join shuffles rows that would have come in the order of
/// the outer table, which SQL allows, but which is not worth it for a few outer rows.
pub(super) fn required_gain(statement: Query, _cost: f64) -> Option<f64> {
    let keeps_order = statement.sortClause.is_null() && has_plain_outputs(statement);
    (!may_have_current_row(statement)).then_some(if keeps_order { 10.0 } else { 1.0 })
}

pub(super) fn accepts_joins(query: Query) -> bool {
    query.commandType == pg_sys::CmdType::CMD_SELECT
        && query.rowMarks.is_null()
        && query.setOperations.is_null()
        && !reads_sorted_rows(query)
}

/// Users sort in a subquery for an aggregate, a window or a `LIMIT` above it, and a join would lose that order.
fn reads_sorted_rows(query: Query) -> bool {
    state::check_stack_depth();
    let mut sources = query.rtable().iter().filter_map(|entry| entry.subquery());
    sources.any(|source| !source.sortClause.is_null() || reads_sorted_rows(source))
}

/// Any named portal can be the target of `WHERE CURRENT OF`, which does not look below a join.
fn may_have_current_row(query: Query) -> bool {
    state::check_stack_depth();
    let keeps_rows = query.sortClause.is_null() && query.distinctClause.is_null() && !query.hasWindowFuncs;
    let sources = || query.rtable().iter().filter(|entry| entry.inFromCl || query.set_operation().is_some());
    let is_scan = |entry: Node<pg_sys::RangeTblEntry>| match entry.rtekind {
        pg_sys::RTEKind::RTE_SUBQUERY => entry.subquery().is_some_and(may_have_current_row),
        kind => kind == pg_sys::RTEKind::RTE_RELATION || kind == pg_sys::RTEKind::RTE_CTE,
    };
    let has_join = query.set_operation().is_none() && sources().count() > 1;
    query.commandType == pg_sys::CmdType::CMD_SELECT
        && keeps_rows
        && has_plain_outputs(query)
        && !has_join
        && sources().any(is_scan)
}

/// Whether the outputs are computed from the rows of the `FROM` clause, rather than from groups of them.
fn has_plain_outputs(query: Query) -> bool {
    !query.hasAggs && query.groupClause.is_null() && query.groupingSets.is_null() && query.havingQual.is_null()
}

fn replaceable_exprs(query: Query) -> impl Iterator<Item = Expr> {
    let mut found = Vec::new();
    if query.hasSubLinks && accepts_joins(query) {
        for output in expr::of_entries(query.targetList()).iter() {
            expr::walk(output, |part, _| {
                let is_found = reads_rows(part, query);
                found.extend(is_found.then_some(part));
                if is_found { Step::Skip } else { Step::Enter }
            });
        }
        found.extend(query.jointree().quals());
    }
    found.into_iter()
}

/// Whether a part of an output is computed from the rows of the `FROM` clause.
fn reads_rows(part: Expr, query: Query) -> bool {
    has_plain_outputs(query)
        || part.cast::<pg_sys::Aggref>().is_some_and(|call| call.agglevelsup == 0 && call.aggdirectargs.is_null())
}

fn apply(query: Query) {
    if !query.hasSubLinks || !accepts_joins(query) {
        return;
    }
    let mut conditions = Vec::new();
    for condition in conditions_in_order(query) {
        let mut joined = Vec::new();
        let replaced = expr::replace(condition, |part| {
            let (value, groups) = Correlated::of(part, query)?.join_to(query);
            joined.push(groups);
            Some(value)
        });
        // The fence also hides from the planner that a row without a group fails, which makes the join an inner one.
        let unfenced = expr::replace(replaced, |part| joined.iter().find_map(|groups| groups.unfence(part)));
        let parts = query::conjuncts(
            unfenced
                .cast::<pg_sys::BooleanTest>()
                .filter(|test| test.booltesttype == pg_sys::BoolTestType::IS_TRUE)
                .map_or(unfenced, |test| test.arg()),
        );
        conditions
            .extend(joined.iter().filter_map(|groups| parts.iter().find_map(|&part| groups.test_implied_by(part))));
        conditions.push(replaced);
    }
    query.set_conditions(conditions.into_iter().collect());
    let joined = |source| expr::replace(source, |part| Some(Correlated::of(part, query)?.join_to(query).0));
    query.map_outputs(|output| expr::replace(output, |part| reads_rows(part, query).then(|| joined(part))));
}

/// The conditions of `WHERE`. One subquery's may guard another's, and joins run in any order, so those become one.
fn conditions_in_order(query: Query) -> Vec<Expr> {
    let all: Vec<_> = query.jointree().quals().into_iter().flat_map(query::conjuncts).collect();
    let (tested, mut others): (Vec<_>, Vec<_>) = all.iter().partition(|&&each| runs_subquery_for_each_row(each));
    let is_replaced = |&condition: &Expr| expr::any(condition, |part| Correlated::of(part, query).is_some());
    if tested.len() < 2 || !tested.iter().any(is_replaced) {
        return all;
    }
    others.push(query::indivisible(query::conjunction(tested.into_iter().collect())));
    others
}

/// PostgreSQL makes a join of a bare `EXISTS` or `NOT EXISTS`.
fn runs_subquery_for_each_row(condition: Expr) -> bool {
    let negation = condition.cast::<pg_sys::BoolExpr>().filter(|not| not.boolop == pg_sys::BoolExprType::NOT_EXPR);
    let bare = negation.and_then(|not| not.args().get(0)).unwrap_or(condition).cast::<pg_sys::SubLink>();
    bare.is_none_or(|link| link.subLinkType != pg_sys::SubLinkType::EXISTS_SUBLINK)
        && has_correlated_subquery(condition)
}

pub(super) fn has_correlated_subquery(source: Expr) -> bool {
    expr::any(source, |part| part.cast::<pg_sys::SubLink>().is_some_and(|link| query::reads_level(link.subselect(), 1)))
}

/// An equality between a column of the subquery and one of its parent.
struct Correlation {
    equality: Node<pg_sys::OpExpr>,
    /// Which argument is the subquery's.
    inner: usize,
    grouping: Grouping,
}

impl Correlation {
    fn of(condition: Expr, parent: Query) -> Option<Self> {
        let equality = condition.cast::<pg_sys::OpExpr>().filter(|_| condition.tag() == pg_sys::NodeTag::T_OpExpr)?;
        let level = |argument| Some(expr::without_relabeling(argument).cast::<pg_sys::Var>()?.varlevelsup);
        let inner = match equality.args().exactly()?.map(level) {
            [Some(0), Some(1)] => 0,
            [Some(1), Some(0)] => 1,
            _ => return None,
        };
        let outer = expr::without_relabeling(equality.args().get(1 - inner)?).cast()?;
        (!part_can_fail(equality.base()) && infallible::is_plain_column(outer, parent, Plain::Stored)).then_some(Self {
            equality,
            inner,
            grouping: Grouping::of(equality, inner)?,
        })
    }

    fn argument(&self, position: usize) -> Expr {
        self.equality.args().get(position).expect("an equality has two arguments")
    }
}

/// A subquery that can be decorrelated.
pub(super) struct Correlated {
    subquery: Query,
    correlations: Vec<Correlation>,
    /// The conditions that do not depend on the parent's row.
    conditions: Vec<Expr>,
    aggregates: Vec<Expr>,
}

impl Correlated {
    fn of(expr: Expr, parent: Query) -> Option<Self> {
        let link =
            expr.cast::<pg_sys::SubLink>().filter(|link| link.subLinkType == pg_sys::SubLinkType::EXPR_SUBLINK)?;
        Self::of_subquery(link.subselect(), parent)
    }

    pub(super) fn of_subquery(subquery: Query, parent: Query) -> Option<Self> {
        if !is_one_aggregate_row(subquery) {
            return None;
        }
        let (mut correlations, mut conditions) = (Vec::new(), Vec::new());
        for condition in query::conjuncts(subquery.jointree().quals()?) {
            match Correlation::of(condition, parent) {
                Some(correlation) => correlations.push(correlation),
                None if infallible::expression(condition) => conditions.push(condition),
                None => return None,
            }
        }
        let (outputs, mut aggregates) = (expr::of_entries(subquery.targetList()), Vec::new());
        for output in outputs.iter() {
            expr::any(output, |part| {
                aggregates.extend(part.cast::<pg_sys::Aggref>());
                false
            });
        }
        let is_sound = !correlations.is_empty()
            && aggregates.iter().all(|&aggregate| infallible::aggregate(aggregate))
            && outputs.iter().flat_map(expr::vars).all(|var| var.varlevelsup == 0)
            && !outputs.iter().any(expr::is_volatile)
            && infallible::tables(subquery);
        let aggregates = aggregates.into_iter().map(Node::base).collect();
        is_sound.then_some(Self { subquery, correlations, conditions, aggregates })
    }

    pub(super) fn outer_columns(&self) -> impl Iterator<Item = Node<pg_sys::Var>> {
        self.correlations.iter().flat_map(|each| expr::vars(each.argument(1 - each.inner)))
    }

    /// Joins the groups of a scalar subquery to `parent`, and returns what takes its place.
    fn join_to(self, parent: Query) -> (Expr, Joined) {
        let groups = self.join_at(Place::all_of(parent), parent);
        let output = self.subquery.targetList().get(0).expect("it has one output");
        (self.value_of(output.expr(), &groups), groups)
    }

    pub(super) fn join_at(&self, place: Place, parent: Query) -> Joined {
        let keys: Vec<_> = self.correlations.iter().map(|each| (each.argument(each.inner), each.grouping)).collect();
        let groups = query::copy(self.subquery);
        groups.set_conditions(self.conditions.iter().copied().collect());
        groups.regroup(&keys, &self.aggregates);
        let joined = parent.left_join(place, groups, c"correlated");
        joined.set_condition(self.matches(|position| joined.column(position).base()));
        joined
    }

    /// Whether a group is the parent row's, given its keys.
    fn matches(&self, key: impl Fn(usize) -> Expr) -> Expr {
        let condition = |(position, each): (usize, &Correlation)| {
            let mut arguments = [key(position), query::lifted(each.argument(1 - each.inner))];
            arguments.rotate_left(each.inner);
            query::with_arguments(each.equality, arguments)
        };
        query::conjunction(self.correlations.iter().enumerate().map(condition).collect())
    }

    /// One of the outputs, as the parent computes it from the joined groups.
    pub(super) fn value_of(&self, output: Expr, groups: &Joined) -> Expr {
        expr::replace(output, |part| {
            let position = self.aggregates.iter().position(|&aggregate| aggregate == part)?;
            let value = groups.result(self.correlations.len() + position);
            let value = grouping::only_when(self.matches(|key| groups.result(key)), value);
            let is_count = builtins::aggregate(part.cast::<pg_sys::Aggref>()?.aggfnoid)?.entry.growth == Growth::Count;
            Some(if is_count { query::or_zero(value) } else { value })
        })
    }
}

/// Whether the query is nothing but `SELECT` with aggregates, `FROM` and `WHERE`.
fn is_one_aggregate_row(query: Query) -> bool {
    query.hasAggs && query.cteList().is_empty() && query.has_no_other_clauses()
}
