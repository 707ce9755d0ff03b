//! Waiting for the transactions that hold a row.

use ao_format::table::{LockMode, RowNumber, Xid};
use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::{self, XLTW_Oper};

use crate::pg::Error;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::{tid, xact};

/// What to do when a row is held by another transaction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WaitPolicy {
    Block,
    Skip,
    Fail,
}

/// What the waiter is doing, for the context line of a deadlock or timeout.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Purpose {
    Update = XLTW_Oper::XLTW_Update,
    Delete = XLTW_Oper::XLTW_Delete,
    Lock = XLTW_Oper::XLTW_Lock,
    LockLaterVersion = XLTW_Oper::XLTW_LockUpdated,
    FindLastVersion = XLTW_Oper::XLTW_FetchUpdated,
    CheckKey = XLTW_Oper::XLTW_InsertIndexUnique,
}

/// The row is held, and the policy is to skip it.
pub struct WouldBlock;

impl WaitPolicy {
    fn give_up(self, relation: Relation) -> WouldBlock {
        if self == Self::Fail {
            let message = format!("could not obtain lock on row in relation \"{}\"", relation.name());
            Error::new(PgSqlErrorCode::ERRCODE_LOCK_NOT_AVAILABLE, message).raise();
        }
        WouldBlock
    }

    pub fn wait_for(self, xid: Xid, relation: Relation, row: RowNumber, purpose: Purpose) -> Result<(), WouldBlock> {
        // SAFETY: the relation is open, and no page is locked.
        let finished = unsafe {
            if self == Self::Block {
                pg_sys::XactLockTableWait(xact::raw(xid), relation.raw(), &mut tid::of(row), purpose as u32);
                return Ok(());
            }
            pg_sys::ConditionalXactLockTableWait(
                xact::raw(xid),
                #[cfg(from_pg18)]
                false,
            )
        };
        if finished { Ok(()) } else { Err(self.give_up(relation)) }
    }
}

/// A place at the head of the queue for a row, so that waiters are served in order.
pub struct Turn {
    relation: Relation,
    tid: pg_sys::ItemPointerData,
    mode: pg_sys::LOCKMODE,
}

impl Turn {
    pub fn take(relation: Relation, row: RowNumber, mode: LockMode, policy: WaitPolicy) -> Result<Self, WouldBlock> {
        // These heavyweight modes conflict as the row modes do.
        let mode = match mode {
            LockMode::KeyShare => pg_sys::AccessShareLock,
            LockMode::Share => pg_sys::RowShareLock,
            LockMode::NoKeyExclusive => pg_sys::ExclusiveLock,
            LockMode::Exclusive => pg_sys::AccessExclusiveLock,
        } as pg_sys::LOCKMODE;
        let mut tid = tid::of(row);
        // SAFETY: the relation is open, and no page is locked.
        let granted = unsafe {
            if policy == WaitPolicy::Block {
                pg_sys::LockTuple(relation.raw(), &mut tid, mode);
                true
            } else {
                pg_sys::ConditionalLockTuple(
                    relation.raw(),
                    &mut tid,
                    mode,
                    #[cfg(from_pg18)]
                    false,
                )
            }
        };
        if granted { Ok(Self { relation, tid, mode }) } else { Err(policy.give_up(relation)) }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: we hold this lock.
            unsafe { pg_sys::UnlockTuple(self.relation.raw(), &mut self.tid, self.mode) }
        }
    }
}
