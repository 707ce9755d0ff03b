//! Lets a correlated subquery that gives few rows remember them.

use super::passes_rows_through;
use crate::executor;
use crate::executor::memo::Memo;
use crate::pg::plan::custom_path::NewPath;
use crate::pg::plan::{Rel, Root, paths};

/// `AoMemo` passes rows on one at a time, which would slow a subquery that gives more.
const MOST_ROWS: f64 = 100.0;

pub fn replace_paths(root: Root, rel: Rel) {
    let query = root.parse();
    let is_one_group = query.hasAggs && query.groupClause().is_empty();
    // Under `EXISTS`, and under a `LIMIT`, the fraction is a number of rows.
    let gives_few_rows = is_one_group || (1.0..=MOST_ROWS).contains(&root.tuple_fraction);
    let has_named_columns = query.set_operation().is_none() && query.groupingSets().is_empty();
    if !root.is_correlated() || !gives_few_rows || !has_named_columns || !root.is_repeatable() {
        return;
    }
    paths::replace(rel, |input| {
        passes_rows_through(input).then(|| {
            executor::path::<Memo>(NewPath {
                rel,
                target: input.pathtarget(),
                param_info: None,
                pathkeys: input.pathkeys(),
                rows: input.rows,
                startup_cost: input.startup_cost,
                total_cost: input.total_cost,
                parallel_aware: false,
                parallel_safe: false,
                parallel_workers: 0,
                children: vec![input],
                expressions: Vec::new(),
                settings: root.outer_parameters(),
            })
        })
    });
}
