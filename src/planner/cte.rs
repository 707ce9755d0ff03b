//! Lets our nodes read a materialized `WITH` query as batches.

use super::{above, has_plain_results, passes_rows_through};
use crate::executor;
use crate::executor::cte::Cte;
use crate::pg::plan::{Rel, Root, paths};

pub fn replace_paths(root: Root, rel: Rel) {
    let is_select = root.parse().commandType == pgrx::pg_sys::CmdType::CMD_SELECT;
    if root.is_with_query() && is_select && has_plain_results(root) && root.is_repeatable() {
        paths::replace(rel, |input| passes_rows_through(input).then(|| executor::path::<Cte>(above(rel, input, ()))));
    }
}
