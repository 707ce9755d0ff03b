//! Callbacks that add rows.

use std::ffi::c_int;

use ao_format::table::Origin;
use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::{self, BulkInsertStateData, TupleTableSlot};

use super::callbacks;
use crate::pg::relation::Relation;
use crate::pg::slot::Slot;
use crate::pg::{Error, serializable, xact};
use crate::storage::{self, Route, RowHeader, RowNumber};

/// `COPY` hands over up to a thousand rows at a time. This many say that more are coming.
const BULK_ROWS: usize = 256;

/// Logical decoding passes over our WAL, so a subscriber would miss the change without a word.
#[inline]
pub fn refuse_if_published(relation: Relation, verb: &str, is_published: fn(pg_sys::PublicationActions) -> bool) {
    if is_published(relation.published_actions()) {
        let message =
            format!("cannot {verb} append-optimized table \"{}\", because a publication includes it", relation.name());
        Error::new(PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED, message)
            .detail("Changes to append-optimized tables cannot be decoded, so subscribers would miss them.")
            .hint("Take the table out of the publication, or change it to heap with ALTER TABLE ... SET ACCESS METHOD.")
            .raise();
    }
}

fn insert_all(relation: Relation, slots: &[Slot], origin: Origin, insert: impl Fn(Slot) -> RowNumber) {
    refuse_if_published(relation, "insert into", |actions| actions.pubinsert);
    for &slot in slots {
        let header = RowHeader { number: insert(slot), origin, mark: None };
        slot.identify(relation, header.number, header.system_columns());
    }
    serializable::check_write(relation, None);
    relation.count_inserts(slots.len());
}

fn insert(relation: Relation, slots: &[Slot], command: u32, options: c_int, is_bulk: bool) {
    let origin =
        Origin { frozen: options as u32 & pg_sys::TABLE_INSERT_FROZEN != 0, ..Origin::new(xact::current(), command) };
    let is_first_load = is_bulk && relation.has_new_files();
    let route = if is_first_load || origin.frozen || slots.len() >= BULK_ROWS { Route::Bulk } else { Route::Unknown };
    insert_all(relation, slots, origin, |slot| storage::insert(relation, origin, slot, route));
}

callbacks! {
    fn one(relation: pg_sys::Relation, slot: *mut TupleTableSlot, command: u32, options: c_int, bulk: *mut BulkInsertStateData) {
        insert(Relation::new(relation), &[Slot::new(slot)], command, options, !bulk.is_null());
    }

    fn many(
        relation: pg_sys::Relation,
        slots: *mut *mut TupleTableSlot,
        count: c_int,
        command: u32,
        options: c_int,
        _: *mut BulkInsertStateData,
    ) {
        let slots: Vec<_> = (0..count as usize).map(|index| Slot::new(*slots.add(index))).collect();
        insert(Relation::new(relation), &slots, command, options, true);
    }

    fn speculatively(
        relation: pg_sys::Relation,
        slot: *mut TupleTableSlot,
        command: u32,
        _: c_int,
        _: *mut BulkInsertStateData,
        speculative_token: u32,
    ) {
        let (relation, origin) = (Relation::new(relation), Origin { speculative_token, ..Origin::new(xact::current(), command) });
        insert_all(relation, &[Slot::new(slot)], origin, |slot| storage::insert_speculatively(relation, origin, slot));
    }

    fn settle(relation: pg_sys::Relation, slot: *mut TupleTableSlot, _: u32, keep: bool) {
        let relation = Relation::new(relation);
        storage::settle_speculation(relation, Slot::new(slot).row_number().expect("the slot's row was inserted"), keep);
        if !keep {
            relation.count_delete();
        }
    }

    /// `COPY` calls this whenever it sets a partition aside, so a partition's rows wait for the statement to end.
    fn finish(relation: pg_sys::Relation, _: c_int) {
        let relation = Relation::new(relation);
        if !relation.class().relispartition {
            storage::flush_table(relation);
        }
    }
}
