//! `COALESCE(results, cast(operands))`, as a scan gives a cast of a `jsonb` path. The operands are mostly all NULL.

use ao_vector::{Batch, Data, Vector};

use super::Mode;
use super::statistics::{Blocks, ValueRange};
use super::term::{Form, Term, Traits};

pub struct Shortcut {
    results: usize,
    operands: usize,
    whole: Term,
}

impl Shortcut {
    /// The second argument of `whole` is NULL where the column `operands` is.
    pub fn term(results: usize, operands: usize, whole: Term) -> Term {
        Traits::of([&whole]).term(Self { results, operands, whole })
    }
}

impl Form for Shortcut {
    fn values(&mut self, batch: &Batch, mode: Mode) -> Option<Vector> {
        match batch.columns[self.operands].data {
            Data::Null => Some(batch.columns[self.results].clone()),
            _ => self.whole.values(batch, mode),
        }
    }

    fn value_range(&mut self, blocks: &mut dyn Blocks) -> Option<ValueRange> {
        ValueRange::of_block(&blocks.summary(self.operands)?).is_all_null().then_some(())?;
        blocks.summary(self.results).map(|block| ValueRange::of_block(&block))
    }
}
