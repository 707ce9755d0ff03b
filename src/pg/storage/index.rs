//! A table's indexes, and the steps of building one.

use std::ffi::c_void;
use std::ptr::null_mut;

use ao_format::table::{Origin, RowNumber};
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, IndexUniqueCheck, Oid};

use crate::pg::plan::{List, Raw};
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::pg::storage::tid;

const MAX_KEYS: usize = pg_sys::INDEX_MAX_KEYS as usize;

/// The columns in a set of attribute numbers, which is freed. `None` if it has the whole row.
pub(in crate::pg) unsafe fn take_columns(attributes: *mut pg_sys::Bitmapset) -> Option<Vec<usize>> {
    let (mut member, mut numbers) = (-1, Vec::new());
    // SAFETY: the set is null or live, and ours to free.
    unsafe {
        while !attributes.is_null() {
            member = pg_sys::bms_next_member(attributes, member);
            if member < 0 {
                pg_sys::bms_free(attributes);
                break;
            }
            numbers.push(member + pg_sys::FirstLowInvalidHeapAttributeNumber);
        }
    }
    (!numbers.contains(&0)).then(|| numbers.into_iter().filter_map(|number| usize::try_from(number - 1).ok()).collect())
}

impl Relation {
    /// The columns that a foreign key could refer to.
    pub fn key_columns(self) -> Vec<usize> {
        let kind = pg_sys::IndexAttrBitmapKind::INDEX_ATTR_BITMAP_KEY;
        // SAFETY: the relation is open, and the set is a copy.
        unsafe { take_columns(pg_sys::RelationGetIndexAttrBitmap(self.raw(), kind)) }.unwrap_or_default()
    }

    /// Both keep the TIDs of new rows.
    #[inline]
    pub fn has_indexes_or_triggers(self) -> bool {
        self.class().relhasindex || self.class().relhastriggers
    }

    pub fn has_exclusion_constraint(self) -> bool {
        let excludes = |index: Oid| {
            // SAFETY: an index of a table that we have locked has its catalog row.
            unsafe {
                let row = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::INDEXRELID as i32, index.into());
                !row.is_null() && {
                    let excludes = (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_index>(row)).indisexclusion;
                    pg_sys::ReleaseSysCache(row);
                    excludes
                }
            }
        };
        // SAFETY: the relation is open, and the list holds OIDs.
        self.class().relhasindex
            && unsafe { List::<Oid>::wrap(pg_sys::RelationGetIndexList(self.raw())) }.iter().any(excludes)
    }

    pub fn is_btree(self) -> bool {
        self.class().relam == pg_sys::BTREE_AM_OID
    }

    pub fn is_brin(self) -> bool {
        self.class().relam == pg_sys::BRIN_AM_OID
    }
}

/// Computes an index's keys from the rows that are put in its slot.
pub struct KeyMaker {
    table: Relation,
    index: Relation,
    info: *mut pg_sys::IndexInfo,
    executor: *mut pg_sys::EState,
    context: *mut pg_sys::ExprContext,
    predicate: *mut pg_sys::ExprState,
    /// Only the columns that the index needs are decoded into it.
    pub slot: Slot,
    /// Where each key is in the slot, unless some are expressions.
    plain_columns: Option<Vec<usize>>,
    values: [Datum; MAX_KEYS],
    nulls: [bool; MAX_KEYS],
}

impl KeyMaker {
    /// # Safety
    /// `info` describes `index`, which belongs to `table`. All three outlive the result.
    pub unsafe fn new(table: Relation, index: Relation, info: *mut pg_sys::IndexInfo) -> Self {
        // SAFETY: by the caller's promise. An index's expressions call its table relation 1.
        unsafe {
            let executor = pg_sys::CreateExecutorState();
            let context = pg_sys::MakePerTupleExprContext(executor);
            let slot = Slot::new(pg_sys::table_slot_create(table.raw(), null_mut()));
            (*context).ecxt_scantuple = slot.raw();

            let numbers = &(&(*info).ii_IndexAttrNumbers)[..(*info).ii_NumIndexAttrs as usize];
            let column = |number: &i16| usize::try_from(number - 1).ok();
            let mut used = null_mut();
            pg_sys::pull_varattnos((*info).ii_Expressions.cast(), 1, &mut used);
            pg_sys::pull_varattnos((*info).ii_Predicate.cast(), 1, &mut used);
            if let Some(mut columns) = take_columns(used) {
                columns.extend(numbers.iter().filter_map(column));
                columns.sort_unstable();
                columns.dedup();
                slot.want_only(&columns);
            }
            Self {
                table,
                index,
                info,
                executor,
                context,
                predicate: pg_sys::ExecPrepareQual((*info).ii_Predicate, executor),
                slot,
                plain_columns: numbers.iter().map(column).collect(),
                values: [Datum::null(); MAX_KEYS],
                nulls: [false; MAX_KEYS],
            }
        }
    }

    /// False if the index's predicate rules the slot's row out.
    #[inline]
    fn compute(&mut self) -> bool {
        // SAFETY: the slot holds a row, and the arrays have room for any index's keys.
        unsafe {
            let memory = (*self.context).ecxt_per_tuple_memory;
            if !(*memory).isReset {
                pg_sys::MemoryContextReset(memory);
            }
            if !self.predicate.is_null() && !pg_sys::ExecQual(self.predicate, self.context) {
                return false;
            }
            let (slot, values, nulls) = (self.slot.raw(), self.values.as_mut_ptr(), self.nulls.as_mut_ptr());
            match &self.plain_columns {
                None => pg_sys::FormIndexDatum(self.info, slot, self.executor, values, nulls),
                Some(columns) => columns.iter().enumerate().for_each(|(key, &column)| {
                    (*values.add(key), *nulls.add(key)) =
                        (*(*slot).tts_values.add(column), *(*slot).tts_isnull.add(column));
                }),
            }
        }
        true
    }

    /// Hands the slot's row to an index build.
    ///
    /// # Safety
    /// `callback` and `state` are those of the build.
    #[inline]
    pub unsafe fn pass_to(
        &mut self,
        callback: pg_sys::IndexBuildCallback,
        state: *mut c_void,
        row: RowNumber,
        is_alive: bool,
    ) {
        if let Some(callback) = callback.filter(|_| self.compute()) {
            let (index, values, nulls) = (self.index.raw(), self.values.as_mut_ptr(), self.nulls.as_mut_ptr());
            // SAFETY: the keys have just been computed.
            unsafe { pg_guard_ffi_boundary(|| callback(index, &mut tid::of(row), values, nulls, is_alive, state)) };
        }
    }

    /// Inserts the slot's row into the index. False if it does not belong there.
    pub fn insert(&mut self, row: RowNumber) -> bool {
        self.add_entry(row, false)
    }

    /// The same for a new version whose key needs no check.
    pub(in crate::pg) fn insert_version(&mut self, row: RowNumber) {
        self.add_entry(row, true);
    }

    fn add_entry(&mut self, row: RowNumber, is_unchanged: bool) -> bool {
        self.compute() && {
            // SAFETY: the keys have just been computed.
            unsafe {
                let check = if (*self.info).ii_Unique && !is_unchanged {
                    IndexUniqueCheck::UNIQUE_CHECK_YES
                } else {
                    IndexUniqueCheck::UNIQUE_CHECK_NO
                };
                let (values, nulls) = (self.values.as_mut_ptr(), self.nulls.as_mut_ptr());
                pg_sys::index_insert(
                    self.index.raw(),
                    values,
                    nulls,
                    &mut tid::of(row),
                    self.table.raw(),
                    check,
                    is_unchanged,
                    self.info,
                );
            }
            true
        }
    }

    pub fn finish(self) {
        // SAFETY: both are ours. The compiled expressions were in the executor's memory.
        unsafe {
            pg_sys::ExecDropSingleTupleTableSlot(self.slot.raw());
            pg_sys::FreeExecutorState(self.executor);
            ((*self.info).ii_ExpressionsState, (*self.info).ii_PredicateState) = (null_mut(), null_mut());
        }
    }
}

/// The rows that an index under validation has already.
///
/// # Safety
/// `sorted` is the finished sort of a `ValidateIndexState`.
pub unsafe fn indexed_rows(sorted: *mut pg_sys::Tuplesortstate) -> impl Iterator<Item = RowNumber> {
    let next = move || {
        let (mut encoded, mut is_null) = (Datum::null(), false);
        // SAFETY: by the caller's promise.
        let found = unsafe {
            pg_sys::tuplesort_getdatum(
                sorted,
                true,
                #[cfg(from_pg16)]
                false,
                &mut encoded,
                &mut is_null,
                null_mut(),
            )
        };
        found.then(|| tid::row(tid::new((encoded.value() >> 16) as u32, encoded.value() as u16)))
    };
    std::iter::from_fn(next).flatten()
}

/// Puts each row of the table in the slot, in the index's order, and calls `each`.
pub fn scan_in_order(table: Relation, index: Relation, slot: Slot, mut each: impl FnMut()) {
    // SAFETY: both relations are open, and the slot is the table's.
    unsafe {
        let scan = pg_sys::index_beginscan(
            table.raw(),
            index.raw(),
            crate::pg::Snapshot::any().raw(),
            #[cfg(from_pg18)]
            null_mut(),
            0,
            0,
        );
        pg_sys::index_rescan(scan, null_mut(), 0, null_mut(), 0);
        while pg_sys::index_getnext_slot(scan, pg_sys::ScanDirection::ForwardScanDirection, slot.raw()) {
            crate::pg::check_for_interrupts();
            each();
        }
        pg_sys::index_endscan(scan);
    }
}

/// Sorts rows as a B-tree orders them, for `CLUSTER`.
pub struct RowSort(*mut pg_sys::Tuplesortstate);

impl RowSort {
    pub fn new(table: Relation, index: Relation) -> Self {
        // SAFETY: both relations are open.
        Self(unsafe {
            pg_sys::tuplesort_begin_cluster(
                table.data().rd_att,
                index.raw(),
                pg_sys::maintenance_work_mem,
                null_mut(),
                0,
            )
        })
    }

    /// The row's number and inserter travel in the tuple's header.
    pub fn put(&mut self, slot: Slot, origin: Origin) {
        // SAFETY: the slot holds a stored row. The sort copies the tuple.
        unsafe {
            let tuple = pg_sys::ExecCopySlotHeapTuple(slot.raw());
            let header = &mut *(*tuple).t_data;
            header.t_infomask |= if origin.frozen { pg_sys::HEAP_XMIN_FROZEN as u16 } else { 0 };
            header.t_choice.t_heap.t_field3.t_cid = origin.command;
            pg_sys::tuplesort_putheaptuple(self.0, tuple);
            pg_sys::heap_freetuple(tuple);
        }
    }

    /// Puts each row in the slot, and calls `each` with its number and origin.
    pub fn drain(self, slot: Slot, mut each: impl FnMut(RowNumber, Origin)) {
        // SAFETY: the sort is ours, and each tuple lasts until the next is asked for.
        unsafe {
            pg_sys::tuplesort_performsort(self.0);
            while let Some(tuple) = pg_sys::tuplesort_getheaptuple(self.0, true).as_mut() {
                crate::pg::check_for_interrupts();
                pg_sys::ExecForceStoreHeapTuple(tuple, slot.raw(), false);
                let fields = (*tuple.t_data).t_choice.t_heap;
                let origin = Origin {
                    frozen: pg_sys::HeapTupleHeaderFrozen(tuple.t_data),
                    ..Origin::new(crate::pg::storage::xact::from_raw(fields.t_xmin), fields.t_field3.t_cid)
                };
                each(tid::first_row_from(tuple.t_self), origin);
            }
            pg_sys::tuplesort_end(self.0);
        }
    }
}
