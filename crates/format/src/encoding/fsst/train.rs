//! Finds the symbols for a sample: each round compresses it, and keeps the symbols and the pairs of neighbouring
//! symbols that cover the most bytes.

use std::cmp::Reverse;

use hashbrown::HashMap;

use super::matcher::Matcher;
use super::symbols::{MAX_SYMBOLS, Symbol};
use crate::encoding::texts::Texts;

/// How hard to look for symbols.
pub struct Effort {
    /// Of a column's strings.
    pub after_bytes: usize,
    pub sample_bytes: usize,
    /// The eighths of the sample that each round looks at. Early rounds, with short symbols, need less.
    rounds: &'static [usize],
}

/// Each takes about as long as storing the strings that it waits for.
pub const EFFORTS: [Effort; 3] = [
    Effort { after_bytes: 8 << 10, sample_bytes: 2 << 10, rounds: &[2, 4, 8, 8] },
    Effort { after_bytes: 64 << 10, sample_bytes: 8 << 10, rounds: &[1, 3, 4, 8, 8, 8] },
    Effort { after_bytes: 1 << 20, sample_bytes: 32 << 10, rounds: &[1, 1, 2, 3, 4, 8, 8, 8, 8, 8, 8, 8] },
];

/// What one use of a symbol is worth. A byte with no symbol takes two codes and slows decompression.
fn weight(symbol: Symbol) -> u32 {
    if symbol.len == 1 { 8 } else { u32::from(symbol.len) + 2 }
}

pub fn train(sample: &Texts, effort: &Effort) -> Matcher {
    let mut matcher = Matcher::new(std::iter::empty());
    let mut counts = HashMap::<Symbol, u32, foldhash::fast::RandomState>::default();
    for (round, eighths) in effort.rounds.iter().copied().enumerate() {
        let compressed = matcher.compress(sample);
        for (_, codes) in compressed.strings().enumerate().filter(|(string, _)| string % 8 < eighths) {
            let mut previous = None::<Symbol>;
            for symbol in matcher.symbols.spell(codes) {
                *counts.entry(symbol).or_default() += 1;
                // The last round only drops the symbols that went unused.
                if let Some(previous) = previous.filter(|previous| previous.len < 8 && round + 1 < effort.rounds.len())
                {
                    *counts.entry(previous.followed_by(symbol)).or_default() += 1;
                }
                previous = Some(symbol);
            }
        }
        let repeated = counts.drain().filter(|&(symbol, count)| count > 1 || symbol.len == 1);
        let mut candidates: Vec<_> =
            repeated.map(|(symbol, count)| (Reverse(count * weight(symbol)), symbol)).collect();
        if candidates.len() > 3 * MAX_SYMBOLS {
            candidates.select_nth_unstable(3 * MAX_SYMBOLS);
            candidates.truncate(3 * MAX_SYMBOLS);
        }
        candidates.sort_unstable();
        matcher = Matcher::new(candidates.into_iter().map(|(_, symbol)| symbol));
    }
    matcher
}
