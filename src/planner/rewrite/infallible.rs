//! Which parts of a subquery depend on nothing outside it, and can raise no error whatever the rows hold.

use pgrx::pg_sys::{self, NodeTag, Oid};

use crate::pg::datum::ValueType;
use crate::pg::plan::query::{self, Query};
use crate::pg::plan::{Expr, Node, expr, state};

/// `numeric` holds 131,072 digits before the point. This leaves room for a sum of any number of rows.
const SAFE_DIGITS: u32 = 100_000;
/// The most digits before the point in a `numeric` with a declared precision, whose scale may be negative.
const DECLARED_DIGITS: u32 = 2000;
const INTEGER_DIGITS: u32 = 19;

/// Whether the `FROM` clause only joins plain tables. Policies, foreign tables and virtual columns hide expressions.
pub(super) fn tables(query: Query) -> bool {
    let is_plain = |entry: Node<pg_sys::RangeTblEntry>| match entry.rtekind {
        pg_sys::RTEKind::RTE_JOIN => entry.joinmergedcols == 0,
        pg_sys::RTEKind::RTE_RELATION => {
            entry.securityQuals.is_null()
                && entry.tablesample.is_null()
                && query::is_stored_locally(entry)
                && !query::has_virtual_columns(entry)
        }
        _ => false,
    };
    query.rtable().iter().all(is_plain) && query.jointree().fromlist().iter().all(join_conditions)
}

/// Whether a column of one of the query's tables will still be a plain column when subqueries have been pulled up.
pub(super) fn is_stored_column(var: Node<pg_sys::Var>, query: Query) -> bool {
    state::check_stack_depth();
    let Some(entry) = query.rtable().get(var.varno as usize - 1) else { return false };
    match entry.rtekind {
        pg_sys::RTEKind::RTE_RELATION => !query::has_virtual_columns(entry),
        pg_sys::RTEKind::RTE_SUBQUERY => {
            let inner = entry.subquery().filter(|inner| inner.set_operation().is_none());
            let output = inner.and_then(|inner| inner.targetList().get(usize::try_from(var.varattno - 1).ok()?));
            let column = output.and_then(|output| expr::without_relabeling(output.expr()).cast::<pg_sys::Var>());
            column.zip(inner).is_some_and(|(column, inner)| column.varlevelsup == 0 && is_stored_column(column, inner))
        }
        _ => false,
    }
}

fn join_conditions(item: Expr) -> bool {
    state::check_stack_depth();
    item.cast::<pg_sys::JoinExpr>().is_none_or(|join| {
        join.quals().is_none_or(expression) && join_conditions(join.larg()) && join_conditions(join.rarg())
    })
}

pub(super) fn expression(expr: Expr) -> bool {
    state::check_stack_depth();
    if is_folded(expr) {
        true
    } else if let Some(var) = expr.cast::<pg_sys::Var>() {
        var.varlevelsup == 0 && var.varattno > 0
    } else if let Some(parameter) = expr.cast::<pg_sys::Param>() {
        parameter.paramkind == pg_sys::ParamKind::PARAM_EXTERN
    } else if let Some(relabel) = expr.cast::<pg_sys::RelabelType>() {
        expression(relabel.arg())
    } else if let Some(test) = expr.cast::<pg_sys::NullTest>() {
        expression(test.arg())
    } else if let Some(test) = expr.cast::<pg_sys::BooleanTest>() {
        expression(test.arg())
    } else if let Some(logic) = expr.cast::<pg_sys::BoolExpr>() {
        logic.args().iter().all(expression)
    } else if let Some(any) = expr.cast::<pg_sys::ScalarArrayOpExpr>() {
        any.args().iter().all(expression) && comparison(any.opfuncid, any.inputcollid, any.args().iter())
    } else if let Some(call) = expr.cast::<pg_sys::OpExpr>().filter(|&call| operator(call)) {
        call.args().iter().all(expression)
    } else {
        digits(expr).is_some()
    }
}

/// Whether the planner evaluates it, and so raises its errors in either form of the query.
fn is_folded(expr: Expr) -> bool {
    use NodeTag::{T_ArrayExpr, T_Const, T_FuncExpr, T_List, T_OpExpr, T_RelabelType};
    let varies =
        |part: Expr| ![T_ArrayExpr, T_Const, T_FuncExpr, T_List, T_OpExpr, T_RelabelType].contains(&part.tag());
    !expr::any(expr, varies) && !query::is_mutable(expr)
}

/// Whether the operator itself cannot fail.
pub(super) fn operator(call: Node<pg_sys::OpExpr>) -> bool {
    comparison(call.opfuncid, call.inputcollid, call.args().iter())
}

fn comparison(function: Oid, collation: Oid, mut arguments: impl Iterator<Item = Expr>) -> bool {
    // These are not marked leakproof only because they allocate or convert.
    let compares_safely = |name: String| {
        let words: Vec<&str> = name.split('_').collect();
        matches!(
            words[..],
            ["numeric", test] | ["date", test, "timestamp"] | ["timestamp", test, "date"]
                if ["eq", "ne", "lt", "le", "gt", "ge"].contains(&test)
        )
    };
    let has_collation = collation != Oid::INVALID || arguments.all(|each| !query::is_collatable(expr::type_of(each)));
    has_collation
        && expr::builtin_sql_name(function).is_some_and(|name| expr::is_leakproof(function) || compares_safely(name))
}

/// For exact arithmetic that cannot overflow, the most digits that its result has before the point.
fn digits(expr: Expr) -> Option<u32> {
    state::check_stack_depth();
    let is_column = expr.cast::<pg_sys::Var>().is_some_and(|var| var.varlevelsup == 0);
    let most = if let Some(call) = expr.cast::<pg_sys::OpExpr>() {
        let [left, right] = call.args().exactly()?.map(digits);
        match call.opfuncid.to_u32() {
            pg_sys::F_NUMERIC_ADD | pg_sys::F_NUMERIC_SUB => left?.max(right?) + 1,
            pg_sys::F_NUMERIC_MUL => left? + right?,
            _ => return None,
        }
    } else if let Some(cast) = expr.cast::<pg_sys::FuncExpr>() {
        let from_integer = [pg_sys::F_NUMERIC_INT2, pg_sys::F_NUMERIC_INT4, pg_sys::F_NUMERIC_INT8];
        digits(cast.args().get(0).filter(|_| from_integer.contains(&cast.funcid.to_u32()))?)?
    } else {
        match expr::type_of(expr) {
            pg_sys::INT2OID | pg_sys::INT4OID | pg_sys::INT8OID if is_column || is_folded(expr) => INTEGER_DIGITS,
            pg_sys::NUMERICOID if is_column && expr::typmod_of(expr) >= 0 => DECLARED_DIGITS,
            pg_sys::NUMERICOID if expr.cast::<pg_sys::Const>().is_some_and(query::is_short_decimal) => DECLARED_DIGITS,
            _ => return None,
        }
    };
    (most <= SAFE_DIGITS).then_some(most)
}

/// Whether the aggregate cannot fail. All of these but `count` are NULL over no rows.
pub(super) fn aggregate(call: Node<pg_sys::Aggref>) -> bool {
    let arguments = expr::of_entries(call.args());
    let is_comparable = |argument: Expr| match expr::value_type(argument) {
        ValueType::Varlena => {
            [pg_sys::TEXTOID, pg_sys::VARCHAROID, pg_sys::BPCHAROID].contains(&expr::type_of(argument))
        }
        _ => expr::type_of(argument).to_u32() < pg_sys::FirstGenbkiObjectId,
    };
    let is_safe = |name: String| match name.as_str() {
        "count" if call.aggdistinct.is_null() => arguments.iter().all(expression),
        "count" | "min" | "max" | "bool_and" | "bool_or" => {
            arguments.iter().all(|each| expression(each) && is_comparable(each))
        }
        "sum" | "avg" => arguments.iter().all(|each| digits(each).is_some()),
        _ => false,
    };
    call.agglevelsup == 0
        && call.aggorder.is_null()
        && call.aggfilter().is_none_or(expression)
        && expr::builtin_sql_name(call.aggfnoid).is_some_and(is_safe)
}
