//! A scan under a correlated subquery or a nested loop that indexes itself once it has been run often enough.
//!
//! Its first child scans with the parameters' conditions, and serves the first runs. Its second scans without them, and
//! is read into a [`SortedRows`] for about as long as the first has taken. So no estimate is needed, and the cost stays
//! within a small factor of the better way's. The index only proposes rows: the plan's filter tests each of them.

mod conditions;
mod growing_rows;
mod sorted_rows;

use std::ffi::CStr;
use std::time::{Duration, Instant};

use ao_vector::functions::Comparison;
use ao_vector::{Batch, Scalar, Vector, mask};
use foldhash::HashSet;
use pgrx::pg_sys::{self, Oid};
use serde::{Deserialize, Serialize};

use self::conditions::{Key, Test, hashes};
use self::growing_rows::{GrowingRows, Position};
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
use crate::pg::plan::{Expr, List, expr};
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

/// The expressions beside it are the equalities, the bounds, and the conditions that the rows of either child must meet.
#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub method: Method,
    /// How the rows of one key are sorted. Bounds are of the first of these columns.
    pub order: Vec<SortKey>,
    /// Whether the last bound is of another value instead: the end of an interval that starts at that column.
    pub has_end: bool,
    /// Whether the first equality can fail. PostgreSQL must then have had to test it for every row before we do.
    pub first_key_can_fail: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Method {
    /// A row must meet all the equalities.
    AllKeys,
    /// It must meet one of them, and is indexed for each.
    AnyKey,
    /// As `AllKeys`, for rows that may raise an error when they are computed. A run gets the rows that are in the index,
    /// and then reads on, one row at a time, for just as far as its parent asks.
    Lazily,
}

enum Phase {
    NotStarted,
    Scanning,
    LookingUp(Searches),
    Recalling(Position),
    /// With the hash that is sought.
    ReadingOn(i64),
}

#[derive(Default)]
struct Searches {
    waiting: Vec<i64>,
    limits: Limits,
    current: Option<Search>,
    /// The numbers of the rows that have been proposed, where rows have them.
    seen: HashSet<i64>,
}

pub struct Lookup {
    direct: Box<dyn Input>,
    source: Box<dyn Input>,
    method: Method,
    keys: Vec<Key>,
    /// Under [`Method::AnyKey`], the keys that rows are indexed by. With several, a last column numbers the rows.
    indexed: Vec<usize>,
    bounds: Vec<(Test, Comparison)>,
    has_end: bool,
    first_key_can_fail: bool,
    rows: SortedRows,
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
        let [equalities, bounds, filter] = path.expressions[..] else { unreachable!("a lookup has three lists") };
        let source = path.children.get(1).expect("a lookup has two children");
        let columns = expr::of_entries(source.targetlist());
        NodePlan { table: 0, columns, filter, expressions: vec![equalities, bounds], settings: path.settings }
    }

    fn begin(mut start: Start<'_>, Settings { method, order, has_end, first_key_can_fail }: Settings) -> Self {
        let tests = |sources: List<Expr>| sources.iter().map(|source| Test::new(source, start.scope));
        let keys: Vec<_> = tests(start.expressions[0]).map(Key::new).collect();
        let bounds = tests(start.expressions[1]).map(|bound| (bound.comparison(), bound)).map(|(how, it)| (it, how));
        let is_first_alike = |&key: &usize| !keys[..key].iter().any(|earlier| earlier.is_stored_like(&keys[key]));
        let indexed: Vec<_> = (0..keys.len()).filter(|key| method == Method::AnyKey && is_first_alike(key)).collect();
        let number = (indexed.len() > 1).then(|| placeholder(pg_sys::INT8OID, Oid::INVALID));
        let memory = team::hash_memory_limit() / if method == Method::Lazily { PARTS_IN_MEMORY } else { 1 };
        let rows = SortedRows::new(&order, start.columns.iter().chain(number), memory);
        if method == Method::Lazily {
            start.inputs.iter_mut().for_each(|input| input.read_singly());
        }
        Self {
            bounds: bounds.collect(),
            direct: start.inputs.remove(0),
            source: start.inputs.remove(0),
            growing: GrowingRows::new(rows.empty_like()),
            effort: Effort::default(),
            phase: Phase::NotStarted,
            method,
            keys,
            indexed,
            has_end,
            first_key_can_fail,
            rows,
        }
    }
}

/// Takes the first `keys.len()` columns off as the keys' values, and `bounds` more as the bounded ones. Returns the rows'
/// hashes, the last bounded values, and the rows, without those that have a NULL there: the operators are strict.
fn hashed(keys: &mut [Key], bounds: usize, mut rows: Batch) -> (Vec<i64>, Option<Vector>, Batch) {
    let count = keys.len() + bounds;
    if let Some(nulls) = rows.columns[..count].iter().map(Vector::null_mask).fold(None, mask::union) {
        rows = rows.take(&mask::selection(&mask::not(&nulls)));
    }
    let mut tested: Vec<_> = rows.columns.drain(..count).collect();
    (hashes(keys, &tested, rows.len), tested.pop(), rows)
}

impl Lookup {
    /// The second child's next rows, after the stored values of all keys and bounds.
    fn read_source(&mut self) -> Option<Batch> {
        if self.effort.portions.is_empty() {
            self.effort.portions.start(self.source.next_batch()?);
        }
        let tests = self.keys.iter_mut().map(|key| &mut key.test).chain(self.bounds.iter_mut().map(|(test, _)| test));
        let mut tests: Vec<_> = tests.collect();
        self.effort.portions.next(|rows| {
            let tested = tests.iter_mut().map(|test| test.stored.evaluate(rows, Mode::Raise));
            let columns = tested.chain(rows.columns.iter().cloned().map(Some)).collect::<Option<_>>()?;
            Some(Batch { len: rows.len, columns })
        })
    }

    fn index(&mut self, mut rows: Batch) {
        let mut add = |keys: &mut [Key], rows| {
            let (hashes, last, rows) = hashed(keys, self.bounds.len(), rows);
            self.rows.push(hashes, last.filter(|_| self.has_end), rows);
        };
        if self.method != Method::AnyKey {
            return add(&mut self.keys, rows);
        }
        if self.indexed.len() > 1 {
            rows.columns.push(Vector::of_integers((self.effort.rows_read..).take(rows.len).collect()));
            self.effort.rows_read += rows.len as i64;
        }
        let values: Vec<_> = rows.columns.drain(..self.keys.len()).collect();
        for &key in &self.indexed {
            let columns = [&values[key..=key], &rows.columns].concat();
            add(&mut self.keys[key..=key], Batch { len: rows.len, columns });
        }
    }

    fn build_some(&mut self) {
        let effort = &self.effort;
        if effort.runs < FREE_RUNS || (self.first_key_can_fail && !effort.has_scanned_all) {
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
            let is_reached = position == 0 && self.first_key_can_fail && !self.rows.is_empty();
            values.push(key.test.sought(if is_reached { Mode::Raise } else { Mode::Probe })?);
        }
        if self.method != Method::AnyKey {
            return Some(hashes(&mut self.keys, &values, 1));
        }
        let of_key = |(key, values): (&mut [Key], &[Vector])| hashes(key, values, values[0].len);
        let mut all: Vec<_> = self.keys.chunks_mut(1).zip(values.chunks(1)).flat_map(of_key).collect();
        all.sort_unstable();
        all.dedup();
        Some(all)
    }

    fn searches(&mut self) -> Option<Searches> {
        let waiting = self.sought_hashes()?;
        let limit = |(bound, comparison): &mut (Test, Comparison)| {
            Some(Limit { comparison: *comparison, widening: bound.stored.widening, value: bound.sought(Mode::Probe)? })
        };
        let mut bounds: Vec<_> = self.bounds.iter_mut().map(limit).collect();
        // The index holds the ends widened.
        let least_end = bounds.pop_if(|_| self.has_end).flatten().map(|end| Limit { widening: Widening::None, ..end });
        let limits = Limits { bounds: bounds.into_iter().flatten().collect(), least_end };
        Some(Searches { waiting, limits, ..Searches::default() })
    }

    fn start_lookup(&mut self, node: &NodeContext) -> Option<Phase> {
        if self.method == Method::Lazily {
            node.team.count_spill(self.growing.take_spilled_bytes());
            let hashes = (self.effort.runs >= FREE_RUNS).then(|| self.sought_hashes())??;
            return Some(Phase::Recalling(Position::first(hashes[0])));
        }
        if !self.rows.is_complete() {
            self.build_some();
            node.team.count_spill(self.rows.take_spilled_bytes());
        }
        self.rows.is_complete().then(|| self.searches())?.map(Phase::LookingUp)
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
        let (hashes, _, row) = hashed(&mut self.keys, 0, row);
        hashes.first().inspect(|&&hash| self.growing.push(hash, row.clone()));
        Some(if hashes == [sought] { row } else { Batch::default() })
    }
}

impl Searches {
    fn next(&mut self, index: &mut SortedRows, is_numbered: bool) -> Option<Batch> {
        let mut rows = loop {
            if let Some(rows) = self.current.as_mut().and_then(|search| index.next(search)) {
                break rows;
            }
            let hash = self.waiting.pop()?;
            let limits = if self.waiting.is_empty() { std::mem::take(&mut self.limits) } else { self.limits.clone() };
            self.current = Some(index.search(hash, limits));
        };
        let Some(numbers) = rows.columns.pop_if(|_| is_numbered) else { return Some(rows) };
        let is_new = |&row: &u32| matches!(numbers.get(row as usize), Scalar::Int(number) if self.seen.insert(number));
        Some(rows.take(&(0..rows.len as u32).filter(is_new).collect::<Vec<_>>()))
    }
}

impl Operator for Lookup {
    fn next_batch(&mut self, node: &mut NodeContext) -> Option<Batch> {
        loop {
            self.phase = match &mut self.phase {
                Phase::NotStarted => self.start(node),
                Phase::Scanning => return self.scan(),
                Phase::LookingUp(searches) => return searches.next(&mut self.rows, self.indexed.len() > 1),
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
        if self.source.has_changed_parameters() {
            self.source.catch_up();
            self.end();
            self.effort = Effort::default();
        }
    }

    fn explain(&self, explain: &Explain, _node: &NodeContext) {
        let (keys, bounds) = (self.keys.iter().map(|key| key.test.source), self.bounds.iter().map(|it| it.0.source));
        let (alternatives, keys): (Vec<_>, Vec<_>) = keys.partition(|_| self.method == Method::AnyKey);
        explain.expressions(c"Lookup by Any Of", alternatives);
        explain.expressions(c"Lookup Cond", keys.into_iter().chain(bounds));
    }

    fn end(&mut self) {
        self.rows.clear();
        self.growing.clear();
    }
}
