//! Conditions that say the same twice, as those of a view and of its user may. PostgreSQL multiplies their shares.

use pgrx::pg_sys;

use crate::pg::plan::{Expr, List, Rel, Root, expr, joins, scans};

/// Each is tried against all the others.
const MOST_CONDITIONS: usize = 8;

/// Raises the table's estimated rows to those that it has without the conditions that follow from others.
pub fn correct_rows(root: Root, rel: Rel) {
    if rel.reloptkind != pg_sys::RelOptKind::RELOPT_BASEREL || !scans::has_joins(root) {
        return;
    }
    let all = expr::bare_clauses(rel.baserestrictinfo(), false);
    let needed = needed(all.iter().collect());
    if needed.len() < all.len() {
        joins::set_rows(rel, joins::round_rows(rel.tuples * scans::selectivity(root, rel, needed)).max(rel.rows));
    }
}

pub(super) fn needed(mut conditions: Vec<Expr>) -> List<Expr> {
    let count = if conditions.len() <= MOST_CONDITIONS { conditions.len() } else { 0 };
    for position in (0..count).rev() {
        let condition = conditions.remove(position);
        if conditions.is_empty() || !scans::follows_from(condition, conditions.iter().copied().collect()) {
            conditions.insert(position, condition);
        }
    }
    List::from_iter(conditions)
}
