//! The sort node, for `ORDER BY`, `DISTINCT ON` and window functions.
//!
//! Windows need only the rows of each partition to come together. So the node may spread its input by a hash of those
//! keys, and sort one share after another. In a parallel plan, each share goes to one process. Without such keys,
//! all processes sort and one returns the rows.

pub mod order;
mod pool;
pub mod shares;
pub mod sorter;

use std::ffi::CStr;

use ao_vector::Batch;

use self::order::SortKey;
use self::shares::SortedShares;
use super::input::Input;
use super::operator::{CustomScan, NodeContext, Operator, Start};
use crate::pg::plan::Expr;
use crate::pg::plan::custom_path::{Capabilities, ChosenPath, NodePlan};
use crate::pg::plan::explain::Explain;

pub struct Sort {
    input: Box<dyn Input>,
    keys: Vec<(SortKey, Expr)>,
    sorted: SortedShares,
    has_read_input: bool,
}

impl CustomScan for Sort {
    const NAME: &'static CStr = c"AoSort";
    /// Rows are spread by the keys that have an equality.
    type Settings = Vec<SortKey>;

    fn capabilities(_: &Self::Settings) -> Capabilities {
        Capabilities { replays: true, ..Capabilities::BATCHES }
    }

    fn plan(chosen: ChosenPath<Self::Settings>) -> NodePlan<Self::Settings> {
        chosen.with_input_columns()
    }

    fn begin(mut start: Start<'_>, keys: Self::Settings) -> Self {
        let columns: Vec<_> = start.columns.iter().collect();
        Self {
            input: start.inputs.remove(0),
            sorted: SortedShares::new(&keys, &columns),
            keys: keys.iter().map(|&key| (key, columns[key.column])).collect(),
            has_read_input: false,
        }
    }
}

impl Operator for Sort {
    fn next_batch(&mut self, node: &mut NodeContext) -> Option<Batch> {
        if !std::mem::replace(&mut self.has_read_input, true) && self.sorted.begin(&node.team) {
            self.sorted.load(std::iter::from_fn(|| self.input.next_batch()));
        }
        self.sorted.next(&node.team)
    }

    fn rescan(&mut self) {
        self.end();
        self.has_read_input = false;
        self.input.rescan();
    }

    fn explain(&self, explain: &Explain, _node: &NodeContext) {
        explain.list(
            c"Sort Key",
            self.keys.iter().map(|(key, column)| explain.sort_key(*column, key.operator, key.nulls_first)),
        );
        explain.expressions(
            c"Spread By",
            self.keys.iter().filter(|(key, _)| key.equality.is_some()).map(|(_, column)| *column),
        );
    }

    fn end(&mut self) {
        self.sorted.clear();
    }
}
