//! What every vectorized node implements, and how its batches reach a parent of ours or become tuples.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::rc::Rc;

use ao_vector::Batch;
use pgrx::pg_sys;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::expression::{Filter, Mode, Projection, Scope};
use super::input::Input;
use super::output::{Progress, TupleOutput};
use super::portions::Portions;
use super::replay::Replay;
use super::request::{Deferral, Request};
use crate::pg::plan::counters::Counters;
use crate::pg::plan::custom_path::{self, ChosenPath, NewPath, NodePlan, Provider};
use crate::pg::plan::custom_state::{Executable, Launch, Sharing};
use crate::pg::plan::explain::Explain;
use crate::pg::plan::tuples::Slot;
use crate::pg::plan::{Expr, List, Node, Path, PlanState, expr, privileges};
use crate::pg::team::Team;

/// How a kind of node is planned and started.
pub trait CustomScan: Operator + Sized {
    /// What `EXPLAIN` calls the node. It starts with "Ao".
    const NAME: &'static CStr;
    /// What [`Run::counters`] holds, by position. `EXPLAIN ANALYZE` shows the sums over all processes.
    const COUNTERS: &'static [Counter] = &[];
    /// What the planner tells the node, other than expressions.
    type Settings: Serialize + DeserializeOwned;

    fn plan(path: ChosenPath<Self::Settings>) -> NodePlan<Self::Settings>;

    /// Also called for a plain `EXPLAIN`, so it reads no data.
    fn begin(start: Start<'_>, settings: Self::Settings) -> Self;

    fn path(path: NewPath<Self::Settings>) -> Path {
        custom_path::create::<Provided<Self>>(path)
    }

    fn register() {
        custom_path::register::<Provided<Self>>();
    }
}

/// A running node. Dropping it must call nothing in PostgreSQL, since that also happens after an error.
pub trait Operator: 'static {
    /// Rows of [`NodePlan::columns`]. The plan's filter and target list are applied afterwards. A batch may be empty.
    /// After `None` it is not called again before a rescan.
    fn next_batch(&mut self, run: &mut Run) -> Option<Batch>;

    /// Starts again, and forgets requests. The node rescans those of its inputs that it will read again.
    fn rescan(&mut self);

    /// Whether it does most of its work before its first row, so that its rows are worth keeping for a rescan.
    fn repays_replay(&self) -> bool {
        false
    }

    fn explain(&self, _explain: &Explain, _run: &Run) {}

    /// Takes up a parent's request, whose columns are positions in [`NodePlan::columns`], or declines it.
    fn accept(&mut self, _request: Request, _run: &mut Run) -> bool {
        false
    }

    /// Leaves out some of `candidates` from now on, if it can fetch them later.
    fn defer(&mut self, _candidates: &[usize]) -> Option<Deferral> {
        None
    }

    /// Adds a column with each row's `ctid`, if the rows are a table's, and returns its position.
    fn add_row_ids(&mut self) -> Option<usize> {
        None
    }

    /// Whether `next_batch` has applied [`Run::filter`] already.
    fn filters_itself(&self) -> bool {
        false
    }

    /// See [`Executable::shared_bytes`].
    fn shared_bytes(&self) -> usize {
        0
    }

    fn share(&mut self, _event: Sharing) {}

    /// See [`Executable::end`].
    fn end(&mut self) {}
}

/// A line of `EXPLAIN ANALYZE`.
pub enum Counter {
    Total(&'static CStr),
    /// Left out when it is zero.
    Rare(&'static CStr),
    /// With a second line, in a parallel plan, that lists the leader's and each worker's share.
    ByProcess(&'static CStr, &'static CStr),
}

/// Every node counts this after its own.
const EVALUATIONS: Counter = Counter::Rare(c"Row-by-Row Evaluations");

/// What a node is made from.
pub struct Start<'a> {
    pub state: Node<pg_sys::CustomScanState>,
    /// Compiles the plan's expressions.
    pub scope: &'a Scope,
    /// The plan's conditions.
    pub filter: &'a mut Filter,
    /// One for each child path.
    pub inputs: Vec<Input>,
    /// [`NodePlan::columns`].
    pub columns: List<Expr>,
    /// [`NodePlan::expressions`], now in terms of `columns`.
    pub expressions: Vec<List<Expr>>,
    /// For each of `columns`, whether the target list reads it. One that the filter does not read either may be left NULL.
    pub is_projected: Vec<bool>,
}

/// What a node works with.
pub struct Run {
    /// The processes that share this run of a parallel-aware node. Otherwise, this process alone.
    pub team: Team,
    pub counters: Rc<Counters>,
    pub filter: Filter,
    /// Whether the filter may raise errors now.
    pub mode: Mode,
}

struct Provided<T>(PhantomData<T>);

impl<T: CustomScan> Provider for Provided<T> {
    const NAME: &'static CStr = T::NAME;
    type Settings = T::Settings;

    fn plan(path: ChosenPath<T::Settings>) -> NodePlan<T::Settings> {
        T::plan(path)
    }

    fn launch(launch: Launch, settings: T::Settings) -> Box<dyn Executable> {
        Box::new(Driver::new(launch, T::COUNTERS, |start| Box::new(T::begin(start, settings))))
    }
}

/// Runs an operator, and applies its plan's filter and target list.
pub(super) struct Driver {
    operator: Box<dyn Operator>,
    state: Node<pg_sys::CustomScanState>,
    counters: &'static [Counter],
    scope: Scope,
    run: Run,
    projection: Projection,
    portions: Portions,
    /// The operator's column of row identities, once a cursor has asked for a row.
    row_ids: Option<usize>,
    starts_cursor: bool,
    is_done: bool,
    replay: Replay,
    output: TupleOutput,
}

impl Driver {
    fn new(launch: Launch, counters: &'static [Counter], begin: impl FnOnce(Start<'_>) -> Box<dyn Operator>) -> Self {
        let Launch { plan, state } = launch;
        plan.custom_exprs().iter().flat_map(List::iter).for_each(privileges::check_calls);
        let scope = Scope::new(state.base());
        let columns = expr::of_entries(plan.custom_scan_tlist());
        let projection = Projection::new(expr::of_entries(plan.base().targetlist()), &scope);
        let mut filter = Filter::new(plan.base().qual(), &scope).with_outputs(projection.columns());
        let operator = begin(Start {
            state,
            scope: &scope,
            filter: &mut filter,
            inputs: state.custom_ps().iter().map(Input::new).collect(),
            columns,
            expressions: plan.custom_exprs().iter().collect(),
            is_projected: (0..columns.len())
                .map(|column| projection.columns().binary_search(&column).is_ok())
                .collect(),
        });
        let run = Run { team: Team::alone(), counters: Counters::new(counters.len() + 1), filter, mode: Mode::Raise };
        Self {
            operator,
            state,
            counters,
            scope,
            run,
            projection,
            portions: Portions::default(),
            row_ids: None,
            starts_cursor: state.starts_cursor(),
            is_done: false,
            replay: Replay::Off,
            output: TupleOutput::new(plan, state),
        }
    }

    fn state(&self) -> PlanState {
        self.state.base()
    }

    /// The operator's next rows that are left after the filter, as far as `mode` lets that go.
    fn next_filtered(&mut self, mode: Mode) -> Option<Batch> {
        self.run.mode = mode;
        while !self.is_done {
            crate::pg::check_for_interrupts();
            match self.replay.next(|| self.operator.next_batch(&mut self.run)) {
                None => self.is_done = true,
                Some(batch) => {
                    let batch = if self.operator.filters_itself() { batch } else { self.run.filter.apply(batch, mode) };
                    self.state().count_filtered(self.run.filter.take_removed());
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
        self.run.counters.add(self.counters.len(), self.scope.take_evaluations() + of_tuples as u64);
    }

    pub(super) fn accept(&mut self, request: Request) -> bool {
        let sees_filter = self.operator.filters_itself() || self.run.filter.is_empty();
        match request.through(&self.projection, sees_filter) {
            Some(request) if !self.replay.has_started() => {
                // What it then returns depends on the parent.
                self.replay = Replay::Off;
                self.operator.accept(request, &mut self.run)
            }
            _ => false,
        }
    }

    pub(super) fn defer(&mut self, outputs: &[usize]) -> Option<Deferral> {
        let source = |&output: &usize| {
            self.projection
                .sole_source(output)
                .filter(|&source| self.run.filter.columns().all(|column| column != source))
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
            self.row_ids.into_iter().for_each(|column| self.run.filter.add_output(column));
        }
        let batch = self.next_filtered(Mode::Decline);
        self.count_evaluations(0);
        let mut batch = batch?;
        self.output.identify_by(self.row_ids.map(|column| batch.columns[column].clone()));
        let (batch, progress) = if self.run.filter.is_unfinished() {
            (batch, Progress::Unfiltered)
        } else {
            self.projection
                .try_evaluate(&mut batch, Mode::Decline)
                .map_or((batch, Progress::Filtered), |done| (done, Progress::Projected))
        };
        self.count_evaluations(if progress == Progress::Projected { 0 } else { batch.len });
        self.output.start(batch, progress, &self.run.filter, &self.projection);
        Some(())
    }
}

impl Executable for Driver {
    fn next_tuple(&mut self) -> Option<Slot> {
        loop {
            if let Some(slot) = self.output.next_tuple() {
                return Some(slot);
            }
            self.refill_output()?;
        }
    }

    fn rescan(&mut self) {
        self.scope.forget_parameters();
        self.run.filter.forget_runtime_filters();
        (self.portions, self.is_done) = (Portions::default(), false);
        self.output.clear();
        let is_unchanged = !self.state().has_changed_parameters() && !self.state().plan().parallel_aware;
        if !self.replay.rewind(is_unchanged && self.operator.repays_replay()) {
            self.operator.rescan();
            self.run.team.restart();
        }
    }

    fn explain(&self, explain: &Explain) {
        self.operator.explain(explain, &self.run);
        explain.expressions(c"Row by Row", self.scope.interpreted());
        if !explain.is_analyze() {
            return;
        }
        for (index, counter) in self.counters.iter().chain([&EVALUATIONS]).enumerate() {
            let shares = self.run.counters.by_process(index);
            match (counter, shares.iter().sum()) {
                (Counter::Rare(_), 0) => {}
                (Counter::Total(label) | Counter::Rare(label) | Counter::ByProcess(label, _), total) => {
                    explain.number(label, None, total);
                }
            }
            if let (Counter::ByProcess(_, label), 2..) = (counter, shares.len()) {
                explain.list(label, shares.iter().map(|share| share.to_string().into_bytes()));
            }
        }
        if let spilled @ 1.. = self.run.team.spilled_bytes() {
            explain.number(c"Disk Usage", Some(c"kB"), spilled.div_ceil(1024));
        }
    }

    fn team(&mut self) -> &mut Team {
        &mut self.run.team
    }

    fn counters(&self) -> &Rc<Counters> {
        &self.run.counters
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
