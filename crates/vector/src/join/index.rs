//! Finds the build rows that have a code. Several processes may fill one index at once.
//!
//! The rows of a code form a chain. In the arrays a row is its number plus one, so that zero means none.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::{Array, Codes, KeySet};
use crate::cpu::prefetch;
use crate::key::hash_int;
use crate::{kernel, mask};

/// How many rows ahead a hash table's slots are fetched.
const PREFETCH_DISTANCE: usize = 24;
const CACHED_SLOTS: usize = 1 << 14;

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
pub struct IndexLayout {
    ranks: Option<Ranks>,
    rows: usize,
}

impl IndexLayout {
    /// `codes`, where known, is the set of the codes of all `rows`.
    pub fn new(rows: usize, codes: Option<&Rc<KeySet>>) -> Self {
        Self { ranks: codes.filter(|codes| codes.is_exact()).map(count_ranks), rows }
    }

    /// The lengths of the arrays of 32 and of 64 bits that [`Index::new`] needs.
    pub fn lengths(&self) -> (usize, usize) {
        match &self.ranks {
            Some(ranks) if ranks.count == self.rows => (1 + ranks.count, 0),
            Some(ranks) => (1 + self.rows + ranks.count, 0),
            None => (1 + self.rows, 2 * self.slot_count()),
        }
    }

    fn slot_count(&self) -> usize {
        // Fewer collisions are worth more room while it is all in the cache.
        (self.rows * 4).min(CACHED_SLOTS).max(self.rows * 7 / 4) + 2
    }
}

pub struct Index {
    layout: IndexLayout,
    /// Whether any code repeats; then each row's successor, unless none can have one; then each rank's first row.
    narrow: Array<AtomicU32>,
    /// Without ranks: the slots of a hash table.
    wide: Array<AtomicU64>,
}

impl Index {
    /// The most memory that an index takes for each row, but for small tables.
    pub const BYTES_PER_ROW: usize = 32;

    /// The arrays are zeroed, and have the layout's lengths.
    pub fn new(layout: IndexLayout, narrow: Array<AtomicU32>, wide: Array<AtomicU64>) -> Self {
        Self { layout, narrow, wide }
    }

    pub fn is_hashed(&self) -> bool {
        self.layout.ranks.is_none()
    }

    pub(super) fn has_repeats(&self) -> bool {
        self.narrow[0].load(Relaxed) != 0
    }

    /// For each row, the next with the same code, plus one. Only for an index with repeats.
    pub(super) fn successors(&self) -> &[AtomicU32] {
        &self.narrow[1..=self.layout.rows]
    }

    fn heads(&self, ranks: &Ranks) -> &[AtomicU32] {
        &self.narrow[self.narrow.len() - ranks.count..]
    }

    /// Adds rows that are numbered from `first_row`. `alone` says that no other process is adding any.
    pub fn insert(&self, codes: &Codes, first_row: usize, alone: bool) {
        let repeats = match &self.layout.ranks {
            Some(ranks) if ranks.count == self.layout.rows => {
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
        let Some(ranks) = &self.layout.ranks else { return self.hash_table().find(codes) };
        let rows = ranks.keys.select(codes);
        let firsts = find_ranked(ranks, self.heads(ranks), &codes.values, &rows);
        (rows, firsts)
    }

    /// The rows of `codes` that are in the index.
    pub(super) fn contains(&self, codes: &Codes) -> Vec<u32> {
        self.layout.ranks.as_ref().map_or_else(|| self.find(codes).0, |ranks| ranks.keys.select(codes))
    }

    fn hash_table(&self) -> HashTable<'_> {
        HashTable { slots: self.wide.as_chunks().0 }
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

/// A code in a slot has these bits flipped, so that the one that looks like an empty slot is not a common one.
const DISGUISE: u64 = 0x8a5c_d789_635d_2dff;

/// Open addressing with linear probing. A slot has a disguised code and its first row, in one cache line.
///
/// The last slot is kept for the code that is disguised as zero.
struct HashTable<'a> {
    slots: &'a [[AtomicU64; 2]],
}

impl HashTable<'_> {
    fn homes(&self, codes: &Codes) -> Vec<usize> {
        let ordinary = self.slots.len() - 1;
        let home = |code: i64| ((u128::from(hash_int(code)) * ordinary as u128) >> 64) as usize;
        codes.values.iter().map(|&code| if code as u64 == DISGUISE { ordinary } else { home(code) }).collect()
    }

    #[inline(always)]
    fn after(&self, position: usize) -> usize {
        if position + 2 >= self.slots.len() { 0 } else { position + 1 }
    }

    #[inline(always)]
    fn prefetch_ahead(&self, positions: &[usize], row: usize) {
        if let Some(&ahead) = positions.get(row + PREFETCH_DISTANCE) {
            prefetch(&self.slots[ahead]);
        }
    }

    /// The place for the first row of a code, from the code's home on.
    #[inline(always)]
    fn claim(&self, disguised: u64, mut position: usize, alone: bool) -> &AtomicU64 {
        loop {
            let [code, first] = &self.slots[position];
            let mut held = code.load(Relaxed);
            if held == 0 && alone {
                code.store(disguised, Relaxed);
            } else if held == 0 {
                held = code.compare_exchange(0, disguised, Relaxed, Relaxed).unwrap_or_else(|other| other);
            }
            if held == 0 || held == disguised {
                return first;
            }
            position = self.after(position);
        }
    }

    fn insert(&self, successors: &[AtomicU32], codes: &Codes, first_row: usize, alone: bool) -> bool {
        let homes = self.homes(codes);
        let mut repeats = false;
        codes.for_each(
            #[inline(always)]
            |row, code| {
                self.prefetch_ahead(&homes, row);
                let (first, row) = (self.claim(code as u64 ^ DISGUISE, homes[row], alone), first_row + row);
                let previous = if alone { first.load(Relaxed) } else { first.swap(row as u64 + 1, Relaxed) };
                if alone {
                    first.store(row as u64 + 1, Relaxed);
                }
                if previous != 0 {
                    successors[row].store(previous as u32, Relaxed);
                    repeats = true;
                }
            },
        );
        repeats
    }

    /// Each round looks at one slot for every row that is still searching, with no branch on what it finds.
    fn find(&self, codes: &Codes) -> (Vec<u32>, Vec<u32>) {
        let values = codes.values.as_slice();
        let (mut positions, mut firsts) = (self.homes(codes), vec![0; values.len()]);
        let mut searching: Vec<u32> = (0..values.len() as u32).collect();
        while !searching.is_empty() {
            let mut left = 0;
            for index in 0..searching.len() {
                self.prefetch_ahead(&positions, index);
                let (row, position) = (searching[index], positions[index]);
                let [code, first] = &self.slots[position];
                let (held, wanted) = (code.load(Relaxed), values[row as usize] as u64 ^ DISGUISE);
                // An empty slot has no row, and another code's is replaced in a later round.
                firsts[row as usize] = first.load(Relaxed) as u32;
                (searching[left], positions[left]) = (row, self.after(position));
                left += usize::from((held != wanted) & (held != 0));
            }
            searching.truncate(left);
            positions.truncate(left);
        }
        let mut found: Vec<bool> = firsts.iter().map(|&first| first != 0).collect();
        codes.nulls.iter().for_each(|nulls| mask::and_not(&mut found, nulls));
        let rows = mask::selection(&found);
        let firsts = rows.iter().map(|&row| firsts[row as usize] - 1).collect();
        (rows, firsts)
    }
}
