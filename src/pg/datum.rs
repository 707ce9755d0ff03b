//! Converts between PostgreSQL's datums and the values that vectors and segment files hold.

use std::cell::{Cell, RefCell};
use std::ffi::CStr;
use std::slice;

use ao_vector::{Kind, Scalar, VectorBuilder, numeric};
use pgrx::pg_sys::{self, Datum, NullableDatum, Oid};
use pgrx::{PgSqlErrorCode, varlena};

pub use super::arena::Arena;
use super::error::Error;

/// Types from this number on are made after bootstrap, and only they can be domains.
const FIRST_DOMAIN_OID: u32 = 10_000;
const VARLENA_HEADER_BYTES: usize = 4;

pub(super) const NULL: NullableDatum = NullableDatum { value: Datum::null(), isnull: true };

const REMEMBERED_TYPES: usize = 61;
const NO_TYPES: (Oid, Oid) = (Oid::INVALID, Oid::INVALID);

thread_local! {
    /// Types with their base types, which are asked for with every value that is stored or fetched.
    static BASE_TYPES: [Cell<(Oid, Oid)>; REMEMBERED_TYPES] = const { [const { Cell::new(NO_TYPES) }; REMEMBERED_TYPES] };
}

/// Call at the end of each transaction: OIDs wrap around.
pub(super) fn forget_base_types() {
    BASE_TYPES.with(|types| types.iter().for_each(|known| known.set(NO_TYPES)));
}

pub(super) fn base_type(type_oid: Oid) -> Oid {
    BASE_TYPES.with(|types| {
        let known = &types[type_oid.to_u32() as usize % REMEMBERED_TYPES];
        if known.get().0 != type_oid {
            // SAFETY: a catalog lookup.
            known.set((type_oid, unsafe { pg_sys::getBaseType(type_oid) }));
        }
        known.get().1
    })
}

/// How the datums of one SQL type are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    ByValue { bytes: u8 },
    Float4,
    Float8,
    Numeric,
    Fixed { bytes: u16 },
    Varlena,
    CString,
}

impl ValueType {
    pub fn of(type_oid: Oid) -> Self {
        let (mut len, mut by_value) = (0, false);
        // SAFETY: a catalog lookup that fills two variables.
        unsafe { pg_sys::get_typlenbyval(type_oid, &mut len, &mut by_value) };
        Self::new(type_oid, len, by_value)
    }

    #[inline]
    pub fn new(type_oid: Oid, len: i16, by_value: bool) -> Self {
        let base = if type_oid.to_u32() < FIRST_DOMAIN_OID { type_oid } else { base_type(type_oid) };
        match (base, len) {
            (pg_sys::FLOAT4OID, _) => Self::Float4,
            (pg_sys::FLOAT8OID, _) => Self::Float8,
            (pg_sys::NUMERICOID, _) => Self::Numeric,
            _ if by_value => Self::ByValue { bytes: len as u8 },
            (_, -1) => Self::Varlena,
            (_, -2) => Self::CString,
            _ => Self::Fixed { bytes: len as u16 },
        }
    }

    #[inline]
    pub fn kind(self) -> Kind {
        match self {
            Self::ByValue { .. } => Kind::Int,
            Self::Float4 | Self::Float8 => Kind::Float,
            Self::Numeric => Kind::Numeric,
            Self::Fixed { .. } | Self::Varlena | Self::CString => Kind::Bytes,
        }
    }

    /// Reads a datum. A toasted value is flattened into `scratch`; a `numeric` stays in PostgreSQL's form.
    ///
    /// # Safety
    /// The datum must be of this type, and stay alive for as long as the result is used.
    #[inline]
    pub unsafe fn scalar(self, datum: Datum, is_null: bool, scratch: &mut Vec<u8>) -> Scalar<'_> {
        if is_null {
            return Scalar::Null;
        }
        let bits = datum.value() as u64;
        // SAFETY: a by-reference datum points at a value of its type.
        unsafe {
            match self {
                Self::ByValue { bytes } => {
                    let unused_bits = 64 - 8 * u32::from(bytes);
                    Scalar::Int(((bits << unused_bits) as i64) >> unused_bits)
                }
                Self::Float4 => Scalar::Float(f32::from_bits(bits as u32).into()),
                Self::Float8 => Scalar::Float(f64::from_bits(bits)),
                Self::Numeric | Self::Varlena => Scalar::Bytes(payload(datum.cast_mut_ptr(), scratch)),
                Self::Fixed { bytes } => Scalar::Bytes(slice::from_raw_parts(datum.cast_mut_ptr(), bytes.into())),
                Self::CString => Scalar::Bytes(CStr::from_ptr(datum.cast_mut_ptr()).to_bytes()),
            }
        }
    }

    /// # Safety
    /// The datum must be of this type.
    #[inline]
    pub unsafe fn push(self, datum: Datum, is_null: bool, builder: &mut VectorBuilder) {
        // SAFETY: the builder copies the value at once.
        unsafe { builder.push(self.scalar(datum, is_null, &mut Vec::new())) };
    }

    /// Makes a datum, which lasts until the arena is reset.
    #[inline(always)]
    pub fn datum(self, value: Scalar<'_>, arena: &mut Arena) -> NullableDatum {
        let value = match (self, value) {
            (_, Scalar::Null) => return NULL,
            (Self::ByValue { .. }, Scalar::Int(value)) => Datum::from(value),
            (Self::Float4, Scalar::Float(value)) => Datum::from((value as f32).to_bits() as i32),
            (Self::Float8, Scalar::Float(value)) => Datum::from(value.to_bits()),
            (Self::Numeric, Scalar::Decimal { units, scale }) => numeric_datum(units, scale, arena),
            (Self::Numeric | Self::Varlena, Scalar::Bytes(payload)) => varlena_datum(payload, arena),
            (Self::Fixed { bytes }, Scalar::Bytes(value)) if value.len() == usize::from(bytes) => {
                Datum::from(copy_with_margins(0, value, 0, arena))
            }
            (Self::CString, Scalar::Bytes(value)) => {
                let start = copy_with_margins(0, value, 1, arena);
                // SAFETY: one byte was left after the value.
                unsafe { start.add(value.len()).write(0) };
                Datum::from(start)
            }
            _ => mismatch(),
        };
        NullableDatum { value, isnull: false }
    }
}

#[inline]
unsafe fn payload(value: *mut pg_sys::varlena, scratch: &mut Vec<u8>) -> &[u8] {
    // SAFETY: `value` is a varlena, and so is its flattened copy.
    unsafe {
        if varlena::varatt_is_1b_e(value) || varlena::varatt_is_4b_c(value) {
            let flat = pg_sys::detoast_attr(value);
            scratch.clear();
            scratch.extend_from_slice(varlena::varlena_to_byte_slice(flat));
            pg_sys::pfree(flat.cast());
            return scratch;
        }
        varlena::varlena_to_byte_slice(value)
    }
}

#[inline]
fn copy_with_margins(before: usize, value: &[u8], after: usize, arena: &mut Arena) -> *mut u8 {
    let start = arena.allocate(before + value.len() + after);
    // SAFETY: the allocation is new and large enough.
    unsafe { start.add(before).copy_from_nonoverlapping(value.as_ptr(), value.len()) };
    start
}

#[inline]
fn varlena_datum(payload: &[u8], arena: &mut Arena) -> Datum {
    let start = copy_with_margins(VARLENA_HEADER_BYTES, payload, 0, arena);
    // SAFETY: room was left for the header.
    unsafe { varlena::set_varsize_4b(start.cast(), (VARLENA_HEADER_BYTES + payload.len()) as i32) };
    Datum::from(start)
}

#[inline(always)]
fn numeric_datum(units: i128, scale: u8, arena: &mut Arena) -> Datum {
    let Some((header, digits, len)) = numeric::short_payload(units, scale) else {
        return long_numeric_datum(units, scale, arena);
    };
    let start = arena.allocate(VARLENA_HEADER_BYTES + size_of_val(&header) + size_of_val(&digits));
    // SAFETY: the allocation has room for the three parts.
    unsafe {
        varlena::set_varsize_4b(start.cast(), (VARLENA_HEADER_BYTES + len) as i32);
        start.add(VARLENA_HEADER_BYTES).cast::<u16>().write(header);
        start.add(VARLENA_HEADER_BYTES + size_of_val(&header)).cast::<u64>().write_unaligned(digits);
    }
    Datum::from(start)
}

fn long_numeric_datum(units: i128, scale: u8, arena: &mut Arena) -> Datum {
    thread_local!(static PAYLOAD: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    PAYLOAD.with_borrow_mut(|payload| {
        payload.clear();
        numeric::write_payload(units, scale, payload);
        varlena_datum(payload, arena)
    })
}

#[cold]
pub fn mismatch() -> ! {
    Error::new(PgSqlErrorCode::ERRCODE_DATATYPE_MISMATCH, "a stored value does not have the form of its column's type")
        .detail("The type was changed by a cast without a function, between types that are stored differently.")
        .hint("Change the type back, then change it with a USING expression that rewrites the table.")
        .raise()
}
