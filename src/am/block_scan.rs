//! Bitmap scans and `TABLESAMPLE`, which go by TID blocks.

use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::pg::storage::table_am::{BlockScan, SampleMethod};
use crate::pg::storage::tid::{self, ROWS_PER_BLOCK};
use crate::pg::{Snapshot, check_for_interrupts};
use crate::storage::{self, Fetcher, RowNumber, Table};

pub struct BlockReader {
    fetcher: Fetcher,
    snapshot: Snapshot,
    /// No row from here on is visible to a sample.
    end: RowNumber,
    block: Option<u32>,
    /// Those of the bitmap's block that are still to come, the next one last.
    offsets: Vec<u16>,
}

impl BlockReader {
    fn fetch(&mut self, offset: u16, slot: Slot) -> bool {
        check_for_interrupts();
        let row = self.block.and_then(|block| tid::row(tid::new(block, offset)));
        let header = row.and_then(|row| self.fetcher.find_visible(row, self.snapshot).ok());
        header.map(|header| self.fetcher.store(header, slot)).is_some()
    }
}

impl BlockScan for BlockReader {
    fn for_bitmap(relation: Relation, snapshot: Snapshot) -> Self {
        Self { fetcher: Fetcher::new(relation), snapshot, end: RowNumber(0), block: None, offsets: Vec::new() }
    }

    fn for_sample(relation: Relation, snapshot: Snapshot) -> Self {
        relation.count_scan();
        let table = Table::open(relation);
        storage::record_table_read(&table, snapshot);
        Self { end: table.end_of_rows(), ..Self::for_bitmap(relation, snapshot) }
    }

    fn rescan(&mut self) {
        self.block = None;
        self.offsets.clear();
    }

    fn start_bitmap_block(&mut self, block: u32, offsets: Option<&[u16]>) {
        self.block = Some(block);
        self.offsets.clear();
        match offsets {
            Some(offsets) => self.offsets.extend(offsets.iter().rev()),
            None => self.offsets.extend((1..=ROWS_PER_BLOCK as u16).rev()),
        }
    }

    fn next_bitmap_row(&mut self, slot: Slot) -> bool {
        while let Some(offset) = self.offsets.pop() {
            if self.fetch(offset, slot) {
                self.fetcher.table.relation.count_fetched_row();
                return true;
            }
        }
        false
    }

    fn next_sample_block(&mut self, method: SampleMethod) -> bool {
        let blocks = self.end.0.div_ceil(ROWS_PER_BLOCK) as u32;
        let next = method.choose_block(blocks).unwrap_or_else(|| self.block.map_or(0, |block| block + 1));
        self.block = (next < blocks).then_some(next);
        self.block.is_some()
    }

    fn next_sample_row(&mut self, method: SampleMethod, slot: Slot) -> bool {
        let Some(block) = self.block else { return false };
        let last = (self.end.0 - u64::from(block) * ROWS_PER_BLOCK).min(ROWS_PER_BLOCK) as u16;
        while let Some(offset) = method.choose_offset(block, last) {
            if self.fetch(offset, slot) {
                self.fetcher.table.relation.count_scanned_rows(1);
                return true;
            }
        }
        slot.clear();
        false
    }
}
