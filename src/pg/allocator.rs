//! The system's allocator, with huge pages for large blocks, and lists of freed ones for vectors.
//!
//! A large hash table is touched all over, once. With small pages, the faults and the misses in the CPU's table of
//! pages take longer than the work itself, and most systems give huge pages only on request.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Up to this size, a block has one of four sizes for each power of two.
const MOST_CLASS_BYTES: usize = 128 << 10;
const CLASSES: usize = 4 * MOST_CLASS_BYTES.ilog2() as usize;
/// What `malloc` aligns to.
const ALIGNMENT: usize = 16;
const MOST_KEPT_BYTES: usize = 2 << 20;

/// Each batch allocates what the one before it has freed, and `malloc` searches and merges for all but tiny sizes.
struct Freed {
    /// For each class, a block that starts with the address of the next.
    first: [Cell<*mut u8>; CLASSES],
    bytes: Cell<usize>,
    users: Cell<usize>,
}

thread_local! {
    static FREED: Freed = const {
        Freed { first: [const { Cell::new(std::ptr::null_mut()) }; CLASSES], bytes: Cell::new(0), users: Cell::new(0) }
    };
}

/// Freed blocks are kept while one of these lives. Later they would keep `malloc` from giving memory back.
pub struct Recycling(());

impl Recycling {
    pub fn start() -> Self {
        FREED.with(|freed| freed.users.update(|users| users + 1));
        Self(())
    }
}

impl Drop for Recycling {
    fn drop(&mut self) {
        FREED.with(|freed| {
            if freed.users.replace(freed.users.get() - 1) > 1 {
                return;
            }
            for class in (ALIGNMENT.ilog2() as usize * 4 - 1..CLASSES).map(Class) {
                while let Some(block) = freed.take(class) {
                    // SAFETY: the system allocated the block so.
                    unsafe { System.dealloc(block, class.layout()) }
                }
            }
        });
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Class(usize);

impl Class {
    #[inline]
    fn of(size: usize, alignment: usize) -> Option<Self> {
        (size <= MOST_CLASS_BYTES && alignment <= ALIGNMENT).then(|| {
            let last = size.max(ALIGNMENT) - 1;
            let power = last.ilog2() as usize;
            Self(power * 4 + (last >> (power - 2) & 3))
        })
    }

    #[inline]
    fn layout(self) -> Layout {
        // SAFETY: the alignment is a power of two, and the size is small.
        unsafe { Layout::from_size_align_unchecked((5 + self.0 % 4) << (self.0 / 4 - 2), ALIGNMENT) }
    }
}

impl Freed {
    #[inline]
    fn take(&self, class: Class) -> Option<*mut u8> {
        let block = Some(self.first[class.0].get()).filter(|block| !block.is_null())?;
        // SAFETY: `keep` wrote the address there.
        self.first[class.0].set(unsafe { block.cast::<*mut u8>().read() });
        self.bytes.update(|bytes| bytes - class.layout().size());
        Some(block)
    }

    /// # Safety
    /// The block is of this class, and nothing uses it.
    #[inline]
    unsafe fn keep(&self, block: *mut u8, class: Class) -> bool {
        let has_room = self.users.get() > 0 && self.bytes.get() < MOST_KEPT_BYTES;
        if has_room {
            // SAFETY: every class has room for an address, and is aligned for one.
            unsafe { block.cast::<*mut u8>().write(self.first[class.0].replace(block)) };
            self.bytes.update(|bytes| bytes + class.layout().size());
        }
        has_room
    }
}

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

// SAFETY: every block comes from the system's allocator, with its class's layout if it has a class, and goes back so.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe {
            match Class::of(layout.size(), layout.align()) {
                Some(class) => FREED.with(|freed| freed.take(class)).unwrap_or_else(|| System.alloc(class.layout())),
                None => with_huge_pages(System.alloc(layout), layout.size()),
            }
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe {
            let Some(class) = Class::of(layout.size(), layout.align()) else {
                return with_huge_pages(System.alloc_zeroed(layout), layout.size());
            };
            let kept = FREED.with(|freed| freed.take(class)).inspect(|block| block.write_bytes(0, layout.size()));
            kept.unwrap_or_else(|| System.alloc_zeroed(class.layout()))
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above. The caller vouches that the new size makes a layout.
        unsafe {
            match [layout.size(), size].map(|size| Class::of(size, layout.align())) {
                [None, None] => with_huge_pages(System.realloc(block, layout, size), size),
                [old, new] if old == new => block,
                _ => {
                    let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe {
            match Class::of(layout.size(), layout.align()) {
                Some(class) if FREED.with(|freed| freed.keep(block, class)) => {}
                class => System.dealloc(block, class.map_or(layout, Class::layout)),
            }
        }
    }
}
