//! The conditions by which a lookup can find its rows.

use ao_vector::Kind;
use ao_vector::functions::Relation;
use ao_vector::key::KeyKind;
use pgrx::pg_sys::{self, Oid};

use crate::executor::expression::can_fail;
use crate::pg::keys;
use crate::pg::plan::call::FunctionCall;
use crate::pg::plan::scans::Restriction;
use crate::pg::plan::{Expr, equalities, expr, joins, parameters, query, sorting};
use crate::pg::widening::Ranking;

/// A row is kept once for each value that it can be found by.
const MOST_ALTERNATIVES: usize = 16;

/// Tells what changes from one run of a scan to the next.
pub(super) struct Outside {
    pub table: i32,
    pub parameters: Vec<i32>,
}

impl Outside {
    pub fn is_read_by(&self, source: Expr) -> bool {
        parameters::reads_any(source, &self.parameters) || expr::vars(source).iter().any(|var| var.varno != self.table)
    }

    fn is_all_of(&self, source: Expr) -> bool {
        expr::vars(source).iter().all(|var| var.varno != self.table)
    }
}

/// A test that compares an expression of the row with one from outside, or with any element of an array from outside.
#[derive(Clone, Copy)]
pub(super) struct Correlation {
    /// The condition that it is, or follows from.
    pub clause: Restriction,
    pub test: Expr,
    pub stored: Expr,
    operator: Oid,
    collation: Oid,
    is_stored_first: bool,
}

impl Correlation {
    /// Those that hold, each for one value from outside, wherever the condition does.
    pub fn all_of(clause: Restriction, outside: &Outside) -> Vec<Self> {
        let mut all = Self::implied(clause.clause(), clause, outside);
        all.retain(|each| equalities::as_operator(each.test).is_some());
        all
    }

    /// Equalities of which one holds wherever the condition does.
    pub fn any_of(clause: Restriction, outside: &Outside) -> Option<Vec<Self>> {
        let key = |arm| {
            let implied = query::conjuncts(arm).into_iter().flat_map(|part| Self::implied(part, clause, outside));
            // A constant finds the same rows in every run, which is of use only if they all pass.
            let narrows = |each: &Self| outside.is_read_by(each.test) == outside.is_read_by(arm);
            implied.into_iter().find(|each| each.is_equality() && !can_fail(each.stored) && narrows(each))
        };
        let arms = equalities::alternatives(clause.clause());
        (1..=MOST_ALTERNATIVES).contains(&arms.len()).then(|| arms.into_iter().map(key).collect())?
    }

    fn implied(condition: Expr, clause: Restriction, outside: &Outside) -> Vec<Self> {
        let tests = equalities::of_null_safe(condition).map_or(vec![condition], |both| both.map(|it| it.base()).into());
        tests.into_iter().filter_map(|test| Self::of(test, clause, outside)).collect()
    }

    fn of(test: Expr, clause: Restriction, outside: &Outside) -> Option<Self> {
        let of_array = test.cast::<pg_sys::ScalarArrayOpExpr>().filter(|any| any.useOr).map(|any| any.opno);
        let operator = of_array.or_else(|| Some(equalities::as_operator(test)?.opno))?;
        let FunctionCall { collation, arguments, .. } = FunctionCall::of(test)?;
        let [left, right] = arguments.exactly().filter(|_| !expr::has_subplan(test))?;
        let is_stored_first = !outside.is_all_of(left);
        let (stored, sought) = if is_stored_first { (left, right) } else { (right, left) };
        // The index keeps the stored value from run to run, and an InitPlan's result may change between runs.
        let is_of_row_alone = !outside.is_read_by(stored) && !parameters::reads_executor_value(stored);
        let is_split = !outside.is_all_of(stored) && is_of_row_alone && outside.is_all_of(sought);
        let has_elements = || {
            is_stored_first
                && FunctionCall::unnesting(sought).returns_elements()
                && joins::can_hash(operator, expr::type_of(left))
        };
        let is_usable = is_split && joins::is_strict(operator) && (of_array.is_none() || has_elements());
        is_usable.then_some(Self { clause, test, stored, operator, collation, is_stored_first })
    }

    fn ranking(&self) -> Option<Ranking> {
        Ranking::of(self.operator, self.collation)
    }

    /// Whether it is a bound that asks for large stored values. `None` if it is no bound.
    pub fn is_lower_bound(&self) -> Option<bool> {
        let relation = self.ranking()?.comparison.relation;
        let is_greater = matches!(relation, Relation::Greater | Relation::GreaterOrEqual);
        (!relation.is_equality()).then_some(is_greater == self.is_stored_first)
    }

    /// Whether it can test the end of an interval, when rows are sorted by their starts.
    pub fn bounds_end(&self) -> bool {
        self.is_lower_bound() == Some(true)
            && expr::value_type(self.stored).kind() == Kind::Int
            && !can_fail(self.stored)
    }

    pub fn is_equality(&self) -> bool {
        let left = expr::type_of(FunctionCall::of(self.test).and_then(|it| it.arguments.get(0)).unwrap_or(self.stored));
        let has_normal_form = |Ranking { comparison, .. }| {
            comparison.relation == Relation::Equal
                && KeyKind::of(comparison.order).is_some()
                && keys::is_held_alike(self.operator, left)
        };
        self.ranking().is_some_and(has_normal_form)
            || joins::can_hash(self.operator, left) && keys::has_common_key(self.operator)
    }

    /// The column, if this bounds one in the order of its type and its collation.
    pub fn bounded_column(&self) -> Option<Expr> {
        let column = expr::without_relabeling(self.stored).cast::<pg_sys::Var>()?.base();
        let is_own_order = self.collation == expr::collation_of(column)
            && (self.stored == column || expr::type_of(self.stored) == pg_sys::TEXTOID)
            && sorting::default_operators(expr::type_of(column))[0] != Oid::INVALID
            && self.ranking()?.widening(self.stored).keeps_order();
        (self.is_lower_bound().is_some() && is_own_order).then_some(column)
    }
}
