//! Whether evaluating an expression can raise an error. The compiler and the planner's rewrites both ask here.

use ao_vector::functions::Failure;
use pgrx::pg_sys::{self, NodeTag, Oid};

use crate::pg::plan::call::FunctionCall;
use crate::pg::plan::environment::Collation;
use crate::pg::plan::{Expr, builtins, expr, query};

/// Whether PostgreSQL might raise an error for some values, or the evaluation might have any other effect.
pub fn can_fail(source: Expr) -> bool {
    expr::is_volatile(source) || expr::any(source, part_can_fail)
}

/// The same for one node of an expression, whatever its operands do.
pub fn part_can_fail(part: Expr) -> bool {
    use NodeTag::*;
    if let Some(call) = FunctionCall::of(part) {
        return failure_of_call(call) != Failure::Never;
    }
    match part.tag() {
        // Any other parameter is the result of a subquery, which may run only now.
        T_Param => part.cast::<pg_sys::Param>().is_none_or(|each| each.paramkind != pg_sys::ParamKind::PARAM_EXTERN),
        T_Var | T_Const | T_List | T_RelabelType | T_BoolExpr | T_NullTest | T_BooleanTest | T_SQLValueFunction => {
            false
        }
        T_CoalesceExpr => false,
        _ => true,
    }
}

pub(super) fn failure_of_call(call: FunctionCall) -> Failure {
    let FunctionCall { function, collation, arguments } = call;
    let failure = match call.builtin() {
        Some(builtin) => builtin.failure(&call, &Collation(collation)),
        None if builtins::is_builtin(function) && expr::is_leakproof(function) => Failure::Never,
        None => Failure::OnSomeValues,
    };
    let lacks_collation =
        || collation == Oid::INVALID && arguments.iter().any(|argument| query::is_collatable(expr::type_of(argument)));
    if failure == Failure::Never && lacks_collation() { Failure::OnSomeValues } else { failure }
}
