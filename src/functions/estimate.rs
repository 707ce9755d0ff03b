//! `ao.estimate()`: what a heap table would take as an AO table.

use std::ffi::CString;

use pgrx::PgSqlErrorCode::ERRCODE_INVALID_PARAMETER_VALUE;
use pgrx::pg_sys::Oid;
use pgrx::prelude::{TableIterator, name, pg_extern};

use crate::pg::access::with_heap_table;
use crate::pg::options::orientation_of;
use crate::pg::{Error, Snapshot};
use crate::storage;

#[pg_extern(sql = false)]
fn estimate(
    table: Oid,
    method: &[u8],
) -> TableIterator<
    'static,
    (name!(rows, i64), name!(heap_bytes, i64), name!(estimated_bytes, i64), name!(index_bytes, i64)),
> {
    let orientation = CString::new(method).ok().and_then(|name| orientation_of(&name)).unwrap_or_else(|| {
        let message = format!("\"{}\" is not an append-optimized access method", String::from_utf8_lossy(method));
        Error::new(ERRCODE_INVALID_PARAMETER_VALUE, message).hint("Use ao_column or ao_row.").raise()
    });
    TableIterator::once(with_heap_table(table, |heap| {
        heap.require_readable();
        let [heap_bytes, index_bytes] = heap.sizes();
        let forecast = Snapshot::with_fresh(|snapshot| storage::forecast(heap, heap_bytes, orientation, snapshot));
        (forecast.rows as i64, heap_bytes as i64, forecast.bytes as i64, index_bytes as i64)
    }))
}
