//! What each process of a node counts for `EXPLAIN ANALYZE`.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use pgrx::pg_sys;

use crate::pg::guard;

pub struct Counters {
    own: Vec<Cell<u64>>,
    /// In a worker, its row of the table in shared memory. In the leader, the whole table.
    shared: Cell<Option<*const [AtomicU64]>>,
    /// In the leader, the table as it was when shared memory went.
    workers: RefCell<Vec<u64>>,
}

impl Counters {
    pub fn new(count: usize) -> Rc<Self> {
        Rc::new(Self { own: vec![Cell::new(0); count], shared: Cell::new(None), workers: RefCell::default() })
    }

    pub fn add(&self, counter: usize, amount: u64) {
        self.own[counter].update(|count| count + amount);
    }

    /// The leader's count, then each worker's.
    pub fn by_process(&self, counter: usize) -> Vec<u64> {
        let workers = self.workers.borrow();
        let workers = workers.chunks(self.own.len()).map(|row| row[counter]);
        std::iter::once(self.own[counter].get()).chain(workers).collect()
    }

    pub(super) fn shared_bytes(&self, workers: usize) -> usize {
        workers * self.own.len() * size_of::<AtomicU64>()
    }

    /// # Safety
    /// `table` has [`Self::shared_bytes`] in the context's segment.
    pub(super) unsafe fn lead(self: &Rc<Self>, table: *mut AtomicU64, context: *mut pg_sys::ParallelContext) {
        // SAFETY: the caller vouches for the pointers. The callback gets a reference of its own.
        unsafe {
            if (*context).seg.is_null() || self.own.is_empty() {
                return;
            }
            let len = (*context).nworkers as usize * self.own.len();
            table.write_bytes(0, len);
            self.shared.set(Some(std::ptr::slice_from_raw_parts(table, len)));
            // Workers may still run when the node is shut down, but not when the segment goes.
            pg_sys::on_dsm_detach((*context).seg, Some(collect), Rc::into_raw(self.clone()).into());
        }
    }

    /// # Safety
    /// `table` is what the leader gave to [`Self::lead`], and stays mapped until [`Self::publish`].
    pub(super) unsafe fn follow(&self, table: *mut AtomicU64) {
        // SAFETY: the table has a row for each worker.
        let row = unsafe { table.add(pg_sys::ParallelWorkerNumber as usize * self.own.len()) };
        self.shared.set(Some(std::ptr::slice_from_raw_parts(row, self.own.len())));
    }

    /// Hands a worker's counts to the leader.
    pub(super) fn publish(&self) {
        // SAFETY: the worker number does not change, and a worker's row is still mapped.
        unsafe {
            if let Some(row) = self.shared.get().filter(|_| pg_sys::ParallelWorkerNumber >= 0) {
                for (shared, own) in (*row).iter().zip(&self.own) {
                    shared.fetch_add(own.take(), Ordering::Relaxed);
                }
            }
        }
    }
}

unsafe extern "C-unwind" fn collect(_segment: *mut pg_sys::dsm_segment, counters: pg_sys::Datum) {
    guard(|| {
        // SAFETY: `lead` passed this reference, and the segment is mapped until its callbacks have run.
        let (counters, table) = unsafe {
            let counters = Rc::from_raw(counters.cast_mut_ptr::<Counters>());
            let table = counters.shared.take().map_or(&[][..], |table| &*table);
            (counters, table)
        };
        let mut workers = counters.workers.borrow_mut();
        let len = workers.len().max(table.len());
        workers.resize(len, 0);
        for (total, count) in workers.iter_mut().zip(table) {
            *total += count.load(Ordering::Relaxed);
        }
    })
}
