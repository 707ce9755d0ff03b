//! Snapshots, and what each kind makes of a transaction.

use pgrx::pg_sys::{self, SnapshotType};

use crate::pg::storage::xact::{self, Xid};

/// A snapshot that someone else keeps alive.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Snapshot(pg_sys::Snapshot);

/// Which rows a snapshot sees.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    /// Those of one moment.
    Mvcc,
    /// Those committed by now, and our own.
    Latest,
    /// Those of running transactions too, each of which is reported to the caller.
    Dirty,
    /// All that `VACUUM` must keep.
    Unvacuumable,
    /// All.
    Any,
}

impl Snapshot {
    /// # Safety
    /// The snapshot must stay alive for as long as the result, or a copy of it, is used.
    pub unsafe fn new(raw: pg_sys::Snapshot) -> Self {
        Self(raw)
    }

    pub fn any() -> Self {
        Self(&raw mut pg_sys::SnapshotAnyData)
    }

    /// That of the running statement, which keeps it alive.
    pub fn active() -> Option<Self> {
        // SAFETY: there is one whenever it is asked for.
        unsafe { pg_sys::ActiveSnapshotSet().then(|| Self(pg_sys::GetActiveSnapshot())) }
    }

    /// Runs `body` under the snapshot that a statement starting now would get.
    pub fn with_fresh<R>(body: impl FnOnce(Self) -> R) -> R {
        // SAFETY: the snapshot is active for the length of the call. An error leaves popping it to the abort.
        unsafe {
            pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
            let result = body(Self(pg_sys::GetActiveSnapshot()));
            pg_sys::PopActiveSnapshot();
            result
        }
    }

    pub fn raw(self) -> pg_sys::Snapshot {
        self.0
    }

    #[inline]
    fn data<'a>(self) -> &'a pg_sys::SnapshotData {
        // SAFETY: the snapshot is alive.
        unsafe { &*self.0 }
    }

    #[inline]
    pub fn view(self) -> View {
        match self.data().snapshot_type {
            SnapshotType::SNAPSHOT_MVCC | SnapshotType::SNAPSHOT_HISTORIC_MVCC => View::Mvcc,
            SnapshotType::SNAPSHOT_SELF => View::Latest,
            SnapshotType::SNAPSHOT_DIRTY => View::Dirty,
            SnapshotType::SNAPSHOT_NON_VACUUMABLE => View::Unvacuumable,
            _ => View::Any,
        }
    }

    /// Whether an MVCC snapshot sees what a command of a transaction did.
    #[inline]
    pub fn sees(self, xid: Xid, command: u32) -> bool {
        if !self.is_after(xid) && xact::is_ours(xid) {
            return self.is_after_command(command);
        }
        self.saw_finish(xid) && xact::did_commit(xid)
    }

    /// Whether the transaction, and all before it, had finished when an MVCC snapshot was taken.
    #[inline]
    pub fn is_after(self, xid: Xid) -> bool {
        xid.precedes(xact::from_raw(self.data().xmin))
    }

    /// Whether an MVCC snapshot sees a command of our own transaction.
    #[inline]
    pub fn is_after_command(self, command: u32) -> bool {
        command < self.data().curcid
    }

    #[inline]
    pub fn saw_finish(self, xid: Xid) -> bool {
        // SAFETY: the snapshot is alive.
        self.is_after(xid) || !unsafe { pg_sys::XidInMVCCSnapshot(xact::raw(xid), self.0) }
    }

    /// Tells the user of a dirty snapshot whom to wait for.
    pub fn report_running(self, inserter: Xid, speculative_token: u32, deleter: Xid) {
        // SAFETY: these fields of a dirty snapshot are its results.
        unsafe {
            (*self.0).xmin = xact::raw(inserter);
            (*self.0).xmax = xact::raw(deleter);
            (*self.0).speculativeToken = speculative_token;
        }
    }
}
