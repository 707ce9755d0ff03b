//! A scan under a correlated subquery or a nested loop that indexes itself once it has been run often enough.
//!
//! Its first child scans with the parameters' conditions, and serves the first runs. Its second scans without them, and
//! is read into a [`SortedRows`] for about as long as the first has taken. So no estimate is needed, and the cost stays
//! within a small factor of the better way's. The index only proposes rows: the plan's filter tests each of them.

mod sorted_rows;

use std::ffi::CStr;
use std::time::{Duration, Instant};

use ao_vector::functions::Comparison;
use ao_vector::key::KeyHasher;
use ao_vector::{Batch, Vector, mask};
use pgrx::pg_sys;
use serde::{Deserialize, Serialize};

use self::sorted_rows::{Search, SortedRows};
use super::counters::Counter;
use super::expression::{Expression, Mode};
use super::input::Input;
use super::operator::{CustomScan, NodeContext, Operator, Start};
use super::portions::Portions;
use super::sort::order::SortKey;
use crate::pg::keys::key_kind;
use crate::pg::plan::custom_path::{ChosenPath, NodePlan};
use crate::pg::plan::explain::Explain;
use crate::pg::plan::{Expr, List, Node, builtins, expr};

/// Building starts after this many runs.
const FREE_RUNS: u32 = 3;
/// The more runs there have been, the more are likely to come. After so many, building gets as long as they have taken.
const EVEN_RUNS: u32 = 16;

static SCANS: Counter = Counter::Total(c"Scans");
static LOOKUPS: Counter = Counter::Total(c"Lookups");

/// The expressions beside it are the equalities, the bounds, and the conditions that the rows of either child must meet.
#[derive(Serialize, Deserialize)]
pub struct Settings {
    /// How the rows of one key are sorted. Bounds are of the first of these columns.
    pub order: Vec<SortKey>,
    /// Whether the last bound is of another value instead: the end of an interval that starts at that column.
    pub has_end: bool,
    /// Whether the first equality can fail. PostgreSQL must then have had to test it for every row before we do.
    pub first_key_can_fail: bool,
}

/// An operator between an expression of the row and one of the parameters.
struct Test {
    operator: Node<pg_sys::OpExpr>,
    stored: Expression,
    sought: Expression,
    is_stored_first: bool,
}

impl Test {
    fn new(source: Expr, start: &Start<'_>) -> Self {
        let operator: Node<pg_sys::OpExpr> = source.cast().expect("a lookup's condition is an operator");
        let [left, right] = operator.args().exactly().expect("the operator has two arguments");
        let is_stored_first = !expr::vars(left).is_empty();
        let (stored, sought) = if is_stored_first { (left, right) } else { (right, left) };
        let [stored, sought] = [stored, sought].map(|side| Expression::new(side, start.scope));
        Self { operator, stored, sought, is_stored_first }
    }

    fn hasher(&self) -> KeyHasher {
        let argument = self.operator.args().get(0).expect("the operator has arguments");
        KeyHasher::new(key_kind(self.operator.opno, self.operator.inputcollid, expr::type_of(argument)))
    }

    /// With the stored value on the left.
    fn comparison(&self) -> Comparison {
        let comparison =
            builtins::comparison(self.operator.opno, self.operator.inputcollid).expect("a bound has a kernel");
        if self.is_stored_first { comparison } else { comparison.mirrored() }
    }
}

enum Phase {
    NotStarted,
    Scanning,
    LookingUp(Search),
}

pub struct Lookup {
    direct: Box<dyn Input>,
    source: Box<dyn Input>,
    keys: Vec<(Test, KeyHasher)>,
    bounds: Vec<(Test, Comparison)>,
    has_end: bool,
    first_key_can_fail: bool,
    rows: SortedRows,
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

    fn begin(mut start: Start<'_>, settings: Settings) -> Self {
        let tests = |sources: List<Expr>| sources.iter().map(|source| Test::new(source, &start)).collect::<Vec<_>>();
        let (keys, bounds) = (tests(start.expressions[0]), tests(start.expressions[1]));
        Self {
            keys: keys.into_iter().map(|key| (key.hasher(), key)).map(|(hasher, key)| (key, hasher)).collect(),
            bounds: bounds.into_iter().map(|bound| (bound.comparison(), bound)).map(|(how, it)| (it, how)).collect(),
            direct: start.inputs.remove(0),
            source: start.inputs.remove(0),
            first_key_can_fail: settings.first_key_can_fail,
            has_end: settings.has_end,
            rows: SortedRows::new(&settings.order, start.columns),
            effort: Effort::default(),
            phase: Phase::NotStarted,
        }
    }
}

fn hashes(keys: &mut [(Test, KeyHasher)], values: &[Vector], len: usize) -> Vec<i64> {
    let mut hashes = vec![0; len];
    for ((_, hasher), values) in keys.iter_mut().zip(values) {
        let normalized = hasher.normalize(values);
        hasher.hash(&normalized, &mut hashes);
    }
    // Narrower integers sort faster.
    hashes.into_iter().map(|hash| (hash >> 32) as i64).collect()
}

impl Lookup {
    fn build_some(&mut self) {
        let effort = &mut self.effort;
        if effort.runs < FREE_RUNS || (self.first_key_can_fail && !effort.has_scanned_all) {
            return;
        }
        let (began, allowance) = (Instant::now(), effort.scanning.saturating_mul(effort.runs) / EVEN_RUNS);
        while !self.rows.is_complete() && effort.building + began.elapsed() <= allowance {
            if effort.portions.is_empty() {
                match self.source.next_batch() {
                    Some(batch) => effort.portions.start(batch),
                    None => return self.rows.complete(),
                }
            }
            let tests = self.keys.iter_mut().map(|(key, _)| key).chain(self.bounds.iter_mut().map(|(bound, _)| bound));
            let mut tests: Vec<_> = tests.collect();
            let with_tested = |rows: &mut Batch| {
                let tested = tests.iter_mut().map(|test| test.stored.evaluate(rows));
                let columns = tested.chain(rows.columns.iter().cloned().map(Some)).collect::<Option<_>>()?;
                Some(Batch { len: rows.len, columns })
            };
            let Some(mut rows) = effort.portions.next(with_tested) else { continue };
            let tested_count = self.keys.len() + self.bounds.len();
            // The operators are strict.
            if let Some(nulls) = rows.columns[..tested_count].iter().map(Vector::null_mask).fold(None, mask::union) {
                rows = rows.take(&mask::selection(&mask::not(&nulls)));
            }
            let tested: Vec<_> = rows.columns.drain(..tested_count).collect();
            let ends = tested.last().filter(|_| self.has_end).cloned();
            self.rows.push(hashes(&mut self.keys, &tested, rows.len), ends, rows);
        }
        effort.building += began.elapsed();
    }

    /// `None` if a parameter's expression might fail where PostgreSQL would not evaluate it.
    fn search(&mut self) -> Option<Search> {
        let row = Batch { len: 1, columns: Vec::new() };
        let mut values = Vec::with_capacity(self.keys.len());
        for (position, (key, _)) in self.keys.iter_mut().enumerate() {
            let is_reached = position == 0 && self.first_key_can_fail && !self.rows.is_empty();
            values.push(key.sought.evaluate_in(&row, if is_reached { Mode::Raise } else { Mode::Probe })?);
        }
        let limit = |(bound, comparison): &mut (Test, Comparison)| {
            Some((*comparison, bound.sought.evaluate_in(&row, Mode::Probe)?))
        };
        let mut limits: Vec<_> = self.bounds.iter_mut().map(limit).collect();
        let least_end = limits.pop_if(|_| self.has_end).flatten();
        Some(self.rows.search(hashes(&mut self.keys, &values, 1)[0], limits.into_iter().flatten().collect(), least_end))
    }

    fn start(&mut self, node: &NodeContext) -> Phase {
        if !self.rows.is_complete() {
            self.build_some();
            node.team.count_spill(self.rows.take_spilled_bytes());
        }
        if let Some(search) = self.rows.is_complete().then(|| self.search()).flatten() {
            node.counters.add(&LOOKUPS, 1);
            return Phase::LookingUp(search);
        }
        node.counters.add(&SCANS, 1);
        self.effort.runs = self.effort.runs.saturating_add(1);
        self.direct.rescan();
        Phase::Scanning
    }
}

impl Operator for Lookup {
    fn next_batch(&mut self, node: &mut NodeContext) -> Option<Batch> {
        if matches!(self.phase, Phase::NotStarted) {
            self.phase = self.start(node);
        }
        if let Phase::LookingUp(search) = &mut self.phase {
            return self.rows.next(search);
        }
        let began = Instant::now();
        let batch = self.direct.next_batch();
        self.effort.scanning += began.elapsed();
        self.effort.has_scanned_all |= batch.is_none();
        batch
    }

    fn rescan(&mut self) {
        self.phase = Phase::NotStarted;
        if self.source.has_changed_parameters() {
            self.source.catch_up();
            self.rows.clear();
            self.effort = Effort::default();
        }
    }

    fn explain(&self, explain: &Explain, _node: &NodeContext) {
        let keys = self.keys.iter().map(|(key, _)| key);
        let tests = keys.chain(self.bounds.iter().map(|(bound, _)| bound));
        explain.expressions(c"Lookup Cond", tests.map(|test| test.operator.base()));
    }

    fn end(&mut self) {
        self.rows.clear();
    }
}
