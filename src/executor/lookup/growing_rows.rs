//! An index that can be searched between any two of its rows' arrivals, and gives a hash's rows in the order they came in.

use ao_vector::{Batch, BatchBuffer};

use super::sorted_rows::{Search, SortedRows};

/// The latest rows are searched one by one, until there are so many or they are so large.
const RECENT_ROWS: usize = 256;
const RECENT_BYTES: usize = 1 << 20;

pub(super) struct GrowingRows {
    /// Stays empty. The parts are made like it.
    model: SortedRows,
    /// With their numbers of rows. Each has more than the later ones together, so there are few.
    parts: Vec<(SortedRows, usize)>,
    recent: Vec<(i64, Batch)>,
    recent_bytes: usize,
    spilled_bytes: u64,
}

pub(super) struct Position {
    hash: i64,
    /// Counts the parts, and then the recent rows.
    next: usize,
    search: Option<Search>,
}

impl Position {
    pub fn first(hash: i64) -> Self {
        Self { hash, next: 0, search: None }
    }

    pub fn hash(&self) -> i64 {
        self.hash
    }
}

impl GrowingRows {
    pub fn new(model: SortedRows) -> Self {
        Self { model, parts: Vec::new(), recent: Vec::new(), recent_bytes: 0, spilled_bytes: 0 }
    }

    /// No position may be used afterwards.
    pub fn push(&mut self, hash: i64, row: Batch) {
        self.recent_bytes += BatchBuffer::bytes_of(&row);
        self.recent.push((hash, row));
        if self.recent.len() < RECENT_ROWS && self.recent_bytes < RECENT_BYTES {
            return;
        }
        let (mut kept, mut rows) = (self.parts.len(), self.recent.len());
        while let Some((_, earlier)) = self.parts[..kept].last().filter(|(_, earlier)| *earlier <= rows) {
            (kept, rows) = (kept - 1, rows + earlier);
        }
        let (mut merged, mut latest) = (self.model.empty_like(), BatchBuffer::default());
        self.parts.drain(kept..).for_each(|(part, _)| merged.absorb(part));
        let hashes = self.recent.iter().map(|&(hash, _)| hash).collect();
        self.recent.drain(..).for_each(|(_, row)| latest.push(row));
        merged.push(SortedRows::keyed(hashes, None, latest.take_all()));
        merged.complete();
        self.spilled_bytes += merged.take_spilled_bytes();
        self.parts.push((merged, rows));
        self.recent_bytes = 0;
    }

    /// The next rows of the position's hash, which may be none. `None` at the end.
    pub fn next(&mut self, position: &mut Position) -> Option<Batch> {
        while let Some((part, _)) = self.parts.get_mut(position.next) {
            let search = position.search.get_or_insert_with(|| part.search(position.hash, Default::default()));
            if let Some(rows) = part.next(search) {
                return Some(rows);
            }
            (position.next, position.search) = (position.next + 1, None);
        }
        let mut recent = self.recent.iter().enumerate().skip(position.next - self.parts.len());
        let (number, (_, row)) = recent.find(|(_, (hash, _))| *hash == position.hash)?;
        position.next = self.parts.len() + number + 1;
        Some(row.clone())
    }

    pub fn take_spilled_bytes(&mut self) -> u64 {
        std::mem::take(&mut self.spilled_bytes)
    }

    /// Forgets its rows and removes its files.
    pub fn clear(&mut self) {
        self.parts.drain(..).for_each(|(mut part, _)| part.clear());
        (self.recent, self.recent_bytes) = Default::default();
    }
}
