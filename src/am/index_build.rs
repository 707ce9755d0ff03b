//! Feeds a table's rows to an index that is being built or validated.

use std::ffi::c_void;
use std::ops::Range;

use pgrx::pg_sys::{self, IndexInfo, TableScanDesc};

use super::analyze::slice_start;
use super::cursor::Cursor;
use super::{callbacks, scan};
use crate::ddl;
use crate::parallel::Scan;
use crate::pg::index::{self, KeyMaker};
use crate::pg::relation::Relation;
use crate::pg::vacuum::report_progress;
use crate::pg::{Snapshot, View, xact};
use crate::storage::{Life, RowCensus, RowHeader, RowNumber, Table};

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

/// An index that samples the table asks for pages of its file. Page `b` of `n` stands for the `b`-th of `n` slices of
/// the row numbers.
fn rows_of_pages(table: Relation, pages: Range<u32>) -> Range<RowNumber> {
    let (rows, all_pages) = (Table::open(table).end_of_rows().0, table.page_count());
    let edge = |page| RowNumber(slice_start(page, all_pages, rows));
    edge(pages.start)..edge(pages.end)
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
        first_page: pg_sys::BlockNumber,
        pages: pg_sys::BlockNumber,
        callback: pg_sys::IndexBuildCallback,
        state: *mut c_void,
        given_scan: TableScanDesc,
    ) -> f64 {
        let (table, index) = (Relation::new(table), Relation::new(index));
        // BRIN takes the pages that it asks for to be the blocks of their rows' TIDs.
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
        if (first_page, pages) != (0, pg_sys::InvalidBlockNumber) {
            scan::cursor(scan).limits = Some(rows_of_pages(table, first_page..first_page.saturating_add(pages)));
        }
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
