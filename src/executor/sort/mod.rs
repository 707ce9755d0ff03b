//! The sort node, for `ORDER BY`, `DISTINCT ON` and window functions.
//!
//! Windows need only the rows of each partition to come together. So the node may spread its input by a hash of those
//! keys, and sort one share after another. In a parallel plan, each share goes to one process.

pub mod order;
pub mod sorter;

use std::ffi::CStr;
use std::rc::Rc;

use ao_vector::key::Key;
use ao_vector::{Batch, Pile};

use self::order::{RowOrder, SortKey};
use self::sorter::Sorter;
use super::input::Input;
use super::node::{CustomScan, Operator, Run, Start};
use super::outlet::Outlet;
use crate::pg::keys::key_kind;
use crate::pg::plan::custom_path::{ChosenPath, NodePlan};
use crate::pg::plan::explain::Explain;
use crate::pg::plan::{Expr, expr, sorting};

/// Rows wait until each share gets a good number, but not until they have left the CPU's cache.
const MOST_WAITING_BYTES: usize = 4 << 20;

pub struct Sort {
    input: Input,
    keys: Vec<(SortKey, Expr)>,
    /// The columns that rows are spread by, if any.
    spread: Vec<(usize, Key)>,
    sorter: Sorter,
    outlet: Option<Outlet>,
    has_read_input: bool,
}

impl CustomScan for Sort {
    const NAME: &'static CStr = c"AoSort";
    /// Rows are spread by the keys that have an equality.
    type Settings = Vec<SortKey>;

    fn plan(chosen: ChosenPath<Self::Settings>) -> NodePlan<Self::Settings> {
        chosen.with_input_columns()
    }

    fn begin(mut start: Start<'_>, keys: Self::Settings) -> Self {
        let columns: Vec<_> = start.columns.iter().collect();
        let hashed = |key: &SortKey| {
            let column = columns[key.column];
            Some((key.column, Key::new(key_kind(key.equality?, expr::collation_of(column), expr::type_of(column)))))
        };
        let spread: Vec<_> = keys.iter().filter_map(hashed).collect();
        Self {
            input: start.inputs.remove(0),
            sorter: Sorter::new(Rc::new(RowOrder::new(&keys, &columns)), sorting::work_memory()),
            keys: keys.iter().map(|&key| (key, columns[key.column])).collect(),
            spread,
            outlet: None,
            has_read_input: false,
        }
    }
}

impl Sort {
    fn spread_input(&mut self, run: &Run) -> Outlet {
        // With the sorter's, this stays within what a node that hashes may use by default.
        let memory = sorting::work_memory();
        let (mut outlet, mut waiting) = (Outlet::new(&run.team, 0, 1, memory), Pile::default());
        if outlet.takes_input() {
            while let Some(batch) = self.input.next_batch() {
                waiting.push(batch);
                if waiting.bytes() > MOST_WAITING_BYTES.min(memory / 2) {
                    self.send(waiting.take_all(), &mut outlet);
                }
            }
            self.send(waiting.take_all(), &mut outlet);
            outlet.finish();
        }
        outlet
    }

    fn send(&mut self, rows: Batch, outlet: &mut Outlet) {
        let mut hashes = vec![0; rows.len];
        for (column, key) in self.spread.iter_mut().filter(|_| rows.len > 0) {
            let normalized = key.normalize(&rows.columns[*column]);
            key.hash(&normalized, &mut hashes);
        }
        let hashes: Vec<_> = hashes.into_iter().map(|hash| (hash >> 32) as u32).collect();
        outlet.write(0, &outlet.split(&hashes, 0), |positions| rows.take(positions));
    }
}

impl Operator for Sort {
    fn next_batch(&mut self, run: &mut Run) -> Option<Batch> {
        if !std::mem::replace(&mut self.has_read_input, true) {
            if self.spread.is_empty() {
                std::iter::from_fn(|| self.input.next_batch()).for_each(|batch| self.sorter.push(batch));
            } else {
                self.outlet = Some(self.spread_input(run));
            }
        }
        loop {
            if let Some(batch) = self.sorter.next() {
                return Some(batch);
            }
            run.team.count_spill(self.sorter.clear());
            let (_, sources) = self.outlet.as_mut()?.claim()?;
            sources.into_iter().flat_map(|source| source.oldest_first(true)).for_each(|batch| self.sorter.push(batch));
        }
    }

    fn rescan(&mut self) {
        self.end();
        self.has_read_input = false;
        self.input.rescan();
    }

    fn repays_replay(&self) -> bool {
        true
    }

    fn explain(&self, explain: &Explain, _run: &Run) {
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
        self.outlet.take().into_iter().for_each(Outlet::close);
    }
}
