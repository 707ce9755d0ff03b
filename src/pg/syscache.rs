//! Reads the system caches.

use pgrx::pg_sys::{self, Datum, Oid};

/// One column, unless it is NULL, from a cache whose one key is an OID. The row exists.
pub(super) fn cached<R>(cache: u32, key: Oid, column: i16, read: impl FnOnce(Datum) -> R) -> Option<R> {
    // SAFETY: the row stays pinned while it is read.
    unsafe {
        let row = pg_sys::SearchSysCache1(cache as i32, key.into());
        assert!(!row.is_null(), "object {} does not exist", key.to_u32());
        let mut is_null = false;
        let value = pg_sys::SysCacheGetAttr(cache as i32, row, column, &raw mut is_null);
        let result = (!is_null).then(|| read(value));
        pg_sys::ReleaseSysCache(row);
        result
    }
}
