//! `x < ANY (subquery)` and its like, and comparisons of rows, in other forms.

use pgrx::pg_sys::{self, Oid};

use super::query::{self, Grouping, Query};
use super::{Expr, List, Node, Raw, equalities, expr, links, set_operations};

links! {
    RowCompareExpr { opnos: List<Oid>, opfamilies: List<Oid>, inputcollids: List<Oid>, largs: List<Expr>, rargs: List<Expr> }
    SubLink { testexpr: Option<Expr> }
}

/// `(a, b) > (x, y)` as `a >= x AND (a > x OR b > y)`, which evaluates some operands twice.
pub fn by_columns(rows: Node<pg_sys::RowCompareExpr>) -> Option<Expr> {
    let compare = |column: usize, strategy: &dyn Fn(i16) -> i16| {
        let (family, (mut own, mut left, mut right)) =
            (rows.opfamilies().get(column)?, (0, Oid::INVALID, Oid::INVALID));
        // SAFETY: catalog lookups, of which the first fills three variables.
        let operator = unsafe {
            let written = rows.opnos().get(column)?;
            pg_sys::get_op_opfamily_properties(written, family, false, &raw mut own, &raw mut left, &raw mut right);
            pg_sys::get_opfamily_member(family, left, right, strategy(own as i16))
        };
        let (collation, arguments) =
            (rows.inputcollids().get(column)?, [rows.largs().get(column)?, rows.rargs().get(column)?]);
        (operator != Oid::INVALID).then(|| equalities::operator(operator, collation, arguments).base())
    };
    let of_side = |[less, greater]: [u32; 2]| {
        move |own: i16| (if (own as u32) < pg_sys::BTEqualStrategyNumber { less } else { greater }) as i16
    };
    let strict = of_side([pg_sys::BTLessStrategyNumber, pg_sys::BTGreaterStrategyNumber]);
    let loose = of_side([pg_sys::BTLessEqualStrategyNumber, pg_sys::BTGreaterEqualStrategyNumber]);
    let last = rows.opnos().len().checked_sub(1)?;
    (0..last).rev().try_fold(compare(last, &|own| own)?, |rest, column| {
        let decided = query::disjunction(List::from_iter([compare(column, &strict)?, rest]));
        Some(query::conjunction(List::from_iter([compare(column, &loose)?, decided])))
    })
}

/// The built-in `max` or `min` of a value, if its type has one.
pub fn extreme_of(value: Expr, is_greatest: bool, collation: Oid) -> Option<Expr> {
    let (of, name) = (expr::type_of(value), if is_greatest { c"max" } else { c"min" });
    // SAFETY: a catalog lookup, by names that are copied into PostgreSQL's memory.
    let function = unsafe {
        let path = [c"pg_catalog", name].map(|part| Expr::wrap(pg_sys::makeString(pg_sys::pstrdup(part.as_ptr()))));
        pg_sys::LookupFuncName(List::from_iter(path).raw(), 1, &raw const of, true)
    };
    (function != Oid::INVALID).then(|| set_operations::aggregate(function, value, collation))
}

/// Makes the subquery return `extreme` of its values, unless there are none, and a NULL if there is any. The link then
/// compares with those as they are.
pub fn keep_extreme(link: Node<pg_sys::SubLink>, test: Node<pg_sys::OpExpr>, value: Expr, extreme: Expr) {
    let (subquery, is_null): (Query, _) = (link.subselect(), query::null_test(value, pg_sys::NullTestType::IS_NULL));
    subquery.regroup(&[(is_null, Grouping::of_booleans())], &[extreme]);
    let [key, output] = subquery.targetList().exactly().expect("there is a key and an aggregate");
    output.update(|output| output.resno = 1);
    key.update(|key| (key.resno, key.resjunk) = (2, true));
    subquery.update(|query| (query.targetList, query.hasAggs) = (List::from_iter([output, key]).raw(), true));

    let result = Node::<pg_sys::Param>::zeroed();
    result.update(|result| {
        (result.paramkind, result.paramid, result.location) = (pg_sys::ParamKind::PARAM_SUBLINK, 1, -1);
        (result.paramtype, result.paramtypmod) = (expr::type_of(extreme), -1);
        result.paramcollid = expr::collation_of(extreme);
    });
    let operand = test.args().get(0).expect("a comparison has arguments");
    test.update(|test| test.args = List::from_iter([operand, result.base()]).raw());
}
