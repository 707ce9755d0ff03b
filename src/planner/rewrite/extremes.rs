//! Has `x < ANY (subquery)`, `x > ALL (subquery)` and their like compare with the one value that decides them.
//!
//! `SELECT y FROM t` becomes `SELECT max(y) FROM t GROUP BY y IS NULL`, which keeps a NULL, and has no rows if `t` has
//! none. That reads rows which PostgreSQL might not have reached, so nothing in them may be able to fail.

use ao_vector::functions::Relation;
use pgrx::pg_sys::{self, SubLinkType};

use super::{Rewrite, gain_if_large, infallible};
use crate::pg::plan::query::Query;
use crate::pg::plan::{Expr, Node, builtins, equalities, expr, quantifiers, sorting};

pub(super) const REWRITE: Rewrite = Rewrite { applies, apply, required_gain: gain_if_large };

struct Quantified {
    link: Node<pg_sys::SubLink>,
    test: Node<pg_sys::OpExpr>,
    /// What the test compares with, as the subquery would write it.
    value: Expr,
    extreme: Expr,
}

fn applies(query: Query) -> bool {
    !all_in(query).is_empty()
}

fn apply(query: Query) {
    all_in(query).into_iter().for_each(|it| quantifiers::keep_extreme(it.link, it.test, it.value, it.extreme));
}

fn all_in(query: Query) -> Vec<Quantified> {
    let mut found = Vec::new();
    for source in query.expressions().filter(|_| query.hasSubLinks) {
        expr::any(source, |part| {
            found.extend(part.cast().and_then(quantified));
            false
        });
    }
    found
}

fn quantified(link: Node<pg_sys::SubLink>) -> Option<Quantified> {
    let is_all = link.subLinkType == SubLinkType::ALL_SUBLINK;
    (is_all || link.subLinkType == SubLinkType::ANY_SUBLINK).then_some(())?;
    let (test, subquery) = (equalities::as_operator(link.testexpr()?)?, link.subselect());
    let is_greater = match builtins::comparison(test.opno, test.inputcollid)?.relation {
        Relation::Greater | Relation::GreaterOrEqual => true,
        Relation::Less | Relation::LessOrEqual => false,
        _ => return None,
    };
    let ([operand, compared], [output]) = (test.args().exactly()?, expr::of_entries(subquery.targetList()).exactly()?);
    let is_result =
        |part: Expr| part.cast::<pg_sys::Param>().is_some_and(|it| it.paramkind == pg_sys::ParamKind::PARAM_SUBLINK);
    let value = expr::replace(compared, |part| is_result(part).then_some(output));
    // Across other types, as of times with a zone and without, a greater value may compare as less.
    let types = [operand, value].map(expr::type_of);
    let is_integer = |of| [pg_sys::INT2OID, pg_sys::INT4OID, pg_sys::INT8OID].contains(&of);
    let is_sound = (types[0] == types[1] || types.into_iter().all(is_integer))
        && sorting::follows_default_order(test.opno, types[1])
        // PostgreSQL evaluates it again for each row of the subquery.
        && !expr::is_volatile(operand)
        && !subquery.hasAggs
        && subquery.cteList().is_empty()
        && subquery.has_no_other_clauses()
        && infallible::tables(subquery)
        && infallible::rows(subquery)
        && infallible::expression(value);
    let extreme = is_sound.then(|| quantifiers::extreme_of(value, is_greater == is_all, test.inputcollid))??;
    Some(Quantified { link, test, value: expr::copy(value), extreme })
}
