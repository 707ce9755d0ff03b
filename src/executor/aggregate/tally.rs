//! Counts the strings of an ordered-set aggregate, so that each is sorted once.

use ao_vector::group::{GroupIndex, Groups, KeyColumn};
use ao_vector::key::KeyKind;
use ao_vector::{BATCH_ROWS, Batch, Kind, Vector};

use super::sorted::{SortedGroups, group_numbers};

const MOST_TALLIED: usize = 1 << 19;

/// How often each group has had each string.
pub struct Tally {
    index: GroupIndex,
    counts: Vec<i64>,
    rows: usize,
    /// False once it has filled up with strings that seldom repeat.
    pub pays: bool,
    memory_limit: usize,
}

impl Tally {
    pub fn new(memory_limit: usize) -> Self {
        let keys = [(Kind::Int, KeyKind::Int), (Kind::Bytes, KeyKind::Bytes)];
        let keys = keys.map(|(kind, equality)| KeyColumn { kind, equality: Some(equality) });
        Self { index: GroupIndex::new(&keys, memory_limit), counts: Vec::new(), rows: 0, pays: true, memory_limit }
    }

    /// Returns whether it is full.
    pub fn add(&mut self, groups: &Groups, values: &Vector) -> bool {
        let entries =
            self.index.insert(&Batch { len: values.len, columns: vec![group_numbers(groups), values.clone()] });
        self.counts.resize(self.index.len(), 0);
        entries.for_each(|entry, _| self.counts[entry] += 1);
        self.rows += values.len;
        self.index.len() > MOST_TALLIED || self.index.memory() > self.memory_limit
    }

    pub fn empty_into(&mut self, sorted: &mut SortedGroups) {
        for (first, counts) in (0..).step_by(BATCH_ROWS).zip(self.counts.chunks(BATCH_ROWS)) {
            let mut columns = self.index.keys(&(first..first + counts.len() as u32).collect::<Vec<_>>());
            columns.push(Vector::of_integers(counts.to_vec()));
            sorted.push_rows(Batch { len: counts.len(), columns });
        }
        let pays = self.counts.len() * 3 <= self.rows * 2;
        self.clear();
        self.pays = pays;
    }

    pub fn clear(&mut self) {
        if !self.counts.is_empty() {
            self.index.clear();
            self.counts.clear();
        }
        (self.rows, self.pays) = (0, true);
    }
}
