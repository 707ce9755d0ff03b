//! Finds separators and line ends 64 bytes at a time, since most fields are too short for `memchr` to pay.

use wide::u8x16;

const BLOCK: usize = 64;

pub struct Marks<'a> {
    bytes: &'a [u8],
    wanted: [u8; 2],
    /// Bit `i` of `mask` says whether `bytes[base + i]` is wanted.
    base: usize,
    mask: u64,
}

impl<'a> Marks<'a> {
    pub fn new(bytes: &'a [u8], delimiter: u8, newline: u8) -> Self {
        let mut marks = Self { bytes, wanted: [delimiter, newline], base: 0, mask: 0 };
        marks.load(0);
        marks
    }

    /// The position of the first separator or line end at or after `from`, or else the length of the bytes.
    #[inline]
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
        let [first, second] = self.wanted.map(u8x16::splat);
        block.as_chunks::<16>().0.iter().enumerate().fold(0, |mask, (index, &lanes)| {
            let lanes = u8x16::from_array(lanes);
            mask | u64::from((lanes.simd_eq(first) | lanes.simd_eq(second)).to_bitmask()) << (16 * index)
        })
    }
}
