//! Delimited text. A quote is special only at the start of a field, and a malformed one costs one line.

use super::{Field, Record, Records, Spelling};

/// More fields than any table has columns.
pub const MAX_FIELDS: usize = 4096;

const UNCLOSED: &str = "a quoted field is not closed";
const TEXT_AFTER_QUOTE: &str = "a quoted field is not closed, or text follows its closing quote";
const TOO_MANY_FIELDS: &str = "the row has more fields than a table can have columns";

#[derive(Clone, Copy, Debug)]
pub struct Quoting {
    pub quote: Option<u8>,
    /// Inside quotes, makes the quote or itself that follows it literal.
    pub escape: u8,
    /// Whether blanks may stand around a quoted field.
    pub allows_blanks: bool,
}

impl Quoting {
    #[inline]
    fn is_escape_at(self, text: &[u8], at: usize) -> bool {
        text[at] == self.escape && text.get(at + 1).is_some_and(|&next| next == self.escape || Some(next) == self.quote)
    }

    pub(super) fn unescape<'a>(self, mut text: &[u8], out: &'a mut Vec<u8>) -> &'a [u8] {
        out.clear();
        while let Some(at) = memchr::memchr(self.escape, text) {
            let literal = at + usize::from(self.is_escape_at(text, at));
            out.extend_from_slice(&text[..at]);
            out.push(text[literal]);
            text = &text[literal + 1..];
        }
        out.extend_from_slice(text);
        out
    }
}

struct QuotedField {
    close: usize,
    form: Spelling,
    line_ends: u64,
}

impl Records<'_> {
    /// The field that the quote at `open` starts, if it is closed.
    #[inline(always)]
    fn quoted_field(&mut self, quoting: Quoting, open: usize) -> Option<QuotedField> {
        let (mut from, mut form, mut line_ends) = (open + 1, Spelling::Quoted, 0);
        loop {
            let at = self.quoted_marks.next_from(from);
            let byte = *self.bytes.get(at)?;
            from = at + 1;
            if quoting.is_escape_at(self.bytes, at) {
                form = Spelling::QuotedEscapes;
                from += 1;
            } else if Some(byte) == quoting.quote {
                return Some(QuotedField { close: at, form, line_ends });
            } else {
                line_ends += u64::from(byte == self.dialect.newline);
            }
        }
    }

    /// The next quote that opens a field and is not properly closed on the same line.
    pub(super) fn next_unusual_quote(&mut self, quoting: Quoting) -> Option<usize> {
        let (bytes, quote) = (self.bytes, quoting.quote?);
        let is_edge = |byte: u8| byte == self.dialect.delimiter || byte == self.dialect.newline;
        let mut from = self.position;
        loop {
            let open = from + memchr::memchr(quote, &bytes[from..])?;
            from = open + 1;
            if quoting.allows_blanks {
                return Some(open);
            } else if open == 0 || is_edge(bytes[open - 1]) {
                match self.quoted_field(quoting, open).map(|field| (field.line_ends, &bytes[field.close + 1..])) {
                    Some((0, rest @ ([next, ..] | [b'\r', next @ b'\n', ..]))) if is_edge(*next) => {
                        from = bytes.len() - rest.len()
                    }
                    _ => return Some(open),
                }
            }
        }
    }

    #[inline]
    pub(super) fn csv_record<const ALLOWS_BLANKS: bool>(&mut self, quoting: Quoting) -> Option<Record> {
        let (bytes, delimiter) = (self.bytes, self.dialect.delimiter);
        let mut start = self.position;
        let mut lines = 1;
        let is_blank = |byte: &u8| ALLOWS_BLANKS && matches!(byte, b' ' | b'\t') && *byte != delimiter;
        let end = loop {
            while ALLOWS_BLANKS && bytes.get(start).is_some_and(is_blank) {
                start += 1;
            }
            let end = match quoting.quote {
                Some(quote) if bytes.get(start) == Some(&quote) => {
                    let Some(QuotedField { close, form, line_ends }) = self.quoted_field(quoting, start) else {
                        return if self.complete { self.malformed_line(UNCLOSED) } else { None };
                    };
                    lines += line_ends;
                    if lines > 1 && self.fields.len() >= self.dialect.max_fields {
                        return self.malformed_line(UNCLOSED);
                    }
                    let end = self.marks.next_from(close + 1);
                    let ends_line = bytes.get(end) != Some(&delimiter);
                    let after = || if ends_line { self.up_to_line_end(close + 1, end) } else { &bytes[close + 1..end] };
                    if end > close + 1 && !after().iter().all(is_blank) {
                        return self.malformed_line(TEXT_AFTER_QUOTE);
                    }
                    self.fields.push(Field { text: &bytes[start + 1..close], form });
                    if ends_line {
                        break end;
                    }
                    end
                }
                _ => {
                    let end = self.marks.next_from(start);
                    if bytes.get(end) != Some(&delimiter) {
                        self.fields.push(Field::bare(self.up_to_line_end(start, end)));
                        break end;
                    }
                    self.fields.push(Field::bare(&bytes[start..end]));
                    end
                }
            };
            if self.fields.len() == MAX_FIELDS {
                return self.malformed_line(TOO_MANY_FIELDS);
            }
            start = end + 1;
        };
        self.finish(end, lines, None)
    }

    #[cold]
    fn malformed_line(&mut self, fault: &'static str) -> Option<Record> {
        self.fields.clear();
        self.finish(self.end_of_line(), 1, Some(fault))
    }
}
