//! Keeps the rows of a materialized `WITH` query as batches, for the nodes of ours that read it.
//!
//! It is the top of that query's plan. PostgreSQL's CTE Scans pull tuples from it like from any plan, so both kinds of
//! reader get the rows of one run.

use std::cell::RefCell;
use std::ffi::CStr;
use std::rc::Rc;

use ao_vector::Batch;

use super::input::Input;
use super::operator::{CustomScan, NodeContext, Operator, Start};
use super::spool::Spool;
use crate::pg::plan::custom_path::{ChosenPath, NodePlan};
use crate::pg::plan::{PlanState, sorting};

/// The first reader decides how the query runs: one of PostgreSQL's must not make it run ahead.
#[derive(Clone, Copy, PartialEq)]
enum Delivery {
    Tuples,
    Batches,
}

struct Store {
    input: Box<dyn Input>,
    delivery: Option<Delivery>,
    rows: Spool,
}

impl Store {
    fn is_in(&mut self, delivery: Delivery) -> bool {
        *self.delivery.get_or_insert(delivery) == delivery
    }
}

/// A position in the rows.
pub(super) struct Reader {
    store: Rc<RefCell<Store>>,
    position: i64,
}

impl Reader {
    /// False if the query already runs by tuples, which only a CTE Scan can then read.
    pub(super) fn claim_batches(&self) -> bool {
        self.store.borrow_mut().is_in(Delivery::Batches)
    }

    /// Whether another reader has been further.
    pub(super) fn is_behind(&self) -> bool {
        self.position < self.store.borrow().rows.end()
    }

    pub(super) fn next_batch(&mut self) -> Option<Batch> {
        let is_first = !self.is_behind();
        let Store { input, rows, .. } = &mut *self.store.borrow_mut();
        if is_first {
            rows.push(input.next_batch()?);
        }
        let page = rows.page(self.position)?;
        self.position = page.end();
        Some(page.rows.clone())
    }

    pub(super) fn rewind(&mut self) {
        self.position = 0;
    }
}

pub struct Cte {
    child: PlanState,
    /// For PostgreSQL's readers, which share one store of tuples.
    own: Reader,
}

impl Cte {
    pub(super) fn reader(&self) -> Reader {
        Reader { store: self.own.store.clone(), position: 0 }
    }
}

impl CustomScan for Cte {
    const NAME: &'static CStr = c"AoCte";
    type Settings = ();

    fn plan(chosen: ChosenPath<()>) -> NodePlan<()> {
        chosen.with_input_columns()
    }

    fn begin(mut start: Start<'_>, (): ()) -> Self {
        let state = start.state.base();
        // New parameters, and a recheck, make PostgreSQL's readers start the plan again behind our readers' backs.
        let runs_once = state.plan().extParam.is_null() && !state.may_be_rechecked();
        let (input, rows) = (start.inputs.remove(0), Spool::new(sorting::work_memory()));
        let store = Store { input, delivery: (!runs_once).then_some(Delivery::Tuples), rows };
        let child = start.state.custom_ps().get(0).expect("a WITH query has a plan");
        Self { child, own: Reader { store: Rc::new(store.into()), position: 0 } }
    }
}

impl Operator for Cte {
    fn next_batch(&mut self, _node: &mut NodeContext) -> Option<Batch> {
        self.own.next_batch()
    }

    fn tuple_source(&mut self) -> Option<PlanState> {
        self.own.store.borrow_mut().is_in(Delivery::Tuples).then_some(self.child)
    }

    fn rescan(&mut self) {
        self.own.rewind();
        if self.own.store.borrow().delivery == Some(Delivery::Tuples) {
            self.child.rescan();
        }
    }

    fn end(&mut self) {
        self.own.store.borrow_mut().rows.clear();
    }
}
