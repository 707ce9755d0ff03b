//! The planner's functions for paths and their costs.

use pgrx::pg_sys::{self, NodeTag};

use super::{Expr, List, Path, Raw, Rel, Root, Target, functions};

functions! {
    fn add_or_free(rel: Rel, path: Path) = add_path;
    fn add_partial_or_free(rel: Rel, path: Path) = add_partial_path;
    pub fn choose_cheapest(rel: Rel) = set_cheapest;
    /// Whether the planner has proved that the relation has no rows.
    pub fn is_empty(rel: Rel) -> bool = is_dummy_rel;
    pub fn project(root: Root, rel: Rel, input: Path, target: Target) -> Path = create_projection_path;
}

/// Enters a path in the relation's running, and takes out those that it beats.
pub fn add(rel: Rel, path: Path) {
    rank(rel, |rel| &mut rel.pathlist, add_or_free, path);
}

/// Enters it whatever it costs.
pub fn keep(rel: Rel, path: Path) {
    let mut paths: Vec<_> = rel.pathlist().iter().collect();
    paths.insert(paths.partition_point(|other| other.total_cost <= path.total_cost), path);
    rel.update(|rel| rel.pathlist = List::from_iter(paths).raw());
}

pub fn add_partial(rel: Rel, path: Path) {
    rank(rel, |rel| &mut rel.partial_pathlist, add_partial_or_free, path);
}

/// Whether an unsorted path of the same relation, with no parameters and these costs, is sure to lose to `rival`.
pub fn beats(rival: Path, startup_cost: f64, total_cost: f64, parallel_safe: bool) -> bool {
    /// PostgreSQL takes closer costs to be equal.
    const MARGIN: f64 = 1.01;
    #[cfg(from_pg18)]
    if rival.disabled_nodes > 0 {
        return false;
    }
    rival.param_info().is_none()
        && rival.parallel_safe >= parallel_safe
        && rival.total_cost * MARGIN < total_cost
        && (rival.startup_cost <= startup_cost || !rival.parent().consider_startup)
}

/// PostgreSQL frees the paths that lose, whoever still points at them. So it ranks stand-ins, and no path is freed.
fn rank(rel: Rel, list: fn(&mut pg_sys::RelOptInfo) -> &mut *mut pg_sys::List, add: fn(Rel, Path), new: Path) {
    // SAFETY: the list holds paths. Ranking reads only the fields that every path has, and the stand-ins are only
    // compared by address afterwards.
    unsafe {
        let stand_in = |path: Path| {
            let copy = pg_sys::palloc(size_of::<pg_sys::Path>()).cast::<pg_sys::Path>();
            copy.write(pg_sys::Path { type_: pg_sys::NodeTag::T_Path, ..*path });
            (Path::wrap(copy), path)
        };
        let known = List::<Path>::wrap(*list(&mut *rel.raw()));
        let pairs: Vec<_> = known.iter().chain([new]).map(stand_in).collect();
        *list(&mut *rel.raw()) = List::from_iter(pairs[..known.len()].iter().map(|pair| pair.0)).raw();
        add(rel, pairs[known.len()].0);
        let original = |kept: Path| pairs.iter().find(|pair| pair.0 == kept).map(|pair| pair.1);
        let kept: List<Path> = List::<Path>::wrap(*list(&mut *rel.raw())).iter().filter_map(original).collect();
        *list(&mut *rel.raw()) = kept.raw();
    }
}

/// A copy that nothing else lists, of a plain scan or a path that can yield batches. It shares the paths below.
pub(super) fn copy(path: Path) -> Option<Path> {
    let size = match path.tag() {
        NodeTag::T_Path => size_of::<pg_sys::Path>(),
        NodeTag::T_CustomPath => size_of::<pg_sys::CustomPath>(),
        NodeTag::T_AppendPath => size_of::<pg_sys::AppendPath>(),
        NodeTag::T_SubqueryScanPath => size_of::<pg_sys::SubqueryScanPath>(),
        _ => return None,
    };
    // Another extension's path may be longer than its tag tells.
    let is_whole = path.tag() != NodeTag::T_CustomPath || super::custom_path::capabilities(path).is_some();
    // SAFETY: the path has that size.
    is_whole.then(|| unsafe {
        let copy = pg_sys::palloc(size).cast::<u8>();
        copy.copy_from_nonoverlapping(path.raw().cast(), size);
        Path::wrap(copy)
    })
}

/// Takes paths, partial ones too, out of the running.
pub fn remove(rel: Rel, is_unwanted: impl Fn(Path) -> bool) {
    let others = |paths: List<Path>| paths.iter().filter(|&path| !is_unwanted(path)).collect::<List<_>>().raw();
    let lists = (others(rel.pathlist()), others(rel.partial_pathlist()));
    rel.update(|rel| (rel.pathlist, rel.partial_pathlist) = lists);
}

/// Puts other paths in the places of some that are not partial, whatever they cost.
pub fn replace(rel: Rel, mut replacement: impl FnMut(Path) -> Option<Path>) {
    let paths: List<Path> = rel.pathlist().iter().map(|path| replacement(path).unwrap_or(path)).collect();
    rel.update(|rel| rel.pathlist = paths.raw());
}

/// Adds to the cost of running each of the relation's paths, and ranks them again.
pub fn surcharge(rel: Rel, extra: impl Fn(Path) -> f64) {
    let lists = [(rel.pathlist(), add as fn(Rel, Path)), (rel.partial_pathlist(), add_partial)];
    rel.update(|rel| (rel.pathlist, rel.partial_pathlist) = (std::ptr::null_mut(), std::ptr::null_mut()));
    for (list, add) in lists {
        for path in list.iter() {
            let extra = extra(path);
            path.update(|path| path.total_cost += extra);
            add(rel, path);
        }
    }
}

/// What PostgreSQL charges for evaluating the expressions.
pub fn evaluation_cost(root: Root, exprs: List<Expr>) -> pg_sys::QualCost {
    let mut cost = pg_sys::QualCost::default();
    // SAFETY: both are live nodes; a list of expressions is an expression to the walker.
    unsafe { pg_sys::cost_qual_eval_node(&raw mut cost, exprs.raw().cast(), root.raw()) };
    cost
}

/// The planner's cost settings.
pub struct Prices {
    pub tuple: f64,
    pub operator: f64,
    pub parallel_setup: f64,
}

pub fn prices() -> Prices {
    // SAFETY: it only reads settings.
    unsafe {
        Prices {
            tuple: pg_sys::cpu_tuple_cost,
            operator: pg_sys::cpu_operator_cost,
            parallel_setup: pg_sys::parallel_setup_cost,
        }
    }
}

/// How many processes' worth of work a partial path's workers and leader do.
pub fn parallel_divisor(workers: i32) -> f64 {
    // SAFETY: it only reads a setting.
    let leader_takes_part = unsafe { pg_sys::parallel_leader_participation };
    // As PostgreSQL reckons it, each worker takes 30% of the leader's time.
    let leader = if leader_takes_part || workers == 0 { (1.0 - 0.3 * f64::from(workers)).max(0.0) } else { 0.0 };
    f64::from(workers) + leader
}
