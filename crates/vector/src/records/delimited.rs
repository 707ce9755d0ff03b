//! The records of the text and CSV formats.

use std::ops::Range;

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
                let flags = match self.quotes {
                    Some(quotes) => self.skip_quotes(quotes, input, marks, (first, &mut end), &mut lines)?,
                    None => Self::skip_escapes(input, marks, &mut end)?,
                };
                to.set(column, if flags == QUOTED { first + 1..end - 1 } else { first..end }, flags)?;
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

    /// Moves on from a mark in a CSV field, to the mark that ends it. `QUOTED` alone means one pair around a plain value.
    #[inline(always)]
    fn skip_quotes(
        &self,
        Quotes { quote, escape }: Quotes,
        input: &[u8],
        marks: &mut Specials,
        (first, at): (usize, &mut usize),
        lines: &mut u64,
    ) -> Result<u32, Stop> {
        let counted = if self.has_returns { b'\r' } else { b'\n' };
        let (mut flags, mut is_inside) = (0, false);
        loop {
            let byte = byte_at(input, *at)?;
            if is_inside && byte == escape && [quote, escape].contains(&byte_at(input, *at + 1)?) {
                (*at, flags) = (*at + 1, flags | ESCAPED);
            } else if byte == quote {
                flags |= if is_inside || *at == first { QUOTED } else { QUOTED | ESCAPED };
                is_inside = !is_inside;
            } else if is_inside {
                *lines += u64::from(byte == counted);
            } else if byte != escape {
                return Ok(if flags == QUOTED && input[*at - 1] != quote { QUOTED | ESCAPED } else { flags });
            }
            *at = marks.next_from(*at + 1);
        }
    }

    /// The same in the text format.
    #[inline(always)]
    fn skip_escapes(input: &[u8], marks: &mut Specials, at: &mut usize) -> Result<u32, Stop> {
        let mut flags = 0;
        while byte_at(input, *at)? == b'\\' {
            if matches!(byte_at(input, *at + 1)?, b'0'..=b'7' | b'x' | b'.' | b'\n' | b'\r') {
                return Err(Stop::Unusual);
            }
            (*at, flags) = (marks.next_from(*at + 2), ESCAPED);
        }
        Ok(flags)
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
                let (start, field) = (text.len(), span.start as usize..span.end());
                match self.quotes {
                    Some(quotes) => unquote(quotes, field, text),
                    None => unescape(field, text),
                }
                *span = Span::default().part(start..text.len());
            }
            if forced.null && spells_null(*span, text) {
                span.len = NULL;
            }
        }
    }
}

/// Adds the value of a CSV field to the text that has it.
fn unquote(Quotes { quote, escape }: Quotes, mut field: Range<usize>, text: &mut Vec<u8>) {
    let mut is_inside = false;
    while let Some(plain) = memchr::memchr2(quote, escape, &text[field.clone()]) {
        let at = field.start + plain;
        text.extend_from_within(field.start..at);
        field.start = at + 1;
        // A field does not end inside quotes.
        if is_inside && text[at] == escape && [quote, escape].contains(&text[at + 1]) {
            text.push(text[at + 1]);
            field.start += 1;
        } else if text[at] == quote {
            is_inside = !is_inside;
        } else {
            text.push(escape);
        }
    }
    text.extend_from_within(field);
}

/// The same in the text format, where a field does not end with the backslash of an escape.
fn unescape(mut field: Range<usize>, text: &mut Vec<u8>) {
    while let Some(plain) = memchr::memchr(b'\\', &text[field.clone()]) {
        text.extend_from_within(field.start..field.start + plain);
        text.push(match text[field.start + plain + 1] {
            b'b' => 0x08,
            b'f' => 0x0c,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            b'v' => 0x0b,
            other => other,
        });
        field.start += plain + 2;
    }
    text.extend_from_within(field);
}
