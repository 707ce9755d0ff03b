//! Writes one of heap's WAL records in a form whose replay changes no data.
//!
//! Its block is the image of a page of zeroes, as block 0 of the table's free space map, which an AO table never uses.
//! Replay restores the image and stops there. Decoding ignores the fork and the image, and finds the table by its file.
//!
//! `XLogInsert` would log 24 bytes of any image, and under `wal_compression` compress them for each row. So the record is
//! assembled here, as `access/xlogrecord.h` lays it out, with one byte of the page and a hole for the rest.

use std::ptr::null_mut;

use ao_format::crc32c;
use pgrx::pg_sys::{self, RmgrIds, XLogRecData, XLogRecord};

use crate::pg::storage::relation::Relation;

/// A record counts a block's data in 16 bits.
pub(super) const MOST_BLOCK_DATA: usize = u16::MAX as usize;
/// A hole cannot start a page.
const IMAGE: [u8; 1] = [0];

pub(super) fn write(relation: Relation, (manager, kind): (RmgrIds::Type, u32), main_data: &[&[u8]], block_data: &[u8]) {
    let main_bytes: usize = main_data.iter().map(|part| part.len()).sum();
    let mut body = Vec::with_capacity(64 + block_data.len() + main_bytes);
    push_block_header(relation, block_data, &mut body);
    let names_top_transaction = push_transaction(&mut body);
    match u8::try_from(main_bytes) {
        Ok(bytes) => body.extend([pg_sys::XLR_BLOCK_ID_DATA_SHORT as u8, bytes]),
        Err(_) => push_field(pg_sys::XLR_BLOCK_ID_DATA_LONG, &(main_bytes as u32).to_ne_bytes(), &mut body),
    }
    [IMAGE.as_slice(), block_data].iter().chain(main_data).for_each(|part| body.extend_from_slice(part));

    // The sum is left unfinished, since the insertion goes on with the header.
    let checksum = !crc32c(&body);
    // Words, so that the header's padding is zero.
    let mut header = [0u64; size_of::<XLogRecord>() / size_of::<u64>()];
    let header = header.as_mut_ptr().cast::<XLogRecord>();
    let mut rest = XLogRecData { next: null_mut(), data: body.as_ptr() as _, len: body.len() as u32 };
    let mut first = XLogRecData { next: &raw mut rest, data: header as _, len: size_of::<XLogRecord>() as u32 };
    let flags = pg_sys::XLOG_INCLUDE_ORIGIN as u8;
    // SAFETY: the header is aligned, and it and the body outlive the insertion. No buffer changes, so an error is
    // harmless. An insertion that is turned back, because full-page writes have just begun, has changed nothing.
    unsafe {
        ((*header).xl_tot_len, (*header).xl_xid) = (first.len + rest.len, pg_sys::GetCurrentTransactionIdIfAny());
        ((*header).xl_rmid, (*header).xl_info, (*header).xl_crc) = (manager as u8, kind as u8, checksum);
        while pg_sys::XLogInsertRecord(&raw mut first, 0, flags, 0, names_top_transaction) == 0 {}
    }
}

fn push_block_header(relation: Relation, data: &[u8], body: &mut Vec<u8>) {
    #[cfg(not(from_pg16))]
    let pg_sys::RelFileNode { spcNode: tablespace, dbNode: database, relNode: file } = relation.data().rd_node;
    #[cfg(from_pg16)]
    let pg_sys::RelFileLocator { spcOid: tablespace, dbOid: database, relNumber: file } = relation.data().rd_locator;
    let has_data = if data.is_empty() { 0 } else { pg_sys::BKPBLOCK_HAS_DATA };
    let (block_id, block_number, image_bytes) = (0, 0, IMAGE.len() as u16);
    body.extend([block_id, pg_sys::ForkNumber::FSM_FORKNUM as u8 | (pg_sys::BKPBLOCK_HAS_IMAGE | has_data) as u8]);
    let data_bytes = u16::try_from(data.len()).expect("a larger row is logged in chunks");
    let hole_offset = image_bytes;
    body.extend_from_slice(bytemuck::bytes_of(&[data_bytes, image_bytes, hole_offset]));
    body.push((pg_sys::BKPIMAGE_HAS_HOLE | pg_sys::BKPIMAGE_APPLY) as u8);
    body.extend_from_slice(bytemuck::bytes_of(&[tablespace.to_u32(), database.to_u32(), file.to_u32(), block_number]));
}

/// Names the replication origin, if any, and in a subtransaction's first record its top one. Returns whether it did that.
fn push_transaction(body: &mut Vec<u8>) -> bool {
    // SAFETY: looks at the backend's own state.
    let (origin, top) = unsafe {
        let top = pg_sys::IsSubxactTopXidLogPending().then(|| pg_sys::GetTopTransactionIdIfAny());
        (pg_sys::replorigin_session_origin, top)
    };
    if origin != 0 {
        push_field(pg_sys::XLR_BLOCK_ID_ORIGIN, &origin.to_ne_bytes(), body);
    }
    top.inspect(|top| push_field(pg_sys::XLR_BLOCK_ID_TOPLEVEL_XID, &top.into_inner().to_ne_bytes(), body)).is_some()
}

fn push_field(id: u32, bytes: &[u8], body: &mut Vec<u8>) {
    body.push(id as u8);
    body.extend_from_slice(bytes);
}
