//! The system's allocator, with huge pages for large blocks.
//!
//! A large hash table is touched all over, once. With small pages, the faults and the misses in the CPU's table of
//! pages take longer than the work itself, and most systems give huge pages only on request.

use std::alloc::{GlobalAlloc, Layout, System};

const HUGE_PAGE_BYTES: usize = 2 << 20;

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

#[inline]
fn with_huge_pages(block: *mut u8, size: usize) -> *mut u8 {
    if size >= 2 * HUGE_PAGE_BYTES && !block.is_null() {
        // SAFETY: the advice changes no content. It starts at a page's edge, so that a block which has a mapping to
        // itself keeps it in one piece and can still grow without being copied.
        unsafe {
            let before = block.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
            libc::madvise(block.wrapping_sub(before).cast(), before + size, libc::MADV_HUGEPAGE);
        }
    }
    block
}

// SAFETY: every call goes to the system's allocator, with the caller's promises.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        with_huge_pages(unsafe { System.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        with_huge_pages(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        with_huge_pages(unsafe { System.realloc(block, layout, size) }, size)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}
