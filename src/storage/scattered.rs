//! What a scan keeps of a segment file whose rows do not lie in the order of their numbers.
//!
//! Any batch of such a file has rows from all over it, so the visimap is read for the whole file at once.

use std::ops::Range;

use ao_format::SegmentReader;
use ao_format::table::{Mark, RowNumber, RowSet};
use ao_vector::BATCH_ROWS;

use super::Table;
use super::segments::SegmentCursor;

/// The rows that the snapshot sees as gone.
enum Gone {
    /// Their positions, in order.
    Few(Vec<u32>),
    /// A flag for each rank. Decoding a batch's ranks then costs less than finding all those positions.
    Many(Vec<bool>),
}

impl Gone {
    fn new(cursor: &mut SegmentCursor, ranks: Vec<u32>) -> Self {
        let rows = cursor.file().rows;
        if ranks.len() as u32 <= rows / SegmentReader::POSITION_COST / 8 {
            return Self::Few(positions_of(cursor, ranks));
        }
        let mut flags = vec![false; rows as usize];
        ranks.into_iter().for_each(|rank| flags[rank as usize] = true);
        Self::Many(flags)
    }
}

#[derive(Default)]
pub struct Scattered {
    /// The first of some positions, and their row numbers.
    numbers: Option<(u32, Vec<RowNumber>)>,
    gone: Option<Gone>,
    /// In order.
    marks: Option<Vec<(RowNumber, Mark)>>,
}

/// In order.
pub fn positions_of(cursor: &mut SegmentCursor, ranks: impl IntoIterator<Item = u32>) -> Vec<u32> {
    let mut positions: Vec<_> = ranks.into_iter().map(|rank| cursor.position(rank)).collect();
    positions.sort_unstable();
    positions
}

/// Those of some ascending positions that lie in `range`.
pub fn within(positions: &[u32], range: Range<u32>) -> &[u32] {
    let [start, end] = [range.start, range.end].map(|edge| positions.partition_point(|&position| position < edge));
    &positions[start..end]
}

impl Scattered {
    #[inline]
    pub fn row_number(&mut self, cursor: &mut SegmentCursor, position: u32) -> RowNumber {
        let start = position - position % BATCH_ROWS as u32;
        self.numbers.take_if(|(first, _)| *first != start);
        let positions = start..cursor.file().rows.min(start + BATCH_ROWS as u32);
        self.numbers.get_or_insert_with(|| (start, cursor.row_numbers(positions))).1[(position - start) as usize]
    }

    /// Calls `each` with those of `positions` whose rows are gone. `find` lists the ranks of all such rows, once.
    pub fn for_each_gone(
        &mut self,
        cursor: &mut SegmentCursor,
        positions: Range<u32>,
        find: impl FnOnce(&RowSet) -> Vec<u32>,
        mut each: impl FnMut(u32),
    ) {
        let gone = self.gone.get_or_insert_with(|| {
            let ranks = find(cursor.row_set());
            Gone::new(cursor, ranks)
        });
        match gone {
            Gone::Few(gone) => within(gone, positions).iter().copied().for_each(each),
            Gone::Many(flags) => {
                let rows = cursor.ranks(positions.clone()).into_iter().zip(positions);
                rows.filter(|&(rank, _)| flags[rank as usize]).for_each(|(_, position)| each(position));
            }
        }
    }

    pub fn mark(&mut self, table: &Table, cursor: &SegmentCursor, row: RowNumber) -> Option<Mark> {
        let marks = self.marks.get_or_insert_with(|| {
            let (rows, mut marks) = (cursor.row_set(), Vec::new());
            table.for_each_mark(rows.span(), |row, mark| marks.extend(rows.position_of(row).map(|_| (row, mark))));
            marks.sort_unstable_by_key(|(row, _)| *row);
            marks
        });
        marks.binary_search_by_key(&row, |(marked, _)| *marked).ok().map(|index| marks[index].1)
    }
}
