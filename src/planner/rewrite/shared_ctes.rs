//! Runs a `WITH` query anew for each use, where it only picks rows and columns of tables.
//!
//! PostgreSQL would store all its columns as tuples, in one process. `OFFSET 0` keeps the conditions of its users
//! away from the rows that it leaves out, as storing does.

use pgrx::pg_sys;

use super::{Rewrite, any_query, gain_if_large, infallible};
use crate::pg::plan::query::{Cte, Query};
use crate::pg::plan::{Node, expr};

pub(super) const REWRITE: Rewrite = Rewrite { applies, apply, required_gain: gain_if_large };

/// Of views, subqueries and further `WITH` queries. Each copy of the query has them all.
const MOST_LEVELS: usize = 16;

fn applies(query: Query) -> bool {
    query.cteList().iter().any(|cte| is_repeatable(query, cte)) && !any_query(query, &mut reads_outer_columns)
}

fn apply(query: Query) {
    if applies(query) {
        // A fence would hide from a later query that the one which it reads only picks.
        let repeatable: Vec<_> = query.cteList().iter().filter(|&cte| is_repeatable(query, cte)).collect();
        repeatable.into_iter().for_each(Cte::inline_behind_fence);
    }
}

/// Such a query may run for each of more rows than the planner expects.
fn reads_outer_columns(query: Query) -> bool {
    query.expressions().any(|expr| expr::vars(expr).iter().any(|var| var.varlevelsup > 0))
}

fn is_repeatable(owner: Query, cte: Cte) -> bool {
    cte.cterefcount > 1
        && cte.ctematerialized == pg_sys::CTEMaterialize::CTEMaterializeDefault
        && only_picks(cte.ctequery(), &[owner], &mut { MOST_LEVELS })
}

/// Whether every run gives the same rows, and leaving a column out hides no error. `above` are the levels around the
/// query, the innermost last.
fn only_picks(query: Query, above: &[Query], budget: &mut usize) -> bool {
    let Some(rest) = budget.checked_sub(1) else { return false };
    *budget = rest;
    let levels = [above, &[query]].concat();
    let is_plain = |entry: Node<pg_sys::RangeTblEntry>| match entry.rtekind {
        pg_sys::RTEKind::RTE_SUBQUERY => entry.subquery().is_some_and(|inner| only_picks(inner, &levels, budget)),
        pg_sys::RTEKind::RTE_CTE => {
            let levels = &levels[..levels.len().saturating_sub(entry.ctelevelsup as usize)];
            let cte = levels
                .last()
                .and_then(|owner| owner.cteList().iter().find(|cte| cte.is_read_by(entry, entry.ctelevelsup)));
            cte.is_some_and(|cte| only_picks(cte.ctequery(), levels, budget))
        }
        // Before 16, a view's query has two entries of the view itself, which it does not read.
        pg_sys::RTEKind::RTE_RELATION if entry.relkind as u8 == pg_sys::RELKIND_VIEW => true,
        _ => infallible::is_plain_table(entry),
    };
    query.commandType == pg_sys::CmdType::CMD_SELECT
        && !query.hasAggs
        && query.has_no_other_clauses()
        && expr::of_entries(query.targetList()).iter().all(infallible::expression)
        && query.jointree().quals().is_none_or(|condition| !expr::is_volatile(condition))
        && query.jointree().fromlist().iter().all(infallible::join_conditions)
        && query.rtable().iter().all(is_plain)
}
