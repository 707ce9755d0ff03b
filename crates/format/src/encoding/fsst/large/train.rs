//! Finds the symbols of a large table: each round compresses the sample, and keeps the symbols and the pairs of
//! neighbouring symbols that occur most often.

use std::cmp::Reverse;

use hashbrown::HashMap;

use super::matcher::LargeMatcher;
use super::symbols::{CODES, LONGEST, LargeSymbol};
use crate::encoding::fsst::Symbols;
use crate::encoding::texts::Texts;

const ROUNDS: usize = 5;

/// What one use is worth. A pair has the edge, since it will take uses from its own symbols.
const SYMBOL_WEIGHT: u32 = 2;
const PAIR_WEIGHT: u32 = 3;

/// Starts from the symbols of a small table for the same column.
pub fn train(sample: &Texts, seed: &Symbols) -> LargeMatcher {
    let seeds = (0..seed.len()).map(|code| seed.get(code as u8));
    let mut matcher = LargeMatcher::new(seeds.map(|symbol| LargeSymbol::new(symbol.word.into(), symbol.len.into())));
    let mut pairs = HashMap::<[u16; 2], u32, foldhash::fast::RandomState>::with_capacity_and_hasher(
        sample.size() / 16,
        Default::default(),
    );
    for _ in 0..ROUNDS {
        let (compressed, mut counts) = (matcher.compress(sample), vec![0; CODES]);
        compressed.codes.iter().for_each(|&code| counts[usize::from(code)] += 1);
        let symbol = |code: u16| matcher.symbols.get(code.into());
        for &pair in compressed.strings().flat_map(<[u16]>::array_windows) {
            *pairs.entry(pair).or_default() += 1;
        }
        let used = (0..).zip(counts).skip(256).filter(|&(_, count)| count > 0);
        let mut candidates: Vec<_> = used.map(|(code, count)| (Reverse(count * SYMBOL_WEIGHT), code, None)).collect();
        for ([first, second], count) in pairs.drain() {
            if count > 1 && symbol(first).len() + symbol(second).len() <= LONGEST {
                candidates.push((Reverse(count * PAIR_WEIGHT), first, Some(second)));
            }
        }
        candidates.sort_unstable();
        matcher = LargeMatcher::new(candidates.into_iter().map(|(_, first, second)| {
            second.map_or(*symbol(first), |second| symbol(first).followed_by(symbol(second)))
        }));
    }
    matcher
}
