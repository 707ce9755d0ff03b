//! Terms that choose among others: `CASE`, `COALESCE`, `GREATEST` and `LEAST`.

use std::borrow::Cow;
use std::rc::Rc;

use ao_vector::functions::Function;
use ao_vector::{Batch, Data, Dictionary, Kind, MOST_RESULT_BYTES, Vector, mask, size};

use super::Mode;
use super::term::{Form, Term, Traits};

pub enum Results {
    /// One for each condition, and then the one for no condition.
    Terms(Vec<Term>),
    /// The same, where all are literals.
    Literals(Rc<Dictionary>),
}

/// What `CASE operand WHEN …` compares, and the column in which its conditions find that.
pub struct Operand {
    pub term: Term,
    pub column: usize,
}

pub struct Case {
    operand: Option<Operand>,
    conditions: Vec<Term>,
    results: Results,
    /// Whether every result is computed for all rows, which is faster than sorting the rows out.
    blends: bool,
}

fn takes_arm(arms: &[u32], wanted: u32) -> Vec<bool> {
    arms.iter().map(|&arm| arm == wanted).collect()
}

/// Declines parts that are too large to be copied, as a column that a join repeats may be.
fn interleave(parts: &[(&[u32], Vector)], len: usize) -> Option<Vector> {
    let values: Vec<_> = parts.iter().map(|(_, values)| values.clone()).collect();
    size::fit(&values, MOST_RESULT_BYTES).then(|| Vector::interleave(parts, len))
}

impl Case {
    pub fn term(operand: Option<Operand>, conditions: Vec<Term>, results: Results, kind: Kind) -> Term {
        let terms = if let Results::Terms(terms) = &results { terms.as_slice() } else { &[] };
        let blends = matches!(kind, Kind::Int | Kind::Float) && terms.iter().all(Term::is_harmless);
        let mut traits = Traits::of(&conditions);
        traits.columns.retain(|&column| operand.as_ref().is_none_or(|operand| column != operand.column));
        let others = terms.iter().chain(operand.as_ref().map(|operand| &operand.term));
        traits.with(others).adding(false, 2).term(Self { operand, conditions, results, blends })
    }
}

impl Form for Case {
    fn values(&mut self, batch: &Batch, mode: Mode) -> Option<Vector> {
        let mut settled = vec![false; batch.len];
        // Each row's arm is the number of conditions that it got past.
        let mut arms = vec![0u32; batch.len];
        let mut tested = Cow::Borrowed(batch);
        if let Some(Operand { term, column }) = &mut self.operand {
            tested.to_mut().columns.resize(*column, Vector::null(batch.len));
            tested.to_mut().columns.push(term.values(batch, mode)?);
        }
        for condition in &mut self.conditions {
            crate::pg::check_for_interrupts();
            let truth = condition.truth_unless(&settled, &tested, mode)?;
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
            Results::Terms(terms) if self.blends => {
                let (first, others) = terms.split_first_mut()?;
                let blend = |known: Vector, (arm, term): (u32, &mut Term)| {
                    Some(known.blend(&term.values(batch, mode)?, &takes_arm(&arms, arm)))
                };
                (1..).zip(others).try_fold(first.values(batch, mode)?, blend)
            }
            Results::Terms(terms) => {
                let rows_of = |arm| mask::selection(&takes_arm(&arms, arm));
                let rows: Vec<_> = (0..terms.len() as u32).map(rows_of).collect();
                let parts = terms
                    .iter_mut()
                    .zip(&rows)
                    .map(|(term, rows)| Some((&rows[..], term.values_for(rows, batch, mode)?)));
                interleave(&parts.collect::<Option<Vec<_>>>()?, batch.len)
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
            if matches!(known.data, Data::Null) {
                known = term.values(batch, mode)?;
                continue;
            }
            let Some(nulls) = known.null_mask() else { break };
            if term.columns.is_empty() && !term.can_fail && known.kind() != Some(Kind::Bytes) {
                known = known.blend(&term.values(batch, mode)?, &nulls);
                continue;
            }
            let (missing, present) = (mask::selection(&nulls), mask::selection(&mask::not(&nulls)));
            let kept = Vector { nulls: None, ..known.take(&present).flatten() };
            known = interleave(&[(&present, kept), (&missing, term.values_for(&missing, batch, mode)?)], batch.len)?;
        }
        Some(known)
    }
}

/// `GREATEST` or `LEAST`: the first operand that no other `beats`, leaving out NULLs.
pub struct Extreme {
    pub operands: Vec<Term>,
    pub beats: Function,
}

impl Form for Extreme {
    fn values(&mut self, batch: &Batch, mode: Mode) -> Option<Vector> {
        let (first, others) = self.operands.split_first_mut()?;
        others.iter_mut().try_fold(first.values(batch, mode)?, |best, operand| {
            let values = operand.values(batch, mode)?;
            let mut is_better = self.beats.truth(&[values.clone(), best.clone()])?.is_true;
            best.null_mask().inspect(|nulls| mask::or(&mut is_better, nulls));
            Some(best.blend(&values, &is_better))
        })
    }
}
