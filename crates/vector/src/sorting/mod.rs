//! A stable sort that takes one key at a time, and looks at each only for the rows that the earlier ones leave tied.

mod alphabet;
mod letters;

use std::cell::Cell;
use std::cmp::Ordering;
use std::ops::Range;

pub use self::alphabet::Alphabet;
pub use self::letters::Letters;
use crate::functions::min_max;
use crate::interrupts;

pub struct Sorting {
    rows: Vec<u32>,
    /// Places in `rows`. Each has more than one row.
    ties: Vec<Range<usize>>,
}

impl Sorting {
    pub fn new(rows: usize) -> Self {
        Self { rows: (0..rows as u32).collect(), ties: Vec::from_iter((rows > 1).then_some(0..rows)) }
    }

    pub fn has_ties(&self) -> bool {
        !self.ties.is_empty()
    }

    pub fn tie_sizes(&self) -> impl Iterator<Item = usize> {
        self.ties.iter().map(Range::len)
    }

    /// For each row, the place of the first that it ties with.
    pub fn into_ranks(self) -> Vec<i64> {
        let mut ranks = vec![0; self.rows.len()];
        (0..).zip(&self.rows).for_each(|(place, &row)| ranks[row as usize] = place);
        for tie in self.ties {
            self.rows[tie.clone()].iter().for_each(|&row| ranks[row as usize] = tie.start as i64);
        }
        ranks
    }

    pub fn into_rows(self) -> Vec<u32> {
        self.rows
    }

    /// Orders tied rows by an integer that each row has.
    pub fn by_ranks(&mut self, ranks: &[i64]) {
        let (least, greatest) = min_max(ranks);
        let (row_bits, distance) =
            (usize::BITS - ranks.len().leading_zeros(), |row: u32| ranks[row as usize].abs_diff(least));
        // With the row in its low bits, a word sorts stably and takes its row along.
        match greatest.abs_diff(least).leading_zeros() {
            u64::BITS => {}
            spare if spare >= row_bits => self.by_words(
                |row| distance(row) << row_bits | u64::from(row),
                |word| (word >> row_bits, (word & !(u64::MAX << row_bits)) as u32),
            ),
            _ => self.by_words(
                |row| u128::from(distance(row)) << 32 | u128::from(row),
                |word| ((word >> 32) as u64, word as u32),
            ),
        }
    }

    fn by_words<W: Copy + Ord>(&mut self, pack: impl Fn(u32) -> W, unpack: impl Fn(W) -> (u64, u32)) {
        let mut words = Vec::new();
        for tie in std::mem::take(&mut self.ties) {
            words.clear();
            words.extend(self.rows[tie.clone()].iter().map(|&row| pack(row)));
            words.sort_unstable();
            self.rows[tie.clone()].iter_mut().zip(&words).for_each(|(row, &word)| *row = unpack(word).1);
            note_ties(&mut self.ties, tie.start, words.chunk_by(|&left, &right| unpack(left).0 == unpack(right).0));
        }
        interrupts::check();
    }

    /// Orders tied rows by the bytes of a string that each row has, seven at a time.
    pub fn by_strings<'a>(&mut self, string: impl Fn(u32) -> &'a [u8], is_descending: bool) {
        let flip = if is_descending { u64::MAX } else { 0 };
        let mut waiting: Vec<_> = std::mem::take(&mut self.ties).into_iter().map(|tie| (tie, 0)).collect();
        let mut words = Vec::new();
        while let Some((tie, mut known)) = waiting.pop() {
            interrupts::check();
            let rows = &mut self.rows[tie.clone()];
            known += rows.iter().map(|&row| &string(row)[known..]).reduce(shared_start).map_or(0, <[u8]>::len);
            words.clear();
            words
                .extend(rows.iter().map(|&row| u128::from(head(&string(row)[known..]) ^ flip) << 32 | u128::from(row)));
            words.sort_unstable();
            rows.iter_mut().zip(&words).for_each(|(row, &word)| *row = word as u32);
            let mut start = tie.start;
            for run in words.chunk_by(|left, right| left >> 32 == right >> 32) {
                let goes_on = usize::from(((run[0] >> 32) as u64 ^ flip) as u8) > HEAD_BYTES;
                match start..start + run.len() {
                    tie if tie.len() == 1 => {}
                    tie if goes_on => waiting.push((tie, known + HEAD_BYTES)),
                    tie => self.ties.push(tie),
                }
                start += run.len();
            }
        }
    }

    /// As [`Sorting::by_comparison`], with about one comparison for each row where `guess` finds nearly the same order.
    pub fn by_guess(&mut self, guess: impl FnOnce(&mut Self), compare: impl Fn(u32, u32) -> Ordering) {
        let ties = self.ties.clone();
        guess(self);
        self.by_comparison(&compare);
        self.ties.clear();
        for tie in ties {
            let (rows, known) = (&mut self.rows[tie.clone()], self.ties.len());
            let is_in_order = Cell::new(true);
            let are_equal = |&left: &u32, &right: &u32| {
                is_in_order.get() && {
                    let ordering = compare(left, right);
                    is_in_order.set(ordering.then(left.cmp(&right)).is_lt());
                    ordering.is_eq()
                }
            };
            note_ties(&mut self.ties, tie.start, rows.chunk_by(are_equal));
            if !is_in_order.get() {
                self.ties.truncate(known);
                sort_strays(rows, |left, right| compare(left, right).then(left.cmp(&right)));
                note_ties(&mut self.ties, tie.start, rows.chunk_by(|&left, &right| compare(left, right).is_eq()));
            }
        }
    }

    /// Orders tied rows by comparing them.
    pub fn by_comparison(&mut self, compare: impl Fn(u32, u32) -> Ordering) {
        for tie in std::mem::take(&mut self.ties) {
            let rows = &mut self.rows[tie.clone()];
            rows.sort_by(|&left, &right| compare(left, right));
            if compare(rows[0], rows[rows.len() - 1]).is_eq() {
                self.ties.push(tie);
            } else {
                note_ties(&mut self.ties, tie.start, rows.chunk_by(|&left, &right| compare(left, right).is_eq()));
            }
        }
    }
}

const HEAD_BYTES: usize = 7;

/// The first bytes of a string, and then its length as far as one more than those.
#[inline]
fn head(string: &[u8]) -> u64 {
    let bytes = match string.first_chunk() {
        Some(bytes) => u64::from_be_bytes(*bytes) & !0xff,
        None => (1..).zip(string).fold(0, |bytes, (place, &byte)| bytes | u64::from(byte) << (u64::BITS - 8 * place)),
    };
    bytes | string.len().min(HEAD_BYTES + 1) as u64
}

#[inline]
pub fn shared_start<'a>(left: &'a [u8], right: &'a [u8]) -> &'a [u8] {
    if left.is_empty() || right.starts_with(left) {
        return left;
    }
    &left[..left.iter().zip(right).take_while(|(left, right)| left == right).count()]
}

/// Sorts rows of which few are likely to be out of order: those are taken out, sorted, and put back by a search.
fn sort_strays(rows: &mut [u32], compare: impl Fn(u32, u32) -> Ordering) {
    let (mut kept, mut strays) = (Vec::with_capacity(rows.len()), Vec::new());
    for &row in &*rows {
        match kept.pop_if(|last| compare(*last, row).is_gt()) {
            Some(last) => strays.extend([last, row]),
            None => kept.push(row),
        }
    }
    strays.sort_by(|&left, &right| compare(left, right));
    let (mut kept, mut sorted) = (&kept[..], Vec::with_capacity(rows.len()));
    for stray in strays {
        let is_earlier = |row: &u32| compare(*row, stray).is_lt();
        let mut reach = 1;
        while kept.get(reach - 1).is_some_and(is_earlier) {
            reach *= 2;
        }
        let (earlier, later) =
            kept.split_at(reach / 2 + kept[reach / 2..kept.len().min(reach - 1)].partition_point(is_earlier));
        sorted.extend(earlier.iter().copied().chain([stray]));
        kept = later;
    }
    sorted.extend_from_slice(kept);
    rows.copy_from_slice(&sorted);
}

fn note_ties<'a, T: 'a>(ties: &mut Vec<Range<usize>>, mut start: usize, runs: impl Iterator<Item = &'a [T]>) {
    for run in runs {
        if run.len() > 1 {
            ties.push(start..start + run.len());
        }
        start += run.len();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn rank() -> impl Strategy<Value = i64> {
        prop_oneof![20 => -2..3i64, 1 => any::<i64>(), 1 => prop::sample::select(&[i64::MIN, i64::MAX, 1 << 57])]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn strings_sort_by_their_bytes(
            strings in prop::collection::vec(prop::collection::vec(prop_oneof![9 => 0..1u8, 1 => any::<u8>()], 0..20), 0..130),
            is_descending in any::<bool>(),
        ) {
            let mut sorting = Sorting::new(strings.len());
            sorting.by_strings(|row| &strings[row as usize], is_descending);
            let earlier = |own: &Vec<u8>| strings.iter().filter(|&other| other != own && (other > own) == is_descending).count();
            prop_assert_eq!(sorting.into_ranks(), strings.iter().map(|own| earlier(own) as i64).collect::<Vec<_>>());
        }

        #[test]
        fn a_wrong_guess_changes_nothing(rows in prop::collection::vec((0..30i64, rank(), rank()).prop_map(<[i64; 3]>::from), 0..130)) {
            let mut sorting = Sorting::new(rows.len());
            let guesses: Vec<_> = rows.iter().map(|row| if row[2] == 0 { row[1] } else { row[0] / 2 }).collect();
            sorting.by_guess(|sorting| sorting.by_ranks(&guesses), |left, right| rows[left as usize][0].cmp(&rows[right as usize][0]));
            sorting.by_ranks(&rows.iter().map(|row| row[1]).collect::<Vec<_>>());
            let mut expected: Vec<u32> = (0..rows.len() as u32).collect();
            expected.sort_by_key(|&row| &rows[row as usize][..2]);
            prop_assert_eq!(sorting.into_rows(), expected);
        }

        #[test]
        fn key_by_key_is_a_stable_sort(rows in prop::collection::vec([rank(), rank(), rank()], 0..130)) {
            let key = |key: usize| rows.iter().map(|row| row[key]).collect::<Vec<_>>();
            let mut sorting = Sorting::new(rows.len());
            sorting.by_ranks(&key(0));
            sorting.by_comparison(|left, right| rows[left as usize][1].cmp(&rows[right as usize][1]));
            sorting.by_ranks(&key(2));
            let mut expected: Vec<u32> = (0..rows.len() as u32).collect();
            expected.sort_by_key(|&row| rows[row as usize]);
            prop_assert_eq!(sorting.into_rows(), expected);
        }
    }
}
