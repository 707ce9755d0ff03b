//! Indexes an update that keeps its unique keys, without the check that visits every old version of the row.
//!
//! Another transaction's check meets a key's entries in the order of their rows. At the old version it either waits for
//! the update, or finds it committed, and then the new entry lies ahead. So the new version must have the higher number.

use ao_format::table::RowNumber;
use pgrx::pg_sys::{self, Oid};

use crate::pg::plan::{List, Raw};
use crate::pg::storage::index::KeyMaker;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;

const LOCK: i32 = pg_sys::RowExclusiveLock as i32;

/// Whether a row that keeps [`Relation::key_columns`] is sure to meet the index's constraint, if it has one.
fn needs_no_check(index: Relation, info: &pg_sys::IndexInfo) -> bool {
    // SAFETY: an open index has its catalog row.
    let row = unsafe { &*index.data().rd_index };
    let is_plain = index.is_btree() && info.ii_Expressions.is_null() && info.ii_Predicate.is_null();
    !row.indisexclusion && (!row.indisunique || (is_plain && row.indimmediate && row.indisvalid))
}

impl Relation {
    /// Adds the new version in `slot` to every index, unless one needs the executor's checks. The caller has found its
    /// [`Self::key_columns`] unchanged.
    pub fn index_unchecked(self, old: RowNumber, new: RowNumber, slot: Slot) -> bool {
        if new < old {
            return false;
        }
        // SAFETY: the table is open for writing, and each description is its index's. They are made in a context of
        // their own, which an error leaves to its parent.
        unsafe {
            let memory =
                pg_sys::AllocSetContextCreateInternal(pg_sys::CurrentMemoryContext, c"pg_ao".as_ptr(), 0, 1024, 8192);
            let previous = pg_sys::MemoryContextSwitchTo(memory);
            let open = |oid| {
                let index = pg_sys::index_open(oid, LOCK);
                (Relation::new(index), pg_sys::BuildIndexInfo(index))
            };
            let indexes: Vec<_> =
                List::<Oid>::wrap(pg_sys::RelationGetIndexList(self.raw())).iter().map(open).collect();
            let is_safe = indexes.iter().all(|&(index, info)| needs_no_check(index, &*info));
            for (index, info) in indexes {
                if is_safe && (*info).ii_ReadyForInserts {
                    let mut keys = KeyMaker::new(self, index, info);
                    pg_sys::ExecCopySlot(keys.slot.raw(), slot.raw());
                    keys.insert_version(new);
                    #[cfg(from_pg17)]
                    pg_sys::index_insert_cleanup(index.raw(), info);
                    keys.finish();
                }
                pg_sys::index_close(index.raw(), LOCK);
            }
            pg_sys::MemoryContextSwitchTo(previous);
            pg_sys::MemoryContextDelete(memory);
            is_safe
        }
    }
}
