//! A stable sort that takes one key at a time, and looks at each only for the rows that the earlier ones leave tied.

use std::cmp::Ordering;
use std::ops::Range;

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
