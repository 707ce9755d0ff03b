//! Finds the build rows that have a code. Several processes may fill one index at once.
//!
//! The rows of a code form a chain. In the arrays a row is its number plus one, so that zero means none.

use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::{Array, Codes, KeySet};
use crate::kernel;
use crate::key::hash_int;

/// How many rows ahead a hash table's slots are fetched.
const PREFETCH_DISTANCE: usize = 16;
const ROW_BITS: u64 = 0xffff_ffff;

/// An exact set that also knows each key's position among its keys: a perfect hash function, a few bits a key.
struct Ranks {
    keys: Rc<KeySet>,
    /// How many keys come before each word of the bitmap.
    before: Vec<u32>,
    count: usize,
    /// No key is missing between the least and the greatest.
    gapless: bool,
}

/// The kind and size of an index, which each process works out alike.
pub struct IndexShape {
    ranks: Option<Ranks>,
    rows: usize,
}

impl IndexShape {
    /// `codes`, where known, is the set of the codes of all `rows`.
    pub fn new(rows: usize, codes: Option<&Rc<KeySet>>) -> Self {
        Self { ranks: codes.filter(|codes| codes.is_exact()).map(count_ranks), rows }
    }

    /// The lengths of the arrays of 32 and of 64 bits that [`Index::new`] needs.
    pub fn lengths(&self) -> (usize, usize) {
        match &self.ranks {
            Some(ranks) if ranks.count == self.rows => (1 + ranks.count, 0),
            Some(ranks) => (1 + self.rows + ranks.count, 0),
            None => (1 + self.rows, self.rows + self.slot_count()),
        }
    }

    fn slot_count(&self) -> usize {
        // Fewer collisions are worth more room while it is all in the cache.
        if self.rows < 1 << 13 { self.rows * 8 + 1 } else { self.rows * 2 }
    }
}

pub struct Index {
    shape: IndexShape,
    /// Whether any code repeats; then each row's successor, unless none can have one; then each rank's first row.
    narrow: Array<AtomicU32>,
    /// Without ranks: each row's code, then the slots, each with 32 bits of a hash and the code's first row.
    wide: Array<AtomicU64>,
}

impl Index {
    /// The most memory that an index takes for each row, but for small tables.
    pub const BYTES_PER_ROW: usize = 28;

    /// The arrays are zeroed, and have the shape's lengths.
    pub fn new(shape: IndexShape, narrow: Array<AtomicU32>, wide: Array<AtomicU64>) -> Self {
        Self { shape, narrow, wide }
    }

    pub fn is_hashed(&self) -> bool {
        self.shape.ranks.is_none()
    }

    pub(super) fn has_repeats(&self) -> bool {
        self.narrow[0].load(Relaxed) != 0
    }

    /// For each row, the next with the same code, plus one. Only for an index with repeats.
    pub(super) fn successors(&self) -> &[AtomicU32] {
        &self.narrow[1..=self.shape.rows]
    }

    fn heads(&self, ranks: &Ranks) -> &[AtomicU32] {
        &self.narrow[self.narrow.len() - ranks.count..]
    }

    /// Adds rows that are numbered from `first_row`. `alone` says that no other process is adding any.
    pub fn insert(&self, codes: &Codes, first_row: usize, alone: bool) {
        let repeats = match &self.shape.ranks {
            Some(ranks) if ranks.count == self.shape.rows => {
                insert_distinct(ranks, self.heads(ranks), codes, first_row);
                false
            }
            Some(ranks) => insert_ranked(ranks, self.heads(ranks), self.successors(), codes, first_row, alone),
            None => self.hash_table().insert(self.successors(), codes, first_row, alone),
        };
        if repeats {
            self.narrow[0].store(1, Relaxed);
        }
    }

    /// The rows of `codes` that are in the index, and the first build row of each.
    pub(super) fn find(&self, codes: &Codes) -> (Vec<u32>, Vec<u32>) {
        let Some(ranks) = &self.shape.ranks else { return self.hash_table().find(codes) };
        let rows = ranks.keys.select(codes);
        let firsts = find_ranked(ranks, self.heads(ranks), &codes.values, &rows);
        (rows, firsts)
    }

    /// The rows of `codes` that are in the index.
    pub(super) fn contains(&self, codes: &Codes) -> Vec<u32> {
        self.shape.ranks.as_ref().map_or_else(|| self.find(codes).0, |ranks| ranks.keys.select(codes))
    }

    fn hash_table(&self) -> HashTable<'_> {
        let (codes, slots) = self.wide.split_at(self.shape.rows);
        HashTable { codes, slots }
    }
}

impl Ranks {
    /// A function from each key of the set to its rank.
    #[inline(always)]
    fn ranker(&self) -> impl Fn(i64) -> usize {
        let (min, words, before, gapless) = (self.keys.min(), self.keys.words(), &self.before[..], self.gapless);
        #[inline(always)]
        move |key| {
            let bit = key.wrapping_sub(min) as usize;
            if gapless {
                return bit;
            }
            (before[bit / 64] + (words[bit / 64] & ((1 << (bit % 64)) - 1)).count_ones()) as usize
        }
    }
}

kernel! {
    fn count_ranks(keys: &Rc<KeySet>) -> Ranks {
        let mut before = vec![0; keys.words().len()];
        let (mut count, mut end) = (0, 0);
        for (position, (before, word)) in before.iter_mut().zip(keys.words()).enumerate() {
            *before = count;
            count += word.count_ones();
            end = if *word == 0 { end } else { position * 64 + 64 - word.leading_zeros() as usize };
        }
        Ranks { keys: keys.clone(), before, count: count as usize, gapless: count as usize == end }
    }

    fn insert_distinct(ranks: &Ranks, heads: &[AtomicU32], codes: &Codes, first_row: usize) {
        let rank = ranks.ranker();
        codes.for_each(|row, code| heads[rank(code)].store((first_row + row + 1) as u32, Relaxed));
    }

    fn insert_ranked(
        ranks: &Ranks,
        heads: &[AtomicU32],
        successors: &[AtomicU32],
        codes: &Codes,
        first_row: usize,
        alone: bool,
    ) -> bool {
        let rank = ranks.ranker();
        let mut repeats = false;
        codes.for_each(|row, code| {
            let (head, row) = (&heads[rank(code)], first_row + row);
            let previous = if alone {
                let previous = head.load(Relaxed);
                head.store(row as u32 + 1, Relaxed);
                previous
            } else {
                head.swap(row as u32 + 1, Relaxed)
            };
            successors[row].store(previous, Relaxed);
            repeats |= previous != 0;
        });
        repeats
    }

    fn find_ranked(ranks: &Ranks, heads: &[AtomicU32], codes: &[i64], rows: &[u32]) -> Vec<u32> {
        let rank = ranks.ranker();
        let mut firsts = vec![0; rows.len()];
        for (first, &row) in firsts.iter_mut().zip(rows) {
            *first = heads[rank(codes[row as usize])].load(Relaxed) - 1;
        }
        firsts
    }
}

/// Open addressing with linear probing, one slot for each distinct code.
struct HashTable<'a> {
    codes: &'a [AtomicU64],
    slots: &'a [AtomicU64],
}

impl HashTable<'_> {
    #[inline(always)]
    fn home(&self, hash: u64) -> usize {
        ((u128::from(hash) * self.slots.len() as u128) >> 64) as usize
    }

    #[inline(always)]
    fn after(&self, position: usize) -> usize {
        if position + 1 == self.slots.len() { 0 } else { position + 1 }
    }

    /// Calls `each` with the position, code and hash of every row that can match, its slot already on the way.
    #[inline(always)]
    fn for_each_hashed(&self, codes: &Codes, mut each: impl FnMut(usize, i64, u64)) {
        let hashes: Vec<u64> = codes.values.iter().map(|&code| hash_int(code)).collect();
        codes.for_each(|row, code| {
            if let Some(&ahead) = hashes.get(row + PREFETCH_DISTANCE) {
                prefetch(&self.slots[self.home(ahead)]);
            }
            each(row, code, hashes[row]);
        });
    }

    #[inline(always)]
    fn has_code(&self, slot: u64, code: i64) -> bool {
        self.codes[(slot & ROW_BITS) as usize - 1].load(Relaxed) == code as u64
    }

    /// The first slot from a hash's home that is empty, or that has its 32 bits and that `accept` takes.
    #[inline(always)]
    fn seek(&self, hash: u64, accept: impl Fn(u64) -> bool) -> (usize, u64) {
        let mut position = self.home(hash);
        loop {
            let slot = self.slots[position].load(Acquire);
            if slot == 0 || (slot >> 32 == hash & ROW_BITS && accept(slot)) {
                return (position, slot);
            }
            position = self.after(position);
        }
    }

    fn insert(&self, successors: &[AtomicU32], codes: &Codes, first_row: usize, alone: bool) -> bool {
        let mut repeats = false;
        self.for_each_hashed(codes, |row, code, hash| {
            let row = first_row + row;
            self.codes[row].store(code as u64, Relaxed);
            let new = hash << 32 | (row as u64 + 1);
            let previous = loop {
                let (position, slot) = self.seek(hash, |slot| self.has_code(slot, code));
                if alone {
                    self.slots[position].store(new, Relaxed);
                } else if self.slots[position].compare_exchange(slot, new, Release, Relaxed).is_err() {
                    continue;
                }
                break slot as u32;
            };
            if previous != 0 {
                successors[row].store(previous, Relaxed);
                repeats = true;
            }
        });
        repeats
    }

    fn find(&self, codes: &Codes) -> (Vec<u32>, Vec<u32>) {
        // Codes are compared in a second loop, where their cache misses overlap.
        let (mut rows, mut firsts) = (vec![0; codes.values.len()], vec![0; codes.values.len()]);
        let mut candidates = 0;
        self.for_each_hashed(codes, |row, _, hash| {
            let slot = self.seek(hash, |_| true).1;
            (rows[candidates], firsts[candidates]) = (row as u32, slot as u32);
            candidates += usize::from(slot != 0);
        });
        let mut found = 0;
        for candidate in 0..candidates {
            let (row, mut first) = (rows[candidate], firsts[candidate]);
            let code = codes.values[row as usize];
            if !self.has_code(first.into(), code) {
                first = self.seek(hash_int(code), |slot| self.has_code(slot, code)).1 as u32;
            }
            (rows[found], firsts[found]) = (row, first.wrapping_sub(1));
            found += usize::from(first != 0);
        }
        rows.truncate(found);
        firsts.truncate(found);
        (rows, firsts)
    }
}

#[inline(always)]
fn prefetch<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction, and it changes nothing.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(value).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}
