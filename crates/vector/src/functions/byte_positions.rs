//! A bit for each byte of a batch's strings, so that counting and finding bytes takes no branch on their content.

use std::ops::Range;

use crate::{Bytes, kernel};

pub struct BytePositions {
    /// The position in the buffer of the first bit.
    first: usize,
    /// With a word of zeros at the end.
    words: Vec<u64>,
}

/// A bit for each byte whose `significant` bits are `wanted`.
#[inline(always)]
fn bits_of(run: &[u8], significant: u8, wanted: u8) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if let Ok(run) = <[u8; 64]>::try_from(run) {
        use std::arch::x86_64::{__m128i, _mm_and_si128, _mm_cmpeq_epi8, _mm_movemask_epi8};
        let [significant, wanted] = [significant, wanted].map(|byte| bytemuck::cast([byte; 16]));
        let quarters: [__m128i; 4] = bytemuck::cast(run);
        // SAFETY: every x86-64 CPU has SSE2.
        let bits = quarters.map(|bytes| unsafe {
            _mm_movemask_epi8(_mm_cmpeq_epi8(_mm_and_si128(bytes, significant), wanted)) as u16
        });
        return bytemuck::cast(bits);
    }
    run.iter().rev().fold(0, |bits, byte| bits << 1 | u64::from(byte & significant == wanted))
}

kernel! {
    /// How many of each string's bytes are not the wanted one.
    pub fn count_others(positions: &BytePositions, values: &Bytes) -> Vec<i64> {
        let mut before = vec![0; positions.words.len()];
        let mut total = 0;
        for (before, word) in before.iter_mut().zip(&positions.words) {
            *before = total;
            total += word.count_ones();
        }
        let mut counts = vec![0; values.spans.len()];
        for (count, span) in counts.iter_mut().zip(values.spans.iter()) {
            if span.len > 0 {
                let rank = |at: usize| before[at / 64] + (positions.words[at / 64] & ((1 << (at % 64)) - 1)).count_ones();
                *count = i64::from(span.len - (rank(span.end() - positions.first) - rank(span.start as usize - positions.first)));
            }
        }
        counts
    }
}

impl BytePositions {
    /// Marks the bytes whose `significant` bits are `wanted`. `None` for strings that are scattered in their buffer.
    pub fn new(values: &Bytes, significant: u8, wanted: u8) -> Option<Self> {
        let range = values.packed_range()?;
        let (runs, rest) = values.buffer[range.clone()].as_chunks::<64>();
        let mut words = Vec::with_capacity(runs.len() + 2);
        words.extend(runs.iter().map(|run| bits_of(run, significant, wanted)));
        words.extend([bits_of(rest, significant, wanted), 0]);
        Some(Self { first: range.start, words })
    }

    /// The position of the first wanted byte in a part of one string.
    #[inline(always)]
    pub fn find(&self, within: Range<usize>) -> Option<usize> {
        let mut from = within.start;
        while from < within.end {
            let at = from - self.first;
            let pair = u128::from(self.words[at / 64]) | u128::from(self.words[at / 64 + 1]) << 64;
            match (pair >> (at % 64)) as u64 {
                0 => from += 64,
                ahead => return Some(from + ahead.trailing_zeros() as usize).filter(|&found| found < within.end),
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::BytesBuilder;

    proptest! {
        #[test]
        fn counts_and_finds_as_a_plain_loop(texts in prop::collection::vec("a{0,140}/?[a/]{0,9}", 1..20)) {
            let mut values = BytesBuilder::default();
            texts.iter().for_each(|text| values.push(text.as_bytes()));
            let values = values.finish();
            let Some(positions) = BytePositions::new(&values, u8::MAX, b'/') else { return Ok(()) };
            for ((text, span), others) in texts.iter().zip(values.spans.iter()).zip(count_others(&positions, &values)) {
                prop_assert_eq!(others as usize, text.matches('a').count());
                let start = span.start as usize;
                prop_assert_eq!(positions.find(start..span.end()), text.find('/').map(|found| start + found));
            }
        }
    }
}
