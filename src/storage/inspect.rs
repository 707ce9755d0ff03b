//! What a table's directory and footers say of it.

use std::rc::Rc;

use ao_format::ColumnReport;
use ao_format::table::{Entry, Inserters, RowNumber};

use super::estimate::{HARMLESS_TAIL_ROWS, SMALL_SEGMENT_WEIGHT, estimate};
use super::segments::SegmentCursor;
use super::vacuum::{TINY_ROWS, dead_rows_in, is_small};
use super::visibility::changer;
use super::{COMPACTION_THRESHOLD, Table};
use crate::pg::storage::xact::{self, Status};
use crate::pg::{check_for_interrupts, options};

/// One segment file.
pub struct FileReport {
    pub entry: Rc<Entry>,
    pub state: &'static str,
    /// By transactions that have committed.
    pub deleted_rows: u64,
}

impl Table {
    /// Calls `each` with the rows whose deletion has committed, but has not been folded by `VACUUM`.
    fn for_each_deleted(&self, mut each: impl FnMut(RowNumber)) {
        self.for_each_mark(RowNumber(0)..RowNumber(u64::MAX), |row, mark| {
            if changer(mark).is_some_and(|xid| xact::status(xid) == Status::Committed) {
                each(row);
            }
        });
    }

    /// The stored rows that were deleted, or whose segment file was aborted.
    pub fn deleted_rows(&self) -> u64 {
        let mut rows = 0;
        self.for_each_deleted(|_| rows += 1);
        let of_entry = |entry: &Rc<Entry>| match entry.segment() {
            Some(file) if state(entry) == "aborted" => file.rows.into(),
            _ => dead_rows_in(self, entry),
        };
        rows + self.stored_at(self.meta().clock).iter().map(of_entry).sum::<u64>()
    }

    /// Whether a long tail, many tiny segment files or many deleted rows slow its scans down.
    pub fn needs_vacuum(&self) -> bool {
        let is_tiny = |entry: &&Rc<Entry>| {
            entry.segment().is_some_and(|file| u64::from(file.rows) < TINY_ROWS && is_small(entry, file.rows.into()))
        };
        let (estimate, tiny_files) = (estimate(self.relation), self.directory().segments().filter(is_tiny).count());
        estimate.tail_rows + tiny_files as u64 * u64::from(SMALL_SEGMENT_WEIGHT) > HARMLESS_TAIL_ROWS
            || self.deleted_rows() * 100 > estimate.stored_rows * COMPACTION_THRESHOLD.get() as u64
    }

    /// The share of the stored rows that are in segment files sorted by the table's key, if it has a key and rows.
    pub fn sorted_share(&self) -> Option<f64> {
        let key = Some(options::sort_key(self.relation)).filter(|key| !key.is_empty())?;
        let entries: Vec<_> = self.directory().segments().cloned().collect();
        let is_sorted = |entry: &&Rc<Entry>| {
            check_for_interrupts();
            SegmentCursor::open(self, entry, true).footer(|segment, source| segment.is_sorted_by(source, &key))
        };
        let sorted: u64 =
            entries.iter().filter(is_sorted).filter_map(|entry| entry.segment()).map(|file| u64::from(file.rows)).sum();
        let stored = estimate(self.relation).stored_rows;
        (stored > 0).then(|| sorted as f64 / stored.max(sorted) as f64)
    }

    pub fn segment_file_count(&self) -> usize {
        self.directory().segments().count()
    }

    /// By first row, retired ones included.
    pub fn segment_files(&self) -> Vec<FileReport> {
        let mut deleted = Vec::new();
        self.for_each_deleted(|row| deleted.push(row));
        deleted.sort_unstable();
        let mut entries: Vec<_> =
            self.directory().entries().filter(|entry| entry.segment().is_some()).cloned().collect();
        entries.sort_by_key(|entry| entry.span().start);
        let report = |entry: Rc<Entry>| {
            check_for_interrupts();
            let span = entry.span();
            let near = &deleted
                [deleted.partition_point(|row| *row < span.start)..deleted.partition_point(|row| *row < span.end)];
            let cursor = (!near.is_empty()).then(|| SegmentCursor::open(self, &entry, true));
            let marked = cursor
                .map_or(0, |cursor| near.iter().filter(|row| cursor.row_set().position_of(**row).is_some()).count());
            FileReport { state: state(&entry), deleted_rows: marked as u64 + dead_rows_in(self, &entry), entry }
        };
        entries.into_iter().map(report).collect()
    }

    /// How each segment file that has the column stores it.
    pub fn column_reports(&self, column: usize) -> Vec<ColumnReport> {
        let entries: Vec<_> = self.directory().segments().filter(|entry| state(entry) != "aborted").cloned().collect();
        let cursors = entries
            .iter()
            .map(|entry| SegmentCursor::open(self, entry, true))
            .filter(|cursor| column < cursor.columns());
        cursors.map(|cursor| cursor.footer(|segment, source| segment.describe(source, column))).collect()
    }
}

fn state(entry: &Entry) -> &'static str {
    match entry.segment().map(|file| file.inserters) {
        _ if entry.retired.is_some() => "retired",
        Some(Inserters::One(origin)) if !origin.frozen => match xact::status(origin.xid) {
            Status::Ours | Status::Running => "in progress",
            Status::Committed => "committed",
            Status::Aborted => "aborted",
        },
        Some(Inserters::Many { unfrozen: Some(_) }) => "committed",
        _ => "frozen",
    }
}
