//! The rows of a whole plan as batches, for a reader that takes all of them.

use ao_vector::Batch;

use super::child;
use super::expression::{Mode, Projection};
use super::input::Input;
use super::portions::Portions;
use crate::pg::plan::{Expr, List, PlanState};

pub struct Results {
    plan: Box<dyn Input>,
    projection: Projection,
    portions: Portions,
}

impl Results {
    /// Its batches have the values of `outputs`, which refer to the columns of `top`.
    pub fn new(top: PlanState, outputs: List<Expr>) -> Self {
        let projection = Projection::new(outputs, &child::scope(top));
        Self { plan: child::open(top), projection, portions: Portions::default() }
    }

    pub fn next_batch(&mut self) -> Option<Batch> {
        crate::pg::check_for_interrupts();
        while self.portions.is_empty() {
            self.portions.start(self.plan.next_batch()?);
        }
        self.portions.next(|rows| self.projection.try_evaluate(rows, Mode::Raise))
    }
}
