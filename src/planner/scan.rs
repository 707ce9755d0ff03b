//! Paths for the vectorized scan.

use ao_vector::Kind;
use pgrx::pg_sys::{self, NodeTag};

use super::costs::{BATCH_DISCOUNT, head_start, step};
use super::{fetches, statistics};
use crate::executor;
use crate::executor::expression;
use crate::executor::scan::{Settings, TableScan};
use crate::pg::plan::custom_path::NewPath;
use crate::pg::plan::scans::{self, Parameters, Restriction};
use crate::pg::plan::{Expr, List, Node, Path, Rel, Root, expr, hooks, paths};
use crate::pg::storage::relation::Relation;
use crate::storage;

const STARTUP_STEPS: f64 = 2000.0;
/// Reading footers and the first blocks, which an index lookup is spared. A small table's are short.
const OPENING_STEPS: f64 = 30_000.0;
const OPENING_STEPS_PER_ROW: f64 = 10.0;
const ROW_STEPS: f64 = 0.1;
/// A tail row is taken apart on its own.
const TAIL_ROW_STEPS: f64 = 30.0;
const NUMBER_STEPS: f64 = 1.0;
const STRING_STEPS: f64 = 6.0;
/// A string from a dictionary is tested by its code.
const CODE_STEPS: f64 = 0.5;
/// Handing a row to PostgreSQL for a condition that has no kernel.
const INTERPRETER_STEPS: f64 = 50.0;
/// The share of a column's decoding that is spent on its blocks, however few rows are picked from them.
const BLOCK_SHARE: f64 = 0.2;
const BLOCK_ROWS: f64 = ao_format::ROW_ALIGNMENT as f64;
/// What judging a block by its summary costs, as a share of reading it.
const JUDGING_SHARE: f64 = 0.01;
/// For fewer rows than this, a closer look at the conditions costs more than it can save.
const FEW_ROWS: f64 = 4.0 * BLOCK_ROWS;
/// Seq Scan has read this many rows by the time that the node is planned and set up.
const SETUP_ROWS: f64 = 64.0;

type Var = Node<pg_sys::Var>;

/// Whether the query takes the table's first few rows as they come.
pub fn is_glimpse(root: Root, rel: Rel) -> bool {
    (0.0..SETUP_ROWS).contains(&root.limit_tuples)
        && root.sort_pathkeys().is_empty()
        && rel.baserestrictinfo().is_empty()
        && !scans::has_joins(root)
}

/// Puts the vectorized scan in the place of Seq Scan, where it can do all that is asked of that.
pub fn add_paths(root: Root, rel: Rel, table: Relation) {
    // Setting up a scan for each of many tiny partitions costs more than Seq Scan takes for their rows.
    if rel.reloptkind != pg_sys::RelOptKind::RELOPT_BASEREL && rel.tuples < SETUP_ROWS {
        return;
    }
    let conditions = expr::bare_clauses(rel.baserestrictinfo(), false);
    let returned = scans::columns_of(rel, rel.reltarget().exprs().iter());
    let is_supported = |var: &Var| var.varattno > 0 || [scans::ROW_ID, scans::TABLE_ID].contains(&var.varattno);
    if !scans::columns_of(rel, conditions.iter()).iter().chain(&returned).all(is_supported)
        || conditions.iter().any(|condition| condition.tag() == NodeTag::T_CurrentOfExpr)
        || !scans::are_full_scans_enabled()
        || may_scroll(root)
        || fetches::is_lookup(root, rel)
    {
        return;
    }
    let offer = Offer { root, rel, returned, tail_rows: storage::estimate(table).tail_rows as f64 };
    let lateral = scans::parameters(root, rel, None);
    let run_cost = offer.run_cost(lateral);
    paths::remove(rel, |path| path.pathtype == NodeTag::T_SeqScan);
    paths::add(rel, offer.path(lateral, run_cost, 0));
    if let (true, None, workers @ 1..) = (rel.consider_parallel, lateral, scans::parallel_workers(rel)) {
        paths::add_partial(rel, offer.path(None, run_cost, workers));
    }

    // Where no hash join is possible, a nested loop's conditions are best tested here, on batches and on summaries.
    let mut offered = Vec::new();
    for parameters in scans::movable_clauses(rel).filter_map(|clause| scans::parameters(root, rel, Some(clause))) {
        let is_hashable = |clause: Restriction| clause.hashjoinoperator != pg_sys::Oid::INVALID;
        if !offered.contains(&parameters) && !parameters.ppi_clauses().iter().any(is_hashable) {
            offered.push(parameters);
            paths::add(rel, offer.path(Some(parameters), offer.run_cost(Some(parameters)), 0));
        }
    }
}

/// A cursor over nothing but a Seq Scan can move backwards.
fn may_scroll(root: Root) -> bool {
    let passes_rows_on = |level: Root| {
        let query = level.parse();
        !query.hasAggs
            && query.groupClause().is_empty()
            && query.distinctClause().is_empty()
            && level.sort_pathkeys().is_empty()
    };
    hooks::may_be_cursor(root) && !scans::has_joins(root) && root.levels().all(passes_rows_on)
}

/// PostgreSQL prices an `EXISTS` that it could hash as if it ran for each row, and chooses only once the plan is made.
/// Beside that price, all orders of the joins above would look alike.
fn with_hashed_subplans(condition: Expr) -> Expr {
    if !expr::has_subplan(condition) {
        return condition;
    }
    expr::replace(condition, |part| {
        let mut alternatives = part.cast::<pg_sys::AlternativeSubPlan>()?.subplans().iter();
        alternatives.find(|subplan| subplan.useHashTable).map(Node::base)
    })
}

struct Offer {
    root: Root,
    rel: Rel,
    returned: Vec<Var>,
    tail_rows: f64,
}

impl Offer {
    fn rows(&self, parameters: Option<Parameters>) -> f64 {
        parameters.map_or(self.rel.rows, |parameters| parameters.ppi_rows)
    }

    fn path(&self, parameters: Option<Parameters>, run_cost: f64, workers: i32) -> Path {
        let (rel, processes) = (self.rel, paths::parallel_divisor(workers));
        // Without an index every plan pays it, and it would only blur the differences between them.
        let opening = if rel.indexlist().is_empty() { 0.0 } else { rel.tuples * OPENING_STEPS_PER_ROW };
        let steps = STARTUP_STEPS + opening.min(OPENING_STEPS);
        let startup_cost = steps * step() + rel.baserestrictcost.startup + rel.reltarget().cost.startup;
        // The partitions of a table share one start, which none of them can be charged for.
        let is_whole_table = rel.reloptkind == pg_sys::RelOptKind::RELOPT_BASEREL;
        let alone = if is_whole_table { run_cost.min(head_start()) } else { 0.0 };
        executor::path::<TableScan>(NewPath {
            rel,
            target: rel.reltarget(),
            param_info: parameters,
            pathkeys: List::default(),
            rows: (self.rows(parameters) / processes).round().max(1.0),
            startup_cost,
            total_cost: startup_cost + alone + (run_cost - alone) / processes,
            parallel_aware: workers > 0,
            parallel_safe: rel.consider_parallel,
            parallel_workers: workers,
            children: Vec::new(),
            expressions: Vec::new(),
            settings: Settings {
                hides_rows: !rel.baserestrictinfo().is_empty() && self.root.qual_security_level > 0
                    || self.root.may_be_behind_barrier(),
                untrusted: Vec::new(),
            },
        })
    }

    fn run_cost(&self, parameters: Option<Parameters>) -> f64 {
        let joined = parameters.into_iter().flat_map(|parameters| parameters.ppi_clauses().iter());
        let clauses: List<_> = self.rel.baserestrictinfo().iter().chain(joined).collect();
        let conditions = expr::bare_clauses(clauses, false);
        let tested = scans::columns_of(self.rel, conditions.iter());
        let late = self.returned.iter().filter(|var| tested.iter().all(|other| other.varattno != var.varattno));
        let steps_of =
            |var: &Var| if expr::value_type(var.base()).kind() == Kind::Bytes { STRING_STEPS } else { NUMBER_STEPS };

        let rows = self.rows(parameters);
        let read = self.rows_read(clauses).max(rows);
        let is_coded = |var: &Var| read >= FEW_ROWS && statistics::has_few_values(self.root, var.base());
        let to_test =
            |var: &Var| if steps_of(var) > NUMBER_STEPS && is_coded(var) { CODE_STEPS } else { steps_of(var) };
        let steps = read * (ROW_STEPS + tested.iter().map(to_test).sum::<f64>())
            + (rows + BLOCK_SHARE * (read.min(rows * BLOCK_ROWS) - rows)) * late.map(steps_of).sum::<f64>()
            + self.tail_rows * TAIL_ROW_STEPS;
        steps * step()
            + self.testing_cost(conditions, read)
            + rows * self.rel.reltarget().cost.per_tuple * BATCH_DISCOUNT
    }

    /// Conditions that have no kernel mostly come last, when the others have removed their share of the rows.
    fn testing_cost(&self, conditions: List<Expr>, rows: f64) -> f64 {
        let is_interpreted = |condition: &Expr| {
            expr::has_subplan(*condition) || (rows >= FEW_ROWS && !expression::has_kernels(*condition))
        };
        let (interpreted, vectorized): (Vec<_>, Vec<_>) = conditions.iter().partition(is_interpreted);
        let (interpreted, vectorized) = (List::from_iter(interpreted), List::from_iter(vectorized));
        let per_row = |conditions| paths::evaluation_cost(self.root, conditions).per_tuple;
        let on_batches = rows * per_row(vectorized) * BATCH_DISCOUNT;
        if interpreted.is_empty() {
            return on_batches;
        }
        let left = rows.min(self.rel.tuples * scans::selectivity(self.root, self.rel, vectorized));
        let hashed = paths::evaluation_cost(self.root, interpreted.iter().map(with_hashed_subplans).collect());
        let interpreting = (left * per_row(interpreted)).min(hashed.startup + left * hashed.per_tuple);
        on_batches + interpreting + left * INTERPRETER_STEPS * step()
    }

    /// The rows of the blocks that cannot be skipped: by a column whose values follow the order of the rows, few.
    fn rows_read(&self, clauses: List<Restriction>) -> f64 {
        let Self { root, rel, .. } = *self;
        if rel.tuples < FEW_ROWS {
            return rel.tuples;
        }
        let is_on_clustered_column = |condition: &Expr| {
            let operands = expr::as_call(*condition).map(|(_, _, operands)| operands).unwrap_or_default();
            let [column] = scans::columns_of(rel, operands.iter())[..] else { return false };
            operands.iter().any(|operand| expr::without_relabeling(operand) == column.base())
                && statistics::is_clustered(root, column.base())
        };
        let share = scans::selectivity(
            root,
            rel,
            expr::bare_clauses(clauses, false).iter().filter(is_on_clustered_column).collect(),
        );
        rel.tuples.min(rel.tuples * (share + JUDGING_SHARE) + BLOCK_ROWS)
    }
}
