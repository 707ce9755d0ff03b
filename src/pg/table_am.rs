//! The parts of the table access method interface that differ between majors, and a table's files.

use std::ffi::c_char;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, ForkNumber, TableScanDesc, TupleTableSlot};

use super::guard;
use super::relation::Relation;
use super::slot::Slot;

#[cfg(feature = "pg15")]
type FileLocator = pg_sys::RelFileNode;
#[cfg(not(feature = "pg15"))]
type FileLocator = pg_sys::RelFileLocator;

#[cfg(feature = "pg15")]
pub type UpdateIndexes = bool;
#[cfg(not(feature = "pg15"))]
pub type UpdateIndexes = pg_sys::TU_UpdateIndexes::Type;

/// Whether all indexes need entries for a new version, or none.
pub fn update_indexes(all: bool) -> UpdateIndexes {
    #[cfg(feature = "pg15")]
    return all;
    #[cfg(not(feature = "pg15"))]
    if all { pg_sys::TU_UpdateIndexes::TU_All } else { pg_sys::TU_UpdateIndexes::TU_None }
}

/// Fills in the access method's share of a parallel scan's header.
pub fn name_table(header: &mut pg_sys::ParallelTableScanDescData, relation: Relation) {
    header.phs_syncscan = false;
    #[cfg(feature = "pg18")]
    let (field, name) = (&mut header.phs_locator, relation.data().rd_locator);
    #[cfg(not(feature = "pg18"))]
    let (field, name) = (&mut header.phs_relid, relation.oid());
    *field = name;
}

/// The scans that PostgreSQL leads block by block.
pub trait BlockScans {
    /// `offsets` is `None` when the bitmap is lossy there.
    ///
    /// # Safety
    /// Here and below, `scan` is a live scan of ours, of the kind that the name says.
    unsafe fn start_bitmap_block(scan: TableScanDesc, block: u32, offsets: Option<&[u16]>);
    /// # Safety
    /// As above.
    unsafe fn next_bitmap_row(scan: TableScanDesc, slot: Slot) -> bool;
    /// # Safety
    /// As above.
    unsafe fn start_analyze_block(scan: TableScanDesc, block: u32);
}

/// A routine that has only the callbacks whose names or signatures differ between majors.
pub fn versioned_callbacks<S: BlockScans>() -> pg_sys::TableAmRoutine {
    pg_sys::TableAmRoutine {
        type_: pg_sys::NodeTag::T_TableAmRoutine,
        #[cfg(feature = "pg15")]
        relation_set_new_filenode: Some(create_files),
        #[cfg(not(feature = "pg15"))]
        relation_set_new_filelocator: Some(create_files),
        relation_copy_data: Some(copy_files),
        scan_analyze_next_block: Some(next_analyze_block::<S>),
        #[cfg(not(feature = "pg18"))]
        scan_bitmap_next_block: Some(next_bitmap_block::<S>),
        scan_bitmap_next_tuple: Some(next_bitmap_tuple::<S>),
        ..Default::default()
    }
}

#[cfg(any(feature = "pg15", feature = "pg16"))]
unsafe extern "C-unwind" fn next_analyze_block<S: BlockScans>(
    scan: TableScanDesc,
    block: u32,
    _: pg_sys::BufferAccessStrategy,
) -> bool {
    // SAFETY: the scan is ours.
    guard(|| unsafe { S::start_analyze_block(scan, block) });
    true
}

#[cfg(any(feature = "pg17", feature = "pg18"))]
unsafe extern "C-unwind" fn next_analyze_block<S: BlockScans>(
    scan: TableScanDesc,
    stream: *mut pg_sys::ReadStream,
) -> bool {
    // SAFETY: the scan is ours. Only the stream's block numbers are taken, so it reads no page.
    guard(|| unsafe {
        let block = pg_sys::read_stream_next_block(stream, &mut std::ptr::null_mut());
        block != pg_sys::InvalidBlockNumber && {
            S::start_analyze_block(scan, block);
            true
        }
    })
}

#[cfg(not(feature = "pg18"))]
unsafe extern "C-unwind" fn next_bitmap_block<S: BlockScans>(
    scan: TableScanDesc,
    block: *mut pg_sys::TBMIterateResult,
) -> bool {
    // SAFETY: the scan is ours, and the result has as many offsets as it says.
    guard(|| unsafe {
        super::scan_nodes::rechecks::adapt();
        let offsets = usize::try_from((*block).ntuples).ok().map(|count| (*block).offsets.as_slice(count));
        S::start_bitmap_block(scan, (*block).blockno, offsets);
    });
    true
}

#[cfg(not(feature = "pg18"))]
unsafe extern "C-unwind" fn next_bitmap_tuple<S: BlockScans>(
    scan: TableScanDesc,
    _: *mut pg_sys::TBMIterateResult,
    slot: *mut TupleTableSlot,
) -> bool {
    // SAFETY: the scan and the slot are the executor's.
    guard(|| unsafe { S::next_bitmap_row(scan, Slot::new(slot)) })
}

#[cfg(feature = "pg18")]
unsafe extern "C-unwind" fn next_bitmap_tuple<S: BlockScans>(
    scan: TableScanDesc,
    slot: *mut TupleTableSlot,
    recheck: *mut bool,
    lossy_blocks: *mut u64,
    exact_blocks: *mut u64,
) -> bool {
    const MOST_OFFSETS: usize = super::tid::ROWS_PER_BLOCK as usize;
    // SAFETY: the arguments are the executor's, which has given the scan an iterator.
    guard(|| unsafe {
        while !S::next_bitmap_row(scan, Slot::new(slot)) {
            let mut block = pg_sys::TBMIterateResult::default();
            if !pg_sys::tbm_iterate(&raw mut (*scan).st.rs_tbmiterator, &mut block) {
                return false;
            }
            let mut offsets = [0; MOST_OFFSETS];
            let count = (!block.lossy)
                .then(|| pg_sys::tbm_extract_page_tuple(&mut block, offsets.as_mut_ptr(), MOST_OFFSETS as u32));
            S::start_bitmap_block(scan, block.blockno, count.map(|count| &offsets[..MOST_OFFSETS.min(count as usize)]));
            *recheck = block.recheck;
            *if block.lossy { lossy_blocks } else { exact_blocks } += 1;
        }
        true
    })
}

unsafe extern "C-unwind" {
    fn log_smgrcreate(file: *const FileLocator, fork: ForkNumber::Type);
}

/// Makes the main fork and, for an unlogged table, the fork that replaces it after a crash. No pages is no rows.
unsafe fn create_forks(file: *const FileLocator, persistence: c_char) -> pg_sys::SMgrRelation {
    // SAFETY: the caller passes a locator that PostgreSQL has reserved.
    unsafe {
        let storage = pg_sys::RelationCreateStorage(*file, persistence, true);
        if persistence as u8 == pg_sys::RELPERSISTENCE_UNLOGGED {
            pg_sys::smgrcreate(storage, ForkNumber::INIT_FORKNUM, false);
            pg_guard_ffi_boundary(|| log_smgrcreate(file, ForkNumber::INIT_FORKNUM));
            pg_sys::smgrimmedsync(storage, ForkNumber::INIT_FORKNUM);
        }
        storage
    }
}

unsafe extern "C-unwind" fn create_files(
    _: pg_sys::Relation,
    file: *const FileLocator,
    persistence: c_char,
    oldest_xid: *mut pg_sys::TransactionId,
    oldest_multixact: *mut pg_sys::MultiXactId,
) {
    // SAFETY: the arguments are PostgreSQL's.
    guard(|| unsafe {
        (*oldest_xid, *oldest_multixact) = (pg_sys::RecentXmin, pg_sys::GetOldestMultiXactId());
        pg_sys::smgrclose(create_forks(file, persistence));
    });
}

/// For `SET TABLESPACE`.
unsafe extern "C-unwind" fn copy_files(raw: pg_sys::Relation, file: *const FileLocator) {
    // SAFETY: the arguments are PostgreSQL's, which holds the relation's strongest lock.
    guard(|| unsafe {
        let relation = Relation::new(raw);
        let persistence = relation.class().relpersistence;
        pg_sys::FlushRelationBuffers(raw);
        let target = create_forks(file, persistence);
        pg_sys::RelationCopyStorage(relation.storage(), target, ForkNumber::MAIN_FORKNUM, persistence);
        pg_sys::RelationDropStorage(raw);
        pg_sys::smgrclose(target);
    });
}

impl Relation {
    /// Which changes to the table some publication would replicate.
    #[inline]
    pub fn published_actions(self) -> pg_sys::PublicationActions {
        let mut description = pg_sys::PublicationDesc::default();
        // SAFETY: the relation is open, and PostgreSQL drops what it has cached when a publication changes.
        unsafe {
            if let Some(cached) = self.data().rd_pubdesc.as_ref() {
                return cached.pubactions;
            }
            // A rewrite's transient table is never replicated.
            if self.class().relrewrite == pg_sys::InvalidOid {
                pg_sys::RelationBuildPublicationDesc(self.raw(), &mut description);
            }
        }
        description.pubactions
    }

    /// The most rows that `ANALYZE` asks for.
    pub fn sample_size(self) -> u64 {
        // SAFETY: the backend has one thread, and the catalog has a row for each column.
        let target = unsafe {
            let of_column = |attribute: &pg_sys::FormData_pg_attribute| {
                let (cache, mut is_null) = (pg_sys::SysCacheIdentifier::ATTNUM as i32, false);
                let row = pg_sys::SearchSysCache2(cache, self.oid().into(), attribute.attnum.into());
                let target =
                    pg_sys::SysCacheGetAttr(cache, row, pg_sys::Anum_pg_attribute_attstattarget as i16, &mut is_null);
                pg_sys::ReleaseSysCache(row);
                if is_null { 0 } else { i32::from(target.value() as i16) }
            };
            self.descriptor().attributes().iter().map(of_column).fold(pg_sys::default_statistics_target, i32::max)
        };
        300 * target as u64
    }
}
