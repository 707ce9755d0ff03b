//! `AND`, `OR`, `NOT`, and the tests for NULL and for a truth value.

use std::rc::Rc;

use ao_format::Probe;
use ao_vector::{Batch, Truth, Vector};

use super::Mode;
use super::probing::{Leaf, Probing};
use super::statistics::{Blocks, Outcomes, Question};
use super::term::{Form, Term, Traits};

/// A term whose natural result is a [`Truth`].
pub trait Condition {
    fn truth(&mut self, batch: &Batch, mode: Mode) -> Option<Truth>;
    fn outcomes(&mut self, blocks: &mut dyn Blocks) -> Outcomes;

    fn probing(&mut self) -> Option<Probing> {
        None
    }
}

pub struct Boolean<C>(pub C);

impl<C: Condition> Form for Boolean<C> {
    fn values(&mut self, batch: &Batch, mode: Mode) -> Option<Vector> {
        self.0.truth(batch, mode).map(|truth| truth.to_vector())
    }

    fn truth(&mut self, batch: &Batch, mode: Mode) -> Option<Truth> {
        self.0.truth(batch, mode)
    }

    fn outcomes(&mut self, blocks: &mut dyn Blocks) -> Outcomes {
        self.0.outcomes(blocks)
    }

    fn probing(&mut self) -> Option<Probing> {
        self.0.probing()
    }
}

pub fn not(operand: Term) -> Term {
    Traits::of([&operand]).term(Boolean(Not(operand)))
}

/// A row is evaluated no further than its first true operand.
pub fn or(operands: Vec<Term>) -> Term {
    Traits::of(&operands).term(Boolean(Or(operands)))
}

pub fn and(operands: Vec<Term>) -> Term {
    not(or(operands.into_iter().map(not).collect()))
}

pub fn is_null(operand: Term) -> Term {
    Traits::of([&operand]).term(Boolean(IsNull(operand)))
}

pub fn is_true(operand: Term) -> Term {
    Traits::of([&operand]).term(Boolean(IsTrue(operand)))
}

struct Not(Term);

impl Condition for Not {
    fn truth(&mut self, batch: &Batch, mode: Mode) -> Option<Truth> {
        self.0.truth(batch, mode).map(Truth::negated)
    }

    fn outcomes(&mut self, blocks: &mut dyn Blocks) -> Outcomes {
        self.0.outcomes(blocks).negated()
    }

    fn probing(&mut self) -> Option<Probing> {
        self.0.probing()?.negated()
    }
}

struct Or(Vec<Term>);

impl Condition for Or {
    fn truth(&mut self, batch: &Batch, mode: Mode) -> Option<Truth> {
        let (first, others) = self.0.split_first_mut()?;
        others.iter_mut().try_fold(first.truth(batch, mode)?, |known, operand| {
            crate::pg::check_for_interrupts();
            let next = operand.truth_unless(&known.is_true, batch, mode)?;
            Some(known.or(next))
        })
    }

    fn outcomes(&mut self, blocks: &mut dyn Blocks) -> Outcomes {
        self.0.iter_mut().fold(Outcomes::FALSE, |known, operand| known.or(operand.outcomes(blocks)))
    }
}

struct IsNull(Term);

impl Condition for IsNull {
    fn truth(&mut self, batch: &Batch, mode: Mode) -> Option<Truth> {
        let nulls = self.0.values(batch, mode)?.null_mask();
        Some(Truth::new(nulls.map_or_else(|| vec![false; batch.len], Rc::unwrap_or_clone), None))
    }

    fn outcomes(&mut self, blocks: &mut dyn Blocks) -> Outcomes {
        Outcomes { can_be_null: false, ..self.0.ask(blocks, &Question::IsNull).unwrap_or(Outcomes::ANY) }
    }

    fn probing(&mut self) -> Option<Probing> {
        matches!(self.0.leaf()?, Leaf::Column).then_some(Probing::Exact(Probe::IsNull))
    }
}

struct IsTrue(Term);

impl Condition for IsTrue {
    fn truth(&mut self, batch: &Batch, mode: Mode) -> Option<Truth> {
        Some(Truth::new(self.0.truth(batch, mode)?.is_true, None))
    }

    fn outcomes(&mut self, blocks: &mut dyn Blocks) -> Outcomes {
        let Outcomes { can_be_true, can_be_false, can_be_null } = self.0.outcomes(blocks);
        Outcomes { can_be_true, can_be_false: can_be_false || can_be_null, can_be_null: false }
    }
}
