//! What the planner can know of AO tables beyond what PostgreSQL works out.

pub mod overlap;
pub mod patterns;
pub mod repeats;
mod samples;
pub mod unanalyzed;

use pgrx::pg_sys;

use crate::pg::plan::{Expr, Root, expr, joins, scans, statistics};

/// From this correlation on, the blocks of a column hardly overlap.
const CLUSTERED: f64 = 0.99;
/// With so few values, every block of a column has a dictionary.
const FEW_VALUES: f64 = 1000.0;

pub fn has_few_values(root: Root, column: Expr) -> bool {
    statistics::distinct_values(root, column).is_some_and(|values| values <= FEW_VALUES)
}

/// Whether the column rises or falls through its table.
pub fn is_clustered(root: Root, column: Expr) -> bool {
    statistics::correlation(root, column).is_some_and(|correlation| correlation.abs() >= CLUSTERED)
}

/// How many values a column keeps under the conditions on it alone, if it has any. PostgreSQL takes a condition to thin
/// the rows of all values alike.
pub fn chosen_values(root: Root, column: Expr) -> Option<f64> {
    let var = expr::without_relabeling(column).cast::<pg_sys::Var>()?;
    let all = statistics::distinct_values(root, column)?;
    let table = joins::base_rel(root, var.varno);
    let is_own = |condition: &Expr| expr::vars(*condition).iter().all(|other| other.varattno == var.varattno);
    let conditions: Vec<_> = expr::bare_clauses(table.baserestrictinfo(), false).iter().filter(is_own).collect();
    let share = (!conditions.is_empty()).then(|| scans::selectivity(root, table, repeats::needed(conditions)))?;
    Some((all * share).max(1.0))
}
