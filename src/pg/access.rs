//! Opens the tables that users pass to our SQL functions, and checks their rights.

use std::time::{Duration, Instant};

use pgrx::PgSqlErrorCode::{
    ERRCODE_FEATURE_NOT_SUPPORTED, ERRCODE_INSUFFICIENT_PRIVILEGE, ERRCODE_UNDEFINED_TABLE, ERRCODE_WRONG_OBJECT_TYPE,
};
use pgrx::pg_sys::{self, AclResult, Oid};

use crate::pg::options::catalog::Table;
use crate::pg::storage::relation::Relation;
use crate::pg::{Error, check_for_interrupts};

const LOCK: i32 = pg_sys::AccessShareLock as i32;

/// Runs `body` on a table under a reader's lock. `None` if it has been dropped.
pub fn with_table<R>(oid: Oid, body: impl FnOnce(Relation) -> R) -> Option<R> {
    open(oid, LOCK, LOCK, body)
}

/// As [`with_table`], but also `None` if it would have to wait for the lock.
pub fn with_table_at_once<R>(oid: Oid, body: impl FnOnce(Relation) -> R) -> Option<R> {
    // SAFETY: any OID may be locked.
    unsafe { pg_sys::ConditionalLockRelationOid(oid, LOCK) }.then(|| {
        let result = with_table(oid, body);
        // SAFETY: the lock was granted.
        unsafe { pg_sys::UnlockRelationOid(oid, LOCK) };
        result
    })?
}

/// As [`with_table`], under the strongest lock, which the transaction keeps.
pub fn with_table_alone<R>(oid: Oid, body: impl FnOnce(Relation) -> R) -> Option<R> {
    open(oid, pg_sys::AccessExclusiveLock as i32, pg_sys::NoLock as i32, body)
}

fn open<R>(oid: Oid, lock: i32, released: i32, body: impl FnOnce(Relation) -> R) -> Option<R> {
    // SAFETY: the relation is open for the length of the call. An error leaves closing it to the abort.
    unsafe {
        let raw = std::ptr::NonNull::new(pg_sys::try_relation_open(oid, lock))?.as_ptr();
        let result = body(Relation::new(raw));
        pg_sys::relation_close(raw, released);
        Some(result)
    }
}

/// As [`with_table`], but anything other than an AO table is an error.
pub fn with_ao_table<R>(oid: Oid, body: impl FnOnce(Relation) -> R) -> R {
    let checked = |table: Relation| {
        table.require_ao();
        body(table)
    };
    with_table(oid, checked).unwrap_or_else(|| vanished(oid))
}

/// As [`with_table`], but anything other than a heap table is an error.
pub fn with_heap_table<R>(oid: Oid, body: impl FnOnce(Relation) -> R) -> R {
    let checked = |table: Relation| {
        if !table.is_heap() || table.class().relkind as u8 == pg_sys::RELKIND_SEQUENCE {
            table.refuse_kind("a heap table");
        }
        table.require_within_reach();
        body(table)
    };
    with_table(oid, checked).unwrap_or_else(|| vanished(oid))
}

pub fn vanished(oid: Oid) -> ! {
    Error::new(ERRCODE_UNDEFINED_TABLE, format!("relation with OID {} does not exist", oid.to_u32())).raise()
}

/// Runs `body` on an AO table, or on each AO partition of a partitioned table.
pub fn for_each_ao_table(oid: Oid, mut body: impl FnMut(Relation)) {
    let visit = |table: Relation| {
        if !table.is_partitioned() {
            table.require_ao();
            return body(table);
        }
        visit_partitions(table, &mut body);
    };
    with_table(oid, visit).unwrap_or_else(|| vanished(oid));
}

/// Partitions are listed under their parent's lock and judged under their own, and so as any wait has left them.
fn visit_partitions(parent: Relation, body: &mut dyn FnMut(Relation)) {
    for partition in Table::find(parent.oid()).iter().flat_map(Table::children) {
        with_table(partition.oid(), |table| {
            if table.is_partitioned() {
                visit_partitions(table, body);
            } else if table.is_ao() {
                table.require_ao();
                body(table);
            }
        });
    }
}

impl Table {
    pub fn require_owner(&self) {
        // SAFETY: a catalog lookup.
        if !unsafe { pg_sys::has_privs_of_role(pg_sys::GetUserId(), self.owner()) } {
            let message = format!("must be owner of table {}", self.name().to_string_lossy());
            Error::new(ERRCODE_INSUFFICIENT_PRIVILEGE, message).raise();
        }
    }
}

impl Relation {
    fn is_of_other_session(self) -> bool {
        self.file_id().temporary && !self.data().rd_islocaltemp
    }

    /// A standby has no file for an unlogged table, and another session's temporary table is in that session's memory.
    pub fn is_within_reach(self) -> bool {
        let is_permanent = self.class().relpersistence as u8 == pg_sys::RELPERSISTENCE_PERMANENT;
        // SAFETY: it only reads shared memory.
        is_permanent || !(self.is_of_other_session() || unsafe { pg_sys::RecoveryInProgress() })
    }

    pub fn is_partitioned(self) -> bool {
        self.class().relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE
    }

    /// Raises an error unless it is an AO table whose file this backend can read.
    fn require_ao(self) {
        if !self.is_ao() {
            if self.class().relam == pg_sys::HEAP_TABLE_AM_OID && !self.is_partitioned() && self.is_within_reach() {
                self.require_own_file();
            }
            self.refuse_kind("an append-optimized table");
        }
        self.require_within_reach();
    }

    fn refuse_kind(self, wanted: &str) -> ! {
        let error = Error::new(ERRCODE_WRONG_OBJECT_TYPE, format!("\"{}\" is not {wanted}", self.name()));
        if self.is_partitioned() { error.hint("Name one of its partitions.") } else { error }.raise()
    }

    fn require_within_reach(self) {
        if !self.is_within_reach() {
            let what = if self.file_id().temporary {
                "temporary tables of other sessions"
            } else {
                "unlogged tables during recovery"
            };
            Error::new(ERRCODE_FEATURE_NOT_SUPPORTED, format!("cannot access {what}")).raise();
        }
    }

    fn hides_rows(self) -> bool {
        // SAFETY: a catalog lookup.
        unsafe {
            pg_sys::check_enable_rls(self.oid(), Oid::INVALID, true) == pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32
        }
    }

    fn grants_select(self) -> bool {
        // SAFETY: a catalog lookup.
        unsafe {
            pg_sys::pg_class_aclcheck(self.oid(), pg_sys::GetUserId(), pg_sys::ACL_SELECT as _)
                == AclResult::ACLCHECK_OK
        }
    }

    /// Whether the user could read every row and column anyway, so that counts and sizes tell nothing new.
    pub fn is_readable(self) -> bool {
        self.grants_select() && !self.hides_rows()
    }

    /// Whether the user may see its counts and sizes. `pg_monitor` is a member of the role that may for any table.
    pub fn is_monitorable(self) -> bool {
        // SAFETY: catalog lookups.
        self.is_readable()
            || unsafe {
                pg_sys::has_privs_of_role(
                    pg_sys::GetUserId(),
                    pg_sys::get_role_oid(c"pg_stat_scan_tables".as_ptr(), false),
                )
            }
    }

    pub fn is_column_readable(self, column: usize) -> bool {
        // SAFETY: a catalog lookup.
        let granted = || unsafe {
            pg_sys::pg_attribute_aclcheck(self.oid(), column as i16 + 1, pg_sys::GetUserId(), pg_sys::ACL_SELECT as _)
        };
        !self.hides_rows() && (self.grants_select() || granted() == AclResult::ACLCHECK_OK)
    }

    pub fn require_readable(self) {
        if !self.is_readable() {
            self.deny();
        }
    }

    pub fn deny(self) -> ! {
        Error::new(ERRCODE_INSUFFICIENT_PRIVILEGE, format!("permission denied for table {}", self.name()))
            .detail("The function needs the right to read all rows: SELECT, and no row security in force.")
            .raise()
    }

    pub fn require_owner(self) {
        Table::find(self.oid()).expect("the relation is open").require_owner();
    }

    /// Takes `VACUUM`'s lock for a function that does its work, which no rollback undoes.
    pub fn lock_for_maintenance(self, function: &std::ffi::CStr) {
        // SAFETY: the relation is open.
        unsafe {
            pg_sys::PreventCommandIfReadOnly(function.as_ptr());
            pg_sys::PreventCommandDuringRecovery(function.as_ptr());
            pg_sys::CheckTableNotInUse(self.raw(), function.as_ptr());
            // It would make an uncommitted DROP COLUMN final.
            if pg_sys::CheckRelationLockedByMe(self.raw(), pg_sys::AccessExclusiveLock as i32, false) {
                let message = format!("table \"{}\" has been altered or locked in this transaction", self.name());
                Error::new(pgrx::PgSqlErrorCode::ERRCODE_ACTIVE_SQL_TRANSACTION, message).hint("Commit first.").raise();
            }
            pg_sys::LockRelationOid(self.oid(), pg_sys::ShareUpdateExclusiveLock as i32);
        }
    }

    /// Waits, for a while, until the other transactions that have the table open now have ended. It holds up nobody.
    pub fn outlast_users(self, patience: Duration) -> bool {
        self.outlast_users_while(|waited| waited < patience)
    }

    /// The same, for as long as `goes_on` says so. It is told the time that has passed.
    pub fn outlast_users_while(self, goes_on: impl Fn(Duration) -> bool) -> bool {
        let lock = self.data().rd_lockInfo.lockRelId;
        let tag = pg_sys::LOCKTAG {
            locktag_field1: lock.dbId.to_u32(),
            locktag_field2: lock.relId.to_u32(),
            locktag_type: pg_sys::LockTagType::LOCKTAG_RELATION as u8,
            locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
            ..Default::default()
        };
        let (start, mut count) = (Instant::now(), 0);
        // SAFETY: the array is as long as the count says.
        unsafe {
            let users = pg_sys::GetLockConflicts(&tag, pg_sys::AccessExclusiveLock as i32, &mut count);
            (0..count as usize).all(|index| {
                while !pg_sys::VirtualXactLock(*users.add(index), false) {
                    if !goes_on(start.elapsed()) {
                        return false;
                    }
                    std::thread::sleep(Duration::from_millis(10));
                    check_for_interrupts();
                }
                true
            })
        }
    }

    /// Writes the table's changed pages to its files.
    pub fn flush_pages(self) {
        // SAFETY: the relation is open.
        unsafe { pg_sys::FlushRelationBuffers(self.raw()) }
    }
}
