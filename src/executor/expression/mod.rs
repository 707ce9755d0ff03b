//! Evaluates expressions on batches, with exactly PostgreSQL's results and errors.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use ao_vector::{Batch, Scalar, Vector};

use crate::pg::plan::interpreter::Interpreter;
use crate::pg::plan::{Expr, List, PlanState, expr};

/// Whether an evaluation may raise errors.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Raise,
    /// The rows may be ones that PostgreSQL would never evaluate: give up rather than risk an error.
    Decline,
}

/// What the expressions of one plan node have in common.
#[derive(Clone)]
pub struct Scope {
    node: PlanState,
    first_column: usize,
    shared: Rc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// Changes whenever parameters may have.
    epoch: Cell<u64>,
    interpreted: RefCell<Vec<Expr>>,
}

impl Scope {
    pub(super) fn new(node: PlanState) -> Self {
        Self { node, first_column: 0, shared: Rc::default() }
    }

    /// For batches that hold only the node's columns from `first_column` on.
    pub fn starting_at(&self, first_column: usize) -> Self {
        Self { first_column, ..self.clone() }
    }

    pub(super) fn forget_parameters(&self) {
        self.shared.epoch.update(|epoch| epoch + 1);
    }

    /// The parts of expressions that have no kernel.
    pub(super) fn interpreted(&self) -> Vec<Expr> {
        self.shared.interpreted.borrow().clone()
    }

    fn column(&self, attribute: i16) -> usize {
        attribute as usize - 1 - self.first_column
    }
}

pub struct Expression {
    scope: Scope,
    column: Option<usize>,
    columns: Vec<usize>,
    interpreter: Interpreter,
}

impl Expression {
    pub fn new(source: Expr, scope: &Scope) -> Self {
        Self {
            scope: scope.clone(),
            column: expr::as_column(source).map(|column| column - scope.first_column),
            columns: expr::vars(source).iter().map(|var| scope.column(var.varattno)).collect(),
            interpreter: Interpreter::new(source, scope.node),
        }
    }

    /// The columns that it reads. The batch's others may hold anything.
    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    /// The column that it merely names.
    pub fn as_column(&self) -> Option<usize> {
        self.column
    }

    pub fn evaluate(&mut self, batch: &Batch) -> Vector {
        match self.column {
            Some(column) => batch.columns[column].clone(),
            None => {
                self.interpreter.evaluate(batch.len, |attribute| batch.columns[self.scope.column(attribute)].clone())
            }
        }
    }

    /// One value for each of `rows`. The other rows are not evaluated.
    pub fn evaluate_rows(&mut self, batch: &Batch, rows: &[u32]) -> Vector {
        self.evaluate(&batch.take(rows))
    }
}

/// Conditions that must all be true.
pub struct Filter {
    conditions: Vec<Expression>,
    removed: usize,
    is_unfinished: bool,
}

impl Filter {
    pub fn new(conditions: List<Expr>, scope: &Scope) -> Self {
        let conditions = conditions.iter().map(|condition| Expression::new(condition, scope)).collect();
        Self { conditions, removed: 0, is_unfinished: false }
    }

    pub fn is_empty(&self) -> bool {
        self.conditions.is_empty()
    }

    /// The columns that it reads, maybe with repeats. The batch's others may hold anything.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.conditions.iter().flat_map(Expression::columns).copied()
    }

    /// The rows that pass, in order. `None` when all do.
    pub fn select(&mut self, batch: &Batch) -> Option<Vec<u32>> {
        let mut rows: Vec<u32> = (0..batch.len as u32).collect();
        for condition in &mut self.conditions {
            let values = condition.evaluate_rows(batch, &rows);
            rows = rows
                .iter()
                .enumerate()
                .filter(|&(n, _)| values.get(n) == Scalar::Int(1))
                .map(|(_, &row)| row)
                .collect();
        }
        self.removed += batch.len - rows.len();
        (rows.len() < batch.len).then_some(rows)
    }

    pub(super) fn apply(&mut self, batch: Batch, mode: Mode) -> Batch {
        self.is_unfinished = mode == Mode::Decline && !self.is_empty();
        if self.is_unfinished {
            return batch;
        }
        self.select(&batch).map(|rows| batch.take(&rows)).unwrap_or(batch)
    }

    pub(super) fn is_unfinished(&self) -> bool {
        self.is_unfinished
    }

    pub(super) fn take_removed(&mut self) -> usize {
        std::mem::take(&mut self.removed)
    }
}

/// Several expressions over the same batch.
pub struct Projection {
    outputs: Vec<Expression>,
}

impl Projection {
    pub fn new(outputs: List<Expr>, scope: &Scope) -> Self {
        Self { outputs: outputs.iter().map(|output| Expression::new(output, scope)).collect() }
    }

    pub fn evaluate(&mut self, batch: Batch) -> Batch {
        Batch { len: batch.len, columns: self.outputs.iter_mut().map(|output| output.evaluate(&batch)).collect() }
    }

    pub(super) fn try_evaluate(&mut self, batch: &Batch) -> Option<Batch> {
        (!self.can_fail()).then(|| self.evaluate(batch.clone()))
    }

    /// The input column that an output merely names.
    pub fn source(&self, output: usize) -> Option<usize> {
        self.outputs[output].as_column()
    }

    pub(super) fn can_fail(&self) -> bool {
        self.outputs.iter().any(|output| output.column.is_none())
    }

    pub(super) fn reads(&self, columns: usize) -> Vec<bool> {
        (0..columns).map(|column| self.outputs.iter().any(|output| output.columns.contains(&column))).collect()
    }
}
