//! Lets a correlated subquery that gives few rows remember them.

use pgrx::pg_sys;

use super::{above, has_plain_results, passes_rows_through};
use crate::executor;
use crate::executor::memo::Memo;
use crate::executor::operator::CustomScan;
use crate::pg::plan::{Rel, Root, custom_path, expr, grouping, paths};

/// `AoMemo` passes rows on one at a time, which would slow a subquery that gives more.
const MOST_ROWS: f64 = 100.0;

pub fn replace_paths(root: Root, rel: Rel) {
    let query = root.parse();
    let is_one_group = query.hasAggs && query.groupClause().is_empty();
    // Under `EXISTS`, and under a `LIMIT`, the fraction is a number of rows.
    let gives_few_rows = is_one_group || (1.0..=MOST_ROWS).contains(&root.tuple_fraction);
    if !root.is_correlated() || !gives_few_rows || !has_plain_results(root) || !root.is_repeatable() {
        return;
    }
    paths::replace(rel, |input| {
        passes_rows_through(input).then(|| executor::path::<Memo>(above(rel, input, root.outer_parameters())))
    });
}

/// PostgreSQL charges a scan for one run of a subquery for each row. Beside that, all plans above it would look alike.
pub fn reprice_cte_scan(root: Root, rel: Rel) {
    let mut saving = 0.0;
    for condition in rel.baserestrictinfo().iter() {
        expr::any(condition.clause(), |part| {
            let subplan = part.cast::<pg_sys::SubPlan>();
            if let Some(subplan) = subplan.filter(|&it| custom_path::plan_name(root.plan_of(it)) == Some(Memo::NAME)) {
                let runs = grouping::estimate_groups(root, subplan.args(), rel.tuples);
                saving += subplan.per_call_cost * (rel.tuples - runs).max(0.0);
            }
            false
        });
    }
    if saving > 0.0 {
        paths::surcharge(rel, |path| if path.total_cost > saving { -saving } else { 0.0 });
    }
}
