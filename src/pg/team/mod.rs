//! What the processes that run one executor node have in common: memory, temporary files and ways to wait.
//!
//! A node outside a parallel plan has a team of one, in private memory, and runs the same code. Nothing counts on a
//! number of members: any process may come late, or never.

mod departures;
mod files;
mod memory;
mod waiting;

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use pgrx::pg_sys;

pub use super::shared_memory::Shareable;
pub(crate) use super::shared_memory::shareable;
pub(super) use departures::dismiss_workers;
pub use files::FilePlace;
pub use memory::Block;
pub use waiting::{Stage, Tasks};

/// How many values [`Team::state`] can hold.
const SLOTS: usize = 8;

/// The bytes that one process may use for a node's hash tables: `work_mem` times `hash_mem_multiplier`.
pub fn hash_memory_limit() -> usize {
    // SAFETY: it only reads two settings.
    unsafe { pg_sys::get_hash_memory_limit() }
}

/// What starts from zero in every run of the node.
#[derive(Default)]
#[repr(C)]
struct RunState {
    /// The hash of each value's type and name, and its address.
    slots: [[AtomicU64; 2]; SLOTS],
    last_allocation: AtomicU64,
    files: AtomicU32,
}

/// The node's part of the query's shared memory segment.
#[repr(C)]
struct Header {
    run: RunState,
    spilled_bytes: AtomicU64,
    processes: usize,
    segment: pg_sys::dsm_handle,
    changed: pg_sys::ConditionVariable,
    files: pg_sys::SharedFileSet,
}

#[derive(Clone, Copy)]
struct Shared {
    header: *mut Header,
    area: *mut pg_sys::dsa_area,
}

/// One process's part in one run of the node.
#[derive(Default)]
struct Member {
    shared: Option<Shared>,
    /// Shared memory may be gone once this is set.
    ended: Cell<bool>,
    private_run: RunState,
    private_memory: RefCell<Vec<Vec<u64>>>,
    files: RefCell<files::Files>,
    spilled_bytes: Cell<u64>,
}

/// The processes that run one node. Clones are the same team, until the run ends.
///
/// Dropping it calls nothing in PostgreSQL, which cleans up by itself after an error. Without an error, call
/// [`Team::restart`] before the last clone goes.
#[derive(Clone, Default)]
pub struct Team(Rc<Member>);

impl Team {
    /// The bytes to ask for in `EstimateDSMCustomScan`.
    pub const SHARED_BYTES: usize = size_of::<Header>();

    /// A team of this process only.
    pub fn alone() -> Self {
        Self::default()
    }

    /// For `InitializeDSMCustomScan`.
    ///
    /// # Safety
    /// The arguments are that callback's, `memory` has [`Team::SHARED_BYTES`], and [`Team::shut_down`] is called
    /// before the segment goes.
    pub unsafe fn lead(
        memory: *mut c_void,
        context: *mut pg_sys::ParallelContext,
        estate: *mut pg_sys::EState,
    ) -> Self {
        // SAFETY: the caller vouches for the pointers, and no worker has started.
        unsafe {
            let (segment, area) = ((*context).seg, (*estate).es_query_dsa);
            // With no segment to be had, PostgreSQL starts no workers.
            if segment.is_null() || area.is_null() {
                return Self::alone();
            }
            let header = memory.cast::<Header>();
            header.write_bytes(0, 1);
            (*header).processes = (*context).nworkers as usize + 1;
            (*header).segment = pg_sys::dsm_segment_handle(segment);
            pg_sys::ConditionVariableInit(&raw mut (*header).changed);
            pg_sys::SharedFileSetInit(&raw mut (*header).files, segment);
            Self::sharing(Some(Shared { header, area }), 0)
        }
    }

    /// For `InitializeWorkerCustomScan`.
    ///
    /// # Safety
    /// `memory` is what the leader gave to [`Team::lead`], and `estate` is this worker's.
    pub unsafe fn follow(memory: *mut c_void, estate: *mut pg_sys::EState) -> Self {
        let header = memory.cast::<Header>();
        // SAFETY: the leader has filled the header, and this worker has mapped the segment that holds it.
        unsafe {
            pg_sys::SharedFileSetAttach(&raw mut (*header).files, pg_sys::dsm_find_mapping((*header).segment));
            Self::sharing(Some(Shared { header, area: (*estate).es_query_dsa }), 0)
        }
    }

    fn sharing(shared: Option<Shared>, spilled_bytes: u64) -> Self {
        Self(Rc::new(Member { shared, spilled_bytes: Cell::new(spilled_bytes), ..Member::default() }))
    }

    /// Ends this process's part in the run and closes its files: for a rescan, and for the node's end.
    pub fn restart(&mut self) {
        self.end_run(self.0.shared);
    }

    /// Frees what the last run shared, for `ReInitializeDSMCustomScan`.
    ///
    /// # Safety
    /// No worker is running.
    pub unsafe fn reinitialize(&mut self) {
        self.restart();
        let Some(shared) = self.shared() else { return };
        // SAFETY: no other process is left, and this one's blocks have just become unusable.
        unsafe {
            memory::free_all(shared);
            pg_sys::SharedFileSetDeleteAll(&raw mut (*shared.header).files);
            (*shared.header).run = RunState::default();
        }
    }

    /// Lets go of shared memory, for `ShutdownCustomScan`. A team of one goes on: a cursor may fetch again.
    pub fn shut_down(&mut self) {
        if self.is_shared() {
            self.0.spilled_bytes.set(self.spilled_bytes());
            self.end_run(None);
        }
    }

    fn end_run(&mut self, shared: Option<Shared>) {
        self.0.files.take().close();
        self.0.ended.set(true);
        *self = Self::sharing(shared, self.0.spilled_bytes.get());
    }

    pub fn is_shared(&self) -> bool {
        self.0.shared.is_some()
    }

    pub fn is_leader(&self) -> bool {
        // SAFETY: it only reads a variable that is set when the process starts.
        unsafe { pg_sys::ParallelWorkerNumber < 0 }
    }

    /// The most processes that may take part.
    pub fn processes(&self) -> usize {
        // SAFETY: the header is mapped, and the field does not change.
        self.shared().map_or(1, |shared| unsafe { (*shared.header).processes })
    }

    /// What all members have written to temporary files, over all runs.
    pub fn spilled_bytes(&self) -> u64 {
        self.shared_spill_count().map_or(self.0.spilled_bytes.get(), |count| count.load(Ordering::Relaxed))
    }

    /// Adds to [`Team::spilled_bytes`] what a member wrote through a team of its own.
    pub fn count_spill(&self, bytes: u64) {
        self.0.spilled_bytes.update(|count| count + bytes);
        if let Some(count) = self.shared_spill_count() {
            count.fetch_add(bytes, Ordering::Relaxed);
        }
    }

    fn shared_spill_count(&self) -> Option<&AtomicU64> {
        // SAFETY: the header is mapped.
        self.shared().map(|shared| unsafe { &(*shared.header).spilled_bytes })
    }

    fn check_running(&self) {
        assert!(!self.0.ended.get(), "a node used its shared state after the run ended");
    }

    fn shared(&self) -> Option<Shared> {
        self.check_running();
        self.0.shared
    }

    fn run(&self) -> &RunState {
        // SAFETY: the header is mapped, and `RunState` is all atomics.
        self.shared().map_or(&self.0.private_run, |shared| unsafe { &(*shared.header).run })
    }
}
