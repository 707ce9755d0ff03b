//! The callbacks that feed a table's rows to an index.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr::null_mut;

use ao_format::table::RowNumber;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, IndexInfo, ScanOptions, TableScanDesc};

use super::{AccessMethod, scans};
use crate::pg::storage::index::{self, KeyMaker};
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::pg::{Snapshot, guard};

pub trait IndexBuilds {
    type Scan;
    /// Raises an error if the table cannot have such an index.
    fn check_index(table: Relation, index: Relation);
    /// Returns the number of live rows.
    fn build(build: &mut IndexBuild, scan: &mut Self::Scan) -> f64;
    /// Adds the rows that a concurrent build missed. Returns the number of rows that the snapshot sees.
    fn validate(validation: &mut Validation) -> u64;
}

/// An index that is being built.
pub struct IndexBuild {
    pub table: Relation,
    pub snapshot: Snapshot,
    /// The pages of the table's file that the index asks for, unless it wants all.
    pub pages: Option<Range<u32>>,
    pub reports_progress: bool,
    keys: KeyMaker,
    callback: pg_sys::IndexBuildCallback,
    state: *mut c_void,
}

impl IndexBuild {
    /// Where each row is to be stored.
    pub fn slot(&self) -> Slot {
        self.keys.slot
    }

    /// Hands the slot's row to the index. Only rows that are alive are checked for uniqueness.
    #[inline]
    pub fn add(&mut self, row: RowNumber, is_alive: bool) {
        // SAFETY: the callback and its state came together from the build.
        unsafe { self.keys.pass_to(self.callback, self.state, row, is_alive) }
    }
}

/// An index that `CREATE INDEX CONCURRENTLY` is completing.
pub struct Validation {
    pub table: Relation,
    pub snapshot: Snapshot,
    keys: KeyMaker,
    state: *mut pg_sys::ValidateIndexState,
}

impl Validation {
    /// Where each row is to be stored.
    pub fn slot(&self) -> Slot {
        self.keys.slot
    }

    /// The rows that the index has already.
    pub fn indexed_rows(&mut self) -> impl Iterator<Item = RowNumber> {
        // SAFETY: PostgreSQL has sorted them before the callback.
        unsafe { index::indexed_rows((*self.state).tuplesort) }
    }

    /// Inserts the slot's row, if it belongs in the index.
    pub fn add(&mut self, row: RowNumber) {
        let is_inserted = self.keys.insert(row);
        // SAFETY: the state outlives the callback.
        unsafe { (*self.state).tups_inserted += f64::from(is_inserted) };
    }
}

pub(super) fn register<M: AccessMethod>(routine: &mut pg_sys::TableAmRoutine) {
    routine.index_build_range_scan = Some(build::<M>);
    routine.index_validate_scan = Some(validate::<M>);
}

/// A concurrent build reads under a snapshot of its own, and any other reads every row.
unsafe fn begin_scan<M: AccessMethod>(table: Relation, is_concurrent: bool) -> TableScanDesc {
    // SAFETY: the table is open, and the scan's end unregisters a temporary snapshot.
    unsafe {
        let (snapshot, temporary) = match is_concurrent {
            true => (pg_sys::RegisterSnapshot(pg_sys::GetTransactionSnapshot()), ScanOptions::SO_TEMP_SNAPSHOT),
            false => (Snapshot::any().raw(), 0),
        };
        let flags = ScanOptions::SO_TYPE_SEQSCAN | temporary;
        pg_guard_ffi_boundary(|| scans::begin::<M>(table.raw(), snapshot, 0, null_mut(), null_mut(), flags))
    }
}

unsafe extern "C-unwind" fn build<M: AccessMethod>(
    table: pg_sys::Relation,
    index: pg_sys::Relation,
    info: *mut IndexInfo,
    _allow_sync: bool,
    _any_visible: bool,
    reports_progress: bool,
    first_page: pg_sys::BlockNumber,
    pages: pg_sys::BlockNumber,
    callback: pg_sys::IndexBuildCallback,
    state: *mut c_void,
    given_scan: TableScanDesc,
) -> f64 {
    let is_partial = (first_page, pages) != (0, pg_sys::InvalidBlockNumber);
    // SAFETY: `info` describes the index. A given scan is one of ours, which this callback must end.
    guard(|| unsafe {
        let (table, index) = (Relation::new(table), Relation::new(index));
        M::IndexBuilds::check_index(table, index);
        let scan = if given_scan.is_null() { begin_scan::<M>(table, (*info).ii_Concurrent) } else { given_scan };
        let mut build = IndexBuild {
            table,
            snapshot: Snapshot::new((*scan).rs_snapshot),
            pages: is_partial.then(|| first_page..first_page.saturating_add(pages)),
            reports_progress,
            keys: KeyMaker::new(table, index, info),
            callback,
            state,
        };
        let live_rows = M::IndexBuilds::build(&mut build, scans::sequential::<M>(scan));
        build.keys.finish();
        pg_sys::table_endscan(scan);
        live_rows
    })
}

unsafe extern "C-unwind" fn validate<M: AccessMethod>(
    table: pg_sys::Relation,
    index: pg_sys::Relation,
    info: *mut IndexInfo,
    snapshot: pg_sys::Snapshot,
    state: *mut pg_sys::ValidateIndexState,
) {
    // SAFETY: `info` describes the index, and all five outlive the call.
    guard(|| unsafe {
        let table = Relation::new(table);
        let keys = KeyMaker::new(table, Relation::new(index), info);
        let mut validation = Validation { table, snapshot: Snapshot::new(snapshot), keys, state };
        let rows = M::IndexBuilds::validate(&mut validation);
        validation.keys.finish();
        (*state).htups += rows as f64;
    });
}
