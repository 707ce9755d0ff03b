//! Puts the node that writes batches into finished plans.

use pgrx::pg_sys::{self, CmdType, NodeTag};

use crate::executor::write::{self, Settings};
use crate::pg::plan::hooks::Statement;
use crate::pg::plan::new_table::{Execution, NewTable};
use crate::pg::plan::query::{self, Query};
use crate::pg::plan::{Expr, Node, Plan, expr, writers};

/// For fewer rows than this from PostgreSQL's own nodes, starting the node costs more than it saves.
const LEAST_ROWS: f64 = 32.0;

type Planner<'a> = &'a dyn Fn(Query) -> Statement;

/// Has `choose` find the statement's plan with a planner, and adds the node where it helps.
pub fn plan(query: Query, planner: Planner, choose: &dyn Fn(Query, Planner) -> Statement) -> Statement {
    let settings = survey(query);
    let statement =
        if settings.as_ref().is_some_and(|it| it.obstacle.is_none()) && writers::can_insert_in_parallel(query) {
            plan_for_writers(query, |query| choose(query, &|form| writers::with_workers(form, || planner(form))))
        } else if writers::fills_table() {
            plan_for_writers(query, |query| choose(query, planner))
        } else {
            choose(query, planner)
        };
    settings.into_iter().for_each(|settings| add_to_statement(statement, settings));
    statement
}

/// Rows that workers write never reach the leader. That discount stands only if the plan turns out to let them write.
fn plan_for_writers(query: Query, plan: impl Fn(Query) -> Statement) -> Statement {
    let discounted = writers::with_free_gathering(|| plan(query::copy(query)));
    let top = discounted.planTree();
    let rows = top.lefttree().filter(|_| top.tag() == NodeTag::T_ModifyTable).unwrap_or(top);
    if !discounted.parallelModeNeeded || partial_plan(rows).is_some() { discounted } else { plan(query) }
}

/// For a statement that changes a table, what the node needs to know of its query, which planning uses up.
fn survey(query: Query) -> Option<Settings> {
    if query.resultRelation == 0 || query.hasModifyingCTE {
        return None;
    }
    // It sets, for one row, the parameters that the other outputs read.
    let assigns_several = |output: Expr| {
        output.cast::<pg_sys::SubLink>().is_some_and(|link| link.subLinkType == pg_sys::SubLinkType::MULTIEXPR_SUBLINK)
    };
    let obstacle = if expr::of_entries(query.targetList()).iter().any(assigns_several) {
        Some("a subquery that sets several columns".to_owned())
    } else {
        // Such a function can read the table, and see which rows have been written.
        query::is_volatile_but_for_sequences(query).then(|| "a volatile function".to_owned())
    };
    Some(Settings { obstacle, keeps_order: false })
}

fn any_node(plan: Plan, test: &impl Fn(Plan) -> bool) -> bool {
    crate::pg::plan::state::check_stack_depth();
    test(plan) || plan.children().into_iter().any(|child| any_node(child, test))
}

fn has_batches(plan: Plan) -> bool {
    any_node(plan, &|node| node.tag() == NodeTag::T_CustomScan)
}

fn add_to_statement(statement: Statement, mut settings: Settings) {
    let Some(modify) = statement.planTree().cast::<pg_sys::ModifyTable>() else { return };
    let Some(input) = modify.base().lefttree() else { return };
    let is_insert = modify.operation == CmdType::CMD_INSERT;
    let may_gain =
        has_batches(input) || if is_insert { statement.parallelModeNeeded } else { input.plan_rows >= LEAST_ROWS };
    let mut tables = modify.resultRelations().iter().filter_map(|table| statement.rtable().get(table as usize - 1));
    if !(may_gain && tables.any(query::includes_ao_table)) {
        return;
    }
    if statement.locks_rows() {
        settings.obstacle = Some("a locking clause".to_owned());
    }
    if is_insert {
        above_insertions(input, &settings).into_iter().for_each(|plan| modify.base().set_input(plan));
    } else {
        let is_target = |scan: Node<pg_sys::IndexScan>| {
            modify.resultRelations().iter().any(|table| table as u32 == scan.scan.scanrelid)
        };
        settings.keeps_order = any_node(input, &|node| node.cast().is_some_and(is_target));
        modify.base().set_input(write::above(input, false, &settings));
    }
}

/// For a statement that is about to start: only now is it known that its rows go to a new table.
pub fn add_to_run(run: Execution) {
    if NewTable::of(run).is_some()
        && super::ENABLE_VECTORIZATION.get()
        && let Some(plan) = above_insertions(run.plannedstmt().planTree(), &Settings::default())
    {
        run.replace_plan(plan);
    }
}

/// A plan that writes the input's rows. `None` if they are tuples of one process, which are best appended as they are.
fn above_insertions(input: Plan, settings: &Settings) -> Option<Plan> {
    let Some((gather, below)) = partial_plan(input) else {
        return has_batches(input).then(|| write::above(input, false, settings));
    };
    let gather = gather.shallow_copy().base();
    gather.set_input(write::above(below, true, settings));
    Some(gather)
}

/// A Gather that only passes rows on, and the plan below it.
fn partial_plan(input: Plan) -> Option<(Node<pg_sys::Gather>, Plan)> {
    let passes_on = |below: &Plan| {
        let (outputs, inputs) = (input.targetlist(), below.targetlist());
        let is_same = |(column, (output, input)): (usize, (Node<pg_sys::TargetEntry>, Node<pg_sys::TargetEntry>))| {
            let is_constant = output.expr().tag() == NodeTag::T_Const && expr::equal(output.expr(), input.expr());
            let is_column = output.expr().cast::<pg_sys::Var>().is_some_and(|var| var.varattno as usize == column + 1);
            !output.resjunk && !input.resjunk && (is_constant || is_column)
        };
        outputs.len() == inputs.len() && outputs.iter().zip(inputs.iter()).enumerate().all(is_same)
    };
    let gather = input.cast::<pg_sys::Gather>().filter(|gather| !gather.single_copy && input.qual().is_empty());
    gather.zip(input.lefttree().filter(passes_on))
}
