//! Offers the vectorized nodes to PostgreSQL's planner.

mod aggregate;
mod costs;
mod cte;
mod demand;
mod documents;
mod fetches;
mod join;
mod lookup;
mod memo;
mod rewrite;
mod scan;
mod sort;
mod statistics;
mod top_n;
mod top_per_group;
mod unnest;
mod window;
mod write;

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, pg_sys};

use crate::pg::plan::builtins;
use crate::pg::plan::custom_path::NewPath;
use crate::pg::plan::hooks::{self, Hooks, JoinInputs, Statement, UpperInputs};
use crate::pg::plan::query::{self, Query};
use crate::pg::plan::{
    Expr, List, Node, Path, Rel, Root, custom_path, expr, grouping, paths, scans, supplied_statistics,
};
use crate::pg::storage::relation::Relation;

static ENABLE_VECTORIZATION: GucSetting<bool> = GucSetting::<bool>::new(true);

pub fn install_hooks() {
    GucRegistry::define_bool_guc(
        c"ao.enable_vectorization",
        c"Lets the planner use vectorized nodes in statements that read append-optimized tables.",
        c"When off, such statements run on PostgreSQL's own plan nodes.",
        &ENABLE_VECTORIZATION,
        GucContext::Userset,
        GucFlags::EXPLAIN,
    );
    costs::define_settings();
    supplied_statistics::install(statistics::unanalyzed::supply);
    hooks::install(Hooks {
        statement: plan_statement,
        base_paths: add_base_paths,
        needs_no_merges: join::merges::are_needless,
        join_paths: add_join_paths,
        upper_paths: add_upper_paths,
        final_paths: finish_paths,
        starting: write::add_to_run,
        started: crate::executor::write::connect,
    });
}

pub fn is_vectorization_enabled() -> bool {
    ENABLE_VECTORIZATION.get()
}

fn plan_statement(query: Query, planner: &dyn Fn(Query) -> Statement) -> Statement {
    if !ENABLE_VECTORIZATION.get() {
        return planner(query);
    }
    write::plan(query, planner, &|query, planner| {
        let statement = rewrite::plan(query, planner);
        if hooks::is_plan_vectorized(statement) {
            documents::request_paths(statement);
        }
        statement
    })
}

fn add_base_paths(root: Root, rel: Rel, entry: Node<pg_sys::RangeTblEntry>) {
    statistics::overlap::forget();
    if hooks::is_vectorized(root) && needs_tuples(root) {
        hooks::stop_vectorizing(root);
    }
    if entry.rtekind == pg_sys::RTEKind::RTE_RELATION && !entry.inh {
        add_table_paths(root, rel, entry);
    } else if entry.rtekind == pg_sys::RTEKind::RTE_CTE && hooks::is_vectorized(root) {
        memo::reprice_cte_scan(root, rel);
    }
    if ENABLE_VECTORIZATION.get() && lookup::may_help(root, rel) && !needs_tuples(root) {
        // A subquery is planned before the tables of the levels above it, and one table of a join before another.
        if !hooks::is_vectorized(root) && root.levels().any(|level| query::reads_ao_table(level.parse())) {
            hooks::start_vectorizing(root);
        }
        if hooks::is_vectorized(root) {
            lookup::add_paths(root, rel, entry);
        }
    }
}

fn add_table_paths(root: Root, rel: Rel, entry: Node<pg_sys::RangeTblEntry>) {
    Relation::with(entry.relid, |table| {
        if !table.is_ao() {
            return;
        }
        scans::project_used_columns(rel);
        statistics::repeats::correct_rows(root, rel);
        statistics::patterns::correct_rows(root, rel, table);
        fetches::reprice(root, rel);
        if ENABLE_VECTORIZATION.get() && !scan::is_glimpse(root, rel) && !needs_tuples(root) {
            hooks::start_vectorizing(root);
            if entry.tablesample.is_null() && !paths::is_empty(rel) {
                scan::add_paths(root, rel, table);
            }
        }
    });
}

/// Whether the statement could tell batches from tuples: by the order and number of a subquery's volatile calls, or by
/// how a heap table's value is stored, which a batch does not keep.
fn needs_tuples(root: Root) -> bool {
    let shows_storage = |part: Expr| {
        let function = part.cast::<pg_sys::FuncExpr>().and_then(|call| builtins::function(call.funcid));
        function.is_some_and(|function| function.entry.shows_storage)
    };
    let levels = root.levels().chain(root.glob().subroots().iter());
    root.has_volatile_subplan()
        || levels.flat_map(|level| level.parse().expressions()).any(|source| expr::any(source, shows_storage))
}

fn add_join_paths(root: Root, rel: Rel, inputs: &JoinInputs) {
    if hooks::is_vectorized(root) {
        join::add_paths(root, rel, inputs);
        unnest::add_join_paths(root, rel, inputs);
    }
}

fn add_upper_paths(root: Root, rel: Rel, inputs: &UpperInputs) {
    if !has_named_columns(root, inputs) {
        return;
    }
    unnest::replace_project_sets(root, inputs.input);
    aggregate::add_paths(root, rel, inputs);
    sort::add_paths(root, rel, inputs);
    top_n::add_paths(root, rel, inputs);
    window::add_paths(root, rel, inputs);
}

fn finish_paths(root: Root, rel: Rel) {
    unnest::replace_project_sets(root, rel);
    memo::replace_paths(root, rel);
    cte::replace_paths(root, rel);
}

/// Whether a node of ours can tell the level's results by their expressions. See [`has_named_columns`].
fn has_plain_results(root: Root) -> bool {
    root.parse().set_operation().is_none() && root.parse().groupingSets().is_empty()
}

/// The path of a node that returns the rows of `input` in the leader, at no further cost.
fn above<S>(rel: Rel, input: Path, settings: S) -> NewPath<S> {
    NewPath {
        rel,
        target: input.pathtarget(),
        param_info: None,
        pathkeys: input.pathkeys(),
        rows: input.rows,
        startup_cost: input.startup_cost,
        total_cost: input.total_cost,
        parallel_aware: false,
        parallel_safe: false,
        parallel_workers: 0,
        children: vec![input],
        expressions: Vec::new(),
        settings,
    }
}

/// Whether each of the input's columns can be told by its expression, which is how the finished plan finds them. A set
/// operation's columns belong to no table. Grouping sets may make one of two equal expressions NULL, or a constant.
fn has_named_columns(root: Root, inputs: &UpperInputs) -> bool {
    let query = root.parse();
    let keys = query.groupClause().iter().map(|clause| grouping::clause_expression(clause, root.processed_tlist()));
    let is_ambiguous = |key: Expr| {
        let outputs = expr::of_entries(root.processed_tlist());
        key.tag() == pg_sys::NodeTag::T_Const || outputs.iter().filter(|&other| expr::equal(key, other)).count() > 1
    };
    let is_above_sets = !query.groupingSets().is_empty() && inputs.grouping.is_none();
    query.set_operation().is_none() && !(is_above_sets && keys.into_iter().any(is_ambiguous))
}

/// The cheapest of these paths that yields batches and needs no parameter.
fn cheapest_batches(paths: List<Path>) -> Option<Path> {
    paths.iter().find(|path| path.param_info().is_none() && yields_batches(*path))
}

/// Whether a node of ours can return the path's rows as they are. The finished plan finds its columns by their
/// expressions, and two equal volatile ones differ in value.
fn passes_rows_through(input: Path) -> bool {
    let columns = input.pathtarget().exprs();
    !columns.iter().any(expr::is_volatile) && expr::can_be_explained(columns)
}

/// Whether a parent of ours would get the path's rows as batches, without tuples being formed.
pub fn yields_batches(path: Path) -> bool {
    if let Some(projection) = path.cast::<pg_sys::ProjectionPath>() {
        yields_batches(projection.subpath())
    } else if let Some(subquery) = path.cast::<pg_sys::SubqueryScanPath>() {
        yields_batches(subquery.subpath())
    } else if let Some(append) = path.cast::<pg_sys::AppendPath>() {
        append.subpaths().iter().any(yields_batches)
    } else if path.pathtype == pg_sys::NodeTag::T_CteScan {
        true
    } else {
        custom_path::capabilities(path).is_some_and(|can| can.yields_batches)
    }
}
