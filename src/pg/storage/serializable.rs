//! Predicate locks and conflict checks of SERIALIZABLE transactions.

use std::ptr::null_mut;

use ao_format::table::{RowNumber, Xid};
use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;

use crate::pg::Snapshot;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::{tid, xact};
use crate::pg::sys;

#[inline]
pub fn is_serializable() -> bool {
    // SAFETY: the backend has one thread.
    unsafe { pg_sys::XactIsoLevel == pg_sys::XACT_SERIALIZABLE as i32 }
}

/// A read that must be recorded.
#[derive(Clone, Copy)]
pub struct SerializableRead {
    relation: Relation,
    snapshot: Snapshot,
}

impl SerializableRead {
    #[inline]
    pub fn new(relation: Relation, snapshot: Snapshot) -> Option<Self> {
        // SAFETY: the relation and the snapshot are alive.
        let needed = is_serializable()
            && unsafe {
                pg_guard_ffi_boundary(|| sys::CheckForSerializableConflictOutNeeded(relation.raw(), snapshot.raw()))
            };
        needed.then_some(Self { relation, snapshot })
    }

    pub fn lock_table(self) {
        // SAFETY: the relation and the snapshot are alive.
        unsafe { pg_guard_ffi_boundary(|| sys::PredicateLockRelation(self.relation.raw(), self.snapshot.raw())) }
    }

    pub fn lock_row(self, row: RowNumber, inserter: Xid) {
        let (relation, snapshot, mut tid) = (self.relation.raw(), self.snapshot.raw(), tid::of(row));
        // SAFETY: the relation and the snapshot are alive.
        unsafe { pg_guard_ffi_boundary(|| sys::PredicateLockTID(relation, &mut tid, snapshot, xact::raw(inserter))) }
    }

    /// Records that the read would have seen a write of `xid`, unless the snapshot does see it or it was undone.
    pub fn missed(self, xid: Xid) {
        let concurrent = matches!(xact::status(xid), xact::Status::Running | xact::Status::Committed);
        if !concurrent || self.snapshot.sees(xid, 0) {
            return;
        }
        // SAFETY: the transaction is not older than our snapshot, so its parent is still on record.
        unsafe {
            let top = pg_sys::SubTransGetTopmostTransaction(xact::raw(xid));
            pg_guard_ffi_boundary(|| {
                sys::CheckForSerializableConflictOut(self.relation.raw(), top, self.snapshot.raw())
            });
        }
    }
}

/// Call once others can find the write: a change of `row`, or with `None` an insert.
#[inline]
pub fn check_write(relation: Relation, row: Option<RowNumber>) {
    if !is_serializable() {
        return;
    }
    let mut target = row.map(tid::of);
    let block = target.map_or(pg_sys::InvalidBlockNumber, tid::block);
    let target = target.as_mut().map_or(null_mut(), std::ptr::from_mut);
    // SAFETY: the relation is open.
    unsafe { pg_guard_ffi_boundary(|| sys::CheckForSerializableConflictIn(relation.raw(), target, block)) }
}
