//! Reads a table without the planner and the executor.

use std::ops::Range;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, ScanDirection, ScanOptions};

use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::pg::{Snapshot, check_for_interrupts};

impl Relation {
    pub fn is_heap(self) -> bool {
        // SAFETY: it returns a constant.
        self.data().rd_tableam == unsafe { pg_sys::GetHeapamTableAmRoutine() }
    }

    /// The bytes of the table with its TOAST table, and those of its indexes.
    pub fn sizes(self) -> [u64; 2] {
        // SAFETY: both functions take a relation, and return a bigint.
        [pg_sys::pg_table_size, pg_sys::pg_indexes_size].map(|function| unsafe {
            pgrx::direct_function_call::<i64>(function, &[Some(self.oid().into())]).unwrap_or(0) as u64
        })
    }

    /// Calls `each` with the table's visible rows.
    pub fn scan_rows(self, snapshot: Snapshot, each: impl FnMut(Slot)) {
        assert!(!self.data().rd_tableam.is_null());
        // SAFETY: the table has an access method.
        unsafe { self.finish_scan(pg_sys::table_beginscan(self.raw(), snapshot.raw(), 0, null_mut()), each) }
    }

    /// Calls `each` with the visible rows of these pages, which the heap table has.
    pub fn scan_heap_pages(self, pages: Range<u32>, snapshot: Snapshot, each: impl FnMut(Slot)) {
        assert!(self.is_heap());
        let flags = ScanOptions::SO_TYPE_SEQSCAN | ScanOptions::SO_ALLOW_STRAT | ScanOptions::SO_ALLOW_PAGEMODE;
        // SAFETY: the table is a heap.
        unsafe {
            let scan = pg_sys::heap_beginscan(self.raw(), snapshot.raw(), 0, null_mut(), null_mut(), flags);
            pg_sys::heap_setscanlimits(scan, pages.start, pages.len() as u32);
            self.finish_scan(scan, each);
        }
    }

    /// # Safety
    /// `scan` is an open scan of this table.
    unsafe fn finish_scan(self, scan: pg_sys::TableScanDesc, mut each: impl FnMut(Slot)) {
        // SAFETY: the slot is of the table's kind. An error leaves ending the scan to the abort.
        self.with_slot(|slot| unsafe {
            while pg_sys::table_scan_getnextslot(scan, ScanDirection::ForwardScanDirection, slot.raw()) {
                check_for_interrupts();
                each(slot);
            }
            pg_sys::table_endscan(scan);
        });
    }
}
