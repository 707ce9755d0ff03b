//! Compression: finds a long symbol at each position, without branches.

use super::symbols::{ESCAPE, Symbol, Symbols};
use crate::encoding::texts::Texts;

/// A symbol of three bytes or more is found by a hash of the longest of these prefixes that it has.
const PREFIXES: [u32; 2] = [3, 6];
const SLOT_BITS: u32 = 12;

/// The strings are compressed in this many parts at once, since each step of one part waits for the step before.
const LANES: usize = 4;

/// Stands in for the bytes past the end of a string, so no symbol of several bytes may contain it. UTF-8 never does.
const FILLER: u8 = 0xff;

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

/// A part of the strings that is being compressed.
#[derive(Clone, Copy)]
struct Lane {
    /// In the text.
    at: usize,
    /// Among the strings that are not empty.
    string: usize,
    /// In the codes.
    out: usize,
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

    /// The codes of each string.
    pub fn compress(&self, texts: &Texts) -> Texts {
        const PAST_END: [u64; 9] = [!0, !0 << 8, !0 << 16, !0 << 24, !0 << 32, !0 << 40, !0 << 48, !0 << 56, 0];
        let (text, mut bounds) = (texts.padded(), texts.offsets().to_vec());
        bounds.dedup();
        let firsts: [usize; LANES + 1] =
            std::array::from_fn(|lane| bounds.partition_point(|&bound| (bound as usize) < texts.size() * lane / LANES));
        // A byte takes at most two codes, so a lane that writes from twice its start never reaches the next.
        let starts =
            firsts.map(|string| Lane { at: bounds[string] as usize, string, out: 2 * bounds[string] as usize });
        let mut codes = Vec::<u8>::with_capacity(2 * texts.size());
        let mut ends = vec![0u32; bounds.len()];
        let (out, noted) = (codes.as_mut_ptr(), ends.as_mut_ptr());
        let step = |lane: &mut Lane| {
            // SAFETY: the lane is within a string, since no symbol matches past the end of one. The text is padded.
            unsafe {
                let left = *bounds.get_unchecked(lane.string + 1) as usize - lane.at;
                let word = u64::from_le(text.as_ptr().add(lane.at).cast::<u64>().read_unaligned());
                let code = self.code(word | PAST_END[left.min(8)]);
                out.add(lane.out).cast::<[u8; 2]>().write([code, word as u8]);
                lane.out += 1 + usize::from(code == ESCAPE);
                noted.add(lane.string).write(lane.out as u32);
                let len = usize::from(self.steps[usize::from(code)]);
                lane.at += len;
                lane.string += usize::from(len == left);
            }
        };
        let mut lanes: [Lane; LANES] = std::array::from_fn(|lane| starts[lane]);
        let safe_steps =
            |lanes: &[Lane]| lanes.iter().zip(&starts[1..]).map(|(lane, next)| (next.at - lane.at).div_ceil(8)).min();
        while let Some(steps @ 1..) = safe_steps(&lanes) {
            let [mut first, mut second, mut third, mut fourth] = lanes;
            for _ in 0..steps {
                step(&mut first);
                step(&mut second);
                step(&mut third);
                step(&mut fourth);
            }
            lanes = [first, second, third, fourth];
        }
        for (lane, next) in lanes.iter_mut().zip(&starts[1..]) {
            while lane.at < next.at {
                step(lane);
            }
        }

        let size = lanes.iter().zip(&starts).map(|(lane, start)| lane.out - start.out).sum::<usize>();
        let mut joined = Vec::with_capacity(size + crate::payload::PADDING);
        for (lane, start) in lanes.iter().zip(&starts) {
            let gap = (start.out - joined.len()) as u32;
            ends[start.string..lane.string].iter_mut().for_each(|end| *end -= gap);
            // SAFETY: the lane wrote these codes.
            joined.extend_from_slice(unsafe { std::slice::from_raw_parts(out.add(start.out), lane.out - start.out) });
        }
        ends.insert(0, 0);
        let mut string = 0;
        let all_ends = texts.offsets().windows(2).map(|bounds| {
            string += usize::from(bounds[0] != bounds[1]);
            ends[string]
        });
        Texts::new(joined, all_ends)
    }
}
