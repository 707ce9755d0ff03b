//! Scan descriptors, and sequential and TID range scans.

use std::ffi::c_int;

use pgrx::pg_sys::{self, ParallelTableScanDesc, ScanOptions, TableScanDesc, TupleTableSlot};

use super::analyze::Sampler;
use super::block_scan::BlockScan;
use super::callbacks;
use super::cursor::Cursor;
use crate::parallel::{Scan, SharedScan};
use crate::pg::owned::Extended;
use crate::pg::relation::Relation;
use crate::pg::slot::Slot;
use crate::pg::{Snapshot, View, scan_keys, table_am, tid};
use crate::storage::Fetcher;

pub enum State {
    Sequential(Box<Cursor>),
    Blocks(Box<BlockScan>),
    Analyze(Box<Sampler>),
    /// A TID scan's descriptor serves only to name the table and the snapshot.
    Tids,
}

pub type Descriptor = Extended<pg_sys::TableScanDescData, State>;

/// Our shared state follows PostgreSQL's.
const SHARED_AT: usize = size_of::<pg_sys::ParallelTableScanDescData>().next_multiple_of(8);

/// # Safety
/// `scan` is a live sequential scan of ours.
pub unsafe fn cursor<'a>(scan: TableScanDesc) -> &'a mut Cursor {
    // SAFETY: by the caller's promise.
    let State::Sequential(cursor) = &mut unsafe { Descriptor::of(scan) }.state else { panic!("not a sequential scan") };
    cursor
}

callbacks! {
    fn begin(
        raw: pg_sys::Relation,
        snapshot: pg_sys::Snapshot,
        key_count: c_int,
        keys: *mut pg_sys::ScanKeyData,
        parallel: ParallelTableScanDesc,
        flags: u32,
    ) -> TableScanDesc {
        let (relation, view) = (Relation::new(raw), Snapshot::new(snapshot));
        let state = if flags & ScanOptions::SO_TYPE_ANALYZE != 0 {
            State::Analyze(Box::new(Sampler::new(relation)))
        } else if flags & ScanOptions::SO_TYPE_BITMAPSCAN != 0 {
            State::Blocks(Box::new(BlockScan::for_bitmap(relation, view)))
        } else if flags & ScanOptions::SO_TYPE_SAMPLESCAN != 0 {
            State::Blocks(Box::new(BlockScan::for_sample(relation, view)))
        } else if flags & ScanOptions::SO_TYPE_TIDSCAN != 0 {
            State::Tids
        } else {
            let shared = (!parallel.is_null()).then(|| SharedScan::attach(parallel.cast::<u8>().add(SHARED_AT)));
            State::Sequential(Box::new(Cursor::new(relation, Scan::new(relation, view, shared), shared.is_some())))
        };
        pg_sys::RelationIncrementReferenceCount(raw);
        let mut header = pg_sys::TableScanDescData {
            rs_rd: raw,
            rs_snapshot: snapshot,
            rs_nkeys: key_count,
            rs_flags: flags,
            rs_parallel: parallel,
            ..Default::default()
        };
        scan_keys::set(&mut header, keys);
        Descriptor::allocate(header, state)
    }

    fn end(scan: TableScanDesc) {
        if let State::Analyze(sampler) = &Descriptor::of(scan).state {
            sampler.finish();
        }
        let header = *scan;
        Descriptor::free(scan);
        scan_keys::free(&header);
        pg_sys::RelationDecrementReferenceCount(header.rs_rd);
        if header.rs_flags & ScanOptions::SO_TEMP_SNAPSHOT != 0 {
            pg_sys::UnregisterSnapshot(header.rs_snapshot);
        }
    }

    fn rescan(scan: TableScanDesc, keys: *mut pg_sys::ScanKeyData, _: bool, _: bool, _: bool, _: bool) {
        scan_keys::set(&mut *scan, keys);
        let (relation, snapshot) = (Relation::new((*scan).rs_rd), Snapshot::new((*scan).rs_snapshot));
        match &mut Descriptor::of(scan).state {
            // Other snapshots see what has been written since the scan began.
            State::Sequential(cursor) if snapshot.view() != View::Mvcc && (*scan).rs_parallel.is_null() => {
                **cursor = Cursor::new(relation, Scan::new(relation, snapshot, None), false);
            }
            State::Sequential(cursor) => cursor.rewind(),
            State::Blocks(blocks) => blocks.rewind(),
            State::Analyze(_) | State::Tids => {}
        }
    }

    fn set_tid_range(scan: TableScanDesc, first: pg_sys::ItemPointer, last: pg_sys::ItemPointer) {
        cursor(scan).limits = Some(tid::first_row_from(*first)..tid::first_row_after(*last));
    }

    fn next(scan: TableScanDesc, direction: pg_sys::ScanDirection::Type, slot: *mut TupleTableSlot) -> bool {
        let (relation, snapshot) = (Relation::new((*scan).rs_rd), Snapshot::new((*scan).rs_snapshot));
        while let Some(row) = cursor(scan).next(direction != pg_sys::ScanDirection::BackwardScanDirection, Slot::new(slot)) {
            if !scan_keys::accept(&*scan, Slot::new(slot)) {
                continue;
            }
            // A dirty snapshot must say whom to wait for, as of now.
            if snapshot.view() != View::Dirty
                || Fetcher::with_recent(relation, |fetcher| fetcher.find_visible(row.number, snapshot).is_ok())
            {
                return true;
            }
        }
        false
    }

    fn shared_size(_: pg_sys::Relation) -> usize {
        SHARED_AT + SharedScan::size()
    }

    fn initialize_shared(relation: pg_sys::Relation, parallel: ParallelTableScanDesc) -> usize {
        let relation = Relation::new(relation);
        table_am::name_table(&mut *parallel, relation);
        SharedScan::initialize(parallel.cast::<u8>().add(SHARED_AT), relation, Snapshot::any());
        SHARED_AT + SharedScan::size()
    }

    fn reset_shared(_: pg_sys::Relation, parallel: ParallelTableScanDesc) {
        SharedScan::attach(parallel.cast::<u8>().add(SHARED_AT)).reset();
    }
}
