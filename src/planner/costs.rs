//! What work on batches costs, in the planner's units.

/// The share of PostgreSQL's price for a tuple or an operator that the same work costs on batches.
pub const BATCH_DISCOUNT: f64 = 0.1;
