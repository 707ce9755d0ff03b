//! Conditions that must all be true.
//!
//! Each condition sees only the rows that the ones before it let through, and reads its columns only then. One that can
//! fail keeps its place, so errors and row security are as PostgreSQL ordered them. Between those, the conditions
//! that remove most rows for least work move to the front.

use std::rc::Rc;

use ao_format::Probe;
use ao_vector::{Batch, Data, Vector, mask};

use super::compile::Compiler;
use super::implied::like_before_regex;
use super::probing::{Probing, Rows};
use super::statistics::{self, Blocks, Outcomes};
use super::term::{Term, sparse_batch};
use super::{Mode, RuntimeFilter, Scope};
use crate::pg::plan::{Expr, List};

/// While at least one row in this many is left, a cheap condition runs on all rows rather than on a selection.
const SPARSE: usize = 6;
/// While at least one row in this many is left, testing all encoded numbers beats decoding those rows. Then strings.
const SPARSE_FOR_PROBE: usize = 16;
const SPARSE_FOR_SEARCH: usize = 3;
/// After a search that ruled out too few rows.
const BATCHES_WITHOUT_SEARCH: u32 = 32;
const BATCHES_PER_REORDERING: u32 = 16;
const RUNTIME_FILTER_COST: u32 = 3;
const STRING_COLUMN_COST: u32 = 8;

/// Which of a run of rows pass, as far as summaries tell.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    NoRows,
    Undecided,
    AllRows,
}

pub struct Filter {
    conditions: Vec<Condition>,
    /// The columns that the rows that pass are wanted for, in order. `None` for all.
    outputs: Option<Vec<usize>>,
    batches: u32,
    removed: usize,
    removed_at_run_time: usize,
    is_unfinished: bool,
}

struct Condition {
    test: Test,
    /// Which of the plan's conditions it comes from.
    source: Option<usize>,
    /// Whether it may see no row, bound or dictionary entry that the conditions before it would hide.
    is_untrusted: bool,
    /// Whether it is known to hold for all rows at hand.
    is_settled: bool,
    probing: Option<Probing>,
    /// The last batch for which it is not to be probed.
    rests_until: u32,
    /// Whether an earlier condition's probe has tested it too, for the batch at hand.
    is_covered: bool,
    /// Of its columns too, as they last came.
    cost: u32,
    rows_in: f32,
    rows_out: f32,
}

enum Test {
    Planned(Term),
    Runtime([usize; 1], Rc<dyn RuntimeFilter>),
}

impl Condition {
    fn new(test: Test, source: Option<usize>) -> Self {
        let cost = if let Test::Planned(term) = &test { term.cost } else { RUNTIME_FILTER_COST };
        Self {
            test,
            source,
            is_untrusted: false,
            is_settled: false,
            probing: None,
            rests_until: 0,
            is_covered: false,
            cost,
            rows_in: 0.0,
            rows_out: 0.0,
        }
    }

    fn columns(&self) -> &[usize] {
        match &self.test {
            Test::Planned(term) => &term.columns,
            Test::Runtime(column, _) => column,
        }
    }

    fn can_fail(&self) -> bool {
        matches!(&self.test, Test::Planned(term) if term.can_fail)
    }

    /// The work for each row removed. One that has not run yet is taken to remove half.
    fn rank(&self) -> f32 {
        (self.cost + 1) as f32 * (self.rows_in + 2.0) / (self.rows_in - self.rows_out + 1.0)
    }

    /// The rows that pass, or `None` if it declines.
    fn evaluate(&mut self, batch: &Batch, mode: Mode) -> Option<Vec<bool>> {
        match &mut self.test {
            Test::Planned(term) => {
                let inputs = || term.columns.iter().map(|&column| &batch.columns[column].data);
                let is_looked_up =
                    term.columns.len() == 1 && inputs().all(|data| matches!(data, Data::Dictionary { .. }));
                let strings = inputs().filter(|data| matches!(data, Data::Bytes(_))).count() as u32;
                self.cost = if is_looked_up { 1 } else { term.cost.saturating_add(strings * STRING_COLUMN_COST) };
                term.truth(batch, mode).map(|truth| truth.is_true)
            }
            Test::Runtime([column], filter) => {
                Some(filter.select(&batch.columns[*column]).unwrap_or_else(|| vec![true; batch.len]))
            }
        }
    }
}

/// The rows that are still in, and the columns read for them so far.
struct Sieve<'a> {
    rows: &'a mut dyn Rows,
    /// How many the source has.
    len: usize,
    /// Which of the source's rows `batch` has.
    picked: Option<Vec<u32>>,
    batch: Batch,
    loaded: Vec<usize>,
    /// Which of the rows of `batch` are still in.
    passing: Option<Vec<bool>>,
    count: usize,
}

impl Sieve<'_> {
    fn load(&mut self, columns: impl IntoIterator<Item = usize>) {
        for column in columns {
            if !self.loaded.contains(&column) {
                self.batch.columns[column] = self.rows.load(column, self.picked.as_deref());
                self.loaded.push(column);
            }
        }
    }

    /// Which of the rows of `batch` pass.
    fn test(&mut self, column: usize, probe: &Probe) -> Option<Vec<bool>> {
        let passes = self.rows.test(column, probe)?;
        Some(match &self.picked {
            Some(picked) => mask::look_up(&passes, picked),
            None => passes,
        })
    }

    /// Evaluates `term` only for the rows that may have `needle` in them. Declines if those are many.
    fn search(&mut self, term: &mut Term, needle: &[u8], otherwise: bool, mode: Mode) -> Option<Vec<bool>> {
        let column = term.columns[0];
        let mut passes = self.test(column, &Probe::MayContain(needle.to_vec()))?;
        self.passing.iter().for_each(|passing| mask::and(&mut passes, passing));
        let candidates = Some(mask::selection(&passes)).filter(|rows| rows.len() * 2 < self.count)?;
        if otherwise {
            passes = self.test(column, &Probe::IsNotNull)?;
        }
        if !candidates.is_empty() {
            let values = self.rows.load(column, Some(&self.of_source(candidates.clone())));
            (!self.rows.has_declined()).then_some(())?;
            let truth = term.truth(&sparse_batch(values.len, [(column, values)]), mode)?;
            candidates.iter().zip(truth.is_true).for_each(|(&row, is_true)| passes[row as usize] = is_true);
        }
        Some(passes)
    }

    /// Where rows of `batch` are in the source.
    fn of_source(&self, rows: Vec<u32>) -> Vec<u32> {
        match &self.picked {
            Some(picked) => rows.iter().map(|&row| picked[row as usize]).collect(),
            None => rows,
        }
    }

    fn keep(&mut self, mut passes: Vec<bool>) {
        if let Some(earlier) = &self.passing {
            mask::and(&mut passes, earlier);
        }
        self.count = mask::count(&passes);
        self.passing = (self.count < self.batch.len).then_some(passes);
    }

    /// Drops the rows that are out, and the columns that are not needed any more.
    fn compact(&mut self, is_needed: impl Fn(usize) -> bool) {
        let Some(passing) = self.passing.take() else { return };
        let rows = mask::selection(&passing);
        self.loaded.retain(|&column| is_needed(column));
        let mut columns = vec![Vector::null(rows.len()); self.batch.columns.len()];
        self.loaded.iter().for_each(|&column| columns[column] = self.batch.columns[column].take(&rows));
        self.batch = Batch { len: rows.len(), columns };
        self.picked = Some(self.of_source(rows));
    }
}

impl Filter {
    pub fn new(conditions: List<Expr>, scope: &Scope) -> Self {
        let compiler = Compiler::new(scope, &[]);
        let compile = |(position, source): (usize, Expr)| {
            let tests = like_before_regex(source).into_iter().chain([source]);
            tests.map(move |test| Condition::new(Test::Planned(compiler.complete(test)), Some(position)))
        };
        let conditions = conditions.iter().enumerate().flat_map(compile).collect();
        Self { conditions, outputs: None, batches: 0, removed: 0, removed_at_run_time: 0, is_unfinished: false }
    }

    /// Lets the rows that pass come with only these columns, which are in order.
    pub(in crate::executor) fn with_outputs(self, outputs: &[usize]) -> Self {
        Self { outputs: Some(outputs.to_vec()), ..self }
    }

    /// Adds a column that comes after the other outputs.
    pub(in crate::executor) fn add_output(&mut self, column: usize) {
        self.outputs.iter_mut().for_each(|outputs| outputs.push(column));
    }

    /// Keeps these of the plan's conditions in their places, and away from summaries and encoded values.
    pub(in crate::executor) fn distrust(&mut self, positions: &[usize]) {
        for condition in &mut self.conditions {
            condition.is_untrusted = condition.source.is_some_and(|source| positions.contains(&source));
            if let Test::Planned(term) = &mut condition.test {
                term.can_fail |= condition.is_untrusted;
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.conditions.is_empty()
    }

    /// The columns that it reads, maybe with repeats. The batch's others may hold anything.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.conditions.iter().flat_map(Condition::columns).copied()
    }

    pub(in crate::executor) fn add_runtime_filter(&mut self, column: usize, filter: Rc<dyn RuntimeFilter>) {
        let place = if filter.is_of_join() { 0 } else { self.conditions.len() };
        self.conditions.insert(place, Condition::new(Test::Runtime([column], filter), None));
    }

    pub(in crate::executor) fn forget_runtime_filters(&mut self) {
        self.conditions.retain(|condition| matches!(condition.test, Test::Planned(_)));
    }

    /// Judges a run of rows. Until the next call, batches must come from those rows.
    pub(in crate::executor) fn judge(&mut self, blocks: &mut dyn Blocks) -> Verdict {
        let mut verdict = Verdict::AllRows;
        for condition in &mut self.conditions {
            if condition.is_untrusted {
                verdict = Verdict::Undecided;
                continue;
            }
            let outcomes = match &mut condition.test {
                Test::Planned(term) => term.outcomes(blocks),
                Test::Runtime([column], filter) => Outcomes {
                    can_be_true: filter.may_match(&mut |question| statistics::ask(blocks, *column, question)),
                    ..Outcomes::ANY
                },
            };
            condition.is_settled = outcomes == Outcomes::TRUE;
            if !outcomes.can_be_true {
                return Verdict::NoRows;
            } else if !condition.is_settled {
                verdict = Verdict::Undecided;
                if let Test::Planned(term) = &mut condition.test {
                    condition.probing = term.probing();
                }
            }
        }
        verdict
    }

    /// The rows that pass, in order. `None` when all do.
    pub fn select(&mut self, mut batch: &Batch) -> Option<Vec<u32>> {
        let mut sieve = self.sieve(batch.len, batch.columns.len(), None, &mut batch, Mode::Raise);
        sieve.compact(|_| false);
        sieve.picked
    }

    pub(in crate::executor) fn apply(&mut self, batch: Batch, mode: Mode) -> Batch {
        if self.is_empty() {
            return batch;
        }
        self.read(batch.len, batch.columns.len(), None, &mut &batch, mode)
    }

    /// The rows that pass, out of those `picked` from `len` rows of `width` columns.
    pub(in crate::executor) fn read(
        &mut self,
        len: usize,
        width: usize,
        picked: Option<Vec<u32>>,
        rows: &mut dyn Rows,
        mode: Mode,
    ) -> Batch {
        let mut sieve = self.sieve(len, width, picked, rows, mode);
        if sieve.count == 0 {
            return Batch::default();
        }
        if !self.is_unfinished && self.outputs.as_ref().is_some_and(Vec::is_empty) {
            return Batch { len: sieve.count, columns: vec![Vector::null(sieve.count); width] };
        }
        sieve.compact(|column| self.is_unfinished || self.is_output(column));
        if self.is_unfinished {
            sieve.load(self.columns());
        }
        let mut is_loaded = vec![false; width];
        sieve.loaded.iter().for_each(|&column| is_loaded[column] = true);
        for column in (0..width).filter(|&column| !is_loaded[column] && self.is_output(column)) {
            sieve.batch.columns[column] = sieve.rows.load(column, sieve.picked.as_deref());
        }
        sieve.batch
    }

    fn is_output(&self, column: usize) -> bool {
        self.outputs.as_ref().is_none_or(|outputs| outputs.binary_search(&column).is_ok())
    }

    fn sieve<'a>(
        &mut self,
        len: usize,
        width: usize,
        picked: Option<Vec<u32>>,
        rows: &'a mut dyn Rows,
        mode: Mode,
    ) -> Sieve<'a> {
        self.reorder();
        self.is_unfinished = false;
        let count = picked.as_ref().map_or(len, Vec::len);
        let batch = Batch { len: count, columns: vec![Vector::null(count); width] };
        let mut sieve = Sieve { rows, len, picked, batch, loaded: Vec::new(), passing: None, count };
        self.conditions.iter_mut().for_each(|condition| condition.is_covered = false);
        for index in 0..self.conditions.len() {
            let (condition, before) = (&self.conditions[index], sieve.count);
            let is_resting = matches!(&condition.test, Test::Runtime(_, filter) if !filter.is_active());
            if condition.is_settled || condition.is_covered || before == 0 || is_resting {
                continue;
            }
            let Some(passes) = self.probe(index, &mut sieve, mode).or_else(|| self.evaluate(index, &mut sieve, mode))
            else {
                self.is_unfinished = true;
                break;
            };
            sieve.keep(passes);
            let condition = &mut self.conditions[index];
            condition.rows_in += before as f32;
            condition.rows_out += sieve.count as f32;
            let removed = if matches!(condition.test, Test::Planned(_)) {
                &mut self.removed
            } else {
                &mut self.removed_at_run_time
            };
            *removed += before - sieve.count;
        }
        sieve
    }

    fn evaluate(&mut self, index: usize, sieve: &mut Sieve<'_>, mode: Mode) -> Option<Vec<bool>> {
        let condition = &self.conditions[index];
        let is_harmless =
            matches!(&condition.test, Test::Planned(term) if term.is_harmless() && condition.cost <= term.cost);
        if !is_harmless || sieve.count * SPARSE < sieve.batch.len {
            let is_read_later = |column| self.conditions[index..].iter().any(|later| later.columns().contains(&column));
            sieve.compact(|column| self.is_output(column) || is_read_later(column));
        }
        sieve.load(condition.columns().iter().copied());
        (!sieve.rows.has_declined()).then_some(())?;
        self.conditions[index].evaluate(&sieve.batch, mode)
    }

    /// Tests a condition on its column's encoded values, where that is faster.
    fn probe(&mut self, index: usize, sieve: &mut Sieve<'_>, mode: Mode) -> Option<Vec<bool>> {
        let can_probe = |it: &&Condition| it.probing.is_some() || matches!(it.test, Test::Runtime(..));
        let condition = Some(&self.conditions[index]).filter(can_probe)?;
        let column = condition.columns()[0];
        let is_mostly_wanted = self.is_output(column) && condition.rows_out * 2.0 > condition.rows_in;
        if is_mostly_wanted || sieve.loaded.contains(&column) || self.batches <= condition.rests_until {
            return None;
        }
        let is_dense = sieve.count * SPARSE_FOR_PROBE >= sieve.len;
        if let Test::Runtime(_, filter) = &condition.test {
            return is_dense.then(|| filter.select_encoded(&mut |probe| sieve.test(column, probe)))?;
        }
        let (condition, later) = self.conditions[index..].split_first_mut()?;
        let can_fail = condition.can_fail();
        match (condition.probing.as_ref()?, &mut condition.test) {
            (Probing::Exact(probe), _) if is_dense => {
                // The other end of a range joins in, unless that would take it past a condition that can fail.
                let other_end = later.iter_mut().take_while(|other| !can_fail && !other.can_fail()).find_map(|other| {
                    let Some(Probing::Exact(end)) = &other.probing else { return None };
                    let both = probe.and(end).filter(|_| !other.is_settled && other.columns() == [column])?;
                    Some((other, both))
                });
                let passes = sieve.test(column, other_end.as_ref().map_or(probe, |(_, both)| both))?;
                other_end.into_iter().for_each(|(other, _)| other.is_covered = true);
                Some(passes)
            }
            (Probing::Search { needle, otherwise }, Test::Planned(term))
                if sieve.count * SPARSE_FOR_SEARCH >= sieve.len =>
            {
                let passes = sieve.search(term, needle, *otherwise, mode);
                if passes.is_none() {
                    condition.rests_until = self.batches.saturating_add(BATCHES_WITHOUT_SEARCH);
                }
                passes
            }
            _ => None,
        }
    }

    fn reorder(&mut self) {
        self.batches = self.batches.wrapping_add(1);
        if self.batches % BATCHES_PER_REORDERING != 2 {
            return;
        }
        for movable in self.conditions.split_mut(Condition::can_fail) {
            movable.sort_by(|a, b| a.rank().total_cmp(&b.rank()));
            // Older batches count for less.
            movable.iter_mut().for_each(|condition| {
                (condition.rows_in, condition.rows_out) = (condition.rows_in / 2.0, condition.rows_out / 2.0)
            });
        }
    }

    /// Whether a condition declined the last batch, whose rows PostgreSQL must then test itself.
    pub(in crate::executor) fn is_unfinished(&self) -> bool {
        self.is_unfinished
    }

    /// The rows that the plan's conditions have removed since the last call.
    pub(in crate::executor) fn take_removed(&mut self) -> usize {
        std::mem::take(&mut self.removed)
    }

    pub(in crate::executor) fn take_removed_at_run_time(&mut self) -> usize {
        std::mem::take(&mut self.removed_at_run_time)
    }
}
