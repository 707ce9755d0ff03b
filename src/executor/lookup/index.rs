//! The rows that a lookup searches. While they fit in memory and few are sought, only those few are ever sorted.

use ao_vector::{BATCH_ROWS, Batch, BatchBuffer, Data};

use super::sorted_rows::SortedRows;

/// Chaining more would keep a cancel waiting.
const MOST_CHAINED_ROWS: usize = 1 << 25;
const ROWS_PER_CHAIN: usize = 8;
const END_OF_CHAIN: u32 = u32::MAX;
/// Sorting for one search has a fixed cost. With one search for so many rows, it adds up to a part of sorting them all.
const ROWS_PER_SEARCH: usize = 256;
/// A search that wants this fraction of the rows sorts them all.
const LARGEST_SHARE: usize = 8;

/// Rows in the order that they came in, linked by their hashes.
struct Chains {
    rows: Batch,
    firsts: Vec<u32>,
    nexts: Vec<u32>,
    searches: usize,
    rows_visited: usize,
}

fn hashes_of(rows: &Batch) -> &[i64] {
    match rows.columns.last().map(|hashes| &hashes.data) {
        Some(Data::Int(hashes)) => hashes,
        _ => unreachable!("the last column is the hash"),
    }
}

impl Chains {
    fn new(rows: Batch) -> Self {
        let mut firsts = vec![END_OF_CHAIN; (rows.len / ROWS_PER_CHAIN).next_power_of_two()];
        let (mut nexts, mask) = (vec![END_OF_CHAIN; rows.len], firsts.len() - 1);
        for (row, (&hash, next)) in hashes_of(&rows).iter().zip(&mut nexts).enumerate().rev() {
            *next = std::mem::replace(&mut firsts[hash as usize & mask], row as u32);
        }
        Self { rows, firsts, nexts, searches: 0, rows_visited: 0 }
    }

    /// The rows of each of these hashes in turn. `None` once sorting all rows is the better way.
    fn find(&mut self, sought: &[i64]) -> Option<Batch> {
        self.searches += 1;
        if self.searches * ROWS_PER_SEARCH > self.rows.len || self.rows_visited > 2 * self.rows.len {
            return None;
        }
        let (hashes, mut found) = (hashes_of(&self.rows), Vec::new());
        for &hash in sought {
            let mut row = self.firsts[hash as usize & (self.firsts.len() - 1)];
            while row != END_OF_CHAIN {
                found.extend((hashes[row as usize] == hash).then_some(row));
                if found.len() > self.rows.len / LARGEST_SHARE {
                    return None;
                }
                self.rows_visited += 1;
                row = self.nexts[row as usize];
            }
        }
        Some(if found.is_empty() { Batch::default() } else { self.rows.take(&found) })
    }
}

enum Stage {
    Collecting(BatchBuffer),
    Chained(Chains),
    /// Every row goes to the sorted ones.
    Sorting,
}

pub(super) struct Index {
    stage: Stage,
    memory: usize,
    /// While the rows are chained, only those of the last search.
    pub sorted: SortedRows,
}

impl Index {
    /// With no `memory`, it sorts all rows from the start.
    pub fn new(sorted: SortedRows, memory: usize) -> Self {
        Self { stage: Stage::Collecting(BatchBuffer::default()), memory, sorted }
    }

    /// Takes what [`SortedRows::keyed`] returns.
    pub fn push(&mut self, rows: Batch) {
        let Stage::Collecting(collected) = &mut self.stage else { return self.sorted.push(rows) };
        if rows.len > 0 {
            collected.push(rows);
        }
        if collected.bytes() > self.memory / 2 || collected.rows() > MOST_CHAINED_ROWS {
            std::mem::take(collected).into_batches().into_iter().for_each(|rows| self.sorted.push(rows));
            self.stage = Stage::Sorting;
        }
    }

    /// Follows the last row.
    pub fn complete(&mut self) {
        match &mut self.stage {
            Stage::Collecting(collected) if collected.rows() > 0 => {
                self.stage = Stage::Chained(Chains::new(collected.take_all()));
            }
            _ => self.sorted.complete(),
        }
    }

    pub fn is_complete(&self) -> bool {
        matches!(self.stage, Stage::Chained(_)) || self.sorted.is_complete()
    }

    pub fn is_empty(&self) -> bool {
        !matches!(self.stage, Stage::Chained(_)) && self.sorted.is_empty()
    }

    /// Brings the rows of these hashes, which must differ, among the sorted ones. That ends all earlier searches.
    pub fn prepare(&mut self, hashes: &[i64]) {
        let Stage::Chained(chains) = &mut self.stage else { return };
        let rows = chains.find(hashes).unwrap_or_else(|| std::mem::take(&mut chains.rows));
        if chains.rows.len == 0 {
            self.stage = Stage::Sorting;
        }
        self.sorted.clear();
        for start in (0..rows.len).step_by(BATCH_ROWS) {
            self.sorted.push(rows.slice(start..rows.len.min(start + BATCH_ROWS)));
        }
        drop(rows);
        self.sorted.complete();
    }

    /// Forgets its rows and removes its files.
    pub fn clear(&mut self) {
        self.stage = Stage::Collecting(BatchBuffer::default());
        self.sorted.clear();
    }
}
