//! Delimited text. A quote is special only at the start of a field, and a malformed one costs one line.

use super::{Field, Form, Record, Records, count_byte};

/// More fields than any table has columns. Stopping there keeps a run of stray quotes from taking quadratic time.
const MAX_FIELDS: usize = 4096;

const UNCLOSED: &str = "a quoted field is not closed";
const TEXT_AFTER_QUOTE: &str = "a quoted field is not closed, or text follows its closing quote";
const TOO_MANY_FIELDS: &str = "the row has more fields than a table can have columns";

#[derive(Clone, Copy, Debug)]
pub struct Quoting {
    pub quote: Option<u8>,
    /// Inside quotes, makes the quote or itself that follows it literal.
    pub escape: u8,
}

impl Quoting {
    fn is_escape_at(self, text: &[u8], at: usize) -> bool {
        text[at] == self.escape && text.get(at + 1).is_some_and(|&next| next == self.escape || Some(next) == self.quote)
    }

    /// The position of the quote that closes the field whose text starts at `from`, and the field's form.
    fn closing_quote(self, quote: u8, bytes: &[u8], mut from: usize) -> Option<(usize, Form)> {
        let mut form = Form::Quoted;
        loop {
            let at = from + memchr::memchr2(quote, self.escape, &bytes[from..])?;
            if self.is_escape_at(bytes, at) {
                form = Form::QuotedEscapes;
                from = at + 2;
            } else if bytes[at] == quote {
                return Some((at, form));
            } else {
                from = at + 1;
            }
        }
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

impl Records<'_> {
    #[inline]
    pub(super) fn csv_record(&mut self, quoting: Quoting) -> Option<Record> {
        let (bytes, delimiter) = (self.bytes, self.dialect.delimiter);
        let mut start = self.position;
        let mut has_quotes = false;
        let end = loop {
            let end = match quoting.quote {
                Some(quote) if bytes.get(start) == Some(&quote) => {
                    has_quotes = true;
                    let Some((close, form)) = quoting.closing_quote(quote, bytes, start + 1) else {
                        return if self.complete { self.malformed_line(UNCLOSED) } else { None };
                    };
                    let end = self.marks.next_from(close + 1);
                    let ends_line = bytes.get(end) != Some(&delimiter);
                    if end > close + 1 && !(ends_line && self.up_to_line_end(close + 1, end).is_empty()) {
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
        let inner_lines = if has_quotes { count_byte(self.dialect.newline, &bytes[self.position..end]) } else { 0 };
        self.finish(end, inner_lines + 1, None)
    }

    #[cold]
    fn malformed_line(&mut self, fault: &'static str) -> Option<Record> {
        self.fields.clear();
        self.finish(self.end_of_line(), 1, Some(fault))
    }
}
