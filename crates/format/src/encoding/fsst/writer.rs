//! Decides when a column's strings get a symbol table, and when a new one.

use super::matcher::Matcher;
use super::symbols::Symbols;
use super::train::train;
use crate::encoding::Backoff;
use crate::encoding::texts::Texts;

pub const MAX_TABLES: usize = 256;

/// A smaller sample does not repay the time and the space that a table takes.
const MIN_SAMPLE_BYTES: usize = 8 << 10;
const MAX_SAMPLE_BYTES: usize = 32 << 10;

/// Long strings are sampled in pieces.
const PIECE_BYTES: usize = 256;

/// Compression must leave at most this share, to be worth decompressing.
const WORTHWHILE_RATIO: f64 = 0.85;

/// A table is replaced when it does this much worse than it did at first.
const DRIFT: f64 = 1.15;

#[derive(Default)]
pub struct FsstWriter {
    pub tables: Vec<Symbols>,
    /// The ratio that the last table first reached, while it is still in use.
    first_ratio: Option<f64>,
    /// Gathered from as many blocks as it takes.
    sample: Texts,
    backoff: Backoff,
}

impl FsstWriter {
    pub fn memory(&self) -> usize {
        self.tables.capacity() * size_of::<Symbols>() + self.sample.memory()
    }

    /// The codes of each string and the number of their table, unless they would save too little.
    pub fn compress(&mut self, texts: &Texts) -> Option<(Texts, usize)> {
        if texts.size() == 0 {
            return None;
        }
        let ratio = |codes: &Texts| codes.size() as f64 / texts.size() as f64;
        let mut best = self
            .first_ratio
            .and(self.tables.last())
            .map(|symbols| Matcher::new((0..symbols.len()).map(|code| symbols.get(code as u8))).compress(texts));
        let to_beat = best.as_ref().map_or(1.0, ratio).min(1.0);
        let is_stale = self.first_ratio.is_none_or(|first| to_beat > first * DRIFT);
        if is_stale && self.tables.len() < MAX_TABLES && self.backoff.is_due() && self.add_to_sample(texts) {
            let matcher = train(&std::mem::take(&mut self.sample));
            let codes = matcher.compress(texts);
            if ratio(&codes) <= (to_beat * 0.95).min(WORTHWHILE_RATIO) {
                self.tables.push(matcher.symbols);
                self.first_ratio = Some(ratio(&codes));
                self.backoff.succeed();
                best = Some(codes);
            } else {
                self.first_ratio = self.first_ratio.filter(|_| to_beat <= WORTHWHILE_RATIO);
                self.backoff.fail();
            }
        }
        best.filter(|codes| ratio(codes) <= WORTHWHILE_RATIO).map(|codes| (codes, self.tables.len() - 1))
    }

    /// Adds pieces from all over the strings. Returns whether the sample is now large enough.
    fn add_to_sample(&mut self, texts: &Texts) -> bool {
        let wanted = (texts.size() / 6).clamp(MIN_SAMPLE_BYTES, MAX_SAMPLE_BYTES);
        let (mut seen, mut taken) = (0, 0);
        for piece in (0..texts.len()).flat_map(|string| texts.get(string).chunks(PIECE_BYTES)) {
            seen += piece.len();
            if taken * texts.size() < seen * wanted {
                self.sample.push(piece);
                taken += piece.len();
            }
        }
        self.sample.size() >= MIN_SAMPLE_BYTES
    }
}
