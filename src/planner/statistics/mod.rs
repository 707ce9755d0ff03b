//! What the planner can know of AO tables beyond what PostgreSQL works out.

pub mod overlap;
pub mod patterns;
mod samples;
pub mod unanalyzed;

use crate::pg::plan::{Expr, Root, statistics};

/// From this correlation on, the blocks of a column hardly overlap.
const CLUSTERED: f64 = 0.99;

/// Whether the column rises or falls through its table.
pub fn is_clustered(root: Root, column: Expr) -> bool {
    statistics::correlation(root, column).is_some_and(|correlation| correlation.abs() >= CLUSTERED)
}
