//! Whether a statement is sure to ask for all of some rows. Only then may a later row raise an error ahead of its turn.

use pgrx::pg_sys;

use crate::pg::plan::query::Query;
use crate::pg::plan::{Root, expr, state};

/// For the rows that a query level reads.
pub(super) fn reads_all_rows(level: Root) -> bool {
    aggregates(level.parse()) || is_read_whole(level)
}

/// For the rows that a query level returns.
pub(super) fn is_read_whole(level: Root) -> bool {
    state::check_stack_depth();
    // A `WITH` query is planned before its readers, and before its owner has a tuple fraction.
    let has_partial_reader = |owner: Root| may_stop_early(owner.parse(), owner.is_sublink());
    level.tuple_fraction <= 0.0
        && level
            .parent_root()
            .is_none_or(|parent| !(level.is_with_query() && has_partial_reader(parent)) && reads_all_rows(parent))
}

fn aggregates(query: Query) -> bool {
    query.hasAggs || !query.groupClause().is_empty()
}

/// Whether the query, or one inside it, may leave some of its input unread.
fn may_stop_early(query: Query, is_sublink: bool) -> bool {
    state::check_stack_depth();
    let in_from = query.rtable().iter().filter(|entry| entry.rtekind == pg_sys::RTEKind::RTE_SUBQUERY);
    let ctes = query.cteList().iter().map(|cte| cte.ctequery());
    let tables: Vec<_> = in_from.filter_map(|entry| entry.subquery()).chain(ctes).collect();
    ((is_sublink || !query.limitCount.is_null()) && !aggregates(query))
        || expr::inner_queries(query).into_iter().any(|inner| may_stop_early(inner, !tables.contains(&inner)))
}
