//! Joins one batch to a table.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};

use super::{Array, Encoder, Index, JoinKind, Store};
use crate::{BATCH_BYTES, BATCH_ROWS, Batch, Vector, mask};

/// Where a column of joined rows comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Prober(usize),
    Build(usize),
}

/// The join conditions besides the keys: given pairs of rows, it returns those that satisfy them, or `None`
/// if all do.
pub type Condition<'a> = &'a mut dyn FnMut(&Batch) -> Option<Vec<u32>>;

/// What a join does.
pub struct JoinSpec {
    pub kind: JoinKind,
    pub probe_keys: Encoder,
    pub build_keys: Encoder,
    /// The columns that the condition sees, if there is one. An absent column is NULL.
    pub tested: Option<Vec<Option<Source>>>,
    /// The columns that the join returns.
    pub returned: Vec<Option<Source>>,
}

impl JoinSpec {
    /// Whether a build column is ever read from the table.
    pub fn stores(&self, column: usize) -> bool {
        let compared = !self.build_keys.is_exact() && column < self.build_keys.key_count();
        compared || self.tested.iter().flatten().chain(&self.returned).any(|&used| used == Some(Source::Build(column)))
    }

    /// Whether probing takes matched rows out of the table, so that later probe rows do not try them again.
    pub fn unlinks_rows(&self) -> bool {
        self.kind.returns_only_build_rows() && !self.trusts_codes()
    }

    /// Whether it is a semi join that returns columns of each row's first match, as the planner may ask it to.
    fn returns_first_match(&self) -> bool {
        self.kind == JoinKind::Semi && self.returned.iter().any(|source| matches!(source, Some(Source::Build(_))))
    }

    /// Whether rows with the same code always match.
    fn trusts_codes(&self) -> bool {
        self.build_keys.is_exact() && self.tested.is_none()
    }
}

/// The build side, complete.
pub struct Table {
    pub rows: usize,
    pub index: Index,
    pub store: Store,
    /// No build row has more bytes of strings.
    pub widest_row: usize,
    /// Nonzero for each row that has matched. Empty unless the kind of join tracks build matches.
    pub matches: Array<AtomicU8>,
}

impl Table {
    /// Those of `rows` that never matched, as the join returns them.
    pub fn unmatched(&self, spec: &JoinSpec, rows: Range<usize>) -> Batch {
        let matches = &**self.matches;
        let rows: Vec<u32> = rows.filter(|&row| matches[row].load(Relaxed) == 0).map(|row| row as u32).collect();
        assemble(&spec.returned, None, Some((&self.store, &rows)))
    }

    /// Prepares the table for another probe side.
    pub fn forget_matches(&self) {
        self.matches.iter().for_each(|flag| flag.store(0, Relaxed));
    }
}

/// Sets a flag. True for the one caller, in any process, who was first.
fn claim(flag: &AtomicU8) -> bool {
    flag.load(Relaxed) == 0 && flag.swap(1, Relaxed) == 0
}

/// Takes the matched rows that follow each of `rows` out of their chain. Racing processes skip only matched rows too.
fn unlink_matched(successors: &[AtomicU32], matches: &[AtomicU8], rows: &[u32]) {
    for link in rows.iter().map(|&row| &successors[row as usize]) {
        while let Some(next) =
            (link.load(Relaxed) as usize).checked_sub(1).filter(|&next| matches[next].load(Relaxed) != 0)
        {
            link.store(successors[next].load(Relaxed), Relaxed);
        }
    }
}

/// Rows of one side or both, side by side. A missing side is NULL.
fn assemble(columns: &[Option<Source>], probe: Option<(&Batch, &[u32])>, build: Option<(&Store, &[u32])>) -> Batch {
    let len = probe.map(|(_, rows)| rows.len()).or(build.map(|(_, rows)| rows.len())).unwrap_or(0);
    if len == 0 {
        return Batch::default();
    }
    let is_whole = |(batch, rows): (&Batch, &[u32])| {
        len == batch.len && rows.iter().zip(0..).fold(true, |whole, (&row, position)| whole & (row == position))
    };
    let whole = probe.is_some_and(is_whole);
    let columns = columns.iter().map(|source| match (source, probe, build) {
        (&Some(Source::Prober(column)), Some((batch, _)), _) if whole => batch.columns[column].clone(),
        (&Some(Source::Prober(column)), Some((batch, rows)), _) => batch.columns[column].take(rows),
        (&Some(Source::Build(column)), _, Some((store, rows))) => store.take(column, rows),
        _ => Vector::null(len),
    });
    Batch { len, columns: columns.collect() }
}

/// Probe rows, each with a build row.
#[derive(Default)]
struct Pairs {
    probe: Vec<u32>,
    build: Vec<u32>,
}

impl Pairs {
    fn retain(&mut self, mut keep: impl FnMut(u32, u32) -> bool) {
        let mut kept = 0;
        for pair in 0..self.probe.len() {
            let (probe, build) = (self.probe[pair], self.build[pair]);
            (self.probe[kept], self.build[kept]) = (probe, build);
            kept += usize::from(keep(probe, build));
        }
        self.probe.truncate(kept);
        self.build.truncate(kept);
    }

    fn select(&mut self, pairs: &[u32]) {
        if pairs.len() < self.probe.len() {
            self.probe = pairs.iter().map(|&pair| self.probe[pair as usize]).collect();
            self.build = pairs.iter().map(|&pair| self.build[pair as usize]).collect();
        }
    }
}

/// One batch on its way through a table.
pub struct Prober {
    batch: Batch,
    /// The rows that have candidates left, each with its next.
    cursors: Pairs,
    /// Candidates that an earlier step had no room for.
    waiting: Pairs,
    /// The most candidates that a row tries in the next step.
    quota: usize,
    /// Empty where the kind of join does not care.
    matched: Vec<bool>,
}

impl Prober {
    pub fn new(batch: Batch, spec: &mut JoinSpec, table: &Table) -> Self {
        let codes = spec.probe_keys.encode(&batch);
        let cares = spec.kind.keeps_unmatched_probe_rows() || spec.kind.stops_at_first_match();
        let mut matched = vec![false; if cares { batch.len } else { 0 }];
        let mut cursors = Pairs::default();
        if table.rows == 0 {
            // Nothing can match.
        } else if spec.kind.stops_at_first_match() && spec.trusts_codes() && !spec.returns_first_match() {
            table.index.contains(&codes).into_iter().for_each(|row| matched[row as usize] = true);
        } else {
            (cursors.probe, cursors.build) = table.index.find(&codes);
        }
        if spec.kind.returns_only_build_rows() && spec.trusts_codes() {
            // A chain matches as a whole, so only the first to reach it walks it.
            let matches = &**table.matches;
            cursors.retain(|_, first| claim(&matches[first as usize]));
        }
        let quota = if spec.kind.stops_at_first_match() { 1 } else { BATCH_ROWS };
        Self { batch, cursors, waiting: Pairs::default(), quota, matched }
    }

    /// Does a bounded amount of work, and returns its rows, which may be none. `None` once no candidate is left.
    pub fn step(&mut self, spec: &mut JoinSpec, table: &Table, condition: Condition<'_>) -> Option<Batch> {
        let mut pairs = match (self.waiting.probe.is_empty(), self.cursors.probe.is_empty()) {
            (true, true) => return None,
            (true, false) => self.advance(table, spec.unlinks_rows()),
            (false, _) => std::mem::take(&mut self.waiting),
        };
        // The strings of a shared table are copied for each pair.
        let room = (BATCH_BYTES / table.widest_row.max(1)).max(1);
        if matches!(table.store, Store::Shared(_)) && pairs.probe.len() > room {
            self.waiting = Pairs { probe: pairs.probe.split_off(room), build: pairs.build.split_off(room) };
        }
        let matches = &**table.matches;
        let is_unmatched = |build: u32| matches[build as usize].load(Relaxed) == 0;
        if spec.unlinks_rows() {
            pairs.retain(|_, build| is_unmatched(build));
        }
        table.store.arrange(&mut pairs.probe, &mut pairs.build);
        self.verify(&mut pairs, spec, &table.store, condition);

        if spec.returns_first_match() {
            pairs.retain(|probe, _| !std::mem::replace(&mut self.matched[probe as usize], true));
        } else if !self.matched.is_empty() {
            pairs.probe.iter().for_each(|&row| self.matched[row as usize] = true);
        }
        if spec.kind == JoinKind::RightSemi && !spec.trusts_codes() {
            pairs.retain(|_, build| claim(&matches[build as usize]));
        } else if spec.kind.tracks_build_matches() {
            // Writing a flag again would take its cache line from the other processes.
            pairs
                .build
                .iter()
                .filter(|&&row| is_unmatched(row))
                .for_each(|&row| matches[row as usize].store(1, Relaxed));
        }
        if spec.kind.stops_at_first_match() {
            self.cursors.retain(|probe, _| !self.matched[probe as usize]);
        }
        Some(match spec.kind {
            JoinKind::Semi if !spec.returns_first_match() => Batch::default(),
            JoinKind::Anti | JoinKind::RightAnti => Batch::default(),
            _ => assemble(&spec.returned, Some((&self.batch, &pairs.probe)), Some((&table.store, &pairs.build))),
        })
    }

    /// The next candidates of every row, at most a batch of them.
    fn advance(&mut self, table: &Table, unlinks: bool) -> Pairs {
        if !table.index.has_repeats() {
            return std::mem::take(&mut self.cursors);
        }
        let successors = table.index.successors();
        let rounds = self.quota;
        self.quota = (rounds * 2).min(BATCH_ROWS);
        let mut pairs = Pairs::default();
        // A round takes one candidate of each row, so that the cache misses of their chains overlap.
        for _ in 0..rounds {
            pairs.probe.extend_from_slice(&self.cursors.probe);
            pairs.build.extend_from_slice(&self.cursors.build);
            if unlinks {
                unlink_matched(successors, &table.matches, &self.cursors.build);
            }
            self.cursors
                .build
                .iter_mut()
                .for_each(|row| *row = successors[*row as usize].load(Relaxed).wrapping_sub(1));
            self.cursors.retain(|_, build| build != u32::MAX);
            if self.cursors.probe.is_empty() || pairs.probe.len() + self.cursors.probe.len() > BATCH_ROWS {
                break;
            }
        }
        pairs
    }

    /// Keeps the pairs whose keys are equal and that satisfy the condition.
    fn verify(&self, pairs: &mut Pairs, spec: &mut JoinSpec, store: &Store, condition: Condition<'_>) {
        if !spec.build_keys.is_exact() && !pairs.probe.is_empty() {
            let mut equal = vec![true; pairs.probe.len()];
            for key in 0..spec.build_keys.key_count() {
                let values = [&self.batch.columns[key].take(&pairs.probe), &store.take(key, &pairs.build)];
                spec.probe_keys.compare(&mut spec.build_keys, key, values, &mut equal);
            }
            pairs.select(&mask::selection(&equal));
        }
        if let Some(tested) = spec.tested.as_ref().filter(|_| !pairs.probe.is_empty()) {
            let candidates = assemble(tested, Some((&self.batch, &pairs.probe)), Some((store, &pairs.build)));
            condition(&candidates).inspect(|passing| pairs.select(passing));
        }
    }

    /// Which rows have matched, where the kind of join cares. A join in several passes carries these along.
    pub fn matched_mut(&mut self) -> &mut [bool] {
        &mut self.matched
    }

    /// After the last step: the probe rows that the join returns without a build row.
    pub fn finish(mut self, spec: &JoinSpec) -> Batch {
        if spec.returns_first_match() {
            return Batch::default();
        }
        if spec.kind.keeps_unmatched_probe_rows() {
            self.matched.iter_mut().for_each(|matched| *matched = !*matched);
        }
        assemble(&spec.returned, Some((&self.batch, &mask::selection(&self.matched))), None)
    }
}
