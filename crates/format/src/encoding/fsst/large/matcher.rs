//! Compression: finds the longest symbol at each position by a binary search over its length, without branches.
//!
//! A hash table has each symbol, and those of its prefixes that the search passes on the way to it. Each entry names the
//! longest symbol that it starts with.

use std::hint::select_unpredictable;
use std::rc::Rc;

use super::symbols::{CODES, LONGEST, LargeSymbol, LargeSymbols};
use crate::encoding::fsst::lanes::{self, Coder, Codes, FILLER, FIRST_BYTES, Step};
use crate::encoding::texts::Texts;

const SLOT_BITS: u32 = 15;
const STRIDES: [usize; 4] = [8, 4, 2, 1];

/// From the highest bits: sixteen of its hash, twelve of a code, and four of its length. Zero is no entry.
type Entry = u32;

/// For each length, what the two halves of a word are multiplied by, which drops their later bytes, and what is added.
/// An entry that is found by mistake may lead past the longest.
static MIXERS: [[u64; 4]; 32] = {
    let mut mixers = [[0; 4]; 32];
    let mut len = 1;
    while len <= LONGEST as u32 {
        let low = 0x9e37_79b9_7f4a_7c15 << 64u32.saturating_sub(8 * len);
        let high = 0xbf58_476d_1ce4_e5b9u64.unbounded_shl(128 - 8 * len);
        mixers[len as usize] = [low, high, 0x94d0_49bb_1331_11ebu64.wrapping_mul(len as u64), 0];
        len += 1;
    }
    mixers
};

/// The slot of a word's first `len` bytes, and an entry with their hash.
#[inline(always)]
fn locate(word: u128, len: usize) -> (usize, Entry) {
    let [low, high, salt, _] = MIXERS[len];
    let hash =
        (word as u64).wrapping_mul(low).wrapping_add(((word >> 64) as u64).wrapping_mul(high)).wrapping_add(salt);
    ((hash >> (64 - SLOT_BITS)) as usize, (hash >> (32 - SLOT_BITS)) as Entry)
}

#[inline(always)]
fn have_one_hash(left: Entry, right: Entry) -> bool {
    left ^ right <= 0xffff
}

/// The lengths at which the search for a symbol must find an entry.
fn path(symbol: &LargeSymbol) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(symbol.len()), |len| Some(len & (len - 1)).filter(|&len| len > 0))
}

pub struct LargeMatcher {
    pub symbols: Rc<LargeSymbols>,
    entries: Box<[Entry; 1 << SLOT_BITS]>,
}

impl LargeMatcher {
    /// Without its symbols.
    pub const MEMORY: usize = size_of::<Entry>() << SLOT_BITS;

    /// Takes the symbols in order, while there is room. One whose slots are taken is left out.
    pub fn new(candidates: impl Iterator<Item = LargeSymbol>) -> Self {
        let mut entries: Box<[Entry; 1 << SLOT_BITS]> = bytemuck::zeroed_box();
        let claim = |symbol: &LargeSymbol| {
            let wanted = || path(symbol).map(|len| (locate(symbol.word(), len), len as Entry));
            let is_free =
                |((slot, hash), len): ((usize, Entry), Entry)| [0, hash & !0xffff | len].contains(&entries[slot]);
            let fits = symbol.len() > 1 && !symbol.bytes().contains(&FILLER) && wanted().all(is_free);
            wanted().filter(|_| fits).for_each(|((slot, hash), len)| entries[slot] = hash & !0xffff | len);
            fits
        };
        let mut longer: Vec<_> = candidates.filter(claim).take(CODES - 256).collect();
        longer.sort_unstable_by_key(LargeSymbol::order);
        longer.dedup();

        // The code for each prefix of the last symbol. In this order, a symbol comes after those that it starts with.
        let (mut codes, mut previous) = ([0; LONGEST + 1], LargeSymbol::new(0, 0));
        for (code, symbol) in (256..).zip(&longer) {
            codes[1] = symbol.bytes()[0].into();
            let shared = symbol.shared_with(&previous).max(1);
            let inherited = codes[shared];
            codes[shared..].fill(inherited);
            (codes[symbol.len()], previous) = (code, *symbol);
            for len in path(symbol) {
                let entry = &mut entries[locate(symbol.word(), len).0];
                *entry = *entry & !0xfff0 | codes[len] << 4;
            }
        }
        Self { symbols: Rc::new(LargeSymbols::new(&longer)), entries }
    }

    pub fn compress(&self, texts: &Texts) -> Codes<u16> {
        lanes::compress::<_, 8>(self, texts)
    }
}

// SAFETY: a step is one byte, or a symbol that `new` took and that was compared with the word.
unsafe impl Coder for LargeMatcher {
    type Code = u16;
    const LONGEST: usize = LONGEST;

    #[inline(always)]
    fn steps<const LANES: usize>(&self, words: &[u128; LANES], mut take: impl FnMut(usize, Step<u16>)) {
        let mut found: [Entry; LANES] = [0; LANES];
        for stride in STRIDES {
            for (found, &word) in found.iter_mut().zip(words) {
                let (slot, hash) = locate(word, (*found as usize & LONGEST) + stride);
                *found = select_unpredictable(have_one_hash(self.entries[slot], hash), self.entries[slot], *found);
            }
        }
        for (lane, (found, &word)) in found.into_iter().zip(words).enumerate() {
            let code = found as u16 >> 4;
            let symbol = self.symbols.get(code.into());
            let matches = (word ^ symbol.word()) & FIRST_BYTES[symbol.len()] == 0;
            let code = select_unpredictable(matches, code, u16::from(word as u8));
            take(lane, Step { codes: [code, 0], count: 1, len: select_unpredictable(matches, symbol.len(), 1) });
        }
    }
}
