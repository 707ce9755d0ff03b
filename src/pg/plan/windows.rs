//! The planner's view of windows, and the paths of PostgreSQL's WindowAgg, which can be put on top of other inputs.

use std::ffi::CStr;

use ao_vector::Scalar;
use pgrx::pg_sys::{self, Oid};

use super::grouping::GroupClause;
use super::{Expr, List, Node, Path, Rel, Root, builtins, expr, functions, links, paths, sorting};

pub type Window = Node<pg_sys::WindowAggPath>;
pub type WindowCall = Node<pg_sys::WindowFunc>;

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

    /// Conditions on its calls. Once a row fails one, the rest of its partition would too.
    pub fn run_conditions(self) -> List<Expr> {
        #[cfg(not(from_pg17))]
        return self.winclause().runCondition();
        #[cfg(from_pg17)]
        self.runCondition()
    }

    /// Its calls in these expressions, each once.
    pub fn calls_in(self, sources: impl Iterator<Item = Expr>) -> Vec<WindowCall> {
        let mut calls = Vec::<WindowCall>::new();
        for source in sources {
            expr::any(source, |part| {
                let call = part.cast::<pg_sys::WindowFunc>().filter(|call| call.winref == self.winclause().winref);
                calls.extend(call.filter(|_| !calls.iter().any(|known| expr::equal(known.base(), part))));
                false
            });
        }
        calls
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
        let lists = [self.base().pathtarget().exprs(), self.qual(), self.run_conditions()];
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

pub fn builtin_name(call: WindowCall) -> Option<String> {
    // SAFETY: the function exists, so it has a name.
    let name = || unsafe { CStr::from_ptr(pg_sys::get_func_name(call.winfnoid)) }.to_string_lossy().into_owned();
    builtins::is_builtin(call.winfnoid).then(name)
}

/// Whether PostgreSQL is sure to take a constant as a frame's offset.
pub fn is_valid_offset(offset: Node<pg_sys::Const>) -> bool {
    match expr::constant_value(offset).get(0) {
        Scalar::Int(value) => value >= 0,
        Scalar::Float(value) => value >= 0.0,
        Scalar::Decimal { units, .. } => units >= 0,
        _ => super::range_test::interval(offset).is_some_and(|span| span.time >= 0 && span.day >= 0 && span.month >= 0),
    }
}

/// Turns the window calls among a finished plan's own columns into plain calls, for good. Those columns are never
/// evaluated, and from 18 on `EXPLAIN` refuses a window call that has no WindowAgg.
pub(super) fn make_explainable(plan: Node<pg_sys::CustomScan>) {
    const { assert!(size_of::<pg_sys::FuncExpr>() <= size_of::<pg_sys::WindowFunc>()) };
    for entry in plan.custom_scan_tlist().iter() {
        expr::any(entry.expr(), |part| {
            if let Some(call) = part.cast::<pg_sys::WindowFunc>() {
                let plain = pg_sys::FuncExpr {
                    xpr: pg_sys::Expr { type_: pg_sys::NodeTag::T_FuncExpr },
                    funcid: call.winfnoid,
                    funcresulttype: call.wintype,
                    funccollid: call.wincollid,
                    inputcollid: call.inputcollid,
                    args: call.args,
                    ..Default::default()
                };
                // SAFETY: the columns are copies that nothing else points at, and the new node fits in the old one's
                // place. So nothing is allocated that a cached plan would outlive.
                unsafe { part.raw().cast::<pg_sys::FuncExpr>().write(plain) };
            }
            false
        });
    }
}
