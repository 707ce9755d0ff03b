//! Lets the host interrupt work that may take long.

use std::sync::OnceLock;

static CHECK: OnceLock<fn()> = OnceLock::new();

/// `check` is called between the steps of such work from now on. It may unwind.
pub fn check_with(check: fn()) {
    CHECK.get_or_init(|| check);
}

pub fn check() {
    if let Some(check) = CHECK.get() {
        check();
    }
}
