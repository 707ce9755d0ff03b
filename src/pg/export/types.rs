//! The columns of a query's result, their types, and their values as text.

use std::ffi::CStr;
use std::ptr::null_mut;

use ao_vector::{Scalar, Vector, VectorBuilder};
use pgrx::pg_sys::{self, CoercionForm, Datum, NodeTag, Oid};
use pgrx::{PgBox, PgSqlErrorCode};

use crate::pg::Error;
use crate::pg::datum::ValueType;
use crate::pg::function::Scratch;
use crate::pg::plan::{Expr, List, PlanState, Raw, expr};

const UTF8: i32 = pg_sys::pg_enc::PG_UTF8 as i32;

pub struct ResultColumn {
    /// In the database's encoding.
    name: *const std::ffi::c_char,
    /// A reference to it, in the batches of the plan's top node.
    pub value: Expr,
}

impl ResultColumn {
    /// Without those that a plan carries only for its own use.
    pub fn all_of(top: PlanState) -> Vec<Self> {
        let entries = top.plan().targetlist().iter().enumerate().filter(|(_, entry)| !entry.resjunk);
        entries
            .map(|(index, entry)| Self { name: entry.resname, value: expr::column_reference(index, entry.expr()) })
            .collect()
    }

    pub fn name(&self) -> String {
        // SAFETY: a name is null or a C string.
        let name = if self.name.is_null() { c"?column?" } else { unsafe { CStr::from_ptr(self.name) } };
        to_utf8(name.to_bytes())
    }

    /// Under any domains: its type, and that type's modifier.
    pub fn base_type(&self) -> (Oid, i32) {
        base_type(expr::type_of(self.value), expr::typmod_of(self.value))
    }

    /// What its type's output function writes.
    pub fn text(&self) -> Expr {
        // SAFETY: the node is whole.
        unsafe {
            let mut cast = PgBox::<pg_sys::CoerceViaIO>::alloc_node(NodeTag::T_CoerceViaIO);
            (cast.arg, cast.resulttype, cast.location) = (self.value.raw(), pg_sys::TEXTOID, -1);
            (cast.resultcollid, cast.coerceformat) =
                (pg_sys::DEFAULT_COLLATION_OID, CoercionForm::COERCE_EXPLICIT_CAST);
            Expr::wrap(cast.into_pg())
        }
    }

    pub fn utf8_text(&self) -> Expr {
        if is_database_utf8() {
            return self.text();
        }
        // SAFETY: the arguments have the types of `convert_to`, and a name has its full length.
        unsafe {
            let (name, none) = (pg_sys::palloc0(size_of::<pg_sys::NameData>()), Oid::INVALID);
            pg_sys::namestrcpy(name.cast(), c"UTF8".as_ptr());
            let name =
                pg_sys::makeConst(pg_sys::NAMEOID, -1, none, pg_sys::NAMEDATALEN as i32, name.into(), false, false);
            let (arguments, form) =
                (List::from_iter([self.text(), Expr::wrap(name)]), CoercionForm::COERCE_EXPLICIT_CALL);
            Expr::wrap(pg_sys::makeFuncExpr(
                pg_sys::F_CONVERT_TO.into(),
                pg_sys::BYTEAOID,
                arguments.raw(),
                none,
                none,
                form,
            ))
        }
    }
}

fn base_type(type_oid: Oid, mut typmod: i32) -> (Oid, i32) {
    // SAFETY: a catalog lookup.
    (unsafe { pg_sys::getBaseTypeAndTypmod(type_oid, &mut typmod) }, typmod)
}

pub fn is_database_utf8() -> bool {
    // SAFETY: it reads a variable.
    unsafe { pg_sys::GetDatabaseEncoding() == UTF8 }
}

fn to_utf8(text: &[u8]) -> String {
    // SAFETY: the result is the argument itself, or a C string.
    unsafe {
        let converted = pg_sys::pg_server_to_any(text.as_ptr().cast(), text.len() as i32, UTF8);
        let is_same = converted.cast_const() == text.as_ptr().cast();
        String::from_utf8_lossy(if is_same { text } else { CStr::from_ptr(converted).to_bytes() }).into_owned()
    }
}

/// # Safety
/// The datum is a `text[]`.
pub(super) unsafe fn names_in(array: Datum) -> Vec<String> {
    let mut names = VectorBuilder::new(ValueType::Varlena.kind());
    // SAFETY: by the caller's promise.
    unsafe {
        Element::new(pg_sys::TEXTOID).push_all(pg_sys::pg_detoast_datum(array.cast_mut_ptr()).cast(), &mut names)
    };
    let name = |index| match names.get(index) {
        Scalar::Bytes(name) => to_utf8(name),
        _ => Error::new(PgSqlErrorCode::ERRCODE_NULL_VALUE_NOT_ALLOWED, "a column's name cannot be null").raise(),
    };
    (0..names.len()).map(name).collect()
}

struct Element {
    oid: Oid,
    value_type: ValueType,
    length: i16,
    is_by_value: bool,
    alignment: std::ffi::c_char,
}

impl Element {
    fn new(oid: Oid) -> Self {
        let (mut length, mut is_by_value, mut alignment) = (0, false, 0);
        // SAFETY: a catalog lookup that fills three variables.
        unsafe { pg_sys::get_typlenbyvalalign(oid, &mut length, &mut is_by_value, &mut alignment) };
        Self { oid, value_type: ValueType::of(oid), length, is_by_value, alignment }
    }

    /// # Safety
    /// The array is flat, and has such elements.
    unsafe fn push_all(&self, array: *mut pg_sys::ArrayType, elements: &mut VectorBuilder) {
        let (mut values, mut nulls, mut count) = (null_mut(), null_mut(), 0);
        // SAFETY: by the caller's promise. Both results have `count` entries.
        unsafe {
            let Self { oid, length, is_by_value, alignment, .. } = *self;
            pg_sys::deconstruct_array(
                array,
                oid,
                length.into(),
                is_by_value,
                alignment,
                &mut values,
                &mut nulls,
                &mut count,
            );
            (0..count as usize).for_each(|index| self.value_type.push(*values.add(index), *nulls.add(index), elements));
        }
    }
}

/// Takes arrays of one type apart. It lasts as long as the memory context that was current when it was made.
pub struct ArrayReader {
    element: Element,
    scratch: Scratch,
}

impl ArrayReader {
    /// `None` unless the type is an ordinary array. With the reader come the elements' base type and modifier.
    pub fn new((array, typmod): (Oid, i32)) -> Option<(Self, (Oid, i32))> {
        // SAFETY: catalog lookups.
        let element = unsafe {
            Some(pg_sys::get_element_type(array))
                .filter(|&element| element != Oid::INVALID && pg_sys::get_array_type(element) == array)
        }?;
        Some((Self { element: Element::new(element), scratch: Scratch::new() }, base_type(element, typmod)))
    }

    /// The elements of all arrays, and where those of each end. `None` if one is not a list that starts at 1.
    pub fn read(&mut self, arrays: &Vector) -> Option<(Vector, Vec<usize>)> {
        let (mut elements, mut ends) = (VectorBuilder::new(self.element.value_type.kind()), Vec::new());
        for row in 0..arrays.len {
            // SAFETY: the values are arrays of this type. The header is followed by the lengths, and then the starts.
            self.scratch.run(|arena| unsafe {
                let array = ValueType::Varlena.datum(arrays.get(row), arena);
                if !array.isnull {
                    let array = array.value.cast_mut_ptr::<pg_sys::ArrayType>();
                    ((*array).ndim == 0 || (*array).ndim == 1 && *array.add(1).cast::<i32>().add(1) == 1)
                        .then_some(())?;
                    self.element.push_all(array, &mut elements);
                }
                Some(())
            })?;
            ends.push(elements.len());
        }
        Some((elements.finish(), ends))
    }
}
