//! The rows of any child plan, as batches.

use ao_vector::{BATCH_BYTES, BATCH_ROWS, Batch};
use pgrx::pg_sys;

use super::cte::{self, Cte};
use super::driver::Driver;
use super::expression::{BatchSource, Filter, Mode, Projection, Scope};
use super::input::Input;
use super::portions::Portions;
use super::request::{Deferral, Request};
use crate::pg::plan::custom_state::with_node;
use crate::pg::plan::tuples::TupleReader;
use crate::pg::plan::{Node, PlanState, expr, state};

/// A parent may want only a few rows, so batches of tuples start this small.
const FIRST_TUPLES: usize = 2;

pub(super) fn open(state: PlanState) -> Box<dyn Input> {
    Box::new(Child::new(state))
}

/// For the expressions of a node, whose subqueries are read as children are.
pub(super) fn scope(state: PlanState) -> Scope {
    Scope::new(state, |subquery| open(subquery))
}

struct Child {
    state: PlanState,
    source: Source,
    is_done: bool,
}

enum Source {
    Vectorized,
    Append(Node<pg_sys::AppendState>, Vec<Child>),
    /// A Subquery Scan, a CTE Scan or a Result, whose work is done here.
    Relay(Box<Relay>),
    /// What a CTE Scan reads.
    Cte(cte::Reader),
    Tuples {
        reader: TupleReader,
        rows: usize,
        most: usize,
    },
}

struct Relay {
    child: Child,
    scope: Scope,
    filter: Filter,
    projection: Projection,
    portions: Portions,
}

impl BatchSource for Child {
    fn next_batch(&mut self) -> Option<Batch> {
        self.catch_up();
        if self.is_done {
            return None;
        }
        let state = self.state;
        if let Source::Relay(relay) = &self.source
            && matches!(&relay.child.source, Source::Cte(reader) if !reader.claim_batches())
        {
            self.source = Source::tuples(state);
        }
        let batch = if let Source::Tuples { reader, rows, most } = &mut self.source {
            let batch;
            (batch, self.is_done) = reader.read(*rows, BATCH_BYTES);
            *rows = (*most).min(*rows * 4);
            Some(batch).filter(|batch| batch.len > 0)
        } else if matches!(&self.source, Source::Cte(reader) if reader.is_behind()) {
            // EXPLAIN ANALYZE has counted these rows.
            self.source.next_batch(state)
        } else {
            state.instrumented(|| self.source.next_batch(state), |batch| batch.as_ref().map_or(0, |batch| batch.len))
        };
        self.is_done |= batch.is_none();
        batch
    }

    fn rescan(&mut self) {
        self.state.rescan();
        self.restart();
    }
}

impl Input for Child {
    fn has_changed_parameters(&self) -> bool {
        self.state.has_changed_parameters()
    }

    fn catch_up(&mut self) {
        if self.state.catch_up() {
            self.restart();
        }
    }

    fn read_singly(&mut self) {
        self.source = Source::Tuples { reader: TupleReader::new(self.state), rows: 1, most: 1 };
    }

    fn request(&mut self, request: Request) -> bool {
        self.catch_up();
        match &mut self.source {
            Source::Vectorized => with_node(self.state, |driver: &mut Driver| driver.accept(request)) == Some(true),
            Source::Append(_, children) => {
                children.iter_mut().fold(false, |any, child| child.request(request.clone()) | any)
            }
            Source::Relay(relay) => request
                .through(&relay.projection, relay.filter.is_empty())
                .is_some_and(|request| relay.child.request(request)),
            Source::Cte(_) | Source::Tuples { .. } => false,
        }
    }

    fn defer(&mut self, columns: &[usize]) -> Option<Deferral> {
        let is_direct = matches!(self.source, Source::Vectorized);
        with_node(self.state, |driver: &mut Driver| is_direct.then(|| driver.defer(columns))?)?
    }
}

impl Child {
    fn new(state: PlanState) -> Self {
        state::check_stack_depth();
        let source = Source::without_tuples(state).unwrap_or_else(|| Source::tuples(state));
        Self { state, source, is_done: false }
    }

    /// Follows a rescan, which PostgreSQL itself passes on to the plans below.
    fn restart(&mut self) {
        self.is_done = false;
        match &mut self.source {
            Source::Vectorized => {}
            Source::Append(_, children) => children.iter_mut().for_each(Self::restart),
            Source::Relay(relay) => {
                relay.scope.forget_parameters();
                relay.portions = Portions::default();
                relay.child.restart();
            }
            Source::Cte(reader) => reader.rewind(),
            Source::Tuples { rows, most, .. } => *rows = FIRST_TUPLES.min(*most),
        }
    }

    fn is_tuples(&self) -> bool {
        matches!(self.source, Source::Tuples { .. })
    }
}

impl Source {
    fn tuples(state: PlanState) -> Self {
        Self::Tuples { reader: TupleReader::new(state), rows: FIRST_TUPLES, most: BATCH_ROWS }
    }

    fn without_tuples(state: PlanState) -> Option<Self> {
        if let Some(reader) = with_node(state, |driver: &mut Driver| driver.operator().map(Cte::reader)).flatten() {
            return Some(Self::Cte(reader));
        }
        if let Some(append) = state.cast::<pg_sys::AppendState>() {
            let children: Vec<_> = append.children()?.into_iter().map(Child::new).collect();
            return (!children.iter().all(Child::is_tuples)).then_some(Self::Append(append, children));
        }
        let is_ours = with_node(state, |_: &mut Driver| ()).is_some();
        let child = state.relayed_plan();
        if !is_ours && child.is_none() {
            return None;
        }
        let (outputs, conditions) = (expr::of_entries(state.plan().targetlist()), state.plan().qual());
        let mut exprs = outputs.iter().chain(conditions.iter());
        // Volatile functions must be called in the order of rows, not of columns; and a batch has no whole-row value.
        if exprs.any(|part| expr::is_volatile(part) || expr::vars(part).iter().any(|var| var.varattno <= 0)) {
            return None;
        }
        let Some(child) = child else { return Some(Self::Vectorized) };
        // Only an `AoCte` serves several readers.
        let is_shared = state.cast::<pg_sys::CteScanState>().is_some();
        let is_cte = with_node(child, |driver: &mut Driver| driver.operator::<Cte>().is_some()) == Some(true);
        let child = (is_cte || !is_shared).then(|| Child::new(child)).filter(|child| !child.is_tuples())?;
        let scope = scope(state);
        let (filter, projection) = (Filter::new(conditions, &scope), Projection::new(outputs, &scope));
        Some(Self::Relay(Box::new(Relay { child, scope, filter, projection, portions: Portions::default() })))
    }

    fn next_batch(&mut self, state: PlanState) -> Option<Batch> {
        match self {
            Self::Vectorized => with_node(state, Driver::next_batch)?,
            Self::Append(append, children) => {
                let mut current = append.current_child()?;
                loop {
                    match children[current].next_batch() {
                        None => current = append.next_child()?,
                        batch => return batch,
                    }
                }
            }
            Self::Relay(relay) => {
                if state.cast::<pg_sys::ResultState>().is_some_and(|result| !result.is_open()) {
                    return None;
                }
                while relay.portions.is_empty() {
                    relay.portions.start(relay.filter.apply(relay.child.next_batch()?, Mode::Raise));
                    state.count_filtered(relay.filter.take_removed());
                }
                relay.portions.next(|rows| relay.projection.try_evaluate(rows, Mode::Raise))
            }
            Self::Cte(reader) => reader.next_batch(),
            Self::Tuples { .. } => unreachable!("PostgreSQL runs this node"),
        }
    }
}
