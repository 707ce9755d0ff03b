//! Raising errors, and carrying PostgreSQL's own through Rust unchanged.

use std::any::Any;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind, panic_any, resume_unwind};
use std::ptr::null_mut;

use crate::pg::sys;
use pgrx::pg_sys::panic::{CaughtError, ErrorReport, pgrx_extern_c_guard};
use pgrx::{PgSqlErrorCode, pg_sys};

/// An error on its way to being raised.
pub struct Error(ErrorReport);

const DAMAGE_HINT: &str =
    "ao.verify() lists all damage to a table, and ao.salvage() returns the rows that it has spared.";
const SWAP_HINT: &str = "Stop using the table, and see \"A swapped file\" in operations.md of pg_ao's manual.";

impl Error {
    #[track_caller]
    pub fn new(code: PgSqlErrorCode, message: impl Into<String>) -> Self {
        Self(ErrorReport::new(code, message.into(), "pg_ao"))
    }

    #[track_caller]
    pub fn damage(message: String) -> Self {
        Self::new(PgSqlErrorCode::ERRCODE_DATA_CORRUPTED, message).hint(DAMAGE_HINT)
    }

    #[track_caller]
    pub(super) fn swapped_file(message: String) -> Self {
        Self::new(PgSqlErrorCode::ERRCODE_DATA_CORRUPTED, message).hint(SWAP_HINT)
    }

    pub(super) fn is_damage(report: &ErrorReport) -> bool {
        matches!(report.hint(), Some(DAMAGE_HINT | SWAP_HINT))
    }

    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self(self.0.set_detail(detail))
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self(self.0.set_hint(hint))
    }

    #[cold]
    pub fn raise(self) -> ! {
        panic_any(self.0)
    }
}

#[inline]
pub fn check_for_interrupts() {
    pgrx::check_for_interrupts!();
}

/// Runs the body of a function that PostgreSQL calls.
///
/// It stands in for `#[pg_guard]`, which raises a PostgreSQL error again without its context, position and object
/// names, and mangles unknown SQLSTATEs and text that is not UTF-8. The caller must own nothing that needs a drop.
#[inline]
pub fn guard<R>(body: impl FnOnce() -> R) -> R {
    super::out_of_memory::keep_reserve();
    let mut last_report: *mut pg_sys::ErrorData = null_mut();
    // SAFETY: the backend has one thread, and the callback is unlinked before this frame ends.
    unsafe {
        let mut callback = pg_sys::ErrorContextCallback {
            previous: pg_sys::error_context_stack,
            callback: Some(remember_report),
            arg: (&raw mut last_report).cast(),
        };
        pg_sys::error_context_stack = &raw mut callback;
        let outcome = catch_unwind(AssertUnwindSafe(body));
        pg_sys::error_context_stack = callback.previous;
        match outcome {
            Ok(result) => {
                forget_report(last_report);
                result
            }
            Err(payload) => raise_again(payload, last_report),
        }
    }
}

/// Copies the report that is being raised into a memory context of its own.
unsafe extern "C-unwind" fn remember_report(slot: *mut c_void) {
    let slot = slot.cast::<*mut pg_sys::ErrorData>();
    // SAFETY: `slot` is the variable of a running `guard`, and context callbacks run with a report on the stack.
    unsafe {
        if pg_sys::CritSectionCount > 0 {
            return;
        }
        // Without room for the copies, each would raise an error in turn, until PostgreSQL gave up and restarted.
        if sys::geterrcode() == PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY as c_int {
            super::out_of_memory::release_reserve();
        }
        forget_report(slot.replace(null_mut()));
        let memory =
            pg_sys::AllocSetContextCreateInternal(pg_sys::TopMemoryContext, c"pg_ao error".as_ptr(), 0, 1024, 8192);
        let previous = pg_sys::MemoryContextSwitchTo(memory);
        *slot = sys::CopyErrorData();
        pg_sys::MemoryContextSwitchTo(previous);
    }
}

#[inline]
unsafe fn forget_report(report: *mut pg_sys::ErrorData) {
    if !report.is_null() {
        // SAFETY: a copied report names the context that it was copied to, which holds nothing else.
        unsafe { pg_sys::MemoryContextDelete((*report).assoc_context) }
    }
}

#[cold]
unsafe fn raise_again(payload: Box<dyn Any + Send>, report: *mut pg_sys::ErrorData) -> ! {
    let from_postgres = matches!(payload.downcast_ref(), Some(CaughtError::PostgresError(_)));
    // SAFETY: Rust's frames have unwound, so a long jump skips no drop. Error recovery empties `ErrorContext`.
    unsafe {
        if from_postgres && !report.is_null() && (*report).elevel == pg_sys::PGERROR as i32 {
            drop(payload);
            pg_sys::MemoryContextSetParent((*report).assoc_context, pg_sys::ErrorContext);
            sys::ThrowErrorData(report);
            unreachable!("an error does not return");
        }
        forget_report(report);
        pgrx_extern_c_guard(|| resume_unwind(payload))
    }
}
