//! Runs a `WITH` query anew for each use, where it only picks rows and columns of tables.
//!
//! PostgreSQL would store all its columns as tuples, in one process. `OFFSET 0` keeps the conditions of its users
//! away from the rows that it leaves out, as storing does.

use pgrx::pg_sys;

use super::infallible;
use crate::pg::plan::query::{Cte, Query};
use crate::pg::plan::{Expr, expr};

pub fn applies(query: Query) -> bool {
    query.cteList().iter().any(is_repeatable)
}

pub fn apply(query: Query) {
    query.cteList().iter().filter(|cte| is_repeatable(*cte)).for_each(Cte::inline_behind_fence);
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
