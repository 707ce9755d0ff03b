//! The lock that a conversion keeps throughout, and those that it waits for only briefly.

use std::ffi::CString;
use std::panic::resume_unwind;
use std::time::Duration;

use pgrx::PgSqlErrorCode::{ERRCODE_LOCK_NOT_AVAILABLE, ERRCODE_T_R_DEADLOCK_DETECTED};
use pgrx::pg_sys::panic::CaughtError;
use pgrx::pg_sys::{self, LockAcquireResult, LockTagType, Oid};

use crate::pg::attempt::in_subtransaction;
use crate::pg::settings::with_settings;
use crate::pg::storage::relation::Relation;

#[derive(Clone, Copy)]
#[repr(i32)]
pub enum Strength {
    /// Keeps out DDL and `VACUUM`.
    Maintenance = pg_sys::ShareUpdateExclusiveLock as i32,
    /// Keeps out writers too.
    NoWriters = pg_sys::ShareRowExclusiveLock as i32,
    Alone = pg_sys::AccessExclusiveLock as i32,
}

/// Waits for as long as it takes.
pub fn lock(relation: Oid, strength: Strength) {
    // SAFETY: any OID may be locked.
    unsafe { pg_sys::LockRelationOid(relation, strength as i32) }
}

pub fn lock_at_once(relation: Oid, strength: Strength) -> bool {
    // SAFETY: any OID may be locked.
    unsafe { pg_sys::ConditionalLockRelationOid(relation, strength as i32) }
}

pub enum Refusal {
    TimedOut,
    /// Someone whom we waited for waits for a lock that we had before.
    Deadlock,
    Unwanted,
}

/// Takes all the locks or none. They are given back unless `is_wanted`, which is asked under them and may only read.
pub fn lock_within(
    timeout: Duration,
    relations: &[Oid],
    strength: Strength,
    is_wanted: impl FnOnce() -> bool,
) -> Result<(), Refusal> {
    let [timeout, check_after] =
        [timeout, timeout / 2].map(|time| CString::new(time.as_millis().to_string()).expect("a number"));
    let outcome = in_subtransaction(true, || {
        with_settings(&[(c"lock_timeout", &timeout), (c"deadlock_timeout", &check_after)], || {
            relations.iter().for_each(|&relation| lock(relation, strength));
        });
        if !is_wanted() {
            resume_unwind(Box::new(Refusal::Unwanted));
        }
    });
    outcome.map_err(|payload| match payload.downcast_ref() {
        Some(CaughtError::PostgresError(error)) if error.sql_error_code() == ERRCODE_LOCK_NOT_AVAILABLE => {
            Refusal::TimedOut
        }
        Some(CaughtError::PostgresError(error)) if error.sql_error_code() == ERRCODE_T_R_DEADLOCK_DETECTED => {
            Refusal::Deadlock
        }
        _ => *payload.downcast().unwrap_or_else(|other| resume_unwind(other)),
    })
}

/// Keeps DDL and `VACUUM` off a table, across commits. The abort of a whole transaction releases it.
pub struct Claim(pg_sys::LockRelId);

/// A lock that nobody but a conversion keeps: PostgreSQL locks a table as a relation, and never as an object.
fn beacon(table: Oid) -> pg_sys::LOCKTAG {
    pg_sys::LOCKTAG {
        // SAFETY: the backend has one thread.
        locktag_field1: unsafe { pg_sys::MyDatabaseId }.to_u32(),
        locktag_field2: pg_sys::RelationRelationId.to_u32(),
        locktag_field3: table.to_u32(),
        locktag_field4: 0,
        locktag_type: LockTagType::LOCKTAG_OBJECT as u8,
        locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
    }
}

impl Claim {
    /// No reader or writer queues behind the wait, which ends an autovacuum of the table.
    pub fn take(table: Oid) -> Self {
        // SAFETY: any OID may be locked.
        unsafe {
            let mut id = pg_sys::LockRelId { relId: table, dbId: pg_sys::MyDatabaseId };
            pg_sys::LockRelationIdForSession(&mut id, Strength::Maintenance as i32);
            pg_sys::LockAcquire(&beacon(table), pg_sys::ExclusiveLock as i32, true, false);
            pg_sys::AcceptInvalidationMessages();
            Self(id)
        }
    }

    pub fn release(mut self) {
        // SAFETY: both locks are held.
        unsafe {
            pg_sys::LockRelease(&beacon(self.0.relId), pg_sys::ExclusiveLock as i32, true);
            pg_sys::UnlockRelationIdForSession(&mut self.0, Strength::Maintenance as i32);
        }
    }

    /// Whether another backend has one on the table.
    pub(super) fn exists(table: Oid) -> bool {
        // The weakest mode that conflicts with the claim's.
        let (tag, mode) = (beacon(table), pg_sys::RowShareLock as i32);
        // SAFETY: the lock is released only if it was granted.
        unsafe {
            let is_held = pg_sys::LockAcquire(&tag, mode, false, true) == LockAcquireResult::LOCKACQUIRE_NOT_AVAIL;
            if !is_held {
                pg_sys::LockRelease(&tag, mode, false);
            }
            is_held
        }
    }
}

impl Relation {
    /// Whether someone waits for our claim on the table, with a request that its readers or writers queue behind.
    pub fn has_blocking_waiter(self) -> bool {
        let id = self.data().rd_lockInfo.lockRelId;
        let is_blocking = |lock: &pg_sys::LockInstanceData| {
            lock.locktag.locktag_type == LockTagType::LOCKTAG_RELATION as u8
                && (lock.locktag.locktag_field1, lock.locktag.locktag_field2) == (id.dbId.to_u32(), id.relId.to_u32())
                && lock.waitLockMode > Strength::Maintenance as i32
        };
        // SAFETY: the claim's lock never takes the fast path, as the first call requires. The list is a copy.
        unsafe {
            pg_sys::LockHasWaitersRelation(self.raw(), Strength::Maintenance as i32) && {
                let all = &*pg_sys::GetLockStatusData();
                let is_found = std::slice::from_raw_parts(all.locks, all.nelements as usize).iter().any(is_blocking);
                pg_sys::pfree(all.locks.cast());
                is_found
            }
        }
    }
}
