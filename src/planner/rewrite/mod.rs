//! Other forms of a statement that give the same answer, and may suit the vectorized nodes better.

mod decorrelate;
mod infallible;
mod set_operations;
mod shared_ctes;

use pgrx::pg_sys;

use super::costs::small_input_rows;
use crate::pg::plan::hooks::{self, Statement};
use crate::pg::plan::query::{self, Query};
use crate::pg::plan::{Expr, expr, paths, state};

/// A smaller one is within the error of the estimates.
const REQUIRED_GAIN: f64 = 1.2;

/// Plans both forms, since either may be the better one, and returns the cheaper.
pub fn plan(statement: Query, planner: &dyn Fn(Query) -> Statement) -> Statement {
    // Rewrites change which cursors can move backwards, and which have a current row.
    if hooks::is_for_cursor() {
        return planner(statement);
    }
    let is_correlated = any_query(statement, &mut decorrelate::applies);
    let has_other_rewrite =
        any_query(statement, &mut |query| set_operations::applies(query) || shared_ctes::applies(query));
    if !is_correlated && !has_other_rewrite {
        return planner(statement);
    }
    let required_gain = if is_correlated { decorrelate::required_gain(statement) } else { REQUIRED_GAIN };
    let (copy, plain) = (query::copy(statement), planner(statement));
    let cost = |plan: Statement| plan.planTree().total_cost;
    let uses_others = has_other_rewrite && cost(plain) >= small_input_rows() * paths::prices().tuple;
    if !hooks::is_plan_marked(plain) || !(is_correlated || uses_others) {
        return plain;
    }
    any_query(copy, &mut |query| {
        decorrelate::apply(query);
        if uses_others {
            if !any_query(query, &mut reads_outer_columns) {
                shared_ctes::apply(query);
            }
            set_operations::apply(query);
        }
        false
    });
    let other = planner(copy);
    // A table that drops out of the plan would have its privileges unchecked.
    if cost(other) * required_gain < cost(plain) && hooks::has_tables_of(other, plain) { other } else { plain }
}

/// Such a query may run for each of more rows than the planner expects.
fn reads_outer_columns(query: Query) -> bool {
    let conditions = query.jointree().base();
    let mut exprs = query.targetList().iter().map(|entry| entry.expr()).chain([conditions]);
    exprs.any(|expr| expr::vars(expr).iter().any(|var| var.varlevelsup > 0))
}

/// Whether `test` holds for the query or one inside it. Inner ones come first.
fn any_query(query: Query, test: &mut dyn FnMut(Query) -> bool) -> bool {
    state::check_stack_depth();
    if query.commandType == pg_sys::CmdType::CMD_UTILITY {
        return false;
    }
    let in_from = query.rtable().iter().filter(|entry| entry.rtekind == pg_sys::RTEKind::RTE_SUBQUERY);
    // The `UNION` of a recursive query must stay as it is.
    let ctes = query.cteList().iter().filter(|cte| !cte.cterecursive).map(|cte| cte.ctequery());
    if in_from.filter_map(|entry| entry.subquery()).chain(ctes).any(|inner| any_query(inner, test)) {
        return true;
    }
    let mut exprs = query.targetList().iter().map(|entry| entry.expr()).chain(query.jointree().quals());
    let mut in_link = |part: Expr| part.cast::<pg_sys::SubLink>().is_some_and(|link| any_query(link.subselect(), test));
    query.hasSubLinks && exprs.any(|expr| expr::any(expr, &mut in_link)) || test(query)
}
