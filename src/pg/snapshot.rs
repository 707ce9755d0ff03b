//! Snapshots, and what each kind makes of a transaction.

use pgrx::pg_sys;

/// A snapshot that someone else keeps alive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Snapshot(pg_sys::Snapshot);

impl Snapshot {
    /// # Safety
    /// The snapshot must stay alive for as long as the result, or a copy of it, is used.
    pub unsafe fn new(raw: pg_sys::Snapshot) -> Self {
        Self(raw)
    }
}
