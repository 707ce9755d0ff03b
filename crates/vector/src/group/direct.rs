//! An array of groups, indexed by dictionary codes and small integers.

use super::NO_GROUP;
use crate::functions::min_max;
use crate::{Data, Decimal, Vector, kernel, mask};

/// Past this many entries the array misses the CPU's caches as often as the hash table does.
const MOST_ENTRIES: usize = 1 << 20;

/// How many entries may be cleared for each row looked up.
const ENTRIES_PER_ROW: usize = 16;

/// The values that one key may take. Position 0 is NULL.
#[derive(Clone, Copy, PartialEq)]
enum Domain {
    Nothing,
    Dictionary {
        id: u64,
        len: usize,
    },
    /// A dictionary with the same codes as an earlier key's, as the columns of a join's build side have.
    Twin {
        id: u64,
        of: usize,
    },
    Range {
        min: i64,
        max: i64,
        scale: u8,
    },
}

impl Domain {
    fn of(key: &Vector, earlier: &[Vector]) -> Option<Self> {
        let (values, scale) = match &key.data {
            Data::Null => return Some(Self::Nothing),
            Data::Dictionary { codes, dictionary } => {
                let (id, len) = (dictionary.id, dictionary.values.len);
                let is_twin = |other: &Vector| {
                    matches!(&other.data, Data::Dictionary { codes: others, dictionary } if dictionary.values.len == len && others == codes)
                        && other.nulls == key.nulls
                };
                return Some(
                    earlier.iter().position(is_twin).map_or(Self::Dictionary { id, len }, |of| Self::Twin { id, of }),
                );
            }
            Data::Int(values) => (values, 0),
            Data::Decimal(Decimal { units, scale, shown: None }) => (units, *scale),
            _ => return None,
        };
        let (min, max) = key.nulls.as_ref().map_or_else(|| min_max(values), |nulls| min_max_of_present(values, nulls));
        Some(if min <= max { Self::Range { min, max, scale } } else { Self::Nothing })
    }

    /// A domain for `needed` that keeps what it can of this one. A range grows by at least an eighth, so that it seldom
    /// does.
    fn cover(self, needed: Self) -> Self {
        match (self, needed) {
            (Self::Twin { .. }, _) => needed,
            (_, Self::Nothing) => self,
            (Self::Range { min, max, scale }, Self::Range { min: low, max: high, scale: other }) if scale == other => {
                let slack = (max.abs_diff(min) / 8) as i64;
                Self::Range {
                    min: if low < min { low.min(min.saturating_sub(slack)) } else { min },
                    max: if high > max { high.max(max.saturating_add(slack)) } else { max },
                    scale,
                }
            }
            _ => needed,
        }
    }

    fn positions(self) -> usize {
        match self {
            Self::Nothing | Self::Twin { .. } => 1,
            Self::Dictionary { len, .. } => len + 1,
            Self::Range { min, max, .. } => (max.abs_diff(min) as usize).saturating_add(2),
        }
    }
}

pub(super) struct DirectMap {
    most_entries: usize,
    domains: Vec<Domain>,
    /// `NO_GROUP` where the table has not been asked yet. Empty while the keys do not fit.
    groups: Vec<u32>,
    /// The entry of each row of the last batch.
    entries: Vec<u32>,
    is_effective: bool,
    rows_seen: usize,
    /// The values of `rows_seen` when the array was last laid out, and before which it is not tried again.
    laid_out_at: usize,
    paused_until: usize,
}

impl DirectMap {
    pub(super) fn new(memory_limit: usize) -> Self {
        Self {
            most_entries: MOST_ENTRIES.min(memory_limit / size_of::<u32>()),
            domains: Vec::new(),
            groups: Vec::new(),
            entries: Vec::new(),
            is_effective: false,
            rows_seen: 0,
            laid_out_at: 0,
            paused_until: 0,
        }
    }

    /// Whether it knew most rows of the last batch.
    pub(super) fn is_effective(&self) -> bool {
        self.is_effective
    }

    pub(super) fn clear(&mut self) {
        self.groups.clear();
    }

    /// The group of each row, or `None` if the keys do not fit an array. `ask` gets the groups of some rows.
    pub(super) fn find(&mut self, keys: &[&Vector], ask: impl FnOnce(&[u32]) -> Vec<u32>) -> Option<Vec<u32>> {
        self.is_effective = false;
        let rows = keys.first()?.len;
        self.rows_seen += rows;
        if self.rows_seen < self.paused_until {
            return None;
        }
        let keys: Vec<_> = keys.iter().map(|key| codable(key)).collect::<Option<_>>()?;
        self.lay_out(&keys)?;

        self.entries.clear();
        self.entries.resize(rows, 0);
        for (key, domain) in keys.iter().zip(&self.domains) {
            let (positions, nulls) = (domain.positions() as u32, key.nulls.as_deref().map(Vec::as_slice));
            match (&key.data, *domain) {
                (_, Domain::Twin { .. }) => {}
                (Data::Dictionary { codes, .. }, _) => add_key(&mut self.entries, positions, codes, 0, nulls),
                (Data::Int(values) | Data::Decimal(Decimal { units: values, .. }), Domain::Range { min, .. }) => {
                    add_key(&mut self.entries, positions, values, min, nulls);
                }
                _ => self.entries.iter_mut().for_each(|entry| *entry *= positions),
            }
        }
        let (known, entries) = (self.groups.as_mut_slice(), self.entries.as_slice());
        let mut groups: Vec<_> = entries.iter().map(|&entry| known[entry as usize]).collect();
        let unknown = rows_without_group(&groups);
        self.is_effective = unknown.len() < rows / 4;
        if unknown.is_empty() {
            return Some(groups);
        }
        let entry_of = |row: u32| entries[row as usize] as usize;
        let (mut firsts, mut count) = (vec![0; unknown.len()], 0);
        for &row in &unknown {
            firsts[count] = row;
            count += usize::from(std::mem::replace(&mut known[entry_of(row)], 0) == NO_GROUP);
        }
        firsts.iter().zip(ask(&firsts[..count])).for_each(|(&row, group)| known[entry_of(row)] = group);
        unknown.iter().for_each(|&row| groups[row as usize] = known[entry_of(row)]);
        Some(groups)
    }

    fn lay_out(&mut self, keys: &[Vector]) -> Option<()> {
        self.domains.resize(keys.len(), Domain::Nothing);
        let mut is_new = false;
        for (at, domain) in self.domains.iter_mut().enumerate() {
            let covering = domain.cover(Domain::of(&keys[at], &keys[..at])?);
            is_new |= matches!(covering, Domain::Dictionary { .. }) && covering != *domain;
            if covering != *domain {
                *domain = covering;
                self.groups.clear();
            }
        }
        if !self.groups.is_empty() {
            return Some(());
        }
        let entries = self.domains.iter().fold(1usize, |product, domain| product.saturating_mul(domain.positions()));
        if entries > self.most_entries {
            self.domains.clear();
            self.paused_until = self.rows_seen * 4;
            return None;
        }
        // A new dictionary may serve this batch only, and must then pay for itself within it.
        let affordable = if is_new { keys[0].len / 2 } else { (self.rows_seen - self.laid_out_at) * ENTRIES_PER_ROW };
        if entries > affordable {
            return None;
        }
        self.laid_out_at = self.rows_seen;
        self.groups.resize(entries, NO_GROUP);
        Some(())
    }
}

/// The key with constants spelled out, and floats as integers. `None` for floats that are not whole and small.
fn codable(key: &Vector) -> Option<Vector> {
    let key = if let Data::Constant(_) = key.data { key.flatten() } else { key.clone() };
    let Data::Float(values) = &key.data else { return Some(key) };
    // The first value spares most batches of fractions the whole test.
    let whole = as_whole(&values[..1]).and_then(|_| as_whole(values))?;
    Some(Vector { data: Data::Int(whole.into()), ..key })
}

trait Code: Copy + Into<i64> {}
impl Code for u32 {}
impl Code for i64 {}

kernel! {
    fn min_max_of_present(values: &[i64], nulls: &[bool]) -> (i64, i64) {
        values.iter().zip(nulls).fold((i64::MAX, i64::MIN), |(min, max), (&value, &null)| {
            (min.min(if null { i64::MAX } else { value }), max.max(if null { i64::MIN } else { value }))
        })
    }

    /// Appends one key's position to each entry, as a digit in base `positions`.
    fn add_key<T: Code>(entries: &mut [u32], positions: u32, values: &[T], first: i64, nulls: Option<&[bool]>) {
        let position = |value: T| (value.into() as u32).wrapping_sub(first as u32).wrapping_add(1);
        let rows = entries.iter_mut().zip(values);
        match nulls {
            None => rows.for_each(|(entry, &value)| *entry = *entry * positions + position(value)),
            Some(nulls) => rows.zip(nulls).for_each(|((entry, &value), &null)| {
                *entry = *entry * positions + if null { 0 } else { position(value) };
            }),
        }
    }

    fn as_whole(values: &[f64]) -> Option<Vec<i64>> {
        // Adding this rounds a small float to a whole number, which is then the low bits of the sum.
        const SHIFTER: f64 = (3u64 << 51) as f64;
        let (mut whole, mut is_exact) = (vec![0; values.len()], true);
        for (whole, &value) in whole.iter_mut().zip(values) {
            let shifted = value + SHIFTER;
            *whole = (shifted.to_bits() as i64).wrapping_sub(SHIFTER.to_bits() as i64);
            is_exact &= (shifted - SHIFTER == value) & (value.abs() < f64::from(u32::MAX));
        }
        is_exact.then_some(whole)
    }

    fn rows_without_group(groups: &[u32]) -> Vec<u32> {
        if groups.iter().fold(0, |highest, &group| group.max(highest)) != NO_GROUP {
            return Vec::new();
        }
        mask::selection(&groups.iter().map(|&group| group == NO_GROUP).collect::<Vec<_>>())
    }
}
