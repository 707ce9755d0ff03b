//! The TOAST table of an AO table, which stays empty.
//!
//! A rewrite gives the new table a TOAST table only if the old one has one, so `SET ACCESS METHOD heap` depends on it.

use std::cell::Cell;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, Oid};

use crate::pg::storage::relation::Relation;
use crate::pg::sys;

const STRONGEST_LOCK: i32 = pg_sys::AccessExclusiveLock as i32;

thread_local! {
    /// The table for which `add_toast_table` has just called PostgreSQL.
    static ADDING: Cell<Option<Oid>> = const { Cell::new(None) };
}

impl Relation {
    /// By heap's rule. `SET STORAGE PLAIN` does not limit the size of our values, so it spares no AO table one.
    pub fn lacks_toast_table(self) -> bool {
        let is_plain = |column: &pg_sys::FormData_pg_attribute| {
            !column.attisdropped && column.attlen == -1 && column.attstorage as u8 == pg_sys::TYPSTORAGE_PLAIN
        };
        // SAFETY: heap's callback reads only the relation's descriptor.
        let heap_needs_one = || unsafe {
            let needs_one = (*pg_sys::GetHeapamTableAmRoutine()).relation_needs_toast_table.expect("it is required");
            pg_guard_ffi_boundary(|| needs_one(self.raw()))
        };
        self.class().reltoastrelid == Oid::INVALID
            && (heap_needs_one() || (self.is_ao() && self.descriptor().attributes().iter().any(is_plain)))
    }

    /// Adds one if it is lacking. That takes the table's strongest lock.
    pub fn add_toast_table(self) {
        let table = self.oid();
        ADDING.set(Some(table));
        // SAFETY: the relation is open, and a null pointer stands for no options.
        unsafe { pg_guard_ffi_boundary(|| sys::NewRelationCreateToastTable(table, Datum::null())) };
        ADDING.set(None);
    }

    /// Whether PostgreSQL should make a TOAST table now. It asks of a new table, and at the end of each `ALTER TABLE`.
    ///
    /// Tables made by 0.1.0 have none, and a yes would fail any `ALTER TABLE` whose own lock is weak, whatever the
    /// transaction holds. So an older table gets a no, and its TOAST table from us if the lock is there.
    pub fn answer_toast_request(self) -> bool {
        if ADDING.take() == Some(self.oid()) || self.data().rd_createSubid != 0 {
            return self.lacks_toast_table();
        }
        // SAFETY: the relation is open.
        if unsafe { pg_sys::CheckRelationLockedByMe(self.raw(), STRONGEST_LOCK, false) } {
            self.add_toast_table();
        }
        false
    }
}
