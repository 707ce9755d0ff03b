//! Paths for the aggregate node.

mod shape;

use pgrx::pg_sys::{self, UpperRelationKind};

use self::shape::Shape;
use super::costs::BATCH_DISCOUNT;
use super::yields_batches;
use crate::executor::aggregate::Aggregate;
use crate::executor::node::CustomScan;
use crate::pg::plan::custom_path::NewPath;
use crate::pg::plan::hooks::UpperInputs;
use crate::pg::plan::{Expr, List, Path, Rel, Root, Target, grouping, paths};

/// Setting the node up costs as much as this many tuples. It tells only where the input is tuples, and few.
const SETUP_TUPLES: f64 = 50.0;
/// The share of an operator's price that a column of a tuple costs to put in a batch, or an aggregate without a kernel
/// costs on top of the others.
const ROW_BY_ROW: f64 = 0.4;
/// What making one group costs, and what sending one to another process does, in operators on batches.
const GROUP_OPERATORS: f64 = 8.0;
const EXCHANGE_OPERATORS: f64 = 8.0;
/// PostgreSQL charges nothing for sorting a `DISTINCT` argument, so the true price would lose to that slower plan.
const DISTINCT_OPERATORS: f64 = 4.0;

pub fn add_paths(root: Root, rel: Rel, inputs: &UpperInputs) -> Option<()> {
    let serial_input = inputs.input.cheapest_total_path()?;
    let (shape, target) = match inputs.stage {
        UpperRelationKind::UPPERREL_GROUP_AGG => {
            (Shape::of_grouping(root, rel, inputs.input, inputs.grouping?)?, rel.reltarget())
        }
        UpperRelationKind::UPPERREL_DISTINCT => {
            (Shape::of_distinct(root, serial_input.pathtarget())?, serial_input.pathtarget())
        }
        _ => return None,
    };
    if !shape.layout.keys.is_empty() && !grouping::is_hashing_enabled() {
        return None;
    }
    let keys_of = |set: &Vec<usize>| set.iter().map(|&key| shape.inputs[shape.layout.keys[key].column]).collect();
    let groups_in = |set| grouping::estimate_groups(root, keys_of(set), serial_input.rows);
    let offer = Offer {
        root,
        rel,
        target,
        input_target: grouping::target_of(root, &shape.inputs),
        groups: shape.layout.sets.iter().map(groups_in).sum(),
        rows: rel.pathlist().get(0)?.rows,
        shape: &shape,
    };
    let serial = offer.path(serial_input);
    if yields_batches(serial_input) {
        // Where the input's cost dwarfs the rest, the planner would call it a tie and prefer a sort for its order.
        grouping::retain_paths(rel, |other| {
            let streams = !other.pathkeys().is_empty() && other.startup_cost < serial_input.total_cost;
            streams || other.total_cost < serial.total_cost
        });
    }
    paths::add(rel, serial);

    // The planner has checked that every aggregate has the functions to be merged.
    let can_merge = shape.foreign_calls() == 0 || !(root.hasNonPartialAggs || root.hasNonSerialAggs);
    let partial_input = inputs.input.partial_pathlist().get(0).filter(|_| rel.consider_parallel && can_merge)?;
    // Two paths, since adding either may free it.
    paths::add(rel, grouping::gather(root, rel, offer.path(partial_input), offer.rows));
    paths::add_partial(rel, offer.path(partial_input));
    Some(())
}

struct Offer<'a> {
    root: Root,
    rel: Rel,
    target: Target,
    input_target: Target,
    shape: &'a Shape,
    groups: f64,
    /// The groups that pass `HAVING`.
    rows: f64,
}

impl Offer<'_> {
    fn path(&self, input: Path) -> Path {
        let (layout, prices) = (&self.shape.layout, paths::prices());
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
            let per_row = arguments.per_tuple + self.shape.inputs.len() as f64 * ROW_BY_ROW * prices.operator;
            per_row * source.rows + SETUP_TUPLES * prices.tuple
        };
        let distinct = layout.feeds.iter().filter(|feed| feed.distinct.is_some()).count() as f64;
        let foreign = self.shape.foreign_calls() as f64 * ROW_BY_ROW / BATCH_DISCOUNT;
        let per_set = layout.feeds.len() as f64 + foreign + distinct * DISTINCT_OPERATORS;
        let per_row: f64 = layout.sets.iter().map(|set| set.len() as f64 + per_set).sum();
        let per_group = GROUP_OPERATORS + if is_partial { EXCHANGE_OPERATORS } else { 0.0 };
        let grouping = operator * (per_row * source.rows + per_group * self.groups.min(source.rows));
        let having = paths::evaluation_cost(self.root, self.shape.having);
        let results = having.per_tuple * self.groups + (self.target.cost.per_tuple + prices.tuple) * self.rows;
        let startup_cost =
            source.total_cost + arguments.startup + reading + grouping + having.startup + self.target.cost.startup;

        Aggregate::path(NewPath {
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
            expressions: Vec::<List<Expr>>::from([self.shape.columns(), self.shape.having]),
            settings: layout.clone(),
        })
    }
}
