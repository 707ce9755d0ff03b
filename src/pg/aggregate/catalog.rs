//! What `pg_aggregate` says of an aggregate.

use pgrx::pg_sys::{self, Datum, NullableDatum, Oid};

use crate::pg::datum::NULL;
use crate::pg::plan::grouping::Aggref;
use crate::pg::plan::privileges::{check_execute, current_user};

/// The columns of `pg_aggregate`, which pgrx has no bindings for.
#[derive(Clone, Copy)]
pub(super) enum Column {
    Transition = 4,
    Final = 5,
    Combine = 6,
    Serialize = 7,
    Deserialize = 8,
    FinalExtra = 12,
    InitialValue = 21,
}

/// Reads one column of a row of a system cache.
fn cached<R>(cache: u32, key: Oid, column: i16, read: impl FnOnce(Datum) -> R) -> Option<R> {
    // SAFETY: both caches in use have one key, and the row stays pinned while it is read.
    unsafe {
        let row = pg_sys::SearchSysCache1(cache as i32, key.into());
        assert!(!row.is_null(), "function {} does not exist", key.to_u32());
        let mut is_null = false;
        let value = pg_sys::SysCacheGetAttr(cache as i32, row, column, &raw mut is_null);
        let result = (!is_null).then(|| read(value));
        pg_sys::ReleaseSysCache(row);
        result
    }
}

pub(super) fn definition<R>(call: Aggref, column: Column, read: impl FnOnce(Datum) -> R) -> Option<R> {
    cached(pg_sys::SysCacheIdentifier::AGGFNOID, call.aggfnoid, column as i16, read)
}

fn as_oid(value: Datum) -> Oid {
    Oid::from(value.value() as u32)
}

pub(super) fn component(call: Aggref, column: Column) -> Option<Oid> {
    definition(call, column, as_oid).filter(|&function| function != Oid::INVALID)
}

/// The user must be allowed to call the aggregate, and its owner to call the functions that it is made of.
pub fn check_permissions(call: Aggref) {
    check_execute(call.aggfnoid, current_user(), pg_sys::ObjectType::OBJECT_AGGREGATE);
    let owner =
        cached(pg_sys::SysCacheIdentifier::PROCOID, call.aggfnoid, pg_sys::Anum_pg_proc_proowner as i16, as_oid);
    let parts = [Column::Final, Column::Transition].into_iter().filter_map(|column| component(call, column));
    parts.for_each(|part| check_execute(part, owner.unwrap_or(Oid::INVALID), pg_sys::ObjectType::OBJECT_FUNCTION));
}

pub fn has_combine_function(call: Aggref) -> bool {
    component(call, Column::Combine).is_some()
}

pub(super) fn initial_value(call: Aggref) -> NullableDatum {
    // SAFETY: the column is text, and holds a value of the state's type as its input function reads it.
    unsafe {
        let text = definition(call, Column::InitialValue, |text| pg_sys::text_to_cstring(text.cast_mut_ptr()));
        text.map_or(NULL, |text| {
            let (mut input, mut parameter) = (Oid::INVALID, Oid::INVALID);
            pg_sys::getTypeInputInfo(call.aggtranstype, &raw mut input, &raw mut parameter);
            NullableDatum { value: pg_sys::OidInputFunctionCall(input, text, parameter, -1), isnull: false }
        })
    }
}
