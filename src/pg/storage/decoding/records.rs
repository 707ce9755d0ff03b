//! Heap's WAL records for inserts, updates and deletes.

use pgrx::pg_sys::RmgrIds;

use super::assembly::{MOST_BLOCK_DATA, write};
use super::tuple::{self, Tuple};
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::pg::sys;

/// What a multi-insert puts before each tuple: a byte of padding at most, and the tuple's length.
const MULTI_INSERT_OVERHEAD: usize = 3;

/// The first bytes of one of heap's record headers, which leave out its trailing padding.
fn leading_bytes<T>(header: &T, length: i32) -> &[u8] {
    assert!(length as usize <= size_of::<T>());
    // SAFETY: the bytes lie within the header, whose fields are integers with no gaps between them.
    unsafe { std::slice::from_raw_parts(std::ptr::from_ref(header).cast(), length as usize) }
}

fn write_insert(relation: Relation, tuple: &[u8], flags: u32) {
    let header = sys::xl_heap_insert { offnum: 1, flags: (sys::XLH_INSERT_CONTAINS_NEW_TUPLE | flags) as u8 };
    let main_data = [leading_bytes(&header, sys::HEAP_INSERT_BYTES)];
    write(relation, (RmgrIds::RM_HEAP_ID, sys::XLOG_HEAP_INSERT), &main_data, tuple);
}

/// Decoding joins the chunks that come right before a row to that row.
pub(super) fn log_chunk(toast_table: Relation, chunk: &[u8]) {
    write_insert(toast_table, chunk, sys::XLH_INSERT_ON_TOAST_RELATION);
}

/// The tuples of one multi-insert record.
#[derive(Default)]
struct Batch {
    tuples: u16,
    data: Vec<u8>,
}

impl Batch {
    fn push(&mut self, relation: Relation, tuple: &[u8]) {
        if self.data.len() + MULTI_INSERT_OVERHEAD + tuple.len() > MOST_BLOCK_DATA {
            self.flush(relation);
        }
        self.data.resize(self.data.len().next_multiple_of(2), 0);
        self.data.extend(((tuple.len() - tuple::HEADER_BYTES) as u16).to_ne_bytes());
        self.data.extend(tuple);
        self.tuples += 1;
    }

    fn flush(&mut self, relation: Relation) {
        if self.tuples == 0 {
            return;
        }
        let flags = sys::XLH_INSERT_CONTAINS_NEW_TUPLE | sys::XLH_INSERT_LAST_IN_MULTI;
        // The count, then an offset for each tuple, which `pg_waldump` prints.
        let numbers: Vec<u16> = std::iter::once(self.tuples).chain(1..=self.tuples).collect();
        let main_data = [&[flags as u8, 0], bytemuck::cast_slice(&numbers)];
        write(relation, (RmgrIds::RM_HEAP2_ID, sys::XLOG_HEAP2_MULTI_INSERT), &main_data, &self.data);
        self.data.clear();
        self.tuples = 0;
    }
}

pub fn log_inserts(relation: Relation, slots: impl ExactSizeIterator<Item = Slot>) {
    let (mut batch, are_many) = (Batch::default(), slots.len() > 1);
    for slot in slots {
        Tuple::with(relation, slot, |tuple| {
            if are_many && tuple.size() + MULTI_INSERT_OVERHEAD <= MOST_BLOCK_DATA {
                batch.push(relation, &tuple.whole());
            } else {
                batch.flush(relation);
                write_insert(relation, &tuple.for_block(), 0);
            }
        });
    }
    batch.flush(relation);
}

/// The old row's tuple, and the flag that says whether it is the whole row or its key.
fn old_row(relation: Relation, old: Option<Slot>, [whole, key]: [u32; 2]) -> (Vec<u8>, u32) {
    let flag = if relation.has_full_identity() { whole } else { key };
    old.map(|old| (Tuple::with(relation, old, Tuple::whole), flag)).unwrap_or_default()
}

/// `old` holds the columns of the replica identity, and NULL elsewhere.
pub fn log_update(relation: Relation, old: Option<Slot>, new: Slot) {
    let (old, flag) = old_row(relation, old, [sys::XLH_UPDATE_CONTAINS_OLD_TUPLE, sys::XLH_UPDATE_CONTAINS_OLD_KEY]);
    let new = Tuple::with(relation, new, Tuple::for_block);
    let flags = (sys::XLH_UPDATE_CONTAINS_NEW_TUPLE | flag) as u8;
    let header = sys::xl_heap_update { old_offnum: 1, new_offnum: 1, flags, ..Default::default() };
    let main_data = [leading_bytes(&header, sys::HEAP_UPDATE_BYTES), &old];
    write(relation, (RmgrIds::RM_HEAP_ID, sys::XLOG_HEAP_UPDATE), &main_data, &new);
}

/// `old` is as for [`log_update`].
pub fn log_delete(relation: Relation, old: Option<Slot>) {
    let (old, flag) = old_row(relation, old, [sys::XLH_DELETE_CONTAINS_OLD_TUPLE, sys::XLH_DELETE_CONTAINS_OLD_KEY]);
    let header = sys::xl_heap_delete { offnum: 1, flags: flag as u8, ..Default::default() };
    let main_data = [leading_bytes(&header, sys::HEAP_DELETE_BYTES), &old];
    write(relation, (RmgrIds::RM_HEAP_ID, sys::XLOG_HEAP_DELETE), &main_data, &[]);
}
