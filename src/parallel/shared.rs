//! What the processes of a parallel scan share.

use std::sync::atomic::{AtomicU64, Ordering};

use super::layout::{Layout, Pin};
use crate::pg::Snapshot;
use crate::pg::shared_memory::{Shared, SharedSpace, shareable};
use crate::pg::storage::relation::Relation;
use crate::storage::{self, Table};

shareable! {
    struct State {
        pin: Pin,
        chunk_count: u64,
        next_chunk: AtomicU64,
    }
}

/// A scan's state in dynamic shared memory.
#[derive(Clone, Copy)]
pub struct SharedScan(Shared<State>);

impl SharedScan {
    pub const fn size() -> usize {
        size_of::<State>()
    }

    /// The leader calls this before any process scans.
    pub fn initialize(space: SharedSpace, relation: Relation, snapshot: Snapshot) -> Self {
        storage::flush_visible(relation, snapshot);
        let table = Table::open(relation);
        let pin = Pin::now(&table);
        let chunk_count = Layout::new(&table, pin).chunk_count() as u64;
        Self(space.initialize(State { pin, chunk_count, next_chunk: AtomicU64::new(0) }))
    }

    pub fn attach(space: SharedSpace) -> Self {
        Self(space.attach())
    }

    /// For a rescan, while no worker runs.
    pub fn reset(&self) {
        self.0.next_chunk.store(0, Ordering::Relaxed);
    }

    pub(super) fn layout(&self, table: &Table) -> Layout {
        let layout = Layout::new(table, self.0.pin);
        assert_eq!(layout.chunk_count() as u64, self.0.chunk_count, "the processes of a scan disagree on its chunks");
        layout
    }

    pub(super) fn claim(&self) -> usize {
        self.0.next_chunk.fetch_add(1, Ordering::Relaxed) as usize
    }
}
