//! Terms that choose among others: `CASE`, `COALESCE`, `GREATEST` and `LEAST`.

use std::cmp::Ordering;
use std::rc::Rc;

use ao_vector::functions::Order;
use ao_vector::{Batch, Data, Dictionary, Kind, Scalar, Vector, VectorBuilder, mask};

use super::Mode;
use super::term::{Form, Term, Traits};

pub enum Results {
    /// One for each condition, and then the one for no condition.
    Terms(Vec<Term>),
    /// The same, where all are literals.
    Literals(Rc<Dictionary>),
}

pub struct Case {
    conditions: Vec<Term>,
    results: Results,
}

impl Case {
    pub fn term(conditions: Vec<Term>, results: Results) -> Term {
        let terms = if let Results::Terms(terms) = &results { terms.as_slice() } else { &[] };
        Traits::of(conditions.iter().chain(terms)).adding(false, 2).term(Self { conditions, results })
    }
}

impl Form for Case {
    fn values(&mut self, batch: &Batch, mode: Mode) -> Option<Vector> {
        let mut settled = vec![false; batch.len];
        // Each row's arm is the number of conditions that it got past.
        let mut arms = vec![0u32; batch.len];
        for condition in &mut self.conditions {
            crate::pg::check_for_interrupts();
            let truth = condition.truth_unless(&settled, batch, mode)?;
            mask::or(&mut settled, &truth.is_true);
            arms.iter_mut().zip(&settled).for_each(|(arm, &is_settled)| *arm += u32::from(!is_settled));
        }
        match &mut self.results {
            Results::Literals(dictionary) if dictionary.values.kind() == Some(Kind::Bytes) => Some(Vector {
                len: batch.len,
                data: Data::Dictionary { codes: Rc::new(arms), dictionary: dictionary.clone() },
                nulls: None,
            }),
            Results::Literals(dictionary) => Some(dictionary.values.take(&arms)),
            Results::Terms(terms) => {
                let rows_of = |wanted| mask::selection(&arms.iter().map(|&arm| arm == wanted).collect::<Vec<_>>());
                let rows: Vec<_> = (0..terms.len() as u32).map(rows_of).collect();
                let parts = terms
                    .iter_mut()
                    .zip(&rows)
                    .map(|(term, rows)| Some((&rows[..], term.values_for(rows, batch, mode)?)));
                Some(Vector::interleave(&parts.collect::<Option<Vec<_>>>()?, batch.len))
            }
        }
    }
}

pub struct Coalesce(pub Vec<Term>);

impl Form for Coalesce {
    fn values(&mut self, batch: &Batch, mode: Mode) -> Option<Vector> {
        let (first, others) = self.0.split_first_mut()?;
        let mut known = first.values(batch, mode)?;
        for term in others {
            let Some(nulls) = known.null_mask() else { break };
            let (missing, present) = (mask::selection(&nulls), mask::selection(&mask::not(&nulls)));
            let kept = Vector { nulls: None, ..known.take(&present).flatten() };
            known =
                Vector::interleave(&[(&present, kept), (&missing, term.values_for(&missing, batch, mode)?)], batch.len);
        }
        Some(known)
    }
}

/// The first operand that no other ranks `beyond`, leaving out NULLs.
pub struct Extreme {
    pub operands: Vec<Term>,
    pub kind: Kind,
    pub order: Order,
    pub beyond: Ordering,
}

impl Form for Extreme {
    fn values(&mut self, batch: &Batch, mode: Mode) -> Option<Vector> {
        let operands: Vec<_> =
            self.operands.iter_mut().map(|operand| operand.values(batch, mode)).collect::<Option<_>>()?;
        let mut results = VectorBuilder::with_capacity(self.kind, batch.len);
        for row in 0..batch.len {
            let mut values = operands.iter().map(|operand| operand.get(row)).filter(|&value| value != Scalar::Null);
            let first = values.next().unwrap_or(Scalar::Null);
            results.push(values.try_fold(first, |best, value| {
                Some(if self.order.compare(value, best)? == self.beyond { value } else { best })
            })?);
        }
        Some(results.finish())
    }
}
