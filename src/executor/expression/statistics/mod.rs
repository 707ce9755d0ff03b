//! What a block's statistics tell of its values, without reading them.
//!
//! Conditions and run-time filters put a [`Question`] to a column. Each statistic answers from a file of its own.

mod bloom;
mod bounds;
mod outcomes;

use std::rc::Rc;

use ao_format::{BlockSummary, Sought};
use ao_vector::Dictionary;
use ao_vector::functions::Comparison;

pub use self::bounds::ValueRange;
pub use self::outcomes::Outcomes;

/// For each column, a block that holds the rows in question.
pub trait Blocks {
    fn summary(&mut self, column: usize) -> Option<BlockSummary>;

    /// One that has every value of the block.
    fn dictionary(&mut self, column: usize) -> Option<Rc<Dictionary>>;

    /// What its Bloom filter says, if it has one.
    fn may_hold(&mut self, column: usize, sought: &Sought) -> Option<bool>;
}

/// A test of each value.
pub enum Question<'a> {
    IsNull,
    /// The value, on the left, with one from the range.
    Compares(Comparison, &'a ValueRange),
    /// It is a string that starts with these bytes, and maybe meets further conditions.
    StartsWith(&'a [u8]),
    /// It is this string, and any number of blanks.
    IsPadded(&'a [u8]),
    IsAmong(&'a dyn Members),
}

/// The values of an `IN` list, or a join's keys.
pub trait Members {
    /// Whether values from the range are members.
    fn outcomes_within(&self, range: &ValueRange) -> Outcomes;

    /// All of them, if they are few and a member must equal one.
    fn few(&self) -> Option<&Sought>;
}

/// `None` is no answer.
type Statistic = fn(&mut dyn Blocks, usize, &Question<'_>) -> Option<Outcomes>;

/// Cheapest first.
const STATISTICS: &[Statistic] = &[bounds::answer, bloom::answer];

pub fn ask(blocks: &mut dyn Blocks, column: usize, question: &Question<'_>) -> Outcomes {
    STATISTICS.iter().fold(Outcomes::ANY, |known, answer| {
        let found = if known.can_be_true { answer(blocks, column, question) } else { None };
        found.map_or(known, |found| known.intersection(found))
    })
}
