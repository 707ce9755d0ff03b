//! The callbacks that look up single rows.

use ao_format::table::{RowNumber, Xid};
use pgrx::pg_sys::{self, IndexFetchTableData, ItemPointer, TableScanDesc, TupleTableSlot};

use crate::pg::owned::Deferred;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::pg::storage::{tid, xact};
use crate::pg::{Snapshot, guard};

/// Why a lookup found no row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unseen {
    ByThisSnapshot,
    /// An index may drop its entry.
    ByAnyone,
}

pub trait Fetches {
    /// What an index scan keeps between its lookups.
    type IndexFetch: Default;
    /// `state` is made by its first call. A unique check begins a fetch for each old version, and most need none.
    fn fetch_for_index<'a>(
        state: impl FnOnce() -> &'a mut Self::IndexFetch,
        relation: Relation,
        row: RowNumber,
        snapshot: Snapshot,
        slot: Slot,
    ) -> Result<(), Unseen>
    where
        Self::IndexFetch: 'a;

    fn fetch_version(relation: Relation, row: RowNumber, snapshot: Snapshot, slot: Slot) -> bool;
    /// No row has this number, or a higher one.
    fn next_row_number(relation: Relation) -> RowNumber;
    fn latest_version(relation: Relation, row: RowNumber, snapshot: Snapshot) -> RowNumber;
    fn is_visible(relation: Relation, row: RowNumber, snapshot: Snapshot) -> bool;
    /// Returns the newest deletion among the chosen rows, which queries on a standby must have seen.
    fn choose_deletable(relation: Relation, entries: IndexEntries<'_>) -> Xid;
}

/// The entries of an index page that the index would like to delete.
pub struct IndexEntries<'a> {
    pub entries: &'a mut [pg_sys::TM_IndexDelete],
    /// By each entry's `id`.
    pub statuses: &'a mut [pg_sys::TM_IndexStatus],
    /// The index is guessing, to avoid a page split.
    pub is_bottom_up: bool,
    count: &'a mut i32,
}

impl IndexEntries<'_> {
    /// Gives the index only the first `len` entries back.
    pub fn truncate(self, len: usize) {
        *self.count = len.min(self.entries.len()) as i32;
    }
}

pub(super) fn register<F: Fetches>(routine: &mut pg_sys::TableAmRoutine) {
    routine.index_fetch_begin = Some(begin::<F>);
    routine.index_fetch_reset = Some(reset);
    routine.index_fetch_end = Some(end::<F>);
    routine.index_fetch_tuple = Some(fetch_for_index::<F>);
    routine.tuple_fetch_row_version = Some(fetch_version::<F>);
    routine.tuple_tid_valid = Some(is_valid::<F>);
    routine.tuple_get_latest_tid = Some(latest_version::<F>);
    routine.tuple_satisfies_snapshot = Some(is_visible::<F>);
    routine.index_delete_tuples = Some(choose_deletable::<F>);
}

type Descriptor<F> = Deferred<IndexFetchTableData, <F as Fetches>::IndexFetch>;

extern "C-unwind" fn begin<F: Fetches>(relation: pg_sys::Relation) -> *mut IndexFetchTableData {
    guard(|| Descriptor::<F>::allocate(IndexFetchTableData { rel: relation }))
}

extern "C-unwind" fn reset(_: *mut IndexFetchTableData) {}

unsafe extern "C-unwind" fn end<F: Fetches>(descriptor: *mut IndexFetchTableData) {
    // SAFETY: the descriptor came from `begin`, and is not used again.
    guard(|| unsafe { Descriptor::<F>::free(descriptor) });
}

unsafe extern "C-unwind" fn fetch_for_index<F: Fetches>(
    descriptor: *mut IndexFetchTableData,
    tid: ItemPointer,
    snapshot: pg_sys::Snapshot,
    slot: *mut TupleTableSlot,
    call_again: *mut bool,
    all_dead: *mut bool,
) -> bool {
    // SAFETY: the descriptor came from `begin`. Of the pointers, only `all_dead` may be null.
    guard(|| unsafe {
        let relation = Relation::new((*descriptor).rel);
        let state = || Descriptor::<F>::state(descriptor, Default::default);
        let outcome = tid::row(*tid)
            .ok_or(Unseen::ByAnyone)
            .and_then(|row| F::fetch_for_index(state, relation, row, Snapshot::new(snapshot), Slot::new(slot)));
        *call_again = false;
        if let Some(all_dead) = all_dead.as_mut() {
            *all_dead = outcome == Err(Unseen::ByAnyone);
        }
        outcome.is_ok()
    })
}

unsafe extern "C-unwind" fn fetch_version<F: Fetches>(
    relation: pg_sys::Relation,
    tid: ItemPointer,
    snapshot: pg_sys::Snapshot,
    slot: *mut TupleTableSlot,
) -> bool {
    // SAFETY: all four are live for the call.
    let (relation, row, snapshot, slot) =
        unsafe { (Relation::new(relation), tid::row(*tid), Snapshot::new(snapshot), Slot::new(slot)) };
    guard(|| row.is_some_and(|row| F::fetch_version(relation, row, snapshot, slot)))
}

unsafe extern "C-unwind" fn is_valid<F: Fetches>(scan: TableScanDesc, tid: ItemPointer) -> bool {
    // SAFETY: both are live for the call, and a scan keeps its relation open.
    let (relation, tid) = unsafe { (Relation::new((*scan).rs_rd), *tid) };
    let blocks = guard(|| F::next_row_number(relation)).0.div_ceil(tid::ROWS_PER_BLOCK);
    tid.ip_posid != 0 && u64::from(tid::block(tid)) < blocks
}

unsafe extern "C-unwind" fn latest_version<F: Fetches>(scan: TableScanDesc, tid: ItemPointer) {
    // SAFETY: both are live for the call, and a scan keeps its relation and its snapshot.
    let (relation, snapshot, tid) =
        unsafe { (Relation::new((*scan).rs_rd), Snapshot::new((*scan).rs_snapshot), &mut *tid) };
    if let Some(row) = tid::row(*tid) {
        *tid = tid::of(guard(|| F::latest_version(relation, row, snapshot)));
    }
}

unsafe extern "C-unwind" fn is_visible<F: Fetches>(
    relation: pg_sys::Relation,
    slot: *mut TupleTableSlot,
    snapshot: pg_sys::Snapshot,
) -> bool {
    // SAFETY: all three are live for the call.
    let (relation, slot, snapshot) = unsafe { (Relation::new(relation), Slot::new(slot), Snapshot::new(snapshot)) };
    guard(|| slot.row_number().is_some_and(|row| F::is_visible(relation, row, snapshot)))
}

unsafe extern "C-unwind" fn choose_deletable<F: Fetches>(
    relation: pg_sys::Relation,
    request: *mut pg_sys::TM_IndexDeleteOp,
) -> pg_sys::TransactionId {
    // SAFETY: the request is ours to change for the call, and both of its arrays have `ndeltids` elements.
    let (relation, entries) = unsafe {
        let request = &mut *request;
        let len = request.ndeltids as usize;
        let entries = IndexEntries {
            entries: std::slice::from_raw_parts_mut(request.deltids, len),
            statuses: std::slice::from_raw_parts_mut(request.status, len),
            is_bottom_up: request.bottomup,
            count: &mut request.ndeltids,
        };
        (Relation::new(relation), entries)
    };
    xact::raw(guard(|| F::choose_deletable(relation, entries)))
}
