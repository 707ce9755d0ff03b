//! Lets a correlated subquery that gives few rows remember them.

use super::{above, has_plain_results, passes_rows_through};
use crate::executor;
use crate::executor::memo::Memo;
use crate::pg::plan::{Rel, Root, paths};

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
