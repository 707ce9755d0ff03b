//! Runs a `WITH` query anew for each use, where it only picks rows and columns of tables.
//!
//! PostgreSQL would store all its columns as tuples, in one process. `OFFSET 0` keeps the conditions of its users
//! away from the rows that it leaves out, as storing does.

use pgrx::pg_sys;

use super::{Rewrite, any_query, gain_if_large, infallible};
use crate::pg::plan::query::{Cte, Query};
use crate::pg::plan::{Expr, expr};

pub(super) const REWRITE: Rewrite = Rewrite { applies, apply, required_gain: gain_if_large };

fn applies(query: Query) -> bool {
    query.cteList().iter().any(is_repeatable) && !any_query(query, &mut reads_outer_columns)
}

fn apply(query: Query) {
    if applies(query) {
        query.cteList().iter().filter(|cte| is_repeatable(*cte)).for_each(Cte::inline_behind_fence);
    }
}

/// Such a query may run for each of more rows than the planner expects.
fn reads_outer_columns(query: Query) -> bool {
    query.expressions().any(|expr| expr::vars(expr).iter().any(|var| var.varlevelsup > 0))
}

/// Whether every run gives the same rows, and leaving a column out hides no error.
fn is_repeatable(cte: Cte) -> bool {
    let query = cte.ctequery();
    let is_steady = |condition: Expr| !expr::is_volatile(condition);
    cte.cterefcount > 1
        && cte.ctematerialized == pg_sys::CTEMaterialize::CTEMaterializeDefault
        && query.commandType == pg_sys::CmdType::CMD_SELECT
        && !query.hasAggs
        && query.has_no_other_clauses()
        && expr::of_entries(query.targetList()).iter().all(infallible::expression)
        && query.jointree().quals().is_none_or(is_steady)
        && infallible::tables(query)
}
