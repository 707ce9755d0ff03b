//! Functions that describe a table's storage.

use ao_format::table::PAGE_BYTES;
use pgrx::pg_sys::Oid;
use pgrx::prelude::{TableIterator, name, pg_extern};

use crate::parallel::Scan;
use crate::pg::Snapshot;
use crate::pg::access::{for_each_ao_table, with_ao_table, with_table_at_once};
use crate::pg::attempt::catch_damage;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::tid;
use crate::storage::{self, RowNumber, Table};

/// What has been buffered by this transaction is shown too.
fn open_readable(relation: Relation) -> Table {
    relation.require_readable();
    storage::flush_table(relation);
    Table::open(relation)
}

fn distinct<T: Ord>(values: impl Iterator<Item = T>) -> Vec<T> {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values.dedup();
    values
}

fn ratio(uncompressed_bytes: u64, stored_bytes: u64) -> Option<f64> {
    (stored_bytes > 0).then(|| (uncompressed_bytes as f64 / stored_bytes as f64 * 100.0).round() / 100.0)
}

/// `None` for a table that cannot be read, at once and by this user.
fn monitor<R>(table: Oid, body: impl FnOnce(Relation) -> R) -> Option<R> {
    with_table_at_once(table, |relation| {
        (relation.is_ao() && relation.is_within_reach() && relation.is_monitorable()).then(|| {
            storage::flush_table(relation);
            catch_damage(|| body(relation)).ok()
        })?
    })?
}

/// Behind the view `ao.tables`.
#[pg_extern(sql = false)]
#[expect(clippy::type_complexity, reason = "pgrx reads the columns from the signature")]
fn table_summary(
    table: Oid,
) -> TableIterator<
    'static,
    (
        name!(rows, i64),
        name!(deleted_rows, i64),
        name!(tail_rows, i64),
        name!(segment_files, i32),
        name!(file_bytes, i64),
        name!(live_bytes, i64),
        name!(uncompressed_bytes, i64),
        name!(compression_ratio, Option<f64>),
    ),
> {
    let summarize = |relation: Relation| {
        let table = Table::open(relation);
        let (estimate, deleted) = (storage::estimate(relation), table.deleted_rows());
        (
            estimate.stored_rows.saturating_sub(deleted) as i64,
            deleted as i64,
            estimate.tail_rows as i64,
            table.segment_file_count() as i32,
            i64::from(relation.page_count()) * PAGE_BYTES as i64,
            estimate.stored_bytes as i64,
            estimate.uncompressed_bytes as i64,
            ratio(estimate.uncompressed_bytes, estimate.stored_bytes),
        )
    };
    TableIterator::new(monitor(table, summarize))
}

/// Behind the view `ao.tables`.
#[pg_extern(sql = false)]
fn needs_vacuum(table: Oid) -> Option<bool> {
    monitor(table, |relation| Table::open(relation).needs_vacuum())
}

/// Behind the view `ao.tables`.
#[pg_extern(sql = false)]
fn sorted_share(table: Oid) -> Option<f64> {
    monitor(table, |relation| Table::open(relation).sorted_share())?.map(|share| (share * 1e4).floor() / 1e4)
}

#[pg_extern(sql = false)]
fn compression_ratio(table: Oid) -> Option<f64> {
    let (mut uncompressed_bytes, mut stored_bytes) = (0, 0);
    for_each_ao_table(table, |relation| {
        let estimate = storage::estimate(open_readable(relation).relation);
        uncompressed_bytes += estimate.uncompressed_bytes;
        stored_bytes += estimate.stored_bytes;
    });
    ratio(uncompressed_bytes, stored_bytes)
}

#[pg_extern(sql = false)]
#[expect(clippy::type_complexity, reason = "pgrx reads the columns from the signature")]
fn segment_files(
    table: Oid,
) -> TableIterator<
    'static,
    (
        name!(segment_file, i64),
        name!(state, &'static str),
        name!(rows, i64),
        name!(deleted_rows, i64),
        name!(first_ctid, pgrx::pg_sys::ItemPointerData),
        name!(last_ctid, pgrx::pg_sys::ItemPointerData),
        name!(first_page, i64),
        name!(stored_bytes, i64),
        name!(uncompressed_bytes, i64),
    ),
> {
    let reports = with_ao_table(table, |relation| open_readable(relation).segment_files());
    TableIterator::new(reports.into_iter().filter_map(|report| {
        let (entry, file) = (&report.entry, report.entry.segment()?);
        Some((
            entry.id.0 as i64,
            report.state,
            file.rows.into(),
            report.deleted_rows as i64,
            tid::of(file.span.start),
            tid::of(RowNumber(file.span.end.0 - 1)),
            entry.page().0.into(),
            (entry.page_count() * PAGE_BYTES as u64) as i64,
            file.raw_bytes as i64,
        ))
    }))
}

/// The columns that the user may read, over all segment files.
#[pg_extern(sql = false)]
#[expect(clippy::type_complexity, reason = "pgrx reads the columns from the signature")]
fn columns(
    table: Oid,
) -> TableIterator<
    'static,
    (
        name!(column_name, Vec<u8>),
        name!(encodings, Vec<&'static str>),
        name!(codecs, Vec<&'static str>),
        name!(blocks, i64),
        name!(stored_bytes, i64),
        name!(uncompressed_bytes, i64),
        name!(compression_ratio, Option<f64>),
    ),
> {
    TableIterator::new(with_ao_table(table, |relation| {
        let descriptor = relation.descriptor();
        let is_shown = |column: &usize| !descriptor.is_dropped(*column) && relation.is_column_readable(*column);
        let shown: Vec<_> = (0..descriptor.columns()).filter(is_shown).collect();
        if shown.is_empty() {
            relation.require_readable();
        }
        storage::flush_table(relation);
        let table = Table::open(relation);
        let describe = |column: usize| {
            let reports = table.column_reports(column);
            let stored_bytes = reports.iter().map(|report| report.stored_bytes).sum();
            let raw_bytes = reports.iter().map(|report| report.raw_bytes).sum();
            (
                descriptor.name(column),
                distinct(reports.iter().flat_map(|report| report.encodings.clone())),
                distinct(reports.iter().map(|report| report.codec)),
                reports.iter().map(|report| i64::from(report.blocks)).sum(),
                stored_bytes as i64,
                raw_bytes as i64,
                ratio(raw_bytes, stored_bytes),
            )
        };
        shown.into_iter().map(describe).collect::<Vec<_>>()
    }))
}

/// The chunks that a scan would claim now. A chunk of the tail has no segment file.
#[pg_extern(sql = false)]
fn chunks(
    table: Oid,
) -> TableIterator<
    'static,
    (name!(chunk, i32), name!(segment_file, Option<i64>), name!(first_row, i64), name!(rows, i64)),
> {
    TableIterator::new(with_ao_table(table, |relation| {
        let mut scan = Scan::uncounted(open_readable(relation).relation, Snapshot::any(), None);
        let count = scan.chunk_count() as usize;
        let describe = |index: usize| {
            let (rows, layout) = (scan.open_chunk(index).unwrap_or_default(), scan.layout());
            let entry = &layout.parts[layout.chunk(index).part].entries()[0];
            (index as i32, entry.segment().map(|_| entry.id.0 as i64), rows.start.into(), rows.len() as i64)
        };
        (0..count).map(describe).collect::<Vec<_>>()
    }))
}
