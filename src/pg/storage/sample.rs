//! The tuples of `ANALYZE`'s sample, which leave wide values in the table as heap's leave them in TOAST.
//!
//! In a wide value's place stands an indirect TOAST pointer to an expanded object, whose flattening reads the table.
//! Forming a tuple would flatten the object at once if it were pointed at directly. `ANALYZE` keeps the table locked,
//! and its snapshot keeps `VACUUM` from removing a row that was live when it was sampled.

use std::cmp::Reverse;
use std::ffi::c_void;
use std::mem::offset_of;

use ao_format::table::RowNumber;
use pgrx::pg_sys::{self, Datum, ExpandedObjectHeader, ExpandedObjectMethods, Oid, vartag_external};
use pgrx::varlena;

use crate::pg::guard;
use crate::pg::storage::lifecycle::callbacks;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;

/// Near heap's limit, and low enough for a tuple with its headers to take 2 kB of a memory context.
const MOST_DATA_BYTES: usize = 1900;
/// Leaving out a smaller value saves nothing.
const LEAST_WIDE_BYTES: usize = size_of::<WideValue>() + size_of::<ToastPointer>();

/// An external varlena that holds an address.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct ToastPointer {
    header: u8,
    tag: u8,
    target: *const c_void,
}

impl ToastPointer {
    fn new<T>(tag: vartag_external::Type, target: *const T) -> Self {
        Self { header: 1, tag: tag as u8, target: target.cast() }
    }
}

/// An expanded object. There may be millions, so of the usual header it has only the fields that detoasting reads.
#[repr(C)]
struct WideValue {
    /// `EOH_HEADER_MAGIC`, which a server with assertions checks.
    magic: i32,
    /// With its header.
    bytes: u32,
    methods: &'static ExpandedObjectMethods,
    row: RowNumber,
    table: Oid,
    column: u16,
    itself: ToastPointer,
}

const _: () = assert!(offset_of!(WideValue, methods) == offset_of!(ExpandedObjectHeader, eoh_methods));

static METHODS: ExpandedObjectMethods =
    ExpandedObjectMethods { get_flat_size: Some(flat_size), flatten_into: Some(flatten) };

unsafe extern "C-unwind" fn flat_size(object: *mut ExpandedObjectHeader) -> usize {
    // SAFETY: only a `WideValue` has these methods.
    unsafe { (*object.cast::<WideValue>()).bytes as usize }
}

unsafe extern "C-unwind" fn flatten(object: *mut ExpandedObjectHeader, result: *mut c_void, bytes: usize) {
    // SAFETY: as above. The result has the room that `flat_size` asked for.
    guard(|| unsafe {
        let value = &*object.cast::<WideValue>();
        varlena::set_varsize_4b(result.cast(), bytes as i32);
        let payload =
            std::slice::from_raw_parts_mut(result.cast::<u8>().add(pg_sys::VARHDRSZ), bytes - pg_sys::VARHDRSZ);
        Relation::with(value.table, |table| (callbacks().copy_value)(table, value.row, value.column.into(), payload));
    });
}

/// The columns to leave out, widest first, each with its size.
unsafe fn choose_wide_columns(slot: Slot) -> Vec<(usize, usize)> {
    let attributes = slot.descriptor().attributes();
    // SAFETY: the slot holds a row, whose varlenas are plain.
    unsafe {
        let base = &*slot.raw();
        let total = pg_sys::heap_compute_data_size(base.tts_tupleDescriptor, base.tts_values, base.tts_isnull);
        let Some(mut excess) = total.checked_sub(MOST_DATA_BYTES) else { return Vec::new() };
        // The functions of a type whose storage is plain do not detoast.
        let is_toastable = |column: &usize| {
            let attribute = &attributes[*column];
            let is_plain = |storage| storage as u8 == pg_sys::TYPSTORAGE_PLAIN;
            attribute.attlen == -1
                && !*base.tts_isnull.add(*column)
                && !(is_plain(attribute.attstorage) && is_plain(pg_sys::get_typstorage(attribute.atttypid)))
        };
        let with_size = |column| (column, varlena::varsize_any((*base.tts_values.add(column)).cast_mut_ptr()));
        let mut columns: Vec<_> = (0..attributes.len()).filter(is_toastable).map(with_size).collect();
        columns.sort_by_key(|(_, bytes)| Reverse(*bytes));
        columns.retain(|&(_, bytes)| {
            let is_left_out = excess > 0 && bytes > LEAST_WIDE_BYTES;
            excess = excess.saturating_sub(bytes.saturating_sub(size_of::<ToastPointer>()));
            is_left_out
        });
        columns
    }
}

/// The tuple's pointers last as long as the current memory context, even if the tuple is freed: a child's rows are
/// formed again in their parent's column order.
///
/// # Safety
/// The slot holds a whole stored row, as a scan put it there.
pub(in crate::pg) unsafe fn form_tuple(slot: Slot) -> pg_sys::HeapTuple {
    // SAFETY: by the caller's promise. There is an object for each wide column, and forming copies the pointers.
    unsafe {
        let (base, wide) = (&*slot.raw(), choose_wide_columns(slot));
        if wide.is_empty() {
            return pg_sys::heap_form_tuple(base.tts_tupleDescriptor, base.tts_values, base.tts_isnull);
        }
        let row = slot.row_number().expect("a sampled row is stored");
        let objects = pg_sys::palloc(wide.len() * size_of::<WideValue>()).cast::<WideValue>();
        let point_at = |(index, &(column, bytes)): (usize, &(usize, usize))| {
            let object = objects.add(index);
            let itself = ToastPointer::new(vartag_external::VARTAG_EXPANDED_RO, object);
            let (table, bytes, column) = (base.tts_tableOid, bytes as u32, column as u16);
            object.write(WideValue {
                magic: pg_sys::EOH_HEADER_MAGIC,
                bytes,
                methods: &METHODS,
                row,
                table,
                column,
                itself,
            });
            ToastPointer::new(vartag_external::VARTAG_INDIRECT, &raw const (*object).itself)
        };
        let pointers: Vec<_> = wide.iter().enumerate().map(point_at).collect();
        let mut values = std::slice::from_raw_parts(base.tts_values, slot.descriptor().columns()).to_vec();
        for ((column, _), pointer) in wide.iter().zip(&pointers) {
            values[*column] = Datum::from(std::ptr::from_ref(pointer));
        }
        pg_sys::heap_form_tuple(base.tts_tupleDescriptor, values.as_mut_ptr(), base.tts_isnull)
    }
}
