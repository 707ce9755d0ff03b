//! `x IN (subquery)` where the planner could not make it a join: under `NOT` or `OR`, or as a value.

use ao_vector::group::{GroupIndex, KeyColumn, NO_GROUP};
use ao_vector::{Batch, Truth, Vector, mask};
use pgrx::pg_sys;

use super::term::{Form, Term, Traits};
use super::{BatchSource, Mode, Scope};
use crate::pg::plan::interpreter::Interpreter;
use crate::pg::plan::{Expr, List, Node, PlanState, equalities, expr, joins, query};
use crate::pg::{keys, team};

const LOOKUP_COST: u32 = 8;

/// A subquery that the planner wants hashed, and whose rows stay the same for the whole statement.
pub struct HashedSubquery {
    source: Expr,
    /// One for each column.
    equalities: Vec<Node<pg_sys::OpExpr>>,
    plan: PlanState,
    is_two_valued: bool,
}

impl HashedSubquery {
    pub fn of(source: Expr, scope: &Scope) -> Option<Self> {
        let subplan = source.cast::<pg_sys::SubPlan>().filter(|subplan| subplan.useHashTable)?;
        let equalities: Vec<_> =
            query::conjuncts(subplan.testexpr()?).into_iter().map(equalities::as_operator).collect::<Option<_>>()?;
        let is_key = |equality: &Node<pg_sys::OpExpr>| {
            equality.args().exactly().is_some_and(|[operand, output]| {
                expr::without_relabeling(output).tag() == pg_sys::NodeTag::T_Param
                    && joins::is_strict(equality.opno)
                    && keys::has_common_key(equality.opno)
                    && !expr::is_volatile(operand)
            })
        };
        let (plan, is_two_valued) = (scope.node.subplan_state(subplan), subplan.unknownEqFalse);
        // With several columns, whether a NULL makes the answer unknown depends on the other columns.
        let is_suitable =
            plan.plan().extParam.is_null() && equalities.iter().all(is_key) && (is_two_valued || equalities.len() == 1);
        is_suitable.then_some(Self { source, equalities, plan, is_two_valued })
    }

    pub fn operands(&self) -> List<Expr> {
        self.equalities.iter().filter_map(|equality| equality.args().get(0)).collect()
    }

    pub fn term(self, operands: Vec<Term>, scope: &Scope) -> Term {
        // Compiling it for PostgreSQL is what makes the subplan known to the node, and so to EXPLAIN.
        Interpreter::new(self.source, scope.node);
        let column = |(equality, operand): (&Node<pg_sys::OpExpr>, Expr)| KeyColumn {
            kind: expr::value_type(operand).kind(),
            equality: Some(keys::key_kind(equality.opno, equality.inputcollid, expr::type_of(operand))),
        };
        let columns: Vec<_> = self.equalities.iter().zip(self.operands().iter()).map(column).collect();
        Traits::of(&operands).adding(true, LOOKUP_COST).term(Membership {
            operands,
            unread: Some((scope.open_subquery)(self.plan)),
            values: GroupIndex::new(&columns, team::hash_memory_limit()),
            has_null: false,
            is_two_valued: self.is_two_valued,
        })
    }
}

struct Membership {
    operands: Vec<Term>,
    /// The subquery, until the first row needs it.
    unread: Option<Box<dyn BatchSource>>,
    values: GroupIndex,
    has_null: bool,
    /// Whether an unknown answer counts as false, as it must where the planner made this out of an `EXISTS`.
    is_two_valued: bool,
}

impl Membership {
    fn read(&mut self, mut subquery: Box<dyn BatchSource>) {
        // The same plan serves the scan of each partition.
        subquery.rescan();
        while let Some(mut batch) = subquery.next_batch() {
            batch.columns.truncate(self.operands.len());
            self.has_null |= batch.columns[0].null_mask().is_some_and(|nulls| nulls.contains(&true));
            self.values.add(&batch);
        }
    }
}

impl Form for Membership {
    fn values(&mut self, batch: &Batch, mode: Mode) -> Option<Vector> {
        self.truth(batch, mode).map(|truth| truth.to_vector())
    }

    fn truth(&mut self, batch: &Batch, mode: Mode) -> Option<Truth> {
        if mode != Mode::Raise {
            return None;
        }
        if let Some(subquery) = self.unread.take_if(|_| batch.len > 0) {
            self.read(subquery);
        }
        // PostgreSQL does not evaluate the operand then.
        if self.values.is_empty() {
            return Some(Truth::new(vec![false; batch.len], None));
        }
        let Some(columns) = self.operands.iter_mut().map(|it| it.values(batch, mode)).collect::<Option<Vec<_>>>()
        else {
            // The operand's values are too large for one vector.
            let halves = [0..batch.len / 2, batch.len / 2..batch.len];
            let [first, second] = halves.map(|rows| self.values(&batch.slice(rows), mode));
            return Some(Truth::of(&Vector::concat(&[first?, second?])));
        };
        let nulls = columns.iter().map(Vector::null_mask).fold(None, mask::union);
        let groups = self.values.find(&Batch { len: batch.len, columns });
        let found: Vec<bool> = groups.iter().map(|&group| group != NO_GROUP).collect();
        let unknown = self.has_null.then(|| mask::not(&found).into());
        let truth = Truth::new(found, mask::union(nulls, unknown));
        Some(if self.is_two_valued { Truth { nulls: None, ..truth } } else { truth })
    }
}
