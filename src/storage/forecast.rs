//! What a heap table would take as an AO table, found by encoding a sample of it.

use ao_format::table::{PAGE_BYTES, PAYLOAD_BYTES};
use ao_format::{Orientation, SegmentBuilder};

use super::{SEGMENT_ROWS, write_budget};
use crate::pg::storage::relation::Relation;
use crate::pg::{Snapshot, options};

/// About a whole segment file's rows, whose dictionaries pay off only at that size.
const SAMPLE_BYTES: u64 = 128 << 20;
/// The sample is of so many long runs, since encodings gain from what neighbouring rows have in common.
const RUNS: u64 = 32;

pub struct Forecast {
    pub rows: u64,
    pub bytes: u64,
}

/// `heap_bytes` includes the TOAST table.
pub fn forecast(heap: Relation, heap_bytes: u64, orientation: Orientation, snapshot: Snapshot) -> Forecast {
    let new_builder = || SegmentBuilder::new(orientation, options::column_specs(heap));
    let pages_of = |builder: SegmentBuilder| builder.finish().len().div_ceil(PAYLOAD_BYTES as u64);
    let heap_pages = u64::from(heap.page_count());
    let (mut builder, mut buffered_rows) = (new_builder(), 0);
    let (mut read_pages, mut rows, mut pages) = (0, 0, 0);
    for run in 0..RUNS {
        let [start, end] = [run, run + 1].map(|edge| heap_pages * edge / RUNS);
        let length = ((end - start) * SAMPLE_BYTES).div_ceil(heap_bytes.max(SAMPLE_BYTES));
        if length == 0 {
            continue;
        }
        read_pages += length;
        heap.scan_heap_pages(start as u32..(start + length) as u32, snapshot, |slot| {
            if buffered_rows == SEGMENT_ROWS || builder.memory() > write_budget() {
                pages += pages_of(std::mem::replace(&mut builder, new_builder()));
                buffered_rows = 0;
            }
            let mut values = slot.values();
            (0..values.columns()).for_each(|column| builder.push(column, values.get(column)));
            builder.end_row();
            (buffered_rows, rows) = (buffered_rows + 1, rows + 1);
        });
    }
    if rows == 0 {
        return Forecast { rows, bytes: 0 };
    }
    let scale = |amount: u64| amount * heap_pages / read_pages;
    // The metapage is the one more.
    Forecast { rows: scale(rows), bytes: (scale(pages + pages_of(builder)) + 1) * PAGE_BYTES as u64 }
}
