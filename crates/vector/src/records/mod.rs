//! Splits the input of `COPY … FROM` into columns of fields.
//!
//! It takes only records that are whole and plainly formed. It stops before any other, which PostgreSQL then reads.

mod binary;
mod delimited;

use std::ops::Range;
use std::rc::Rc;

pub use delimited::{Delimited, Forced, Quotes};

use crate::{Bytes, Span, Vector};

/// PostgreSQL's own limits on the rows that it holds. Among plain lines, a duplicate key is then found at the same moment.
const MOST_ROWS: usize = 1000;
const MOST_LINE_BYTES: usize = 65_535;
/// PostgreSQL sets no such limit for the binary format.
const MOST_BINARY_BYTES: usize = 1 << 20;

/// Flags in the length of a field's span.
const QUOTED: u32 = 1 << 31;
const ESCAPED: u32 = 1 << 30;
const NULL: u32 = 1 << 29;
const FLAGS: u32 = QUOTED | ESCAPED | NULL;

pub enum Syntax {
    Delimited(Delimited),
    Binary,
}

/// Why no more records were taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    Full,
    /// The input ends before the next record does.
    Incomplete,
    /// The next record is malformed, rare in form, or the end of the data.
    Unusual,
}

pub struct Line {
    /// As PostgreSQL counts: that of a record's last line.
    pub number: u64,
    /// Without the newline.
    place: Range<usize>,
}

/// A run of records.
pub struct Records {
    /// Strings, with quotes and escapes resolved.
    pub columns: Vec<Vector>,
    pub lines: Vec<Line>,
    text: Rc<Vec<u8>>,
}

impl Records {
    pub fn text(&self, row: usize) -> &[u8] {
        &self.text[self.lines[row].place.clone()]
    }
}

/// Where the fields of one record go.
struct Places<'a> {
    /// Every `MOST_ROWS`th is the record's.
    spans: &'a mut [Span],
    width: usize,
    /// Where the input will be in the run's text.
    base: usize,
}

impl Places<'_> {
    #[inline(always)]
    fn set(&mut self, column: usize, place: Range<usize>, flags: u32) -> Result<(), Stop> {
        let span = self.spans.get_mut(column * MOST_ROWS).ok_or(Stop::Unusual)?;
        *span = Span { start: (self.base + place.start) as u32, len: (place.end - place.start) as u32 | flags };
        Ok(())
    }
}

/// Where a record ends.
struct End {
    content: usize,
    next: usize,
    lines: u64,
}

pub struct Splitter {
    syntax: Syntax,
    run: Run,
}

struct Run {
    text: Vec<u8>,
    /// `MOST_ROWS` for each column.
    spans: Vec<Span>,
    lines: Vec<Line>,
    bytes: usize,
    most_bytes: usize,
}

impl Run {
    #[inline(always)]
    fn take(
        &mut self,
        input: &[u8],
        line: &mut u64,
        mut split: impl FnMut(usize, Places) -> Result<End, Stop>,
    ) -> (usize, Stop) {
        let (base, width, mut start) = (self.text.len(), self.spans.len() / MOST_ROWS, 0);
        let stop = loop {
            if self.lines.len() == MOST_ROWS || self.bytes >= self.most_bytes {
                break Stop::Full;
            }
            match split(start, Places { spans: &mut self.spans[self.lines.len()..], width, base }) {
                Ok(end) => {
                    *line += end.lines;
                    self.lines.push(Line { number: *line, place: base + start..base + end.content });
                    self.bytes += end.content - start;
                    start = end.next;
                }
                Err(stop) => break stop,
            }
        };
        self.text.extend_from_slice(&input[..start]);
        (start, stop)
    }
}

impl Splitter {
    /// For records of so many fields, and at least one.
    pub fn new(syntax: Syntax, width: usize) -> Self {
        let most_bytes = if matches!(syntax, Syntax::Binary) { MOST_BINARY_BYTES } else { MOST_LINE_BYTES };
        let spans = vec![Span::default(); width * MOST_ROWS];
        Self { syntax, run: Run { text: Vec::new(), spans, lines: Vec::new(), bytes: 0, most_bytes } }
    }

    /// Adds the first records of `input` to the run, and their lines to `line`. Returns how many bytes they have.
    pub fn take(&mut self, input: &[u8], line: &mut u64) -> (usize, Stop) {
        assert!(input.len() < NULL as usize, "lengths leave room for the flags");
        match &self.syntax {
            Syntax::Binary => self.run.take(input, line, |start, places| binary::split(input, start, places)),
            Syntax::Delimited(syntax) => {
                let mut marks = syntax.marks(input);
                self.run.take(input, line, |start, places| syntax.split(input, &mut marks, start, places))
            }
        }
    }

    /// Ends the run, unless it is empty.
    pub fn finish(&mut self) -> Option<Records> {
        let (rows, run) = (self.run.lines.len(), &mut self.run);
        if rows == 0 {
            return None;
        }
        let mut text = Vec::with_capacity(run.text.capacity());
        std::mem::swap(&mut text, &mut run.text);
        let resolve = |(column, spans): (usize, &[Span])| {
            let mut spans = spans[..rows].to_vec();
            if let Syntax::Delimited(syntax) = &self.syntax {
                syntax.resolve(column, &mut spans, &mut text);
            }
            let has_nulls = spans.iter().fold(0, |all, span| all | span.len) & NULL != 0;
            let nulls = has_nulls.then(|| {
                Rc::new(spans.iter_mut().map(|span| (span.len == NULL).then(|| span.len = 0).is_some()).collect())
            });
            (Rc::new(spans), nulls)
        };
        let columns: Vec<_> = run.spans.chunks(MOST_ROWS).enumerate().map(resolve).collect();
        let text = Rc::new(text);
        let column = |(spans, nulls)| Vector {
            len: rows,
            data: crate::Data::Bytes(Bytes { spans, buffer: Rc::clone(&text) }),
            nulls,
        };
        run.bytes = 0;
        let lines = std::mem::replace(&mut run.lines, Vec::with_capacity(rows));
        Some(Records { columns: columns.into_iter().map(column).collect(), lines, text })
    }
}
