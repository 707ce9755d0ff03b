//! Splits text into records and fields. Nothing here knows about tables, and only `pieces` does I/O.

mod binary;
mod copy_text;
mod csv;
mod fixed;
pub mod json;
mod pieces;
#[cfg(test)]
mod tests;

use std::ops::Range;

use ao_marks::Marks;
pub use binary::{MAX_BINARY_FIELD, put_text_field};
pub use copy_text::{COPY_END_MARKER, COPY_NULL, escape_copy_text};
pub use csv::Quoting;
pub use fixed::FixedField;
pub use pieces::{PIECE_BYTES, Piece, Pieces};

#[derive(Clone, Debug)]
pub enum Syntax {
    Csv(Quoting),
    CopyText,
    Fixed(Vec<FixedField>),
    /// Each line is one field.
    Lines,
    Binary,
}

#[derive(Clone, Debug)]
pub struct Dialect {
    pub syntax: Syntax,
    pub delimiter: u8,
    /// `\n`, which a `\r` may precede, or `\r` alone.
    pub newline: u8,
    /// A record of several lines with more fields than this has a stray quote. The bound keeps a run of such quotes
    /// from taking quadratic time.
    pub max_fields: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spelling {
    Bare,
    Quoted,
    /// Quoted, with escapes that `Quoting::unescape` removes.
    QuotedEscapes,
    /// A COPY text field with a backslash in it, which only the server reads.
    Backslashes,
    Null,
    /// A value in its form for binary COPY.
    Binary,
    /// A typed value as the server reads it, to which no option applies.
    Spelled,
    /// A typed source's string, or a folder's.
    String,
    Json,
}

#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    pub text: &'a [u8],
    pub form: Spelling,
}

impl<'a> Field<'a> {
    pub const NULL: Self = Self { text: &[], form: Spelling::Null };

    pub fn bare(text: &'a [u8]) -> Self {
        Self { text, form: Spelling::Bare }
    }

    #[inline(always)]
    pub fn is_binary(&self) -> bool {
        matches!(self.form, Spelling::Binary | Spelling::Null)
    }

    pub fn is_blank(&self) -> bool {
        self.form == Spelling::Bare && self.text.trim_ascii().is_empty()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// The record as it was written, with its line end.
    pub span: Range<usize>,
    pub lines: u64,
    /// Why the record could not be split. It is then a single line.
    pub fault: Option<&'static str>,
}

/// The records of a byte string that starts at a record boundary.
pub struct Records<'a> {
    dialect: &'a Dialect,
    bytes: &'a [u8],
    /// Whether the end of `bytes` ends a record; otherwise more may follow.
    complete: bool,
    position: usize,
    /// Separators and line ends.
    marks: Marks<'a, 2>,
    /// What matters inside quotes: quotes, escapes and line ends.
    quoted_marks: Marks<'a, 3>,
    /// The fields of the record last returned.
    pub fields: Vec<Field<'a>>,
}

impl Dialect {
    pub fn new(syntax: Syntax, delimiter: u8, newline: u8) -> Self {
        Self { syntax, delimiter, newline, max_fields: csv::MAX_FIELDS }
    }

    pub fn records<'a>(&'a self, bytes: &'a [u8], complete: bool) -> Records<'a> {
        let marks = Marks::new(bytes, [self.delimiter, self.newline]);
        let quoted_marks = match self.syntax {
            Syntax::Csv(Quoting { quote: Some(quote), escape, .. }) => Marks::new(bytes, [quote, escape, self.newline]),
            _ => Marks::new(bytes, [self.newline; 3]),
        };
        Records { dialect: self, bytes, complete, position: 0, marks, quoted_marks, fields: Vec::new() }
    }

    /// The length of the longest prefix of `bytes` that holds whole records, when more bytes may follow.
    pub fn boundary(&self, bytes: &[u8]) -> usize {
        let after_last_line = |range: Range<usize>| {
            memchr::memrchr(self.newline, &bytes[range.clone()]).map_or(range.start, |at| range.start + at + 1)
        };
        // Most lines are plainly records, and only the others are parsed.
        let mut records = self.records(bytes, false);
        while let Some(suspect) = records.next_possible_join() {
            records.position = after_last_line(records.position..suspect);
            if records.next().is_none() {
                return records.position;
            }
        }
        after_last_line(records.position..bytes.len())
    }

    /// A field's value without its quoting. `scratch` holds it if it had escapes.
    #[inline]
    pub fn unquote<'a>(&self, field: Field<'a>, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        match (field.form, &self.syntax) {
            (Spelling::QuotedEscapes, Syntax::Csv(quoting)) => quoting.unescape(field.text, scratch),
            _ => field.text,
        }
    }
}

impl<'a> Records<'a> {
    /// A position in the first line ahead that may not end its record.
    fn next_possible_join(&mut self) -> Option<usize> {
        match self.dialect.syntax {
            Syntax::Csv(quoting) => self.next_unusual_quote(quoting),
            Syntax::CopyText => Some(self.position + memchr::memchr(b'\\', &self.bytes[self.position..])?),
            Syntax::Fixed(_) | Syntax::Lines | Syntax::Binary => None,
        }
    }

    /// The bytes from `start` to a line's `end`, without the `\r` of a `\r\n`.
    fn up_to_line_end(&self, start: usize, end: usize) -> &'a [u8] {
        let text = &self.bytes[start..end];
        text.strip_suffix(b"\r").unwrap_or(text)
    }

    /// Ends the current record at the line end at `end`, unless that is where incomplete bytes stop.
    fn finish(&mut self, end: usize, lines: u64, fault: Option<&'static str>) -> Option<Record> {
        if end == self.bytes.len() && !self.complete {
            return None;
        }
        let span = self.position..self.bytes.len().min(end + 1);
        self.position = span.end;
        Some(Record { span, lines, fault })
    }

    fn end_of_line(&self) -> usize {
        memchr::memchr(self.dialect.newline, &self.bytes[self.position..])
            .map_or(self.bytes.len(), |offset| self.position + offset)
    }
}

impl Iterator for Records<'_> {
    type Item = Record;

    #[inline]
    fn next(&mut self) -> Option<Record> {
        if self.position == self.bytes.len() {
            return None;
        }
        self.fields.clear();
        match &self.dialect.syntax {
            Syntax::Csv(quoting) if quoting.allows_blanks => self.csv_record::<true>(*quoting),
            Syntax::Csv(quoting) => self.csv_record::<false>(*quoting),
            Syntax::CopyText => self.copy_text_record(),
            Syntax::Fixed(fields) => self.fixed_record(fields),
            Syntax::Binary => self.binary_record(),
            Syntax::Lines => {
                let end = self.end_of_line();
                self.fields.push(Field::bare(self.up_to_line_end(self.position, end)));
                self.finish(end, 1, None)
            }
        }
    }
}

fn count_byte(byte: u8, bytes: &[u8]) -> u64 {
    // Sums that fit a byte keep the vector lanes narrow.
    let count = |chunk: &[u8]| chunk.iter().fold(0u8, |count, &next| count + u8::from(next == byte));
    bytes.chunks(192).map(|chunk| u64::from(count(chunk))).sum()
}
