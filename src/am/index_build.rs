//! Feeds a table's rows to an index that is being built or validated.

use std::ffi::c_void;

use pgrx::pg_sys::{self, IndexInfo, TableScanDesc};

use super::cursor::Cursor;
use super::{callbacks, scan};
use crate::ddl;
use crate::parallel::Scan;
use crate::pg::index::{self, KeyMaker};
use crate::pg::relation::Relation;
use crate::pg::vacuum::report_progress;
use crate::pg::{Snapshot, View, xact};
use crate::storage::{Life, RowCensus, RowHeader};

const ROWS_BETWEEN_REPORTS: u64 = 1 << 16;

/// Calls `each` with every row in the key maker's slot. Returns how many there were.
fn for_each_row(
    table: Relation,
    cursor: &mut Cursor,
    mut keys: KeyMaker,
    reports_progress: bool,
    mut each: impl FnMut(&mut KeyMaker, RowHeader),
) -> u64 {
    let (pages, mut rows) = (f64::from(table.page_count()), 0);
    while let Some(header) = cursor.next(true, keys.slot) {
        if reports_progress && rows % ROWS_BETWEEN_REPORTS == 0 {
            report_progress(pg_sys::PROGRESS_SCAN_BLOCKS_TOTAL, pages as u64);
            report_progress(pg_sys::PROGRESS_SCAN_BLOCKS_DONE, (pages * cursor.progress()) as u64);
        }
        rows += 1;
        each(&mut keys, header);
    }
    keys.finish();
    rows
}

callbacks! {
    /// Returns the number of live rows.
    fn build(
        table: pg_sys::Relation,
        index: pg_sys::Relation,
        info: *mut IndexInfo,
        _: bool,
        _: bool,
        reports_progress: bool,
        _: pg_sys::BlockNumber,
        _: pg_sys::BlockNumber,
        callback: pg_sys::IndexBuildCallback,
        state: *mut c_void,
        given_scan: TableScanDesc,
    ) -> f64 {
        let (table, index) = (Relation::new(table), Relation::new(index));
        // Only BRIN asks for ranges of blocks.
        if index.is_brin() {
            ddl::refuse_brin(&table.name());
        }
        let scan = if given_scan.is_null() {
            let (snapshot, temporary) = match (*info).ii_Concurrent {
                true => (pg_sys::RegisterSnapshot(pg_sys::GetTransactionSnapshot()), pg_sys::ScanOptions::SO_TEMP_SNAPSHOT),
                false => (Snapshot::any().raw(), 0),
            };
            let (flags, none) = (pg_sys::ScanOptions::SO_TYPE_SEQSCAN | temporary, std::ptr::null_mut::<c_void>());
            pg_sys::ffi::pg_guard_ffi_boundary(|| scan::begin(table.raw(), snapshot, 0, none.cast(), none.cast(), flags))
        } else {
            given_scan
        };
        // Without a snapshot, rows that old snapshots may see are indexed too, but are not checked for uniqueness.
        let horizon = (Snapshot::new((*scan).rs_snapshot).view() == View::Any).then(|| xact::horizon(table));
        let mut live_rows = 0.0;
        for_each_row(table, scan::cursor(scan), KeyMaker::new(table, index, info), reports_progress, |keys, header| {
            let life = horizon.filter(|_| header.mark.is_some()).map_or(Life::Live, |horizon| header.life(horizon));
            if life != Life::Dead {
                live_rows += f64::from(life != Life::Departed);
                keys.pass_to(callback, state, header.number, life != Life::Departed);
            }
        });
        pg_sys::table_endscan(scan);
        live_rows
    }

    /// Adds the rows that a concurrent build missed.
    fn validate(
        table: pg_sys::Relation,
        index: pg_sys::Relation,
        info: *mut IndexInfo,
        snapshot: pg_sys::Snapshot,
        state: *mut pg_sys::ValidateIndexState,
    ) {
        let (table, index) = (Relation::new(table), Relation::new(index));
        // Segment files may interleave, so the scan is not in the order of the sorted entries.
        let mut indexed = RowCensus::default();
        index::indexed_rows((*state).tuplesort).for_each(|row| indexed.insert(row));
        let mut cursor = Cursor::new(table, Scan::new(table, Snapshot::new(snapshot), None), false);
        let rows = for_each_row(table, &mut cursor, KeyMaker::new(table, index, info), true, |keys, header| {
            (*state).tups_inserted += f64::from(!indexed.contains(header.number) && keys.insert(header.number));
        });
        (*state).htups += rows as f64;
    }
}
