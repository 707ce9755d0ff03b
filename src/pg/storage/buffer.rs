//! Pages of a relation's main fork, pinned and locked in shared buffers.

use std::ffi::CStr;
use std::ops::Deref;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering, fence};

use pgrx::pg_sys::{self, ForkNumber::MAIN_FORKNUM, ReadBufferMode};

use crate::pg::check_for_interrupts;
use crate::pg::hint::with_hint;
use crate::pg::storage::relation::Relation;
use crate::pg::sys;

pub use ao_format::table::{PAGE_BYTES, PageNumber};

const _: () = assert!(pg_sys::BLCKSZ as usize == PAGE_BYTES, "pg_ao needs 8 kB pages");

const FULL_DISK_HINT: &CStr = c"An append-optimized table needs free disk space even for DELETE and VACUUM. To make \
    room, TRUNCATE or DROP a table or a partition, or move one with ALTER TABLE ... SET TABLESPACE.";

/// A page that nobody changes while this value lives.
pub struct SharedPage {
    buffer: pg_sys::Buffer,
    number: PageNumber,
    bytes: *mut [u8; PAGE_BYTES],
}

/// A page that only its holder reads or changes, and only through [`crate::pg::storage::wal::commit`].
pub struct ExclusivePage(SharedPage);

impl SharedPage {
    pub fn lock(relation: Relation, number: PageNumber) -> Self {
        Self::read(relation, number, ReadBufferMode::RBM_NORMAL).locked(pg_sys::BUFFER_LOCK_SHARE)
    }

    /// The same for a page that is read along with its neighbours. They tend to lie in neighbouring buffers, so a look
    /// there often saves the search of PostgreSQL's table, which seldom is in the CPU's cache.
    pub fn lock_in_sequence(relation: Relation, number: PageNumber) -> Self {
        static DISTANCE: AtomicU32 = AtomicU32::new(0);
        let guess = number.0.wrapping_add(DISTANCE.load(Ordering::Relaxed)) as pg_sys::Buffer;
        let page = Self::pin_if_in(guess, relation, number)
            .unwrap_or_else(|| Self::read(relation, number, ReadBufferMode::RBM_NORMAL));
        DISTANCE.store((page.buffer as u32).wrapping_sub(number.0), Ordering::Relaxed);
        page.locked(pg_sys::BUFFER_LOCK_SHARE)
    }

    #[inline]
    fn pin_if_in(buffer: pg_sys::Buffer, relation: Relation, number: PageNumber) -> Option<Self> {
        // SAFETY: the buffer is a shared one, whose descriptor is read only for a hint. PostgreSQL then checks its tag.
        unsafe {
            ((1..=pg_sys::NBuffers).contains(&buffer) && !relation.file_id().temporary).then_some(())?;
            let descriptor = pg_sys::BufferDescriptors.add(buffer as usize - 1).cast::<pg_sys::BufferDesc>();
            let state = AtomicU32::from_ptr((&raw mut (*descriptor).state).cast()).load(Ordering::Relaxed);
            // This way of pinning does not count as a use, so it is for pages whose count is at its greatest.
            let is_likely = (&raw const (*descriptor).tag.blockNum).read_volatile() == number.0
                && state & pg_sys::BUF_USAGECOUNT_MASK == pg_sys::BM_MAX_USAGE_COUNT * pg_sys::BUF_USAGECOUNT_ONE;
            #[cfg(not(from_pg16))]
            let file = relation.data().rd_node;
            #[cfg(from_pg16)]
            let file = relation.data().rd_locator;
            (is_likely && pg_sys::ReadRecentBuffer(file, MAIN_FORKNUM, number.0, buffer)).then(|| {
                relation.count_buffer_hit();
                Self { buffer, number, bytes: pg_sys::BufferGetPage(buffer).cast() }
            })
        }
    }

    fn read(relation: Relation, number: PageNumber, mode: ReadBufferMode::Type) -> Self {
        // SAFETY: the relation is open, and a pinned buffer's page stays where it is.
        unsafe {
            let buffer = pg_sys::ReadBufferExtended(relation.raw(), MAIN_FORKNUM, number.0, mode, null_mut());
            Self { buffer, number, bytes: pg_sys::BufferGetPage(buffer).cast() }
        }
    }

    fn locked(self, mode: u32) -> Self {
        // SAFETY: the buffer is pinned.
        unsafe { sys::LockBuffer(self.buffer, mode as i32) };
        self
    }

    pub fn number(&self) -> PageNumber {
        self.number
    }

    pub fn buffer(&self) -> pg_sys::Buffer {
        self.buffer
    }

    #[inline]
    pub fn bytes(&self) -> &[u8; PAGE_BYTES] {
        // SAFETY: the lock keeps writers out.
        unsafe { &*self.bytes }
    }
}

/// Where a page was last seen in shared buffers. Looking there again takes no pin and no lock, and writes nothing
/// that other processes read.
#[derive(Clone, Copy)]
pub struct Sighting {
    descriptor: *const pg_sys::BufferDesc,
    tag: [u8; size_of::<pg_sys::BufferTag>()],
    bytes: *const u8,
}

impl Sighting {
    /// `None` for a temporary table's page.
    pub fn of(page: &SharedPage) -> Option<Self> {
        let index = usize::try_from(page.buffer - 1).ok()?;
        // SAFETY: a pinned buffer's tag does not change. It comes first in the descriptor.
        unsafe {
            let descriptor = pg_sys::BufferDescriptors.add(index).cast::<pg_sys::BufferDesc>();
            Some(Self { descriptor, tag: *descriptor.cast(), bytes: page.bytes.cast() })
        }
    }

    /// Whether the page is still there, and has these words at `offset`. A change in progress may give either answer.
    #[inline]
    pub fn still_has<const N: usize>(&self, offset: usize, words: [u64; N]) -> bool {
        assert!(offset.is_multiple_of(8) && offset + 8 * N <= PAGE_BYTES);
        // SAFETY: shared buffers and their descriptors stay mapped, and any bytes are valid integers.
        unsafe {
            let is_there = || {
                fence(Ordering::Acquire);
                let state = AtomicU32::from_ptr((&raw const (*self.descriptor).state).cast_mut().cast())
                    .load(Ordering::Acquire);
                let tag: [u32; 5] = self.descriptor.cast::<[u32; 5]>().read_volatile();
                state & pg_sys::BM_VALID != 0 && bytemuck::cast::<_, [u8; 20]>(tag) == self.tag
            };
            is_there() && self.bytes.add(offset).cast::<[u64; N]>().read_volatile() == words && is_there()
        }
    }
}

impl Drop for SharedPage {
    fn drop(&mut self) {
        // After an error, the abort releases locks and pins.
        if !std::thread::panicking() {
            // SAFETY: the buffer is pinned and locked.
            unsafe { sys::UnlockReleaseBuffer(self.buffer) }
        }
    }
}

impl ExclusivePage {
    pub fn lock(relation: Relation, number: PageNumber) -> Self {
        Self(SharedPage::read(relation, number, ReadBufferMode::RBM_NORMAL).locked(pg_sys::BUFFER_LOCK_EXCLUSIVE))
    }

    /// Locks a page whose old contents do not matter, without reading them. The file must reach that far.
    pub fn lock_unread(relation: Relation, number: PageNumber) -> Self {
        Self(SharedPage::read(relation, number, ReadBufferMode::RBM_ZERO_AND_LOCK))
    }

    pub(in crate::pg) fn bytes_mut(&mut self) -> &mut [u8; PAGE_BYTES] {
        // SAFETY: the lock keeps everyone else out.
        unsafe { &mut *self.0.bytes }
    }
}

impl Deref for ExclusivePage {
    type Target = SharedPage;

    fn deref(&self) -> &SharedPage {
        &self.0
    }
}

/// Whether this backend holds a page lock, under which it must not wait for a transaction.
pub fn holds_page_lock() -> bool {
    // SAFETY: the backend has one thread. Every lightweight lock holds off interrupts.
    unsafe { pg_sys::InterruptHoldoffCount > 0 }
}

/// Grows whenever this backend has to read a page into shared buffers.
pub fn pages_read() -> i64 {
    // SAFETY: the backend has one thread.
    unsafe { pg_sys::pgBufferUsage.shared_blks_read }
}

impl Relation {
    /// Has the kernel start on a page that is not in shared buffers. Returns whether it did.
    pub fn prefetch(self, page: PageNumber) -> bool {
        // SAFETY: the relation is open and has storage.
        unsafe {
            pg_sys::effective_io_concurrency > 0
                && pg_sys::PrefetchBuffer(self.raw(), MAIN_FORKNUM, page.0).initiated_io
        }
    }

    #[inline]
    pub(in crate::pg) fn storage(self) -> pg_sys::SMgrRelation {
        match self.data().rd_smgr {
            // SAFETY: the relation is open.
            closed if closed.is_null() => unsafe { pg_sys::RelationGetSmgr(self.raw()) },
            open => open,
        }
    }

    pub fn page_count(self) -> u32 {
        // SAFETY: the relation is open and has storage.
        unsafe { pg_sys::smgrnblocks(self.storage(), MAIN_FORKNUM) }
    }

    /// Asks the file system only until the answer is yes. PostgreSQL resets the target block when a file shrinks.
    #[inline]
    pub fn has_pages(self) -> bool {
        // SAFETY: the storage handle is open, and the target block is the access method's to use.
        unsafe {
            if (*self.storage()).smgr_targblock == pg_sys::InvalidBlockNumber {
                if self.page_count() == 0 {
                    return false;
                }
                (*self.storage()).smgr_targblock = 0;
            }
        }
        true
    }

    /// Makes the file at least `pages` long, with zeroes.
    pub fn extend_to(self, pages: u32) {
        const STEP: u32 = 256;
        while self.page_count() < pages {
            // SAFETY: the extension lock keeps the length from changing under us.
            unsafe {
                pg_sys::LockRelationForExtension(self.raw(), pg_sys::ExclusiveLock as i32);
                let first = self.page_count();
                with_hint(FULL_DISK_HINT, || self.write_zeroes(first, pages.saturating_sub(first).min(STEP)));
                pg_sys::UnlockRelationForExtension(self.raw(), pg_sys::ExclusiveLock as i32);
            }
            check_for_interrupts();
        }
    }

    unsafe fn write_zeroes(self, first: u32, count: u32) {
        #[cfg(not(from_pg16))]
        for page in first..first + count {
            let mut zeroes = [0u64; PAGE_BYTES / 8];
            // SAFETY: the caller holds the extension lock, and the page is past the end.
            unsafe { pg_sys::smgrextend(self.storage(), MAIN_FORKNUM, page, zeroes.as_mut_ptr().cast(), false) };
        }
        #[cfg(from_pg16)]
        if count > 0 {
            // SAFETY: the caller holds the extension lock, and the pages are past the end.
            unsafe { pg_sys::smgrzeroextend(self.storage(), MAIN_FORKNUM, first, count as i32, false) };
        }
    }

    /// The caller must hold the relation's strongest lock.
    pub fn truncate(self, pages: u32) {
        // What freed the pages must reach the disk first. Not every minor release of PostgreSQL sees to that.
        crate::pg::storage::wal::flush();
        // SAFETY: nobody else uses the relation.
        unsafe { pg_sys::RelationTruncate(self.raw(), pages) }
    }
}
