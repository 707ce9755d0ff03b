//! Makes a backend fail at the step that a setting names. Only test builds have this.

use std::ffi::CString;

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, PgSqlErrorCode, pg_sys};

use crate::pg::Error;
use crate::pg::storage::wal;

static FAILURE: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(None);

pub fn define_settings() {
    GucRegistry::define_string_guc(
        c"ao.failure_point",
        c"A step of writing or of VACUUM, and what happens there.",
        c"The form is \"step:action\". The actions are error, crash, and pause, which waits for advisory lock 0.",
        &FAILURE,
        GucContext::Suset,
        GucFlags::default(),
    );
}

/// No page may be locked.
pub fn point(name: &str) {
    let Some(setting) = FAILURE.get() else { return };
    match setting.to_string_lossy().split_once(':').filter(|(step, _)| *step == name) {
        None => {}
        Some((_, "crash")) => {
            // Otherwise recovery would mostly end before the step.
            wal::flush();
            // SAFETY: the signal ends the process at once.
            unsafe { libc::raise(libc::SIGKILL) };
        }
        // SAFETY: the function takes one `bigint`.
        Some((_, "pause")) => unsafe {
            pgrx::direct_function_call_as_datum(pg_sys::pg_advisory_xact_lock_shared_int8, &[Some(0.into())]);
        },
        Some(_) => Error::new(PgSqlErrorCode::ERRCODE_IO_ERROR, format!("failed at step \"{name}\"")).raise(),
    }
}
