//! What work on batches costs, in the planner's units.

use crate::pg::plan::paths;

/// The share of PostgreSQL's price for a tuple or an operator that the same work costs on batches.
pub const BATCH_DISCOUNT: f64 = 0.1;

/// The price of one operator on one row of a batch, which takes about a nanosecond.
pub fn step() -> f64 {
    paths::prices().operator * BATCH_DISCOUNT
}
