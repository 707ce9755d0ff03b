//! The paths of PostgreSQL's WindowAgg, which can be put on top of other inputs.

use pgrx::pg_sys::{self, Oid};

use super::grouping::GroupClause;
use super::{Expr, List, Node, Path, Rel, Root, expr, functions, links, paths, sorting};

pub type Window = Node<pg_sys::WindowAggPath>;

links! {
    WindowAggPath { subpath: Path, winclause: Node<pg_sys::WindowClause>, qual: List<Expr> }
    WindowClause {
        partitionClause: List<GroupClause>,
        orderClause: List<GroupClause>,
        startOffset: Option<Expr>,
        endOffset: Option<Expr>,
    }
    WindowFunc { args: List<Expr>, aggfilter: Option<Expr> }
    SortPath { subpath: Path }
}

#[cfg(not(from_pg17))]
links! { WindowClause { runCondition: List<Expr> } }
#[cfg(from_pg17)]
links! { WindowAggPath { runCondition: List<Expr> } }

functions! {
    fn parallel_label(function: Oid) -> std::ffi::c_char = func_parallel;
}

/// The windows of one of the relation's paths, from the first that is computed.
pub fn chain(rel: Rel) -> Vec<Window> {
    let below = |window: &Window| {
        let input = window.subpath();
        let input = input.cast::<pg_sys::SortPath>().map_or(input, |sort| sort.subpath());
        input.cast().filter(|_| input.parent() == rel)
    };
    let mut windows: Vec<_> = std::iter::successors(rel.pathlist().get(0).and_then(Path::cast), below).collect();
    windows.reverse();
    windows
}

impl Window {
    /// What its input is sorted by.
    pub fn keys(self) -> List<GroupClause> {
        self.winclause().partitionClause().iter().chain(self.winclause().orderClause().iter()).collect()
    }

    /// The same window over other rows. If those are shared out, each partition is whole in one process.
    pub fn over(self, input: Path, is_partial: bool) -> Path {
        let (own, old_input, copy) = (self.base(), self.subpath(), Self::zeroed());
        let share = if is_partial { 1.0 / paths::parallel_divisor(input.parallel_workers) } else { 1.0 };
        copy.update(|copy| {
            (*copy, copy.subpath) = (*self, input.raw());
            let path = &mut copy.path;
            (path.rows, path.pathkeys) = (input.rows, input.pathkeys);
            path.startup_cost = input.startup_cost + (own.startup_cost - old_input.startup_cost) * share;
            path.total_cost = input.total_cost + (own.total_cost - old_input.total_cost) * share;
            (path.parallel_safe, path.parallel_workers) = (is_partial, input.parallel_workers);
            #[cfg(from_pg18)]
            {
                path.disabled_nodes = input.disabled_nodes;
            }
        });
        copy.base()
    }

    /// Whether a worker may compute it for some partitions. PostgreSQL never lets one, since each would compute all.
    pub fn is_divisible(self, root: Root) -> bool {
        #[cfg(not(from_pg17))]
        let run_conditions = self.winclause().runCondition();
        #[cfg(from_pg17)]
        let run_conditions = self.runCondition();
        let lists = [self.base().pathtarget().exprs(), self.qual(), run_conditions];
        let offsets = self.winclause().startOffset().into_iter().chain(self.winclause().endOffset());
        let mut calls = Vec::new();
        let mut is_safe_around_calls = |expr| {
            let stand_in = |part: Expr| {
                calls.push(part.cast::<pg_sys::WindowFunc>()?);
                Some(expr::null_like(part))
            };
            sorting::is_parallel_safe(root, expr::replace(expr, stand_in))
        };
        lists.into_iter().flat_map(List::iter).chain(offsets).all(&mut is_safe_around_calls)
            && calls.iter().all(|call| {
                parallel_label(call.winfnoid) as u8 == pg_sys::PROPARALLEL_SAFE
                    && call.args().iter().chain(call.aggfilter()).all(|part| sorting::is_parallel_safe(root, part))
            })
    }
}

/// For a path whose windows are all divisible.
pub fn add_partial(rel: Rel, path: Path) {
    rel.update(|rel| rel.consider_parallel = true);
    paths::add_partial(rel, path);
}
