//! Adds a hint to an error that PostgreSQL raises.

use std::ffi::{CStr, c_void};

use crate::pg::sys;
use pgrx::pg_sys;

/// Puts the error context stack back, also while unwinding.
struct Restore(*mut pg_sys::ErrorContextCallback);

impl Drop for Restore {
    fn drop(&mut self) {
        // SAFETY: the backend has one thread, and the callbacks of outer frames are still alive.
        unsafe { pg_sys::error_context_stack = self.0 }
    }
}

/// Gives `hint` to whatever PostgreSQL reports during `body`.
pub fn with_hint<R>(hint: &'static CStr, body: impl FnOnce() -> R) -> R {
    unsafe extern "C-unwind" fn add(hint: *mut c_void) {
        // SAFETY: context callbacks run with a report on the stack, and the argument is the hint.
        unsafe { sys::errhint(c"%s".as_ptr(), hint) };
    }

    // SAFETY: the backend has one thread, and the callback is unlinked before this frame ends.
    unsafe {
        let (previous, arg) = (pg_sys::error_context_stack, hint.as_ptr().cast_mut().cast());
        let mut callback = pg_sys::ErrorContextCallback { previous, callback: Some(add), arg };
        let _restore = Restore(previous);
        pg_sys::error_context_stack = &raw mut callback;
        body()
    }
}
