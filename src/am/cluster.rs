//! `VACUUM FULL` and `CLUSTER`.

use std::rc::Rc;

use ao_format::table::Xid;
use pgrx::pg_sys;

use super::cursor::Cursor;
use crate::executor::sort::order::RowOrder;
use crate::executor::sort::sorter::Sorter;
use crate::parallel::Scan;
use crate::pg::storage::index::{self, RowSort};
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::pg::storage::table_am::CopyCounts;
use crate::pg::storage::vacuum::{maintenance_memory, report_progress};
use crate::pg::{Snapshot, check_for_interrupts, options};
use crate::storage::{Fetcher, Rewrite};

fn report_phase(phase: u32) {
    report_progress(pg_sys::PROGRESS_CLUSTER_PHASE, phase.into());
}

fn report_written(rewrite: &Rewrite) {
    report_progress(pg_sys::PROGRESS_CLUSTER_HEAP_TUPLES_WRITTEN, rewrite.copied_rows());
}

/// In the order of the table's sort key, or else as the rows lie.
fn copy_in_batches(old: Relation, rewrite: &mut Rewrite) {
    report_phase(pg_sys::PROGRESS_CLUSTER_PHASE_SEQ_SCAN_HEAP);
    let (columns, pages): (Vec<_>, u64) = ((0..old.descriptor().columns()).collect(), old.page_count().into());
    report_progress(pg_sys::PROGRESS_CLUSTER_TOTAL_HEAP_BLKS, pages);
    let key = Some(options::sort_key(old)).filter(|key| !key.is_empty());
    let order = key.map(|key| Rc::new(RowOrder::of_stored(&key, &old.types())));
    let mut sorter = order.map(|order| Sorter::new(order, maintenance_memory()));
    let (mut scan, mut kept_rows) = (Scan::new(old, Snapshot::any(), None), 0);
    while let Some(mut rows) = scan.next_chunk() {
        while !rows.is_empty() {
            check_for_interrupts();
            let end = scan.part().batch_end(&columns, rows.clone());
            let batch = rewrite.read_batch(scan.part(), std::mem::replace(&mut rows.start, end)..end);
            kept_rows += batch.len as u64;
            match &mut sorter {
                _ if batch.len == 0 => {}
                Some(sorter) => sorter.push(batch),
                None => rewrite.copy_batch(batch),
            }
        }
        report_progress(
            pg_sys::PROGRESS_CLUSTER_HEAP_BLKS_SCANNED,
            pages * scan.chunks_passed() as u64 / u64::from(scan.chunk_count()),
        );
        report_progress(pg_sys::PROGRESS_CLUSTER_HEAP_TUPLES_SCANNED, kept_rows + rewrite.dead_rows);
        report_written(rewrite);
    }
    let Some(mut sorter) = sorter else { return };
    report_phase(pg_sys::PROGRESS_CLUSTER_PHASE_WRITE_NEW_HEAP);
    while let Some(batch) = sorter.next() {
        rewrite.copy_batch(batch);
        report_written(rewrite);
    }
    sorter.clear();
}

fn copy_sorted(old: Relation, index: Relation, slot: Slot, rewrite: &mut Rewrite) {
    report_phase(pg_sys::PROGRESS_CLUSTER_PHASE_SEQ_SCAN_HEAP);
    let (mut sort, mut scanned) = (RowSort::new(old, index), 0);
    let mut cursor = Cursor::new(old, Scan::new(old, Snapshot::any(), None), false);
    while let Some(header) = cursor.next(true, slot) {
        scanned += 1;
        report_progress(pg_sys::PROGRESS_CLUSTER_HEAP_TUPLES_SCANNED, scanned);
        if rewrite.keeps(header) {
            sort.put(slot, header.origin);
        }
    }
    report_phase(pg_sys::PROGRESS_CLUSTER_PHASE_SORT_TUPLES);
    sort.drain(slot, |number, origin| {
        if rewrite.copied_rows() == 0 {
            report_phase(pg_sys::PROGRESS_CLUSTER_PHASE_WRITE_NEW_HEAP);
        }
        rewrite.copy_row(number, origin, slot);
        report_written(rewrite);
    });
}

fn copy_by_index(old: Relation, index: Relation, slot: Slot, rewrite: &mut Rewrite) {
    report_phase(pg_sys::PROGRESS_CLUSTER_PHASE_INDEX_SCAN_HEAP);
    let mut fetcher = Fetcher::new(old);
    index::scan_in_order(old, index, slot, || {
        if let Some(header) =
            slot.row_number().and_then(|row| fetcher.find(row)).filter(|header| rewrite.keeps(*header))
        {
            rewrite.copy_row(header.number, header.origin, slot);
            report_written(rewrite);
        }
    });
}

pub fn copy(old: Relation, new: Relation, index: Option<Relation>, horizon: Xid) -> CopyCounts {
    let mut rewrite = Rewrite::new(old, new, horizon);
    old.with_slot(|slot| match index {
        None => copy_in_batches(old, &mut rewrite),
        // Decoding in batches and sorting beats fetching row by row, whatever the order is now.
        Some(index) if index.is_btree() => copy_sorted(old, index, slot, &mut rewrite),
        Some(index) => copy_by_index(old, index, slot, &mut rewrite),
    });
    let counts = CopyCounts {
        kept_rows: rewrite.copied_rows(),
        dead_rows: rewrite.dead_rows,
        departed_rows: rewrite.departed_rows,
    };
    rewrite.finish();
    counts
}
