//! Lets full scans index themselves: those of correlated subqueries, and the inner sides of joins on a range.
//!
//! In a subquery the path keeps the scan's cost, so that the planner still prefers whatever avoids running it for each row.

mod correlation;

use pgrx::pg_sys::{self, NodeTag};

use self::correlation::{Correlation, Outside};
use super::costs::step;
use super::join::in_test_order;
use super::rewrite::infallible;
use crate::executor;
use crate::executor::expression::can_fail;
use crate::executor::lookup::{Lookup, Settings};
use crate::executor::operator::CustomScan;
use crate::executor::sort::order::SortKey;
use crate::pg::plan::custom_path::{self, Filters, NewPath};
use crate::pg::plan::scans::{self, Parameters, Restriction};
use crate::pg::plan::{
    Expr, List, Node, Path, Rel, Root, Target, equalities, expr, grouping, joins, parameters, paths, sorting,
};

/// Sorting a row, and finding the rows for one set of parameters.
const BUILD_STEPS: f64 = 150.0;
const LOOKUP_STEPS: f64 = 2000.0;
/// Testing so many rows takes about as long as a lookup.
const FEW_ROWS: f64 = 100.0;

/// Whether a condition of the relation reads the rows of a level above, or compares its rows with another table's.
pub fn may_help(root: Root, rel: Rel) -> bool {
    let has_choice = |clause: Restriction| {
        let condition = clause.clause();
        condition.tag() == NodeTag::T_ScalarArrayOpExpr
            || equalities::alternatives(condition).len() > 1
            || equalities::of_null_safe(condition).is_some() && can_fail(condition)
    };
    is_correlated(root, rel)
        || scans::movable_clauses(rel).nth(1).is_some()
        || scans::movable_clauses(rel).any(has_choice)
}

fn is_correlated(root: Root, rel: Rel) -> bool {
    let numbers = root.outer_parameters();
    rel.baserestrictinfo().iter().any(|clause| parameters::reads_any(clause.clause(), &numbers))
}

pub fn add_paths(root: Root, rel: Rel, entry: Node<pg_sys::RangeTblEntry>) -> Option<()> {
    // PostgreSQL computes only the rows of a `WITH` query that are asked for, and a later one may raise an error.
    let cte = (entry.rtekind == pg_sys::RTEKind::RTE_CTE).then(|| scans::plain_cte(root, entry)).flatten();
    let is_lazy = cte.is_some_and(|cte| !reads_all(root) && !infallible::rows(cte));
    let is_full_scan = |path: &Path| match path.pathtype {
        NodeTag::T_SeqScan => true,
        NodeTag::T_CteScan => cte.is_some(),
        _ => custom_path::capabilities(*path).is_some_and(|can| can.filters == Filters::Applies),
    };
    // A recheck of a locked row gives that row to only one scan of its table.
    let is_rechecked = !root.rowMarks.is_null() || root.parse().resultRelation != 0;
    let scan = rel.pathlist().iter().filter(is_full_scan).find(|path| path.param_info().is_none() && !is_rechecked)?;
    let mut offered = Vec::new();
    // A partition gets no parameterized lookup: PostgreSQL could not translate its conditions for a partitionwise join.
    let may_join = rel.reloptkind == pg_sys::RelOptKind::RELOPT_BASEREL && !is_lazy;
    for clause in scans::movable_clauses(rel).filter(|_| may_join) {
        let Some(joined) = scans::parameters(root, rel, Some(clause)).filter(|it| !offered.contains(it)) else {
            continue;
        };
        offered.push(joined);
        if let Some(lookup) = over(root, scan, Some(joined), false) {
            paths::remove(rel, |path| path.param_info() == Some(joined) && is_full_scan(&path));
            if has_keys(lookup) && rel.tuples > FEW_ROWS {
                paths::keep(rel, lookup);
            } else {
                paths::add(rel, lookup);
            }
        }
    }
    let lookup = is_correlated(root, rel).then(|| over(root, scan, None, is_lazy))??;
    paths::replace(rel, |path| (path == scan).then_some(lookup));
    Some(())
}

fn reads_all(root: Root) -> bool {
    root.tuple_fraction <= 0.0 || root.parse().hasAggs || !root.sort_pathkeys().is_empty()
}

pub fn is_lookup(path: Path) -> bool {
    custom_path::name_of(path) == Some(Lookup::NAME)
}

fn has_keys(path: Path) -> bool {
    custom_path::expressions_of(path, Lookup::NAME).is_some_and(|lists| lists[..2].iter().any(|keys| !keys.is_empty()))
}

/// The lookups by keys that a nested loop could give the outer rows' values, unless the table is too small to need them.
pub fn for_loops(outer: Rel, inner: Rel) -> Vec<Path> {
    let suits = |&path: &Path| inner.tuples > FEW_ROWS && joins::is_parameterized_by(path, outer) && has_keys(path);
    inner.pathlist().iter().filter(suits).collect()
}

/// A lookup that stands in for the full scan. `joined` has the conditions of a nested loop, if it is the inner side of one.
fn over(root: Root, scan: Path, joined: Option<Parameters>, is_lazy: bool) -> Option<Path> {
    let rel = scan.parent();
    let outside = Outside { table: rel.relid as i32, parameters: root.outer_parameters() };
    let clauses = rel.baserestrictinfo().iter().chain(joined.into_iter().flat_map(|it| it.ppi_clauses().iter()));
    let clauses = in_test_order(root, clauses.filter(|clause| !clause.pseudoconstant).collect());
    let columns = plain_columns(rel, &clauses)?;

    // The children read ahead, so they test only what cannot fail, and may see rows that row security hides.
    let varies = |clause: &Restriction| outside.is_read_by(clause.clause());
    let is_harmless = |clause: &Restriction| {
        scans::is_trusted(*clause, rel) && !can_fail(parameters::as_constants(clause.clause(), &outside.parameters))
    };
    let is_steady = |clause: &Restriction| is_harmless(clause) && !varies(clause);
    let first_test = clauses.iter().find(|clause| !is_steady(clause)).copied();
    let usable = clauses.iter().copied().filter(|clause| varies(clause) && scans::is_trusted(*clause, rel));
    let correlations: Vec<_> = usable.clone().flat_map(|clause| Correlation::all_of(clause, &outside)).collect();
    let is_key = |each: &&Correlation| {
        each.is_equality() && (!can_fail(each.stored) || Some(each.clause) == first_test && !is_lazy)
    };
    let keys: Vec<_> = correlations.iter().filter(is_key).collect();
    let target = grouping::target_of(root, &columns);
    let wanted_order = wanted_order(root, rel, target).filter(|_| !is_lazy);
    // Rows are indexed by alternatives only in the table's order.
    let may_choose = !is_lazy && (keys.is_empty() || wanted_order.is_none());
    let mut choices = usable.filter(|&clause| may_choose && keys.iter().all(|key| key.clause != clause));
    let alternatives = choices.find_map(|clause| Correlation::any_of(clause, &outside)).unwrap_or_default();
    let wanted_order = wanted_order.filter(|_| alternatives.is_empty());
    // In another order, a parent that stops early would have other rows tested.
    let fails_by_row = |clause: &Restriction| {
        !is_harmless(clause) && !correlations.iter().any(|each| each.test == clause.clause() && !can_fail(each.stored))
    };
    let may_sort = !is_lazy && alternatives.is_empty() && (reads_all(root) || !clauses.iter().any(fails_by_row));
    let order = wanted_order.clone().or_else(|| order_for_bounds(root, &correlations, &columns).filter(|_| may_sort));
    let order = order.unwrap_or_default();
    let (bounds, end) =
        order.first().map(|&key| bounds_for(key, columns[key.column], &correlations)).unwrap_or_default();
    let bound_count = bounds.len() + usize::from(end.is_some());
    // A scan finds all but a narrow range, or the first rows of one, as fast. A hash join is faster on keys alone.
    let stops_early = wanted_order.is_some() && root.parse().limitCount().is_some();
    let can_be_hashed = |key: &&Correlation| key.test == key.clause.clause() || !can_fail(key.clause.clause());
    let needs_bounds =
        alternatives.is_empty() && (keys.is_empty() || joined.is_some() && keys.iter().any(can_be_hashed));
    if needs_bounds && bound_count < if stops_early { 1 } else { 2 } {
        return None;
    }

    let child = |test: &dyn Fn(&Restriction) -> bool, joined| {
        scans::narrowed(root, scan, clauses.iter().copied().filter(test).collect(), target, joined)
    };
    let (mut direct, source) = (child(&is_harmless, joined)?, child(&is_steady, None)?);
    let pathkeys = if wanted_order.is_some() { root.sort_pathkeys() } else { List::default() };
    if !pathkeys.is_empty() {
        direct = sorting::sort_path(root, direct.parent(), direct, pathkeys, -1.0);
    }
    let (rows, total_cost) = joined.map_or((scan.rows, scan.total_cost), |joined| per_loop(root, scan, joined));
    let sources = |tests: &[&Correlation]| tests.iter().map(|each| each.test).collect();
    let filter = clauses.iter().filter(|clause| !is_steady(clause)).map(|clause| clause.clause()).collect();
    let is_fallible = |key: &&&Correlation| !is_lazy && Some(key.clause) == first_test && !is_harmless(&key.clause);
    let fallible_keys = keys.iter().take_while(is_fallible).count();
    let (alternatives, bounds) = (Vec::from_iter(&alternatives), [&bounds[..], end.as_slice()].concat());
    Some(executor::path::<Lookup>(NewPath {
        rel,
        target: rel.reltarget(),
        param_info: joined,
        pathkeys,
        rows,
        startup_cost: if pathkeys.is_empty() { scan.startup_cost.min(total_cost) } else { total_cost },
        total_cost,
        parallel_aware: false,
        parallel_safe: scan.parallel_safe && clauses.iter().all(|it| sorting::is_parallel_safe(root, it.clause())),
        parallel_workers: 0,
        children: vec![direct, source],
        expressions: vec![sources(&keys), sources(&alternatives), sources(&bounds), filter],
        settings: Settings { is_lazy, order, has_end: end.is_some(), fallible_keys },
    }))
}

/// The table's columns that the target and the conditions read, if the node can stand in for a scan with those.
fn plain_columns(rel: Rel, clauses: &[Restriction]) -> Option<Vec<Expr>> {
    let sources = clauses.iter().map(|clause| clause.clause()).chain(rel.reltarget().exprs().iter());
    let columns = scans::columns_of(rel, sources.clone());
    let is_odd =
        |source| expr::is_volatile(source) || expr::any(source, |part| part.tag() == NodeTag::T_PlaceHolderVar);
    let is_plain = columns.iter().all(|var| var.varattno > 0)
        && rel.reltarget().exprs().iter().all(|column| column.tag() == NodeTag::T_Var)
        && !sources.into_iter().any(is_odd);
    let columns: Vec<Expr> = columns.into_iter().map(Node::base).collect();
    (is_plain && expr::can_be_explained(List::from_iter(columns.clone()))).then_some(columns)
}

/// The bounds of the column that rows are first sorted by, and that of an interval's end if the column is its start.
fn bounds_for(key: SortKey, column: Expr, all: &[Correlation]) -> (Vec<&Correlation>, Option<&Correlation>) {
    let [ascending, descending] = sorting::default_operators(expr::type_of(column));
    let is_bound = |each: &&Correlation| each.bounded_column().is_some_and(|bounded| expr::equal(bounded, column));
    let bounds: Vec<_> =
        all.iter().filter(is_bound).filter(|_| [ascending, descending].contains(&key.operator)).collect();
    let is_start = key.operator == ascending && bounds.iter().any(|bound| bound.is_lower_bound() == Some(false));
    (bounds, all.iter().find(|each| is_start && !is_bound(each) && each.bounds_end()))
}

/// The rows and the cost of one of a nested loop's runs. A point is taken to lie in about one range.
fn per_loop(root: Root, scan: Path, joined: Parameters) -> (f64, f64) {
    let loops = scans::loop_count(root, joined);
    let rows = joins::round_rows(joined.ppi_rows.min(scan.rows / loops));
    let indexed = (scan.total_cost + scan.rows * BUILD_STEPS * step()) / loops + (LOOKUP_STEPS + rows) * step();
    (rows, indexed.min(scan.total_cost))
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

/// The index's order: by a column that is bounded, from above if possible, unless the query takes the first rows as they come.
fn order_for_bounds(root: Root, correlations: &[Correlation], columns: &[Expr]) -> Option<Vec<SortKey>> {
    let upper_bounds = correlations.iter().filter(|each| each.is_lower_bound() == Some(false));
    let bounded = upper_bounds.chain(correlations).find_map(Correlation::bounded_column)?;
    let column = columns.iter().position(|&column| expr::equal(column, bounded))?;
    let operator = sorting::default_operators(expr::type_of(bounded))[0];
    let keeps_any_rows = root.parse().limitCount().is_some() && root.parse().sortClause().is_empty();
    (!keeps_any_rows).then(|| vec![SortKey { column, operator, nulls_first: false, equality: None }])
}
