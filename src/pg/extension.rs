//! The extension in this database. The library may be loaded before it is created, and after it is dropped.

use std::ffi::CStr;
use std::ptr::null_mut;

use ao_format::Orientation;
use pgrx::FromDatum;
use pgrx::pg_sys::SysCacheIdentifier::AMOID;
use pgrx::pg_sys::{self, Oid};

use super::options::catalog::{self, Holder, Table};
use super::options::{Options, method_name};

/// One of our two access methods, which stands for the extension. Invalid in a database without it.
fn first_method() -> Oid {
    // SAFETY: the name is a C string.
    unsafe { pg_sys::get_am_oid(method_name(Orientation::Row).as_ptr(), true) }
}

pub(super) fn exists() -> bool {
    first_method() != Oid::INVALID
}

/// Whether this transaction has created the extension.
pub fn is_new() -> bool {
    // SAFETY: the key is that of the cache, and the row is read while it is pinned.
    unsafe {
        let row = pg_sys::SearchSysCache1(AMOID as i32, first_method().into());
        !row.is_null() && {
            let inserter = pg_sys::submodules::htup::HeapTupleHeaderGetXmin((*row).t_data);
            pg_sys::ReleaseSysCache(row);
            pg_sys::TransactionIdIsCurrentTransactionId(inserter)
        }
    }
}

/// Whether the database has the catalog of 0.1.0 still.
pub(super) fn is_first_release() -> bool {
    let lock = pg_sys::AccessShareLock as i32;
    // SAFETY: both columns are never NULL, and each row is read before the next is fetched.
    unsafe {
        let catalog = pg_sys::table_open(pg_sys::ExtensionRelationId, lock);
        let scan = pg_sys::systable_beginscan(catalog, Oid::INVALID, false, null_mut(), 0, null_mut());
        let mut rows = std::iter::from_fn(|| Some(pg_sys::systable_getnext(scan)).filter(|row| !row.is_null()));
        let found = rows.any(|row| {
            let column = |number: u32| pg_sys::heap_getattr(row, number as i32, (*catalog).rd_att, &mut false);
            CStr::from_ptr(column(pg_sys::Anum_pg_extension_extname).cast_mut_ptr()) == c"pg_ao"
                && <&[u8]>::from_datum(column(pg_sys::Anum_pg_extension_extversion), false) == Some(b"0.1.0")
        });
        pg_sys::systable_endscan(scan);
        pg_sys::table_close(catalog, lock);
        found
    }
}

/// Makes every backend forget what it has concluded from the extension's version.
pub fn announce_update() {
    // SAFETY: it only queues a message.
    unsafe { pg_sys::CacheInvalidateRelcacheAll() }
}

/// Before 17, an option records that a partitioned table's method is heap. It depends on no method of ours, and
/// would outlive the extension, without which no dump of the table could be restored.
pub(super) fn before_dropping_method(method: Oid) {
    if method != first_method() {
        return;
    }
    let is_marked = |table: &Table| table.is_partitioned() && table.options().append_optimized == Some(false);
    for table in Table::of_users().into_iter().filter(is_marked) {
        // SAFETY: any OID may be locked.
        unsafe { pg_sys::LockRelationOid(table.oid(), pg_sys::ShareUpdateExclusiveLock as i32) };
        catalog::write(Holder::Table(table.oid()), &Options::default());
    }
}
