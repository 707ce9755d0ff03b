//! Memory for the by-reference values of one row or batch.

use std::ptr::null_mut;

use pgrx::pg_sys;

const FIRST_CHUNK_BYTES: usize = 1024;
const LARGEST_KEPT_BYTES: usize = 1 << 20;
/// Each chunk starts with a pointer to the one before it.
const LINK_BYTES: usize = size_of::<*mut u8>();

/// A bump allocator. Its memory belongs to a PostgreSQL memory context, so it needs no drop.
pub struct Arena {
    context: pg_sys::MemoryContext,
    chunk: *mut u8,
    capacity: usize,
    used: usize,
}

impl Arena {
    /// # Safety
    /// `context` must outlive the arena's use.
    pub unsafe fn new(context: pg_sys::MemoryContext) -> Self {
        Self { context, chunk: null_mut(), capacity: 0, used: 0 }
    }

    /// Returns room for `len` bytes, aligned for any type, until the next reset.
    #[inline]
    pub fn allocate(&mut self, len: usize) -> *mut u8 {
        let len = len.next_multiple_of(8);
        if self.used + len > self.capacity {
            self.grow(len);
        }
        self.used += len;
        self.chunk.wrapping_add(self.used - len)
    }

    #[cold]
    fn grow(&mut self, len: usize) {
        let capacity = (self.capacity * 2).clamp(FIRST_CHUNK_BYTES, LARGEST_KEPT_BYTES).max(len + LINK_BYTES);
        // SAFETY: the context is alive, and the chunk has room for the link.
        unsafe {
            let chunk = pg_sys::MemoryContextAllocHuge(self.context, capacity).cast::<u8>();
            chunk.cast::<*mut u8>().write(self.chunk);
            self.chunk = chunk;
        }
        (self.capacity, self.used) = (capacity, LINK_BYTES);
    }

    /// Takes back everything that was allocated, keeping the last chunk unless it is large.
    #[inline]
    pub fn reset(&mut self) {
        if self.capacity > LARGEST_KEPT_BYTES {
            self.free();
        } else if !self.chunk.is_null() {
            // SAFETY: the chunk starts with its link.
            unsafe { free_chain(self.chunk.cast::<*mut u8>().replace(null_mut())) };
            self.used = LINK_BYTES;
        }
    }

    pub fn free(&mut self) {
        // SAFETY: the chunks came from `grow`, and are forgotten here.
        unsafe { free_chain(std::mem::replace(&mut self.chunk, null_mut())) };
        (self.capacity, self.used) = (0, 0);
    }
}

#[inline]
unsafe fn free_chain(mut chunk: *mut u8) {
    while !chunk.is_null() {
        // SAFETY: every chunk was allocated by PostgreSQL and starts with its link.
        unsafe {
            let previous = chunk.cast::<*mut u8>().read();
            pg_sys::pfree(chunk.cast());
            chunk = previous;
        }
    }
}
