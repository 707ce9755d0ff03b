//! Gives each distinct key a number, counting from zero.
//!
//! A hash table holds the groups. Two shortcuts keep most rows away from it: neighbours with equal keys are looked up
//! once, and keys from a small domain index an array of the table's earlier answers.

mod column;
mod direct;
mod runs;
mod table;

use std::ops::Range;

use self::direct::DirectMap;
use self::runs::RunFinder;
use self::table::Table;
use crate::key::KeyKind;
use crate::{Batch, Kind, Vector};

/// The group of a row whose key is not in a closed index.
pub const NO_GROUP: u32 = u32::MAX;

/// Runs at least this long on average are cheaper to aggregate as runs than row by row.
const LONG_RUN: usize = 12;

/// One column of a group's key.
#[derive(Clone)]
pub struct KeyColumn {
    pub kind: Kind,
    /// `None` for a column that the others determine. Each group keeps its first row's value.
    pub equality: Option<KeyKind>,
}

/// The group of each row of a batch.
#[derive(Clone, Debug)]
pub enum Groups {
    Each(Vec<u32>),
    /// Each group with the rows that belong to it. The ranges are in order, and none is empty.
    Runs(Vec<(u32, Range<usize>)>),
}

impl Groups {
    pub fn single(group: u32, rows: usize) -> Self {
        Self::Runs(vec![(group, 0..rows)])
    }

    /// The groups of the given rows, which ascend.
    pub fn take(&self, rows: &[u32]) -> Self {
        match self {
            Self::Each(groups) => Self::Each(rows.iter().map(|&row| groups[row as usize]).collect()),
            Self::Runs(runs) => {
                let mut end = 0;
                let kept = runs.iter().filter_map(|(group, run)| {
                    let start = end;
                    end += rows[start..].partition_point(|&row| (row as usize) < run.end);
                    (start < end).then_some((*group, start..end))
                });
                Self::Runs(kept.collect())
            }
        }
    }

    /// Calls `visit` with each group and row, in the order of the rows.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(usize, usize)) {
        match self {
            Self::Each(groups) => groups.iter().enumerate().for_each(|(row, &group)| visit(group as usize, row)),
            Self::Runs(runs) => {
                runs.iter().for_each(|(group, run)| run.clone().for_each(|row| visit(*group as usize, row)));
            }
        }
    }
}

/// The distinct keys met so far. With no key column there is at most one group.
pub struct GroupIndex {
    table: Table,
    runs: RunFinder,
    direct: DirectMap,
}

impl GroupIndex {
    /// The shortcuts take at most a quarter of `memory_limit`.
    pub fn new(columns: &[KeyColumn], memory_limit: usize) -> Self {
        Self { table: Table::new(columns), runs: RunFinder::default(), direct: DirectMap::new(memory_limit / 4) }
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn memory(&self) -> usize {
        self.table.memory() + self.direct.memory()
    }

    /// Forgets the groups and keeps their memory.
    pub fn clear(&mut self) {
        self.table.clear();
        self.direct.clear();
    }

    /// The group of each row, which is made if the key is new. `keys` is not empty.
    pub fn insert(&mut self, keys: &Batch) -> Groups {
        if keys.columns.is_empty() {
            if self.is_empty() {
                self.table.insert(&keys.slice(0..1));
            }
            return Groups::single(0, keys.len);
        }
        let keys = self.table.normalize(keys);
        let worthwhile = if self.direct.is_in_use() { keys.len / LONG_RUN } else { keys.len * 3 / 4 };
        let Some(starts) = self.runs.find(self.table.compared(&keys), worthwhile) else {
            return Groups::Each(self.insert_normalized(&keys));
        };
        let groups = self.insert_normalized(&keys.take(&starts));
        if starts.len() * LONG_RUN > keys.len {
            return Groups::Each(self.runs.spread(&groups));
        }
        let ends = starts[1..].iter().map(|&start| start as usize).chain([keys.len]);
        Groups::Runs(groups.into_iter().zip(starts.iter().zip(ends).map(|(&start, end)| start as usize..end)).collect())
    }

    /// As `insert`, for keys that seldom repeat within a batch.
    pub fn insert_scattered(&mut self, keys: &Batch) -> Groups {
        let keys = self.table.normalize(keys);
        Groups::Each(self.table.insert(&keys))
    }

    fn insert_normalized(&mut self, keys: &Batch) -> Vec<u32> {
        let Some((mut groups, unknown)) = self.direct.find(self.table.compared(keys)) else {
            return self.table.insert(keys);
        };
        if !unknown.is_empty() {
            for (&row, group) in unknown.iter().zip(self.table.insert(&keys.take(&unknown))) {
                groups[row as usize] = group;
                self.direct.remember(row, group);
            }
        }
        groups
    }

    /// The group of each row, or [`NO_GROUP`].
    pub fn find(&mut self, keys: &Batch) -> Vec<u32> {
        let keys = self.table.normalize(keys);
        self.table.find(&keys)
    }

    /// For each row, bits of its key's hash that the index itself does not use.
    pub fn spare_bits_of(&mut self, keys: &Batch) -> Vec<u32> {
        let keys = self.table.normalize(keys);
        self.table.hash(&keys).into_iter().map(table::spare_bits).collect()
    }

    /// The same bits, for each group.
    pub fn spare_bits(&self) -> &[u32] {
        self.table.spare_bits()
    }

    /// The keys of the given groups, as they were first met.
    pub fn keys(&self, groups: &[u32]) -> Vec<Vector> {
        self.table.keys(groups)
    }
}
