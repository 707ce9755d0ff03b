//! Decides when a column's strings get a symbol table, and when a new one.

use std::rc::Rc;

use super::SymbolTable;
use super::lanes::Codes;
use super::large::{self, CODE_BITS, LargeMatcher};
use super::matcher::Matcher;
use super::symbols::Symbols;
use super::train::{EFFORTS, train};
use crate::encoding::Backoff;
use crate::encoding::texts::Texts;

pub const MAX_TABLES: usize = 256;

/// Long strings are sampled in pieces.
const PIECE_BYTES: usize = 256;

/// Compression must leave at most this share, to be worth decompressing.
const WORTHWHILE_RATIO: f64 = 0.85;

/// A table is replaced when it does this much worse than it did at first.
const DRIFT: f64 = 1.15;

/// Once a column has so many bytes, a sample for a large table is gathered from one in so many of the next.
const LARGE_AFTER_BYTES: usize = 256 << 10;
const LARGE_SAMPLE_SHARE: usize = 3;
const LARGE_SAMPLE_BYTES: usize = 256 << 10;

/// A large table must leave at most this share of what the last table leaves, to repay its own size.
const LARGE_GAIN: f64 = 0.93;

/// The codes of strings, and the number of their table.
pub enum Compressed {
    Small(Codes<u8>, usize),
    Large(Codes<u16>, usize),
}

impl Compressed {
    /// The share of the strings' size that is left.
    fn ratio(&self, texts: &Texts) -> f64 {
        let bits = match self {
            Self::Small(small, _) => small.codes.len() * 8,
            Self::Large(large, _) => large.codes.len() * usize::from(CODE_BITS),
        };
        bits as f64 / (8 * texts.size()) as f64
    }
}

/// The last table of its kind, while it is still in use.
#[derive(Clone, Copy)]
struct Current {
    table: usize,
    first_ratio: f64,
}

#[derive(Default)]
pub struct FsstWriter {
    pub tables: Vec<SymbolTable>,
    /// Of the strings so far.
    seen_bytes: usize,
    small: Option<Current>,
    /// The position in `EFFORTS` of the last training.
    level: usize,
    /// Gathered from as many blocks as it takes.
    sample: Texts,
    backoff: Backoff,
    large: Option<(Current, LargeMatcher)>,
    large_sample: Texts,
    /// No large table is tried before `seen_bytes` has come to this.
    next_large: usize,
}

impl FsstWriter {
    pub fn memory(&self) -> usize {
        let tables = self.tables.iter().map(SymbolTable::memory).sum::<usize>();
        let matcher = self.large.as_ref().map_or(0, |_| LargeMatcher::MEMORY);
        tables + matcher + self.sample.memory() + self.large_sample.memory()
    }

    /// Declines if it would save too little.
    pub fn compress(&mut self, texts: &Texts) -> Option<Compressed> {
        self.seen_bytes += Some(texts.size()).filter(|&size| size > 0)?;
        let mut best = None;
        if let Some((current, matcher)) = &self.large {
            let large = best.insert(Compressed::Large(matcher.compress(texts), current.table));
            if large.ratio(texts) <= (current.first_ratio * DRIFT).min(WORTHWHILE_RATIO) {
                return best;
            }
        }
        if let Some(small) = self.compress_small(texts)
            && best.as_ref().is_none_or(|large| small.ratio(texts) < large.ratio(texts))
        {
            (best, self.large) = (Some(small), None);
        }
        let best = best.filter(|best| best.ratio(texts) <= WORTHWHILE_RATIO)?;
        self.try_large(texts, best.ratio(texts)).or(Some(best))
    }

    fn small_symbols(&self) -> Option<&Symbols> {
        let SymbolTable::Small(symbols) = &self.tables[self.small?.table] else { return None };
        Some(symbols)
    }

    fn compress_small(&mut self, texts: &Texts) -> Option<Compressed> {
        let level = EFFORTS.iter().rposition(|effort| effort.after_bytes <= self.seen_bytes)?;
        let best = self.small_symbols().zip(self.small).map(|(symbols, current)| {
            let matcher = Matcher::new((0..symbols.len()).map(|code| symbols.get(code as u8)));
            Compressed::Small(matcher.compress(texts), current.table)
        });
        let to_beat = best.as_ref().map_or(1.0, |best| best.ratio(texts)).min(1.0);
        let (effort, table) = (&EFFORTS[level], self.tables.len());
        let is_stale = self.small.is_none_or(|current| to_beat > current.first_ratio * DRIFT);
        let is_due = level > self.level || is_stale && self.backoff.is_due();
        if !is_due || table == MAX_TABLES {
            return best;
        }
        add_to_sample(&mut self.sample, texts, effort.sample_bytes);
        if self.sample.size() < effort.sample_bytes {
            return best;
        }
        self.level = level;
        let matcher = train(&std::mem::take(&mut self.sample), effort);
        let new = Compressed::Small(matcher.compress(texts), table);
        if new.ratio(texts) > (to_beat * 0.98).min(WORTHWHILE_RATIO) {
            self.small = self.small.filter(|_| to_beat <= WORTHWHILE_RATIO);
            self.backoff.fail();
            return best;
        }
        self.tables.push(SymbolTable::Small(Box::new(matcher.symbols)));
        self.small = Some(Current { table, first_ratio: new.ratio(texts) });
        self.backoff.succeed();
        Some(new)
    }

    /// A large table can learn its sample by heart, so it is trained on earlier blocks and judged on this one.
    fn try_large(&mut self, texts: &Texts, to_beat: f64) -> Option<Compressed> {
        let table = self.tables.len();
        if self.seen_bytes < self.next_large.max(LARGE_AFTER_BYTES) || table == MAX_TABLES {
            return None;
        }
        if let missing @ 1.. = LARGE_SAMPLE_BYTES.saturating_sub(self.large_sample.size()) {
            add_to_sample(&mut self.large_sample, texts, missing.min(texts.size().div_ceil(LARGE_SAMPLE_SHARE)));
            return None;
        }
        let matcher = large::train(&std::mem::take(&mut self.large_sample), self.small_symbols()?);
        let new = Compressed::Large(matcher.compress(texts), table);
        if new.ratio(texts) > to_beat * LARGE_GAIN {
            self.next_large = 8 * self.seen_bytes;
            self.large.iter_mut().for_each(|(current, _)| current.first_ratio = to_beat);
            return None;
        }
        self.next_large = 2 * self.seen_bytes;
        self.tables.push(SymbolTable::Large(Rc::clone(&matcher.symbols)));
        self.large = Some((Current { table, first_ratio: new.ratio(texts) }, matcher));
        Some(new)
    }
}

/// Adds pieces from all over the strings, about `bytes` in all.
fn add_to_sample(sample: &mut Texts, texts: &Texts, bytes: usize) {
    let (mut seen, mut taken) = (0, 0);
    for piece in (0..texts.len()).flat_map(|string| texts.get(string).chunks(PIECE_BYTES)) {
        seen += piece.len();
        if taken * texts.size() < seen * bytes {
            sample.push(piece);
            taken += piece.len();
        }
    }
}
