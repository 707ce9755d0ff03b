//! Guesses the order of text under a collation, from how that orders single letters.
//!
//! Languages compare letters first, and accents and case only where those tie. The guess goes wrong where two letters
//! count as one or one as two, so the collation itself must check it.

use std::cmp::Ordering;

use hashbrown::HashMap;

use crate::accumulate::Collation;
use crate::{Bytes, BytesBuilder};

/// Later bytes of a string are left to the collation.
const MOST_BYTES: usize = 256;
/// Further letters take the weight of a neighbour.
const MOST_CLASSES: usize = 8192;
/// The weight of a letter that the collation passes over, and of one that is yet to be met.
const IGNORED: u16 = 0;
const UNKNOWN: u16 = u16::MAX;

pub struct Alphabet {
    collation: Collation,
    /// Otherwise each byte is a letter.
    is_utf8: bool,
    /// In order, one of each class of letters that differ only in accent or case. Its weight is its place, from 1.
    classes: Vec<Vec<u8>>,
    of_bytes: [u16; 256],
    of_longer: HashMap<Vec<u8>, u16, foldhash::fast::FixedState>,
    /// Whether weights have changed since it was last reset.
    has_changed: bool,
}

impl Alphabet {
    pub fn new(collation: Collation, is_utf8: bool) -> Self {
        let (classes, of_longer) = Default::default();
        Self { collation, is_utf8, classes, of_bytes: [UNKNOWN; 256], of_longer, has_changed: false }
    }

    /// For each string, one whose bytes are likely to be in its order.
    pub fn keys<'a>(&mut self, strings: impl ExactSizeIterator<Item = &'a [u8]> + Clone) -> Bytes {
        let mut keys = BytesBuilder::with_capacity(strings.len(), 0);
        // The keys up to the last new letter are outdated.
        let mut outdated = 0;
        for (row, string) in strings.clone().enumerate() {
            keys.push_with(|key| self.write_key(string, key));
            outdated = if std::mem::take(&mut self.has_changed) { row + 1 } else { outdated };
        }
        let count = strings.len();
        strings.take(outdated).for_each(|string| keys.push_with(|key| self.write_key(string, key)));
        let mut keys = keys.finish();
        let spans = std::rc::Rc::make_mut(&mut keys.spans);
        spans.copy_within(count.., 0);
        spans.truncate(count);
        keys
    }

    fn write_key(&mut self, string: &[u8], key: &mut Vec<u8>) {
        let string = &string[..string.len().min(MOST_BYTES)];
        key.reserve(2 * string.len());
        let is_bytewise = !self.is_utf8 || string.is_ascii();
        let mut write = |letter: &[u8]| match self.weight(letter) {
            IGNORED => {}
            weight if self.classes.len() <= u8::MAX.into() => key.push(weight as u8),
            weight => key.extend_from_slice(&weight.to_be_bytes()),
        };
        if is_bytewise {
            return string.chunks_exact(1).for_each(write);
        }
        let text = string.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        text.char_indices().for_each(|(at, letter)| write(&string[at..at + letter.len_utf8()]));
    }

    #[inline(always)]
    fn weight(&mut self, letter: &[u8]) -> u16 {
        let known = match letter {
            [byte] => self.of_bytes[usize::from(*byte)],
            _ => self.of_longer.get(letter).copied().unwrap_or(UNKNOWN),
        };
        if known == UNKNOWN { self.learn(letter) } else { known }
    }

    /// A digit after each letter outweighs accent and case.
    #[cold]
    fn learn(&mut self, letter: &[u8]) -> u16 {
        let compare = |left: [&[u8]; 2], right: [&[u8]; 2]| (self.collation)(&left.concat(), &right.concat());
        let is_before = |left, right| compare([left, b"2"], [right, b"1"]).is_lt();
        let is_ignored = compare([letter, b"1"], [b"", b"2"]).is_lt() && compare([letter, b"3"], [b"", b"2"]).is_gt();
        let place = self.classes.binary_search_by(|known| match is_before(known, letter) {
            true => Ordering::Less,
            false if is_before(letter, known) => Ordering::Greater,
            false => Ordering::Equal,
        });
        let weight = if is_ignored { IGNORED } else { place.unwrap_or_else(|place| place) as u16 + 1 };
        if !is_ignored && place.is_err() && self.classes.len() < MOST_CLASSES {
            self.classes.insert(usize::from(weight) - 1, letter.to_vec());
            let known = self.of_bytes.iter_mut().chain(self.of_longer.values_mut());
            known.filter(|known| (weight..UNKNOWN).contains(known)).for_each(|known| *known += 1);
            self.has_changed = true;
        }
        match letter {
            [byte] => self.of_bytes[usize::from(*byte)] = weight,
            _ => drop(self.of_longer.insert(letter.to_vec(), weight)),
        }
        weight
    }
}
