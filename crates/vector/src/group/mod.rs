//! Gives each distinct key a number, counting from zero.
//!
//! A hash table holds the groups. Two shortcuts keep most rows away from it: neighbours with equal keys are looked up
//! once, and keys from a small domain index an array of the table's earlier answers.

mod column;
mod direct;
mod few;
mod runs;
mod table;

use std::ops::Range;

use self::direct::DirectMap;
pub use self::few::FewGroups;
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
    Few(FewGroups),
    /// Each group with the rows that belong to it. The ranges are in order, and none is empty.
    Runs(Vec<(u32, Range<usize>)>),
}

impl Groups {
    pub fn single(group: u32, rows: usize) -> Self {
        Self::Runs(vec![(group, 0..rows)])
    }

    /// For rows whose groups are all below `count`.
    fn among(groups: Vec<u32>, count: usize) -> Self {
        if FewGroups::suits(groups.len(), count) {
            Self::Few(FewGroups::new(groups, count))
        } else {
            Self::Each(groups)
        }
    }

    /// The group of each row, or else the runs. The other is empty.
    #[inline(always)]
    pub fn split(&self) -> (&[u32], &[(u32, Range<usize>)]) {
        match self {
            Self::Each(groups) => (groups, &[]),
            Self::Few(few) => (few.groups(), &[]),
            Self::Runs(runs) => (&[], runs),
        }
    }

    pub fn of_each_row(&self) -> Vec<u32> {
        let (each, runs) = self.split();
        let mut groups = each.to_vec();
        runs.iter().for_each(|(group, run)| groups.resize(run.end, *group));
        groups
    }

    /// The groups of the given rows, which ascend.
    pub fn take(&self, rows: &[u32]) -> Self {
        let taken = |groups: &[u32]| rows.iter().map(|&row| groups[row as usize]).collect();
        match self {
            Self::Each(groups) => Self::Each(taken(groups)),
            Self::Few(few) => Self::among(taken(few.groups()), few.count()),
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
        let (each, runs) = self.split();
        each.iter().enumerate().for_each(|(row, &group)| visit(group as usize, row));
        runs.iter().for_each(|(group, run)| run.clone().for_each(|row| visit(*group as usize, row)));
    }
}

/// The distinct keys met so far. With no key column there is at most one group.
pub struct GroupIndex {
    table: Table,
    runs: RunFinder,
    direct: DirectMap,
}

impl GroupIndex {
    /// The shortcuts take at most an eighth of `memory_limit`.
    pub fn new(columns: &[KeyColumn], memory_limit: usize) -> Self {
        Self { table: Table::new(columns), runs: RunFinder::default(), direct: DirectMap::new(memory_limit / 8) }
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What the groups take, without the shortcuts.
    pub fn memory(&self) -> usize {
        self.table.memory()
    }

    /// Forgets the groups and keeps their memory.
    pub fn clear(&mut self) {
        self.table.clear();
        self.direct.clear();
    }

    /// The group of each row, which is made if the key is new. `keys` is not empty.
    pub fn insert(&mut self, keys: &Batch) -> Groups {
        if keys.columns.is_empty() {
            self.add(keys);
            return Groups::single(0, keys.len);
        }
        let Some(starts) = self.find_runs(keys) else { return Groups::among(self.look_up(keys), self.len()) };
        let groups = self.look_up(&keys.take(&starts));
        if starts.len() * LONG_RUN > keys.len {
            return Groups::among(self.runs.spread(&groups), self.len());
        }
        let ends = starts[1..].iter().map(|&start| start as usize).chain([keys.len]);
        Groups::Runs(groups.into_iter().zip(starts.iter().zip(ends).map(|(&start, end)| start as usize..end)).collect())
    }

    /// As `insert`, where the rows' groups are of no interest.
    pub fn add(&mut self, keys: &Batch) {
        if keys.columns.is_empty() {
            if self.is_empty() {
                self.table.insert(&keys.slice(0..1));
            }
        } else if let Some(starts) = self.find_runs(keys) {
            self.look_up(&keys.take(&starts));
        } else {
            self.look_up(keys);
        }
    }

    /// As `insert`, for keys that seldom repeat within a batch.
    pub fn insert_scattered(&mut self, keys: &Batch) -> Groups {
        Groups::Each(self.table.insert(keys))
    }

    fn find_runs(&mut self, keys: &Batch) -> Option<Vec<u32>> {
        let worthwhile = if self.direct.is_effective() { keys.len / LONG_RUN } else { keys.len * 3 / 4 };
        self.runs.find(&self.table.compared(keys), worthwhile)
    }

    fn look_up(&mut self, keys: &Batch) -> Vec<u32> {
        let compared = self.table.compared(keys);
        self.direct
            .find(&compared, |rows| self.table.insert(&keys.take(rows)))
            .unwrap_or_else(|| self.table.insert(keys))
    }

    /// The group of each row, or [`NO_GROUP`].
    pub fn find(&mut self, keys: &Batch) -> Vec<u32> {
        self.table.find(keys)
    }

    /// For each row, bits of its key's hash that the index itself does not use.
    pub fn spare_bits_of(&mut self, keys: &Batch) -> Vec<u32> {
        self.table.hash(keys).1.into_iter().map(table::spare_bits).collect()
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
