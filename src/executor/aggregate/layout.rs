//! What the planner tells the aggregate node.
//!
//! The node's own columns are the keys, then the aggregates, then the `GROUPING` calls.

use pgrx::pg_sys::Oid;
use serde::{Deserialize, Serialize};

use crate::pg::plan::{Expr, expr};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Layout {
    pub keys: Vec<GroupKey>,
    /// The keys of each grouping set. A plain `GROUP BY` has one set, of all keys.
    pub sets: Vec<Vec<usize>>,
    /// For each set, a finer one whose groups it takes in place of the rows.
    pub sources: Vec<Option<usize>>,
    pub feeds: Vec<Feed>,
    /// For each aggregate, the position of its feed.
    pub calls: Vec<usize>,
    /// For each `GROUPING` call, the keys that it asks about.
    pub groupings: Vec<Vec<usize>>,
}

impl Layout {
    /// Whether there is one group, and each aggregate takes all rows of at most one column.
    pub fn takes_summaries(&self) -> bool {
        let is_plain = |feed: &Feed| feed.filter.is_none() && feed.distinct.is_empty() && feed.arguments.len() <= 1;
        self.keys.is_empty() && self.sets.len() == 1 && self.feeds.iter().all(is_plain)
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct GroupKey {
    /// Of the input.
    pub column: usize,
    /// The equality operator. `None` for a column that the other keys determine.
    pub operator: Option<Oid>,
    /// Both are taken at planning: finishing the plan may remove a node below, and the labels that it gave its columns.
    pub type_oid: Oid,
    pub collation: Oid,
}

impl GroupKey {
    pub fn new(column: usize, value: Expr, operator: Option<Oid>) -> Self {
        Self { column, operator, type_oid: expr::type_of(value), collation: expr::collation_of(value) }
    }
}

/// The input columns of one transition state, which several aggregates may share.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Feed {
    pub arguments: Vec<usize>,
    pub filter: Option<usize>,
    /// For `DISTINCT`, the arguments as keys; or the fields of a counted row, which is then no argument.
    pub distinct: Vec<GroupKey>,
}
