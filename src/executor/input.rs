//! What a node sees of the plan below it.

use super::expression::BatchSource;
use super::request::{Deferral, Request};

/// A child plan. Its batches have the columns of its target list.
pub trait Input: BatchSource {
    /// In a parent's rescan, whether this plan may now return other rows.
    fn has_changed_parameters(&self) -> bool;

    /// Carries out the rescan that changed parameters call for, which would otherwise wait for the next batch.
    fn catch_up(&mut self);

    /// From now on a batch is one row, and the plan computes no row before it is asked for.
    fn read_singly(&mut self);

    /// Passes a request down, and says whether any node took it up.
    fn request(&mut self, request: Request) -> bool;

    /// Has a scan leave out some of these columns from now on.
    fn defer(&mut self, columns: &[usize]) -> Option<Deferral>;
}
