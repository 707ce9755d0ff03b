//! The planner's functions for paths and their costs.

use pgrx::pg_sys;

use super::{Expr, List, Path, Rel, Root, Target, functions};

functions! {
    /// May free `path`, and others of the relation that it beats.
    pub fn add(rel: Rel, path: Path) = add_path;
    /// May free `path`, and others of the relation that it beats.
    pub fn add_partial(rel: Rel, path: Path) = add_partial_path;
    /// Whether the planner has proved that the relation has no rows.
    pub fn is_empty(rel: Rel) -> bool = is_dummy_rel;
    pub fn project(root: Root, rel: Rel, input: Path, target: Target) -> Path = create_projection_path;
}

/// Takes paths, partial ones too, out of the running.
pub fn remove(rel: Rel, is_unwanted: impl Fn(Path) -> bool) {
    let others = |paths: List<Path>| paths.iter().filter(|&path| !is_unwanted(path)).collect::<List<_>>().raw();
    let lists = (others(rel.pathlist()), others(rel.partial_pathlist()));
    rel.update(|rel| (rel.pathlist, rel.partial_pathlist) = lists);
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
