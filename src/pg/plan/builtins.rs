//! Finds the entries of PostgreSQL's built-in functions, aggregates and types.

use std::cell::RefCell;
use std::ffi::CStr;
use std::thread::LocalKey;

use ao_vector::catalog::{Builtin, Signature, Type};
use ao_vector::functions::Comparison;
use ao_vector::{accumulate, functions};
use foldhash::HashMap;
use pgrx::pg_sys::{self, Oid};

use super::environment::Collation;
use super::expr;

/// What has been looked up. A built-in's OID never comes to mean anything else, so it is kept until the backend exits.
type Known<T> = RefCell<HashMap<Oid, Option<&'static T>>>;

thread_local! {
    static FUNCTIONS: Known<functions::Builtin> = Known::default();
    static AGGREGATES: Known<accumulate::Builtin> = Known::default();
    static TYPES: Known<Type> = Known::default();
}

pub fn is_builtin(oid: Oid) -> bool {
    oid != Oid::INVALID && oid.to_u32() < pg_sys::FirstGenbkiObjectId
}

pub fn function(oid: Oid) -> Option<&'static functions::Builtin> {
    remembered(&FUNCTIONS, oid, || Builtin::find(signature(oid)?))
}

pub fn aggregate(oid: Oid) -> Option<&'static accumulate::Builtin> {
    remembered(&AGGREGATES, oid, || Builtin::find(signature(oid)?))
}

pub fn known_type(oid: Oid) -> Option<Type> {
    remembered(&TYPES, oid, || Type::named(&type_name(oid))).copied()
}

/// How an operator compares values under a collation, if it has a kernel that does.
pub fn comparison(operator: Oid, collation: Oid) -> Option<Comparison> {
    function(expr::operator_function(operator))?.comparison(&Collation(collation))
}

fn remembered<T>(known: &'static LocalKey<Known<T>>, oid: Oid, find: impl FnOnce() -> Option<T>) -> Option<&'static T> {
    is_builtin(oid).then_some(())?;
    known.with_borrow(|known| known.get(&oid).copied()).unwrap_or_else(|| {
        let found = find().map(|found| &*Box::leak(Box::new(found)));
        known.with_borrow_mut(|known| known.insert(oid, found));
        found
    })
}

fn signature(function: Oid) -> Option<Signature> {
    let (mut arguments, mut count) = (std::ptr::null_mut(), 0);
    // SAFETY: the first lookup raises an error unless the function exists, and returns `count` types.
    let (result, name, arguments) = unsafe {
        let result = pg_sys::get_func_signature(function, &raw mut arguments, &raw mut count);
        (result, CStr::from_ptr(pg_sys::get_func_name(function)), std::slice::from_raw_parts(arguments, count as usize))
    };
    Some(Signature {
        name: name.to_string_lossy().into_owned(),
        arguments: arguments.iter().map(|&argument| known_type(argument)).collect::<Option<_>>()?,
        result: known_type(result)?,
    })
}

fn type_name(type_oid: Oid) -> String {
    // SAFETY: the row stays pinned while it is read.
    unsafe {
        let cache = pg_sys::SysCacheIdentifier::TYPEOID as i32;
        let row = pg_sys::SearchSysCache1(cache, type_oid.into());
        assert!(!row.is_null(), "type {} does not exist", type_oid.to_u32());
        let name = &(*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_type>(row)).typname;
        let name = CStr::from_ptr(name.data.as_ptr()).to_string_lossy().into_owned();
        pg_sys::ReleaseSysCache(row);
        name
    }
}
