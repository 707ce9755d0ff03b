//! A set of a block's rows: the NULLs, the ends of runs, or the exceptions.

use std::ops::{Range, RangeInclusive};

use ao_vector::kernel;

use super::layout::{Layout, Output};
use super::unpack::word_at;
use crate::Damage;
use crate::payload::Payload;
use crate::wire::{Put, ensure};

/// A bitmap is stored in groups of rows, each after the count of the flags before it.
const GROUP_WORDS: usize = 4;
const GROUP_ROWS: usize = GROUP_WORDS * 64;
const GROUP_BYTES: usize = 2 + GROUP_WORDS * 8;

/// Flags in memory: one bit a row, from the lowest bit of the first word. Bits past the last row are clear.
#[derive(Clone, Debug)]
pub struct Bitmap {
    pub words: Vec<u64>,
    pub rows: usize,
}

impl Bitmap {
    pub fn of_rows(rows: usize, flagged: impl Iterator<Item = usize>) -> Self {
        let mut words = vec![0; rows.div_ceil(64)];
        flagged.for_each(|row| words[row / 64] |= 1 << (row % 64));
        Self { words, rows }
    }

    /// Flags the rows in which `left` and `right` differ. Rows past the end of either are not flagged.
    pub fn of_differences(rows: usize, left: &[i64], right: &[i64]) -> Self {
        let mut words = differences(left, right);
        words.resize(rows.div_ceil(64), 0);
        Self { words, rows }
    }

    /// Flags all rows, or none.
    pub fn uniform(rows: usize, is_flagged: bool) -> Self {
        Self::of_words(rows, vec![if is_flagged { u64::MAX } else { 0 }; rows.div_ceil(64)])
    }

    /// Bits past the last row may be set.
    pub fn of_words(rows: usize, words: Vec<u64>) -> Self {
        let mut bitmap = Self { words, rows };
        bitmap.clear_tail();
        bitmap
    }

    /// Flags the values in a range that is not empty.
    pub fn of_range(values: &[i64], range: &RangeInclusive<i64>) -> Self {
        Self { words: within(values, *range.start(), *range.end()), rows: values.len() }
    }

    /// Whether all rows are flagged, if all or none are.
    pub fn as_uniform(&self) -> Option<bool> {
        Some(self.count()).filter(|&count| count == 0 || count == self.rows).map(|count| count > 0)
    }

    /// Keeps the nth flag only if `kept` flags its nth row.
    pub fn keep_flags(&mut self, kept: &Self) {
        if let Some(keeps_all) = kept.as_uniform() {
            return self.words.iter_mut().for_each(|word| *word *= u64::from(keeps_all));
        }
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("bmi2") && is_x86_feature_detected!("popcnt") {
            #[target_feature(enable = "bmi2,popcnt")]
            fn wide(words: &mut [u64], kept: &[u64]) {
                deposit_all(words, kept, |bits, places| std::arch::x86_64::_pdep_u64(bits, places));
            }
            // SAFETY: the CPU has both features.
            return unsafe { wide(&mut self.words, &kept.words) };
        }
        deposit_all(&mut self.words, &kept.words, deposit_portably);
    }

    pub fn remove(&mut self, other: &Self) {
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word &= !other);
    }

    pub fn invert(&mut self) {
        self.words.iter_mut().for_each(|word| *word = !*word);
        self.clear_tail();
    }

    fn clear_tail(&mut self) {
        if let Some(last) = self.words.last_mut() {
            *last &= u64::MAX >> (self.rows.wrapping_neg() % 64);
        }
    }

    #[inline]
    pub fn contains(&self, row: usize) -> bool {
        self.words[row / 64] >> (row % 64) & 1 == 1
    }

    pub fn count(&self) -> usize {
        count_ones(&self.words)
    }

    /// Calls `each` with every flagged row, in order.
    #[inline(always)]
    pub fn for_each(&self, mut each: impl FnMut(usize)) {
        for (index, mut word) in self.words.iter().copied().enumerate() {
            while word != 0 {
                each(index * 64 + word.trailing_zeros() as usize);
                word &= word - 1;
            }
        }
    }

    /// The values of the flagged rows.
    pub fn gather(&self, values: &[i64]) -> Vec<i64> {
        let mut gathered = Vec::with_capacity(self.count() + 1);
        self.for_each(|row| gathered.push(values[row]));
        gathered
    }

    /// Overwrites the flagged rows of `into` with `values`.
    pub fn scatter<T: Copy>(&self, values: &[T], into: &mut [T]) {
        let mut next = 0;
        self.for_each(|row| {
            into[row] = values[next];
            next += 1;
        });
    }

    pub fn to_bools(&self) -> Vec<bool> {
        let mut bools = spread(&self.words);
        bools.truncate(self.rows);
        bools
    }

    pub fn stored_bits(&self) -> usize {
        8 * StoredFlags::unplaced(self.rows, self.count()).stored_bytes()
    }

    pub fn write(&self, out: &mut Output) {
        let flags = StoredFlags::unplaced(self.rows, self.count());
        out.header.put_count(flags.count());
        if flags.is_list() {
            return self.for_each(|row| out.payload.extend((row as u16).to_le_bytes()));
        }
        let mut before = 0;
        for group in self.words.chunks(GROUP_WORDS) {
            out.payload.extend((before as u16).to_le_bytes());
            group.iter().for_each(|word| out.payload.extend(word.to_le_bytes()));
            before += count_ones(group);
        }
    }
}

/// Replaces the set bits of the words, in order, with `bits`.
#[inline(always)]
fn deposit_all(words: &mut [u64], bits: &[u64], deposit: impl Fn(u64, u64) -> u64) {
    let (mut rank, word_of) = (0, |index: usize| u128::from(bits.get(index).copied().unwrap_or(0)));
    for word in words {
        let next = (word_of(rank / 64) | word_of(rank / 64 + 1) << 64) >> (rank % 64);
        rank += word.count_ones() as usize;
        *word = deposit(next as u64, *word);
    }
}

fn deposit_portably(mut bits: u64, mut places: u64) -> u64 {
    let mut word = 0;
    while places != 0 {
        word |= (bits & 1) << places.trailing_zeros();
        (bits, places) = (bits >> 1, places & (places - 1));
    }
    word
}

kernel! {
    fn spread(words: &[u64]) -> Vec<bool> {
        static SPREAD: [[bool; 8]; 256] = {
            let mut spread = [[false; 8]; 256];
            let mut bit = 0;
            while bit < 256 * 8 {
                spread[bit / 8][bit % 8] = (bit / 8) >> (bit % 8) & 1 == 1;
                bit += 1;
            }
            spread
        };
        let mut bools = vec![false; 64 * words.len()];
        for (bools, &word) in bools.as_chunks_mut::<64>().0.iter_mut().zip(words).filter(|(_, word)| **word != 0) {
            for (bools, byte) in bools.as_chunks_mut().0.iter_mut().zip(word.to_le_bytes()) {
                *bools = SPREAD[usize::from(byte)];
            }
        }
        bools
    }

    fn count_ones(words: &[u64]) -> usize {
        words.iter().map(|word| word.count_ones() as usize).sum()
    }

    fn within(values: &[i64], least: i64, greatest: i64) -> Vec<u64> {
        let mut words = vec![0; values.len().div_ceil(64)];
        for (word, values) in words.iter_mut().zip(values.chunks(64)) {
            for (bit, value) in values.iter().enumerate() {
                *word |= u64::from(value.wrapping_sub(least) as u64 <= greatest.abs_diff(least)) << bit;
            }
        }
        words
    }

    fn differences(left: &[i64], right: &[i64]) -> Vec<u64> {
        let mut words = Vec::with_capacity(left.len() / 64 + 2);
        for (left, right) in left.chunks(64).zip(right.chunks(64)) {
            let bits = left.iter().zip(right).enumerate().map(|(bit, (left, right))| u64::from(left != right) << bit);
            words.push(bits.fold(0, |word, bit| word | bit));
        }
        words
    }
}

/// Flags in a payload: a sorted list of rows or a bitmap, whichever is smaller.
#[derive(Clone, Copy, Debug)]
pub struct StoredFlags {
    start: u32,
    rows: u32,
    count: u32,
}

/// The flags of some rows.
pub struct Window {
    /// Where they come among all the flags.
    pub ranks: Range<usize>,
    pub bitmap: Bitmap,
}

impl StoredFlags {
    fn unplaced(rows: usize, count: usize) -> Self {
        Self { start: 0, rows: rows as u32, count: count as u32 }
    }

    pub fn count(&self) -> usize {
        self.count as usize
    }

    pub fn parse(layout: &mut Layout<'_>, rows: usize) -> Result<Self, Damage> {
        let flags = Self::unplaced(rows, layout.header.count(rows)?);
        Ok(Self { start: layout.place(flags.stored_bytes()), ..flags })
    }

    fn stored_bytes(&self) -> usize {
        (2 * self.count()).min(2 * (self.rows as usize).div_ceil(GROUP_ROWS) + 8 * (self.rows as usize).div_ceil(64))
    }

    fn is_list(&self) -> bool {
        self.stored_bytes() == 2 * self.count()
    }

    fn list<'p>(&self, payload: &'p mut Payload) -> &'p [[u8; 2]] {
        &payload.padded(self.start as usize..self.start as usize + 2 * self.count()).as_chunks().0[..self.count()]
    }

    /// The padded groups that hold `rows`, and the number of flags before the first of those rows.
    fn groups<'p>(&self, payload: &'p mut Payload, rows: &Range<usize>) -> (&'p [u8], usize) {
        let end = self.stored_bytes().min(rows.end.div_ceil(GROUP_ROWS) * GROUP_BYTES);
        let groups =
            payload.padded(self.start as usize + rows.start / GROUP_ROWS * GROUP_BYTES..self.start as usize + end);
        let (whole, rest) = (rows.start % GROUP_ROWS / 64, rows.start % 64);
        let in_whole: u32 = (0..whole).map(|word| group_word(groups, word).count_ones()).sum();
        let in_rest = (group_word(groups, whole) & !(u64::MAX << rest)).count_ones();
        (groups, usize::from(u16::from_le_bytes([groups[0], groups[1]])) + (in_whole + in_rest) as usize)
    }

    /// The number of flags before `row`, and whether it is flagged.
    pub fn locate(&self, payload: &mut Payload, row: usize) -> Result<(usize, bool), Damage> {
        let (before, flagged) = if self.is_list() {
            let list = self.list(payload);
            let before = list.partition_point(|entry| listed_row(entry) < row);
            (before, list.get(before).is_some_and(|entry| listed_row(entry) == row))
        } else {
            let (group, before) = self.groups(payload, &(row..row + 1));
            (before, group_word(group, row % GROUP_ROWS / 64) >> (row % 64) & 1 == 1)
        };
        ensure(before + usize::from(flagged) <= self.count(), "a bitmap disagrees with its count")?;
        Ok((before, flagged))
    }

    pub fn window(&self, payload: &mut Payload, rows: Range<usize>) -> Result<Window, Damage> {
        let (before, bitmap) = if self.is_list() {
            let list = self.list(payload);
            let before = list.partition_point(|entry| listed_row(entry) < rows.start);
            let within = list[before..].iter().map(listed_row).take_while(|row| rows.contains(row));
            (before, Bitmap::of_rows(rows.len(), within.map(|row| row - rows.start)))
        } else {
            let (groups, before) = self.groups(payload, &rows);
            let (first, shift) = (rows.start % GROUP_ROWS / 64, rows.start % 64);
            let pair = |word| u128::from(group_word(groups, word)) | u128::from(group_word(groups, word + 1)) << 64;
            let words = (first..first + rows.len().div_ceil(64)).map(|word| (pair(word) >> shift) as u64).collect();
            (before, Bitmap::of_words(rows.len(), words))
        };
        let ranks = before..before + bitmap.count();
        ensure(ranks.end <= self.count(), "a bitmap disagrees with its count")?;
        Ok(Window { ranks, bitmap })
    }
}

fn listed_row(entry: &[u8; 2]) -> usize {
    u16::from_le_bytes(*entry).into()
}

#[inline(always)]
fn group_word(groups: &[u8], word: usize) -> u64 {
    word_at(groups, word / GROUP_WORDS * GROUP_BYTES + 2 + word % GROUP_WORDS * 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeping_flags_goes_by_their_ranks_on_any_cpu() {
        for rows in [1, 63, 64, 65, 200, 2048] {
            let flagged: Vec<usize> = (0..rows).filter(|row| row * row % 11 < 5).collect();
            let ranks: Vec<usize> = (0..flagged.len()).filter(|rank| rank * rank % 7 != 2).collect();
            let kept = Bitmap::of_rows(flagged.len(), ranks.iter().copied());
            let [mut chosen, mut portable] = [(); 2].map(|()| Bitmap::of_rows(rows, flagged.iter().copied()));
            chosen.keep_flags(&kept);
            deposit_all(&mut portable.words, &kept.words, deposit_portably);
            let expected = Bitmap::of_rows(rows, ranks.iter().map(|&rank| flagged[rank]));
            assert_eq!([&chosen.words, &portable.words], [&expected.words; 2], "{rows} rows");
        }
    }
}
