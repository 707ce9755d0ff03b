//! A table's constraints as conditions on its columns.

use pgrx::pg_sys::{self, ffi::pg_guard_ffi_boundary};

use super::{Expr, List, Node, Raw, domains, expr, functions, query};
use crate::pg::storage::relation::Relation;
use crate::pg::sys;

functions! {
    fn simplified(source: Expr) -> Expr = expression_planner;
}

/// A constraint is met unless it is false.
fn is_not_false(constraint: Expr) -> Expr {
    let (test, argument) = (Node::<pg_sys::BooleanTest>::zeroed(), simplified(constraint));
    test.update(|test| {
        (test.arg, test.booltesttype, test.location) = (argument.raw(), pg_sys::BoolTestType::IS_NOT_FALSE, -1);
    });
    test.base()
}

fn is_not_null(column: &pg_sys::FormData_pg_attribute) -> Expr {
    let test = Node::<pg_sys::NullTest>::zeroed();
    // SAFETY: it only fills a node.
    let var = unsafe { pg_sys::makeVar(1, column.attnum, column.atttypid, column.atttypmod, column.attcollation, 0) };
    test.update(|test| {
        (test.arg, test.nulltesttype, test.location) = (var.cast(), pg_sys::NullTestType::IS_NOT_NULL, -1)
    });
    test.base()
}

impl Relation {
    pub(super) fn checks(self) -> Vec<Expr> {
        // SAFETY: the constraints are null or live, with as many checks as they say. Each is an expression as text.
        unsafe {
            let Some(constraints) = (*self.data().rd_att).constr.as_ref() else { return Vec::new() };
            let checks = (0..constraints.num_check.into()).map(|index| &*constraints.check.add(index));
            #[cfg(from_pg18)]
            let checks = checks.filter(|check| check.ccenforced);
            checks.map(|check| Expr::wrap(pg_sys::stringToNode(check.ccbin))).collect()
        }
    }

    /// What a row must meet to belong in the table, if that is a partition.
    pub(super) fn bounds(self) -> Option<Expr> {
        // SAFETY: the relation is open, and the result is a list of expressions.
        let bounds = unsafe { List::<Expr>::wrap(pg_guard_ffi_boundary(|| sys::RelationGetPartitionQual(self.raw()))) };
        (!bounds.is_empty()).then(|| query::conjunction(bounds))
    }

    /// The conditions that PostgreSQL tests before it stores a row. One that was routed here is within the bounds.
    pub fn constraints(self, is_routed: bool) -> List<Expr> {
        let bounds = if is_routed { None } else { self.bounds() };
        let required = self.descriptor().attributes().iter().filter(|column| column.attnotnull).map(is_not_null);
        bounds
            .map(is_not_false)
            .into_iter()
            .chain(required)
            .chain(self.checks().into_iter().map(is_not_false))
            .collect()
    }

    /// The same but for `NOT NULL`, for a row that was not routed.
    pub fn conditions(self) -> Vec<Expr> {
        self.bounds().into_iter().chain(self.checks()).map(is_not_false).collect()
    }

    /// Whether `test` holds for a constraint of a column's type.
    pub(super) fn any_domain_check(self, test: impl Fn(Expr) -> bool) -> bool {
        self.descriptor().attributes().iter().any(|column| domains::any_check(column.atttypid, &test))
    }

    /// What in the table's definition needs new rows one at a time, other than triggers.
    pub(in crate::pg) fn obstacle_to_batches(self) -> Option<&'static str> {
        let is_unusual =
            |check: Expr| expr::vars(check).iter().any(|var| var.varattno <= 0) || expr::is_volatile(check);
        if self.descriptor().attributes().iter().any(|column| column.attgenerated != 0) {
            Some("a generated column")
        } else if self.has_exclusion_constraint() {
            Some("an exclusion constraint")
        } else if self.checks().into_iter().chain(self.bounds()).any(is_unusual)
            || self.any_domain_check(expr::is_volatile)
        {
            Some("a constraint that is volatile or reads a system column")
        } else {
            None
        }
    }
}
