//! A symbol table, and decompression.

use std::rc::Rc;

use ao_vector::{Bytes, Span};

use crate::Damage;
use crate::wire::{Put, Wire, ensure};

/// The code that says that the next byte stands for itself. All other codes are symbols.
pub const ESCAPE: u8 = 255;
pub const MAX_SYMBOLS: usize = ESCAPE as usize;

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
            ensure(symbols.count < MAX_SYMBOLS && (1..=8).contains(&bytes.len()), "a symbol table is malformed")?;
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
    /// noting where the bytes of each go.
    pub fn decompress(&self, codes: &[u8], offsets: &[u32]) -> Bytes {
        let mut buffer = Vec::<u8>::with_capacity(8 * codes.len() + 8);
        let mut starts = Vec::<u32>::with_capacity(codes.len() + 1);
        let (out, noted) = (buffer.as_mut_ptr(), starts.as_mut_ptr());
        let (mut at, mut size) = (0, 0);
        let mut emit = |index: usize, symbol: Symbol| {
            // SAFETY: this runs once for each code and once for the end, in order, and adds at most eight bytes.
            unsafe {
                noted.add(index).write(size as u32);
                out.add(size).cast::<u64>().write_unaligned(symbol.word.to_le());
            }
            size += usize::from(symbol.len);
        };
        while at < codes.len() {
            while let Some(group) = codes.get(at..at + 8)
                && !has_escape(bytemuck::pod_read_unaligned(group))
            {
                group.iter().enumerate().for_each(|(index, &code)| emit(at + index, self.get(code)));
                at += 8;
            }
            while let Some(&code) = codes.get(at) {
                emit(at, self.get(code));
                at += 1;
                if let (ESCAPE, Some(&byte)) = (code, codes.get(at)) {
                    emit(at, Symbol::byte(byte));
                    at += 1;
                    break;
                }
            }
        }
        emit(codes.len(), self.get(ESCAPE));
        // SAFETY: both were written up to there.
        unsafe {
            buffer.set_len(size);
            starts.set_len(codes.len() + 1);
        }
        let (origin, mut start) = (offsets[0], 0);
        let spans = offsets[1..].iter().map(|offset| {
            let end = starts[(offset - origin) as usize];
            Span { len: end - start, start: std::mem::replace(&mut start, end) }
        });
        Bytes { spans: Rc::new(spans.collect()), buffer: Rc::new(buffer) }
    }
}

#[inline(always)]
fn has_escape(codes: u64) -> bool {
    const ONES: u64 = u64::MAX / 255;
    (!codes).wrapping_sub(ONES) & codes & (ONES << 7) != 0
}
