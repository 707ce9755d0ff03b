//! How one input's text maps to a table's columns, and the rows that a piece of that text holds.

use std::io::{self, Read};
use std::ops::Range;

use anyhow::Result;

use crate::db::Column;
use crate::job::Reading;
use crate::parse::{COPY_END_MARKER, COPY_NULL, Dialect, Form, Pieces, Records, Syntax};
use crate::source::Charset;
use crate::value::dates::DateFormat;
use crate::value::decimals::DecimalMark;
use crate::value::{Kind, write_bytea};

pub struct Layout {
    pub dialect: Dialect,
    pub charset: Charset,
    pub preamble: Preamble,
    /// The number of fields in a row.
    pub width: usize,
    pub targets: Vec<Target>,
    /// Fields that belong to no column and must be empty, such as the one after a closing separator.
    pub spare_fields: Vec<usize>,
    /// Whether a row of bare separators is padding, rather than a row of NULLs.
    pub is_padded: bool,
    /// The spellings of NULL that the user gave.
    pub nulls: Vec<String>,
    pub max_record_bytes: usize,
}

/// What comes before the first row: skipped lines, a title, a header.
#[derive(Default)]
pub struct Preamble {
    pub bytes: u64,
    pub lines: u64,
    /// What a reject file starts with, so that it is read the same way.
    pub text: Vec<u8>,
}

/// A field that fills a column.
pub struct Target {
    pub field: usize,
    pub column: usize,
    pub name: String,
    pub kind: Kind,
    pub notation: Notation,
    empty_is_null: bool,
}

pub enum Notation {
    AsIs,
    /// Without a format, dates that would need one are rejected, since the server would guess.
    Dates(Option<DateFormat>),
    Numbers(DecimalMark),
    /// The source has bytes where the column has text, as Parquet files do whose writer did not label its strings.
    Bytes,
}

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Null,
    Text(&'a [u8]),
    /// COPY text that has backslashes.
    Escaped(&'a [u8]),
}

pub struct Row {
    pub line: u64,
    pub span: Range<usize>,
    /// Why the row has no cells.
    pub problem: Option<String>,
}

pub struct Rows<'a> {
    layout: &'a Layout,
    bytes: &'a [u8],
    records: Records<'a>,
    is_all_text: bool,
    line: u64,
    unquoted: Vec<u8>,
    rewritten: Vec<u8>,
    /// Blank lines, padding and deleted records so far.
    pub skipped: u64,
}

impl Target {
    pub fn new(field: usize, index: usize, column: &Column, dialect: &Dialect, reading: &Reading) -> Self {
        let kind = column.kind;
        let empty_is_null = match dialect.syntax {
            // Once NULL has another spelling, an empty field is an empty value, for types that have one.
            Syntax::Csv(_) => reading.nulls.is_empty() || kind.is_checked_here() && !kind.is_text(),
            Syntax::CopyText => false,
            Syntax::Fixed(_) => true,
        };
        Self { field, column: index, name: column.name.clone(), kind, notation: Notation::AsIs, empty_is_null }
    }
}

impl Layout {
    /// Skips the preamble of a stream that is at its start.
    pub fn pieces<'a>(&'a self, text: &'a mut dyn Read) -> Result<Pieces<'a>> {
        io::copy(&mut text.take(self.preamble.bytes), &mut io::sink())?;
        Ok(Pieces::new(text, &self.dialect, self.preamble.lines + 1, self.max_record_bytes))
    }

    pub fn rows<'a>(&'a self, bytes: &'a [u8], first_line: u64) -> Rows<'a> {
        Rows {
            layout: self,
            bytes,
            records: self.dialect.records(bytes, true),
            is_all_text: self.text_problem(bytes).is_none(),
            line: first_line,
            unquoted: Vec::new(),
            rewritten: Vec::new(),
            skipped: 0,
        }
    }

    pub fn fills_same_columns(&self, other: &Self) -> bool {
        self.targets.iter().map(|target| target.column).eq(other.targets.iter().map(|target| target.column))
    }

    fn text_problem(&self, bytes: &[u8]) -> Option<String> {
        if simdutf8::basic::from_utf8(bytes).is_err() {
            Some(format!("a byte is not valid {}; --encoding names another encoding", self.charset.encoding.name()))
        } else {
            memchr::memchr(0, bytes).map(|_| "the row has a zero byte, which text cannot hold".to_owned())
        }
    }

    fn is_null(&self, text: &[u8]) -> bool {
        self.nulls.iter().any(|null| null.as_bytes() == text)
    }
}

impl Rows<'_> {
    #[inline]
    pub fn next_row(&mut self) -> Option<Row> {
        loop {
            let record = self.records.next()?;
            let line = self.line;
            self.line += record.lines;
            if record.fault.is_none() && self.is_filler() {
                self.skipped += 1;
                continue;
            }
            let problem = record.fault.map(str::to_owned).or_else(|| self.problem(&self.bytes[record.span.clone()]));
            return Some(Row { line, span: record.span, problem });
        }
    }

    #[inline]
    fn is_filler(&self) -> bool {
        let layout = self.layout;
        match self.records.fields.as_slice() {
            [only] if only.form == Form::Backslashes => only.text == COPY_END_MARKER,
            // In a file of one column, a blank line is a row.
            [only] if layout.width > 1 => only.is_blank(),
            fields => layout.is_padded && fields.iter().all(|field| field.text.trim_ascii().is_empty()),
        }
    }

    #[inline]
    fn problem(&self, record: &[u8]) -> Option<String> {
        let (layout, fields) = (self.layout, &self.records.fields);
        if !self.is_all_text
            && let Some(problem) = layout.text_problem(record)
        {
            return Some(problem);
        }
        if fields.len() != layout.width {
            return Some(format!("expected {} fields, found {}", layout.width, fields.len()));
        }
        let stray = layout.spare_fields.iter().find(|&&field| !fields[field].text.trim_ascii().is_empty())?;
        Some(format!("field {} belongs to no column, and is not empty", stray + 1))
    }

    /// A cell of the current row in the server's notation, or why it cannot be put in that.
    #[inline(always)]
    pub fn cell(&mut self, target: &Target) -> Result<Cell<'_>, String> {
        let layout = self.layout;
        let field = self.records.fields[target.field];
        let is_null = match field.form {
            Form::Bare => field.text.is_empty() && target.empty_is_null || layout.is_null(field.text),
            Form::Backslashes if field.text == COPY_NULL || layout.is_null(field.text) => true,
            Form::Backslashes if matches!(target.notation, Notation::Bytes) => false,
            Form::Backslashes => return Ok(Cell::Escaped(field.text)),
            Form::Quoted | Form::QuotedEscapes => layout.is_null(field.text) && !target.kind.is_text(),
        };
        if is_null {
            return Ok(Cell::Null);
        }
        let text = layout.dialect.unquote(field, &mut self.unquoted);
        let rewritten = match &target.notation {
            Notation::AsIs => Some(text),
            Notation::Dates(format) => DateFormat::rewrite(format.as_ref(), text, &mut self.rewritten),
            Notation::Numbers(mark) => mark.rewrite(text, &mut self.rewritten),
            Notation::Bytes => bytes_as_text(text, &mut self.rewritten),
        };
        rewritten.map(Cell::Text).ok_or_else(|| misfit(target, text))
    }
}

/// `field` is a `bytea` in COPY text.
fn bytes_as_text<'a>(field: &[u8], out: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    out.clear();
    write_bytea(field.strip_prefix(b"\\")?, out)?;
    (str::from_utf8(out).is_ok() && !out.contains(&0)).then_some(out)
}

#[cold]
fn misfit(target: &Target, text: &[u8]) -> String {
    let expected = match &target.notation {
        Notation::Bytes => "UTF-8 text".to_owned(),
        Notation::Numbers(mark) => format!("a number with a {mark} (see --decimal)"),
        Notation::Dates(Some(DateFormat::Order(order))) => format!("a date with the {order} (see --date-format)"),
        Notation::Dates(Some(DateFormat::Pattern(_))) => "a date that fits --date-format".to_owned(),
        _ => "a date in a known order (see --date-format)".to_owned(),
    };
    format!("\"{}\" in column \"{}\" is not {expected}", String::from_utf8_lossy(text), target.name)
}
