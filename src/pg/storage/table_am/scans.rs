//! Scan descriptors, and the callbacks of every kind of scan.

use std::ffi::c_int;
use std::ops::Range;

use ao_format::table::{RowNumber, Xid};
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, ParallelTableScanDesc, SampleScanState, ScanOptions, TableScanDesc, TupleTableSlot};

use super::{AccessMethod, scan_keys};
use crate::pg::owned::Extended;
use crate::pg::shared_memory::SharedSpace;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::pg::storage::{tid, xact};
use crate::pg::{Snapshot, guard};

/// Sequential scans, parallel or not, and TID range scans.
pub trait SequentialScan {
    /// The size of a parallel scan's [`SharedSpace`].
    const SHARED_BYTES: usize;
    fn initialize_shared(space: SharedSpace, relation: Relation);
    fn reset_shared(space: SharedSpace);

    fn begin(relation: Relation, snapshot: Snapshot, shared: Option<SharedSpace>) -> Self;
    fn rescan(&mut self, snapshot: Snapshot);
    fn limit_to(&mut self, rows: Range<RowNumber>);
    /// Stores the next row for which `meets_keys` holds once it is in the slot. False at the end.
    fn next_row(&mut self, snapshot: Snapshot, forward: bool, slot: Slot, meets_keys: impl Fn() -> bool) -> bool;
}

/// Bitmap scans and `TABLESAMPLE`, which PostgreSQL leads through the blocks of the rows' TIDs.
pub trait BlockScan {
    fn for_bitmap(relation: Relation, snapshot: Snapshot) -> Self;
    fn for_sample(relation: Relation, snapshot: Snapshot) -> Self;
    fn rescan(&mut self);
    /// `offsets` is `None` where the bitmap is lossy.
    fn start_bitmap_block(&mut self, block: u32, offsets: Option<&[u16]>);
    fn next_bitmap_row(&mut self, slot: Slot) -> bool;
    fn next_sample_block(&mut self, method: SampleMethod) -> bool;
    fn next_sample_row(&mut self, method: SampleMethod, slot: Slot) -> bool;
}

/// `ANALYZE`'s scan of the pages that it has drawn.
pub trait AnalyzeScan {
    fn begin(relation: Relation) -> Self;
    fn start_page(&mut self, page: u32);
    /// Adds the rows that it passes to `counts`. False at the end of the page.
    fn next_row(&mut self, horizon: Xid, counts: RowCounts<'_>, slot: Slot) -> bool;
    fn finish(&self);
}

pub struct RowCounts<'a> {
    pub live: &'a mut f64,
    pub dead: &'a mut f64,
}

/// The `TABLESAMPLE` method of a running Sample Scan.
#[derive(Clone, Copy)]
pub struct SampleMethod(*mut SampleScanState);

impl SampleMethod {
    fn routine(&self) -> &pg_sys::TsmRoutine {
        // SAFETY: the node is running, so it has its method.
        unsafe { &*(*self.0).tsmroutine }
    }

    /// `None` if the method reads every block in turn. A result of `blocks` or more ends the scan.
    pub fn choose_block(self, blocks: u32) -> Option<u32> {
        let choose = self.routine().NextSampleBlock.filter(|_| blocks > 0)?;
        // SAFETY: the function is the node's own.
        Some(unsafe { pg_guard_ffi_boundary(|| choose(self.0, blocks)) })
    }

    /// `None` at the end of the block.
    pub fn choose_offset(self, block: u32, last_offset: u16) -> Option<u16> {
        let choose = self.routine().NextSampleTuple?;
        // SAFETY: the function is the node's own.
        Some(unsafe { pg_guard_ffi_boundary(|| choose(self.0, block, last_offset)) }).filter(|offset| *offset != 0)
    }
}

pub(super) fn register<M: AccessMethod>(routine: &mut pg_sys::TableAmRoutine) {
    routine.scan_begin = Some(begin::<M>);
    routine.scan_end = Some(end::<M>);
    routine.scan_rescan = Some(rescan::<M>);
    routine.scan_getnextslot = Some(next_row::<M>);
    routine.scan_set_tidrange = Some(set_tid_range::<M>);
    routine.scan_getnextslot_tidrange = Some(next_row::<M>);
    routine.parallelscan_estimate = Some(shared_size::<M>);
    routine.parallelscan_initialize = Some(initialize_shared::<M>);
    routine.parallelscan_reinitialize = Some(reset_shared::<M>);
    routine.scan_sample_next_block = Some(next_sample_block::<M>);
    routine.scan_sample_next_tuple = Some(next_sample_row::<M>);
    routine.scan_analyze_next_block = Some(next_analyze_block::<M>);
    routine.scan_analyze_next_tuple = Some(next_analyze_row::<M>);
    routine.scan_bitmap_next_tuple = Some(next_bitmap_row::<M>);
    #[cfg(not(from_pg18))]
    routine.scan_bitmap_next_block.replace(next_bitmap_block::<M>);
}

enum State<M: AccessMethod> {
    Sequential(Box<M::SequentialScan>),
    Blocks(Box<M::BlockScan>),
    Analyze(Box<M::AnalyzeScan>),
    /// A TID scan's descriptor serves only to name the table and the snapshot.
    Tids,
}

type Descriptor<M> = Extended<pg_sys::TableScanDescData, State<M>>;

/// # Safety
/// Here and in the next two, `scan` came from [`begin`] and has not ended.
pub(super) unsafe fn sequential<'a, M: AccessMethod>(scan: TableScanDesc) -> &'a mut M::SequentialScan {
    // SAFETY: by the caller's promise.
    let State::Sequential(scan) = &mut unsafe { Descriptor::<M>::of(scan) }.state else {
        panic!("not a sequential scan")
    };
    scan
}

unsafe fn by_blocks<'a, M: AccessMethod>(scan: TableScanDesc) -> &'a mut M::BlockScan {
    // SAFETY: by the caller's promise.
    let State::Blocks(scan) = &mut unsafe { Descriptor::<M>::of(scan) }.state else { panic!("not a scan by blocks") };
    scan
}

unsafe fn analyzing<'a, M: AccessMethod>(scan: TableScanDesc) -> &'a mut M::AnalyzeScan {
    // SAFETY: by the caller's promise.
    let State::Analyze(scan) = &mut unsafe { Descriptor::<M>::of(scan) }.state else {
        panic!("not a scan for ANALYZE")
    };
    scan
}

/// The access method's shared state follows PostgreSQL's.
const SHARED_AT: usize = size_of::<pg_sys::ParallelTableScanDescData>().next_multiple_of(8);

/// # Safety
/// `parallel` has the size that [`shared_size`] asked for.
unsafe fn shared_space<M: AccessMethod>(parallel: ParallelTableScanDesc) -> SharedSpace {
    // SAFETY: by the caller's promise. PostgreSQL ends a scan before it detaches from the segment.
    unsafe { SharedSpace::new(parallel.cast::<u8>().add(SHARED_AT), M::SequentialScan::SHARED_BYTES) }
}

pub(super) unsafe extern "C-unwind" fn begin<M: AccessMethod>(
    raw: pg_sys::Relation,
    raw_snapshot: pg_sys::Snapshot,
    key_count: c_int,
    keys: *mut pg_sys::ScanKeyData,
    parallel: ParallelTableScanDesc,
    flags: u32,
) -> TableScanDesc {
    guard(|| {
        // SAFETY: the relation and the snapshot outlive the scan, and `parallel` is null or was initialized by us.
        let (relation, snapshot, shared) = unsafe {
            (
                Relation::new(raw),
                Snapshot::new(raw_snapshot),
                (!parallel.is_null()).then(|| shared_space::<M>(parallel)),
            )
        };
        let state: State<M> = if flags & ScanOptions::SO_TYPE_ANALYZE != 0 {
            State::Analyze(Box::new(AnalyzeScan::begin(relation)))
        } else if flags & ScanOptions::SO_TYPE_BITMAPSCAN != 0 {
            State::Blocks(Box::new(BlockScan::for_bitmap(relation, snapshot)))
        } else if flags & ScanOptions::SO_TYPE_SAMPLESCAN != 0 {
            State::Blocks(Box::new(BlockScan::for_sample(relation, snapshot)))
        } else if flags & ScanOptions::SO_TYPE_TIDSCAN != 0 {
            State::Tids
        } else {
            State::Sequential(Box::new(SequentialScan::begin(relation, snapshot, shared)))
        };
        let mut header = pg_sys::TableScanDescData {
            rs_rd: raw,
            rs_snapshot: raw_snapshot,
            rs_nkeys: key_count,
            rs_flags: flags,
            rs_parallel: parallel,
            ..Default::default()
        };
        // SAFETY: `end` gives the reference back, and there are `key_count` keys.
        unsafe {
            pg_sys::RelationIncrementReferenceCount(raw);
            scan_keys::set(&mut header, keys);
        }
        Descriptor::allocate(header, state)
    })
}

unsafe extern "C-unwind" fn end<M: AccessMethod>(scan: TableScanDesc) {
    // SAFETY: the scan is ours and is not used again. It owns its keys, a reference, and a temporary snapshot.
    guard(|| unsafe {
        if let State::Analyze(scan) = &Descriptor::<M>::of(scan).state {
            scan.finish();
        }
        let header = *scan;
        Descriptor::<M>::free(scan);
        scan_keys::free(&header);
        pg_sys::RelationDecrementReferenceCount(header.rs_rd);
        if header.rs_flags & ScanOptions::SO_TEMP_SNAPSHOT != 0 {
            pg_sys::UnregisterSnapshot(header.rs_snapshot);
        }
    });
}

unsafe extern "C-unwind" fn rescan<M: AccessMethod>(
    scan: TableScanDesc,
    keys: *mut pg_sys::ScanKeyData,
    _set_options: bool,
    _allow_strategy: bool,
    _allow_sync: bool,
    _allow_page_mode: bool,
) {
    // SAFETY: the scan is ours, and new keys are as many as the old.
    guard(|| unsafe {
        scan_keys::set(&mut *scan, keys);
        let snapshot = Snapshot::new((*scan).rs_snapshot);
        match &mut Descriptor::<M>::of(scan).state {
            State::Sequential(scan) => scan.rescan(snapshot),
            State::Blocks(scan) => scan.rescan(),
            State::Analyze(_) | State::Tids => {}
        }
    });
}

unsafe extern "C-unwind" fn set_tid_range<M: AccessMethod>(
    scan: TableScanDesc,
    first: pg_sys::ItemPointer,
    last: pg_sys::ItemPointer,
) {
    // SAFETY: the scan is ours, and both bounds are given.
    guard(|| unsafe { sequential::<M>(scan).limit_to(tid::first_row_from(*first)..tid::first_row_after(*last)) });
}

unsafe extern "C-unwind" fn next_row<M: AccessMethod>(
    scan: TableScanDesc,
    direction: pg_sys::ScanDirection::Type,
    slot: *mut TupleTableSlot,
) -> bool {
    let forward = direction != pg_sys::ScanDirection::BackwardScanDirection;
    // SAFETY: the scan is ours, and the keys are tested only on a slot that holds one of its rows.
    guard(|| unsafe {
        let (snapshot, slot) = (Snapshot::new((*scan).rs_snapshot), Slot::new(slot));
        sequential::<M>(scan).next_row(snapshot, forward, slot, || scan_keys::accept(&*scan, slot))
    })
}

extern "C-unwind" fn shared_size<M: AccessMethod>(_: pg_sys::Relation) -> usize {
    SHARED_AT + M::SequentialScan::SHARED_BYTES
}

unsafe extern "C-unwind" fn initialize_shared<M: AccessMethod>(
    raw: pg_sys::Relation,
    parallel: ParallelTableScanDesc,
) -> usize {
    // SAFETY: the relation is open, and the memory has the size that we asked for.
    let (relation, header, space) = unsafe { (Relation::new(raw), &mut *parallel, shared_space::<M>(parallel)) };
    header.phs_syncscan = false;
    #[cfg(from_pg18)]
    let (field, name) = (&mut header.phs_locator, relation.data().rd_locator);
    #[cfg(not(from_pg18))]
    let (field, name) = (&mut header.phs_relid, relation.oid());
    *field = name;
    guard(|| M::SequentialScan::initialize_shared(space, relation));
    shared_size::<M>(raw)
}

unsafe extern "C-unwind" fn reset_shared<M: AccessMethod>(_: pg_sys::Relation, parallel: ParallelTableScanDesc) {
    // SAFETY: the memory has the size that we asked for.
    guard(|| M::SequentialScan::reset_shared(unsafe { shared_space::<M>(parallel) }));
}

unsafe extern "C-unwind" fn next_sample_block<M: AccessMethod>(
    scan: TableScanDesc,
    node: *mut SampleScanState,
) -> bool {
    // SAFETY: the scan is ours.
    guard(|| unsafe { by_blocks::<M>(scan) }.next_sample_block(SampleMethod(node)))
}

unsafe extern "C-unwind" fn next_sample_row<M: AccessMethod>(
    scan: TableScanDesc,
    node: *mut SampleScanState,
    slot: *mut TupleTableSlot,
) -> bool {
    // SAFETY: the scan is ours, and the slot is the node's.
    guard(|| unsafe { by_blocks::<M>(scan).next_sample_row(SampleMethod(node), Slot::new(slot)) })
}

#[cfg(not(from_pg17))]
unsafe extern "C-unwind" fn next_analyze_block<M: AccessMethod>(
    scan: TableScanDesc,
    page: u32,
    _: pg_sys::BufferAccessStrategy,
) -> bool {
    // SAFETY: the scan is ours.
    guard(|| unsafe { analyzing::<M>(scan) }.start_page(page));
    true
}

#[cfg(from_pg17)]
unsafe extern "C-unwind" fn next_analyze_block<M: AccessMethod>(
    scan: TableScanDesc,
    stream: *mut pg_sys::ReadStream,
) -> bool {
    // SAFETY: the scan is ours. Only the stream's block numbers are taken, so it reads no page.
    guard(|| unsafe {
        let page = pg_sys::read_stream_next_block(stream, &mut std::ptr::null_mut());
        page != pg_sys::InvalidBlockNumber && {
            analyzing::<M>(scan).start_page(page);
            true
        }
    })
}

unsafe extern "C-unwind" fn next_analyze_row<M: AccessMethod>(
    scan: TableScanDesc,
    horizon: pg_sys::TransactionId,
    live: *mut f64,
    dead: *mut f64,
    slot: *mut TupleTableSlot,
) -> bool {
    // SAFETY: the scan is ours, and the counts are two variables of the caller's.
    guard(|| unsafe {
        let counts = RowCounts { live: &mut *live, dead: &mut *dead };
        analyzing::<M>(scan).next_row(xact::from_raw(horizon), counts, Slot::new(slot))
    })
}

#[cfg(not(from_pg18))]
unsafe extern "C-unwind" fn next_bitmap_block<M: AccessMethod>(
    scan: TableScanDesc,
    block: *mut pg_sys::TBMIterateResult,
) -> bool {
    // SAFETY: the scan is ours, and the result has as many offsets as it says.
    guard(|| unsafe {
        crate::pg::storage::scan_nodes::rechecks::adapt();
        let offsets = usize::try_from((*block).ntuples).ok().map(|count| (*block).offsets.as_slice(count));
        by_blocks::<M>(scan).start_bitmap_block((*block).blockno, offsets);
    });
    true
}

#[cfg(not(from_pg18))]
unsafe extern "C-unwind" fn next_bitmap_row<M: AccessMethod>(
    scan: TableScanDesc,
    _: *mut pg_sys::TBMIterateResult,
    slot: *mut TupleTableSlot,
) -> bool {
    // SAFETY: the scan and the slot are the executor's.
    guard(|| unsafe { by_blocks::<M>(scan).next_bitmap_row(Slot::new(slot)) })
}

#[cfg(from_pg18)]
unsafe extern "C-unwind" fn next_bitmap_row<M: AccessMethod>(
    scan: TableScanDesc,
    slot: *mut TupleTableSlot,
    recheck: *mut bool,
    lossy_blocks: *mut u64,
    exact_blocks: *mut u64,
) -> bool {
    const MOST_OFFSETS: usize = tid::ROWS_PER_BLOCK as usize;
    // SAFETY: the arguments are the executor's, which has given the scan an iterator.
    guard(|| unsafe {
        while !by_blocks::<M>(scan).next_bitmap_row(Slot::new(slot)) {
            let mut block = pg_sys::TBMIterateResult::default();
            if !pg_sys::tbm_iterate(&raw mut (*scan).st.rs_tbmiterator, &mut block) {
                return false;
            }
            let mut offsets = [0; MOST_OFFSETS];
            let count = (!block.lossy)
                .then(|| pg_sys::tbm_extract_page_tuple(&mut block, offsets.as_mut_ptr(), MOST_OFFSETS as u32));
            let offsets = count.map(|count| &offsets[..MOST_OFFSETS.min(count as usize)]);
            by_blocks::<M>(scan).start_bitmap_block(block.blockno, offsets);
            *recheck = block.recheck;
            *if block.lossy { lossy_blocks } else { exact_blocks } += 1;
        }
        true
    })
}
