//! Merges what several searches find, so that each row comes once, and in the table's order.

use ao_vector::{Batch, BatchBuffer, Scalar};

use super::sorted_rows::{Limits, Search, SortedRows, page_from};

/// Each search holds a page. For more values than this, a scan is used.
pub(super) const MOST_SEARCHES: usize = 1024;

/// The rows' last column numbers them, and each search finds them in that order.
pub(super) struct Merge {
    /// Each with the rows that it has found and that are not yet merged.
    searches: Vec<(Search, Batch)>,
    last_number: i64,
    merged: Batch,
    given: usize,
}

fn number(rows: &Batch, row: usize) -> i64 {
    match rows.columns.last().map(|numbers| numbers.get(row)) {
        Some(Scalar::Int(number)) => number,
        _ => unreachable!("the rows are numbered"),
    }
}

impl Merge {
    pub fn new(index: &SortedRows, hashes: Vec<i64>) -> Self {
        let searches = hashes.into_iter().map(|hash| (index.search(hash, Limits::default()), Batch::default()));
        Self { searches: searches.collect(), last_number: -1, merged: Batch::default(), given: 0 }
    }

    pub fn next(&mut self, index: &mut SortedRows) -> Option<Batch> {
        if self.given == self.merged.len {
            (self.merged, self.given) = (self.merge_some(index)?, 0);
        }
        let rows = page_from(&self.merged, self.given);
        self.given += rows.len;
        Some(rows)
    }

    fn merge_some(&mut self, index: &mut SortedRows) -> Option<Batch> {
        self.searches.retain_mut(|(search, rows)| {
            while rows.len == 0 {
                let Some(next) = index.next(search) else { return false };
                *rows = next;
            }
            true
        });
        self.searches.first()?;
        let unfinished = self.searches.iter().filter(|(search, _)| !index.is_finished(search));
        let bound = unfinished.map(|(_, rows)| number(rows, rows.len - 1)).min().unwrap_or(i64::MAX);
        let mut parts = BatchBuffer::default();
        for (_, rows) in self.searches.iter_mut().filter(|(_, rows)| number(rows, 0) <= bound) {
            let count = (0..rows.len).take_while(|&row| number(rows, row) <= bound).count();
            let rest = if count < rows.len { rows.slice(count..rows.len) } else { Batch::default() };
            let whole = std::mem::replace(rows, rest);
            parts.push(if count < whole.len { whole.slice(0..count) } else { whole });
        }
        let mut all = parts.take_all();
        let mut order: Vec<_> = (0..all.len).map(|row| (number(&all, row), row as u32)).collect();
        order.sort_unstable();
        let is_new = |&(number, _): &(i64, u32)| std::mem::replace(&mut self.last_number, number) < number;
        let rows: Vec<_> = order.into_iter().filter(is_new).map(|(_, row)| row).collect();
        all.columns.pop();
        Some(all.take(&rows))
    }
}
