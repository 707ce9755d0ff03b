//! Finds the equalities in conditions that are not written as one.

use ao_vector::functions::Relation;
use pgrx::pg_sys::{self, BoolExprType, NodeTag, Oid};

use super::{Expr, List, Node, Raw, builtins, expr, joins, query};
use crate::pg::datum::ValueType;

type Operator = Node<pg_sys::OpExpr>;

pub fn as_operator(condition: Expr) -> Option<Operator> {
    condition.cast().filter(|_| condition.tag() == NodeTag::T_OpExpr)
}

fn operands(condition: Expr, kind: BoolExprType::Type) -> Option<List<Expr>> {
    condition.cast::<pg_sys::BoolExpr>().filter(|it| it.boolop == kind).map(|it| it.args())
}

pub(super) fn operator(number: Oid, collation: Oid, arguments: [Expr; 2]) -> Operator {
    let node = Operator::zeroed();
    node.update(|node| {
        (node.opno, node.opfuncid, node.opresulttype) = (number, expr::operator_function(number), pg_sys::BOOLOID);
        (node.inputcollid, node.args, node.location) = (collation, List::from_iter(arguments).raw(), -1);
    });
    node
}

/// `0 = 0`.
pub fn always_true() -> Operator {
    operator(pg_sys::Int4EqualOperator.into(), Oid::INVALID, [0, 0].map(super::set_operations::integer))
}

/// The conditions of which one must hold for this one to. Those of `x = ANY (ARRAY[…])` are `x = element`.
pub fn alternatives(condition: Expr) -> Vec<Expr> {
    super::state::check_stack_depth();
    let of_list = || {
        let test = condition.cast::<pg_sys::ScalarArrayOpExpr>().filter(|test| test.useOr)?;
        let [value, array] = test.args().exactly()?;
        let elements = array.cast::<pg_sys::ArrayExpr>().filter(|array| !array.multidims)?.elements();
        Some(elements.iter().map(|element| operator(test.opno, test.inputcollid, [value, element]).base()).collect())
    };
    let of_disjunction = |arms: List<Expr>| arms.iter().flat_map(alternatives).collect();
    operands(condition, BoolExprType::OR_EXPR).map(of_disjunction).or_else(of_list).unwrap_or_else(|| vec![condition])
}

/// `a IS NOT DISTINCT FROM b`, or `a = b OR a IS NULL AND b IS NULL`, as two equalities that are never NULL:
/// `coalesce(a, 0) = coalesce(b, 0)` and `(a IS NULL) = (b IS NULL)`.
pub fn of_null_safe(condition: Expr) -> Option<[Operator; 2]> {
    let equality = not_distinct(condition).or_else(|| equal_or_both_null(condition))?;
    let is_plain = builtins::comparison(equality.opno, equality.inputcollid)?.relation == Relation::Equal
        && joins::is_hashable(equality);
    let [left, right] = equality.args().exactly().filter(|_| is_plain)?;
    let values = operator(equality.opno, equality.inputcollid, [or_zero(left)?, or_zero(right)?]);
    let nulls = [left, right].map(|value| query::null_test(value, pg_sys::NullTestType::IS_NULL));
    Some([values, operator(pg_sys::BooleanEqualOperator.into(), Oid::INVALID, nulls)])
}

fn not_distinct(condition: Expr) -> Option<Operator> {
    let [test] = operands(condition, BoolExprType::NOT_EXPR)?.exactly()?;
    test.cast().filter(|_| test.tag() == NodeTag::T_DistinctExpr)
}

fn equal_or_both_null(condition: Expr) -> Option<Operator> {
    let [first, second] = operands(condition, BoolExprType::OR_EXPR)?.exactly()?;
    let (equality, both) = as_operator(first).zip(Some(second)).or_else(|| as_operator(second).zip(Some(first)))?;
    let tested = |test: Expr| {
        let test = test.cast::<pg_sys::NullTest>()?;
        (test.nulltesttype == pg_sys::NullTestType::IS_NULL).then(|| expr::without_relabeling(test.arg()))
    };
    let [one, other] = operands(both, BoolExprType::AND_EXPR)?.exactly()?.map(tested);
    let [left, right] = equality.args().exactly()?.map(expr::without_relabeling);
    let are_tested = |one, other| expr::equal(one, left) && expr::equal(other, right);
    (are_tested(one?, other?) || are_tested(other?, one?)).then_some(equality)
}

/// For the built-in types that have a comparison's kernel. Their zeros, or empty strings, are equal across types.
fn or_zero(value: Expr) -> Option<Expr> {
    let type_oid = Some(expr::type_of(value)).filter(|&type_oid| builtins::is_builtin(type_oid))?;
    // SAFETY: each datum is a value of a type that is held so, and the constant gets that type's own layout.
    let zero = unsafe {
        let datum: pg_sys::Datum = match ValueType::of(type_oid) {
            ValueType::ByValue { .. } | ValueType::Float4 | ValueType::Float8 => 0.into(),
            ValueType::Numeric => pg_sys::int64_to_numeric(0).into(),
            ValueType::Fixed { bytes } => pg_sys::palloc0(bytes.into()).into(),
            ValueType::Varlena => pg_sys::cstring_to_text(c"".as_ptr()).into(),
            ValueType::CString => return None,
        };
        let (len, by_value) = (pg_sys::get_typlen(type_oid).into(), pg_sys::get_typbyval(type_oid));
        Expr::wrap(pg_sys::makeConst(type_oid, -1, expr::collation_of(value), len, datum, false, by_value))
    };
    Some(query::coalesce(value, zero))
}
