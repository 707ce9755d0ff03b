//! An array of groups, indexed by dictionary codes and small integers.

use super::NO_GROUP;
use crate::{Data, Vector, kernel, mask};

/// Past this many entries the array misses the CPU's caches as often as the hash table does.
const MOST_ENTRIES: usize = 1 << 20;

/// How many entries may be cleared for each row looked up.
const ENTRIES_PER_ROW: usize = 16;

/// The values that one key may take. Position 0 is NULL.
#[derive(Clone, Copy, PartialEq)]
enum Domain {
    Nothing,
    Dictionary { id: u64, len: usize },
    Range { min: i64, max: i64 },
}

impl Domain {
    fn of(key: &Vector) -> Option<Self> {
        let (min, max) = match (&key.data, &key.nulls) {
            (Data::Null, _) => return Some(Self::Nothing),
            (Data::Dictionary { dictionary, .. }, _) => {
                return Some(Self::Dictionary { id: dictionary.id, len: dictionary.values.len });
            }
            (Data::Int(values), None) => bounds(values),
            (Data::Int(values), Some(nulls)) => bounds_of_present(values, nulls),
            _ => return None,
        };
        Some(if min <= max { Self::Range { min, max } } else { Self::Nothing })
    }

    /// A domain for `needed` that keeps what it can of this one. A range grows by half, so that it seldom does.
    fn cover(self, needed: Self) -> Self {
        match (self, needed) {
            (_, Self::Nothing) => self,
            (Self::Range { min, max }, Self::Range { min: low, max: high }) => {
                let slack = (max.abs_diff(min) / 2) as i64;
                Self::Range {
                    min: if low < min { low.min(min.saturating_sub(slack)) } else { min },
                    max: if high > max { high.max(max.saturating_add(slack)) } else { max },
                }
            }
            _ => needed,
        }
    }

    fn positions(self) -> usize {
        match self {
            Self::Nothing => 1,
            Self::Dictionary { len, .. } => len + 1,
            Self::Range { min, max } => (max.abs_diff(min) as usize).saturating_add(2),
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
            rows_seen: 0,
            laid_out_at: 0,
            paused_until: 0,
        }
    }

    pub(super) fn is_in_use(&self) -> bool {
        !self.groups.is_empty()
    }

    pub(super) fn memory(&self) -> usize {
        self.groups.capacity() * size_of::<u32>()
    }

    pub(super) fn clear(&mut self) {
        self.groups.clear();
    }

    /// The group of each row, and the rows whose group is not known. `None` if the keys do not fit an array.
    pub(super) fn find(&mut self, keys: &[Vector]) -> Option<(Vec<u32>, Vec<u32>)> {
        let rows = keys.first()?.len;
        self.rows_seen += rows;
        if self.rows_seen < self.paused_until {
            return None;
        }
        let flatten_constant =
            |key: &Vector| if let Data::Constant(_) = key.data { key.flatten() } else { key.clone() };
        let keys: Vec<_> = keys.iter().map(flatten_constant).collect();
        self.lay_out(&keys)?;

        self.entries.clear();
        self.entries.resize(rows, 0);
        for (key, domain) in keys.iter().zip(&self.domains) {
            let (positions, nulls) = (domain.positions() as u32, key.nulls.as_deref().map(Vec::as_slice));
            match (&key.data, *domain) {
                (Data::Dictionary { codes, .. }, _) => add_key(&mut self.entries, positions, codes, 0, nulls),
                (Data::Int(values), Domain::Range { min, .. }) => {
                    add_key(&mut self.entries, positions, values, min, nulls);
                }
                _ => self.entries.iter_mut().for_each(|entry| *entry *= positions),
            }
        }
        let known = self.groups.as_slice();
        let groups: Vec<_> = self.entries.iter().map(|&entry| known[entry as usize]).collect();
        let unknown = rows_without_group(&groups);
        Some((groups, unknown))
    }

    /// Records the group of a row of the last batch.
    pub(super) fn remember(&mut self, row: u32, group: u32) {
        self.groups[self.entries[row as usize] as usize] = group;
    }

    fn lay_out(&mut self, keys: &[Vector]) -> Option<()> {
        self.domains.resize(keys.len(), Domain::Nothing);
        for (key, domain) in keys.iter().zip(&mut self.domains) {
            let covering = domain.cover(Domain::of(key)?);
            if covering != *domain {
                *domain = covering;
                self.groups.clear();
            }
        }
        if self.is_in_use() {
            return Some(());
        }
        let entries = self.domains.iter().fold(1usize, |product, domain| product.saturating_mul(domain.positions()));
        if entries > self.most_entries {
            self.domains.clear();
            self.paused_until = self.rows_seen * 4;
            return None;
        }
        if entries > (self.rows_seen - self.laid_out_at) * ENTRIES_PER_ROW {
            return None;
        }
        self.laid_out_at = self.rows_seen;
        self.groups.resize(entries, NO_GROUP);
        Some(())
    }
}

trait Code: Copy + Into<i64> {}
impl Code for u32 {}
impl Code for i64 {}

kernel! {
    fn bounds(values: &[i64]) -> (i64, i64) {
        values.iter().fold((i64::MAX, i64::MIN), |(min, max), &value| (min.min(value), max.max(value)))
    }

    fn bounds_of_present(values: &[i64], nulls: &[bool]) -> (i64, i64) {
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

    fn rows_without_group(groups: &[u32]) -> Vec<u32> {
        if groups.iter().fold(0, |highest, &group| group.max(highest)) != NO_GROUP {
            return Vec::new();
        }
        mask::selection(&groups.iter().map(|&group| group == NO_GROUP).collect::<Vec<_>>())
    }
}
