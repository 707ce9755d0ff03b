//! Finds a few wanted bytes 64 bytes at a time, since most fields are too short for `memchr` to pay.

use wide::u8x16;

const BLOCK: usize = 64;

pub struct Marks<'a, const N: usize> {
    bytes: &'a [u8],
    wanted: [u8; N],
    /// Bit `i` of `mask` says whether `bytes[base + i]` is wanted.
    base: usize,
    mask: u64,
}

impl<'a, const N: usize> Marks<'a, N> {
    pub fn new(bytes: &'a [u8], wanted: [u8; N]) -> Self {
        let mut marks = Self { bytes, wanted, base: 0, mask: 0 };
        marks.load(0);
        marks
    }

    /// The position of the first wanted byte at or after `from`, or else the length of the bytes.
    #[inline(always)]
    pub fn next_from(&mut self, mut from: usize) -> usize {
        loop {
            if from.wrapping_sub(self.base) >= BLOCK {
                self.load(from);
            }
            let ahead = self.mask >> (from - self.base);
            if ahead != 0 {
                return from + ahead.trailing_zeros() as usize;
            }
            from = self.base + BLOCK;
        }
    }

    #[inline]
    fn load(&mut self, base: usize) {
        let rest = &self.bytes[base..];
        self.base = base;
        self.mask = match rest.first_chunk() {
            Some(block) => self.matches(block),
            None => {
                // The padding makes the end of the bytes a mark.
                let mut block = [self.wanted[0]; BLOCK];
                block[..rest.len()].copy_from_slice(rest);
                self.matches(&block)
            }
        };
    }

    #[inline]
    fn matches(&self, block: &[u8; BLOCK]) -> u64 {
        block.as_chunks::<16>().0.iter().enumerate().fold(0, |mask, (index, &lanes)| {
            let lanes = u8x16::from_array(lanes);
            let found =
                self.wanted.iter().fold(u8x16::splat(0), |found, &byte| found | lanes.simd_eq(u8x16::splat(byte)));
            mask | u64::from(found.to_bitmask()) << (16 * index)
        })
    }
}
