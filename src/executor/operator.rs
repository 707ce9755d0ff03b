//! What every vectorized node implements.

use std::any::Any;
use std::ffi::CStr;

use ao_vector::Batch;
use pgrx::pg_sys;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::counters::{Counter, NodeCounters};
use super::expression::{Filter, Mode, Scope};
use super::input::Input;
use super::request::{Deferral, Request};
use crate::pg::plan::custom_path::{Capabilities, ChosenPath, NodePlan};
use crate::pg::plan::custom_state::Sharing;
use crate::pg::plan::explain::Explain;
use crate::pg::plan::{Expr, List, Node, PlanState};
use crate::pg::team::Team;

/// How a kind of node is planned and started.
pub trait CustomScan: Operator + Sized {
    /// What `EXPLAIN` calls the node.
    const NAME: &'static CStr;
    /// What the node adds to through [`NodeContext::counters`], in the order in which `EXPLAIN ANALYZE` shows them.
    const COUNTERS: &'static [&'static Counter] = &[];
    /// What the planner tells the node, other than expressions.
    type Settings: Serialize + DeserializeOwned;

    fn capabilities(_settings: &Self::Settings) -> Capabilities {
        Capabilities::BATCHES
    }

    fn plan(path: ChosenPath<Self::Settings>) -> NodePlan<Self::Settings>;

    /// Also called for a plain `EXPLAIN`, so it reads no data.
    fn begin(start: Start<'_>, settings: Self::Settings) -> Self;
}

/// A running node. Dropping it must call nothing in PostgreSQL, since that also happens after an error.
pub trait Operator: Any {
    /// Rows of [`NodePlan::columns`]. The plan's filter and target list are applied afterwards. A batch may be empty.
    /// After `None` it is not called again before a rescan.
    fn next_batch(&mut self, node: &mut NodeContext) -> Option<Batch>;

    /// For a parent that takes tuples: a child whose tuples it is to get as they are, instead of batches.
    fn tuple_source(&mut self) -> Option<PlanState> {
        None
    }

    /// Starts again, and forgets requests. The node rescans those of its inputs that it will read again.
    fn rescan(&mut self);

    fn explain(&self, _explain: &Explain, _node: &NodeContext) {}

    /// Takes up a parent's request, whose columns are positions in [`NodePlan::columns`], or declines it.
    fn accept(&mut self, _request: Request, _node: &mut NodeContext) -> bool {
        false
    }

    /// Leaves out some of `candidates` from now on, if it can fetch them later.
    fn defer(&mut self, _candidates: &[usize]) -> Option<Deferral> {
        None
    }

    /// Adds a column with each row's `ctid`, if the rows are a table's, and returns its position.
    fn add_row_ids(&mut self) -> Option<usize> {
        None
    }

    /// See [`crate::pg::plan::custom_state::Executable::shared_bytes`].
    fn shared_bytes(&self) -> usize {
        0
    }

    fn share(&mut self, _event: Sharing) {}

    /// See [`crate::pg::plan::custom_state::Executable::end`].
    fn end(&mut self) {}
}

/// What a node is made from.
pub struct Start<'a> {
    pub state: Node<pg_sys::CustomScanState>,
    /// Compiles the plan's expressions.
    pub scope: &'a Scope,
    /// The plan's conditions.
    pub filter: &'a mut Filter,
    /// One for each child path.
    pub inputs: Vec<Box<dyn Input>>,
    /// [`NodePlan::columns`].
    pub columns: List<Expr>,
    /// [`NodePlan::expressions`], now in terms of `columns`.
    pub expressions: Vec<List<Expr>>,
    /// For each of `columns`, whether the target list reads it. One that the filter does not read either may be left NULL.
    pub is_projected: Vec<bool>,
}

/// What a node works with.
pub struct NodeContext {
    /// The processes that share this run of a parallel-aware node. Otherwise, this process alone.
    pub team: Team,
    pub counters: NodeCounters,
    pub filter: Filter,
    /// Whether the filter may raise errors now.
    pub mode: Mode,
}
