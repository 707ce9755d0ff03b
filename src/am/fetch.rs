//! Callbacks that look up single rows.

use ao_format::table::Xid;
use ao_vector::Scalar;

use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::{Slot, SystemColumns};
use crate::pg::storage::table_am::{Fetches, IndexEntries, Unseen};
use crate::pg::storage::tid;
use crate::pg::{Snapshot, datum};
use crate::storage::{Fetcher, RowHeader, RowNumber, Table, is_superseded};

/// A B-tree that is about to split a page asks about all of it. Give up once this many rows in a row turn out alive.
const BOTTOM_UP_PATIENCE: usize = 12;

fn fetch(fetcher: &mut Fetcher, row: RowNumber, snapshot: Snapshot, slot: Slot) -> Result<(), Unseen> {
    let header = fetcher.find_visible(row, snapshot)?;
    fetcher.store(header, slot);
    Ok(())
}

pub fn system_columns(relation: Relation, row: RowNumber) -> Option<SystemColumns> {
    Fetcher::with_recent(relation, |fetcher| fetcher.find(row).map(RowHeader::system_columns))
}

pub fn copy_value(relation: Relation, row: RowNumber, column: usize, into: &mut [u8]) {
    Fetcher::with_recent(relation, |fetcher| {
        fetcher.values(row, &[column], |_, value| match value {
            Scalar::Bytes(bytes) => into.copy_from_slice(bytes),
            _ => datum::mismatch(),
        });
    });
}

/// An index scan's first lookups share the backend's fetcher, which has its blocks open. A subscriber, a unique check and
/// a statement on one row each begin a scan for a single row.
const SHARED_LOOKUPS: u32 = 4;

#[derive(Default)]
pub struct IndexFetch {
    shared_lookups: u32,
    own: Option<Fetcher>,
}

pub struct AoFetches;

impl Fetches for AoFetches {
    type IndexFetch = IndexFetch;

    #[inline]
    fn fetch_for_index<'a>(
        state: impl FnOnce() -> &'a mut IndexFetch,
        relation: Relation,
        row: RowNumber,
        snapshot: Snapshot,
        slot: Slot,
    ) -> Result<(), Unseen> {
        if is_superseded(relation, row, snapshot) {
            return Err(Unseen::ByThisSnapshot);
        }
        let state = state();
        if state.shared_lookups < SHARED_LOOKUPS {
            state.shared_lookups += 1;
            return Fetcher::with_recent(relation, |fetcher| fetch(fetcher, row, snapshot, slot));
        }
        fetch(state.own.get_or_insert_with(|| Fetcher::new(relation)), row, snapshot, slot)
    }

    fn fetch_version(relation: Relation, row: RowNumber, snapshot: Snapshot, slot: Slot) -> bool {
        Fetcher::with_recent(relation, |fetcher| fetch(fetcher, row, snapshot, slot).is_ok())
    }

    fn next_row_number(relation: Relation) -> RowNumber {
        Table::open(relation).meta().next_row
    }

    fn latest_version(relation: Relation, row: RowNumber, snapshot: Snapshot) -> RowNumber {
        Fetcher::with_recent(relation, |fetcher| fetcher.latest_version(row, snapshot))
    }

    fn is_visible(relation: Relation, row: RowNumber, snapshot: Snapshot) -> bool {
        Fetcher::with_recent(relation, |fetcher| fetcher.is_visible(row, snapshot))
    }

    fn choose_deletable(relation: Relation, request: IndexEntries<'_>) -> Xid {
        let (entries, statuses, is_bottom_up) = (&mut *request.entries, &mut *request.statuses, request.is_bottom_up);
        let mut considered = entries.len();
        if is_bottom_up {
            // Duplicates are the likely old versions, and among them the lowest numbers.
            entries.sort_by_key(|entry| !statuses[entry.id as usize].promising);
            considered = entries.partition_point(|entry| statuses[entry.id as usize].promising);
        }
        entries[..considered].sort_unstable_by_key(|entry| tid::first_row_from(entry.tid));
        let (mut newest, mut deletable_end) = (Xid::NONE, 0);
        Fetcher::with_recent(relation, |fetcher| {
            for (index, entry) in entries.iter().enumerate() {
                if is_bottom_up && index - deletable_end == BOTTOM_UP_PATIENCE {
                    break;
                }
                let status = &mut statuses[entry.id as usize];
                let deleter = tid::row(entry.tid).and_then(|row| fetcher.removable(row, status.knowndeletable));
                status.knowndeletable |= deleter.is_some();
                newest = newest.newer(deleter.unwrap_or_default());
                if status.knowndeletable {
                    deletable_end = index + 1;
                }
            }
        });
        // A B-tree expects an empty list when nothing can go.
        request.truncate(deletable_end);
        newest
    }
}
