//! When a join that has no equality may compare every pair of rows on batches.

use ao_vector::join::JoinKind;
use pgrx::pg_sys::{BOOLOID, RTEKind, RangeTblEntry};

use super::{Join, loops};
use crate::executor::expression::can_fail;
use crate::pg::plan::hooks::JoinInputs;
use crate::pg::plan::{Node, Rel, expr, grouping, joins};
use crate::planner::costs::small_input_rows;
use crate::planner::demand::reads_all_rows;
use crate::planner::rewrite::infallible;
use crate::planner::yields_batches;

/// Less than what PostgreSQL takes a function of unknown size to return.
const FEW_ROWS: f64 = 999.0;

pub(super) fn is_suitable(join: &Join, &JoinInputs { outer, inner, extra, .. }: &JoinInputs) -> bool {
    let has_key = |clause: joins::Clause| !clause.mergeopfamilies.is_null() || clause.hashjoinoperator.to_u32() != 0;
    let has_search = |side: Rel| !side.pathlist().iter().all(loops::reads_all);
    // A nested loop would not reach the pairs after a first match, or after the last row that is asked for.
    let tests_all = matches!(join.kind, JoinKind::Inner | JoinKind::Left | JoinKind::Right)
        && reads_all_rows(join.root)
        && !joins::is_inside_exists(join.root, join.rel);
    let entry = (inner.relid as usize).checked_sub(1).and_then(|at| join.root.parse().rtable().get(at));
    let is_small = entry.is_some_and(|entry| is_surely_small(inner, entry));
    let is_harmless = |entry| {
        let restrictions = inner.baserestrictinfo().iter().map(|it| it.clause());
        let sources = join.conditions.iter().chain(join.filter.iter()).chain(inner.reltarget().exprs().iter());
        has_infallible_rows(entry) && !sources.chain(restrictions).any(can_fail)
    };
    outer.rows * inner.rows >= small_input_rows()
        && outer.pathlist().iter().any(yields_batches)
        && !extra.restrictlist().iter().any(has_key)
        // An index or a lookup avoids quadratic time, whatever the estimates say.
        && (is_small || !(has_search(outer) || has_search(inner)))
        && (tests_all || (is_small && entry.is_some_and(is_harmless)))
}

fn is_surely_small(rel: Rel, entry: Node<RangeTblEntry>) -> bool {
    match entry.rtekind {
        RTEKind::RTE_RELATION | RTEKind::RTE_VALUES | RTEKind::RTE_FUNCTION => !entry.inh && rel.tuples <= FEW_ROWS,
        RTEKind::RTE_SUBQUERY => entry.subquery().is_some_and(|query| {
            let mut keys = query.groupClause().iter().map(|key| grouping::clause_expression(key, query.targetList()));
            let has_few_groups = keys.next().is_none_or(|key| expr::type_of(key) == BOOLOID) && keys.next().is_none();
            query.hasAggs && has_few_groups && query.groupingSets.is_null() && !query.hasTargetSRFs
        }),
        _ => false,
    }
}

/// For a small relation: whether no row after its first can raise an error.
fn has_infallible_rows(entry: Node<RangeTblEntry>) -> bool {
    match entry.rtekind {
        RTEKind::RTE_SUBQUERY => entry.subquery().is_some_and(|it| it.groupClause.is_null() || infallible::rows(it)),
        kind => kind != RTEKind::RTE_VALUES,
    }
}
