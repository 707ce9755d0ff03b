//! A row as the heap tuple that a WAL record carries: compressed as heap would, and in chunks if it is still too large.

use std::cmp::Reverse;
use std::mem::offset_of;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum, HeapTupleHeaderData};
use pgrx::{PgMemoryContexts, PgSqlErrorCode, varlena};

use super::assembly::MOST_BLOCK_DATA;
use super::records::log_chunk;
use crate::pg::access::with_table;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::pg::{Error, check_for_interrupts, sys};

/// A record has a tuple from `t_infomask2` on.
const LOGGED_FROM: usize = offset_of!(HeapTupleHeaderData, t_infomask2);
/// What a record has of the header's fixed part.
pub(super) const HEADER_BYTES: usize = offset_of!(HeapTupleHeaderData, t_bits) - LOGGED_FROM;
const COMPRESS_ABOVE: usize = sys::COMPRESSED_TUPLE_BYTES as usize - LOGGED_FROM;
/// Decoding joins chunks only to a tuple that would fit on a heap page.
const MOST_BYTES_WITH_CHUNKS: usize = sys::LARGEST_TUPLE_BYTES as usize - LOGGED_FROM;
/// Replay reads no record of a gigabyte, and PostgreSQL 15 would write one.
const MOST_BYTES: usize = 1000 << 20;
const CHUNK_BYTES: usize = 60_000;

/// An external varlena that names a value in a TOAST table.
#[repr(C, packed)]
struct ToastPointer {
    header: u8,
    tag: u8,
    target: pg_sys::varatt_external,
}

/// No value is external, but for those that have been logged as chunks.
pub(super) struct Tuple {
    relation: Relation,
    values: Vec<Datum>,
    nulls: Vec<bool>,
}

impl Tuple {
    /// Runs `body` on the slot's row, in a memory context that is freed afterwards.
    pub fn with<R>(relation: Relation, slot: Slot, body: impl FnOnce(Self) -> R) -> R {
        let columns = slot.values().columns();
        // SAFETY: `values` has extracted every column, and a varlena's datum points at one. Nothing that `body` returns
        // lies in the context, which after an error goes with its parent.
        unsafe {
            let parent = pg_sys::CurrentMemoryContext;
            let memory = pg_sys::AllocSetContextCreateInternal(parent, c"pg_ao".as_ptr(), 0, 1024, 8192);
            PgMemoryContexts::For(memory).set_as_current();
            let mut values = std::slice::from_raw_parts((*slot.raw()).tts_values, columns).to_vec();
            let mut nulls = std::slice::from_raw_parts((*slot.raw()).tts_isnull, columns).to_vec();
            for ((value, is_null), column) in values.iter_mut().zip(&mut nulls).zip(relation.descriptor().attributes())
            {
                *is_null |= column.attisdropped;
                if !*is_null && column.attlen == -1 && varlena::varatt_is_1b_e(value.cast_mut_ptr()) {
                    *value = pg_sys::detoast_external_attr(value.cast_mut_ptr()).into();
                }
            }
            let mut tuple = Self { relation, values, nulls };
            tuple.compress();
            let result = body(tuple);
            PgMemoryContexts::For(parent).set_as_current();
            pg_sys::MemoryContextDelete(memory);
            result
        }
    }

    /// Its bytes in a record.
    pub fn size(&self) -> usize {
        let bitmap = if self.nulls.contains(&true) { self.nulls.len().div_ceil(8) } else { 0 };
        let header = (LOGGED_FROM + HEADER_BYTES + bitmap).next_multiple_of(pg_sys::MAXIMUM_ALIGNOF as usize);
        let (descriptor, values, nulls) = (self.relation.data().rd_att, self.values.as_ptr(), self.nulls.as_ptr());
        // SAFETY: the values suit the descriptor, and are only read.
        header - LOGGED_FROM + unsafe { pg_sys::heap_compute_data_size(descriptor, values as _, nulls as _) }
    }

    /// Replaces varlenas by what `replace` makes of them, the widest first, until the tuple has `target` bytes at most.
    fn shrink(&mut self, target: usize, replace: impl Fn(&pg_sys::FormData_pg_attribute, Datum) -> Option<Datum>) {
        if self.size() <= target {
            return;
        }
        let attributes = self.relation.descriptor().attributes();
        // SAFETY: the datum of a varlena that is not NULL points at one.
        let width = |column: usize| unsafe { varlena::varsize_any(self.values[column].cast_mut_ptr()) };
        let is_wide = |&column: &usize| {
            attributes[column].attlen == -1 && !self.nulls[column] && width(column) > size_of::<ToastPointer>()
        };
        let mut columns: Vec<_> = (0..attributes.len()).filter(is_wide).collect();
        columns.sort_by_key(|&column| Reverse(width(column)));
        for column in columns {
            if let Some(value) = replace(&attributes[column], self.values[column]) {
                self.values[column] = value;
                if self.size() <= target {
                    return;
                }
            }
        }
    }

    fn compress(&mut self) {
        // SAFETY: the value is a varlena that is not external, and a null pointer says that it does not shrink.
        self.shrink(COMPRESS_ABOVE, |column, value| unsafe {
            let allows_it = matches!(column.attstorage as u8, pg_sys::TYPSTORAGE_EXTENDED | pg_sys::TYPSTORAGE_MAIN);
            (allows_it && !varlena::varatt_is_4b_c(value.cast_mut_ptr()))
                .then(|| pg_guard_ffi_boundary(|| sys::toast_compress_datum(value, column.attcompression)))
                .filter(|compressed| !compressed.is_null())
        });
    }

    pub fn whole(mut self) -> Vec<u8> {
        self.require_at_most(MOST_BYTES);
        // SAFETY: the values suit the descriptor, and the tuple is as long as it says.
        unsafe {
            let descriptor = self.relation.data().rd_att;
            let tuple = pg_sys::heap_form_tuple(descriptor, self.values.as_mut_ptr(), self.nulls.as_mut_ptr());
            // Some minor releases set this flag with `HEAP_XMAX_INVALID`, to say that the header is a datum's.
            (*(*tuple).t_data).t_infomask &= !(pg_sys::HEAP_XMAX_COMMITTED as u16);
            let whole = std::slice::from_raw_parts((*tuple).t_data.cast::<u8>(), (*tuple).t_len as usize);
            let logged = whole[LOGGED_FROM..].to_vec();
            pg_sys::heap_freetuple(tuple);
            logged
        }
    }

    /// As a block's data, in the next record that is written. Values that do not fit are logged as chunks now.
    pub fn for_block(mut self) -> Vec<u8> {
        if self.size() > MOST_BLOCK_DATA {
            with_table(self.relation.class().reltoastrelid, |toast_table| {
                // SAFETY: the value is a varlena that is not external.
                self.shrink(MOST_BYTES_WITH_CHUNKS, |column, value| unsafe {
                    // The functions of a type whose storage is plain do not detoast.
                    let is_toastable = pg_sys::get_typstorage(column.atttypid) as u8 != pg_sys::TYPSTORAGE_PLAIN;
                    is_toastable.then(|| log_as_chunks(toast_table, value))
                });
            });
            self.require_at_most(MOST_BYTES_WITH_CHUNKS);
        }
        self.whole()
    }

    fn require_at_most(&self, limit: usize) {
        if self.size() > limit {
            let message = format!("row of table \"{}\" is too big for logical decoding", self.relation.name());
            Error::new(PgSqlErrorCode::ERRCODE_PROGRAM_LIMIT_EXCEEDED, message)
                .detail(format!("It needs {} bytes in one piece, and the limit is {limit}.", self.size()))
                .hint("If nothing decodes the table's changes, use ALTER TABLE ... SET (decoded = false).")
                .raise();
        }
    }
}

/// Returns the pointer that stands for the value. The TOAST table itself stays empty.
///
/// # Safety
/// The value is a varlena that is not external.
unsafe fn log_as_chunks(toast_table: Relation, value: Datum) -> Datum {
    // SAFETY: by the caller's promise. A TOAST table's columns are the value's id, the chunk's number and its bytes.
    unsafe {
        let (bytes, id) = (varlena::varlena_to_byte_slice(value.cast_mut_ptr()), pg_sys::GetNewObjectId());
        for (number, piece) in (0i32..).zip(bytes.chunks(CHUNK_BYTES)) {
            check_for_interrupts();
            let piece = varlena::rust_byte_slice_to_bytea(piece).into_pg();
            let values = vec![id.into(), number.into(), piece.into()];
            log_chunk(toast_table, &Tuple { relation: toast_table, values, nulls: vec![false; 3] }.whole());
            pg_sys::pfree(piece.cast());
        }
        let target = pg_sys::varatt_external {
            va_rawsize: pg_sys::toast_raw_datum_size(value) as i32,
            va_extinfo: bytes.len() as u32,
            va_valueid: id,
            va_toastrelid: toast_table.oid(),
        };
        let pointer = pg_sys::palloc(size_of::<ToastPointer>()).cast::<ToastPointer>();
        pointer.write(ToastPointer { header: 1, tag: pg_sys::vartag_external::VARTAG_ONDISK as u8, target });
        pointer.into()
    }
}
