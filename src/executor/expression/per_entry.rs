//! Evaluates a term that reads one column once for each entry of that column's dictionary, or for each of its integers.

use std::cell::RefMut;
use std::rc::Rc;

use ao_vector::functions::min_max;
use ao_vector::{Batch, Data, Dictionary, Kind, MOST_RESULT_BYTES, Scalar, Truth, Vector, VectorBuilder, mask};

use super::leaves::{INTERPRETER_COST, SUBQUERY_COST};
use super::probing::Probing;
use super::statistics::{Blocks, Outcomes, ValueRange};
use super::term::{Form, Term, Traits, sparse_batch};
use super::{Mode, Scope};

/// Kernels go through a whole dictionary once the rows seen are this fraction of its entries.
const ENTRIES_PER_ROW: usize = 8;
/// Results are remembered entry by entry from this fraction on.
const PLACES_PER_ROW: usize = 256;
/// A dictionary up to this size is gone through to judge blocks, before any row is seen.
const SMALL_DICTIONARY: usize = 4096;
const MOST_REMEMBERED_BYTES: usize = 16 << 20;
/// What PostgreSQL has computed is remembered for integers, such as dates, within a range of this size.
const RANGE_ENTRIES: usize = 1 << 16;
const SUBQUERY_RANGE_ENTRIES: usize = 1 << 20;
const UNKNOWN: u32 = u32::MAX;

pub struct PerEntry {
    inner: Term,
    kind: Kind,
    scope: Scope,
    /// Its place among the scope's caches.
    slot: usize,
}

/// What the entries of a cache stand for.
#[derive(Clone, Copy, PartialEq)]
enum Entries {
    OfDictionary(u64),
    /// The integers from this one on.
    Integers(i64),
}

pub(super) struct Cache {
    entries: Entries,
    rows_seen: usize,
    /// `Some(None)` once evaluating all entries has been declined. Some may belong to no visible row, so that must not
    /// raise errors.
    all: Option<Option<AllEntries>>,
    used: Option<UsedEntries>,
}

struct AllEntries {
    /// The result for each entry, and then for NULL unless that is NULL.
    results: Rc<Dictionary>,
    keeps_nulls: bool,
    truth: Option<(Truth, Outcomes)>,
}

struct UsedEntries {
    /// For each entry and then for NULL, its row in `results`.
    places: Vec<u32>,
    results: VectorBuilder,
}

impl PerEntry {
    /// `inner` has results of `kind`.
    pub fn term(inner: Term, kind: Kind, scope: &Scope) -> Term {
        let slot = scope.shared.slots.replace(scope.shared.slots.get() + 1);
        Traits::of([&inner]).term(Self { inner, kind, scope: scope.clone(), slot })
    }

    fn column(&self) -> usize {
        self.inner.columns[0]
    }

    /// The results for a batch of integers that repeat within a narrow range, where PostgreSQL computes them.
    fn by_integer(&mut self, batch: &Batch, mode: Mode) -> Option<Vector> {
        let Data::Int(values) = &batch.columns[self.column()].data else { return None };
        let is_interpreted = self.inner.cost >= INTERPRETER_COST && (mode == Mode::Raise || !self.inner.can_fail);
        if !is_interpreted || values.is_sorted_by(i64::lt) {
            return None;
        }
        let (least, greatest) = min_max(values);
        let entries = if self.inner.cost >= SUBQUERY_COST { SUBQUERY_RANGE_ENTRIES } else { RANGE_ENTRIES };
        let holds = |first: i64| first <= least && greatest.abs_diff(first) < entries as u64;
        let known = self.scope.shared.caches.borrow().get(self.slot).and_then(|cache| Some(cache.as_ref()?.entries));
        let first = match known {
            Some(Entries::Integers(first)) if holds(first) => first,
            _ => Some(least.saturating_sub(entries as i64 / 4)).filter(|&first| holds(first))?,
        };
        let codes = Rc::new(values.iter().map(|value| value.abs_diff(first) as u32).collect());
        let mut cache = Cache::of(&self.scope, self.slot, Entries::Integers(first), batch.len);
        cache.used_entries(&mut self.inner, self.kind, (&codes, entries), batch, mode)
    }
}

impl Cache {
    /// The cache in a slot, after `rows` more rows. It starts afresh if it was of other entries.
    fn of(scope: &Scope, slot: usize, entries: Entries, rows: usize) -> RefMut<'_, Self> {
        RefMut::map(scope.shared.caches.borrow_mut(), |caches| {
            caches.resize_with(scope.shared.slots.get(), || None);
            caches[slot].take_if(|cache| cache.entries != entries);
            let cache = caches[slot].get_or_insert(Self { entries, rows_seen: 0, all: None, used: None });
            cache.rows_seen += rows;
            cache
        })
    }

    /// The results for all entries, if they are known or worth getting.
    fn all_entries(&mut self, term: &mut Term, dictionary: &Dictionary) -> Option<&mut AllEntries> {
        let affordable = if term.cost < INTERPRETER_COST { self.rows_seen * ENTRIES_PER_ROW } else { self.rows_seen };
        if self.all.is_none() && self.used.is_none() && dictionary.values.len <= affordable {
            self.all = Some(AllEntries::new(term, &dictionary.values));
        }
        self.all.as_mut()?.as_mut()
    }

    /// The results for a batch whose rows have these codes, of so many entries. Only new entries are evaluated.
    fn used_entries(
        &mut self,
        term: &mut Term,
        kind: Kind,
        (codes, entries): (&Rc<Vec<u32>>, usize),
        batch: &Batch,
        mode: Mode,
    ) -> Option<Vector> {
        if term.cost < INTERPRETER_COST || self.rows_seen * PLACES_PER_ROW < entries {
            return term.values(batch, mode);
        }
        let mut used = (self.used.take().filter(|used| used.results.bytes() < MOST_REMEMBERED_BYTES))
            .unwrap_or_else(|| UsedEntries { places: vec![UNKNOWN; entries + 1], results: VectorBuilder::new(kind) });
        let codes = codes_with_null(codes, &batch.columns[term.columns[0]], entries);
        let mut new_rows = Vec::new();
        for (row, &code) in (0..).zip(codes.iter()) {
            if used.places[code as usize] == UNKNOWN {
                used.places[code as usize] = (used.results.len() + new_rows.len()) as u32;
                new_rows.push(row);
            }
        }
        let new_results = term.values_for(&new_rows, batch, mode)?;
        (0..new_results.len).for_each(|row| used.results.push(new_results.get(row)));
        let mut results = VectorBuilder::with_capacity(kind, batch.len);
        let used = self.used.insert(used);
        for &code in codes.iter() {
            (results.bytes() <= MOST_RESULT_BYTES).then_some(())?;
            results.push(used.results.get(used.places[code as usize] as usize));
        }
        Some(results.finish())
    }
}

/// The codes, with `null_code` in NULL rows.
fn codes_with_null(codes: &Rc<Vec<u32>>, input: &Vector, null_code: usize) -> Rc<Vec<u32>> {
    let Some(nulls) = &input.nulls else { return codes.clone() };
    Rc::new(
        codes.iter().zip(nulls.iter()).map(|(&code, &is_null)| if is_null { null_code as u32 } else { code }).collect(),
    )
}

impl AllEntries {
    fn new(term: &mut Term, entries: &Vector) -> Option<Self> {
        let mut evaluate = |values: Vector| {
            let batch = sparse_batch(values.len, [(term.columns[0], values)]);
            term.values(&batch, Mode::Probe).map(|results| results.flatten())
        };
        let (results, of_null) = (evaluate(entries.clone())?, evaluate(Vector::null(1))?);
        let keeps_nulls = of_null.get(0) == Scalar::Null;
        let results = if keeps_nulls { results } else { Vector::concat(&[results, of_null]) };
        Some(Self { results: Dictionary::new(results), keeps_nulls, truth: None })
    }

    /// Each row's position in `results`, and the rows that are NULL whatever is there.
    fn codes(&self, codes: &Rc<Vec<u32>>, input: &Vector) -> (Rc<Vec<u32>>, Option<Rc<Vec<bool>>>) {
        if self.keeps_nulls {
            (codes.clone(), input.nulls.clone())
        } else {
            (codes_with_null(codes, input, self.results.values.len - 1), None)
        }
    }

    fn truth(&mut self) -> &(Truth, Outcomes) {
        self.truth.get_or_insert_with(|| {
            let truth = Truth::of(&self.results.values);
            let (trues, nulls) =
                (mask::count(&truth.is_true), truth.nulls.as_ref().map_or(0, |nulls| mask::count(nulls)));
            let outcomes = Outcomes {
                can_be_true: trues > 0,
                can_be_false: trues + nulls < truth.is_true.len(),
                can_be_null: nulls > 0,
            };
            (truth, outcomes)
        })
    }
}

impl Form for PerEntry {
    fn values(&mut self, batch: &Batch, mode: Mode) -> Option<Vector> {
        let input = &batch.columns[self.column()];
        match &input.data {
            Data::Dictionary { codes, dictionary } => {
                let mut cache = Cache::of(&self.scope, self.slot, Entries::OfDictionary(dictionary.id), batch.len);
                let Some(all) = cache.all_entries(&mut self.inner, dictionary) else {
                    return cache.used_entries(&mut self.inner, self.kind, (codes, dictionary.values.len), batch, mode);
                };
                let (codes, nulls) = all.codes(codes, input);
                Some(Vector {
                    len: batch.len,
                    data: Data::Dictionary { codes, dictionary: all.results.clone() },
                    nulls,
                })
            }
            Data::Constant(_) | Data::Null if input.nulls.is_none() && batch.len > 0 => {
                Some(self.inner.values_for(&[0], batch, mode)?.repeat(batch.len))
            }
            _ => self.by_integer(batch, mode).or_else(|| self.inner.values(batch, mode)),
        }
    }

    fn truth(&mut self, batch: &Batch, mode: Mode) -> Option<Truth> {
        let input = &batch.columns[self.column()];
        let Data::Dictionary { codes, dictionary } = &input.data else {
            let remembered = self.by_integer(batch, mode).map(|values| Truth::of(&values));
            return remembered.or_else(|| self.inner.truth(batch, mode));
        };
        let mut cache = Cache::of(&self.scope, self.slot, Entries::OfDictionary(dictionary.id), batch.len);
        let Some(all) = cache.all_entries(&mut self.inner, dictionary).filter(|all| all.results.values.len > 0) else {
            let is_kernels = self.inner.cost < INTERPRETER_COST;
            return if is_kernels {
                self.inner.truth(batch, mode)
            } else {
                let values =
                    cache.used_entries(&mut self.inner, self.kind, (codes, dictionary.values.len), batch, mode);
                values.map(|values| Truth::of(&values))
            };
        };
        let (codes, nulls) = all.codes(codes, input);
        let (entries, _) = all.truth();
        let nulls = mask::union(nulls, entries.nulls.as_ref().map(|nulls| Rc::new(mask::look_up(nulls, &codes))));
        Some(Truth::new(mask::look_up(&entries.is_true, &codes), nulls))
    }

    fn value_range(&mut self, blocks: &mut dyn Blocks) -> Option<ValueRange> {
        self.inner.value_range(blocks)
    }

    fn probing(&mut self) -> Option<Probing> {
        self.inner.probing()
    }

    fn outcomes(&mut self, blocks: &mut dyn Blocks) -> Outcomes {
        let by_bounds = self.inner.outcomes(blocks);
        if !by_bounds.can_be_true || !by_bounds.can_be_false {
            return by_bounds;
        }
        let mut by_entries = || {
            let dictionary = blocks.dictionary(self.column())?;
            let has_nulls = blocks.summary(self.column())?.nulls > 0;
            // Parameters that no row has needed yet may fail.
            let is_cheap = dictionary.values.len <= SMALL_DICTIONARY && !self.inner.can_fail;
            let rows = if is_cheap { SMALL_DICTIONARY / ENTRIES_PER_ROW } else { 0 };
            let mut cache = Cache::of(&self.scope, self.slot, Entries::OfDictionary(dictionary.id), rows);
            let all = cache.all_entries(&mut self.inner, &dictionary)?;
            let outcomes = all.truth().1;
            Some(Outcomes { can_be_null: outcomes.can_be_null || (has_nulls && all.keeps_nulls), ..outcomes })
        };
        by_entries().map_or(by_bounds, |by_entries| by_bounds.intersection(by_entries))
    }
}
