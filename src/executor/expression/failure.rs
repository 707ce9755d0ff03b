//! Whether evaluating an expression can raise an error. The compiler and the planner's rewrites both ask here.

use ao_vector::Scalar;
use ao_vector::functions::Failure;
use pgrx::pg_sys::{self, NodeTag, Oid};

use crate::pg::plan::environment::Collation;
use crate::pg::plan::{Expr, List, builtins, expr, query};

/// Whether PostgreSQL might raise an error for some values, or the evaluation might have any other effect.
pub fn can_fail(source: Expr) -> bool {
    expr::is_volatile(source) || expr::any(source, part_can_fail)
}

/// The same for one node of an expression, whatever its operands do.
pub fn part_can_fail(part: Expr) -> bool {
    use NodeTag::*;
    if let Some((function, collation, arguments)) = expr::as_call(part) {
        return failure_of_call(function, collation, arguments) != Failure::Never;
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

pub(super) fn failure_of_call(function: Oid, collation: Oid, arguments: List<Expr>) -> Failure {
    let pattern = || {
        let pattern = expr::constant_value(expr::without_relabeling(arguments.get(1)?).cast()?);
        if let Scalar::Bytes(pattern) = pattern.get(0) { Some(pattern.to_vec()) } else { None }
    };
    let failure = match builtins::function(function) {
        Some(builtin) => builtin.failure(pattern, &Collation(collation)),
        None if builtins::is_builtin(function) && expr::is_leakproof(function) => Failure::Never,
        None => Failure::OnSomeValues,
    };
    let lacks_collation =
        || collation == Oid::INVALID && arguments.iter().any(|argument| query::is_collatable(expr::type_of(argument)));
    if failure == Failure::Never && lacks_collation() { Failure::OnSomeValues } else { failure }
}
