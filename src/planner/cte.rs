//! Lets our nodes read a materialized `WITH` query as batches.

use pgrx::pg_sys;

use super::{above, has_plain_results, passes_rows_through};
use crate::executor;
use crate::executor::cte::Cte;
use crate::pg::datum::ValueType;
use crate::pg::plan::{Rel, Root, Target, expr, paths, state};
use crate::pg::storage::relation::Relation;

pub fn replace_paths(root: Root, rel: Rel) {
    let is_select = root.parse().commandType == pg_sys::CmdType::CMD_SELECT;
    if root.is_with_query() && is_select && has_plain_results(root) && root.is_repeatable() {
        // A tuple keeps a pointer into TOAST, which no reader may follow. A batch would fetch every value.
        let has_pointers = root.glob().subroots().iter().chain([root]).any(reads_toast);
        paths::replace(rel, |input| {
            let suits = passes_rows_through(input) && !(has_pointers && has_varlena(input.pathtarget()));
            suits.then(|| executor::path::<Cte>(above(rel, input, ())))
        });
    }
}

fn has_varlena(target: Target) -> bool {
    target.exprs().iter().any(|column| matches!(expr::value_type(column), ValueType::Varlena))
}

/// Whether the level, or a subquery in its `FROM`, may take values from a table that is mostly in TOAST.
fn reads_toast(level: Root) -> bool {
    state::check_stack_depth();
    level.tables().filter(|table| has_varlena(table.reltarget())).any(|table| {
        let entry = level.parse().rtable().get(table.relid as usize - 1);
        let stored = entry.filter(|entry| entry.rtekind == pg_sys::RTEKind::RTE_RELATION && !entry.inh);
        stored.is_some_and(|entry| Relation::with(entry.relid, Relation::toast_pages) > table.pages)
            || table.subroot().is_some_and(reads_toast)
    })
}
