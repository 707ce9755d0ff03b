//! What the loader may hold beyond a few pieces for each connection, and how its threads share that.

use parking_lot::{Condvar, Mutex};

/// For the rejected rows and the keys of all the batches in flight. A batch that needs more is split.
pub const REJECTS_AND_KEYS: usize = 64 << 20;
/// For those of a batch that cannot be split. It stages or shelves the rest, so more would gain nothing.
pub const UNSPLIT_BATCH: usize = 8 << 20;
/// For the readers that are looking for the end of a long record.
pub const LONG_RECORD_READING: usize = 32 << 20;
/// For the batches in flight that have long records.
pub const LONG_RECORD_WRITING: usize = 96 << 20;

pub struct Budget {
    total: usize,
    taken: Mutex<usize>,
    returned: Condvar,
}

/// A part of a budget, until it is dropped.
pub struct Share<'a> {
    budget: &'a Budget,
    bytes: usize,
}

impl Budget {
    pub fn new(total: usize) -> Self {
        Self { total, taken: Mutex::new(0), returned: Condvar::new() }
    }

    /// Waits until the bytes are free. A thread that needs more than there is gets all of it.
    pub fn take(&self, bytes: usize) -> Share<'_> {
        let bytes = bytes.min(self.total);
        let mut taken = self.taken.lock();
        self.returned.wait_while(&mut taken, |taken| *taken + bytes > self.total);
        *taken += bytes;
        Share { budget: self, bytes }
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        *self.budget.taken.lock() -= self.bytes;
        self.budget.returned.notify_all();
    }
}

/// Left to itself, glibc keeps the largest blocks that each thread has freed, which would defeat the budgets.
pub fn return_large_blocks_when_freed() {
    // SAFETY: these settings affect only where later blocks come from.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
    }
}
