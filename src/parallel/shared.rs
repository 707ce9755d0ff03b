//! What the processes of a parallel scan share.

use std::sync::atomic::{AtomicU64, Ordering};

use super::layout::{Layout, Pin};
use crate::pg::Snapshot;
use crate::pg::relation::Relation;
use crate::storage::{self, Table};

#[repr(C)]
struct State {
    pin: Pin,
    chunk_count: u64,
    next_chunk: AtomicU64,
}

/// A scan's state in dynamic shared memory.
#[derive(Clone, Copy)]
pub struct SharedScan(*const State);

impl SharedScan {
    pub fn size() -> usize {
        size_of::<State>()
    }

    /// The leader calls this before any process scans.
    ///
    /// # Safety
    /// `memory` is aligned, [`Self::size`] bytes long, and outlives every use of the result.
    pub unsafe fn initialize(memory: *mut u8, relation: Relation, snapshot: Snapshot) -> Self {
        storage::flush_visible(relation, snapshot);
        let table = Table::open(relation);
        let pin = Pin::now(&table);
        let chunk_count = Layout::new(&table, pin).chunk_count() as u64;
        // SAFETY: the caller vouches for the memory.
        unsafe { memory.cast::<State>().write(State { pin, chunk_count, next_chunk: AtomicU64::new(0) }) };
        Self(memory.cast())
    }

    /// # Safety
    /// The leader has initialized `memory`, which outlives every use of the result.
    pub unsafe fn attach(memory: *mut u8) -> Self {
        Self(memory.cast())
    }

    fn state(&self) -> &State {
        // SAFETY: promised when `self` was made.
        unsafe { &*self.0 }
    }

    /// For a rescan, while no worker runs.
    pub fn reset(&self) {
        self.state().next_chunk.store(0, Ordering::Relaxed);
    }

    pub(super) fn layout(&self, table: &Table) -> Layout {
        let layout = Layout::new(table, self.state().pin);
        assert_eq!(
            layout.chunk_count() as u64,
            self.state().chunk_count,
            "the processes of a scan disagree on its chunks"
        );
        layout
    }

    pub(super) fn claim(&self) -> usize {
        self.state().next_chunk.fetch_add(1, Ordering::Relaxed) as usize
    }
}
