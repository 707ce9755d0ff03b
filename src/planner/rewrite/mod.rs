//! Other forms of a statement that give the same answer, and may suit the vectorized nodes better.

mod cte_filters;
mod decorrelate;
mod extremes;
pub(super) mod infallible;
mod laterals;
mod set_operations;
mod shared_ctes;

use std::collections::VecDeque;

use pgrx::pg_sys;

use super::costs::small_input_rows;
use crate::pg::plan::hooks::{self, Statement};
use crate::pg::plan::query::{self, Query};
use crate::pg::plan::{expr, paths, state};

/// A smaller gain is within the error of the estimates.
const REQUIRED_GAIN: f64 = 1.2;

/// One way to change a query level.
struct Rewrite {
    applies: fn(Query) -> bool,
    apply: fn(Query),
    /// Given the statement and its cost so far, how many times cheaper it must become. `None` if it is not worth a try.
    required_gain: fn(Query, f64) -> Option<f64>,
}

const REWRITES: [Rewrite; 5] =
    [extremes::REWRITE, laterals::REWRITE, decorrelate::REWRITE, shared_ctes::REWRITE, set_operations::REWRITE];

pub fn plan(statement: Query, planner: &dyn Fn(Query) -> Statement) -> Statement {
    // Rewrites change which cursors can move backwards, and which have a current row.
    if hooks::is_for_cursor() {
        return planner(statement);
    }
    // Fewer rows in a `WITH` query always pay, so the statement is not planned with all of them.
    if any_query(statement, &mut cte_filters::applies) && any_query(statement, &mut query::reads_ao_table) {
        let filtered = cheapest(rewritten(statement, cte_filters::apply), planner);
        if hooks::is_plan_vectorized(filtered) {
            return filtered;
        }
    }
    cheapest(statement, planner)
}

fn rewritten(statement: Query, apply: fn(Query)) -> Query {
    let copy = query::copy(statement);
    any_query(copy, &mut |query| {
        apply(query);
        false
    });
    copy
}

/// Tries each rewrite on top of those that have paid. One that did not pay gets another try when a later one has.
fn cheapest(statement: Query, planner: &dyn Fn(Query) -> Statement) -> Statement {
    let applies = |rewrite: &Rewrite, form| any_query(form, &mut |query| (rewrite.applies)(query));
    if !REWRITES.iter().any(|rewrite| applies(rewrite, statement)) {
        return planner(statement);
    }
    let (mut form, mut best) = (query::copy(statement), planner(statement));
    let cost = |plan: Statement| plan.planTree().total_cost;
    let (mut pending, mut declined) = (VecDeque::from_iter(&REWRITES), Vec::new());
    while let Some(rewrite) = pending.pop_front() {
        if !(hooks::is_plan_vectorized(best) && applies(rewrite, form)) {
            continue;
        }
        let Some(gain) = (rewrite.required_gain)(form, cost(best)) else { continue };
        let rewritten = rewritten(form, rewrite.apply);
        let other = planner(query::copy(rewritten));
        // A table that drops out of the plan would have its privileges unchecked.
        if cost(other) * gain < cost(best) && hooks::has_tables_of(other, best) {
            (form, best) = (rewritten, other);
            pending.extend(declined.drain(..));
        } else {
            declined.push(rewrite);
        }
    }
    best
}

/// For a rewrite that pays only on many rows.
fn gain_if_large(_statement: Query, cost: f64) -> Option<f64> {
    (cost >= small_input_rows() * paths::prices().tuple).then_some(REQUIRED_GAIN)
}

/// Whether `test` holds for the query or one inside it. Inner ones come first.
fn any_query(query: Query, test: &mut dyn FnMut(Query) -> bool) -> bool {
    state::check_stack_depth();
    if query.commandType == pg_sys::CmdType::CMD_UTILITY {
        return false;
    }
    subqueries(query).into_iter().any(|inner| any_query(inner, test)) || test(query)
}

/// The queries one level down: in `FROM`, in `WITH` and in its expressions.
fn subqueries(query: Query) -> Vec<Query> {
    let in_from = query.rtable().iter().filter(|entry| entry.rtekind == pg_sys::RTEKind::RTE_SUBQUERY);
    // The `UNION` of a recursive query must stay as it is.
    let ctes = query.cteList().iter().filter(|cte| !cte.cterecursive).map(|cte| cte.ctequery());
    let mut found: Vec<_> = in_from.filter_map(|entry| entry.subquery()).chain(ctes).collect();
    for source in query.expressions().filter(|_| query.hasSubLinks) {
        expr::any(source, |part| {
            found.extend(part.cast::<pg_sys::SubLink>().map(|link| link.subselect()));
            false
        });
    }
    found
}
