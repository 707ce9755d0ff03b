//! Cuts inputs into pieces and queues them in batches.

use std::fs::File;
use std::mem;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use crossbeam_channel::Sender;

use super::shelf::Shelf;
use super::{Batch, Piece, Scope};
use crate::inspect::Estimate;
use crate::layout::{Encoder, Typed};
use crate::memory::Budget;
use crate::parse::{self, PIECE_BYTES};
use crate::report::Counts;
use crate::source::{Pass, Stream};

/// Smaller files are copied to the batch's temporary file, so that a batch does not hold thousands of files open.
const MIN_FILE_TO_HOLD: u64 = 16 * PIECE_BYTES as u64;

struct Reader<'a> {
    scope: Scope<'a>,
    queue: &'a Sender<Batch>,
    limit: Estimate,
    long_records: &'a Budget,
    batch: Batch,
    size: Estimate,
    /// Holds the batch's text that cannot be read again from an input.
    spool: Shelf,
}

/// Reads the sources that no other reader has taken. Batches end at about `limit`.
pub fn read(
    scope: Scope,
    limit: Estimate,
    next_source: &AtomicUsize,
    long_records: &Budget,
    queue: &Sender<Batch>,
) -> Result<()> {
    let mut reader = Reader {
        scope,
        queue,
        limit,
        long_records,
        batch: Vec::new(),
        size: Estimate::default(),
        spool: Shelf::default(),
    };
    loop {
        let index = next_source.fetch_add(1, Ordering::Relaxed);
        let Some(source) = scope.load.sources.get(index) else { return reader.send() };
        match source.layout.typed() {
            Some(typed) => reader.read_values(index, typed)?,
            None => {
                source.input.read(&scope.load.load.reading, Pass::Last, |stream| reader.read_text(index, stream))?
            }
        }
    }
}

/// Whether an earlier run has dealt with the line, and the first line after it for which that is not the same.
fn stretch_at(done: &[Range<u64>], line: u64) -> (bool, u64) {
    match done.get(done.partition_point(|lines| lines.end <= line)) {
        Some(lines) if lines.start <= line => (true, lines.end),
        next => (false, next.map_or(u64::MAX, |lines| lines.start)),
    }
}

impl Reader<'_> {
    fn read_values(&mut self, index: usize, typed: &Typed) -> Result<()> {
        let load = self.scope.load;
        let source = &load.sources[index];
        let stops: Vec<_> = source.done.iter().flat_map(|lines| [lines.start, lines.end]).collect();
        let mut consumed = 0;
        let mut take = |piece: parse::Piece, now: u64| {
            let stored_bytes = now.saturating_sub(mem::replace(&mut consumed, now));
            self.add(index, piece, None, stored_bytes).map(ControlFlow::Continue)
        };
        let mut encoder = Encoder::new(&source.layout, typed, &stops, &mut take);
        source.input.read_values(&load.load.reading, Pass::Last, &mut encoder)?;
        encoder.flush().map(drop)
    }

    fn read_text(&mut self, index: usize, mut stream: Stream) -> Result<()> {
        let source = &self.scope.load.sources[index];
        let preamble = &source.layout.preamble;
        self.scope
            .report
            .count(self.scope.load.id, Counts { skipped: preamble.lines, bytes: preamble.bytes, ..Counts::default() });
        let file = stream.file.filter(|_| source.input.size() >= MIN_FILE_TO_HOLD);
        let mut pieces = source.layout.pieces(&mut stream.text)?.within(self.long_records);
        let (mut position, mut consumed) = (preamble.bytes, 0);
        while let Some(piece) = pieces.next_before(stretch_at(&source.done, pieces.line()).1)? {
            let place = file.as_ref().map(|(file, start)| (Arc::clone(file), start + position));
            let stored_bytes = stream.consumed.load(Ordering::Relaxed) - consumed;
            position += piece.bytes.len() as u64;
            consumed += stored_bytes;
            self.add(index, piece, place, stored_bytes)?;
        }
        Ok(())
    }

    /// `place` is the file and the offset at which the piece can be read again, if there is one.
    fn add(
        &mut self,
        source: usize,
        piece: parse::Piece,
        place: Option<(Arc<File>, u64)>,
        stored_bytes: u64,
    ) -> Result<()> {
        ensure!(!self.scope.failure.happened(), "stopped");
        if stretch_at(&self.scope.load.sources[source].done, piece.lines.start).0 {
            self.scope.report.advance(stored_bytes as i64);
            return Ok(());
        }
        let (length, lines) = (piece.bytes.len(), piece.lines.end - piece.lines.start);
        if self.size.bytes >= self.limit.bytes || self.size.lines + lines > self.limit.lines {
            self.send()?;
        }
        let (file, offset) = place.map_or_else(|| self.spool.append(piece.bytes), Ok)?;
        self.batch.push(Piece { source, lines: piece.lines, file, offset, length, stored_bytes });
        self.size = Estimate { bytes: self.size.bytes + length as u64, lines: self.size.lines + lines };
        Ok(())
    }

    fn send(&mut self) -> Result<()> {
        (self.size, self.spool) = Default::default();
        if !self.batch.is_empty() {
            self.queue.send(mem::take(&mut self.batch)).ok().context("stopped")?;
        }
        Ok(())
    }
}
