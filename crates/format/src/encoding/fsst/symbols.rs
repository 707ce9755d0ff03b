//! A symbol table, and decompression.

use std::hint::select_unpredictable;
use std::rc::Rc;

use ao_vector::{Bytes, Span, kernel};

use crate::Damage;
use crate::wire::{Put, Wire, ensure};

/// The code that says that the next byte stands for itself. All other codes are symbols.
pub const ESCAPE: u8 = 255;
pub const MAX_SYMBOLS: usize = ESCAPE as usize;

pub const MALFORMED: &str = "a symbol table is malformed";

/// One to eight bytes, from the lowest of `word`. The rest of it is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol {
    pub word: u64,
    pub len: u8,
}

impl Symbol {
    pub fn byte(byte: u8) -> Self {
        Self { word: byte.into(), len: 1 }
    }

    /// As much of both as fits.
    pub fn followed_by(self, next: Self) -> Self {
        Self { word: self.word | next.word.unbounded_shl(8 * u32::from(self.len)), len: (self.len + next.len).min(8) }
    }
}

/// Codes that are not in use stand for no bytes.
#[derive(Clone, Debug)]
pub struct Symbols {
    words: [u64; 256],
    /// None is above eight.
    lens: [u8; 256],
    count: usize,
}

impl Default for Symbols {
    fn default() -> Self {
        Self { words: [0; 256], lens: [0; 256], count: 0 }
    }
}

impl Symbols {
    pub fn len(&self) -> usize {
        self.count
    }

    #[inline(always)]
    pub fn get(&self, code: u8) -> Symbol {
        Symbol { word: self.words[usize::from(code)], len: self.lens[usize::from(code)] }
    }

    /// Returns the symbol's code.
    pub fn push(&mut self, symbol: Symbol) -> u8 {
        assert!(self.count < MAX_SYMBOLS && symbol.len <= 8);
        (self.words[self.count], self.lens[self.count]) = (symbol.word, symbol.len);
        self.count += 1;
        self.count as u8 - 1
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for symbol in (0..self.count).map(|code| self.get(code as u8)) {
            bytes.put_bytes(&symbol.word.to_le_bytes()[..symbol.len.into()]);
        }
        bytes
    }

    pub fn parse(mut wire: Wire<'_>) -> Result<Self, Damage> {
        let mut symbols = Self::default();
        while !wire.0.is_empty() {
            let bytes = wire.bytes()?;
            ensure(symbols.count < MAX_SYMBOLS && (1..=8).contains(&bytes.len()), MALFORMED)?;
            let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
            symbols.push(Symbol { word, len: bytes.len() as u8 });
        }
        Ok(symbols)
    }

    /// The symbols that `codes` stand for.
    pub fn spell(&self, codes: &[u8]) -> impl Iterator<Item = Symbol> {
        let mut codes = codes.iter().copied();
        std::iter::from_fn(move || match codes.next()? {
            ESCAPE => codes.next().map(Symbol::byte),
            code => Some(self.get(code)),
        })
    }

    pub fn decompress_one(&self, codes: &[u8], into: &mut Vec<u8>) {
        into.clear();
        into.reserve(8 * codes.len());
        for symbol in self.spell(codes) {
            into.extend_from_slice(&symbol.word.to_le_bytes());
            into.truncate(into.len() - 8 + usize::from(symbol.len));
        }
    }

    /// The strings between `offsets`, of which the first is the start of `codes` and the last is their end.
    ///
    /// A loop for each string would mispredict a branch at each end. So all the codes are decompressed as one string,
    /// noting where each group of eight went.
    pub fn decompress(&self, codes: &[u8], offsets: &[u32]) -> Bytes {
        let (whole, rest) = codes.as_chunks();
        let mut last = [0; 8];
        last[..rest.len()].copy_from_slice(rest);
        let mut progress =
            Progress { buffer: Vec::with_capacity(8 * codes.len() + 64), groups: Vec::new(), is_escaped: false };
        progress.groups.reserve_exact(whole.len() + 1);
        decompress_groups(self, whole, &mut progress);
        decompress_groups(self, &[last], &mut progress);
        let Progress { mut buffer, groups, .. } = progress;
        let spans = spans_of(&groups, offsets);
        buffer.truncate(spans.last().map_or(0, |span| (span.start + span.len) as usize));
        Bytes { spans: Rc::new(spans), buffer: Rc::new(buffer) }
    }
}

/// A one in each byte.
const ONES: u64 = u64::MAX / 255;

/// Where the bytes of eight codes went.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Group {
    start: u32,
    /// A byte for each code, from the highest.
    lens: u64,
}

struct Progress {
    buffer: Vec<u8>,
    groups: Vec<Group>,
    /// Whether the last code was an escape.
    is_escaped: bool,
}

kernel! {
    fn decompress_groups(symbols: &Symbols, codes: &[[u8; 8]], progress: &mut Progress) {
        progress.buffer.reserve(64 * codes.len());
        progress.groups.reserve(codes.len());
        let (out, mut size, mut is_escaped) = (progress.buffer.as_mut_ptr(), progress.buffer.len(), progress.is_escaped);
        for (codes, group) in codes.iter().zip(progress.groups.spare_capacity_mut()) {
            let (start, mut lens) = (size as u32, 0);
            let mut emit = |symbol: Symbol| {
                // SAFETY: eight bytes are reserved for each code, and no symbol is longer.
                unsafe { out.add(size).cast::<u64>().write_unaligned(symbol.word.to_le()) };
                size += usize::from(symbol.len);
                lens = (lens << 8) + u64::from(symbol.len);
            };
            let word = u64::from_ne_bytes(*codes);
            if !is_escaped && (!word).wrapping_sub(ONES) & word & (ONES << 7) == 0 {
                codes.iter().for_each(|&code| emit(symbols.get(code)));
            } else {
                for &code in codes {
                    emit(select_unpredictable(is_escaped, Symbol::byte(code), symbols.get(code)));
                    is_escaped = !is_escaped & (code == ESCAPE);
                }
            }
            group.write(Group { start, lens });
        }
        progress.is_escaped = is_escaped;
        // SAFETY: both were written up to there.
        unsafe {
            progress.buffer.set_len(size);
            progress.groups.set_len(progress.groups.len() + codes.len());
        }
    }

    fn spans_of(groups: &[Group], offsets: &[u32]) -> Vec<Span> {
        let (mut spans, mut start) = (vec![Span::default(); offsets.len() - 1], 0);
        for (span, offset) in spans.iter_mut().zip(&offsets[1..]) {
            let code = (offset - offsets[0]) as usize;
            let group = groups[code / 8];
            let lens_before = group.lens >> 8 >> (56 - 8 * (code % 8));
            let end = group.start + (lens_before.wrapping_mul(ONES) >> 56) as u32;
            (*span, start) = (Span { start, len: end - start }, end);
        }
        spans
    }
}
