//! Which parts of a subquery depend on nothing outside it, and can raise no error whatever the rows hold.

use ao_vector::accumulate::Growth;
use pgrx::pg_sys::{self, NodeTag};

use crate::executor::expression::part_can_fail;
use crate::pg::datum::ValueType;
use crate::pg::plan::expr::Step;
use crate::pg::plan::query::{self, Query};
use crate::pg::plan::{Expr, Node, builtins, expr, state};

/// `numeric` holds 131,072 digits before the point. This leaves room for a sum of any number of rows.
const SAFE_DIGITS: u32 = 100_000;
/// The most digits before the point in a `numeric` with a declared precision, whose scale may be negative.
const DECLARED_DIGITS: u32 = 2000;
const INTEGER_DIGITS: u32 = 19;

/// Whether the `FROM` clause only joins plain tables. Policies, foreign tables and virtual columns hide expressions.
pub(super) fn tables(query: Query) -> bool {
    query.rtable().iter().all(is_plain_table) && query.jointree().fromlist().iter().all(join_conditions)
}

pub(super) fn is_plain_table(entry: Node<pg_sys::RangeTblEntry>) -> bool {
    match entry.rtekind {
        pg_sys::RTEKind::RTE_JOIN => entry.joinmergedcols == 0,
        pg_sys::RTEKind::RTE_RELATION => {
            entry.securityQuals.is_null()
                && entry.tablesample.is_null()
                && query::is_stored_locally(entry)
                && !query::has_virtual_columns(entry)
        }
        _ => false,
    }
}

/// Whether all the rows of a query can be computed without an error.
pub fn rows(query: Query) -> bool {
    state::check_stack_depth();
    let is_plain = |entry: Node<pg_sys::RangeTblEntry>| {
        let keys: Vec<_> = query::grouping_keys(entry).collect();
        let is_safe_grouping = !keys.is_empty() && keys.into_iter().all(expression);
        is_plain_table(entry) || is_safe_grouping || entry.subquery().is_some_and(rows)
    };
    let is_safe = |value: Expr| value.cast().map_or_else(|| expression(value), aggregate);
    let values = expr::of_entries(query.targetList());
    query.rtable().iter().all(is_plain)
        && query.jointree().fromlist().iter().all(join_conditions)
        && values.iter().chain(query.jointree().quals()).chain(query.havingQual()).all(is_safe)
}

/// What a column may turn out to be once subqueries have been pulled up.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Plain {
    Stored,
    StoredOrConstant,
}

/// For a column of one of the query's tables.
pub(super) fn is_plain_column(var: Node<pg_sys::Var>, query: Query, plain: Plain) -> bool {
    state::check_stack_depth();
    let Some(entry) = query.rtable().get(var.varno as usize - 1) else { return false };
    match entry.rtekind {
        pg_sys::RTEKind::RTE_RELATION => !query::has_virtual_columns(entry),
        pg_sys::RTEKind::RTE_SUBQUERY => {
            entry.subquery().is_some_and(|inner| is_plain_output(inner, var.varattno, plain))
        }
        _ => query::grouping_key(entry, var.varattno).is_some_and(|key| is_plain_value(key, query, plain)),
    }
}

/// For an output of the query, in every arm of a set operation. Arms of another type would be cast.
pub(super) fn is_plain_output(query: Query, number: i16, plain: Plain) -> bool {
    state::check_stack_depth();
    let output = |query: Query| Some(query.targetList().get(usize::try_from(number - 1).ok()?)?.expr());
    if query.set_operation().is_some() {
        let is_alike = |arm: Query| output(arm).map(expr::type_of) == output(query).map(expr::type_of);
        let mut arms = query.rtable().iter().filter_map(|entry| entry.subquery());
        return arms.all(|arm| is_alike(arm) && is_plain_output(arm, number, plain));
    }
    output(query).is_some_and(|value| is_plain_value(value, query, plain))
}

fn is_plain_value(value: Expr, query: Query, plain: Plain) -> bool {
    let value = expr::without_relabeling(value);
    let is_stored = |var: Node<pg_sys::Var>| var.varlevelsup == 0 && is_plain_column(var, query, plain);
    value.cast().map_or(plain == Plain::StoredOrConstant && value.tag() == NodeTag::T_Const, is_stored)
}

pub(super) fn join_conditions(item: Expr) -> bool {
    state::check_stack_depth();
    item.cast::<pg_sys::JoinExpr>().is_none_or(|join| {
        join.quals().is_none_or(expression) && join_conditions(join.larg()) && join_conditions(join.rarg())
    })
}

pub(super) fn expression(expr: Expr) -> bool {
    let is_unsafe = expr::walk(expr, |part, _| match part.cast::<pg_sys::Var>() {
        Some(var) if var.varlevelsup > 0 || var.varattno <= 0 => Step::Stop,
        _ if !part_can_fail(part) => Step::Enter,
        _ if is_folded(part) || digits(part).is_some() => Step::Skip,
        _ => Step::Stop,
    });
    !is_unsafe && !expr::is_volatile(expr)
}

/// Whether the planner evaluates it, and so raises its errors in either form of the query.
fn is_folded(expr: Expr) -> bool {
    use NodeTag::{T_ArrayExpr, T_Const, T_FuncExpr, T_List, T_OpExpr, T_RelabelType};
    let varies =
        |part: Expr| ![T_ArrayExpr, T_Const, T_FuncExpr, T_List, T_OpExpr, T_RelabelType].contains(&part.tag());
    !expr::any(expr, varies) && !query::is_mutable(expr)
}

/// For exact arithmetic that cannot overflow, the most digits that its result has before the point.
fn digits(expr: Expr) -> Option<u32> {
    state::check_stack_depth();
    let is_column = expr.cast::<pg_sys::Var>().is_some_and(|var| var.varlevelsup == 0);
    let most = if let Some((function, _, arguments)) = expr::as_call(expr) {
        let of_result = builtins::function(function)?.entry.digits?;
        of_result(&arguments.iter().map(digits).collect::<Option<Vec<_>>>()?)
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

/// Whether the aggregate cannot fail.
pub(super) fn aggregate(call: Node<pg_sys::Aggref>) -> bool {
    let arguments = expr::of_entries(call.args());
    let is_comparable = |argument: Expr| match expr::value_type(argument) {
        ValueType::Varlena => {
            [pg_sys::TEXTOID, pg_sys::VARCHAROID, pg_sys::BPCHAROID].contains(&expr::type_of(argument))
        }
        _ => builtins::is_builtin(expr::type_of(argument)),
    };
    let is_safe = |growth| match growth {
        Growth::Count if call.aggdistinct.is_null() => arguments.iter().all(expression),
        Growth::Count | Growth::None => arguments.iter().all(|each| expression(each) && is_comparable(each)),
        Growth::ExactSum => arguments.iter().all(|each| digits(each).is_some()),
        Growth::Any => false,
    };
    call.agglevelsup == 0
        && call.aggorder.is_null()
        && call.aggfilter().is_none_or(expression)
        && builtins::aggregate(call.aggfnoid).is_some_and(|aggregate| is_safe(aggregate.entry.growth))
}
