//! Makes a failed allocation in Rust an error of the statement, as one in PostgreSQL is.

use std::alloc::Layout;
use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;

use pgrx::PgSqlErrorCode;

use super::Error;

/// Raising the error and unwinding allocate too. The reserve is never written, so it takes only address space.
const RESERVE_BYTES: usize = 2 << 20;

thread_local!(static RESERVE: Cell<*mut c_void> = const { Cell::new(null_mut()) });

pub fn install() {
    std::alloc::set_alloc_error_hook(raise);
}

/// Takes the reserve again after an error has used it, if memory allows.
#[inline]
pub(super) fn keep_reserve() {
    if RESERVE.get().is_null() {
        // SAFETY: a plain allocation, which may fail.
        RESERVE.set(unsafe { libc::malloc(RESERVE_BYTES) });
    }
}

fn raise(request: Layout) {
    // SAFETY: the reserve is null or came from `malloc`, and is forgotten here.
    unsafe { libc::free(RESERVE.replace(null_mut())) };
    Error::new(PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY, "out of memory")
        .detail(format!("pg_ao could not get {} bytes.", request.size()))
        .raise()
}
