//! Cuts a stream into pieces of whole records, which can then be parsed apart from each other.

use std::io::Read;
use std::ops::Range;

use anyhow::{Result, bail};

use super::{Dialect, count_byte};
use crate::memory::{Budget, Share};

/// Small enough for a piece and its formatted rows to stay in the processor's cache.
pub const PIECE_BYTES: usize = 256 << 10;

pub struct Piece<'a> {
    pub bytes: &'a [u8],
    pub lines: Range<u64>,
}

pub struct Pieces<'a> {
    stream: &'a mut dyn Read,
    dialect: &'a Dialect,
    piece_bytes: usize,
    max_record_bytes: usize,
    buffer: Vec<u8>,
    long_records: Option<&'a Budget>,
    /// Held while the buffer is larger than a piece.
    share: Option<Share<'a>>,
    /// The part of `buffer` that is read and not yet returned.
    pending: Range<usize>,
    exhausted: bool,
    line: u64,
}

impl<'a> Pieces<'a> {
    pub fn new(stream: &'a mut dyn Read, dialect: &'a Dialect, first_line: u64, max_record_bytes: usize) -> Self {
        Self {
            stream,
            dialect,
            piece_bytes: PIECE_BYTES.min(max_record_bytes),
            max_record_bytes,
            buffer: Vec::new(),
            long_records: None,
            share: None,
            pending: 0..0,
            exhausted: false,
            line: first_line,
        }
    }

    /// Has a long record wait until the budget allows for it.
    pub fn within(self, long_records: &'a Budget) -> Self {
        Self { long_records: Some(long_records), ..self }
    }

    #[cfg(test)]
    pub fn with_piece_bytes(self, piece_bytes: usize) -> Self {
        Self { piece_bytes, ..self }
    }

    /// The number of the line on which the next piece starts.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// The next piece. It ends before `stop_line`, which must be a line on which a record starts.
    pub fn next_before(&mut self, stop_line: u64) -> Result<Option<Piece<'_>>> {
        let length = self.whole_records()?;
        let newline = self.dialect.newline;
        let mut bytes = &self.buffer[self.pending.start..][..length];
        let Some(&last) = bytes.last() else { return Ok(None) };
        let mut lines = count_byte(newline, bytes) + u64::from(last != newline);
        if lines > stop_line - self.line {
            lines = stop_line - self.line;
            bytes = &bytes[..memchr::memchr_iter(newline, bytes).nth(lines as usize - 1).map_or(length, |at| at + 1)];
        }
        self.pending.start += bytes.len();
        self.line += lines;
        Ok(Some(Piece { bytes, lines: self.line - lines..self.line }))
    }

    pub fn next_piece(&mut self) -> Result<Option<Piece<'_>>> {
        self.next_before(u64::MAX)
    }

    fn whole_records(&mut self) -> Result<usize> {
        let mut window = self.piece_bytes;
        loop {
            self.fill(window)?;
            let pending = &self.buffer[self.pending.clone()];
            let Some(bytes) = pending.get(..window) else { return Ok(pending.len()) };
            let boundary = self.dialect.boundary(bytes);
            if boundary > 0 {
                return Ok(boundary);
            }
            if window >= self.max_record_bytes {
                // A quote that stays open this long is taken for a stray one: alone in a piece, its line is rejected.
                return match (memchr::memchr(self.dialect.newline, bytes), &self.dialect.syntax) {
                    (Some(line_end), super::Syntax::Csv(_)) => Ok(line_end + 1),
                    _ => bail!("line {} is longer than {window} bytes; --max-record-size raises the limit", self.line),
                };
            }
            window = self.max_record_bytes.min(window * 2);
        }
    }

    fn fill(&mut self, wanted: usize) -> Result<()> {
        if self.pending.len() >= wanted || self.exhausted {
            return Ok(());
        }
        self.buffer.copy_within(self.pending.clone(), 0);
        self.pending = 0..self.pending.len();
        if wanted > self.piece_bytes && self.share.is_none() {
            self.share = self.long_records.map(|budget| budget.take(self.max_record_bytes));
        }
        self.buffer.resize(wanted, 0);
        if wanted == self.piece_bytes {
            self.buffer.shrink_to_fit();
            self.share = None;
        }
        while self.pending.end < wanted && !self.exhausted {
            let count = self.stream.read(&mut self.buffer[self.pending.end..])?;
            self.pending.end += count;
            self.exhausted = count == 0;
        }
        Ok(())
    }
}
