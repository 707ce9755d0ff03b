//! What the planner tells the window node.
//!
//! The node's own columns are those of its input, and then the calls.

use pgrx::pg_sys::Oid;
use serde::{Deserialize, Serialize};

use crate::executor::sort::order::SortKey;
use crate::pg::aggregate::Role;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Layout {
    /// The keys of each window are the first of these.
    pub keys: Vec<SortKey>,
    pub windows: Vec<WindowKeys>,
    pub calls: Vec<Call>,
    /// Whether the input is unsorted. All calls are then aggregates over the same whole partitions.
    pub is_hashed: bool,
    /// Whether the statement is sure to ask for all rows, so that any of them may raise an error.
    pub is_read_whole: bool,
}

/// How many keys the rows of a partition have in common, and how many peers do.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct WindowKeys {
    pub partition: usize,
    pub peers: usize,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Call {
    pub oid: Oid,
    pub collation: Oid,
    pub function: Function,
    pub window: usize,
    pub frame: FrameEdges,
    /// Whether the last of its expressions is a `FILTER`.
    pub has_filter: bool,
    /// Whether PostgreSQL's functions do some of its work, which cannot be tried without risking an error.
    pub is_row_by_row: bool,
    pub result: Oid,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Function {
    Ranking(Ranking),
    /// The frame's row that has so many before it. A second expression is the value where there is none.
    Nth(i64),
    Last,
    Aggregate,
    /// An aggregate that has no kernel.
    Foreign(Role),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Ranking {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile(i64),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FrameEdges {
    pub head: Edge,
    pub tail: Edge,
    pub exclusion: Exclusion,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Exclusion {
    Nothing,
    CurrentRow,
    Group,
    Ties,
}

/// A place between two rows of the current row's partition, or at either of its ends.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Edge {
    /// Before the row that is so many on.
    Row(i64),
    /// Before the group of peers that is so many on.
    Group(i64),
    Value(ValueEdge),
}

impl Edge {
    pub const PARTITION_START: Self = Self::Row(i64::MIN);
    pub const PARTITION_END: Self = Self::Row(i64::MAX);
}

/// An edge of a `RANGE` frame with an offset.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct ValueEdge {
    /// The position of the offset among the node's.
    pub offset: usize,
    /// The key's `in_range` function.
    pub function: Oid,
    pub collation: Oid,
    pub is_tail: bool,
    pub is_preceding: bool,
    pub is_ascending: bool,
}
