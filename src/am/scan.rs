//! Sequential and TID range scans.

use std::ops::Range;

use super::cursor::Cursor;
use crate::parallel::{Scan, SharedScan};
use crate::pg::shared_memory::SharedSpace;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::pg::storage::table_am::SequentialScan;
use crate::pg::{Snapshot, View};
use crate::storage::{Fetcher, RowNumber, Scanned};

impl SequentialScan for Cursor {
    const SHARED_BYTES: usize = SharedScan::size();

    fn initialize_shared(space: SharedSpace, relation: Relation) {
        SharedScan::initialize(space, relation, Snapshot::any());
    }

    fn reset_shared(space: SharedSpace) {
        SharedScan::attach(space).reset();
    }

    fn begin(relation: Relation, snapshot: Snapshot, shared: Option<SharedSpace>) -> Self {
        let shared = shared.map(SharedScan::attach);
        Self::new(relation, Scan::new(relation, snapshot, shared), shared.is_some())
    }

    fn rescan(&mut self, snapshot: Snapshot) {
        if snapshot.view() == View::Mvcc || self.is_shared {
            self.rewind();
        } else {
            // Other snapshots see what has been written since the scan began.
            *self = Self::begin(self.relation, snapshot, None);
        }
    }

    fn limit_to(&mut self, rows: Range<RowNumber>) {
        self.limits = Some(rows);
    }

    #[inline]
    fn next_row(&mut self, snapshot: Snapshot, forward: bool, slot: Slot, meets_keys: impl Fn() -> bool) -> bool {
        while let Some(row) = self.next(forward, slot) {
            if !meets_keys() {
                continue;
            }
            // A rewrite by `ALTER TABLE` scans under the table's old columns.
            if slot.descriptor() != self.relation.descriptor()
                && let Some(position) = self.position()
            {
                Scanned::note(self.relation, self.scan.part(), position, slot);
            }
            // A dirty snapshot must say whom to wait for, as of now.
            if snapshot.view() != View::Dirty
                || Fetcher::with_recent(self.relation, |fetcher| fetcher.find_visible(row.number, snapshot).is_ok())
            {
                return true;
            }
        }
        Scanned::forget();
        false
    }
}
