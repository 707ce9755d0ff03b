//! Paths that repeat the rows of batches: in place of a nested loop over `unnest` and its like or over `VALUES`, or of a
//! ProjectSet.

use pgrx::pg_sys::{self, JoinType};

use super::costs::{BATCH_DISCOUNT, small_input_rows, step};
use super::demand::reads_all_rows;
use super::join::in_test_order;
use super::{passes_rows_through, yields_batches};
use crate::executor;
use crate::executor::expression::can_fail;
use crate::executor::unnest::{Settings, Unnest};
use crate::executor::unpivot::Unpivot;
use crate::pg::plan::call::FunctionCall;
use crate::pg::plan::custom_path::NewPath;
use crate::pg::plan::hooks::{self, JoinInputs};
use crate::pg::plan::{Expr, List, Path, Rel, Root, Target, expr, grouping, joins, paths, set_functions, sorting};

const ELEMENT_STEPS: f64 = 5.0;

enum Source {
    Call(FunctionCall),
    Lists(Vec<List<Expr>>),
}

impl Source {
    fn of_call(call: Expr) -> Option<Self> {
        FunctionCall::of(call).filter(|call| call.returns_elements()).map(Self::Call)
    }

    /// What it evaluates for each row of the input.
    fn expressions(&self) -> List<Expr> {
        match self {
            Self::Call(call) => call.arguments,
            Self::Lists(lists) => lists.iter().flat_map(|list| list.iter()).collect(),
        }
    }
}

/// What the node does, whatever its input.
struct Spec {
    root: Root,
    rel: Rel,
    target: Target,
    source: Source,
    /// The element, and its number if that is wanted; or the columns of the lists.
    added: List<Expr>,
    filter: List<Expr>,
}

/// For `FROM t, unnest(t.list)`.
pub fn add_join_paths(root: Root, rel: Rel, &JoinInputs { outer, inner, join_type, extra }: &JoinInputs) -> Option<()> {
    (join_type == JoinType::JOIN_INNER && rel.lateral_relids.is_null() && !joins::has_row_identity(outer))
        .then_some(())?;
    let (source, added) = match set_functions::scanned_by(root, inner) {
        Some((call, added)) => (Source::of_call(call)?, added),
        None => {
            // The rows come in another order than a nested loop's.
            let (lists, added) =
                set_functions::lateral_values(root, inner).filter(|_| outer.rows >= small_input_rows())?;
            (Source::Lists(lists), added)
        }
    };
    (may_read_ahead(root) && !joins::is_inside_exists(root, rel)).then_some(())?;
    let clauses: Vec<_> = inner.baserestrictinfo().iter().chain(extra.restrictlist().iter()).collect();
    // One-time filters need a node of their own.
    clauses.iter().all(|clause| !clause.pseudoconstant).then_some(())?;
    let (target, filter) =
        (rel.reltarget(), in_test_order(root, clauses).iter().map(|clause| clause.clause()).collect::<List<_>>());
    let spec = Spec { root, rel, target, source, added, filter };
    let is_at_hand = |column| outer.reltarget().exprs().iter().chain(added.iter()).any(|own| expr::equal(own, column));
    let sources = target.exprs().iter().chain(filter.iter()).chain(spec.source.expressions().iter());
    sources.flat_map(|source| joins::columns_in(source).iter()).all(is_at_hand).then_some(())?;

    let offer = |inputs: List<Path>| {
        inputs.iter().find_map(|input| spec.path(input, rel.rows / outer.rows.max(1.0), inner.tuples))
    };
    paths::add(rel, offer(outer.pathlist())?);
    paths::add_partial(rel, offer(outer.partial_pathlist()).filter(|path| path.parallel_safe)?);
    Some(())
}

/// For `SELECT unnest(list)`. No hook sees ProjectSet paths when they are made, so this looks at a finished relation.
pub fn replace_project_sets(root: Root, rel: Rel) {
    let offer = |path: Path| {
        let (set, above) = match path.cast::<pg_sys::ProjectionPath>() {
            Some(projection) => (projection.subpath(), Some(path.pathtarget())),
            None => (path, None),
        };
        let (input, target) = (set.cast::<pg_sys::ProjectSetPath>()?.subpath(), set.pathtarget());
        let added: List<_> = target.exprs().iter().filter(|&column| set_functions::returns_set(column)).collect();
        let [call] = added.exactly()?;
        let source = Source::of_call(call).filter(|_| may_read_ahead(root))?;
        let spec = Spec { root, rel, target, source, added, filter: List::default() };
        let elements = set.rows / input.rows.max(1.0);
        let unnest = spec.path(spec.with_other_columns(input)?, elements, elements)?;
        Some(above.map_or(unnest, |target| paths::project(root, rel, unnest, target)))
    };
    let (serial, partial) = (rel.pathlist().iter().find_map(offer), rel.partial_pathlist().iter().find_map(offer));
    partial.into_iter().for_each(|path| paths::add_partial(rel, path));
    if let Some(path) = serial {
        paths::add(rel, path);
        paths::choose_cheapest(rel);
    }
}

/// The node reads a batch ahead, so it is not for a statement that may stop early: a later row may raise an error.
fn may_read_ahead(root: Root) -> bool {
    reads_all_rows(root) && !hooks::may_be_cursor(root) && root.rowMarks.is_null()
}

impl Spec {
    /// PostgreSQL computes the rest of a select list also for a row that has no elements, and may fail there.
    fn with_other_columns(&self, input: Path) -> Option<Path> {
        let given = input.pathtarget().exprs();
        let is_new = |column: &Expr| given.iter().chain(self.added.iter()).all(|known| !expr::equal(known, *column));
        let others: Vec<_> = self.target.exprs().iter().filter(is_new).filter(|&column| can_fail(column)).collect();
        if others.is_empty() {
            return Some(input);
        }
        let columns: Vec<_> = given.iter().chain(others).collect();
        let projected = paths::project(self.root, input.parent(), input, grouping::target_of(self.root, &columns));
        (projected.parallel_safe == input.parallel_safe).then_some(projected)
    }

    /// Each row of the input has so many `elements`, and so many `results` after the filter.
    fn path(&self, input: Path, results: f64, elements: f64) -> Option<Path> {
        let evaluated = self.source.expressions();
        let mut sources = self.target.exprs().iter().chain(self.filter.iter()).chain(evaluated.iter());
        let is_plain = !sources.any(|source| expr::is_volatile(source) || expr::has_subplan(source));
        (is_plain
            && input.param_info().is_none()
            && input.pathkeys().is_empty()
            && yields_batches(input)
            && passes_rows_through(input))
        .then_some(())?;
        Some(match &self.source {
            Source::Call(call) => {
                let settings = Settings { function: call.function, has_ordinality: self.added.len() > 1 };
                let expressions = vec![call.arguments, self.filter, self.added];
                executor::path::<Unnest>(self.above(input, [results, elements], expressions, settings))
            }
            Source::Lists(lists) => {
                let expressions = [&[self.filter, self.added], &lists[..]].concat();
                executor::path::<Unpivot>(self.above(input, [results, elements], expressions, ()))
            }
        })
    }

    fn above<S>(
        &self,
        input: Path,
        [results, elements]: [f64; 2],
        expressions: Vec<List<Expr>>,
        settings: S,
    ) -> NewPath<S> {
        let price = |sources| paths::evaluation_cost(self.root, sources).per_tuple * BATCH_DISCOUNT;
        let per_element = (ELEMENT_STEPS + self.target.exprs().len() as f64) * step() + price(self.filter);
        let is_safe = |source| sorting::is_parallel_safe(self.root, source);
        NewPath {
            rel: self.rel,
            target: self.target,
            param_info: None,
            pathkeys: List::default(),
            rows: joins::round_rows(input.rows * results),
            startup_cost: input.startup_cost,
            total_cost: input.total_cost + input.rows * (price(self.source.expressions()) + elements * per_element),
            parallel_aware: false,
            parallel_safe: self.rel.consider_parallel && input.parallel_safe && self.target.exprs().iter().all(is_safe),
            parallel_workers: input.parallel_workers,
            children: vec![input],
            expressions,
            settings,
        }
    }
}
