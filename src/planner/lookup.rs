//! Lets the full scans of correlated subqueries index themselves.
//!
//! The path keeps the scan's cost, so that the planner still prefers whatever avoids running the subquery for each row.

use pgrx::pg_sys::{self, NodeTag};

use super::join::in_test_order;
use crate::executor;
use crate::executor::expression::can_fail;
use crate::executor::lookup::{Lookup, Settings};
use crate::executor::sort::order::SortKey;
use crate::pg::keys;
use crate::pg::plan::custom_path::{self, Filters, NewPath};
use crate::pg::plan::scans::{self, Restriction};
use crate::pg::plan::{
    Expr, List, Node, Path, Rel, Root, Target, builtins, expr, grouping, joins, parameters, paths, sorting,
};

/// Whether a condition of the relation reads the rows of a level above.
pub fn is_correlated(root: Root, rel: Rel) -> bool {
    let numbers = root.outer_parameters();
    rel.baserestrictinfo().iter().any(|clause| parameters::reads_any(clause.clause(), &numbers))
}

pub fn replace_full_scan(root: Root, rel: Rel, entry: Node<pg_sys::RangeTblEntry>) {
    let is_full_scan = |path: Path| match path.pathtype {
        NodeTag::T_SeqScan => true,
        NodeTag::T_CteScan => scans::is_plain_cte(root, entry),
        _ => custom_path::capabilities(path).is_some_and(|can| can.filters == Filters::Applies),
    };
    // A recheck of a locked row gives that row to only one scan of its table.
    if root.rowMarks.is_null() && root.parse().resultRelation == 0 {
        paths::replace(rel, |path| (path.param_info().is_none() && is_full_scan(path)).then(|| over(root, path))?);
    }
}

/// A condition that compares an expression of the row with one of the parameters.
#[derive(Clone, Copy)]
struct Correlation {
    clause: Restriction,
    operator: Node<pg_sys::OpExpr>,
    stored: Expr,
}

impl Correlation {
    fn of(clause: Restriction, numbers: &[i32]) -> Option<Self> {
        let source = clause.clause();
        let operator = source.cast::<pg_sys::OpExpr>().filter(|_| source.tag() == NodeTag::T_OpExpr)?;
        let [left, right] = operator.args().exactly().filter(|_| !expr::has_subplan(source))?;
        let (stored, sought) = if expr::vars(left).is_empty() { (right, left) } else { (left, right) };
        let is_split = !expr::vars(stored).is_empty()
            && expr::vars(sought).is_empty()
            && !parameters::reads_any(stored, numbers)
            && joins::is_strict(operator.opno);
        is_split.then_some(Self { clause, operator, stored })
    }

    fn is_equality(&self) -> bool {
        joins::is_hashable(self.operator) && keys::has_common_key(self.operator.opno)
    }

    /// The column, if this bounds one in the order of its type and its collation.
    fn bounded_column(&self) -> Option<Expr> {
        let column = expr::without_relabeling(self.stored).cast::<pg_sys::Var>()?.base();
        let is_bound = !builtins::comparison(self.operator.opno, self.operator.inputcollid)?.relation.is_equality();
        let is_own_order = self.operator.inputcollid == expr::collation_of(column)
            && (self.stored == column || expr::type_of(self.stored) == pg_sys::TEXTOID)
            && sorting::default_operators(expr::type_of(column))[0] != pg_sys::Oid::INVALID;
        (is_bound && is_own_order).then_some(column)
    }
}

fn over(root: Root, scan: Path) -> Option<Path> {
    let (rel, numbers) = (scan.parent(), root.outer_parameters());
    let clauses = in_test_order(root, rel.baserestrictinfo().iter().filter(|clause| !clause.pseudoconstant).collect());
    let conditions = clauses.iter().map(|clause| clause.clause());
    let columns = scans::columns_of(rel, conditions.clone().chain(rel.reltarget().exprs().iter()));
    let columns: Vec<Expr> = columns.into_iter().map(Node::base).collect();
    let is_plain = rel.reltarget().exprs().iter().all(|column| column.tag() == NodeTag::T_Var)
        && columns.iter().all(|column| column.cast::<pg_sys::Var>().is_some_and(|var| var.varattno > 0));
    if !is_plain
        || conditions.clone().any(expr::is_volatile)
        || !expr::can_be_explained(List::from_iter(columns.clone()))
    {
        return None;
    }

    // The children read ahead, so they test only what cannot fail, and may see rows that row security hides.
    let varies = |clause: &Restriction| parameters::reads_any(clause.clause(), &numbers);
    let is_harmless = |clause: &Restriction| {
        scans::is_trusted(*clause, rel) && !can_fail(parameters::as_constants(clause.clause(), &numbers))
    };
    let is_steady = |clause: &Restriction| is_harmless(clause) && !varies(clause);
    let first_test = clauses.iter().find(|clause| !is_steady(clause)).copied();
    let correlations = clauses.iter().filter(|clause| varies(clause) && scans::is_trusted(**clause, rel));
    let correlations: Vec<_> = correlations.filter_map(|&clause| Correlation::of(clause, &numbers)).collect();
    let is_key =
        |each: &&Correlation| each.is_equality() && (!can_fail(each.stored) || Some(each.clause) == first_test);
    let equalities: Vec<_> = correlations.iter().filter(is_key).collect();

    let target = grouping::target_of(root, &columns);
    let wanted_order = wanted_order(root, rel, target);
    let order = wanted_order.clone().or_else(|| order_for_bounds(root, &correlations, &columns)).unwrap_or_default();
    let bounded = order
        .first()
        .filter(|key| sorting::default_operators(expr::type_of(columns[key.column])).contains(&key.operator));
    let is_bound = |each: &&Correlation| {
        each.bounded_column().zip(bounded).is_some_and(|(column, key)| expr::equal(column, columns[key.column]))
    };
    let bounds: Vec<_> = correlations.iter().filter(is_bound).collect();
    // Without a key, only a narrow range or the first rows of one are found sooner than by a scan.
    let stops_early = wanted_order.is_some() && root.parse().limitCount().is_some();
    if equalities.is_empty() && bounds.len() < if stops_early { 1 } else { 2 } {
        return None;
    }

    let child = |test: &dyn Fn(&Restriction) -> bool| {
        scans::narrowed(root, scan, clauses.iter().copied().filter(test).collect(), target)
    };
    let (mut direct, source) = (child(&is_harmless)?, child(&is_steady)?);
    let pathkeys = if wanted_order.is_some() { root.sort_pathkeys() } else { List::default() };
    if !pathkeys.is_empty() {
        direct = sorting::sort_path(root, direct.parent(), direct, pathkeys, -1.0);
    }
    let sources = |tests: &[&Correlation]| tests.iter().map(|each| each.clause.clause()).collect();
    let filter = clauses.iter().filter(|clause| !is_steady(clause)).map(|clause| clause.clause()).collect();
    let first_key_can_fail =
        equalities.first().is_some_and(|key| Some(key.clause) == first_test && !is_harmless(&key.clause));
    Some(executor::path::<Lookup>(NewPath {
        rel,
        target: rel.reltarget(),
        param_info: None,
        pathkeys,
        rows: scan.rows,
        startup_cost: if pathkeys.is_empty() { scan.startup_cost } else { scan.total_cost },
        total_cost: scan.total_cost,
        parallel_aware: false,
        parallel_safe: false,
        parallel_workers: 0,
        children: vec![direct, source],
        expressions: vec![sources(&equalities), sources(&bounds), filter],
        settings: Settings { order, first_key_can_fail },
    }))
}

/// The query's `ORDER BY`, if it sorts the rows of this one table by some of its columns.
fn wanted_order(root: Root, rel: Rel, columns: Target) -> Option<Vec<SortKey>> {
    let query = root.parse();
    let sorts_rows = rel.reloptkind == pg_sys::RelOptKind::RELOPT_BASEREL
        && !scans::has_joins(root)
        && !root.sort_pathkeys().is_empty()
        && root.sort_pathkeys().raw() == root.query_pathkeys
        && !query.hasAggs;
    let key = |clause| {
        let value = grouping::clause_expression(clause, root.processed_tlist());
        Some(SortKey::new(columns.exprs().iter().position(|column| expr::equal(column, value))?, clause))
    };
    sorts_rows.then(|| query.sortClause().iter().map(key).collect())?
}

/// By the first column that is bounded, unless the query takes the first rows as they come.
fn order_for_bounds(root: Root, correlations: &[Correlation], columns: &[Expr]) -> Option<Vec<SortKey>> {
    let bounded = correlations.iter().find_map(Correlation::bounded_column)?;
    let column = columns.iter().position(|&column| expr::equal(column, bounded))?;
    let operator = sorting::default_operators(expr::type_of(bounded))[0];
    let keeps_any_rows = root.parse().limitCount().is_some() && root.parse().sortClause().is_empty();
    (!keeps_any_rows).then(|| vec![SortKey { column, operator, nulls_first: false, equality: None }])
}
