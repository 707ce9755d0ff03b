//! Looks for a substring in the codes, without decompressing them.
//!
//! This is the shift-or algorithm, a symbol at a step. From the top, the bits of the state are clear for each prefix of
//! the needle that ends at the last byte. The bit of the whole needle then moves on down, where it is noticed.

use ao_vector::kernel;

use super::SymbolTable;
use super::large::CODES;
use super::symbols::ESCAPE;
use crate::encoding::bitmap::Bitmap;

/// Only this much of a needle is looked for.
const MAX_NEEDLE: usize = 16;

/// The low bits of a step are its symbol's length, so that one load gives both the shift and the mask.
const LENGTH_BITS: u64 = 63;

/// A code of either kind of table.
pub trait Code: Copy {
    /// A power of two.
    const STEPS: usize;
    /// The state is looked at after this many codes, before a match can move out of it.
    const GROUP: usize;

    fn index(self) -> usize;
}

impl Code for u8 {
    const STEPS: usize = 256;
    const GROUP: usize = 4;

    #[inline(always)]
    fn index(self) -> usize {
        self.into()
    }
}

impl Code for u32 {
    const STEPS: usize = CODES;
    const GROUP: usize = 2;

    #[inline(always)]
    fn index(self) -> usize {
        self as usize % CODES
    }
}

/// For one needle and one table.
pub struct Search {
    /// For each code.
    steps: Vec<u64>,
    match_bits: u64,
}

impl Search {
    /// The needle is not empty.
    pub fn new(table: &SymbolTable, needle: &[u8]) -> Self {
        let needle = &needle[..needle.len().min(MAX_NEEDLE)];
        let match_bits = u64::MAX >> (needle.len() - 1) & !LENGTH_BITS;
        let mut mismatches = [!(u64::MAX >> needle.len()); 256];
        needle.iter().enumerate().for_each(|(at, &byte)| mismatches[usize::from(byte)] &= !(1 << (63 - at)));
        // The loop has one length for all symbols, so that its end is never mispredicted.
        let step = |word: u128, len: usize| {
            let bytes = word.unbounded_shl(128 - 8 * len as u32).to_le_bytes();
            let of_byte = |at: usize| if at + len < 16 { 0 } else { mismatches[usize::from(bytes[at])] >> (15 - at) };
            (1..16).map(of_byte).fold(len as u64, |step, bits| step | bits)
        };
        let steps = match table {
            SymbolTable::Small(symbols) => {
                let all = (0..ESCAPE).map(|code| symbols.get(code));
                all.map(|symbol| step(symbol.word.into(), symbol.len.into())).chain([!match_bits]).collect()
            }
            SymbolTable::Large(symbols) => {
                (0..CODES).map(|code| symbols.get(code)).map(|symbol| step(symbol.word(), symbol.len())).collect()
            }
        };
        Self { steps, match_bits }
    }

    /// Flags the strings that have the needle, those next to a match, and those with an escape. `offsets` run from the
    /// start of `codes` to their end, and at least eight codes of padding follow.
    pub fn flag<C: Code>(&self, codes: &[C], offsets: &[u32]) -> Bitmap {
        let (origin, strings) = (offsets[0] as usize, offsets.len() - 1);
        let groups = (offsets[strings] as usize - origin).div_ceil(C::GROUP);
        // A group more makes up the lanes' equal lengths. It lies in the padding, where no string is.
        let hits = find_groups(&self.steps, self.match_bits, &codes[..groups.next_multiple_of(2) * C::GROUP]);
        let (mut flags, mut string) = (Bitmap::uniform(strings, false), 0);
        for start in memchr::memchr_iter(1, &hits[..groups]).map(|group| origin + group * C::GROUP) {
            string += offsets[string + 1..].iter().take_while(|&&end| end as usize <= start).count();
            for row in (string..strings).take_while(|&row| (offsets[row] as usize) < start + C::GROUP) {
                flags.words[row / 64] |= 1 << (row % 64);
            }
        }
        flags
    }
}

kernel! {
    /// One for each group in which a match ends. Two halves run at once, since each step waits for the one before.
    fn find_groups<C: Code>(steps: &[u64], match_bits: u64, codes: &[C]) -> Vec<u8> {
        let steps = &steps[..C::STEPS];
        let advance = |state: &mut u64, group: &[C]| {
            for &code in group {
                let step = steps[code.index()];
                *state = state.wrapping_shr(step as u32) | step;
            }
            let is_hit = !*state & match_bits != 0;
            *state |= match_bits;
            u8::from(is_hit)
        };
        let (first, second) = codes.split_at(codes.len() / 2);
        let (mut first_state, mut second_state) = (u64::MAX, u64::MAX);
        for group in first[first.len().saturating_sub(MAX_NEEDLE)..].chunks_exact(C::GROUP) {
            advance(&mut second_state, group);
        }
        let mut hits = vec![0; codes.len() / C::GROUP];
        let (first_hits, second_hits) = hits.split_at_mut(first.len() / C::GROUP);
        let groups = first.chunks_exact(C::GROUP).zip(second.chunks_exact(C::GROUP));
        for ((first, second), (first_hit, second_hit)) in groups.zip(first_hits.iter_mut().zip(second_hits)) {
            *first_hit = advance(&mut first_state, first);
            *second_hit = advance(&mut second_state, second);
        }
        hits
    }
}
