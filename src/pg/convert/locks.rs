//! The lock that a conversion keeps throughout, and those that it waits for only briefly.

use std::ffi::CString;
use std::panic::resume_unwind;
use std::ptr::null_mut;
use std::time::Duration;

use pgrx::PgSqlErrorCode::{ERRCODE_LOCK_NOT_AVAILABLE, ERRCODE_T_R_DEADLOCK_DETECTED};
use pgrx::pg_sys::panic::CaughtError;
use pgrx::pg_sys::{self, LockAcquireResult, LockTagType, Oid};

use super::work_tables::indexes_of;
use crate::pg::attempt::in_subtransaction;
use crate::pg::check_for_interrupts;
use crate::pg::options::catalog::Table;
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

/// `GRANT` changes a table's row of `pg_class` without locking the table, and our own change of it would have to wait.
fn outlast_grant(table: Oid) {
    while let Some(xid) = Table::running_changer(table) {
        // SAFETY: without a purpose, the wait needs no relation or row.
        unsafe { pg_sys::XactLockTableWait(xid, null_mut(), null_mut(), pg_sys::XLTW_Oper::XLTW_None) };
    }
    // SAFETY: a transaction is running.
    unsafe { pg_sys::AcceptInvalidationMessages() }
}

/// Takes all the locks, the table's first, or none. They are given back unless `is_wanted`, which is asked under them
/// and may only read.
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
            // Nobody queues behind the first wait.
            outlast_grant(relations[0]);
            relations.iter().for_each(|&relation| lock(relation, strength));
            outlast_grant(relations[0]);
            // A timeout that came as a lock was granted is still pending.
            check_for_interrupts();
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

/// Keeps DDL and `VACUUM` off a table and its indexes, across commits. The abort of a whole transaction releases it.
pub struct Claim {
    table: Oid,
    relations: Vec<pg_sys::LockRelId>,
}

fn lock_for_session(relation: Oid) -> pg_sys::LockRelId {
    // SAFETY: any OID may be locked, and no catalog is being read.
    unsafe {
        let mut id = pg_sys::LockRelId { relId: relation, dbId: pg_sys::MyDatabaseId };
        // `CREATE INDEX CONCURRENTLY` may have the lock, and waits for older snapshots to go.
        pg_sys::InvalidateCatalogSnapshot();
        pg_sys::LockRelationIdForSession(&mut id, Strength::Maintenance as i32);
        pg_sys::AcceptInvalidationMessages();
        id
    }
}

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
        let mut relations = vec![lock_for_session(table)];
        if Table::find(table).is_some() {
            relations.extend(Relation::with(table, indexes_of).into_iter().map(lock_for_session));
        }
        // SAFETY: any tag may be locked.
        unsafe { pg_sys::LockAcquire(&beacon(table), pg_sys::ExclusiveLock as i32, true, false) };
        Self { table, relations }
    }

    pub fn release(self) {
        // SAFETY: all the locks are held.
        unsafe {
            pg_sys::LockRelease(&beacon(self.table), pg_sys::ExclusiveLock as i32, true);
            for mut id in self.relations {
                pg_sys::UnlockRelationIdForSession(&mut id, Strength::Maintenance as i32);
            }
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
        self.is_awaited() || indexes_of(self).into_iter().any(|index| Relation::with(index, Relation::is_awaited))
    }

    fn is_awaited(self) -> bool {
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
