//! Changes pages and logs the change, as generic WAL records that we assemble ourselves.

use ao_format::table::Patch;
use pgrx::pg_sys::{self, RmgrIds};

use super::buffer::ExclusivePage;
use super::relation::Relation;

/// The most pages that replay takes from one generic record.
const MAX_PAGES: usize = 4;
const XLOG_BTREE_REUSE_PAGE: u8 = 0xD0;

// In a critical section an error ends the server and unwinds nothing, so these need no wrapper.
unsafe extern "C" {
    fn MarkBufferDirty(buffer: pg_sys::Buffer);
    fn XLogBeginInsert();
    fn XLogRegisterBuffer(index: u8, buffer: pg_sys::Buffer, flags: u8);
    fn XLogRegisterBufData(index: u8, data: *const u8, len: u32);
    fn XLogInsert(manager: u8, info: u8) -> pg_sys::XLogRecPtr;
}

/// Applies each patch to its page, so that all of them survive a crash or none does.
pub fn commit(relation: Relation, changes: &mut [(ExclusivePage, Patch)]) {
    assert!(changes.len() <= MAX_PAGES);
    let logged = relation.needs_wal();
    // SAFETY: the pages are locked, and nothing in the critical section can fail short of a PANIC. What is
    // registered stays alive until the record is inserted.
    unsafe {
        pg_sys::CritSectionCount += 1;
        if logged {
            XLogBeginInsert();
        }
        for (index, (page, patch)) in changes.iter_mut().enumerate() {
            patch.apply(page.bytes_mut());
            MarkBufferDirty(page.buffer());
            if logged {
                register(index as u8, page, patch);
            }
        }
        if logged {
            let position = XLogInsert(RmgrIds::RM_GENERIC_ID as u8, 0);
            let halves = [(position >> 32) as u32, position as u32];
            for (page, _) in changes {
                page.bytes_mut()[..8].copy_from_slice(bytemuck::bytes_of::<[u32; 2]>(&halves));
            }
        }
        pg_sys::CritSectionCount -= 1;
    }
}

unsafe fn register(index: u8, page: &ExclusivePage, patch: &Patch) {
    // SAFETY: a record has been begun.
    unsafe {
        match patch.fragments() {
            Some(fragments) => {
                XLogRegisterBuffer(index, page.buffer(), pg_sys::REGBUF_STANDARD as u8);
                XLogRegisterBufData(index, fragments.as_ptr(), fragments.len() as u32);
            }
            None => {
                let flags = pg_sys::REGBUF_STANDARD | pg_sys::REGBUF_FORCE_IMAGE;
                XLogRegisterBuffer(index, page.buffer(), flags as u8);
            }
        }
    }
}

/// Waits until what this transaction has logged is on disk.
pub fn flush() {
    // SAFETY: the backend has one thread, and the position is that of a record or zero.
    unsafe { pg_sys::XLogFlush(pg_sys::XactLastRecEnd) }
}

/// Makes standbys end every query whose snapshot may not see the transaction `horizon` as finished.
///
/// Generic records raise no recovery conflict. This B-tree record does nothing else.
pub fn log_recovery_conflict(relation: Relation, horizon: u64) {
    #[repr(C)]
    struct ReusePage {
        file: [u32; 3],
        block: u32,
        horizon: u64,
        is_catalog: bool,
    }
    if !relation.needs_wal() {
        return;
    }
    let key = relation.file_key();
    let len = std::mem::offset_of!(ReusePage, is_catalog) + usize::from(!cfg!(feature = "pg15"));
    // SAFETY: the record outlives its insertion.
    unsafe {
        let file = [key.tablespace, pg_sys::MyDatabaseId, key.number].map(pg_sys::Oid::to_u32);
        let record = ReusePage { file, block: 0, horizon, is_catalog: false };
        pg_sys::XLogBeginInsert();
        pg_sys::XLogRegisterData(&raw const record as _, len as _);
        pg_sys::XLogInsert(RmgrIds::RM_BTREE_ID as u8, XLOG_BTREE_REUSE_PAGE);
    }
}
