//! The records of the text and CSV formats.

use ao_marks::Marks;

use super::{ESCAPED, End, FLAGS, NULL, Places, QUOTED, Stop};
use crate::Span;

/// Its marks differ from each other and from the bytes of a newline, except that the escape may be the quote.
pub struct Delimited {
    pub delimiter: u8,
    pub null: Vec<u8>,
    /// Lines end with a carriage return and a line feed, and not with the second alone.
    pub has_returns: bool,
    /// `None` for the text format, which escapes with backslashes.
    pub quotes: Option<Quotes>,
    /// For each field.
    pub forced: Vec<Forced>,
}

#[derive(Clone, Copy)]
pub struct Quotes {
    pub quote: u8,
    pub escape: u8,
}

/// `FORCE_NOT_NULL` and `FORCE_NULL`.
#[derive(Clone, Copy, Default)]
pub struct Forced {
    pub not_null: bool,
    pub null: bool,
}

type Specials<'a> = Marks<'a, 5>;

#[inline(always)]
fn byte_at(input: &[u8], at: usize) -> Result<u8, Stop> {
    input.get(at).copied().ok_or(Stop::Incomplete)
}

impl Delimited {
    pub(super) fn marks<'a>(&self, input: &'a [u8]) -> Specials<'a> {
        let Quotes { quote, escape } = self.quotes.unwrap_or(Quotes { quote: b'\\', escape: b'\\' });
        Marks::new(input, [self.delimiter, quote, escape, b'\n', b'\r'])
    }

    #[inline(always)]
    pub(super) fn split(&self, input: &[u8], marks: &mut Specials, start: usize, mut to: Places) -> Result<End, Stop> {
        if input[start..].starts_with(b"\\.") {
            return Err(Stop::Unusual);
        }
        let (mut first, mut column, mut lines) = (start, 0, 1);
        loop {
            let mut end = marks.next_from(first);
            let mut byte = byte_at(input, end)?;
            if byte == self.delimiter || byte == b'\n' {
                to.set(column, first..end, 0)?;
            } else {
                match self.quotes {
                    Some(quotes) if end == first && byte == quotes.quote => {
                        let (closing, flags) = self.skip_quoted(quotes, input, marks, first + 1, &mut lines)?;
                        to.set(column, first + 1..closing, flags)?;
                        end = closing + 1;
                    }
                    _ => {
                        let flags = self.skip_escapes(input, marks, &mut end)?;
                        to.set(column, first..end, flags)?;
                    }
                }
                byte = byte_at(input, end)?;
            }
            (first, column) = (end + 1, column + 1);
            if byte != self.delimiter {
                let is_newline = match self.has_returns {
                    true => byte == b'\r' && byte_at(input, first)? == b'\n',
                    false => byte == b'\n',
                };
                let end = End { content: end, next: first + usize::from(self.has_returns), lines };
                return if is_newline && column == to.width { Ok(end) } else { Err(Stop::Unusual) };
            }
        }
    }

    /// Finds the closing quote.
    #[inline(always)]
    fn skip_quoted(
        &self,
        Quotes { quote, escape }: Quotes,
        input: &[u8],
        marks: &mut Specials,
        mut at: usize,
        lines: &mut u64,
    ) -> Result<(usize, u32), Stop> {
        let (counted, mut flags) = (if self.has_returns { b'\r' } else { b'\n' }, QUOTED);
        loop {
            at = marks.next_from(at);
            let byte = byte_at(input, at)?;
            if byte == escape && [quote, escape].contains(&byte_at(input, at + 1)?) {
                (at, flags) = (at + 1, QUOTED | ESCAPED);
            } else if byte == quote {
                return Ok((at, flags));
            }
            *lines += u64::from(byte == counted);
            at += 1;
        }
    }

    /// Moves on from a mark in a field without quotes, to one that is no escape.
    #[inline(always)]
    fn skip_escapes(&self, input: &[u8], marks: &mut Specials, at: &mut usize) -> Result<u32, Stop> {
        let mut flags = 0;
        loop {
            *at += match (self.quotes, byte_at(input, *at)?) {
                (Some(Quotes { quote, escape }), byte) if byte == escape && byte != quote => 1,
                (None, b'\\') => match byte_at(input, *at + 1)? {
                    b'0'..=b'7' | b'x' | b'.' | b'\n' | b'\r' => return Err(Stop::Unusual),
                    _ => {
                        flags = ESCAPED;
                        2
                    }
                },
                _ => return Ok(flags),
            };
            *at = marks.next_from(*at);
        }
    }

    /// Leaves each span of a column with its value's length or `NULL`. Values with escapes are added to the text.
    pub(super) fn resolve(&self, column: usize, spans: &mut [Span], text: &mut Vec<u8>) {
        let (null_len, forced) = (self.null.len() as u32, self.forced[column]);
        if !spans.iter().fold(false, |any, span| any | (span.len & FLAGS != 0) | (span.len == null_len)) {
            return;
        }
        let spells_null = |span: Span, text: &[u8]| {
            span.len == null_len && text[span.start as usize..span.end()].iter().eq(&self.null)
        };
        for span in spans {
            let flags = span.len & FLAGS;
            span.len &= !FLAGS;
            if flags & QUOTED == 0 && spells_null(*span, text) {
                span.len = if forced.not_null { span.len } else { NULL };
                continue;
            }
            if flags & ESCAPED != 0 {
                *span = self.unescape(*span, text);
            }
            if forced.null && spells_null(*span, text) {
                span.len = NULL;
            }
        }
    }

    fn unescape(&self, field: Span, text: &mut Vec<u8>) -> Span {
        let (start, mut at) = (text.len(), field.start as usize);
        let escape = self.quotes.map_or(b'\\', |quotes| quotes.escape);
        while let Some(plain) = memchr::memchr(escape, &text[at..field.end()]) {
            text.extend_from_within(at..at + plain);
            // Neither a backslash nor a closing quote is the last byte of the text.
            let (byte, width) = match (self.quotes, text[at + plain + 1]) {
                (Some(quotes), next) if next != quotes.quote && next != escape => (escape, 1),
                (None, b'b') => (0x08, 2),
                (None, b'f') => (0x0c, 2),
                (None, b'n') => (b'\n', 2),
                (None, b'r') => (b'\r', 2),
                (None, b't') => (b'\t', 2),
                (None, b'v') => (0x0b, 2),
                (_, next) => (next, 2),
            };
            text.push(byte);
            at += plain + width;
        }
        text.extend_from_within(at..field.end());
        Span::default().part(start..text.len())
    }
}
