//! A large symbol table, and decompression.

use std::rc::Rc;

use ao_vector::{Bytes, Span, kernel};

use crate::Damage;
use crate::encoding::fsst::lanes::FIRST_BYTES;
use crate::encoding::fsst::symbols::MALFORMED;
use crate::wire::ensure;

pub const CODE_BITS: u8 = 12;
pub const CODES: usize = 1 << CODE_BITS;
pub const LONGEST: usize = 15;

/// Up to fifteen bytes, then zeros, and last their count. So one line of the cache has all of it.
#[derive(Clone, Copy, PartialEq, Eq, bytemuck::Zeroable)]
#[repr(align(16))]
pub struct LargeSymbol([u8; 16]);

impl LargeSymbol {
    /// The lowest `len` bytes of `word`.
    #[inline(always)]
    pub fn new(word: u128, len: usize) -> Self {
        Self((word & FIRST_BYTES[len] | (len as u128) << 120).to_le_bytes())
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        usize::from(self.0[LONGEST]) & LONGEST
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0[..self.len()]
    }

    /// Its bytes from the lowest, and others above them.
    #[inline(always)]
    pub fn word(&self) -> u128 {
        u128::from_le_bytes(self.0)
    }

    /// Sorts as the bytes do.
    pub fn order(&self) -> u128 {
        u128::from_be_bytes(self.0)
    }

    /// Both must fit.
    pub fn followed_by(&self, next: &Self) -> Self {
        let word = self.word() & FIRST_BYTES[self.len()] | next.word() << (8 * self.len());
        Self::new(word, self.len() + next.len())
    }

    /// How many bytes both start with.
    pub fn shared_with(&self, other: &Self) -> usize {
        ((self.word() ^ other.word()).trailing_zeros() as usize / 8).min(self.len()).min(other.len())
    }
}

/// Codes that are not in use stand for no bytes.
pub struct LargeSymbols {
    symbols: Box<[LargeSymbol; CODES]>,
    count: usize,
}

impl LargeSymbols {
    pub const MEMORY: usize = CODES * size_of::<LargeSymbol>();

    /// The single bytes, and then `longer`.
    pub fn new(longer: &[LargeSymbol]) -> Self {
        let mut symbols: Box<[LargeSymbol; CODES]> = bytemuck::zeroed_box();
        (0..256).zip(&mut *symbols).for_each(|(byte, symbol)| *symbol = LargeSymbol::new(byte, 1));
        symbols[256..][..longer.len()].copy_from_slice(longer);
        Self { symbols, count: 256 + longer.len() }
    }

    #[inline(always)]
    pub fn get(&self, code: usize) -> &LargeSymbol {
        &self.symbols[code % CODES]
    }

    /// Those after the single bytes.
    pub fn longer(&self) -> &[LargeSymbol] {
        &self.symbols[256..self.count]
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let (mut bytes, mut previous) = (Vec::new(), &LargeSymbol([0; 16]));
        for symbol in self.longer() {
            let shared = symbol.shared_with(previous);
            bytes.push((shared << 4 | symbol.len()) as u8);
            bytes.extend_from_slice(&symbol.bytes()[shared..]);
            previous = symbol;
        }
        bytes
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Damage> {
        let (mut table, padded) = (Self::new(&[]), [&[0; 16], bytes, &[0; 16]].concat());
        let (mut at, mut word) = (0, 0);
        while let Some(&lengths) = bytes.get(at) {
            let (shared, len) = (usize::from(lengths >> 4), usize::from(lengths) & LONGEST);
            ensure(shared <= len && table.count < CODES, MALFORMED)?;
            // The load starts early, so that the new bytes come to lie after the shared ones.
            let loaded = u128::from_le(bytemuck::pod_read_unaligned(&padded[16 + at + 1 - shared..][..16]));
            word = word & FIRST_BYTES[shared] | loaded & !FIRST_BYTES[shared];
            table.symbols[table.count] = LargeSymbol::new(word, len);
            (table.count, at) = (table.count + 1, at + 1 + len - shared);
        }
        ensure(at == bytes.len(), MALFORMED).map(|()| table)
    }

    pub fn decompress_one(&self, codes: impl ExactSizeIterator<Item = usize>, into: &mut Vec<u8>) {
        into.clear();
        into.reserve(16 * codes.len());
        for symbol in codes.map(|code| self.get(code)) {
            into.extend_from_slice(&symbol.0);
            into.truncate(into.len() - 16 + symbol.len());
        }
    }

    /// The strings between `offsets`, of which the first is the start of `codes` and the last is their end.
    pub fn decompress(&self, mut codes: Vec<u32>, offsets: &[u32]) -> Bytes {
        let buffer = spell(&self.symbols, &mut codes);
        codes.push(buffer.len() as u32);
        Bytes { spans: Rc::new(spans_of(&codes, offsets)), buffer: Rc::new(buffer) }
    }
}

kernel! {
    /// Replaces each code with where its bytes start.
    fn spell(symbols: &[LargeSymbol; CODES], codes: &mut [u32]) -> Vec<u8> {
        let mut buffer = Vec::<u8>::with_capacity(16 * codes.len() + 64);
        let (out, mut size) = (buffer.as_mut_ptr(), 0);
        for code in codes {
            let symbol = &symbols[*code as usize % CODES];
            // SAFETY: sixteen bytes are reserved for each code, and no symbol is longer.
            unsafe { out.add(size).cast::<[u8; 16]>().write(symbol.0) };
            *code = size as u32;
            size += symbol.len();
        }
        // SAFETY: it was written up to there.
        unsafe { buffer.set_len(size) };
        buffer
    }

    fn spans_of(starts: &[u32], offsets: &[u32]) -> Vec<Span> {
        let (mut spans, mut start) = (vec![Span::default(); offsets.len() - 1], 0);
        for (span, offset) in spans.iter_mut().zip(&offsets[1..]) {
            let end = starts[(offset - offsets[0]) as usize];
            (*span, start) = (Span { start, len: end - start }, end);
        }
        spans
    }
}
