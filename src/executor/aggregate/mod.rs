//! The aggregate node: `GROUP BY`, grouping sets, `DISTINCT`, and aggregates over a whole input.
//!
//! In a parallel plan it returns final rows, each group from one process.

mod footers;
pub mod kernels;
pub mod layout;
mod ordered_set;
mod pass;
mod sets;
mod sorted;
mod tally;

use std::cell::RefCell;
use std::ffi::CStr;
use std::rc::Rc;

use ao_vector::key::KeyKind;
use ao_vector::{Batch, mask};

use self::layout::{Feed, Layout};
use self::pass::Pass;
pub use self::pass::raise_overflow;
use self::sets::Blueprint;
use super::counters::Counter;
use super::expression::RuntimeFilter;
use super::input::Input;
use super::operator::{CustomScan, NodeContext, Operator, Start};
use super::request::Request;
use crate::pg::plan::Expr;
use crate::pg::plan::custom_path::{Capabilities, ChosenPath, Filters, NodePlan};
use crate::pg::plan::explain::Explain;
use crate::pg::plan::grouping::Aggref;
use crate::pg::{self, team};

static GROUPS: Counter = Counter::ByProcess(c"Groups", c"Groups by Process");

pub struct Aggregate {
    input: Box<dyn Input>,
    layout: Layout,
    keys: Vec<Expr>,
    calls: Vec<Aggref>,
    /// For each key, whether PostgreSQL's functions hash it.
    is_foreign: Vec<bool>,
    distinct_feeds: Vec<Feed>,
    /// One member for each grouping set. The scan's summaries reach it too.
    main: Rc<RefCell<Pass>>,
    /// For each grouping set, one member for each of `distinct_feeds`.
    distinct: Pass,
    /// For each member of the passes.
    memory: usize,
    /// A parent's filters on keys, which have been passed on to the input.
    key_filters: Vec<(usize, Rc<dyn RuntimeFilter>)>,
    has_read_input: bool,
}

impl CustomScan for Aggregate {
    const NAME: &'static CStr = c"AoAggregate";
    const COUNTERS: &'static [&'static Counter] = &[&GROUPS];
    type Settings = Layout;

    /// It passes on filters of its keys. As in PostgreSQL, an aggregate without keys runs again for each rescan.
    fn capabilities(layout: &Layout) -> Capabilities {
        Capabilities { filters: Filters::PassesOn, replays: !layout.keys.is_empty(), ..Capabilities::BATCHES }
    }

    /// The path's expressions are the node's columns, and the `HAVING` conditions.
    fn plan(path: ChosenPath<Layout>) -> NodePlan<Layout> {
        let (columns, filter) = (path.expressions[0], path.expressions[1]);
        NodePlan { table: 0, columns, filter, expressions: Vec::new(), settings: path.settings }
    }

    fn begin(mut start: Start<'_>, layout: Layout) -> Self {
        let node = start.state.base();
        let calls: Vec<Aggref> = start.columns.iter().skip(layout.keys.len()).filter_map(Expr::cast).collect();
        calls.iter().copied().for_each(pg::aggregate::check_permissions);
        let distinct_feeds = layout.distinct_feeds();
        let sorts = calls.iter().filter(|&&call| kernels::is_sorted(call)).count();
        let memory = team::hash_memory_limit() / (layout.sets.len() * (1 + distinct_feeds.len() + sorts));
        let blueprint = Blueprint { layout: &layout, calls: &calls, node, memory };

        let main = layout.sets.iter().map(|set| blueprint.main_member(set)).collect();
        let distinct =
            layout.sets.iter().flat_map(|set| distinct_feeds.iter().map(|feed| blueprint.distinct_member(set, feed)));
        let all_keys = blueprint.key_columns(&(0..layout.keys.len()).collect::<Vec<_>>());
        Self {
            input: start.inputs.remove(0),
            keys: start.columns.iter().take(layout.keys.len()).collect(),
            is_foreign: all_keys.iter().map(|key| matches!(key.equality, Some(KeyKind::Foreign(_)))).collect(),
            main: Rc::new(RefCell::new(Pass::new(main, layout.heirs(1)))),
            distinct: Pass::new(distinct.collect(), layout.heirs(distinct_feeds.len())),
            key_filters: Vec::new(),
            has_read_input: false,
            layout,
            calls,
            distinct_feeds,
            memory,
        }
    }
}

impl Aggregate {
    /// This process's part of the work that comes before the first result.
    fn aggregate(&mut self, node: &NodeContext) {
        if !self.main.borrow_mut().begin(&node.team, "main", self.memory) {
            return;
        }
        for set in (0..self.layout.sets.len()).filter(|&set| self.layout.sets[set].is_empty()) {
            // A set with no keys has its one group even if there are no rows.
            self.main.borrow_mut().add(set, &self.layout.main_rows(1, Vec::new(), |_, _| None));
        }
        if self.distinct.begin(&node.team, "distinct", self.memory) {
            self.read_input();
            self.distinct.settle_heirs();
            self.distinct.finish();
        }
        let mut main = self.main.borrow_mut();
        // A process that came too late for the input still counts distinct values, which coarser sets must not inherit.
        main.settle_heirs();
        while let Some((member, groups)) = self.distinct.next() {
            let (set, feed) = (member / self.distinct_feeds.len(), member % self.distinct_feeds.len());
            main.add(set, &self.layout.deduplicated_rows(&self.distinct_feeds[feed], groups));
        }
        main.finish();
    }

    fn read_input(&mut self) {
        if let Some(request) = footers::request(&self.layout, self.main.clone()) {
            self.input.request(request);
        }
        let feeds = &self.layout.feeds;
        // An unfiltered `DISTINCT` argument brings every group with it.
        let needs_rows =
            feeds.iter().any(|feed| feed.distinct.is_empty()) || feeds.iter().all(|feed| feed.filter.is_some());
        while let Some(batch) = self.input.next_batch() {
            for set in (0..self.layout.sets.len()).filter(|&set| self.layout.sources[set].is_none()) {
                pg::check_for_interrupts();
                if needs_rows {
                    self.main.borrow_mut().add(set, &self.layout.plain_rows(set, &batch));
                }
                for (member, feed) in (set * self.distinct_feeds.len()..).zip(&self.distinct_feeds) {
                    let rows = self.layout.distinct_rows(set, feed, &batch);
                    if rows.len > 0 {
                        self.distinct.add(member, &rows);
                    }
                }
            }
        }
    }
}

impl Operator for Aggregate {
    fn next_batch(&mut self, node: &mut NodeContext) -> Option<Batch> {
        if !std::mem::replace(&mut self.has_read_input, true) {
            self.aggregate(node);
        }
        let (set, groups) = self.main.borrow_mut().next()?;
        node.counters.add(&GROUPS, groups.len as u64);
        let mut rows = self.layout.result_rows(set, groups);
        // A group that fails a filter may have lost only some of its rows, and nothing may be computed from it.
        for (key, filter) in &self.key_filters {
            rows = filter.select(&rows.columns[*key]).map(|kept| rows.take(&mask::selection(&kept))).unwrap_or(rows);
        }
        Some(rows)
    }

    fn rescan(&mut self) {
        self.end();
        self.key_filters.clear();
        self.has_read_input = false;
        self.input.rescan();
    }

    fn explain(&self, explain: &Explain, _node: &NodeContext) {
        let is_compared = |key: &usize| self.layout.keys[*key].operator.is_some();
        let names = |set: &[usize]| {
            set.iter().copied().filter(is_compared).map(|key| explain.sql(self.keys[key])).collect::<Vec<_>>()
        };
        match self.layout.sets.as_slice() {
            [set] => explain.list(c"Group Key", names(set)),
            sets => {
                let shown = |set: &Vec<usize>| [b"(", &names(set).join(&b", "[..])[..], b")"].concat();
                explain.list(c"Grouping Sets", sets.iter().map(shown));
                let derived = sets.iter().zip(&self.layout.sources).filter(|(_, source)| source.is_some());
                explain.list(c"From Finer Sets", derived.map(|(set, _)| shown(set)));
            }
        }
        let foreign_keys = self.keys.iter().zip(&self.is_foreign).filter(|(_, is_foreign)| **is_foreign);
        explain.expressions(c"Keys Row by Row", foreign_keys.map(|(&key, _)| key));
        let (known, foreign): (Vec<Aggref>, _) =
            self.calls.iter().partition(|&&call| kernels::kernel_of(call).is_some());
        explain.expressions(c"Aggregates", known.into_iter().map(Aggref::base));
        explain.expressions(c"Aggregates Row by Row", foreign.into_iter().map(Aggref::base));
    }

    fn accept(&mut self, request: Request, _node: &mut NodeContext) -> bool {
        let Request::Filter { column: key, filter } = request else { return false };
        // The process that finishes a group must know whether another has dropped some of its rows.
        if !filter.is_of_join() {
            return false;
        }
        // Other functions may count values as equal that the filter tells apart.
        if self.is_foreign.get(key) != Some(&false) || !self.layout.sets.iter().all(|set| set.contains(&key)) {
            return false;
        }
        let is_taken =
            self.input.request(Request::Filter { column: self.layout.keys[key].column, filter: filter.clone() });
        self.key_filters.extend(is_taken.then_some((key, filter)));
        is_taken
    }

    fn end(&mut self) {
        self.main.borrow_mut().reset();
        self.distinct.reset();
    }
}
