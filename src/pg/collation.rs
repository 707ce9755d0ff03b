//! The order of strings, and when their bytes may stand for it.

use std::cmp::Ordering;

use pgrx::pg_sys::{self, Oid, ffi::pg_guard_ffi_boundary};

#[cfg(not(feature = "pg18"))]
unsafe extern "C-unwind" {
    fn lc_collate_is_c(collation: Oid) -> bool;
}

/// The first fields of `pg_locale_struct`.
#[cfg(feature = "pg18")]
#[repr(C)]
struct Locale {
    provider: u8,
    deterministic: bool,
    collate_is_c: bool,
}

#[cfg(feature = "pg18")]
unsafe extern "C-unwind" {
    fn pg_newlocale_from_collation(collation: Oid) -> *const Locale;
}

#[cfg(feature = "pg18")]
unsafe fn lc_collate_is_c(collation: Oid) -> bool {
    // SAFETY: a valid collation has a locale, which is kept for the session.
    unsafe { (*pg_newlocale_from_collation(collation)).collate_is_c }
}

/// Whether strings sort by their bytes.
pub fn is_bytewise(collation: Oid) -> bool {
    // SAFETY: a catalog lookup.
    collation != Oid::INVALID && unsafe { pg_guard_ffi_boundary(|| lc_collate_is_c(collation)) }
}

pub fn compare(left: &[u8], right: &[u8], collation: Oid) -> Ordering {
    let (left_len, right_len) = (left.len() as i32, right.len() as i32);
    // SAFETY: it reads that many bytes of each string, and no value is longer than 1 GB.
    unsafe { pg_sys::varstr_cmp(left.as_ptr().cast(), left_len, right.as_ptr().cast(), right_len, collation) }.cmp(&0)
}
