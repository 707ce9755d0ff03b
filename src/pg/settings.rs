//! Changes settings for a while.

use std::ffi::CStr;

use pgrx::pg_sys::{self, GucAction, GucContext, GucSource};

/// Runs `body` under these settings. An error leaves restoring them to the abort.
pub fn with_settings<R>(settings: &[(&CStr, &CStr)], body: impl FnOnce() -> R) -> R {
    // SAFETY: the names and values are C strings.
    unsafe {
        let level = pg_sys::NewGUCNestLevel();
        for (name, value) in settings {
            let (context, source) = (GucContext::PGC_SUSET, GucSource::PGC_S_SESSION);
            let action = GucAction::GUC_ACTION_SAVE;
            pg_sys::set_config_option(name.as_ptr(), value.as_ptr(), context, source, action, true, 0, false);
        }
        let result = body();
        pg_sys::AtEOXact_GUC(false, level);
        result
    }
}
