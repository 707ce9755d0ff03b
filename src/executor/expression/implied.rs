//! Cheap conditions that follow from costly ones, and so can go first.

use ao_vector::Scalar;
use ao_vector::functions::{Encoding, Environment};
use pgrx::pg_sys;

use crate::pg::plan::environment::Collation;
use crate::pg::plan::{Expr, builtins, expr};

/// For `column ~ 'constant'`, a `LIKE` that holds wherever that does.
pub fn like_before_regex(condition: Expr) -> Option<Expr> {
    let (function, collation, arguments) = expr::as_call(condition)?;
    let (implied_like, [column, expression]) =
        (builtins::function(function)?.entry.implied_like?, arguments.exactly()?);
    let expression = expression.cast::<pg_sys::Const>().filter(|constant| constant.consttype == pg_sys::TEXTOID)?;
    let expression = expr::constant_value(expression);
    let (Some(_), Scalar::Bytes(expression)) = (expr::as_column(column), expression.get(0)) else { return None };
    // The expression is parsed as UTF-8, in which another encoding's characters may pass for fewer.
    let is_readable = expression.is_ascii() || Collation(collation).encoding() == Encoding::Utf8;
    let pattern = implied_like(expression).filter(|_| is_readable && Collation(collation).equates_bytewise())?;
    Some(expr::like(column, &pattern, collation))
}
