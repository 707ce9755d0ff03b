//! The settings that decide how a new table is stored.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::null_mut;

use pgrx::Spi;
use pgrx::pg_sys::{self, AsPgCStr};

use crate::pg::guard;
use crate::pg::options::Invalid;

pub fn default_method() -> CString {
    // SAFETY: the setting always has a value.
    unsafe { CStr::from_ptr(pg_sys::default_table_access_method) }.to_owned()
}

/// Whether `default_table_access_method` comes from a `SET`, as in a dump.
pub fn default_method_was_set_in_session() -> bool {
    let query = "SELECT source OPERATOR(pg_catalog.=) 'session' FROM pg_catalog.pg_settings \
                 WHERE name OPERATOR(pg_catalog.=) 'default_table_access_method'";
    Spi::get_one(query) == Ok(Some(true))
}

/// A setting that any user may change, whose text stands for a `T`.
pub trait TextSetting: Sized + 'static {
    const NAME: &CStr;
    const DESCRIPTION: &CStr;

    fn parse(text: &CStr) -> Result<Self, Invalid>;

    fn define() {
        // PostgreSQL keeps the address for good.
        let variable = Box::leak(Box::new(Cell::new(null_mut::<c_char>())));
        // SAFETY: the strings and the variable are static.
        unsafe {
            pg_sys::DefineCustomStringVariable(
                Self::NAME.as_ptr(),
                Self::DESCRIPTION.as_ptr(),
                std::ptr::null(),
                variable.as_ptr(),
                c"".as_ptr(),
                pg_sys::GucContext::PGC_USERSET,
                0,
                Some(check::<Self>),
                None,
                None,
            );
        }
    }

    fn current() -> Self {
        // SAFETY: the setting was defined when the library was loaded, and its value is never null.
        let text = unsafe { CStr::from_ptr(pg_sys::GetConfigOption(Self::NAME.as_ptr(), false, false)) };
        Self::parse(text).unwrap_or_else(|invalid| invalid.raise())
    }
}

unsafe extern "C-unwind" fn check<T: TextSetting>(
    value: *mut *mut c_char,
    _extra: *mut *mut c_void,
    _source: pg_sys::GucSource::Type,
) -> bool {
    // SAFETY: PostgreSQL passes the proposed text, and reports the strings that a failing check leaves.
    guard(|| unsafe {
        let Err(invalid) = T::parse(CStr::from_ptr(*value)) else { return true };
        pg_sys::GUC_check_errmsg_string = invalid.message.as_pg_cstr();
        pg_sys::GUC_check_errdetail_string = invalid.detail.as_pg_cstr();
        false
    })
}
