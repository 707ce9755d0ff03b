//! Bitmap scans and `TABLESAMPLE`, which go by TID blocks.

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{SampleScanState, TableScanDesc, TupleTableSlot};

use super::callbacks;
use super::scan::{Descriptor, State};
use crate::pg::relation::Relation;
use crate::pg::slot::Slot;
use crate::pg::table_am::BlockScans;
use crate::pg::tid::{self, ROWS_PER_BLOCK};
use crate::pg::{Snapshot, check_for_interrupts};
use crate::storage::{self, Fetcher, RowNumber, Table};

pub struct BlockScan {
    fetcher: Fetcher,
    snapshot: Snapshot,
    /// No row from here on is visible to a sample.
    end: RowNumber,
    block: Option<u32>,
    /// Those of the bitmap's block that are still to come, the next one last.
    offsets: Vec<u16>,
}

impl BlockScan {
    pub fn for_bitmap(relation: Relation, snapshot: Snapshot) -> Self {
        Self { fetcher: Fetcher::new(relation), snapshot, end: RowNumber(0), block: None, offsets: Vec::new() }
    }

    pub fn for_sample(relation: Relation, snapshot: Snapshot) -> Self {
        relation.count_scan();
        let table = Table::open(relation);
        storage::record_table_read(&table, snapshot);
        Self { end: table.end_of_rows(), ..Self::for_bitmap(relation, snapshot) }
    }

    pub fn rewind(&mut self) {
        self.block = None;
        self.offsets.clear();
    }

    fn fetch(&mut self, offset: u16, slot: Slot) -> bool {
        check_for_interrupts();
        let row = self.block.and_then(|block| tid::row(tid::new(block, offset)));
        let header = row.and_then(|row| self.fetcher.find_visible(row, self.snapshot).ok());
        header.map(|header| self.fetcher.store(header, slot)).is_some()
    }
}

unsafe fn block_scan<'a>(scan: TableScanDesc) -> &'a mut BlockScan {
    // SAFETY: the callers pass a live scan of ours.
    let State::Blocks(blocks) = &mut unsafe { Descriptor::of(scan) }.state else { panic!("not a scan by blocks") };
    blocks
}

pub struct Blocks;

impl BlockScans for Blocks {
    unsafe fn start_bitmap_block(scan: TableScanDesc, block: u32, offsets: Option<&[u16]>) {
        // SAFETY: by the caller's promise.
        let scan = unsafe { block_scan(scan) };
        scan.block = Some(block);
        scan.offsets.clear();
        match offsets {
            Some(offsets) => scan.offsets.extend(offsets.iter().rev()),
            None => scan.offsets.extend((1..=ROWS_PER_BLOCK as u16).rev()),
        }
    }

    unsafe fn next_bitmap_row(scan: TableScanDesc, slot: Slot) -> bool {
        // SAFETY: by the caller's promise.
        let scan = unsafe { block_scan(scan) };
        while let Some(offset) = scan.offsets.pop() {
            if scan.fetch(offset, slot) {
                scan.fetcher.table.relation.count_fetched_row();
                return true;
            }
        }
        false
    }

    unsafe fn start_analyze_block(scan: TableScanDesc, block: u32) {
        // SAFETY: by the caller's promise.
        unsafe { super::analyze::sampler(scan) }.start_slice(block);
    }
}

callbacks! {
    fn next_sample_block(scan: TableScanDesc, sample: *mut SampleScanState) -> bool {
        let scan = block_scan(scan);
        let blocks = scan.end.0.div_ceil(ROWS_PER_BLOCK) as u32;
        let next = match (*(*sample).tsmroutine).NextSampleBlock {
            Some(choose) if blocks > 0 => pg_guard_ffi_boundary(|| choose(sample, blocks)),
            _ => scan.block.map_or(0, |block| block + 1),
        };
        scan.block = (next < blocks).then_some(next);
        scan.block.is_some()
    }

    fn next_sample_row(scan: TableScanDesc, sample: *mut SampleScanState, slot: *mut TupleTableSlot) -> bool {
        let (scan, slot) = (block_scan(scan), Slot::new(slot));
        let Some((block, choose)) = scan.block.zip((*(*sample).tsmroutine).NextSampleTuple) else { return false };
        let last = (scan.end.0 - u64::from(block) * ROWS_PER_BLOCK).min(ROWS_PER_BLOCK) as u16;
        loop {
            match pg_guard_ffi_boundary(|| choose(sample, block, last)) {
                0 => {
                    slot.clear();
                    return false;
                }
                offset if scan.fetch(offset, slot) => {
                    scan.fetcher.table.relation.count_scanned_rows(1);
                    return true;
                }
                _ => {}
            }
        }
    }
}
