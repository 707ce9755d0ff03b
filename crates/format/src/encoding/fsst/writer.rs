//! Decides when a column's strings get a symbol table, and when a new one.

use super::matcher::Matcher;
use super::symbols::Symbols;
use super::train::{EFFORTS, Effort, train};
use crate::encoding::Backoff;
use crate::encoding::texts::Texts;

pub const MAX_TABLES: usize = 256;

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
    /// Of the strings so far.
    seen_bytes: usize,
    /// The position in `EFFORTS` of the last training.
    level: usize,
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
        self.seen_bytes += texts.size();
        let level =
            EFFORTS.iter().rposition(|effort| effort.after_bytes <= self.seen_bytes).filter(|_| texts.size() > 0)?;
        let ratio = |codes: &Texts| codes.size() as f64 / texts.size() as f64;
        let mut best = self
            .first_ratio
            .and(self.tables.last())
            .map(|symbols| Matcher::new((0..symbols.len()).map(|code| symbols.get(code as u8))).compress(texts));
        let to_beat = best.as_ref().map_or(1.0, ratio).min(1.0);
        let effort = &EFFORTS[level];
        let is_stale = self.first_ratio.is_none_or(|first| to_beat > first * DRIFT);
        let is_due = level > self.level || is_stale && self.backoff.is_due();
        if is_due && self.tables.len() < MAX_TABLES && self.add_to_sample(texts, effort) {
            self.level = level;
            let matcher = train(&std::mem::take(&mut self.sample), effort);
            let codes = matcher.compress(texts);
            if ratio(&codes) <= (to_beat * 0.98).min(WORTHWHILE_RATIO) {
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
    fn add_to_sample(&mut self, texts: &Texts, effort: &Effort) -> bool {
        let (mut seen, mut taken) = (0, 0);
        for piece in (0..texts.len()).flat_map(|string| texts.get(string).chunks(PIECE_BYTES)) {
            seen += piece.len();
            if taken * texts.size() < seen * effort.sample_bytes {
                self.sample.push(piece);
                taken += piece.len();
            }
        }
        self.sample.size() >= effort.sample_bytes
    }
}
