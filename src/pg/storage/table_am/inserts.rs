//! The callbacks that add rows.

use std::ffi::c_int;

use pgrx::pg_sys::{self, BulkInsertStateData, TupleTableSlot};

use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::pg::{guard, import};

#[derive(Clone, Copy)]
pub struct InsertOptions {
    pub command: u32,
    /// As by `COPY FREEZE`.
    pub is_frozen: bool,
    /// The caller will call [`Inserts::finish_bulk`].
    pub is_bulk: bool,
}

impl InsertOptions {
    pub(in crate::pg) fn new(command: u32, flags: c_int, is_bulk: bool) -> Self {
        Self { command, is_frozen: flags as u32 & pg_sys::TABLE_INSERT_FROZEN != 0, is_bulk }
    }
}

pub trait Inserts {
    fn insert(relation: Relation, slots: &[Slot], options: InsertOptions);
    fn insert_speculatively(relation: Relation, slot: Slot, command: u32, token: u32);
    fn settle_speculation(relation: Relation, slot: Slot, keep: bool);
    fn finish_bulk(relation: Relation);
}

pub(super) fn register<I: Inserts>(routine: &mut pg_sys::TableAmRoutine) {
    routine.tuple_insert = Some(insert_one::<I>);
    routine.multi_insert = Some(insert_many::<I>);
    routine.tuple_insert_speculative = Some(insert_speculatively::<I>);
    routine.tuple_complete_speculative = Some(settle_speculation::<I>);
    routine.finish_bulk_insert = Some(finish_bulk::<I>);
}

unsafe extern "C-unwind" fn insert_one<I: Inserts>(
    relation: pg_sys::Relation,
    slot: *mut TupleTableSlot,
    command: u32,
    flags: c_int,
    bulk: *mut BulkInsertStateData,
) {
    // SAFETY: both are live for the call.
    let (relation, slot) = unsafe { (Relation::new(relation), Slot::new(slot)) };
    guard(|| I::insert(relation, &[slot], InsertOptions::new(command, flags, !bulk.is_null())));
}

unsafe extern "C-unwind" fn insert_many<I: Inserts>(
    relation: pg_sys::Relation,
    slots: *mut *mut TupleTableSlot,
    count: c_int,
    command: u32,
    flags: c_int,
    _: *mut BulkInsertStateData,
) {
    // SAFETY: the backend has one thread.
    let caller = unsafe { pg_sys::error_context_stack };
    guard(|| {
        // SAFETY: the relation is open, and there are `count` live slots.
        let (relation, slots): (_, Vec<_>) = unsafe {
            (Relation::new(relation), (0..count as usize).map(|index| Slot::new(*slots.add(index))).collect())
        };
        let options = InsertOptions::new(command, flags, true);
        I::insert(relation, &slots, options);
        // SAFETY: that was the stack when PostgreSQL called.
        unsafe { import::note_stored_rows(caller, options) };
    });
}

unsafe extern "C-unwind" fn insert_speculatively<I: Inserts>(
    relation: pg_sys::Relation,
    slot: *mut TupleTableSlot,
    command: u32,
    _flags: c_int,
    _: *mut BulkInsertStateData,
    token: u32,
) {
    // SAFETY: both are live for the call.
    guard(|| unsafe { I::insert_speculatively(Relation::new(relation), Slot::new(slot), command, token) });
}

unsafe extern "C-unwind" fn settle_speculation<I: Inserts>(
    relation: pg_sys::Relation,
    slot: *mut TupleTableSlot,
    _token: u32,
    keep: bool,
) {
    // SAFETY: both are live for the call.
    guard(|| unsafe { I::settle_speculation(Relation::new(relation), Slot::new(slot), keep) });
}

unsafe extern "C-unwind" fn finish_bulk<I: Inserts>(relation: pg_sys::Relation, _flags: c_int) {
    // SAFETY: the relation is open.
    guard(|| I::finish_bulk(unsafe { Relation::new(relation) }));
}
