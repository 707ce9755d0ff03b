//! A scan under a correlated subquery or a nested loop that indexes itself once it has been run often enough.
//!
//! Its first child scans with the parameters' conditions, and serves the first runs. Its second scans without them, and
//! is read into an [`Index`] for about as long as the first has taken. So no estimate is needed, and the cost stays
//! within a small factor of the better way's. The index only proposes rows: the plan's filter tests each of them.

mod alternatives;
mod conditions;
mod growing_rows;
mod index;
mod sorted_rows;

use std::ffi::CStr;
use std::time::{Duration, Instant};

use ao_vector::functions::Comparison;
use ao_vector::{Batch, Vector, mask};
use pgrx::pg_sys::{self, Oid};
use serde::{Deserialize, Serialize};

use self::alternatives::{MOST_SEARCHES, Merge};
use self::conditions::{Key, Test, mix, narrowed};
use self::growing_rows::{GrowingRows, Position};
use self::index::Index;
use self::sorted_rows::{Limit, Limits, Search, SortedRows};
use super::counters::Counter;
use super::expression::Mode;
use super::input::Input;
use super::operator::{CustomScan, NodeContext, Operator, Start};
use super::portions::Portions;
use super::sort::order::SortKey;
use crate::pg::aggregate::placeholder;
use crate::pg::plan::custom_path::{ChosenPath, NodePlan};
use crate::pg::plan::explain::Explain;
use crate::pg::plan::{Expr, List, environment, expr};
use crate::pg::team;
use crate::pg::widening::Widening;

/// Building starts after this many runs.
const FREE_RUNS: u32 = 3;
/// The more runs there have been, the more are likely to come. After so many, building gets as long as they have taken.
const EVEN_RUNS: u32 = 16;
/// A growing index gives each of its parts this fraction of the memory.
const PARTS_IN_MEMORY: usize = 8;

static SCANS: Counter = Counter::Total(c"Scans");
static LOOKUPS: Counter = Counter::Total(c"Lookups");

/// The expressions beside it are the equalities that a row must all meet, those of which it must meet one, the bounds, and
/// the conditions that the rows of either child must meet.
#[derive(Serialize, Deserialize)]
pub struct Settings {
    /// For rows that may raise an error when they are computed. A run gets the rows that are in the index, and then reads
    /// on, one row at a time, for just as far as its parent asks.
    pub is_lazy: bool,
    /// How the rows of one key are sorted. Bounds are of the first of these columns.
    pub order: Vec<SortKey>,
    /// Whether the last bound is of another value instead: the end of an interval that starts at that column.
    pub has_end: bool,
    /// So many first equalities stand for a condition that can fail. PostgreSQL must have had to test it for every row
    /// before we do.
    pub fallible_keys: usize,
}

enum Phase {
    NotStarted,
    Scanning,
    LookingUp(Search),
    Merging(Merge),
    Recalling(Position),
    /// With the hash that is sought.
    ReadingOn(i64),
}

pub struct Lookup {
    direct: Box<dyn Input>,
    source: Box<dyn Input>,
    is_lazy: bool,
    keys: Vec<Key>,
    alternatives: Vec<Key>,
    /// The alternatives that a row is kept for, each together with the keys. A last column then numbers the rows.
    indexed: Vec<usize>,
    bounds: Vec<(Test, Comparison)>,
    has_end: bool,
    fallible_keys: usize,
    /// The time zone under which the keys were computed.
    zone: usize,
    rows: Index,
    growing: GrowingRows,
    effort: Effort,
    phase: Phase,
}

/// What starts anew when the second child's rows change.
#[derive(Default)]
struct Effort {
    runs: u32,
    scanning: Duration,
    building: Duration,
    has_scanned_all: bool,
    portions: Portions,
    rows_read: i64,
}

impl CustomScan for Lookup {
    const NAME: &'static CStr = c"AoLookup";
    const COUNTERS: &'static [&'static Counter] = &[&SCANS, &LOOKUPS];
    type Settings = Settings;

    fn plan(path: ChosenPath<Settings>) -> NodePlan<Settings> {
        let [keys, alternatives, bounds, filter] = path.expressions[..] else {
            unreachable!("a lookup has four lists")
        };
        let source = path.children.get(1).expect("a lookup has two children");
        let columns = expr::of_entries(source.targetlist());
        NodePlan { table: 0, columns, filter, expressions: vec![keys, alternatives, bounds], settings: path.settings }
    }

    fn begin(mut start: Start<'_>, Settings { is_lazy, mut order, has_end, fallible_keys }: Settings) -> Self {
        let tests = |sources: List<Expr>| sources.iter().map(|source| Test::new(source, start.scope));
        let [keys, alternatives] = [0, 1].map(|list| Vec::from_iter(tests(start.expressions[list]).map(Key::new)));
        let bounds = tests(start.expressions[2]).map(|bound| (bound.comparison(), bound)).map(|(how, it)| (it, how));
        let is_first_alike = |&at: &usize| !alternatives[..at].iter().any(|it| it.is_stored_like(&alternatives[at]));
        let indexed: Vec<_> = (0..alternatives.len()).filter(is_first_alike).collect();
        let number = indexed.first().map(|_| placeholder(pg_sys::INT8OID, Oid::INVALID));
        order.extend(number.map(|_| SortKey::ascending_integers(start.columns.len())));
        let memory = team::hash_memory_limit() / if is_lazy { PARTS_IN_MEMORY } else { 1 };
        let rows = SortedRows::new(&order, start.columns.iter().chain(number), memory);
        let has_keys = !(keys.is_empty() && alternatives.is_empty());
        if is_lazy {
            start.inputs.iter_mut().for_each(|input| input.read_singly());
        }
        Self {
            bounds: bounds.collect(),
            direct: start.inputs.remove(0),
            source: start.inputs.remove(0),
            growing: GrowingRows::new(rows.empty_like()),
            effort: Effort::default(),
            phase: Phase::NotStarted,
            zone: environment::session_zone(),
            is_lazy,
            keys,
            alternatives,
            indexed,
            has_end,
            fallible_keys,
            rows: Index::new(rows, if has_keys { memory } else { 0 }),
        }
    }
}

/// Takes one column off for the values of each of the keys, and `bounds` more for the bounded ones. Returns the rows' hashes,
/// the last bounded values, and the rows, without those that have a NULL there: the operators are strict.
fn hashed(keys: [&mut [Key]; 2], bounds: usize, mut rows: Batch) -> (Vec<i64>, Option<Vector>, Batch) {
    let count = keys[0].len() + keys[1].len() + bounds;
    if let Some(nulls) = rows.columns[..count].iter().map(Vector::null_mask).fold(None, mask::union) {
        rows = rows.take(&mask::selection(&mask::not(&nulls)));
    }
    let ([common, own], mut hashes) = (keys, vec![0; rows.len]);
    let mut tested: Vec<_> = rows.columns.drain(..count).collect();
    mix(common, &tested, &mut hashes);
    mix(own, &tested[common.len()..], &mut hashes);
    (narrowed(hashes), tested.pop(), rows)
}

impl Lookup {
    /// The second child's next rows, after the stored values of all keys and bounds.
    fn read_source(&mut self) -> Option<Batch> {
        if self.effort.portions.is_empty() {
            self.effort.portions.start(self.source.next_batch()?);
        }
        let keys = self.keys.iter_mut().chain(&mut self.alternatives).map(|key| &mut key.test);
        let mut tests: Vec<_> = keys.chain(self.bounds.iter_mut().map(|(test, _)| test)).collect();
        self.effort.portions.next(|rows| {
            let tested = tests.iter_mut().map(|test| test.stored.evaluate(rows, Mode::Raise));
            let columns = tested.chain(rows.columns.iter().cloned().map(Some)).collect::<Option<_>>()?;
            Some(Batch { len: rows.len, columns })
        })
    }

    fn index(&mut self, mut rows: Batch) {
        let common = self.keys.len();
        let mut add = |alternative: &mut [Key], rows| {
            let (hashes, last, rows) = hashed([&mut self.keys, alternative], self.bounds.len(), rows);
            self.rows.push(SortedRows::keyed(hashes, last.filter(|_| self.has_end), rows));
        };
        if self.alternatives.is_empty() {
            return add(&mut [], rows);
        }
        rows.columns.push(Vector::of_integers((self.effort.rows_read..).take(rows.len).collect()));
        self.effort.rows_read += rows.len as i64;
        let values: Vec<_> = rows.columns.drain(..common + self.alternatives.len()).collect();
        for &at in &self.indexed {
            let columns = [&values[..common], &values[common + at..][..1], &rows.columns].concat();
            add(&mut self.alternatives[at..=at], Batch { len: rows.len, columns });
        }
    }

    fn build_some(&mut self) {
        let effort = &self.effort;
        if effort.runs < FREE_RUNS || (self.fallible_keys > 0 && !effort.has_scanned_all) {
            return;
        }
        let (began, allowance) = (Instant::now(), effort.scanning.saturating_mul(effort.runs) / EVEN_RUNS);
        while self.effort.building + began.elapsed() <= allowance {
            match self.read_source() {
                Some(rows) => self.index(rows),
                None => return self.rows.complete(),
            }
        }
        self.effort.building += began.elapsed();
    }

    /// `None` if a parameter's expression might fail where PostgreSQL would not evaluate it.
    fn sought_hashes(&mut self) -> Option<Vec<i64>> {
        let mut values = Vec::with_capacity(self.keys.len());
        for (position, key) in self.keys.iter_mut().enumerate() {
            let is_reached = position < self.fallible_keys && !self.rows.is_empty();
            values.push(key.test.sought(if is_reached { Mode::Raise } else { Mode::Probe })?);
        }
        let mut common = [0];
        mix(&mut self.keys, &values, &mut common);
        let mut all = if self.alternatives.is_empty() { common.to_vec() } else { Vec::new() };
        for alternative in self.alternatives.chunks_mut(1) {
            let (values, start) = (alternative[0].test.sought(Mode::Probe)?, all.len());
            all.resize(start + values.len, common[0]);
            mix(alternative, &[values], &mut all[start..]);
        }
        let mut all = narrowed(all);
        all.sort_unstable();
        all.dedup();
        Some(all)
    }

    fn search(&mut self) -> Option<Phase> {
        let hashes = self.sought_hashes().filter(|hashes| hashes.len() <= MOST_SEARCHES)?;
        self.rows.prepare(&hashes);
        if !self.alternatives.is_empty() {
            return Some(Phase::Merging(Merge::new(&self.rows.sorted, hashes)));
        }
        let limit = |(bound, comparison): &mut (Test, Comparison)| {
            Some(Limit { comparison: *comparison, widening: bound.stored.widening, value: bound.sought(Mode::Probe)? })
        };
        let mut bounds: Vec<_> = self.bounds.iter_mut().map(limit).collect();
        // The index holds the ends widened.
        let least_end = bounds.pop_if(|_| self.has_end).flatten().map(|end| Limit { widening: Widening::None, ..end });
        let limits = Limits { bounds: bounds.into_iter().flatten().collect(), least_end };
        Some(Phase::LookingUp(self.rows.sorted.search(hashes[0], limits)))
    }

    fn start_lookup(&mut self, node: &NodeContext) -> Option<Phase> {
        if self.is_lazy {
            node.team.count_spill(self.growing.take_spilled_bytes());
            let hashes = (self.effort.runs >= FREE_RUNS).then(|| self.sought_hashes())??;
            return Some(Phase::Recalling(Position::first(hashes[0])));
        }
        if !self.rows.is_complete() {
            self.build_some();
        }
        let phase = self.rows.is_complete().then(|| self.search());
        node.team.count_spill(self.rows.sorted.take_spilled_bytes());
        phase?
    }

    fn start(&mut self, node: &NodeContext) -> Phase {
        if let Some(phase) = self.start_lookup(node) {
            node.counters.add(&LOOKUPS, 1);
            return phase;
        }
        node.counters.add(&SCANS, 1);
        self.effort.runs = self.effort.runs.saturating_add(1);
        self.direct.rescan();
        Phase::Scanning
    }

    fn scan(&mut self) -> Option<Batch> {
        let began = Instant::now();
        let batch = self.direct.next_batch();
        self.effort.scanning += began.elapsed();
        self.effort.has_scanned_all |= batch.is_none();
        batch
    }

    fn read_on(&mut self, sought: i64) -> Option<Batch> {
        let row = self.read_source()?;
        let (hashes, _, row) = hashed([&mut self.keys, &mut []], 0, row);
        hashes.first().inspect(|&&hash| self.growing.push(hash, row.clone()));
        Some(if hashes == [sought] { row } else { Batch::default() })
    }
}

impl Operator for Lookup {
    fn next_batch(&mut self, node: &mut NodeContext) -> Option<Batch> {
        loop {
            self.phase = match &mut self.phase {
                Phase::NotStarted => self.start(node),
                Phase::Scanning => return self.scan(),
                Phase::LookingUp(search) => return self.rows.sorted.next(search),
                Phase::Merging(merge) => return merge.next(&mut self.rows.sorted),
                Phase::Recalling(position) => match self.growing.next(position) {
                    None => Phase::ReadingOn(position.hash()),
                    rows => return rows,
                },
                &mut Phase::ReadingOn(sought) => return self.read_on(sought),
            }
        }
    }

    fn rescan(&mut self) {
        self.phase = Phase::NotStarted;
        let is_zone_new = std::mem::replace(&mut self.zone, environment::session_zone()) != self.zone;
        if self.source.has_changed_parameters() {
            self.source.catch_up();
        } else if is_zone_new {
            self.source.rescan();
        } else {
            return;
        }
        self.end();
        self.effort = Effort::default();
    }

    fn explain(&self, explain: &Explain, _node: &NodeContext) {
        let (keys, bounds) = (self.keys.iter().map(|key| key.test.source), self.bounds.iter().map(|it| it.0.source));
        explain.expressions(c"Lookup by Any Of", self.alternatives.iter().map(|key| key.test.source));
        explain.expressions(c"Lookup Cond", keys.into_iter().chain(bounds));
    }

    fn end(&mut self) {
        self.rows.clear();
        self.growing.clear();
    }
}
