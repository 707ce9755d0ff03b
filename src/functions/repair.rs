//! Functions for a table's owner: finding damage, and erasing deleted values.

use pgrx::pg_sys::{ItemPointerData, Oid};
use pgrx::prelude::{TableIterator, name, pg_extern};

use crate::pg::access::for_each_ao_table;
use crate::pg::storage::tid;
use crate::storage::{self, RowNumber};

#[pg_extern(sql = false)]
#[expect(clippy::type_complexity, reason = "pgrx reads the columns from the signature")]
fn verify(
    table: Oid,
) -> TableIterator<
    'static,
    (
        name!(table_name, Oid),
        name!(structure, &'static str),
        name!(page, i64),
        name!(first_ctid, Option<ItemPointerData>),
        name!(last_ctid, Option<ItemPointerData>),
        name!(problem, String),
    ),
> {
    let mut rows = Vec::new();
    for_each_ao_table(table, |relation| {
        relation.require_owner();
        storage::flush_table(relation);
        rows.extend(storage::verify(relation).into_iter().map(|finding| {
            let span = Some(finding.rows).filter(|rows| !rows.is_empty());
            let (first, last) = span.map(|rows| (tid::of(rows.start), tid::of(RowNumber(rows.end.0 - 1)))).unzip();
            (relation.oid(), finding.structure, finding.page.0.into(), first, last, finding.problem)
        }));
    });
    TableIterator::new(rows)
}

#[pg_extern(sql = false)]
fn purge(
    table: Oid,
) -> TableIterator<
    'static,
    (
        name!(table_name, Oid),
        name!(removed_rows, i64),
        name!(erased_pages, i64),
        name!(held_rows, i64),
        name!(held_pages, i64),
    ),
> {
    let mut rows = Vec::new();
    for_each_ao_table(table, |relation| {
        relation.require_owner();
        relation.lock_for_maintenance(c"ao.purge()");
        let purge = storage::purge(relation);
        let [removed, erased, held_rows, held_pages] =
            [purge.removed_rows, purge.erased_pages, purge.held_rows, purge.held_pages].map(|count| count as i64);
        rows.push((relation.oid(), removed, erased, held_rows, held_pages));
    });
    TableIterator::new(rows)
}
