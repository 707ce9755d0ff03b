//! Runs an operator, and hands its batches to a parent of ours or turns them into tuples.

use std::any::Any;
use std::rc::Rc;

use ao_vector::Batch;
use pgrx::pg_sys;

use super::counters::{EVALUATIONS, NodeCounters};
use super::expression::{Filter, Mode, Projection, Scope};
use super::input::Input;
use super::operator::{CustomScan, NodeContext, Operator, Start};
use super::output::{Progress, TupleOutput};
use super::portions::Portions;
use super::replay::Replay;
use super::request::{Deferral, Request};
use crate::pg::allocator::Recycling;
use crate::pg::plan::counters::Counters;
use crate::pg::plan::custom_path::{Capabilities, Filters};
use crate::pg::plan::custom_state::{Executable, Launch, Sharing};
use crate::pg::plan::explain::Explain;
use crate::pg::plan::tuples::Slot;
use crate::pg::plan::{List, Node, PlanState, expr, privileges};
use crate::pg::team::Team;

/// It applies the plan's filter and target list to the operator's rows.
pub(super) struct Driver {
    operator: Box<dyn Operator>,
    state: Node<pg_sys::CustomScanState>,
    capabilities: Capabilities,
    scope: Scope,
    node: NodeContext,
    projection: Projection,
    portions: Portions,
    /// The operator's column of row identities, once a cursor has asked for a row.
    row_ids: Option<usize>,
    starts_cursor: bool,
    is_done: bool,
    replay: Replay,
    output: TupleOutput,
    _recycling: Recycling,
}

impl Driver {
    pub(super) fn new<T: CustomScan>(
        launch: Launch,
        settings: T::Settings,
        scope: Scope,
        inputs: Vec<Box<dyn Input>>,
    ) -> Self {
        let capabilities = T::capabilities(&settings);
        let Launch { plan, state } = launch;
        plan.custom_exprs().iter().flat_map(List::iter).for_each(privileges::check_calls);
        let columns = expr::of_entries(plan.custom_scan_tlist());
        let projection = Projection::new(expr::of_entries(plan.base().targetlist()), &scope);
        let mut filter = Filter::new(plan.base().qual(), &scope).with_outputs(projection.columns());
        let start = Start {
            state,
            scope: &scope,
            filter: &mut filter,
            inputs,
            columns,
            expressions: plan.custom_exprs().iter().collect(),
            is_projected: (0..columns.len())
                .map(|column| projection.columns().binary_search(&column).is_ok())
                .collect(),
        };
        let operator = Box::new(T::begin(start, settings));
        let node =
            NodeContext { team: Team::alone(), counters: NodeCounters::new(T::COUNTERS), filter, mode: Mode::Raise };
        Self {
            operator,
            state,
            capabilities,
            scope,
            node,
            projection,
            portions: Portions::default(),
            row_ids: None,
            starts_cursor: state.starts_cursor(),
            is_done: false,
            replay: Replay::Off,
            output: TupleOutput::new(plan, state),
            _recycling: Recycling::start(),
        }
    }

    fn state(&self) -> PlanState {
        self.state.base()
    }

    pub(super) fn operator<T: Operator>(&self) -> Option<&T> {
        (&*self.operator as &dyn Any).downcast_ref()
    }

    fn filters_itself(&self) -> bool {
        self.capabilities.filters == Filters::Applies
    }

    /// The operator's next rows that are left after the filter, as far as `mode` lets that go.
    fn next_filtered(&mut self, mode: Mode) -> Option<Batch> {
        self.node.mode = mode;
        while !self.is_done {
            crate::pg::check_for_interrupts();
            match self.replay.next(|| self.operator.next_batch(&mut self.node)) {
                None => self.is_done = true,
                Some(batch) => {
                    let batch = if self.filters_itself() { batch } else { self.node.filter.apply(batch, mode) };
                    self.state().count_filtered(self.node.filter.take_removed());
                    if batch.len > 0 {
                        return Some(batch);
                    }
                }
            }
        }
        // A plan may have a node for each of thousands of partitions.
        self.scope.forget_entries();
        None
    }

    pub(super) fn next_batch(&mut self) -> Option<Batch> {
        if self.portions.is_empty()
            && let Some(filtered) = self.next_filtered(Mode::Raise)
        {
            self.portions.start(filtered);
        }
        let batch = self.portions.next(|rows| self.projection.try_evaluate(rows, Mode::Raise));
        self.count_evaluations(0);
        batch
    }

    fn count_evaluations(&self, of_tuples: usize) {
        self.node.counters.add(&EVALUATIONS, self.scope.take_evaluations() + of_tuples as u64);
    }

    pub(super) fn accept(&mut self, request: Request) -> bool {
        let sees_filter = self.filters_itself() || self.node.filter.is_empty();
        match request.through(&self.projection, sees_filter) {
            Some(request) if !self.replay.has_started() => {
                // What it then returns depends on the parent.
                self.replay = Replay::Off;
                self.operator.accept(request, &mut self.node)
            }
            _ => false,
        }
    }

    pub(super) fn defer(&mut self, outputs: &[usize]) -> Option<Deferral> {
        let source = |&output: &usize| {
            self.projection
                .sole_source(output)
                .filter(|&source| self.node.filter.columns().all(|column| column != source))
        };
        let outputs: Vec<_> = outputs.iter().filter_map(|output| Some((source(output)?, *output))).collect();
        let mut deferral = self.operator.defer(&outputs.iter().map(|&(source, _)| source).collect::<Vec<_>>())?;
        for column in &mut deferral.columns {
            *column = outputs.iter().find(|(source, _)| source == column)?.1;
        }
        Some(deferral)
    }

    #[inline(never)]
    fn refill_output(&mut self) -> Option<()> {
        self.output.clear();
        if std::mem::take(&mut self.starts_cursor) {
            self.row_ids = self.operator.add_row_ids();
            self.row_ids.into_iter().for_each(|column| self.node.filter.add_output(column));
        }
        let batch = self.next_filtered(Mode::Decline);
        self.count_evaluations(0);
        let mut batch = batch?;
        self.output.identify_by(self.row_ids.map(|column| batch.columns[column].clone()));
        let (batch, progress) = if self.node.filter.is_unfinished() {
            (batch, Progress::Unfiltered)
        } else {
            self.projection
                .try_evaluate(&mut batch, Mode::Decline)
                .map_or((batch, Progress::Filtered), |done| (done, Progress::Projected))
        };
        self.count_evaluations(if progress == Progress::Projected { 0 } else { batch.len });
        self.output.start(batch, progress, &self.node.filter, &self.projection);
        Some(())
    }
}

impl Executable for Driver {
    fn next_tuple(&mut self) -> Option<Slot> {
        loop {
            if let Some(slot) = self.output.next_tuple() {
                return Some(slot);
            }
            if let Some(child) = self.operator.tuple_source() {
                return child.next_tuple();
            }
            self.refill_output()?;
        }
    }

    fn rescan(&mut self) {
        self.scope.forget_parameters();
        self.node.filter.forget_runtime_filters();
        (self.portions, self.is_done) = (Portions::default(), false);
        self.output.clear();
        let is_unchanged = !self.state().has_changed_parameters() && !self.state().plan().parallel_aware;
        if !self.replay.rewind(is_unchanged && self.capabilities.replays) {
            self.operator.rescan();
            self.node.team.restart();
        }
    }

    fn explain(&self, explain: &Explain) {
        self.operator.explain(explain, &self.node);
        explain.expressions(c"Row by Row", self.scope.interpreted());
        if !explain.is_analyze() {
            return;
        }
        self.node.counters.explain(explain);
        if let spilled @ 1.. = self.node.team.spilled_bytes() {
            explain.number(c"Disk Usage", Some(c"kB"), spilled.div_ceil(1024));
        }
    }

    fn team(&mut self) -> &mut Team {
        &mut self.node.team
    }

    fn counters(&self) -> &Rc<Counters> {
        &self.node.counters.counts
    }

    fn shared_bytes(&self) -> usize {
        self.operator.shared_bytes()
    }

    fn share(&mut self, event: Sharing) {
        self.operator.share(event);
    }

    fn end(&mut self) {
        self.operator.end();
    }
}
