//! The first lines of an input, split in each way that it might be meant.

use std::io::{BufRead, BufReader, Read};

use anyhow::Result;

use super::Estimate;
use crate::cli::Format;
use crate::job::Reading;
use crate::layout::Preamble;
use crate::parse::{Dialect, Syntax};
use crate::source::peek;

const SAMPLE_BYTES: usize = 128 << 10;
/// The sample grows until it holds this many records.
const MIN_RECORDS: usize = 4;
const MAX_RECORDS: usize = 100;
const DELIMITERS: &[u8] = b",\t;|";

#[derive(Default)]
pub struct Sample {
    /// The lines that `--skip` drops.
    skipped: Preamble,
    bytes: Vec<u8>,
    is_whole: bool,
    pub newline: u8,
}

/// The sample's records in one dialect.
pub struct Split {
    pub dialect: Dialect,
    pub records: Vec<SampleRecord>,
}

pub struct SampleRecord {
    /// Empty if the record is malformed.
    pub cells: Vec<String>,
    end: usize,
    lines: u64,
}

impl SampleRecord {
    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
    }

    pub fn is_blank_from(&self, field: usize) -> bool {
        self.cells.iter().skip(field).all(|cell| cell.trim().is_empty())
    }
}

/// The byte that ends the text's lines, and the text again.
pub fn lines_of(text: &mut dyn Read) -> Result<(u8, impl BufRead)> {
    let (head, text) = peek(text, SAMPLE_BYTES)?;
    let has_only_returns = !head.contains(&b'\n') && head.trim_ascii_end().contains(&b'\r');
    Ok((if has_only_returns { b'\r' } else { b'\n' }, BufReader::new(text)))
}

impl Sample {
    pub fn take(text: &mut dyn Read, format: Format, reading: &Reading) -> Result<Self> {
        let (newline, mut text) = lines_of(text)?;
        let mut sample = Self { newline, ..Self::default() };
        sample.skip(&mut text, reading.skip)?;
        loop {
            let wanted = SAMPLE_BYTES.max(sample.bytes.len());
            sample.is_whole = text.by_ref().take(wanted as u64).read_to_end(&mut sample.bytes)? < wanted;
            let has_enough = |dialect: Dialect| dialect.records(&sample.bytes, false).nth(MIN_RECORDS - 1).is_some();
            if sample.is_whole
                || sample.bytes.len() >= reading.max_record_bytes
                || sample.dialects(format, reading).all(has_enough)
            {
                return Ok(sample);
            }
        }
    }

    fn skip(&mut self, text: &mut impl BufRead, lines: u64) -> Result<()> {
        let skipped = &mut self.skipped;
        while skipped.lines < lines {
            let length = text.skip_until(self.newline)?;
            if length == 0 {
                break;
            }
            // A reject file needs as many lines to skip, but not what they held.
            skipped.text.push(self.newline);
            skipped.bytes += length as u64;
            skipped.lines += 1;
        }
        Ok(())
    }

    fn dialects(&self, format: Format, reading: &Reading) -> impl Iterator<Item = Dialect> {
        let (syntax, delimiters) = match format {
            Format::Csv => (Syntax::Csv(reading.quoting), DELIMITERS),
            Format::Fixed => (Syntax::Fixed(reading.fields.clone()), &b"\t"[..]),
            Format::Jsonl => (Syntax::Lines, &b"\n"[..]),
            Format::Text | Format::Dbf | Format::Parquet | Format::Arrow => (Syntax::CopyText, &b"\t"[..]),
        };
        let delimiters = reading.delimiter.map_or_else(|| delimiters.to_vec(), |delimiter| vec![delimiter]);
        let newline = self.newline;
        delimiters.into_iter().map(move |delimiter| Dialect::new(syntax.clone(), delimiter, newline))
    }

    /// One split for each likely separator, the likeliest first.
    pub fn splits(&self, format: Format, reading: &Reading) -> Vec<Split> {
        let split = |dialect: Dialect| {
            // A stray quote near the start must not hide all the lines after it.
            let is_whole = self.is_whole || dialect.records(&self.bytes, false).nth(MIN_RECORDS - 1).is_none();
            let (mut parser, mut records, mut scratch) =
                (dialect.records(&self.bytes, is_whole), Vec::new(), Vec::new());
            while records.len() < MAX_RECORDS
                && let Some(record) = parser.next()
            {
                let cell = |&field| String::from_utf8_lossy(dialect.unquote(field, &mut scratch)).into_owned();
                let cells = parser.fields.iter().map(cell).collect();
                records.push(SampleRecord { cells, end: record.span.end, lines: record.lines });
            }
            Split { dialect, records }
        };
        self.dialects(format, reading).map(split).collect()
    }

    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        self.bytes.split(|&byte| byte == self.newline).filter(|line| !line.trim_ascii().is_empty())
    }

    /// The skipped lines and these first records.
    pub fn preamble(&self, records: &[SampleRecord]) -> Preamble {
        let text = &self.bytes[..records.last().map_or(0, |record| record.end)];
        Preamble {
            bytes: self.skipped.bytes + text.len() as u64,
            lines: self.skipped.lines + records.iter().map(|record| record.lines).sum::<u64>(),
            text: [&self.skipped.text, text].concat(),
        }
    }

    /// Scales the sample up to an input of `size` stored bytes, of which it took `consumed`.
    pub fn estimate(&self, consumed: u64, size: u64) -> Estimate {
        let share = (self.skipped.bytes + self.bytes.len() as u64) as f64 / self.bytes.len().max(1) as f64;
        let scale = if self.is_whole { 1.0 } else { (size as f64 / consumed.max(1) as f64 * share).max(1.0) };
        let lines = memchr::memchr_iter(self.newline, &self.bytes).count();
        Estimate { bytes: (self.bytes.len() as f64 * scale) as u64, lines: (lines as f64 * scale) as u64 }
    }
}

impl Split {
    /// The commonest number of fields among the records from `first` on that are not blank. Ties go to the fewest.
    pub fn usual_width(&self, first: usize) -> Option<usize> {
        let widths =
            || self.records[first..].iter().filter(|record| record.filled() > 0).map(|record| record.cells.len());
        widths().max_by_key(|&width| (widths().filter(|&other| other == width).count(), std::cmp::Reverse(width)))
    }
}
