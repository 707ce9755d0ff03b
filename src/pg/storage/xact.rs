//! Transactions: their ids, their outcomes, and waiting for them.

use std::cell::Cell;
use std::ptr::null_mut;

pub use ao_format::table::{LockMode, Xid};
use pgrx::pg_sys::{self, MultiXactStatus, TransactionId};

use crate::pg::storage::relation::Relation;

pub fn raw(xid: Xid) -> TransactionId {
    TransactionId::from_inner(xid.0)
}

pub fn from_raw(xid: TransactionId) -> Xid {
    Xid(xid.into_inner())
}

/// What has become of a transaction, as of now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// The running transaction, or one of its subtransactions that has not aborted.
    Ours,
    Running,
    Committed,
    Aborted,
}

const OUTCOME_SLOTS: usize = 512;

thread_local! {
    /// Whether finished transactions committed. Pages carry no hint bits, so this stands in for them.
    static OUTCOMES: [Cell<(Xid, bool)>; OUTCOME_SLOTS] = const { [const { Cell::new((Xid::NONE, false)) }; OUTCOME_SLOTS] };
}

/// Call at the end of each transaction: ids wrap around.
pub(in crate::pg) fn forget_outcomes() {
    OUTCOMES.with(|outcomes| outcomes.iter().for_each(|slot| slot.set((Xid::NONE, false))));
}

#[inline]
fn known_outcome(xid: Xid) -> Option<bool> {
    let (known, committed) = OUTCOMES.with(|outcomes| outcomes[xid.0 as usize % OUTCOME_SLOTS].get());
    (known == xid).then_some(committed)
}

/// Whether a transaction that is known to have finished committed.
#[inline]
pub fn did_commit(xid: Xid) -> bool {
    known_outcome(xid).unwrap_or_else(|| {
        // SAFETY: a look at the commit log.
        let committed = xid != Xid::NONE && unsafe { pg_sys::TransactionIdDidCommit(raw(xid)) };
        OUTCOMES.with(|outcomes| outcomes[xid.0 as usize % OUTCOME_SLOTS].set((xid, committed)));
        committed
    })
}

#[inline]
pub fn is_ours(xid: Xid) -> bool {
    // SAFETY: a look at the backend's own state.
    unsafe { pg_sys::TransactionIdIsCurrentTransactionId(raw(xid)) }
}

pub fn finished_before_transaction(xid: Xid) -> bool {
    // SAFETY: the backend has one thread.
    xid.precedes(from_raw(unsafe { pg_sys::TransactionXmin }))
}

pub fn status(xid: Xid) -> Status {
    if xid != Xid::NONE && known_outcome(xid).is_none() {
        if is_ours(xid) {
            return Status::Ours;
        }
        // SAFETY: a look at the running transactions, which must come before the look at the commit log.
        if unsafe { pg_sys::TransactionIdIsInProgress(raw(xid)) } {
            return Status::Running;
        }
    }
    if did_commit(xid) { Status::Committed } else { Status::Aborted }
}

/// Unlike [`status`], this may be asked of an id that the commit log has forgotten.
pub fn is_unfinished(xid: Xid) -> bool {
    // SAFETY: a look at the running transactions, ours among them.
    xid != Xid::NONE && unsafe { pg_sys::TransactionIdIsInProgress(raw(xid)) }
}

/// Whether a crash can no longer undo a commit, as it may for a while under `synchronous_commit = off`.
pub fn is_durable(committed: Xid) -> bool {
    CommitPosition::of(committed).is_flushed()
}

/// How far WAL must be flushed for a commit to be durable. Unlike an id, it may be kept for any length of time.
#[derive(Clone, Copy)]
pub struct CommitPosition(pg_sys::XLogRecPtr);

impl CommitPosition {
    pub fn of(committed: Xid) -> Self {
        // SAFETY: a look at the commit log.
        Self(unsafe { pg_sys::TransactionIdGetCommitLSN(raw(committed)) })
    }

    pub fn is_flushed(self) -> bool {
        // SAFETY: a look at the flushed position.
        unsafe { !pg_sys::XLogNeedsFlush(self.0) }
    }
}

/// The id of the running (sub)transaction, which gets one if it has none.
#[inline]
pub fn current() -> Xid {
    // SAFETY: called inside a transaction.
    from_raw(unsafe { pg_sys::GetCurrentTransactionId() })
}

/// Whether the running (sub)transaction has an id. It cannot get one during a parallel operation.
pub fn has_id() -> bool {
    // SAFETY: called inside a transaction.
    from_raw(unsafe { pg_sys::GetCurrentTransactionIdIfAny() }) != Xid::NONE
}

pub fn current_subtransaction() -> pg_sys::SubTransactionId {
    // SAFETY: called inside a transaction.
    unsafe { pg_sys::GetCurrentSubTransactionId() }
}

/// The next id to be assigned, with its epoch.
pub fn next_full() -> u64 {
    // SAFETY: a look at shared memory.
    unsafe { pg_sys::ReadNextFullTransactionId().value }
}

/// Adds the epoch to an id that is not older than the oldest unfrozen one.
pub fn widen(xid: Xid) -> u64 {
    let next = next_full();
    next.saturating_sub((next as u32).wrapping_sub(xid.0).into())
}

/// Every snapshot that may read the relation sees the transactions before this one as finished.
pub fn horizon(relation: Relation) -> Xid {
    // SAFETY: the relation is open.
    from_raw(unsafe { pg_sys::GetOldestNonRemovableTransactionId(relation.raw()) })
}

/// A cheaper, more cautious test against [`horizon`].
pub fn is_behind_horizon(relation: Relation, xid: Xid) -> bool {
    // SAFETY: the relation is open.
    unsafe { pg_sys::GlobalVisTestIsRemovableXid(pg_sys::GlobalVisTestFor(relation.raw()), raw(xid)) }
}

/// One transaction's hold on a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holder {
    pub xid: Xid,
    pub mode: LockMode,
    /// It updated or deleted the row, and did not just lock it.
    pub changes: bool,
}

const MEMBER_STATUSES: [(MultiXactStatus::Type, LockMode, bool); 6] = [
    (MultiXactStatus::MultiXactStatusForKeyShare, LockMode::KeyShare, false),
    (MultiXactStatus::MultiXactStatusForShare, LockMode::Share, false),
    (MultiXactStatus::MultiXactStatusForNoKeyUpdate, LockMode::NoKeyExclusive, false),
    (MultiXactStatus::MultiXactStatusForUpdate, LockMode::Exclusive, false),
    (MultiXactStatus::MultiXactStatusNoKeyUpdate, LockMode::NoKeyExclusive, true),
    (MultiXactStatus::MultiXactStatusUpdate, LockMode::Exclusive, true),
];

/// Call before the transaction holds any row: from then on, others may make it a member of a MultiXact.
#[inline]
pub fn prepare_to_hold_rows() {
    // SAFETY: called inside a transaction.
    unsafe { pg_sys::MultiXactIdSetOldestMember() }
}

/// A MultiXact with no changer that is too old to be running has no members any more.
pub fn multixact_members(multi: u32, only_locks: bool) -> Vec<Holder> {
    let mut members = null_mut();
    // SAFETY: a positive count comes with an allocated array of that length.
    unsafe {
        let count = pg_sys::GetMultiXactIdMembers(TransactionId::from_inner(multi), &mut members, false, only_locks);
        if count <= 0 {
            return Vec::new();
        }
        let holder = |member: &pg_sys::MultiXactMember| {
            let (_, mode, changes) = MEMBER_STATUSES[member.status as usize];
            Holder { xid: from_raw(member.xid), mode, changes }
        };
        let holders = std::slice::from_raw_parts(members, count as usize).iter().map(holder).collect();
        pg_sys::pfree(members.cast());
        holders
    }
}

pub fn create_multixact(holders: &[Holder]) -> u32 {
    let member = |holder: &Holder| {
        let found =
            MEMBER_STATUSES.iter().find(|(_, mode, changes)| (*mode, *changes) == (holder.mode, holder.changes));
        pg_sys::MultiXactMember { xid: raw(holder.xid), status: found.expect("a changer's lock is exclusive").0 }
    };
    let mut members: Vec<_> = holders.iter().map(member).collect();
    // SAFETY: the array is as long as we say.
    unsafe { pg_sys::MultiXactIdCreateFromMembers(members.len() as i32, members.as_mut_ptr()) }.into_inner()
}
