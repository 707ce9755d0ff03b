//! Cuts inputs into pieces and queues them in batches.

use std::fs::File;
use std::mem;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use crossbeam_channel::Sender;

use super::{Batch, Piece, Scope};
use crate::inspect::Estimate;
use crate::memory::Budget;
use crate::parse::PIECE_BYTES;
use crate::report::Counts;
use crate::source::{Pass, Stream, temporary_file};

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
    spool: Option<(Arc<File>, u64)>,
}

/// Reads the sources that no other reader has taken. Batches end at about `limit`.
pub fn read(
    scope: Scope,
    limit: Estimate,
    next_source: &AtomicUsize,
    long_records: &Budget,
    queue: &Sender<Batch>,
) -> Result<()> {
    let mut reader =
        Reader { scope, queue, limit, long_records, batch: Vec::new(), size: Estimate::default(), spool: None };
    loop {
        let index = next_source.fetch_add(1, Ordering::Relaxed);
        let Some(source) = scope.load.sources.get(index) else { return reader.send() };
        source.input.read(&scope.load.load.reading, Pass::Last, |stream| reader.read_source(index, stream))?;
    }
}

impl Reader<'_> {
    fn read_source(&mut self, index: usize, mut stream: Stream) -> Result<()> {
        let source = &self.scope.load.sources[index];
        let preamble = &source.layout.preamble;
        self.scope
            .report
            .count(self.scope.load.id, Counts { skipped: preamble.lines, bytes: preamble.bytes, ..Counts::default() });
        let file = stream.file.filter(|_| source.input.size() >= MIN_FILE_TO_HOLD);
        let mut pieces = source.layout.pieces(&mut stream.text)?.within(self.long_records);
        let (mut position, mut consumed) = (preamble.bytes, 0);
        let mut done = source.done.as_slice();
        loop {
            ensure!(!self.scope.failure.happened(), "stopped");
            let line = pieces.line();
            done = &done[done.iter().take_while(|lines| lines.end <= line).count()..];
            let is_done = done.first().is_some_and(|lines| lines.start <= line);
            let stop_line = done.first().map_or(u64::MAX, |lines| if is_done { lines.end } else { lines.start });
            let Some(piece) = pieces.next_before(stop_line)? else { return Ok(()) };
            let length = piece.bytes.len();
            let stored_bytes = stream.consumed.load(Ordering::Relaxed) - consumed;
            consumed += stored_bytes;
            if is_done {
                self.scope.report.advance(stored_bytes as i64);
            } else {
                let lines = piece.lines.end - piece.lines.start;
                if self.size.bytes >= self.limit.bytes || self.size.lines + lines > self.limit.lines {
                    self.send()?;
                }
                let (file, offset) = match &file {
                    Some((file, start)) => (Arc::clone(file), start + position),
                    None => self.spool(piece.bytes)?,
                };
                self.batch.push(Piece { source: index, lines: piece.lines, file, offset, length, stored_bytes });
                self.size = Estimate { bytes: self.size.bytes + length as u64, lines: self.size.lines + lines };
            }
            position += length as u64;
        }
    }

    fn spool(&mut self, bytes: &[u8]) -> Result<(Arc<File>, u64)> {
        let (file, offset) = match self.spool.take() {
            Some(spool) => spool,
            None => (Arc::new(temporary_file()?), 0),
        };
        file.write_all_at(bytes, offset).context("cannot write a temporary file; TMPDIR sets their place")?;
        self.spool = Some((Arc::clone(&file), offset + bytes.len() as u64));
        Ok((file, offset))
    }

    fn send(&mut self) -> Result<()> {
        (self.size, self.spool) = (Estimate::default(), None);
        if !self.batch.is_empty() {
            self.queue.send(mem::take(&mut self.batch)).ok().context("stopped")?;
        }
        Ok(())
    }
}
