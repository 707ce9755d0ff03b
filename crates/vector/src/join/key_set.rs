//! The codes of one key of a build side: an exact bitmap where they are dense enough, else a Bloom filter.

use super::Codes;
use crate::{kernel, mask};

/// A bitmap of this many bits stays in a CPU cache, however few of them are set.
const CACHED_BITS: u64 = 1 << 23;
const BITMAP_BITS_PER_KEY: u64 = 128;
const BLOOM_BITS_PER_KEY: u64 = 16;

/// The least and greatest of some integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyRange {
    pub min: i64,
    pub max: i64,
}

impl KeyRange {
    pub const EMPTY: Self = Self { min: i64::MAX, max: i64::MIN };
    pub const FULL: Self = Self { min: i64::MIN, max: i64::MAX };

    /// The least range that holds this one and `keys`.
    pub fn including(self, keys: &Codes) -> Self {
        widen(self, keys)
    }
}

/// A set that may hold more integers than were put in, unless it is exact.
#[derive(Debug, PartialEq)]
pub struct KeySet {
    range: KeyRange,
    exact: bool,
    /// An exact set has a clear bit after its range, on which every key outside the range is made to fall.
    words: Vec<u64>,
}

/// The word and the three bits of a key in a Bloom filter of `words` words.
#[inline(always)]
fn bloom_bits(key: i64, words: usize) -> (usize, u64) {
    let product = u128::from(key as u64) * 0x9e37_79b9_7f4a_7c15;
    let hash = (product as u64 ^ (product >> 64) as u64).wrapping_mul(0xd6e8_feb8_6659_fd93);
    let bits = 1 << (hash >> 26 & 63) | 1 << (hash >> 20 & 63) | 1 << (hash >> 14 & 63);
    ((((hash >> 32) * words as u64) >> 32) as usize, bits)
}

impl KeySet {
    /// An empty set for up to `count` keys in `range`. The same arguments give the same layout.
    pub fn new(range: KeyRange, count: u64, max_bytes: usize) -> Self {
        let range = if range.min > range.max { KeyRange { min: 0, max: 0 } } else { range };
        let max_bits = (max_bytes as u64).saturating_mul(8).min(u32::MAX.into());
        let span = range.max.abs_diff(range.min);
        // Clearing a bitmap costs time too, which a handful of keys cannot repay.
        let affordable = (count * BITMAP_BITS_PER_KEY).max(CACHED_BITS.min((count + 1) << 18));
        let exact = span < affordable.min(max_bits);
        let bits = if exact { span + 1 } else { (count * BLOOM_BITS_PER_KEY).min(max_bits) };
        Self { range, exact, words: vec![0; bits as usize / 64 + 1] }
    }

    pub fn is_exact(&self) -> bool {
        self.exact
    }

    pub(super) fn min(&self) -> i64 {
        self.range.min
    }

    pub(super) fn words(&self) -> &[u64] {
        &self.words
    }

    /// The bits. The union of sets with the same layout is the union of these.
    pub fn words_mut(&mut self) -> &mut [u64] {
        &mut self.words
    }

    /// Adds keys, which are in the set's range.
    pub fn insert(&mut self, keys: &Codes) {
        let (min, words) = (self.range.min, self.words.as_mut_slice());
        if self.exact {
            keys.for_each(|_, key| {
                let bit = key.wrapping_sub(min) as usize;
                words[bit / 64] |= 1 << (bit % 64);
            });
        } else {
            keys.for_each(|_, key| {
                let (word, bits) = bloom_bits(key, words.len());
                words[word] |= bits;
            });
        }
    }

    /// False if no key from `min` to `max` is in the set.
    pub fn overlaps(&self, min: i64, max: i64) -> bool {
        let (min, max) = (min.max(self.range.min), max.min(self.range.max));
        if min > max || !self.exact {
            return min <= max;
        }
        let (first, last) = (min.abs_diff(self.range.min) as usize, max.abs_diff(self.range.min) as usize);
        let (from_first, to_last) = (u64::MAX << (first % 64), u64::MAX >> (63 - last % 64));
        match &self.words[first / 64..=last / 64] {
            [only] => only & from_first & to_last != 0,
            [head, middle @ .., tail] => {
                head & from_first != 0 || tail & to_last != 0 || middle.iter().any(|&word| word != 0)
            }
            [] => false,
        }
    }

    /// The rows whose key is in the set.
    pub fn select(&self, keys: &Codes) -> Vec<u32> {
        mask::selection(&self.test(keys))
    }

    /// For each row, whether its key is in the set.
    pub(super) fn test(&self, keys: &Codes) -> Vec<bool> {
        let mut found = vec![false; keys.values.len()];
        if self.exact {
            test_bitmap(&self.words, self.range.min, &keys.values, &mut found);
        } else {
            test_bloom(&self.words, &keys.values, &mut found);
        }
        if let Some(nulls) = &keys.nulls {
            found.iter_mut().zip(nulls.iter()).for_each(|(found, null)| *found &= !null);
        }
        found
    }
}

kernel! {
    fn widen(range: KeyRange, keys: &Codes) -> KeyRange {
        let KeyRange { mut min, mut max } = range;
        keys.for_each(|_, key| (min, max) = (min.min(key), max.max(key)));
        KeyRange { min, max }
    }

    fn test_bitmap(words: &[u64], min: i64, keys: &[i64], found: &mut [bool]) {
        let Some(last_word) = words.len().checked_sub(1) else { return };
        let last_bit = last_word as u64 * 64 + 63;
        for (found, &key) in found.iter_mut().zip(keys) {
            let bit = (key.wrapping_sub(min) as u64).min(last_bit);
            // SAFETY: `bit` is at most the last bit of the last word.
            *found = unsafe { words.get_unchecked((bit / 64) as usize) } >> (bit % 64) & 1 != 0;
        }
    }

    fn test_bloom(words: &[u64], keys: &[i64], found: &mut [bool]) {
        for (found, &key) in found.iter_mut().zip(keys) {
            let (word, bits) = bloom_bits(key, words.len());
            *found = words[word] & bits == bits;
        }
    }
}
