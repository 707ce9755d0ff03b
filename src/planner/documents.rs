//! Asks scans for the paths of `jsonb` columns that a plan looks at, in place of whole documents.
//!
//! It works on the finished plan, since only there does a scan have its final target list. From the top down, the nodes
//! between an expression and its scan hand the expression to their children. The scan then makes it a column.

use pgrx::pg_sys::{self, NodeTag};

use crate::executor::join::{self, HashJoin};
use crate::executor::operator::CustomScan;
use crate::executor::scan::TableScan;
use crate::executor::scan::uses::{Use, cast_of_path};
use crate::executor::unnest::Unnest;
use crate::pg::plan::expr::Step;
use crate::pg::plan::finished::{self, is_jsonb, reference};
use crate::pg::plan::hooks::Statement;
use crate::pg::plan::{Expr, List, Node, Plan, custom_path, expr, parameters};

/// A node gets no more columns than this, which is less than a tuple can have.
const MOST_COLUMNS: usize = 1024;

type Custom = Node<pg_sys::CustomScan>;

pub fn request_paths(statement: Statement) {
    let mut pending = finished::plans(statement);
    while let Some(plan) = pending.pop() {
        let children = plan.children();
        match plan.cast() {
            Some(scan) if is::<TableScan>(plan) => add_path_columns(scan),
            _ if passes_on(plan) => (0..children.len()).for_each(|child| hand_down(plan, &children, child)),
            _ => {}
        }
        pending.extend(children);
    }
}

fn is<T: CustomScan>(plan: Plan) -> bool {
    custom_path::plan_name(plan) == Some(T::NAME)
}

/// Whether its expressions refer to the columns of its children, one child's after another's.
fn passes_on(plan: Plan) -> bool {
    is::<HashJoin>(plan) || is::<Unnest>(plan) || plan.tag() == NodeTag::T_Result && plan.lefttree().is_some()
}

fn column_of(source: Expr) -> Option<usize> {
    source.cast::<pg_sys::Var>().and_then(|var| expr::as_column(var.base()))
}

/// `source`, which refers to `columns` from `first` on, in their terms.
fn inlined(source: Expr, columns: &[Expr], first: usize) -> Expr {
    expr::replace(source, |part| Some(expr::copy(columns[column_of(part)? - first])))
}

/// The outermost parts of a node's expressions that pass `test`, each once.
fn parts(plan: Plan, room: usize, test: impl Fn(Expr) -> bool) -> Vec<Expr> {
    let mut found: Vec<Expr> = Vec::new();
    for source in plan.expressions() {
        expr::walk(source, |part, _| {
            if !test(part) {
                return Step::Enter;
            }
            found.extend((found.len() < room && position(&found, part).is_none()).then_some(part));
            Step::Skip
        });
    }
    found
}

fn position(sources: &[Expr], wanted: Expr) -> Option<usize> {
    sources.iter().position(|&source| source.tag() == wanted.tag() && expr::equal(source, wanted))
}

fn add_path_columns(scan: Custom) {
    let (plan, mut columns) = (scan.base(), scan.columns());
    if !columns.iter().copied().any(is_jsonb) {
        return;
    }
    let sources = parts(plan, MOST_COLUMNS.saturating_sub(columns.len()) / 2, |part| Use::of(part).is_some());
    let mut add = |source: Expr| {
        columns.push(inlined(source, &columns, 0));
        reference(columns.len() - 1, source, true)
    };
    let replacement = |&source: &Expr| match (Use::of(source).expect("it was recognized"), cast_of_path(source)) {
        // A cast may fail, so it stays in its place for the values whose result the scan cannot tell.
        (Use { field: Some(_), .. }, Some((operand, _))) => {
            let (results, operands) = (add(source), add(operand));
            finished::coalesce(results, expr::replace(source, |part| (part == operand).then_some(operands)))
        }
        (Use { field: Some(_), .. }, None) => add(source),
        (Use { var, .. }, _) => {
            let pruned = add(var.base());
            expr::replace(source, |part| column_of(part).map(|_| pruned))
        }
    };
    let replacements: Vec<_> = sources.iter().map(replacement).collect();
    if !sources.is_empty() {
        plan.replace(|part| Some(expr::copy(replacements[position(&sources, part)?])));
        scan.set_columns(&columns);
        scan.set_expressions(List::from_iter([sources.into_iter().collect()]));
    }
}

/// Has one of a node's children compute the expressions on its documents.
fn hand_down(plan: Plan, children: &[Plan], child: usize) {
    let first: usize = children[..child].iter().map(|earlier| earlier.targetlist().len()).sum();
    let (input, outputs) = (children[child], children[child].outputs());
    let has_documents = |&column: &usize| is_jsonb(outputs[column]) && comes_from_scan(input, column);
    let documents: Vec<_> = (0..outputs.len()).filter(has_documents).collect();
    if documents.is_empty() {
        return;
    }
    let own = |source: Expr| column_of(source)?.checked_sub(first).filter(|&column| column < outputs.len());
    let use_of = |part| Use::of(part).filter(|found| own(found.var.base()).is_some_and(|at| documents.contains(&at)));
    // A Result computes its outputs for all rows of its child, so even those that can fail may move.
    let whole = if plan.tag() == NodeTag::T_Result && plan.qual().is_empty() { plan.outputs() } else { Vec::new() };
    let can_move = |part: Expr| {
        let is_pure =
            || !expr::is_volatile(part) && !expr::has_subplan(part) && !parameters::reads_executor_value(part);
        let is_at_hand = |var: Node<pg_sys::Var>| own(var.base()).is_some_and(|column| can_extend(input, column));
        (use_of(part).is_some_and(|found| found.is_total())
            || whole.contains(&part) && expr::any(part, |inner| use_of(inner).is_some()) && is_pure())
            && expr::vars(part).into_iter().all(is_at_hand)
    };
    let width = plan.cast::<pg_sys::CustomScan>().map_or(outputs.len(), |custom| custom.custom_scan_tlist().len());
    let moved = parts(plan, MOST_COLUMNS.saturating_sub(width), can_move);
    if moved.is_empty() {
        return;
    }

    let (end, custom) = (first + outputs.len(), plan.cast::<pg_sys::CustomScan>());
    moved.iter().for_each(|&source| extend(input, source, first));
    plan.replace(|part| match position(&moved, part) {
        Some(added) => Some(reference(end + added, part, custom.is_some())),
        None => {
            column_of(part).filter(|&column| column >= end).map(|column| reference(column + moved.len(), part, true))
        }
    });
    if let Some(custom) = custom {
        let mut columns = custom.columns();
        let added: Vec<_> = moved.iter().map(|&source| inlined(source, &columns, 0)).collect();
        columns.splice(end..end, added);
        custom.set_columns(&columns);
        if is::<HashJoin>(plan) && child == 0 {
            custom_path::change_settings(custom, |join: &mut join::Settings| join.probe_columns += moved.len());
        }
    }
    let read: Vec<_> = plan.expressions().into_iter().flat_map(expr::vars).filter_map(|var| own(var.base())).collect();
    documents.into_iter().filter(|column| !read.contains(column)).for_each(|column| leave_out(input, column));
}

/// Whether an output is a column of a scan of ours, which expressions can be handed down to.
fn comes_from_scan(plan: Plan, output: usize) -> bool {
    if plan.tag() == NodeTag::T_Append {
        return can_extend(plan, output) && plan.children().into_iter().any(|child| comes_from_scan(child, output));
    }
    let Some(mut column) = column_of(plan.outputs()[output]) else { return false };
    for child in plan.children().into_iter().filter(|_| passes_on(plan)) {
        match column.checked_sub(child.targetlist().len()) {
            Some(later) => column = later,
            None => return comes_from_scan(child, column),
        }
    }
    is::<TableScan>(plan)
}

/// Whether the node can get further outputs that are computed from this one.
fn can_extend(plan: Plan, output: usize) -> bool {
    if plan.tag() == NodeTag::T_Append {
        let is_alike = |child: Plan| child.targetlist().len() == plan.targetlist().len() && can_extend(child, output);
        return plan.children().into_iter().all(is_alike);
    }
    (passes_on(plan) || is::<TableScan>(plan) || plan.is_plain_scan())
        && matches!(expr::without_relabeling(plan.outputs()[output]).tag(), NodeTag::T_Var | NodeTag::T_Const)
}

/// Adds an output. `source` refers to the others from `first` on.
fn extend(plan: Plan, source: Expr, first: usize) {
    let mut outputs = plan.outputs();
    outputs.push(if plan.tag() == NodeTag::T_Append {
        plan.children().into_iter().for_each(|child| extend(child, source, first));
        reference(outputs.len(), source, false)
    } else {
        inlined(source, &outputs, first)
    });
    plan.set_outputs(&outputs);
}

fn leave_out(plan: Plan, output: usize) {
    if plan.tag() == NodeTag::T_Append {
        return plan.children().into_iter().for_each(|child| leave_out(child, output));
    }
    let mut outputs = plan.outputs();
    outputs[output] = expr::null_like(outputs[output]);
    plan.set_outputs(&outputs);
}
