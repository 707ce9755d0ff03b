//! Conditions that a parent adds to a scan while it runs.

use ao_format::Probe;
use ao_vector::Vector;

use super::statistics::{Outcomes, Question};

/// A test of one column that is known only at run time, and may tighten as rows pass. It is a hint: rows that fail it
/// may still arrive.
pub trait RuntimeFilter {
    /// Whether any row of a block may be wanted. `ask` puts a question to the statistics of the column's block.
    fn may_match(&self, ask: &mut dyn FnMut(&Question<'_>) -> Outcomes) -> bool;

    /// Whether [`Self::select`] is worth reading the column for.
    fn is_active(&self) -> bool;

    /// For each row, whether it may be wanted. `None` keeps all.
    fn select(&self, values: &Vector) -> Option<Vec<bool>>;

    /// Like [`Self::select`], from the column's encoded values. It declines where `test` does.
    fn select_encoded(&self, _test: &mut dyn FnMut(&Probe) -> Option<Vec<bool>>) -> Option<Vec<bool>> {
        None
    }

    /// Whether it holds the keys of a join. Those are the same in every process, and may drop a row before conditions
    /// that can fail see it, as an index lookup by the parent would.
    fn is_of_join(&self) -> bool {
        false
    }
}
