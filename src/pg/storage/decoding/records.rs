//! Heap's WAL records, in a form whose replay changes no data.
//!
//! Each carries the image of an empty page as block 0 of the table's free space map, which an AO table never uses.
//! Replay restores the image and stops there. Decoding ignores the fork and the image, and finds the table by its file.

use pgrx::pg_sys::{self, RmgrIds};

use super::tuple::{self, Tuple};
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::pg::sys;

/// A record counts a block's data in 16 bits. PostgreSQL 15 does not check that, and would write a broken record.
pub(super) const MOST_BLOCK_DATA: usize = u16::MAX as usize;
/// What a multi-insert puts before each tuple: a byte of padding at most, and the tuple's length.
const MULTI_INSERT_OVERHEAD: usize = 3;

thread_local! {
    static EMPTY_PAGE: Box<[u64]> = {
        let mut page = vec![0; pg_sys::BLCKSZ as usize / size_of::<u64>()].into_boxed_slice();
        // SAFETY: the memory is as large as a page, and aligned.
        unsafe { pg_sys::PageInit(page.as_mut_ptr().cast(), pg_sys::BLCKSZ as usize, 0) };
        page
    };
}

/// The first bytes of one of heap's record headers, which leave out its trailing padding.
fn leading_bytes<T>(header: &T, length: i32) -> &[u8] {
    assert!(length as usize <= size_of::<T>());
    // SAFETY: the bytes lie within the header, whose fields are integers with no gaps between them.
    unsafe { std::slice::from_raw_parts(std::ptr::from_ref(header).cast(), length as usize) }
}

fn write(relation: Relation, (manager, kind): (RmgrIds::Type, u32), main_data: &[&[u8]], block_data: &[u8]) {
    assert!(block_data.len() <= MOST_BLOCK_DATA);
    #[cfg(not(from_pg16))]
    let mut file = relation.data().rd_node;
    #[cfg(from_pg16)]
    let mut file = relation.data().rd_locator;
    let flags = pg_sys::REGBUF_FORCE_IMAGE | pg_sys::REGBUF_STANDARD | pg_sys::REGBUF_KEEP_DATA;
    let page = EMPTY_PAGE.with(|page| page.as_ptr());
    // SAFETY: what is registered is only read, and outlives the insertion. No buffer changes, so an error is harmless.
    unsafe {
        pg_sys::XLogBeginInsert();
        for part in main_data.iter().filter(|part| !part.is_empty()) {
            pg_sys::XLogRegisterData(part.as_ptr() as _, part.len() as _);
        }
        pg_sys::XLogRegisterBlock(0, &mut file, pg_sys::ForkNumber::FSM_FORKNUM, 0, page as _, flags as u8);
        if !block_data.is_empty() {
            pg_sys::XLogRegisterBufData(0, block_data.as_ptr() as _, block_data.len() as _);
        }
        pg_sys::XLogSetRecordFlags(pg_sys::XLOG_INCLUDE_ORIGIN as u8);
        pg_sys::XLogInsert(manager as u8, kind as u8);
    }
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

pub fn log_inserts(relation: Relation, slots: &[Slot]) {
    let mut batch = Batch::default();
    for &slot in slots {
        Tuple::with(relation, slot, |tuple| {
            if slots.len() > 1 && tuple.size() + MULTI_INSERT_OVERHEAD <= MOST_BLOCK_DATA {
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
