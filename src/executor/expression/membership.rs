//! `x IN (subquery)` where the planner could not make it a join: under `NOT` or `OR`, or as a value.

use ao_vector::group::{GroupIndex, KeyColumn, NO_GROUP};
use ao_vector::{Batch, Truth, Vector, mask};
use pgrx::pg_sys;

use super::term::{Form, Term, Traits};
use super::{BatchSource, Mode, Scope};
use crate::pg::plan::interpreter::Interpreter;
use crate::pg::plan::{Expr, Node, PlanState, expr, joins};
use crate::pg::{keys, team};

const LOOKUP_COST: u32 = 8;

/// A subquery of one column that the planner wants hashed, and whose rows stay the same for the whole statement.
pub struct HashedSubquery {
    source: Expr,
    equality: Node<pg_sys::OpExpr>,
    plan: PlanState,
    is_two_valued: bool,
    pub operand: Expr,
}

impl HashedSubquery {
    pub fn of(source: Expr, scope: &Scope) -> Option<Self> {
        let subplan = source.cast::<pg_sys::SubPlan>().filter(|subplan| subplan.useHashTable)?;
        let equality = subplan.testexpr()?.cast::<pg_sys::OpExpr>()?;
        let [operand, output] = equality.args().exactly()?;
        let plan = scope.node.subplan_state(subplan);
        let is_suitable = expr::without_relabeling(output).tag() == pg_sys::NodeTag::T_Param
            && plan.plan().extParam.is_null()
            && joins::is_strict(equality.opno)
            && keys::has_common_key(equality.opno)
            && !expr::is_volatile(operand);
        is_suitable.then_some(Self { source, equality, plan, is_two_valued: subplan.unknownEqFalse, operand })
    }

    pub fn term(self, operand: Term, scope: &Scope) -> Term {
        // Compiling it for PostgreSQL is what makes the subplan known to the node, and so to EXPLAIN.
        Interpreter::new(self.source, scope.node);
        let equality = keys::key_kind(self.equality.opno, self.equality.inputcollid, expr::type_of(self.operand));
        let column = KeyColumn { kind: expr::value_type(self.operand).kind(), equality: Some(equality) };
        let values = GroupIndex::new(&[column], team::hash_memory_limit());
        let traits = Traits::of([&operand]).adding(true, LOOKUP_COST);
        traits.term(Membership {
            operand,
            unread: Some((scope.open_subquery)(self.plan)),
            values,
            has_null: false,
            is_two_valued: self.is_two_valued,
        })
    }
}

struct Membership {
    operand: Term,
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
            batch.columns.truncate(1);
            self.has_null |= batch.columns[0].null_mask().is_some_and(|nulls| nulls.contains(&true));
            self.values.insert(&batch);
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
        let Some(operand) = self.operand.values(batch, mode) else {
            // The operand's values are too large for one vector.
            let halves = [0..batch.len / 2, batch.len / 2..batch.len];
            let [first, second] = halves.map(|rows| self.values(&batch.slice(rows), mode));
            return Some(Truth::of(&Vector::concat(&[first?, second?])));
        };
        let nulls = operand.null_mask();
        let groups = self.values.find(&Batch { len: batch.len, columns: vec![operand] });
        let found: Vec<bool> = groups.iter().map(|&group| group != NO_GROUP).collect();
        let unknown = self.has_null.then(|| mask::not(&found).into());
        let truth = Truth::new(found, mask::union(nulls, unknown));
        Some(if self.is_two_valued { Truth { nulls: None, ..truth } } else { truth })
    }
}
