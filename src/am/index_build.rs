//! Feeds a table's rows to an index that is being built or validated.

use std::ops::Range;

use pgrx::pg_sys;

use super::analyze::slice_start;
use super::cursor::Cursor;
use crate::ddl;
use crate::parallel::Scan;
use crate::pg::View;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::pg::storage::table_am::{IndexBuild, IndexBuilds, Validation};
use crate::pg::storage::vacuum::report_progress;
use crate::pg::storage::xact;
use crate::storage::{Life, RowCensus, RowHeader, RowNumber, Table};

const ROWS_BETWEEN_REPORTS: u64 = 1 << 16;

/// Calls `each` with every row in the slot. Returns how many there were.
fn for_each_row(
    table: Relation,
    cursor: &mut Cursor,
    slot: Slot,
    reports_progress: bool,
    mut each: impl FnMut(RowHeader),
) -> u64 {
    let (pages, mut rows) = (f64::from(table.page_count()), 0);
    while let Some(header) = cursor.next(true, slot) {
        if reports_progress && rows % ROWS_BETWEEN_REPORTS == 0 {
            report_progress(pg_sys::PROGRESS_SCAN_BLOCKS_TOTAL, pages as u64);
            report_progress(pg_sys::PROGRESS_SCAN_BLOCKS_DONE, (pages * cursor.progress()) as u64);
        }
        rows += 1;
        each(header);
    }
    rows
}

/// An index that samples the table asks for pages of its file. Page `b` of `n` stands for the `b`-th of `n` slices of
/// the row numbers.
fn rows_of_pages(table: Relation, pages: Range<u32>) -> Range<RowNumber> {
    let (rows, all_pages) = (Table::open(table).end_of_rows().0, table.page_count());
    let edge = |page| RowNumber(slice_start(page, all_pages, rows));
    edge(pages.start)..edge(pages.end)
}

pub struct AoIndexBuilds;

impl IndexBuilds for AoIndexBuilds {
    type Scan = Cursor;

    fn check_index(table: Relation, index: Relation) {
        // BRIN takes the pages that it asks for to be the blocks of their rows' TIDs.
        if index.is_brin() {
            ddl::refuse_brin(&table.name());
        }
    }

    fn build(build: &mut IndexBuild, cursor: &mut Cursor) -> f64 {
        let table = build.table;
        if let Some(pages) = build.pages.clone() {
            cursor.limits = Some(rows_of_pages(table, pages));
        }
        // Without a snapshot, rows that old snapshots may see are indexed too, but are not checked for uniqueness.
        let horizon = (build.snapshot.view() == View::Any).then(|| xact::horizon(table));
        let mut live_rows = 0.0;
        for_each_row(table, cursor, build.slot(), build.reports_progress, |header| {
            let life = horizon.filter(|_| header.mark.is_some()).map_or(Life::Live, |horizon| header.life(horizon));
            if life != Life::Dead {
                live_rows += f64::from(life != Life::Departed);
                build.add(header.number, life != Life::Departed);
            }
        });
        live_rows
    }

    fn validate(validation: &mut Validation) -> u64 {
        let table = validation.table;
        // Segment files may interleave, so the scan is not in the order of the sorted entries.
        let mut indexed = RowCensus::default();
        validation.indexed_rows().for_each(|row| indexed.insert(row));
        let mut cursor = Cursor::new(table, Scan::new(table, validation.snapshot, None), false);
        for_each_row(table, &mut cursor, validation.slot(), true, |header| {
            if !indexed.contains(header.number) {
                validation.add(header.number);
            }
        })
    }
}
