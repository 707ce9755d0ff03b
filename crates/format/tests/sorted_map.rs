//! Has a program to itself, because it replaces the allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use ao_format::SortedMap;

thread_local! {
    /// The size of the first allocation, and that of all later ones.
    static TAKEN: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator, with the caller's promises.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (first, later) = TAKEN.get();
        TAKEN.set(if first == 0 { (layout.size(), 0) } else { (first, later + layout.size()) });
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

#[test]
fn an_insertion_makes_sure_of_more_memory_than_its_splits_take() {
    let (mut map, mut most_for_splits) = (SortedMap::new(), 0);
    for key in 0..200_000u32 {
        TAKEN.take();
        map.insert(key, key);
        let (first, later) = TAKEN.get();
        assert!(first > 2 * later, "{first} bytes, then {later}");
        most_for_splits = most_for_splits.max(later);
    }
    assert!(most_for_splits > 0);
}
