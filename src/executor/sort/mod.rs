//! The sort node, for `ORDER BY`, `DISTINCT ON` and window functions.
//!
//! Windows need only the rows of each partition to come together. So the node may spread its input by a hash of those
//! keys, and sort one share after another. In a parallel plan, each share goes to one process.

pub mod order;
pub mod sorter;

use std::ffi::CStr;
use std::rc::Rc;

use ao_vector::key::KeyHasher;
use ao_vector::{Batch, BatchBuffer};

use self::order::{RowOrder, SortKey};
use self::sorter::Sorter;
use super::input::Input;
use super::operator::{CustomScan, NodeContext, Operator, Start};
use super::partitioner::HashPartitioner;
use crate::pg::keys::key_kind;
use crate::pg::plan::custom_path::{Capabilities, ChosenPath, NodePlan};
use crate::pg::plan::explain::Explain;
use crate::pg::plan::{Expr, expr, sorting};

/// Rows wait until each share gets a good number, but not until they have left the CPU's cache.
const MOST_WAITING_BYTES: usize = 4 << 20;

pub struct Sort {
    input: Box<dyn Input>,
    keys: Vec<(SortKey, Expr)>,
    /// The columns that rows are spread by, if any.
    spread: Vec<(usize, KeyHasher)>,
    sorter: Sorter,
    partitioner: Option<HashPartitioner>,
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
        let hashed = |key: &SortKey| {
            let column = columns[key.column];
            Some((
                key.column,
                KeyHasher::new(key_kind(key.equality?, expr::collation_of(column), expr::type_of(column))),
            ))
        };
        let spread: Vec<_> = keys.iter().filter_map(hashed).collect();
        Self {
            input: start.inputs.remove(0),
            sorter: Sorter::new(Rc::new(RowOrder::new(&keys, &columns)), sorting::work_memory()),
            keys: keys.iter().map(|&key| (key, columns[key.column])).collect(),
            spread,
            partitioner: None,
            has_read_input: false,
        }
    }
}

impl Sort {
    fn spread_input(&mut self, node: &NodeContext) -> HashPartitioner {
        // With the sorter's, this stays within what a node that hashes may use by default.
        let memory = sorting::work_memory();
        let (mut partitioner, mut waiting) =
            (HashPartitioner::new(&node.team, "shares", 1, memory), BatchBuffer::default());
        if partitioner.takes_input() {
            while let Some(batch) = self.input.next_batch() {
                waiting.push(batch);
                if waiting.bytes() > MOST_WAITING_BYTES.min(memory / 2) {
                    self.send(waiting.take_all(), &mut partitioner);
                }
            }
            self.send(waiting.take_all(), &mut partitioner);
            partitioner.finish();
        }
        partitioner
    }

    fn send(&mut self, rows: Batch, partitioner: &mut HashPartitioner) {
        let mut hashes = vec![0; rows.len];
        for (column, key) in self.spread.iter_mut().filter(|_| rows.len > 0) {
            let normalized = key.normalize(&rows.columns[*column]);
            key.hash(&normalized, &mut hashes);
        }
        let hashes: Vec<_> = hashes.into_iter().map(|hash| (hash >> 32) as u32).collect();
        partitioner.write(0, &partitioner.split(&hashes, 0), |positions| rows.take(positions));
    }
}

impl Operator for Sort {
    fn next_batch(&mut self, node: &mut NodeContext) -> Option<Batch> {
        if !std::mem::replace(&mut self.has_read_input, true) {
            if self.spread.is_empty() {
                std::iter::from_fn(|| self.input.next_batch()).for_each(|batch| self.sorter.push(batch));
            } else {
                self.partitioner = Some(self.spread_input(node));
            }
        }
        loop {
            if let Some(batch) = self.sorter.next() {
                return Some(batch);
            }
            node.team.count_spill(self.sorter.clear());
            let (_, sources) = self.partitioner.as_mut()?.claim()?;
            sources.into_iter().flat_map(|source| source.oldest_first(true)).for_each(|batch| self.sorter.push(batch));
        }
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
        self.sorter.clear();
        self.partitioner.take().into_iter().for_each(HashPartitioner::close);
    }
}
