//! Looks for a substring in the codes, without decompressing them.
//!
//! This is the shift-or algorithm, a symbol at a step. From the top, the bits of the state are clear for each prefix of
//! the needle that ends at the last byte. The bit of the whole needle then moves on down, where it is noticed.

use ao_vector::kernel;

use super::symbols::{ESCAPE, Symbols};
use crate::encoding::bitmap::Bitmap;

/// Only this much of a needle is looked for.
const MAX_NEEDLE: usize = 16;

/// The state is looked at after this many codes, before a match can move out of it.
const GROUP: usize = 4;

/// The low bits of a step are its symbol's length, so that one load gives both the shift and the mask.
const LENGTH_BITS: u64 = 63;

/// Flags the strings that have `needle`, those next to a match, and those with an escape. `offsets` run from the start
/// of `codes` to their end, and `codes` are padded.
pub fn may_contain(symbols: &Symbols, codes: &[u8], offsets: &[u32], needle: &[u8]) -> Bitmap {
    let needle = &needle[..needle.len().min(MAX_NEEDLE)];
    let (origin, strings) = (offsets[0] as usize, offsets.len() - 1);
    let groups = (offsets[strings] as usize - origin).div_ceil(GROUP);
    let match_bits = u64::MAX >> (needle.len() - 1) & !LENGTH_BITS;
    // A group more makes up the lanes' equal lengths. It lies in the padding, where no string is.
    let hits = find_groups(
        &steps(symbols, needle, match_bits),
        match_bits,
        &codes.as_chunks().0[..groups.next_multiple_of(2)],
    );
    let (mut flags, mut string) = (Bitmap::uniform(strings, false), 0);
    for start in memchr::memchr_iter(1, &hits[..groups]).map(|group| origin + group * GROUP) {
        string += offsets[string + 1..].iter().take_while(|&&end| end as usize <= start).count();
        for row in (string..strings).take_while(|&row| (offsets[row] as usize) < start + GROUP) {
            flags.words[row / 64] |= 1 << (row % 64);
        }
    }
    flags
}

fn steps(symbols: &Symbols, needle: &[u8], match_bits: u64) -> [u64; 256] {
    let mut mismatches = [!(u64::MAX >> needle.len()); 256];
    needle.iter().enumerate().for_each(|(at, &byte)| mismatches[usize::from(byte)] &= !(1 << (63 - at)));
    let mut steps = [0; 256];
    for (code, step) in steps.iter_mut().enumerate() {
        let symbol = symbols.get(code as u8);
        let last_first = symbol.word.swap_bytes().unbounded_shr(64 - 8 * u32::from(symbol.len)).to_le_bytes();
        for (age, byte) in last_first.into_iter().enumerate() {
            *step |= if age < symbol.len.into() { mismatches[usize::from(byte)] >> age } else { 0 };
        }
        *step |= u64::from(symbol.len);
    }
    steps[usize::from(ESCAPE)] = !match_bits;
    steps
}

kernel! {
    /// One for each group in which a match ends. Two halves run at once, since each step waits for the one before.
    fn find_groups(steps: &[u64; 256], match_bits: u64, groups: &[[u8; GROUP]]) -> Vec<u8> {
        let advance = |state: &mut u64, codes: &[u8; GROUP]| {
            for &code in codes {
                let step = steps[usize::from(code)];
                *state = state.wrapping_shr(step as u32) | step;
            }
            let is_hit = !*state & match_bits != 0;
            *state |= match_bits;
            u8::from(is_hit)
        };
        let (first, second) = groups.split_at(groups.len() / 2);
        let (mut first_state, mut second_state) = (u64::MAX, u64::MAX);
        for codes in &first[first.len().saturating_sub(MAX_NEEDLE / GROUP)..] {
            advance(&mut second_state, codes);
        }
        let mut hits = vec![0; groups.len()];
        let (first_hits, second_hits) = hits.split_at_mut(first.len());
        for group in 0..first.len().min(second.len()) {
            first_hits[group] = advance(&mut first_state, &first[group]);
            second_hits[group] = advance(&mut second_state, &second[group]);
        }
        hits
    }
}
