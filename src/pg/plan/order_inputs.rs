//! Keeps the input of `ORDER BY` readable.
//!
//! PostgreSQL offers an input's sorted paths to the ordered relation as they are, and frees those that lose there while
//! the input still lists them. No hook runs just before that. So each hook sets an unsorted path of its relation aside,
//! and the input's list is rebuilt from paths that are known to be alive before any of our code can read it.

use pgrx::pg_sys::{self, NodeTag};

use super::{List, Path, Raw, Rel, Root, paths};

/// A relation that PostgreSQL never looks at, since no table has the number 0. Its list holds the spare path.
fn holder(root: Root) -> Rel {
    let stage = pg_sys::UpperRelationKind::UPPERREL_ORDERED;
    // SAFETY: it finds or makes an empty relation.
    unsafe { Rel::wrap(pg_sys::fetch_upper_rel(root.raw(), stage, pg_sys::bms_make_singleton(0))) }
}

/// Call when a hook has seen the relation's paths.
pub(super) fn set_aside(root: Root, rel: Rel) {
    // The genetic optimizer tries joins in memory that it frees again.
    // SAFETY: it only reads a variable.
    if root.parse().sortClause().is_empty() || unsafe { pg_sys::CurrentMemoryContext } != root.planner_cxt {
        return;
    }
    let unsorted = rel.pathlist().iter().filter(|path| path.pathkeys().is_empty() && path.param_info().is_none());
    let spare = List::from_iter(unsorted.filter(|path| path.tag() != NodeTag::T_Path).filter_map(paths::copy).take(1));
    holder(root).update(|holder| holder.pathlist = spare.raw());
}

/// Leaves `input` with the paths that `ordered` sorts, or else with the one that was set aside.
pub(super) fn forget_freed(root: Root, input: Rel, ordered: Rel) {
    let sorted_input = |path: Path| {
        let path = path.cast::<pg_sys::ProjectionPath>().map_or(path, |projection| projection.subpath());
        let sort = path.cast::<pg_sys::SortPath>().filter(|_| path.parent() == ordered)?;
        Some(sort.subpath()).filter(|below| below.parent() == input)
    };
    let mut alive: Vec<Path> = ordered.pathlist().iter().filter_map(sorted_input).collect();
    // Since the hook, set-returning functions have been put on top, and scans and joins have got their final target.
    let spare = holder(root).pathlist().get(0).filter(|spare| spare.parent() == input && !root.parse().hasTargetSRFs);
    let is_upper = input.reloptkind == pg_sys::RelOptKind::RELOPT_UPPER_REL;
    alive.extend(spare.map(|path| if is_upper { path } else { paths::project(root, input, path, input.reltarget()) }));

    let cheapest = alive.iter().copied().min_by(|left, right| left.total_cost.total_cmp(&right.total_cost));
    input.update(|input| {
        input.pathlist = List::from_iter(alive).raw();
        (input.cheapest_total_path, input.cheapest_startup_path) = (cheapest.unwrap_raw(), cheapest.unwrap_raw());
        (input.cheapest_unique_path, input.cheapest_parameterized_paths) = Default::default();
    });
}
