//! Sets of rows within one range of the visimap.

use std::ops::Range;

use super::{Page, RowNumber};

/// As many rows as one page has bits for, in whole TID blocks.
pub const RANGE_ROWS: u64 = 64_000;
const WORDS: usize = RANGE_ROWS as usize / 64;

/// [`RANGE_ROWS`] row numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowRange(pub u32);

impl RowRange {
    #[inline]
    pub fn of(row: RowNumber) -> Self {
        Self((row.0 / RANGE_ROWS) as u32)
    }

    #[inline]
    pub fn rows(self) -> Range<RowNumber> {
        let start = RowNumber(u64::from(self.0) * RANGE_ROWS);
        start..start.plus(RANGE_ROWS)
    }

    /// Cuts `rows` at the edges of ranges.
    #[inline]
    pub fn split(rows: Range<RowNumber>) -> impl Iterator<Item = (Self, Range<RowNumber>)> {
        let Range { mut start, end } = rows;
        std::iter::from_fn(move || {
            (start < end).then(|| {
                let range = Self::of(start);
                let first = std::mem::replace(&mut start, end.min(range.rows().end));
                (range, first..start)
            })
        })
    }
}

#[inline]
pub(super) fn offset(row: RowNumber) -> usize {
    (row.0 % RANGE_ROWS) as usize
}

/// One bit for each row of a range. Every row that is passed in must lie in that range.
#[derive(Clone, PartialEq, Eq)]
pub struct RowBits(Box<[u64; WORDS]>);

impl Default for RowBits {
    fn default() -> Self {
        Self(bytemuck::zeroed_box())
    }
}

impl RowBits {
    pub fn read(page: Page<'_>) -> Self {
        let mut bits = Self::default();
        bytemuck::cast_slice_mut(bits.0.as_mut_slice()).copy_from_slice(&page.payload()[..WORDS * 8]);
        bits
    }

    #[inline]
    pub fn page_contains(page: Page<'_>, row: RowNumber) -> bool {
        page.payload()[offset(row) / 8] >> (offset(row) % 8) & 1 == 1
    }

    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self.0.as_slice())
    }

    #[inline]
    pub fn contains(&self, row: RowNumber) -> bool {
        self.0[offset(row) / 64] >> (offset(row) % 64) & 1 == 1
    }

    #[inline]
    pub fn insert(&mut self, row: RowNumber) {
        self.0[offset(row) / 64] |= 1 << (offset(row) % 64);
    }

    /// The words that hold `rows`, each with a mask of them.
    #[inline]
    fn words(rows: Range<RowNumber>) -> impl Iterator<Item = (usize, u64)> {
        let start = offset(rows.start);
        let end = start + (rows.end.0 - rows.start.0) as usize;
        (start / 64..end.div_ceil(64)).map(move |word| {
            let below = |edge: usize| 1u64.unbounded_shl(edge.saturating_sub(word * 64) as u32).wrapping_sub(1);
            (word, below(end) & !below(start))
        })
    }

    pub fn insert_all(&mut self, rows: Range<RowNumber>) {
        Self::words(rows).for_each(|(word, mask)| self.0[word] |= mask);
    }

    pub fn count(&self, rows: Range<RowNumber>) -> u32 {
        Self::words(rows).map(|(word, mask)| (self.0[word] & mask).count_ones()).sum()
    }

    /// Calls `each` with the distance from `rows.start` of each of those rows that is in the set.
    #[inline]
    pub fn for_each_in(&self, rows: Range<RowNumber>, mut each: impl FnMut(u32)) {
        let start = offset(rows.start);
        for (word, mask) in Self::words(rows) {
            let mut bits = self.0[word] & mask;
            while bits != 0 {
                each((word * 64 + bits.trailing_zeros() as usize - start) as u32);
                bits &= bits - 1;
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| *word == 0)
    }

    /// Sets each word to `operation` of it and the other's.
    pub fn combine(&mut self, other: &Self, operation: impl Fn(u64, u64) -> u64) {
        self.0.iter_mut().zip(other.0.iter()).for_each(|(ours, theirs)| *ours = operation(*ours, *theirs));
    }
}
