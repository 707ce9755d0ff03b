//! The tuple slot of AO tables: a virtual slot that owns its values and knows the system columns.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use ao_format::table::{RowNumber, Xid};
use ao_vector::{Scalar, Vector};
use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::{self, Datum, TupleTableSlot};

use crate::pg::datum::{Arena, ValueType};
use crate::pg::datums::Datums;
use crate::pg::storage::lifecycle::callbacks;
use crate::pg::storage::relation::{Descriptor, Relation};
use crate::pg::storage::{sample, tid, xact};
use crate::pg::{Error, guard};

/// The values of `xmin`, `xmax`, and `cmin` and `cmax`, which show the same.
#[derive(Clone, Copy)]
pub struct SystemColumns {
    pub xmin: Xid,
    pub xmax: u32,
    pub command: u32,
}

#[repr(C)]
struct AoSlot {
    base: pg_sys::VirtualTupleTableSlot,
    system: Option<SystemColumns>,
    /// The table and the row that a lookup has put in the slot, until anything else is put there.
    fetched: Option<(pg_sys::Oid, RowNumber)>,
    arena: Arena,
    /// Rows of the [`Decoded`] with this id, which lie in the arena. Zero is no id.
    ahead: (u64, Datums),
    /// The columns that the slot's user reads. The rest are left NULL.
    wanted: Option<*const [usize]>,
    is_for_sample: bool,
}

/// Some columns of a run of rows: each with its position in a slot, its type and its values.
pub struct Decoded {
    id: u64,
    columns: Vec<(usize, ValueType, Vector)>,
}

impl Decoded {
    pub fn new(columns: Vec<(usize, ValueType, Vector)>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), columns }
    }
}

/// A slot of any kind that someone else keeps alive.
#[derive(Clone, Copy)]
pub struct Slot(*mut TupleTableSlot);

impl Slot {
    /// # Safety
    /// The slot must stay alive for as long as the result, or a copy of it, is used.
    pub unsafe fn new(raw: *mut TupleTableSlot) -> Self {
        Self(raw)
    }

    pub fn raw(self) -> *mut TupleTableSlot {
        self.0
    }

    #[inline]
    fn base<'a>(self) -> &'a mut TupleTableSlot {
        // SAFETY: the slot is alive, and no reference to it is kept across calls.
        unsafe { &mut *self.0 }
    }

    #[inline]
    fn ours<'a>(self) -> Option<&'a mut AoSlot> {
        // SAFETY: the operations say what kind of slot it is.
        std::ptr::eq(self.base().tts_ops, operations()).then(|| unsafe { &mut *self.0.cast() })
    }

    #[inline]
    pub fn descriptor(self) -> Descriptor {
        // SAFETY: a slot keeps its descriptor alive.
        unsafe { Descriptor::new(self.base().tts_tupleDescriptor) }
    }

    pub fn row_number(self) -> Option<RowNumber> {
        tid::row(self.base().tts_tid)
    }

    pub fn system_columns(self) -> Option<SystemColumns> {
        self.ours()?.system
    }

    /// From now on, only these columns are decoded into the slot.
    pub fn want_only(self, columns: &[usize]) {
        if let Some(slot) = self.ours() {
            // SAFETY: the copy lives in the slot's own memory context.
            unsafe {
                let copy = pg_sys::MemoryContextAlloc(self.base().tts_mcxt, size_of_val(columns)).cast::<usize>();
                copy.copy_from_nonoverlapping(columns.as_ptr(), columns.len());
                slot.wanted = Some(std::ptr::slice_from_raw_parts(copy, columns.len()));
            }
            slot.fetched = None;
        }
    }

    /// From now on, tuples that are copied from the slot [leave wide values in the table](sample).
    pub fn use_for_sample(self) {
        if let Some(slot) = self.ours() {
            slot.is_for_sample = true;
        }
    }

    /// The columns to decode into the slot, in order.
    #[inline]
    pub fn wanted_columns(self) -> impl Iterator<Item = usize> + Clone {
        let descriptor = self.descriptor();
        // SAFETY: the list lives as long as the slot.
        let listed = self.ours().and_then(|slot| slot.wanted).map(|wanted| unsafe { &*wanted });
        let count = listed.map_or(descriptor.columns(), <[usize]>::len);
        (0..count)
            .map(move |index| listed.map_or(index, |listed| listed[index]))
            .filter(move |&c| !descriptor.is_dropped(c))
    }

    #[inline]
    pub fn clear(self) {
        // SAFETY: every kind of slot can be cleared, and doing so raises no error.
        unsafe { (*self.base().tts_ops).clear.unwrap_unchecked()(self.0) }
    }

    /// Replaces the slot's row with one whose columns are NULL unless `fill` sets them.
    #[inline]
    pub fn store(self, fill: impl FnOnce(&mut Filling<'_>)) {
        let Some(slot) = self.ours() else { return self.store_in_foreign(fill) };
        self.clear();
        slot.ahead.0 = 0;
        slot.arena.reset();
        self.fill(&mut slot.arena, fill);
    }

    /// As [`Self::store`], with the values of a stored row. They never change, so a slot that has them keeps them: a row
    /// is mostly locked right after it was looked up.
    #[inline]
    pub fn store_fetched(self, relation: Relation, row: RowNumber, fill: impl FnOnce(&mut Filling<'_>)) {
        let fetched = Some((relation.oid(), row));
        if self.ours().is_none_or(|slot| slot.fetched != fetched) {
            self.store(fill);
            self.ours().into_iter().for_each(|slot| slot.fetched = fetched);
        }
    }

    /// Replaces the slot's row with one of `decoded`. That is fastest for rows in order.
    #[inline]
    pub fn store_decoded(self, decoded: &Decoded, row: usize) {
        let columns = &decoded.columns;
        let Some(slot) = self.ours() else {
            return self.store_in_foreign(|filling| {
                columns.iter().for_each(|(column, of, vector)| filling.set(*column, *of, vector.get(row)));
            });
        };
        self.clear();
        if slot.ahead.0 != decoded.id {
            slot.ahead = (decoded.id, Datums::NONE);
        }
        // SAFETY: the id stands for the columns, and `store` forgets it before it resets the arena.
        let datums =
            unsafe { slot.ahead.1.row(columns.iter().map(|(_, of, vector)| (*of, vector)), row, &mut slot.arena) };
        self.fill(&mut slot.arena, |filling| {
            columns.iter().zip(datums).for_each(|((column, ..), datum)| filling.set_datum(*column, *datum));
        });
    }

    #[cold]
    fn store_in_foreign(self, fill: impl FnOnce(&mut Filling<'_>)) {
        self.clear();
        // SAFETY: the slot copies its values before the arena is freed.
        unsafe {
            let mut arena = Arena::new(self.base().tts_mcxt);
            self.fill(&mut arena, fill);
            pg_sys::ExecMaterializeSlot(self.0);
            arena.free();
        }
    }

    #[inline]
    fn fill(self, arena: &mut Arena, fill: impl FnOnce(&mut Filling<'_>)) {
        let (base, columns) = (self.base(), self.descriptor().columns());
        // SAFETY: a slot has an array of values and one of flags, as long as its descriptor.
        let (values, nulls) = unsafe {
            (
                std::slice::from_raw_parts_mut(base.tts_values, columns),
                std::slice::from_raw_parts_mut(base.tts_isnull, columns),
            )
        };
        nulls.fill(true);
        fill(&mut Filling { values, nulls, arena });
        base.tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
        base.tts_nvalid = columns as i16;
    }

    /// Says which stored row the slot holds.
    #[inline]
    pub fn identify(self, relation: Relation, row: RowNumber, system: SystemColumns) {
        self.base().tts_tableOid = relation.oid();
        self.base().tts_tid = tid::of(row);
        if let Some(slot) = self.ours() {
            slot.system = Some(system);
        }
    }

    /// The slot's values, of which dropped columns are NULL.
    #[inline]
    pub fn values(self) -> Values {
        let columns = self.descriptor().columns();
        if (self.base().tts_nvalid as usize) < columns {
            // SAFETY: the slot holds a row.
            unsafe { pg_sys::slot_getsomeattrs_int(self.0, columns as c_int) };
        }
        Values { slot: self, scratch: Vec::new() }
    }
}

impl Relation {
    /// Runs `body` with an empty slot for the table's rows.
    pub fn with_slot<R>(self, body: impl FnOnce(Slot) -> R) -> R {
        // SAFETY: the relation is open, and the slot lives for the length of the call.
        unsafe {
            let slot = pg_sys::table_slot_create(self.raw(), std::ptr::null_mut());
            let result = body(Slot(slot));
            pg_sys::ExecDropSingleTupleTableSlot(slot);
            result
        }
    }
}

/// The row that is being stored in a slot.
pub struct Filling<'a> {
    values: &'a mut [Datum],
    nulls: &'a mut [bool],
    arena: &'a mut Arena,
}

impl Filling<'_> {
    #[inline]
    pub fn set(&mut self, column: usize, value_type: ValueType, value: Scalar<'_>) {
        let datum = value_type.datum(value, self.arena);
        self.set_datum(column, datum);
    }

    #[inline]
    fn set_datum(&mut self, column: usize, datum: pg_sys::NullableDatum) {
        (self.values[column], self.nulls[column]) = (datum.value, datum.isnull);
    }
}

/// Reads the row in a slot.
pub struct Values {
    slot: Slot,
    scratch: Vec<u8>,
}

impl Values {
    pub fn columns(&self) -> usize {
        self.slot.descriptor().columns()
    }

    /// `None` is NULL.
    #[inline]
    pub fn datums(self) -> impl Iterator<Item = Option<Datum>> {
        let (columns, base) = (self.columns(), self.slot.base());
        // SAFETY: every column has been extracted.
        (0..columns).map(|column| unsafe { (!*base.tts_isnull.add(column)).then(|| *base.tts_values.add(column)) })
    }

    #[inline]
    pub fn get(&mut self, column: usize) -> Scalar<'_> {
        let (base, descriptor) = (self.slot.base(), self.slot.descriptor());
        let is_dropped = descriptor.is_dropped(column);
        // SAFETY: the column exists and has been extracted, and its datum is of the descriptor's type.
        unsafe {
            let is_null = is_dropped || *base.tts_isnull.add(column);
            descriptor.value_type(column).scalar(*base.tts_values.add(column), is_null, &mut self.scratch)
        }
    }
}

fn virtual_operations() -> &'static pg_sys::TupleTableSlotOps {
    // SAFETY: a constant of the server's.
    unsafe { &pg_sys::TTSOpsVirtual }
}

#[inline]
pub fn operations() -> &'static pg_sys::TupleTableSlotOps {
    static OPERATIONS: OnceLock<pg_sys::TupleTableSlotOps> = OnceLock::new();
    OPERATIONS.get_or_init(|| pg_sys::TupleTableSlotOps {
        base_slot_size: size_of::<AoSlot>(),
        init: Some(init),
        release: Some(release),
        clear: Some(clear),
        getsysattr: Some(system_column),
        #[cfg(from_pg17)]
        is_current_xact_tuple: Some(is_our_row),
        copyslot: Some(copy_from),
        copy_heap_tuple: Some(copy_heap_tuple),
        ..*virtual_operations()
    })
}

unsafe extern "C-unwind" fn init(slot: *mut TupleTableSlot) {
    // SAFETY: PostgreSQL allocated an `AoSlot`, in the context that it names.
    unsafe {
        let ours = slot.cast::<AoSlot>();
        (&raw mut (*ours).system).write(None);
        (&raw mut (*ours).fetched).write(None);
        (&raw mut (*ours).arena).write(Arena::new((*slot).tts_mcxt));
        (&raw mut (*ours).ahead).write((0, Datums::NONE));
        (&raw mut (*ours).wanted).write(None);
        (&raw mut (*ours).is_for_sample).write(false);
    }
}

unsafe extern "C-unwind" fn release(slot: *mut TupleTableSlot) {
    // SAFETY: these callbacks get only our slots.
    guard(|| unsafe { (*slot.cast::<AoSlot>()).arena.free() });
}

unsafe extern "C-unwind" fn clear(slot: *mut TupleTableSlot) {
    // SAFETY: our slots are virtual slots too.
    unsafe {
        virtual_operations().clear.unwrap_unchecked()(slot);
        (*slot.cast::<AoSlot>()).system = None;
        (*slot.cast::<AoSlot>()).fetched = None;
    }
}

fn stored_system_columns(slot: Slot) -> SystemColumns {
    // A row that has waited in a queue, as an inexact nearest-neighbour scan's do, comes back with its TID alone.
    let look_up = || {
        let (row, table) =
            (slot.row_number()?, Some(slot.base().tts_tableOid).filter(|oid| *oid != pg_sys::InvalidOid)?);
        Relation::with(table, |table| table.is_ao().then(|| (callbacks().find_system_columns)(table, row))?)
    };
    slot.system_columns().or_else(look_up).unwrap_or_else(|| {
        Error::new(PgSqlErrorCode::ERRCODE_FEATURE_NOT_SUPPORTED, "cannot retrieve a system column in this context")
            .raise()
    })
}

unsafe extern "C-unwind" fn system_column(slot: *mut TupleTableSlot, attribute: c_int, is_null: *mut bool) -> Datum {
    guard(|| {
        let system = stored_system_columns(Slot(slot));
        // SAFETY: the caller passes a flag to set.
        unsafe { *is_null = false };
        Datum::from(match attribute {
            pg_sys::MinTransactionIdAttributeNumber => system.xmin.0,
            pg_sys::MaxTransactionIdAttributeNumber => system.xmax,
            _ => system.command,
        } as i32)
    })
}

#[cfg(from_pg17)]
unsafe extern "C-unwind" fn is_our_row(slot: *mut TupleTableSlot) -> bool {
    guard(|| xact::is_ours(stored_system_columns(Slot(slot)).xmin))
}

unsafe extern "C-unwind" fn copy_from(slot: *mut TupleTableSlot, source: *mut TupleTableSlot) {
    // SAFETY: our slots are virtual slots too. An error leaves by a long jump, and nothing here needs a drop.
    unsafe {
        virtual_operations().copyslot.unwrap_unchecked()(slot, source);
        (*slot).tts_tid = (*source).tts_tid;
        (*slot.cast::<AoSlot>()).fetched = None;
        (*slot.cast::<AoSlot>()).system = Slot(source).system_columns();
    }
}

/// Triggers and sorts read the system columns from the tuple's header.
unsafe extern "C-unwind" fn copy_heap_tuple(slot: *mut TupleTableSlot) -> pg_sys::HeapTuple {
    // SAFETY: as in `copy_from`. The tuple is new, so its header is ours to fill.
    unsafe {
        let tuple = match (*slot.cast::<AoSlot>()).is_for_sample {
            true => guard(|| sample::form_tuple(Slot(slot))),
            false => virtual_operations().copy_heap_tuple.unwrap_unchecked()(slot),
        };
        (*tuple).t_self = (*slot).tts_tid;
        (*tuple).t_tableOid = (*slot).tts_tableOid;
        if let Some(system) = Slot(slot).system_columns() {
            let header = &mut *(*tuple).t_data;
            // Some minor releases set both flags of `xmax` to say that the header is a datum's, which it no longer is.
            header.t_infomask &= !((pg_sys::HEAP_XMAX_COMMITTED | pg_sys::HEAP_XMAX_INVALID) as u16);
            header.t_infomask |= if system.xmax == 0 { pg_sys::HEAP_XMAX_INVALID as u16 } else { 0 };
            header.t_ctid = (*slot).tts_tid;
            header.t_choice.t_heap.t_xmin = xact::raw(system.xmin);
            header.t_choice.t_heap.t_xmax = xact::raw(Xid(system.xmax));
            header.t_choice.t_heap.t_field3.t_cid = system.command;
        }
        tuple
    }
}
