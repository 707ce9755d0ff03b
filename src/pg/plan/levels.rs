//! The query levels of the statement being planned.

use super::query::{self, Query};
use super::{Expr, List, Node, Plan, Raw, Root, expr, links};
use pgrx::pg_sys;

links! {
    PlannerGlobal { subroots: List<Root>, subplans: List<Plan> }
    RelOptInfo { subroot: Option<Root> }
    PlannerInfo { init_plans: List<Node<pg_sys::SubPlan>>, cte_plan_ids: List<i32> }
    Query { havingQual: Option<Expr>, returningList: List<Node<pg_sys::TargetEntry>> }
}

impl Root {
    /// This level, and then those around it.
    pub fn levels(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |level| level.parent_root())
    }

    pub fn plan_of(self, subplan: Node<pg_sys::SubPlan>) -> Plan {
        self.glob().subplans().get(subplan.plan_id as usize - 1).expect("a SubPlan has been planned")
    }

    /// Whether the level, which is being planned, is a materialized `WITH` query. A level plans those before all else.
    pub fn is_with_query(self) -> bool {
        self.parent_root().is_some_and(|parent| parent.cte_plan_ids().len() < parent.parse().cteList().len())
    }

    /// Whether the level, which is being planned, is a subquery in an expression. A level plans those before its tables.
    pub fn is_sublink(self) -> bool {
        !self.is_with_query() && self.parent_root().is_some_and(|parent| parent.simple_rel_array.is_null())
    }

    /// Whether the level is planned as a SubPlan, which runs for each row of its parent.
    fn runs_for_each_row(self) -> bool {
        let plan_id = self.glob().subroots().iter().position(|root| root == self).map(|index| index as i32 + 1);
        let parent = self.parent_root();
        plan_id.zip(parent).is_some_and(|(id, parent)| parent.init_plans().iter().all(|plan| plan.plan_id != id))
    }

    /// Whether a SubPlan that has been planned so far calls a volatile function. `expr::is_volatile` cannot see that.
    pub fn has_volatile_subplan(self) -> bool {
        let is_volatile = |root: Root| expr::is_volatile(root.parse().base());
        self.glob().subroots().iter().any(|root| is_volatile(root) && root.levels().any(Self::runs_for_each_row))
    }

    /// Whether the level, which has been planned, gives the same rows whenever its parameters are the same.
    pub fn is_repeatable(self) -> bool {
        let inside = self.glob().subroots().iter().filter(|root| root.levels().any(|level| level == self));
        inside.chain([self]).all(|root| !expr::is_volatile(root.parse().base()) && !root.parse().hasForUpdate)
    }

    /// Whether a security barrier around this level may hide some of its rows from the user.
    pub fn may_be_behind_barrier(self) -> bool {
        self.levels().skip(1).any(|level| level.parse().rtable().iter().any(|entry| entry.security_barrier))
    }
}

impl Query {
    /// What the level computes from its rows. Subqueries are not entered.
    pub fn expressions(self) -> impl Iterator<Item = Expr> {
        let entries = self.targetList().iter().chain(self.returningList().iter()).map(|entry| entry.expr());
        // SAFETY: the field is null or a node.
        let from = unsafe { Option::<Expr>::wrap(self.jointree) };
        entries.chain(from).chain(self.havingQual()).chain(self.rtable().iter().flat_map(query::grouping_keys))
    }

    /// The conditions of `WHERE` and `ON`, and those of `HAVING` that the planner can move there.
    pub fn row_conditions(self) -> Vec<Expr> {
        let mut clauses = Vec::from_iter(self.havingQual());
        // SAFETY: the field is null or a node.
        if let Some(from) = unsafe { Option::<Expr>::wrap(self.jointree) } {
            expr::any(from, |part| {
                clauses.extend(part.cast::<pg_sys::FromExpr>().and_then(|from| from.quals()));
                clauses.extend(part.cast::<pg_sys::JoinExpr>().and_then(|join| join.quals()));
                false
            });
        }
        let is_of_rows = |&condition: &Expr| !expr::any(condition, |part| part.tag() == pg_sys::NodeTag::T_Aggref);
        clauses.into_iter().flat_map(query::conjuncts).filter(is_of_rows).collect()
    }
}
