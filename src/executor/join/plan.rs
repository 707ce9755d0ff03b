//! Turns the join's path into a plan.

use super::Settings;
use crate::pg::plan::custom_path::{ChosenPath, NodePlan};
use crate::pg::plan::{Expr, List, expr, joins};

/// The path's expressions are the equalities, the other conditions, the filter and the target. The node's columns are
/// those of its two children.
///
/// From version 16 a column is marked with the outer joins below it, so the join's clauses and its target may name it
/// differently. The plan uses the target's form throughout, since the parent looks for that.
pub(super) fn of(path: ChosenPath<Settings>) -> NodePlan<Settings> {
    let [equalities, conditions, filter, target] = path.expressions[..] else { unreachable!("a join has four lists") };
    let inputs: Vec<Expr> =
        path.children.iter().flat_map(|child| expr::of_entries(child.targetlist()).iter()).collect();
    let mut outputs: Vec<Expr> = target.iter().collect();
    // A placeholder that this join computes reads columns too.
    let mut next = 0;
    while let Some(&output) = outputs.get(next) {
        if !inputs.iter().any(|&input| joins::is_same_column(input, output)) {
            outputs.extend(
                joins::placeholder_content(output).into_iter().flat_map(|content| joins::columns_in(content).iter()),
            );
        }
        next += 1;
    }
    let find = |among: &[Expr], column| among.iter().copied().find(|&other| joins::is_same_column(other, column));
    let columns: Vec<Expr> = inputs.iter().map(|&input| find(&outputs, input).unwrap_or(input)).collect();
    let rename =
        |clauses: List<Expr>| clauses.iter().map(|clause| expr::replace(clause, |part| find(&columns, part))).collect();
    NodePlan {
        table: 0,
        filter: rename(filter),
        expressions: vec![rename(equalities), rename(conditions)],
        columns: columns.into_iter().collect(),
        settings: Settings {
            probe_columns: path.children.get(0).map_or(0, |probe| probe.targetlist().len()),
            ..path.settings
        },
    }
}
