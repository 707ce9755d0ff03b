//! Callbacks that look up single rows.

use ao_format::table::Xid;
use ao_vector::Scalar;
use pgrx::pg_sys::{self, IndexFetchTableData, ItemPointer, TableScanDesc, TupleTableSlot};

use super::callbacks;
use crate::pg::owned::Deferred;
use crate::pg::relation::Relation;
use crate::pg::slot::{Slot, SystemColumns};
use crate::pg::{Snapshot, datum, tid, xact};
use crate::storage::{Fetcher, RowHeader, RowNumber, Table, Unseen, is_superseded};

/// A unique check makes one for each old version, and most of those need no fetcher.
type Descriptor = Deferred<IndexFetchTableData, Fetcher>;

/// A B-tree that is about to split a page asks about all of it. Give up once this many rows in a row turn out alive.
const BOTTOM_UP_PATIENCE: usize = 12;

fn fetch(fetcher: &mut Fetcher, tid: pg_sys::ItemPointerData, snapshot: Snapshot, slot: Slot) -> Result<(), Unseen> {
    let header = fetcher.find_visible(tid::row(tid).ok_or(Unseen::ByAnyone)?, snapshot)?;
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

callbacks! {
    fn begin(relation: pg_sys::Relation) -> *mut IndexFetchTableData {
        Descriptor::allocate(IndexFetchTableData { rel: relation })
    }

    fn reset(_: *mut IndexFetchTableData) {}

    fn end(descriptor: *mut IndexFetchTableData) {
        Descriptor::free(descriptor);
    }

    fn for_index(
        descriptor: *mut IndexFetchTableData,
        tid: ItemPointer,
        snapshot: pg_sys::Snapshot,
        slot: *mut TupleTableSlot,
        call_again: *mut bool,
        all_dead: *mut bool,
    ) -> bool {
        let (relation, snapshot) = (Relation::new((*descriptor).rel), Snapshot::new(snapshot));
        let outcome = match tid::row(*tid) {
            Some(row) if is_superseded(relation, row, snapshot) => Err(Unseen::ByThisSnapshot),
            _ => fetch(Descriptor::state(descriptor, || Fetcher::new(relation)), *tid, snapshot, Slot::new(slot)),
        };
        *call_again = false;
        if let Some(all_dead) = all_dead.as_mut() {
            *all_dead = outcome == Err(Unseen::ByAnyone);
        }
        outcome.is_ok()
    }

    fn version(relation: pg_sys::Relation, tid: ItemPointer, snapshot: pg_sys::Snapshot, slot: *mut TupleTableSlot) -> bool {
        Fetcher::with_recent(Relation::new(relation), |fetcher| fetch(fetcher, *tid, Snapshot::new(snapshot), Slot::new(slot)).is_ok())
    }

    fn is_valid(scan: TableScanDesc, tid: ItemPointer) -> bool {
        let blocks = Table::open(Relation::new((*scan).rs_rd)).meta().next_row.0.div_ceil(tid::ROWS_PER_BLOCK);
        (*tid).ip_posid != 0 && u64::from(tid::block(*tid)) < blocks
    }

    fn latest_version(scan: TableScanDesc, tid: ItemPointer) {
        if let Some(row) = tid::row(*tid) {
            let snapshot = Snapshot::new((*scan).rs_snapshot);
            *tid = tid::of(Fetcher::with_recent(Relation::new((*scan).rs_rd), |fetcher| fetcher.latest_version(row, snapshot)));
        }
    }

    fn is_visible(relation: pg_sys::Relation, slot: *mut TupleTableSlot, snapshot: pg_sys::Snapshot) -> bool {
        Slot::new(slot).row_number().is_some_and(|row| {
            Fetcher::with_recent(Relation::new(relation), |fetcher| fetcher.is_visible(row, Snapshot::new(snapshot)))
        })
    }

    /// Returns the newest deletion among the chosen rows, which queries on a standby must have seen.
    fn choose_deletable(relation: pg_sys::Relation, request: *mut pg_sys::TM_IndexDeleteOp) -> pg_sys::TransactionId {
        let request = &mut *request;
        let entries = std::slice::from_raw_parts_mut(request.deltids, request.ndeltids as usize);
        let statuses = std::slice::from_raw_parts_mut(request.status, entries.len());
        let mut considered = entries.len();
        if request.bottomup {
            // Duplicates are the likely old versions, and among them the lowest numbers.
            entries.sort_by_key(|entry| !statuses[entry.id as usize].promising);
            considered = entries.partition_point(|entry| statuses[entry.id as usize].promising);
        }
        entries[..considered].sort_unstable_by_key(|entry| tid::first_row_from(entry.tid));
        let (mut newest, mut deletable_end) = (Xid::NONE, 0);
        Fetcher::with_recent(Relation::new(relation), |fetcher| {
            for (index, entry) in entries.iter().enumerate() {
                if request.bottomup && index - deletable_end == BOTTOM_UP_PATIENCE {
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
        request.ndeltids = deletable_end as i32;
        xact::raw(newest)
    }
}
