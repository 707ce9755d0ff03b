//! Evaluates expressions on batches, with exactly PostgreSQL's results and errors.
//!
//! An expression becomes a tree of terms. A term without a kernel has PostgreSQL evaluate it row by row. When a kernel
//! declines a batch, PostgreSQL evaluates the whole expression for that batch, and raises whatever error is due.

mod any_element;
mod call;
mod choice;
mod compile;
mod failure;
mod filter;
mod implied;
mod in_list;
mod leaves;
mod logic;
mod membership;
mod per_entry;
mod probing;
mod projection;
mod runtime_filter;
mod shortcut;
mod statistics;
mod term;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use ao_vector::{Batch, Vector};

pub use compile::has_kernels;
pub use failure::{can_fail, part_can_fail};
pub use filter::{Filter, Verdict};
pub use probing::Rows;
pub use projection::Projection;
pub use runtime_filter::RuntimeFilter;
pub use statistics::{Blocks, Members, Outcomes, Question, ValueRange};

use crate::pg::plan::{Expr, PlanState, expr};
use compile::Compiler;
use term::Term;

/// Whether an evaluation may raise errors.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Raise,
    /// The rows after the first may be ones that PostgreSQL would never evaluate: give up rather than risk an error.
    Decline,
    /// There may be no such rows at all, so even what is the same in every row must not fail.
    Probe,
}

impl Mode {
    /// The mode for some of a batch's rows, which ascend.
    fn narrowed_to(self, rows: &[u32]) -> Self {
        if self == Self::Decline && rows.first() != Some(&0) { Self::Probe } else { self }
    }
}

/// The rows of a plan. Its batches are never empty.
pub trait BatchSource {
    fn next_batch(&mut self) -> Option<Batch>;
    fn rescan(&mut self);
}

type OpenSubquery = fn(PlanState) -> Box<dyn BatchSource>;

/// What the expressions of one plan node have in common.
#[derive(Clone)]
pub struct Scope {
    node: PlanState,
    open_subquery: OpenSubquery,
    first_column: usize,
    shared: Rc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// Changes whenever parameters may have.
    epoch: Cell<u64>,
    interpreted: RefCell<Vec<Expr>>,
    evaluations: Cell<u64>,
    /// What terms remember of entries, each in a slot of its own.
    caches: RefCell<Vec<Option<per_entry::Cache>>>,
    slots: Cell<usize>,
}

impl Scope {
    pub(super) fn new(node: PlanState, open_subquery: OpenSubquery) -> Self {
        Self { node, open_subquery, first_column: 0, shared: Rc::default() }
    }

    /// For batches that hold only the node's columns from `first_column` on.
    pub fn starting_at(&self, first_column: usize) -> Self {
        Self { first_column, ..self.clone() }
    }

    pub(super) fn forget_parameters(&self) {
        self.shared.epoch.update(|epoch| epoch + 1);
        self.forget_entries();
    }

    pub(super) fn forget_entries(&self) {
        self.shared.caches.borrow_mut().clear();
    }

    /// The parts of expressions that have no kernel.
    pub(super) fn interpreted(&self) -> Vec<Expr> {
        self.shared.interpreted.borrow().clone()
    }

    /// How often PostgreSQL has evaluated an expression for a row or an entry, since the last call.
    pub(super) fn take_evaluations(&self) -> u64 {
        self.shared.evaluations.take()
    }

    fn epoch(&self) -> u64 {
        self.shared.epoch.get()
    }

    fn column(&self, attribute: i16) -> usize {
        attribute as usize - 1 - self.first_column
    }

    /// The columns that an expression reads, in order.
    fn columns(&self, source: Expr) -> Vec<usize> {
        let mut columns: Vec<_> = expr::vars(source).iter().map(|var| self.column(var.varattno)).collect();
        columns.sort_unstable();
        columns.dedup();
        columns
    }
}

pub struct Expression {
    term: Term,
    column: Option<usize>,
}

impl Expression {
    pub fn new(source: Expr, scope: &Scope) -> Self {
        Self::compiled(source, &Compiler::new(scope, &[]))
    }

    fn compiled(source: Expr, compiler: &Compiler) -> Self {
        let term = compiler.complete(source);
        Self { column: expr::as_column(source).map(|_| term.columns[0]), term }
    }

    /// The columns that it reads. The batch's others may hold anything.
    pub fn columns(&self) -> &[usize] {
        &self.term.columns
    }

    /// The column that it merely names.
    pub fn as_column(&self) -> Option<usize> {
        self.column
    }

    /// `None` if the results are too large for one vector, which a single row's never is.
    pub fn evaluate(&mut self, batch: &Batch) -> Option<Vector> {
        self.evaluate_in(batch, Mode::Raise)
    }

    pub fn evaluate_in(&mut self, batch: &Batch, mode: Mode) -> Option<Vector> {
        self.term.values(batch, mode)
    }
}
