//! Finds the symbols for a sample: each round compresses it, and keeps the symbols and the pairs of neighbouring
//! symbols that cover the most bytes.

use std::cmp::Reverse;

use hashbrown::HashMap;

use super::matcher::Matcher;
use super::symbols::{MAX_SYMBOLS, Symbol};
use crate::encoding::texts::Texts;

/// The eighths of the sample that each round looks at. Early rounds, with short symbols, need less.
const ROUNDS: [usize; 6] = [1, 2, 4, 6, 8, 8];

/// A byte with no symbol takes two codes and slows decompression, so single bytes are favoured.
const SINGLE_BYTE_WEIGHT: u32 = 8;

pub fn train(sample: &Texts) -> Matcher {
    let mut matcher = Matcher::new(std::iter::empty());
    let mut counts = HashMap::<Symbol, u32, foldhash::fast::RandomState>::default();
    for (round, eighths) in ROUNDS.into_iter().enumerate() {
        let compressed = matcher.compress(sample);
        for string in (0..sample.len()).filter(|string| string % 8 < eighths) {
            let mut previous = None::<Symbol>;
            for symbol in matcher.symbols.spell(compressed.get(string)) {
                *counts.entry(symbol).or_default() += 1;
                // The last round only drops the symbols that went unused.
                if let Some(previous) = previous.filter(|previous| previous.len < 8 && round + 1 < ROUNDS.len()) {
                    *counts.entry(previous.followed_by(symbol)).or_default() += 1;
                }
                previous = Some(symbol);
            }
        }
        let gain =
            |symbol: Symbol, count: u32| count * if symbol.len == 1 { SINGLE_BYTE_WEIGHT } else { symbol.len.into() };
        let repeated = counts.drain().filter(|&(symbol, count)| count > 1 || symbol.len == 1);
        let mut candidates: Vec<_> = repeated.map(|(symbol, count)| (Reverse(gain(symbol, count)), symbol)).collect();
        if candidates.len() > 3 * MAX_SYMBOLS {
            candidates.select_nth_unstable(3 * MAX_SYMBOLS);
            candidates.truncate(3 * MAX_SYMBOLS);
        }
        candidates.sort_unstable();
        matcher = Matcher::new(candidates.into_iter().map(|(_, symbol)| symbol));
    }
    matcher
}
