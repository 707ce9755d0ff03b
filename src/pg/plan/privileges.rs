//! The right to execute functions, which PostgreSQL checks only in the expressions that it compiles itself.

use pgrx::pg_sys::{self, Oid};

use super::{Expr, expr, functions};

functions! {
    pub(in crate::pg) fn current_user() -> Oid = GetUserId;
}

/// The user must be allowed to execute every function that the expression calls.
pub fn check_calls(source: Expr) {
    expr::any(source, |part| {
        if let Some((function, ..)) = expr::as_call(part) {
            check_function(function);
        }
        false
    });
}

pub fn check_function(function: Oid) {
    check_execute(function, current_user(), pg_sys::ObjectType::OBJECT_FUNCTION);
}

pub(in crate::pg) fn check_execute(function: Oid, role: Oid, object: pg_sys::ObjectType::Type) {
    // SAFETY: catalog lookups, and the hook that PostgreSQL runs before it executes a function.
    unsafe {
        #[cfg(not(from_pg16))]
        let result = pg_sys::pg_proc_aclcheck(function, role, pg_sys::ACL_EXECUTE as _);
        #[cfg(from_pg16)]
        let result = pg_sys::object_aclcheck(pg_sys::ProcedureRelationId, function, role, pg_sys::ACL_EXECUTE as _);
        if result != pg_sys::AclResult::ACLCHECK_OK {
            pg_sys::aclcheck_error(result, object, pg_sys::get_func_name(function));
        }
        if (&raw const pg_sys::object_access_hook).read().is_some() {
            pg_sys::RunFunctionExecuteHook(function);
        }
    }
}
