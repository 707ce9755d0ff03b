//! Takes out the nested loops that would take quadratic time if an estimate were wrong.

use pgrx::pg_sys;

use crate::pg::plan::custom_path::{self, Filters};
use crate::pg::plan::hooks::JoinInputs;
use crate::pg::plan::{Path, Rel, Root, joins, paths, sorting};

/// Removes the loops that read their whole inner side for each row although an equality could be hashed or merged, and
/// says whether there were any. A hash join costs little more even where both sides are as small as expected, and a merge
/// join, which is all that `date = timestamp` allows, costs a sort.
pub(super) fn remove_risky(root: Root, rel: Rel, inputs: &JoinInputs, has_our_join: bool) -> bool {
    let &JoinInputs { outer, inner, extra, .. } = inputs;
    let is_outer_join = !matches!(extra.sjinfo().jointype, pg_sys::JoinType::JOIN_INNER | pg_sys::JoinType::JOIN_SEMI);
    let clauses = || extra.restrictlist().iter().filter(|&it| !(is_outer_join && joins::tests_result(it, rel)));
    let can_hash =
        joins::hash_joins_enabled() && clauses().any(|clause| joins::argument_of(clause, outer, inner).is_some());
    let can_merge = || {
        let is_enabled = joins::hash_joins_enabled() && joins::merges_enabled(root) && sorting::is_enabled();
        is_enabled && clauses().any(|clause| joins::can_merge(clause, outer, inner))
    };
    let is_lateral = [rel, outer, inner].iter().any(|rel| !rel.lateral_relids.is_null());
    if is_lateral || !joins::loops_enabled() || !(has_our_join || can_hash || can_merge()) {
        return false;
    }
    let is_risky = |path: Path| {
        let reads_all = |side: Path| {
            side.param_info().is_none()
                || custom_path::capabilities(side).is_some_and(|it| it.filters == Filters::Applies)
        };
        let side = joins::inner_side_of_loop(path).filter(|side| side.parent() == inner);
        path.param_info().is_none() && side.is_some_and(reads_all)
    };
    let has_any = rel.pathlist().iter().chain(rel.partial_pathlist().iter()).any(is_risky);
    if has_any {
        paths::remove(rel, is_risky);
    }
    has_any
}
