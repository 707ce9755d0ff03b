//! Compression: finds a long symbol at each position, without branches.

use super::lanes::{self, Coder, Codes, FILLER, Step};
use super::symbols::{ESCAPE, Symbol, Symbols};
use crate::encoding::texts::Texts;

/// A symbol of three bytes or more is found by a hash of the longest of these prefixes that it has.
const PREFIXES: [u32; 2] = [3, 6];
const SLOT_BITS: u32 = 12;

pub struct Matcher {
    pub symbols: Symbols,
    /// The longest symbol of one or two bytes, by the next two bytes.
    short: Box<[u8; 1 << 16]>,
    long: Box<[[u8; 1 << SLOT_BITS]; PREFIXES.len()]>,
    /// The bits of each symbol's word. With `words`, that of the escape matches nothing.
    masks: [u64; 256],
    words: [u64; 256],
    /// The bytes of text that each code takes.
    steps: [u8; 256],
}

#[inline(always)]
fn slot(word: u64, prefix: u32) -> usize {
    (word.wrapping_mul(0x9e37_79b9_7f4a_7c15 << (64 - 8 * prefix)) >> (64 - SLOT_BITS)) as usize
}

impl Matcher {
    /// Takes the symbols in order, while there is room. One whose slot is taken is left out.
    pub fn new(candidates: impl Iterator<Item = Symbol>) -> Self {
        let mut matcher = Self {
            symbols: Symbols::default(),
            short: bytemuck::zeroed_box(),
            long: bytemuck::zeroed_box(),
            masks: [0; 256],
            words: [1; 256],
            steps: [1; 256],
        };
        matcher.long.as_flattened_mut().fill(ESCAPE);
        for symbol in candidates {
            if matcher.symbols.len() == super::symbols::MAX_SYMBOLS {
                break;
            }
            matcher.add(symbol);
        }
        let codes = || (0..matcher.symbols.len() as u8).map(|code| (code, matcher.symbols.get(code)));
        let mut singles = [ESCAPE; 256];
        codes().filter(|(_, symbol)| symbol.len == 1).for_each(|(code, symbol)| singles[symbol.word as usize] = code);
        matcher.short.as_chunks_mut().0.fill(singles);
        codes().filter(|(_, symbol)| symbol.len == 2).for_each(|(code, pair)| matcher.short[pair.word as usize] = code);
        matcher
    }

    fn add(&mut self, symbol: Symbol) {
        if symbol.len > 1 && symbol.word.to_le_bytes().contains(&FILLER) {
            return;
        }
        if let Some(table) = PREFIXES.iter().rposition(|&prefix| prefix <= symbol.len.into()) {
            match &mut self.long[table][slot(symbol.word, PREFIXES[table])] {
                free @ &mut ESCAPE => *free = self.symbols.len() as u8,
                _ => return,
            }
        }
        let code = usize::from(self.symbols.push(symbol));
        (self.words[code], self.steps[code]) = (symbol.word, symbol.len);
        self.masks[code] = u64::MAX >> (64 - 8 * symbol.len);
    }

    #[inline(always)]
    fn code(&self, word: u64) -> u8 {
        let mut best = self.short[usize::from(word as u16)];
        for (table, prefix) in self.long.iter().zip(PREFIXES) {
            let code = table[slot(word, prefix)];
            let matches = word & self.masks[usize::from(code)] == self.words[usize::from(code)];
            best = std::hint::select_unpredictable(matches, code, best);
        }
        best
    }

    pub fn compress(&self, texts: &Texts) -> Codes<u8> {
        lanes::compress::<_, 4>(self, texts)
    }
}

// SAFETY: a step is an escape and its byte, or a symbol that `add` took and that was compared with the word.
unsafe impl Coder for Matcher {
    type Code = u8;
    const LONGEST: usize = 8;

    #[inline(always)]
    fn steps<const LANES: usize>(&self, words: &[u128; LANES], mut take: impl FnMut(usize, Step<u8>)) {
        for (lane, &word) in words.iter().enumerate() {
            let code = self.code(word as u64);
            let len = self.steps[usize::from(code)].into();
            take(lane, Step { codes: [code, word as u8], count: 1 + usize::from(code == ESCAPE), len });
        }
    }
}
