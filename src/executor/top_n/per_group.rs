//! Keeps only the rows that may be among the first few of their group, for `row_number() <= k` and `DISTINCT ON`.
//!
//! It drops a row once enough others of its group come before it by the first sort key alone. The sort above does the
//! rest, so returning too many rows does no harm. Rows keep their order.

use std::ffi::CStr;

use ao_vector::group::{GroupIndex, KeyColumn};
use ao_vector::{BATCH_ROWS, Batch, BatchBuffer, Data, Vector, mask};
use serde::{Deserialize, Serialize};

use crate::executor::input::Input;
use crate::executor::operator::{CustomScan, NodeContext, Operator, Start};
use crate::executor::sort::order::{RowOrder, SortKey};
use crate::pg::plan::custom_path::{ChosenPath, NodePlan};
use crate::pg::plan::explain::Explain;
use crate::pg::plan::{Expr, sorting};
use crate::pg::team::hash_memory_limit;

/// Each group keeps a rank for each row that is wanted, and one batch may bring many groups.
pub const MOST_WANTED: usize = 256;
/// Candidates are tested again once there are this many more than the last test left, and twice as many.
const LEAST_SURPLUS: usize = 8 * BATCH_ROWS;
const MOST_GROUPS: usize = 1 << 21;

#[derive(Serialize, Deserialize)]
pub struct Settings {
    /// Each has an equality.
    pub groups: Vec<SortKey>,
    pub order: SortKey,
    pub wanted: usize,
}

pub struct TopPerGroup {
    input: Box<dyn Input>,
    settings: Settings,
    columns: Vec<Expr>,
    order: RowOrder,
    index: GroupIndex,
    /// For each group, a heap of its least ranks with the greatest first.
    best: Vec<i64>,
    /// Rows, each followed by its group and its rank.
    candidates: BatchBuffer,
    /// The rows that the groups in memory have had, and those of them that have been passed on.
    read: usize,
    passed: usize,
    /// Rows on their way to the parent, and how many of them it has had.
    leaving: (Batch, usize),
    has_given_up: bool,
}

impl CustomScan for TopPerGroup {
    const NAME: &'static CStr = c"AoTopPerGroup";
    type Settings = Settings;

    fn plan(chosen: ChosenPath<Settings>) -> NodePlan<Settings> {
        chosen.with_input_columns()
    }

    fn begin(mut start: Start<'_>, settings: Settings) -> Self {
        let columns: Vec<_> = start.columns.iter().collect();
        let keys: Vec<KeyColumn> = settings.groups.iter().map(|key| key.grouped(columns[key.column])).collect();
        Self {
            input: start.inputs.remove(0),
            order: RowOrder::new(&[settings.order], &columns),
            index: GroupIndex::new(&keys, hash_memory_limit()),
            best: Vec::new(),
            candidates: BatchBuffer::default(),
            read: 0,
            passed: 0,
            leaving: Default::default(),
            has_given_up: false,
            settings,
            columns,
        }
    }
}

impl TopPerGroup {
    fn offer(&mut self, mut rows: Batch) {
        let keys = self.settings.groups.iter().map(|key| rows.columns[key.column].clone());
        let groups = self.index.insert(&Batch { len: rows.len, columns: keys.collect() }).of_each_row();
        let wanted = self.settings.wanted;
        self.best.resize(self.index.len() * wanted, i64::MAX);
        let ranks = self.order.keys[0].lasting_ranks(&rows.columns[self.settings.order.column]);
        for (&group, &rank) in groups.iter().zip(ranks.iter().flatten()) {
            replace_greatest(&mut self.best[group as usize * wanted..][..wanted], rank);
        }
        self.read += rows.len;
        let ranks = ranks.unwrap_or_else(|| vec![i64::MIN; rows.len]);
        rows.columns.extend([groups.into_iter().map(i64::from).collect(), ranks].map(Vector::of_integers));
        self.keep(&rows);
    }

    /// Makes candidates of the rows that may still be wanted.
    fn keep(&mut self, rows: &Batch) {
        let [.., Vector { data: Data::Int(groups), .. }, Vector { data: Data::Int(ranks), .. }] = &rows.columns[..]
        else {
            unreachable!("a candidate ends with its group and its rank")
        };
        let is_wanted = |(&group, &rank): (&i64, &i64)| rank <= self.best[group as usize * self.settings.wanted];
        let kept = mask::selection(&groups.iter().zip(ranks.iter()).map(is_wanted).collect::<Vec<_>>());
        if !kept.is_empty() {
            self.candidates.push(rows.take(&kept));
        }
    }

    fn test_again(&mut self) {
        if self.candidates.rows() > 0 {
            let rows = self.candidates.take_all();
            self.keep(&rows);
        }
    }

    /// Reads the input until it ends, or the candidates or the groups outgrow their memory.
    fn gather(&mut self) -> Batch {
        let (memory, mut kept, mut is_full) = (sorting::work_memory() / 2, self.index.len(), false);
        while !is_full && let Some(rows) = self.input.next_batch() {
            self.offer(rows);
            is_full = self.index.memory() + size_of_val(&self.best[..]) > hash_memory_limit()
                || self.index.len() > MOST_GROUPS;
            if self.candidates.rows() > kept + kept.max(LEAST_SURPLUS) || self.candidates.bytes() > memory {
                self.test_again();
                kept = self.candidates.rows();
                if self.candidates.bytes() > memory / 2 {
                    break;
                }
            }
        }
        self.test_again();
        let mut rows = self.candidates.take_all();
        rows.columns.truncate(self.columns.len());
        self.passed += rows.len;
        if is_full {
            self.has_given_up = self.passed > self.read / 2;
            self.forget_groups();
        }
        rows
    }

    fn forget_groups(&mut self) {
        self.index.clear();
        self.best.clear();
        (self.read, self.passed) = (0, 0);
    }
}

/// Puts `rank` in the heap in place of its greatest, if it is less.
#[inline]
fn replace_greatest(heap: &mut [i64], rank: i64) {
    if rank >= heap[0] {
        return;
    }
    let mut place = 0;
    while let Some(child) = (2 * place + 1..heap.len()).take(2).max_by_key(|&child| heap[child])
        && heap[child] > rank
    {
        (heap[place], place) = (heap[child], child);
    }
    heap[place] = rank;
}

impl Operator for TopPerGroup {
    fn next_batch(&mut self, _node: &mut NodeContext) -> Option<Batch> {
        while self.leaving.1 == self.leaving.0.len {
            if self.has_given_up {
                return self.input.next_batch();
            }
            let read = self.read;
            self.leaving = (self.gather(), 0);
            // With no new rows the input has ended, and will say so again.
            self.has_given_up |= self.leaving.0.len == 0 && self.read == read;
        }
        let (rows, sent) = &mut self.leaving;
        let batch = rows.slice(*sent..rows.len.min(*sent + BATCH_ROWS));
        *sent += batch.len;
        Some(batch)
    }

    fn rescan(&mut self) {
        self.forget_groups();
        (self.candidates, self.leaving, self.has_given_up) = Default::default();
        self.input.rescan();
    }

    fn explain(&self, explain: &Explain, _node: &NodeContext) {
        explain.expressions(c"Group Key", self.settings.groups.iter().map(|key| self.columns[key.column]));
        explain.number(c"Rows per Group", None, self.settings.wanted as u64);
    }
}
