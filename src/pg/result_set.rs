//! The result of a function that returns a table's rows.

use pgrx::PgSqlErrorCode::{
    ERRCODE_FEATURE_NOT_SUPPORTED, ERRCODE_T_R_SERIALIZATION_FAILURE, ERRCODE_WRONG_OBJECT_TYPE,
};
use pgrx::pg_sys::{self, Oid, SetFunctionReturnMode};

use crate::pg::Error;
use crate::pg::sql_function::Call;
use crate::pg::storage::relation::Descriptor;
use crate::pg::storage::slot::Slot;

/// Rows in memory up to `work_mem`, and in a temporary file beyond.
pub struct ResultSet(*mut pg_sys::Tuplestorestate);

impl ResultSet {
    /// The table whose row type the function's first argument has, and the place for its rows. The table stays
    /// locked as after a query of it, so that the row type holds for as long as the rows are in use.
    pub fn of_argument_table(call: &Call) -> (Oid, Self) {
        let (info, call) = (info_of(call), call.raw());
        // SAFETY: the call is running.
        unsafe {
            let row_type = pg_sys::get_fn_expr_argtype((*call).flinfo, 0);
            let table = pg_sys::get_typ_typrelid(row_type);
            if table == Oid::INVALID {
                Error::new(ERRCODE_WRONG_OBJECT_TYPE, "the argument does not have a table's row type")
                    .hint("Write it as NULL::table_name.")
                    .raise();
            }
            pg_sys::LockRelationOid(table, pg_sys::AccessShareLock as i32);
            let info = &mut *info;
            materialize(info, || pg_sys::lookup_rowtype_tupdesc_copy(row_type, -1));
            if !info.expectedDesc.is_null() {
                require_same_columns(Descriptor::new(info.expectedDesc), Descriptor::new(info.setDesc));
            }
            (table, Self(info.setResult))
        }
    }

    pub fn push(&mut self, slot: Slot) {
        // SAFETY: the slot holds a row of the result's type.
        unsafe { pg_sys::tuplestore_puttupleslot(self.0, slot.raw()) }
    }
}

/// What the caller of a function knows of its set, which may be returned all at once.
pub(super) fn info_of(call: &Call) -> *mut pg_sys::ReturnSetInfo {
    // SAFETY: the call is running, and has this or nothing.
    let info = unsafe { (*call.raw()).resultinfo.cast::<pg_sys::ReturnSetInfo>().as_mut() };
    info.filter(|info| info.allowedModes as u32 & SetFunctionReturnMode::SFRM_Materialize != 0).unwrap_or_else(|| {
        Error::new(ERRCODE_FEATURE_NOT_SUPPORTED, "set-valued function called in context that cannot accept a set")
            .raise()
    })
}

/// Starts a set that is returned all at once, with the columns that `describe` allocates.
///
/// # Safety
/// The call is running.
pub(super) unsafe fn materialize(info: &mut pg_sys::ReturnSetInfo, describe: impl FnOnce() -> pg_sys::TupleDesc) {
    // SAFETY: the result lives in the query's memory, as the executor expects.
    unsafe {
        let previous = pg_sys::MemoryContextSwitchTo((*info.econtext).ecxt_per_query_memory);
        let scrolls = info.allowedModes as u32 & SetFunctionReturnMode::SFRM_Materialize_Random != 0;
        info.returnMode = SetFunctionReturnMode::SFRM_Materialize;
        info.setDesc = describe();
        info.setResult = pg_sys::tuplestore_begin_heap(scrolls, false, pg_sys::work_mem);
        pg_sys::MemoryContextSwitchTo(previous);
    }
}

/// Naming a row type locks no table, so the query may have been planned for columns that have changed since.
fn require_same_columns(planned: Descriptor, present: Descriptor) {
    let shape = |column: &pg_sys::FormData_pg_attribute| (column.atttypid, column.atttypmod, column.attcollation);
    if !planned.attributes().iter().map(shape).eq(present.attributes().iter().map(shape)) {
        Error::new(ERRCODE_T_R_SERIALIZATION_FAILURE, "the table's columns changed while the statement waited for it")
            .hint("Run the statement again.")
            .raise();
    }
}
