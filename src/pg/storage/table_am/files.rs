//! The callbacks that create and copy a table's files.

use std::ffi::c_char;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, ForkNumber};

use crate::pg::guard;
use crate::pg::storage::relation::Relation;
use crate::pg::sys;

#[cfg(not(from_pg16))]
type FileLocator = pg_sys::RelFileNode;
#[cfg(from_pg16)]
type FileLocator = pg_sys::RelFileLocator;

pub(super) fn register(routine: &mut pg_sys::TableAmRoutine) {
    #[cfg(not(from_pg16))]
    routine.relation_set_new_filenode.replace(create_files);
    #[cfg(from_pg16)]
    routine.relation_set_new_filelocator.replace(create_files);
    routine.relation_copy_data = Some(copy_files);
}

/// Makes the main fork and, for an unlogged table, the fork that replaces it after a crash. No pages is no rows.
unsafe fn create_forks(file: *const FileLocator, persistence: c_char) -> pg_sys::SMgrRelation {
    // SAFETY: the caller passes a locator that PostgreSQL has reserved.
    unsafe {
        let storage = pg_sys::RelationCreateStorage(*file, persistence, true);
        if persistence as u8 == pg_sys::RELPERSISTENCE_UNLOGGED {
            pg_sys::smgrcreate(storage, ForkNumber::INIT_FORKNUM, false);
            pg_guard_ffi_boundary(|| sys::log_smgrcreate(file, ForkNumber::INIT_FORKNUM));
            pg_sys::smgrimmedsync(storage, ForkNumber::INIT_FORKNUM);
        }
        storage
    }
}

unsafe extern "C-unwind" fn create_files(
    _: pg_sys::Relation,
    file: *const FileLocator,
    persistence: c_char,
    oldest_xid: *mut pg_sys::TransactionId,
    oldest_multixact: *mut pg_sys::MultiXactId,
) {
    // SAFETY: the arguments are PostgreSQL's.
    guard(|| unsafe {
        (*oldest_xid, *oldest_multixact) = (pg_sys::RecentXmin, pg_sys::GetOldestMultiXactId());
        pg_sys::smgrclose(create_forks(file, persistence));
    });
}

/// For `SET TABLESPACE`.
unsafe extern "C-unwind" fn copy_files(raw: pg_sys::Relation, file: *const FileLocator) {
    // SAFETY: the arguments are PostgreSQL's, which holds the relation's strongest lock.
    guard(|| unsafe {
        let relation = Relation::new(raw);
        let persistence = relation.class().relpersistence;
        pg_sys::FlushRelationBuffers(raw);
        let target = create_forks(file, persistence);
        pg_sys::RelationCopyStorage(relation.storage(), target, ForkNumber::MAIN_FORKNUM, persistence);
        pg_sys::RelationDropStorage(raw);
        pg_sys::smgrclose(target);
    });
}
