//! The conditions that C code may give a sequential scan. The executor gives none.

use pgrx::pg_sys::{self, ScanKeyData, TableScanDescData};

use crate::pg::storage::slot::Slot;

/// Gives the scan a copy of `keys`, unless they are null.
///
/// # Safety
/// There are as many as the scan says.
pub unsafe fn set(scan: &mut TableScanDescData, keys: *const ScanKeyData) {
    let count = scan.rs_nkeys as usize;
    if count > 0 && !keys.is_null() {
        // SAFETY: the copy has room for them all.
        unsafe {
            if scan.rs_key.is_null() {
                scan.rs_key = pg_sys::palloc(count * size_of::<ScanKeyData>()).cast();
            }
            scan.rs_key.copy_from(keys, count);
        }
    }
}

/// # Safety
/// The scan has ended.
pub unsafe fn free(scan: &TableScanDescData) {
    if !scan.rs_key.is_null() {
        // SAFETY: `set` allocated them.
        unsafe { pg_sys::pfree(scan.rs_key.cast()) }
    }
}

/// Whether the slot's row meets all of the scan's keys.
///
/// # Safety
/// The slot holds a whole row of the scan.
#[inline]
pub unsafe fn accept(scan: &TableScanDescData, slot: Slot) -> bool {
    // SAFETY: `set` copied that many keys.
    scan.rs_key.is_null()
        || (0..scan.rs_nkeys as usize).all(|index| unsafe { meets(&mut *scan.rs_key.add(index), slot) })
}

unsafe fn meets(key: &mut ScanKeyData, slot: Slot) -> bool {
    // SAFETY: the key names a column of the row, and a function that compares it with the argument.
    unsafe {
        let (raw, number) = (slot.raw(), i32::from(key.sk_attno));
        let mut test = |value, is_null: bool| {
            !is_null
                && key.sk_flags as u32 & pg_sys::SK_ISNULL == 0
                && pg_sys::FunctionCall2Coll(&raw mut key.sk_func, key.sk_collation, value, key.sk_argument).value()
                    != 0
        };
        if let Ok(column) = usize::try_from(number - 1) {
            return test(*(*raw).tts_values.add(column), *(*raw).tts_isnull.add(column));
        }
        let (tuple, mut is_null) = (pg_sys::ExecCopySlotHeapTuple(raw), false);
        let passes = test(pg_sys::heap_getsysattr(tuple, number, (*raw).tts_tupleDescriptor, &mut is_null), is_null);
        pg_sys::heap_freetuple(tuple);
        passes
    }
}
