//! Remembers a correlated subquery's rows for each set of parameter values.
//!
//! The subquery still runs for just the rows that its parent asks for, the first time that it does.

use std::collections::HashMap;
use std::ffi::CStr;

use ao_vector::{Batch, BatchBuffer};

use super::counters::Counter;
use super::operator::{CustomScan, NodeContext, Operator, Start};
use crate::pg::plan::PlanState;
use crate::pg::plan::custom_path::{Capabilities, ChosenPath, NodePlan};
use crate::pg::plan::parameters::Parameters;
use crate::pg::plan::tuples::TupleReader;
use crate::pg::team;

/// What an entry takes besides its key and its rows.
const ENTRY_BYTES: usize = 128;

static HITS: Counter = Counter::Total(c"Hits");
static MISSES: Counter = Counter::Total(c"Misses");

#[derive(Default)]
struct Entry {
    /// One row each.
    rows: Vec<Batch>,
    is_complete: bool,
}

impl Entry {
    /// Another run of the subquery may give its rows in another order. So it can go on from an earlier run's first rows
    /// only if all rows are alike, as under `EXISTS`, where they have no columns.
    fn is_usable(&self) -> bool {
        self.is_complete || self.rows.iter().all(|row| row.columns.is_empty())
    }
}

pub struct Memo {
    child: PlanState,
    reader: TupleReader,
    parameters: Parameters,
    positions: HashMap<Vec<u8>, usize, foldhash::fast::RandomState>,
    entries: Vec<Entry>,
    bytes: usize,
    run: Option<Execution>,
}

#[derive(Default)]
struct Execution {
    /// The entry that this run reads or fills. `None` if there is no room for one.
    entry: Option<usize>,
    returned: usize,
    is_child_started: bool,
}

impl CustomScan for Memo {
    const NAME: &'static CStr = c"AoMemo";
    const COUNTERS: &'static [&'static Counter] = &[&HITS, &MISSES];
    /// The numbers of the parameters that the levels above set for each of their rows.
    type Settings = Vec<i32>;

    fn capabilities(_: &Self::Settings) -> Capabilities {
        Capabilities { yields_batches: false, ..Capabilities::BATCHES }
    }

    fn plan(chosen: ChosenPath<Self::Settings>) -> NodePlan<Self::Settings> {
        chosen.with_input_columns()
    }

    fn begin(start: Start<'_>, numbers: Self::Settings) -> Self {
        let child = start.state.custom_ps().get(0).expect("a memo has an input");
        Self {
            child,
            reader: TupleReader::new(child),
            parameters: Parameters::new(start.state.base(), &numbers),
            positions: HashMap::default(),
            entries: Vec::new(),
            bytes: 0,
            run: None,
        }
    }
}

impl Memo {
    fn has_room(&self) -> bool {
        self.bytes < team::hash_memory_limit()
    }

    fn find_entry(&mut self, node: &NodeContext) -> Option<usize> {
        let key = self.parameters.values();
        let known = self.positions.get(&key).copied();
        let usable = known.filter(|&position| self.entries[position].is_usable());
        node.counters.add(if usable.is_some() { &HITS } else { &MISSES }, 1);
        if let (Some(position), None) = (known, usable) {
            self.bytes -= self.entries[position].rows.drain(..).map(|row| BatchBuffer::bytes_of(&row)).sum::<usize>();
        }
        known.or_else(|| {
            self.has_room().then(|| {
                self.bytes += ENTRY_BYTES + key.len();
                self.positions.insert(key, self.entries.len());
                self.entries.push(Entry::default());
                self.entries.len() - 1
            })
        })
    }

    fn read_row(&self) -> Option<Batch> {
        Some(self.reader.read(1, usize::MAX).0).filter(|row| row.len > 0)
    }
}

impl Operator for Memo {
    fn next_batch(&mut self, node: &mut NodeContext) -> Option<Batch> {
        let mut run =
            self.run.take().unwrap_or_else(|| Execution { entry: self.find_entry(node), ..Execution::default() });
        let entry = run.entry.map(|position| &self.entries[position]);
        let mut row = entry.and_then(|entry| entry.rows.get(run.returned)).cloned();
        if row.is_none() && !entry.is_some_and(|entry| entry.is_complete) {
            if !std::mem::replace(&mut run.is_child_started, true) {
                self.child.rescan();
                (0..run.returned).for_each(|_| drop(self.read_row()));
            }
            row = self.read_row();
            run.entry = run.entry.filter(|_| row.is_none() || self.has_room());
            match (run.entry, &row) {
                (Some(position), Some(row)) => {
                    self.bytes += BatchBuffer::bytes_of(row);
                    self.entries[position].rows.push(row.clone());
                }
                (Some(position), None) => self.entries[position].is_complete = true,
                (None, _) => {}
            }
        }
        run.returned += 1;
        self.run = Some(run);
        row
    }

    fn rescan(&mut self) {
        self.run = None;
        if self.parameters.have_others_changed() {
            (self.positions, self.entries, self.bytes) = Default::default();
        }
    }
}
