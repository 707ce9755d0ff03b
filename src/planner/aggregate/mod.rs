//! Paths for the aggregate node.

mod sets;
mod spec;

use pgrx::pg_sys::{self, UpperRelationKind};

use self::spec::AggregateSpec;
use super::costs::{BATCH_DISCOUNT, relay_saving};
use super::statistics::chosen_values;
use super::yields_batches;
use crate::executor;
use crate::executor::aggregate::Aggregate;
use crate::executor::operator::CustomScan;
use crate::executor::scan::TableScan;
use crate::pg::plan::custom_path::{self, NewPath};
use crate::pg::plan::hooks::UpperInputs;
use crate::pg::plan::{Expr, List, Path, Rel, Root, Target, expr, grouping, paths};

/// Setting the node up costs as much as this many tuples. It tells only where the input is tuples, and few.
const SETUP_TUPLES: f64 = 50.0;
/// The share of an operator's price that a column of a tuple costs to put in a batch, or an aggregate without a kernel
/// costs on top of the others.
const ROW_BY_ROW: f64 = 0.4;
/// What making one group costs, and what sending one to another process does, in operators on batches.
const GROUP_OPERATORS: f64 = 24.0;
const EXCHANGE_OPERATORS: f64 = 4.0;
/// What reading a block's summary costs, as a share of reading and aggregating its values.
const FOOTER_SHARE: f64 = 0.05;
/// The share of `parallel_tuple_cost` that a row costs in the units of batches. That setting comes to about 400 ns in
/// them, and the leader's own rows pass no queue.
const GATHER_SHARE: f64 = 0.15;
/// PostgreSQL charges nothing for sorting an aggregate's rows, so true prices would lose to its slower plan.
const SORT_OPERATORS: f64 = 1.0;
const DISTINCT_OPERATORS: f64 = 4.0;

pub fn add_paths(root: Root, rel: Rel, inputs: &UpperInputs) -> Option<()> {
    let serial_input = inputs.input.cheapest_total_path()?;
    let (mut spec, target) = match inputs.stage {
        UpperRelationKind::UPPERREL_GROUP_AGG => {
            (AggregateSpec::of_grouping(root, rel, inputs.input, inputs.grouping?)?, rel.reltarget())
        }
        UpperRelationKind::UPPERREL_DISTINCT => {
            (AggregateSpec::of_distinct(root, serial_input.pathtarget())?, serial_input.pathtarget())
        }
        _ => return None,
    };
    if (!spec.layout.keys.is_empty() && !grouping::is_hashing_enabled()) || !expr::can_be_explained(spec.columns()) {
        return None;
    }
    let keys_of = |set: &Vec<usize>| set.iter().map(|&key| spec.inputs[spec.layout.keys[key].column]).collect();
    let estimates: Vec<_> =
        spec.layout.sets.iter().map(|set| likely_groups(root, keys_of(set), serial_input.rows)).collect();
    // Only kernels leave a state as it is when they hand it on, and take their rows in any order.
    spec.layout.sources = match spec.foreign_calls() {
        0 => sets::sources(&spec.layout.sets, &estimates, serial_input.rows),
        _ => vec![None; estimates.len()],
    };
    let offer = Offer {
        root,
        rel,
        target,
        input_target: grouping::target_of(root, &spec.inputs),
        groups: estimates.iter().sum(),
        groups_by_set: &estimates,
        rows: rel.pathlist().get(0)?.rows,
        spec: &spec,
    };
    add(rel, offer.path(serial_input), serial_input);

    let partial_input =
        inputs.input.partial_pathlist().get(0).filter(|_| rel.consider_parallel && spec.is_divisible(root))?;
    // PostgreSQL may yet free the partial path, so the Gather gets its own.
    add(rel, offer.gathered(partial_input), partial_input);
    paths::add_partial(rel, offer.path(partial_input));
    Some(())
}

/// Where the input's cost dwarfs the rest, the planner would call it a tie and prefer a sort for its order. So paths
/// that cost more are withdrawn, unless they can return their first groups early.
fn add(rel: Rel, path: Path, input: Path) {
    if yields_batches(input) {
        paths::remove(rel, |other| {
            let streams = !other.pathkeys().is_empty() && other.startup_cost < input.total_cost;
            !streams && other.total_cost >= path.total_cost
        });
    }
    paths::add(rel, path);
}

/// PostgreSQL expects an expression to have as many values as its columns, but one is mostly written to put them in
/// few buckets. The guess is good enough for costs; the paths keep PostgreSQL's row count.
fn likely_groups(root: Root, keys: Vec<Expr>, rows: f64) -> f64 {
    let estimate = |keys: Vec<Expr>| grouping::estimate_groups(root, keys.into_iter().collect(), rows);
    let is_column = |key: &Expr| expr::without_relabeling(*key).tag() == pg_sys::NodeTag::T_Var;
    let (mut columns, computed): (Vec<_>, _) = keys.iter().copied().partition(is_column);
    let mut chosen = 1.0;
    columns.retain(|&column| chosen_values(root, column).map(|values| chosen *= values).is_none());
    (chosen * estimate(columns) * estimate(computed).sqrt()).min(estimate(keys))
}

struct Offer<'a> {
    root: Root,
    rel: Rel,
    target: Target,
    input_target: Target,
    spec: &'a AggregateSpec,
    groups: f64,
    groups_by_set: &'a [f64],
    /// The groups that pass `HAVING`.
    rows: f64,
}

impl Offer<'_> {
    fn gathered(&self, input: Path) -> Path {
        let gather = grouping::gather(self.root, self.rel, self.path(input), self.rows.min(self.groups) * GATHER_SHARE);
        grouping::set_rows(gather, self.rows);
        gather
    }

    /// Whether the footers will answer for all blocks of `source` in which no row is deleted.
    fn needs_footers_only(&self, source: Path) -> bool {
        let is_whole_table = |path: Path| {
            custom_path::name_of(path) == Some(TableScan::NAME) && path.parent().baserestrictinfo().is_empty()
        };
        is_whole_table(source) && self.spec.has_summaries()
    }

    fn path(&self, input: Path) -> Path {
        let (layout, prices) = (&self.spec.layout, paths::prices());
        let child = paths::project(self.root, input.parent(), input, self.input_target);
        let source = child.cast::<pg_sys::ProjectionPath>().map_or(child, |projection| projection.subpath());
        let is_partial = input.parent().partial_pathlist().iter().any(|partial| partial == input);
        let workers = if is_partial { input.parallel_workers } else { 0 };
        let processes = paths::parallel_divisor(workers);
        let operator = prices.operator * BATCH_DISCOUNT;

        let arguments = self.input_target.cost;
        let reading = if yields_batches(source) {
            arguments.per_tuple * BATCH_DISCOUNT * source.rows
        } else {
            let per_row = arguments.per_tuple + self.spec.inputs.len() as f64 * ROW_BY_ROW * prices.operator;
            per_row * source.rows + SETUP_TUPLES * prices.tuple
        };
        let distinct = layout.feeds.iter().filter(|feed| !feed.distinct.is_empty()).count() as f64;
        let foreign = self.spec.foreign_calls() as f64 * ROW_BY_ROW / BATCH_DISCOUNT;
        let sorting = self.spec.sorted_calls() as f64 * SORT_OPERATORS;
        let per_set = layout.feeds.len() as f64 + foreign + sorting + distinct * DISTINCT_OPERATORS;
        let work = |(set, &from): (&Vec<usize>, _)| {
            (set.len() as f64 + per_set) * sets::work(from, self.groups_by_set, source.rows)
        };
        let updates: f64 = layout.sets.iter().zip(&layout.sources).map(work).sum();
        let per_group = GROUP_OPERATORS + if is_partial { EXCHANGE_OPERATORS } else { 0.0 };
        let grouping = operator * (updates + per_group * self.groups.min(source.rows));
        let read_share = if self.needs_footers_only(source) { FOOTER_SHARE } else { 1.0 };
        let having = paths::evaluation_cost(self.root, self.spec.having);
        let results = having.per_tuple * self.groups + (self.target.cost.per_tuple + prices.tuple) * self.rows;
        let startup_cost = (source.total_cost - relay_saving(source) + reading + grouping) * read_share
            + arguments.startup
            + having.startup
            + self.target.cost.startup;

        executor::path::<Aggregate>(NewPath {
            rel: self.rel,
            target: self.target,
            param_info: None,
            pathkeys: List::default(),
            rows: (self.rows / processes).round().max(1.0),
            startup_cost,
            total_cost: startup_cost + results * BATCH_DISCOUNT / processes,
            parallel_aware: is_partial,
            parallel_safe: self.rel.consider_parallel && child.parallel_safe,
            parallel_workers: workers,
            children: vec![child],
            expressions: Vec::<List<Expr>>::from([self.spec.columns(), self.spec.having]),
            settings: layout.clone(),
        })
    }
}
