//! What `pg_aggregate` says of an aggregate.

use pgrx::pg_sys::{self, Datum, NullableDatum, Oid};
use serde::{Deserialize, Serialize};

use crate::pg::datum::NULL;
use crate::pg::plan::grouping::Aggref;
use crate::pg::plan::privileges::{check_execute, current_user};
use crate::pg::syscache::cached;

/// The columns of `pg_aggregate`, which pgrx has no bindings for.
#[derive(Clone, Copy)]
pub(super) enum Column {
    Transition = 4,
    Final = 5,
    Combine = 6,
    Serialize = 7,
    Deserialize = 8,
    MovingTransition = 9,
    Inverse = 10,
    MovingFinal = 11,
    FinalExtra = 12,
    MovingFinalExtra = 13,
    FinalModify = 14,
    MovingFinalModify = 15,
    StateType = 17,
    MovingStateType = 19,
    InitialValue = 21,
    MovingInitialValue = 22,
}

/// What is done with an aggregate's states, besides adding rows to them.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Plain,
    Merging,
    /// Rows are taken out again. For that, an aggregate has a second set of functions.
    Moving,
}

impl Role {
    /// The column that serves this role in place of a plain one.
    pub(super) fn column(self, plain: Column) -> Column {
        match (self, plain) {
            (Self::Moving, Column::Transition) => Column::MovingTransition,
            (Self::Moving, Column::Final) => Column::MovingFinal,
            (Self::Moving, Column::FinalExtra) => Column::MovingFinalExtra,
            (Self::Moving, Column::FinalModify) => Column::MovingFinalModify,
            (Self::Moving, Column::StateType) => Column::MovingStateType,
            (Self::Moving, Column::InitialValue) => Column::MovingInitialValue,
            _ => plain,
        }
    }
}

pub(super) fn definition<R>(aggregate: Oid, column: Column, read: impl FnOnce(Datum) -> R) -> Option<R> {
    cached(pg_sys::SysCacheIdentifier::AGGFNOID, aggregate, column as i16, read)
}

fn as_oid(value: Datum) -> Oid {
    Oid::from(value.value() as u32)
}

pub(super) fn component(aggregate: Oid, column: Column) -> Option<Oid> {
    definition(aggregate, column, as_oid).filter(|&function| function != Oid::INVALID)
}

/// The user must be allowed to call the aggregate, and its owner to call the functions that it is made of.
pub fn check_permissions(call: Aggref) {
    check_execute(call.aggfnoid, current_user(), pg_sys::ObjectType::OBJECT_AGGREGATE);
    check_components(call.aggfnoid, Role::Plain);
}

pub(super) fn check_components(aggregate: Oid, role: Role) {
    let owner = cached(pg_sys::SysCacheIdentifier::PROCOID, aggregate, pg_sys::Anum_pg_proc_proowner as i16, as_oid);
    let inverse = (role == Role::Moving).then_some(Column::Inverse);
    let columns = [Column::Final, Column::Transition].into_iter().chain(inverse);
    let parts = columns.filter_map(|column| component(aggregate, role.column(column)));
    parts.for_each(|part| check_execute(part, owner.unwrap_or(Oid::INVALID), pg_sys::ObjectType::OBJECT_FUNCTION));
}

pub fn has_combine_function(call: Aggref) -> bool {
    component(call.aggfnoid, Column::Combine).is_some()
}

pub(super) fn initial_value(call: Aggref, role: Role) -> NullableDatum {
    // SAFETY: the column is text, and holds a value of the state's type as its input function reads it.
    unsafe {
        let text = definition(call.aggfnoid, role.column(Column::InitialValue), |text| {
            pg_sys::text_to_cstring(text.cast_mut_ptr())
        });
        text.map_or(NULL, |text| {
            let (mut input, mut parameter) = (Oid::INVALID, Oid::INVALID);
            pg_sys::getTypeInputInfo(call.aggtranstype, &raw mut input, &raw mut parameter);
            NullableDatum { value: pg_sys::OidInputFunctionCall(input, text, parameter, -1), isnull: false }
        })
    }
}
