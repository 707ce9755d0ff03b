//! Takes out the nested loops that would take quadratic time if an estimate were wrong.

use pgrx::pg_sys;

use crate::pg::plan::custom_path::{self, Filters};
use crate::pg::plan::hooks::JoinInputs;
use crate::pg::plan::{Path, Rel, Root, joins, paths, sorting};
use crate::planner::lookup;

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
    // A lookup for another table's values leaves this equality to the loop.
    let misses_equality = |path: Path, side: Path| {
        let is_equality = |clause| joins::argument_of(clause, outer, inner).is_some();
        lookup::is_lookup(side) && joins::clauses_of_loop(path).iter().any(is_equality)
    };
    may_remove(rel, inputs)
        && (has_our_join || can_hash || can_merge())
        && remove_loops(rel, inner, |path, side| reads_all(side) || misses_equality(path, side))
}

/// Where no equality can be hashed, but a lookup has keys, exchanges those loops for ones over the lookup.
pub(super) fn prefer_lookups(root: Root, rel: Rel, inputs: &JoinInputs) {
    use pg_sys::JoinType::{JOIN_ANTI, JOIN_INNER, JOIN_LEFT, JOIN_SEMI};

    let &JoinInputs { outer, inner, join_type, extra } = inputs;
    let mirrored = JoinInputs { outer: inner, inner: outer, join_type, extra };
    let ways = match join_type {
        JOIN_INNER => vec![inputs, &mirrored],
        JOIN_LEFT | JOIN_SEMI | JOIN_ANTI => vec![inputs],
        _ => return,
    };
    let mut ways: Vec<_> = ways.into_iter().map(|way| (way, lookup::for_loops(way.outer, way.inner))).collect();
    ways.retain(|(way, lookups)| {
        !lookups.is_empty() && way.outer.pathlist().iter().any(|it| it.param_info().is_none())
    });
    if !ways.is_empty() && may_remove(rel, inputs) && remove_loops(rel, inner, |_, side| reads_all(side)) {
        ways.into_iter().for_each(|(way, lookups)| joins::add_loops_over(root, rel, way, lookups));
    }
}

fn may_remove(rel: Rel, inputs: &JoinInputs) -> bool {
    joins::loops_enabled() && [rel, inputs.outer, inputs.inner].iter().all(|rel| rel.lateral_relids.is_null())
}

pub(super) fn reads_all(side: Path) -> bool {
    side.param_info().is_none() || custom_path::capabilities(side).is_some_and(|it| it.filters == Filters::Applies)
}

/// `is_unwanted` is given a loop and its inner side. Says whether there were any.
fn remove_loops(rel: Rel, inner: Rel, is_unwanted: impl Fn(Path, Path) -> bool) -> bool {
    let is_risky = |path: Path| {
        let side = joins::inner_side_of_loop(path).filter(|side| side.parent() == inner);
        path.param_info().is_none() && side.is_some_and(|side| is_unwanted(path, side))
    };
    let has_any = rel.pathlist().iter().chain(rel.partial_pathlist().iter()).any(is_risky);
    if has_any {
        paths::remove(rel, is_risky);
    }
    has_any
}
