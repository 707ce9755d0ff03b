//! The window node: all window functions of a query that share an order.
//!
//! Its input is sorted. It spools as many rows as frames reach, and computes the calls a page of rows at a time.

mod arguments;
mod calls;
mod edges;
pub mod layout;
mod places;
mod ranking;
mod stepping;
mod totals;

use std::ffi::CStr;
use std::rc::Rc;

use ao_vector::Batch;

use self::calls::RunningCall;
use self::edges::Edges;
pub use self::edges::hazards;
use self::layout::Layout;
use self::places::{Marker, Places, Rows};
use self::totals::Totals;
pub use self::totals::group_memory;
use super::counters::Counter;
use super::expression::Mode;
use super::input::Input;
use super::operator::{CustomScan, NodeContext, Operator, Start};
use super::sort::order::RowOrder;
use super::spool::{Page, Spool};
use crate::pg::plan::custom_path::{Capabilities, ChosenPath, NodePlan};
use crate::pg::plan::explain::Explain;
use crate::pg::plan::{Expr, privileges, sorting};

static SORTS: Counter = Counter::Rare(c"Sorts after Hashing");

pub struct Window {
    input: Box<dyn Input>,
    layout: Layout,
    columns: Vec<Expr>,
    totals: Option<Totals>,
    /// Known once it has started: whether `totals` has the results.
    uses_totals: Option<bool>,
    spool: Spool,
    marker: Marker,
    edges: Edges,
    calls: Vec<RunningCall>,
    /// The current page, and how many of its rows have been returned.
    page: Option<(Rc<Page>, usize)>,
}

impl CustomScan for Window {
    const NAME: &'static CStr = c"AoWindow";
    const COUNTERS: &'static [&'static Counter] = &[&SORTS];
    type Settings = Layout;

    fn capabilities(layout: &Layout) -> Capabilities {
        Capabilities { replays: layout.is_hashed, ..Capabilities::BATCHES }
    }

    /// The path's expressions are the calls, the conditions, the offsets of `RANGE` frames, and each call's arguments.
    fn plan(mut path: ChosenPath<Layout>) -> NodePlan<Layout> {
        let (calls, filter) = (path.expressions.remove(0), path.expressions.remove(0));
        let plan = path.with_input_columns();
        NodePlan { columns: plan.columns.iter().chain(calls.iter()).collect(), filter, ..plan }
    }

    fn begin(mut start: Start<'_>, layout: Layout) -> Self {
        layout.calls.iter().for_each(|call| privileges::check_function(call.oid));
        let columns: Vec<_> = start.columns.iter().collect();
        let calls = layout.calls.iter().zip(&start.expressions[1..]);
        let calls = calls.map(|(&call, &arguments)| RunningCall::new(call, arguments, start.scope, start.state.base()));
        let calls: Vec<_> = calls.collect();
        Self {
            input: start.inputs.remove(0),
            totals: layout.is_hashed.then(|| Totals::new(&layout, &columns, &calls)),
            uses_totals: None,
            spool: Spool::new(sorting::work_memory()),
            marker: Marker::new(
                RowOrder::new(&layout.keys, &columns),
                &layout.windows,
                edges::hazards(&layout, start.expressions[0]),
            ),
            edges: Edges::new(&layout, &columns, start.expressions[0]),
            page: None,
            calls,
            columns,
            layout,
        }
    }
}

impl Window {
    fn next_sorted(&mut self, node: &NodeContext) -> Option<Batch> {
        let mut input = || match &mut self.totals {
            Some(totals) => totals.sorted.next(&node.team),
            None => self.input.next_batch(),
        };
        let mut rows = Rows { spool: &mut self.spool, marker: &mut self.marker, input: &mut input };
        if self.page.as_ref().is_none_or(|(page, done)| *done == page.rows.len) {
            let position = self.page.as_ref().map_or(0, |(page, _)| page.end());
            let oldest = self.calls.iter().filter_map(RunningCall::oldest).chain(self.edges.oldest());
            node.team.count_spill(rows.spool.forget_before(oldest.fold(position, i64::min)));
            let Some(page) = rows.page(position) else {
                node.team.count_spill(rows.spool.forget_before(position));
                return None;
            };
            let places: Vec<_> =
                (0..self.layout.windows.len()).map(|window| Places::new(page.clone(), window)).collect();
            self.edges.advance(&places, &mut rows);
            self.calls.iter_mut().for_each(|each| each.start_page(&places[each.call.window], &self.edges));
            self.page = Some((page, 0));
        }
        let (page, done) = self.page.as_mut()?;
        let is_all_wanted = self.layout.is_read_whole || node.mode == Mode::Raise;
        let ends = self.calls.iter_mut().map(|call| call.compute(*done, &mut rows, is_all_wanted));
        let end = ends.fold(page.rows.len, usize::min);
        let returned = std::mem::replace(done, end)..end;
        let inputs = page.rows.columns[..self.columns.len() - self.calls.len()].iter();
        let results = self.calls.iter().map(|call| call.results(returned.clone()));
        let columns = inputs.map(|column| column.slice(returned.clone())).chain(results).collect();
        Some(Batch { len: returned.len(), columns })
    }
}

impl Operator for Window {
    fn next_batch(&mut self, node: &mut NodeContext) -> Option<Batch> {
        let Some(totals) = &mut self.totals else { return self.next_sorted(node) };
        let load = || {
            let has_results = totals.load(&mut *self.input, &mut self.calls, &node.team);
            node.counters.add(&SORTS, u64::from(!has_results));
            has_results
        };
        if *self.uses_totals.get_or_insert_with(load) { totals.next(&node.team) } else { self.next_sorted(node) }
    }

    fn rescan(&mut self) {
        self.end();
        self.input.rescan();
    }

    fn explain(&self, explain: &Explain, _node: &NodeContext) {
        if self.layout.is_hashed {
            explain.expressions(c"Hash Key", self.layout.keys.iter().map(|key| self.columns[key.column]));
        }
        explain.expressions(c"Functions", self.columns[self.columns.len() - self.calls.len()..].iter().copied());
    }

    fn end(&mut self) {
        self.totals.iter_mut().for_each(Totals::clear);
        self.calls.iter_mut().for_each(RunningCall::clear);
        self.spool.clear();
        self.marker.clear();
        self.edges.clear();
        (self.uses_totals, self.page) = (None, None);
    }
}
