//! Offers the vectorized nodes to PostgreSQL's planner.

mod aggregate;
mod costs;
mod fetches;
mod join;
mod rewrite;
mod scan;
mod sort;
mod top_n;

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, pg_sys};

use crate::pg::plan::hooks::{self, Hooks, JoinInputs, Statement, UpperInputs};
use crate::pg::plan::query::Query;
use crate::pg::plan::{List, Node, Path, Rel, Root, custom_path, expr, paths, scans};
use crate::pg::relation::Relation;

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
    hooks::install(Hooks {
        statement: plan_statement,
        base_paths: add_base_paths,
        join_paths: add_join_paths,
        upper_paths: add_upper_paths,
    });
}

fn plan_statement(query: Query, planner: &dyn Fn(Query) -> Statement) -> Statement {
    if ENABLE_VECTORIZATION.get() { rewrite::plan(query, planner) } else { planner(query) }
}

fn add_base_paths(root: Root, rel: Rel, entry: Node<pg_sys::RangeTblEntry>) {
    if entry.rtekind != pg_sys::RTEKind::RTE_RELATION || entry.inh {
        return;
    }
    Relation::with(entry.relid, |table| {
        if !table.is_ao() {
            return;
        }
        scans::project_used_columns(rel);
        fetches::reprice(root, rel);
        if ENABLE_VECTORIZATION.get() && !scan::is_glimpse(root, rel) {
            hooks::mark_statement(root);
            if entry.tablesample.is_null() && !paths::is_empty(rel) {
                scan::add_paths(root, rel, table);
            }
        }
    });
}

fn add_join_paths(root: Root, rel: Rel, inputs: &JoinInputs) {
    if hooks::is_statement_marked(root) {
        join::add_paths(root, rel, inputs);
    }
}

fn add_upper_paths(root: Root, rel: Rel, inputs: &UpperInputs) {
    if !hooks::is_statement_marked(root) {
        return;
    }
    aggregate::add_paths(root, rel, inputs);
    sort::add_paths(root, rel, inputs);
    top_n::add_paths(root, rel, inputs);
}

/// The cheapest of some paths of `rel` that yields batches.
fn cheapest_batches(rel: Rel, paths: List<Path>) -> Option<Path> {
    paths.iter().find(|path| is_unsorted_input(rel, *path) && yields_batches(*path))
}

/// PostgreSQL offers a path that is sorted already to the next relation too, which may have freed it.
fn is_unsorted_input(rel: Rel, path: Path) -> bool {
    path.parent == rel.raw() && path.pathkeys.is_null() && path.param_info.is_null()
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
    } else {
        custom_path::name_of(path).is_some_and(|name| name.to_bytes().starts_with(b"Ao"))
    }
}
