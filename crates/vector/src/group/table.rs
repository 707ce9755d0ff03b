//! The hash table of groups: open addressing, with the keys stored column by column.
//!
//! A batch is probed by hash alone, in a loop that has no branch to mispredict and is the same for every type. Keys
//! are compared afterwards, a column at a time, and the rare row that matched the wrong group is looked up again.

use std::hint::select_unpredictable;

use super::column::Column;
use super::{KeyColumn, NO_GROUP};
use crate::cpu::prefetch;
use crate::key::{KeyHasher, KeyKind};
use crate::{Batch, Kind, Vector};

/// How many rows ahead a slot is fetched into the cache.
const PREFETCH_DISTANCE: usize = 32;

/// In a table of few groups, a search for another key then mostly ends at its first slot.
const LEAST_SLOTS: usize = 256;

/// The low half of a key's hash above its group's number plus one, or zero.
type Slot = u64;

fn slot_for(hash: u64, group: u32) -> Slot {
    hash << 32 | u64::from(group + 1)
}

fn group_in(slot: Slot) -> u32 {
    (slot as u32).wrapping_sub(1)
}

fn holds_hash(slot: Slot, hash: u64) -> bool {
    (slot >> 32) as u32 == hash as u32
}

pub(super) fn spare_bits(hash: u64) -> u32 {
    (hash >> 32) as u32
}

pub(super) struct Table {
    /// A power of two of them, at most half in use. A slot's top bits say where its search starts.
    slots: Vec<Slot>,
    /// The columns that are compared, each with its position among the caller's.
    keys: Vec<(KeyHasher, usize)>,
    /// The positions of the caller's columns that are kept as they came: those with no equality, or whose normal form
    /// is not the value.
    carried: Vec<usize>,
    /// The normalized keys, then the carried columns.
    columns: Vec<Column>,
    /// Where each of the caller's columns is in `columns`.
    shown: Vec<usize>,
    spare_bits: Vec<u32>,
}

/// What probing by hash found for a batch.
struct Found {
    groups: Vec<u32>,
    /// The first row of each new group.
    added: Vec<u32>,
    /// The rows whose group is yet to be confirmed.
    matched: Vec<u32>,
}

impl Table {
    pub(super) fn new(specs: &[KeyColumn]) -> Self {
        let (mut keys, mut carried, mut columns) = (Vec::new(), Vec::new(), Vec::new());
        let mut shown = vec![0; specs.len()];
        for (position, spec) in specs.iter().enumerate() {
            let (normal_form, is_the_value) = match &spec.equality {
                None => (None, false),
                Some(KeyKind::Float) => (Some(Kind::Int), false),
                Some(KeyKind::Numeric | KeyKind::PaddedBytes) => (Some(Kind::Bytes), false),
                Some(KeyKind::Int | KeyKind::Bytes | KeyKind::Foreign(_)) => (Some(spec.kind), true),
            };
            shown[position] = columns.len();
            keys.extend(spec.equality.clone().map(|equality| (KeyHasher::new(equality), position)));
            columns.extend(normal_form.map(Column::new));
            carried.extend((!is_the_value).then_some(position));
        }
        for &position in &carried {
            shown[position] = columns.len();
            columns.push(Column::new(specs[position].kind));
        }
        Self { slots: Vec::new(), keys, carried, columns, shown, spare_bits: Vec::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.spare_bits.len()
    }

    /// Counts the slots that the groups need, so that a table that was cleared starts small.
    pub(super) fn memory(&self) -> usize {
        let per_group = 3 * size_of::<Slot>() + size_of::<u32>();
        self.len() * per_group + self.columns.iter().map(Column::memory).sum::<usize>()
    }

    pub(super) fn clear(&mut self) {
        // A table that once was large would otherwise be cleared in full for each small partition.
        if self.slots.len() > 16 * self.len().max(crate::BATCH_ROWS) {
            self.slots.truncate(self.slots.len() / 2);
        }
        self.slots.fill(0);
        self.spare_bits.clear();
        self.columns.iter_mut().for_each(Column::clear);
    }

    pub(super) fn spare_bits(&self) -> &[u32] {
        &self.spare_bits
    }

    pub(super) fn keys(&self, groups: &[u32]) -> Vec<Vector> {
        self.shown.iter().map(|&column| self.columns[column].take(groups)).collect()
    }

    /// Those of the caller's columns that tell groups apart.
    pub(super) fn compared<'a>(&self, keys: &'a Batch) -> Vec<&'a Vector> {
        self.keys.iter().map(|(_, position)| &keys.columns[*position]).collect()
    }

    /// The caller's columns as the table stores them, and the hash of each row.
    pub(super) fn hash(&mut self, keys: &Batch) -> (Vec<Vector>, Vec<u64>) {
        let mut hashes = vec![0; keys.len];
        let compared = self.keys.iter_mut().map(|(key, position)| {
            let normalized = key.normalize(&keys.columns[*position]);
            key.hash(&normalized, &mut hashes);
            normalized
        });
        let carried = self.carried.iter().map(|&position| keys.columns[position].clone());
        (compared.chain(carried).collect(), hashes)
    }

    pub(super) fn insert(&mut self, keys: &Batch) -> Vec<u32> {
        let (columns, hashes) = self.hash(keys);
        let flat: Vec<_> = columns.iter().map(Vector::flatten).collect();
        self.reserve(keys.len);
        let Found { mut groups, added, matched } = self.probe::<true>(&hashes);
        self.append(&flat, &hashes, &added);
        if self.all_equal(&flat, &matched, &groups) {
            return groups;
        }
        for row in matched {
            let hash = hashes[row as usize];
            let position = self.search(&flat, row as usize, hash);
            if self.slots[position] == 0 {
                self.slots[position] = slot_for(hash, self.len() as u32);
                self.append(&flat, &hashes, &[row]);
            }
            groups[row as usize] = group_in(self.slots[position]);
        }
        groups
    }

    pub(super) fn find(&mut self, keys: &Batch) -> Vec<u32> {
        if self.len() == 0 {
            return vec![NO_GROUP; keys.len];
        }
        let (columns, hashes) = self.hash(keys);
        let flat: Vec<_> = columns[..self.keys.len()].iter().map(Vector::flatten).collect();
        let Found { mut groups, matched, .. } = self.probe::<false>(&hashes);
        if !self.all_equal(&flat, &matched, &groups) {
            for row in matched.into_iter().map(|row| row as usize) {
                groups[row] = group_in(self.slots[self.search(&flat, row, hashes[row])]);
            }
        }
        groups
    }

    /// Whether each of these rows has the key of its group.
    fn all_equal(&self, flat: &[Vector], rows: &[u32], groups: &[u32]) -> bool {
        let mut compared = self.keys.iter().zip(&self.columns).zip(flat);
        compared.all(|(((key, _), column), values)| column.all_equal(key.kind(), values, rows, groups))
    }

    fn append(&mut self, flat: &[Vector], hashes: &[u64], rows: &[u32]) {
        if !rows.is_empty() {
            self.spare_bits.extend(rows.iter().map(|&row| spare_bits(hashes[row as usize])));
            self.columns.iter_mut().zip(flat).for_each(|(column, values)| column.append(values, rows));
        }
    }

    /// How far to shift a slot to get the position where its search starts.
    fn shift(&self) -> u32 {
        Slot::BITS - self.slots.len().ilog2()
    }

    /// The slot of the row's group, or the empty one where it belongs.
    fn search(&self, keys: &[Vector], row: usize, hash: u64) -> usize {
        let mut position = (hash << 32 >> self.shift()) as usize;
        loop {
            let slot = self.slots[position];
            let mut compared = self.keys.iter().zip(&self.columns).zip(keys);
            if slot == 0
                || holds_hash(slot, hash)
                    && compared.all(|(((key, _), column), values)| {
                        key.kind().equal(values.get(row), column.get(group_in(slot)))
                    })
            {
                return position;
            }
            position = (position + 1) & (self.slots.len() - 1);
        }
    }

    /// Tries one slot for every row, then the next slot for those that met another hash, and so on. Unless it `ADDS`, a
    /// row with a new hash gets [`NO_GROUP`].
    fn probe<const ADDS: bool>(&mut self, hashes: &[u64]) -> Found {
        let (rows, first_new, shift) = (hashes.len(), self.len() as u32, self.shift());
        let slots = self.slots.as_mut_slice();
        let mask = slots.len() - 1;
        let start = |hash: u64| (hash << 32 >> shift) as usize;
        let (mut groups, mut added, mut matched) = (vec![0; rows], vec![0; rows], vec![0; rows]);
        let mut pending: Vec<u32> = (0..rows as u32).collect();
        let (mut added_count, mut matched_count, mut step) = (0, 0, 0);
        hashes.iter().take(PREFETCH_DISTANCE).for_each(|&hash| prefetch(slots.as_ptr().wrapping_add(start(hash))));
        while !pending.is_empty() {
            let mut pending_count = 0;
            for index in 0..pending.len() {
                let row = pending[index];
                if let Some(&ahead) = hashes.get(row as usize + PREFETCH_DISTANCE).filter(|_| step == 0) {
                    prefetch(slots.as_ptr().wrapping_add(start(ahead)));
                }
                let hash = hashes[row as usize];
                let slot = &mut slots[(start(hash) + step) & mask];
                let is_new = *slot == 0;
                if ADDS {
                    *slot = select_unpredictable(is_new, slot_for(hash, first_new + added_count as u32), *slot);
                }
                let is_settled = is_new | holds_hash(*slot, hash);
                groups[row as usize] = group_in(*slot);
                added[added_count] = row;
                added_count += usize::from(is_new);
                matched[matched_count] = row;
                matched_count += usize::from(is_settled & !is_new);
                pending[pending_count] = row;
                pending_count += usize::from(!is_settled);
            }
            pending.truncate(pending_count);
            step += 1;
        }
        added.truncate(added_count);
        matched.truncate(matched_count);
        Found { groups, added, matched }
    }

    fn reserve(&mut self, more: usize) {
        let needed = ((self.len() + more) * 2).next_power_of_two().max(LEAST_SLOTS);
        if needed <= self.slots.len() {
            return;
        }
        let old = std::mem::replace(&mut self.slots, vec![0; needed]);
        let shift = self.shift();
        for slot in old.into_iter().filter(|&slot| slot != 0) {
            let mut position = (slot >> shift) as usize;
            while self.slots[position] != 0 {
                position = (position + 1) & (needed - 1);
            }
            self.slots[position] = slot;
        }
    }
}
