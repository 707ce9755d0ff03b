//! Changes pages and logs the change, as generic WAL records that we assemble ourselves.

use ao_format::table::Patch;
use pgrx::pg_sys::{self, RmgrIds};

use crate::pg::storage::buffer::ExclusivePage;
use crate::pg::storage::relation::Relation;
use crate::pg::sys;

/// The most pages that replay takes from one generic record.
const MAX_PAGES: usize = 4;
const XLOG_BTREE_REUSE_PAGE: u8 = 0xD0;

/// Applies each patch to its page, so that all of them survive a crash or none does.
pub fn commit(relation: Relation, changes: &mut [(ExclusivePage, Patch)]) {
    assert!(changes.len() <= MAX_PAGES);
    let logged = relation.needs_wal();
    // SAFETY: the pages are locked, and nothing in the critical section can fail short of a PANIC. What is
    // registered stays alive until the record is inserted.
    unsafe {
        pg_sys::CritSectionCount += 1;
        if logged {
            sys::XLogBeginInsert();
        }
        for (index, (page, patch)) in changes.iter_mut().enumerate() {
            patch.apply(page.bytes_mut());
            sys::MarkBufferDirty(page.buffer());
            if logged {
                register(index as u8, page, patch);
            }
        }
        if logged {
            let position = sys::XLogInsert(RmgrIds::RM_GENERIC_ID as u8, 0);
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
                sys::XLogRegisterBuffer(index, page.buffer(), pg_sys::REGBUF_STANDARD as u8);
                sys::XLogRegisterBufData(index, fragments.as_ptr() as _, fragments.len() as _);
            }
            None => {
                let flags = pg_sys::REGBUF_STANDARD | pg_sys::REGBUF_FORCE_IMAGE;
                sys::XLogRegisterBuffer(index, page.buffer(), flags as u8);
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
    if !relation.needs_wal() {
        return;
    }
    let mut record = sys::xl_btree_reuse_page::default();
    let horizon = pg_sys::FullTransactionId { value: horizon };
    #[cfg(not(from_pg16))]
    let (fields, file) = ((&mut record.node, &mut record.latestRemovedFullXid), relation.data().rd_node);
    #[cfg(from_pg16)]
    let (fields, file) = ((&mut record.locator, &mut record.snapshotConflictHorizon), relation.data().rd_locator);
    (*fields.0, *fields.1) = (file, horizon);
    // SAFETY: the record outlives its insertion.
    unsafe {
        pg_sys::XLogBeginInsert();
        pg_sys::XLogRegisterData(&raw const record as _, sys::REUSE_PAGE_RECORD_BYTES as _);
        pg_sys::XLogInsert(RmgrIds::RM_BTREE_ID as u8, XLOG_BTREE_REUSE_PAGE);
    }
}
