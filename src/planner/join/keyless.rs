//! When a join that has no equality may compare every pair of rows on batches.

use ao_vector::join::JoinKind;
use pgrx::pg_sys::RTEKind;

use super::{Join, loops};
use crate::executor::expression::can_fail;
use crate::pg::plan::hooks::JoinInputs;
use crate::pg::plan::{Rel, Root, joins};
use crate::planner::costs::small_input_rows;
use crate::planner::demand::reads_all_rows;
use crate::planner::yields_batches;

/// Less than what PostgreSQL takes a function of unknown size to return.
const FEW_ROWS: f64 = 999.0;

pub(super) fn is_suitable(join: &Join, &JoinInputs { outer, inner, extra, .. }: &JoinInputs) -> bool {
    let has_key = |clause: joins::Clause| !clause.mergeopfamilies.is_null() || clause.hashjoinoperator.to_u32() != 0;
    let has_search = |side: Rel| !side.pathlist().iter().all(loops::reads_all);
    // A nested loop would not reach the pairs after a first match, or after the last row that is asked for.
    let tests_all =
        matches!(join.kind, JoinKind::Inner | JoinKind::Left | JoinKind::Right) && reads_all_rows(join.root);
    outer.rows * inner.rows >= small_input_rows()
        && outer.pathlist().iter().any(yields_batches)
        && !extra.restrictlist().iter().any(has_key)
        // An index or a lookup avoids quadratic time, whatever the estimates say.
        && (is_surely_small(join.root, inner) || !(has_search(outer) || has_search(inner)))
        && (tests_all || !join.conditions.iter().chain(join.filter.iter()).any(can_fail))
}

fn is_surely_small(root: Root, rel: Rel) -> bool {
    let entry = (rel.relid as usize).checked_sub(1).and_then(|at| root.parse().rtable().get(at));
    entry.is_some_and(|entry| match entry.rtekind {
        RTEKind::RTE_RELATION | RTEKind::RTE_VALUES | RTEKind::RTE_FUNCTION => !entry.inh && rel.tuples <= FEW_ROWS,
        RTEKind::RTE_SUBQUERY => entry.subquery().is_some_and(|query| {
            query.hasAggs && query.groupClause.is_null() && query.groupingSets.is_null() && !query.hasTargetSRFs
        }),
        _ => false,
    })
}
