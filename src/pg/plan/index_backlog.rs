//! Index entries of new rows, which are collected and then added in the order of their keys.
//!
//! A B-tree then visits each of its pages once for many entries. Only entries that can raise no error wait, so every
//! error still belongs to its row.

use std::cell::{Cell, RefCell};
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, IndexInfo, Tuplesortstate};

use super::interpreter::reset_row_memory;
use super::modify::{Modify, ResultTable};
use crate::pg::storage::slot::Slot;

/// Each sort takes some tens of kilobytes. Further indexes, as of many partitions, get their entries at once.
const MOST_SORTS: usize = 32;
/// Well below the size that a B-tree refuses.
const LARGEST_KEY_BYTES: usize = 1024;
/// An entry's header, and its share of the sort's array.
const ENTRY_BYTES: usize = 72;
/// More than a sort ever gets, so that it makes no file.
const SORT_KILOBYTES: i32 = 1 << 20;
const MOST_COLUMNS: usize = pg_sys::INDEX_MAX_KEYS as usize;

#[derive(Clone, Copy)]
struct Index {
    table: pg_sys::Relation,
    relation: pg_sys::Relation,
    info: *mut IndexInfo,
}

/// It must be flushed before anything could search the table for the new rows, and before the statement ends.
pub struct IndexBacklog {
    modify: Modify,
    sorts: RefCell<Vec<(Index, *mut Tuplesortstate)>>,
    bytes: Cell<usize>,
    memory: usize,
}

impl IndexBacklog {
    pub fn new(modify: Modify, memory: usize) -> Self {
        Self { modify, sorts: RefCell::default(), bytes: Cell::new(0), memory }
    }

    /// For a row that has just been inserted into a table whose indexes are open.
    pub fn add(&self, table: ResultTable, slot: Slot) {
        let count = table.ri_NumIndices as usize;
        // SAFETY: the table has so many open indexes. PostgreSQL passes over those that are not ready, and only this
        // statement has these descriptions of them.
        unsafe {
            let index = |at: usize| Index {
                table: table.ri_RelationDesc,
                relation: *table.ri_IndexRelationDescs.add(at),
                info: *table.ri_IndexRelationInfo.add(at),
            };
            let mut kept = 0u64;
            (0..count.min(64)).filter(|&at| self.keep(index(at), slot)).for_each(|at| kept |= 1 << at);
            if (kept.count_ones() as usize) < count {
                let kept = || (0..count.min(64)).filter(|at| kept >> at & 1 == 1).map(index);
                kept().for_each(|index| (*index.info).ii_ReadyForInserts = false);
                self.modify.index(table, slot, false);
                kept().for_each(|index| (*index.info).ii_ReadyForInserts = true);
            }
        }
        if self.bytes.get() > self.memory {
            self.flush();
        }
    }

    /// False if the row's entry cannot wait.
    ///
    /// # Safety
    /// The index is open, and the slot has a stored row of its table.
    unsafe fn keep(&self, index: Index, slot: Slot) -> bool {
        // SAFETY: by the caller's promise. The arrays hold the columns of any index.
        unsafe {
            let (info, executor) = (&*index.info, self.modify.ps.state);
            let key_types =
                std::slice::from_raw_parts((*index.relation).rd_opcintype, info.ii_NumIndexKeyAttrs as usize);
            let is_plain = info.ii_Am == pg_sys::BTREE_AM_OID
                && info.ii_ReadyForInserts
                && !info.ii_Unique
                && info.ii_ExclusionOps.is_null()
                && info.ii_Expressions.is_null()
                && info.ii_Predicate.is_null()
                // Their parts may turn out to have no order.
                && !key_types.iter().any(|of| [pg_sys::ANYARRAYOID, pg_sys::RECORDOID].contains(of));
            let Some(sort) = is_plain.then(|| self.sort_of(index)).flatten() else { return false };
            let (mut values, mut nulls) = ([Datum::null(); MOST_COLUMNS], [false; MOST_COLUMNS]);
            let (values, nulls) = (values.as_mut_ptr(), nulls.as_mut_ptr());
            pg_sys::FormIndexDatum(index.info, slot.raw(), executor, values, nulls);
            let bytes = pg_sys::heap_compute_data_size((*index.relation).rd_att, values, nulls);
            if bytes > LARGEST_KEY_BYTES {
                return false;
            }
            pg_sys::tuplesort_putindextuplevalues(sort, index.relation, &raw mut (*slot.raw()).tts_tid, values, nulls);
            self.bytes.update(|total| total + 2 * bytes + ENTRY_BYTES);
            true
        }
    }

    /// # Safety
    /// The index is an open B-tree.
    unsafe fn sort_of(&self, index: Index) -> Option<*mut Tuplesortstate> {
        let mut sorts = self.sorts.borrow_mut();
        if let Some(&(_, sort)) = sorts.iter().find(|(known, _)| known.info == index.info) {
            return Some(sort);
        }
        // SAFETY: the sort lives in the statement's memory, which an error frees.
        (sorts.len() < MOST_SORTS).then(|| unsafe {
            let previous = pg_sys::MemoryContextSwitchTo((*self.modify.ps.state).es_query_cxt);
            let Index { table, relation, .. } = index;
            let sort =
                pg_sys::tuplesort_begin_index_btree(table, relation, false, false, SORT_KILOBYTES, null_mut(), 0);
            pg_sys::MemoryContextSwitchTo(previous);
            sorts.push((index, sort));
            sort
        })
    }

    pub fn flush(&self) {
        self.bytes.set(0);
        for (Index { table, relation, info }, sort) in self.sorts.take() {
            let (mut values, mut nulls) = ([Datum::null(); MOST_COLUMNS], [false; MOST_COLUMNS]);
            let (values, nulls, executor) = (values.as_mut_ptr(), nulls.as_mut_ptr(), self.modify.ps.state);
            // SAFETY: the statement keeps its indexes open until it ends, and each entry was made for this one.
            unsafe {
                pg_sys::tuplesort_performsort(sort);
                let row_context = match (*executor).es_per_tuple_exprcontext {
                    none if none.is_null() => pg_sys::MakePerTupleExprContext(executor),
                    context => context,
                };
                let previous = pg_sys::MemoryContextSwitchTo((*row_context).ecxt_per_tuple_memory);
                while let Some(entry) = pg_sys::tuplesort_getindextuple(sort, true).as_mut() {
                    crate::pg::check_for_interrupts();
                    pg_sys::index_deform_tuple(entry, (*relation).rd_att, values, nulls);
                    let unchecked = pg_sys::IndexUniqueCheck::UNIQUE_CHECK_NO;
                    pg_sys::index_insert(relation, values, nulls, &raw mut entry.t_tid, table, unchecked, false, info);
                    reset_row_memory(executor);
                }
                pg_sys::MemoryContextSwitchTo(previous);
                pg_sys::tuplesort_end(sort);
            }
        }
    }
}
