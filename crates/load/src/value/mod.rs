//! Single values: how a file spells them, and their form in binary COPY.
//!
//! A value is converted here only when the result is exactly what the server's input function would give. Any other
//! spelling is left for the server to judge, unless it is plainly bad.

pub mod dates;
pub mod decimals;
mod number;
mod refusal;
#[cfg(test)]
mod tests;
mod time;

pub use number::NUMERIC_NEGATIVE;

pub const BINARY_NULL: [u8; 4] = (-1i32).to_be_bytes();

/// What the loader knows about a column's type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Bool,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    Numeric {
        max_integer_digits: i32,
    },
    /// `money`, on a server that reads it with a decimal point, and so skips every comma.
    Money,
    Text {
        max_characters: usize,
    },
    Date,
    Time,
    TimeTz,
    Timestamp,
    TimestampTz {
        session_is_utc: bool,
    },
    Interval,
    Uuid,
    Bytea,
    Enum,
    Json,
    Jsonb,
    Array,
    Other,
}

/// The type of an array's elements.
#[derive(Clone, Copy)]
pub struct Element {
    pub kind: Kind,
    pub oid: u32,
}

impl Kind {
    pub const ANY_TEXT: Self = Self::Text { max_characters: usize::MAX };
    pub const ANY_NUMERIC: Self = Self::Numeric { max_integer_digits: i32::MAX };

    /// Whether `write_binary` takes any text at all.
    pub fn has_binary_form(self) -> bool {
        !matches!(self, Self::Money | Self::TimeTz | Self::Interval | Self::Array | Self::Other)
    }

    /// Whether a value that `write_binary` takes is known to be valid.
    pub fn is_checked_here(self) -> bool {
        self.has_binary_form() && !matches!(self, Self::Enum | Self::Json | Self::Jsonb)
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Text { .. })
    }

    pub fn is_json(self) -> bool {
        matches!(self, Self::Json | Self::Jsonb)
    }

    /// Whether a cast from `timestamptz` gives the time in the session's zone.
    pub fn shows_local_time(self) -> bool {
        matches!(self, Self::Date | Self::Time | Self::TimeTz | Self::Timestamp | Self::Text { .. })
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int16 | Self::Int32 | Self::Int64)
    }

    pub fn is_fractional(self) -> bool {
        matches!(self, Self::Float32 | Self::Float64 | Self::Numeric { .. } | Self::Money)
    }

    pub fn has_date(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::TimestampTz { .. })
    }

    pub fn is_temporal(self) -> bool {
        self.has_date() || matches!(self, Self::Time | Self::TimeTz | Self::Interval)
    }

    /// For a kind of integer, turns `3.0` into `3`.
    pub fn without_zero_fraction(self, number: &[u8]) -> &[u8] {
        let point = memchr::memchr(b'.', number).filter(|_| self.is_integer());
        point
            .filter(|&point| number[point + 1..].iter().all(|&digit| digit == b'0'))
            .map_or(number, |point| &number[..point])
    }

    /// Appends the value, which is valid UTF-8, as a field of binary COPY. `None` leaves `out` in no useful state.
    #[inline(always)]
    pub fn write_binary(self, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Bool => put(out, [u8::from(boolean(trim(text))?)]),
            Self::Int16 => put(out, i16::try_from(number::integer(trim(text))?).ok()?.to_be_bytes()),
            Self::Int32 => put(out, i32::try_from(number::integer(trim(text))?).ok()?.to_be_bytes()),
            Self::Int64 => put(out, number::integer(trim(text))?.to_be_bytes()),
            Self::Float32 => put(out, number::float(trim(text), f32::is_normal)?.to_be_bytes()),
            Self::Float64 => put(out, number::double(trim(text))?.to_be_bytes()),
            Self::Numeric { max_integer_digits } => number::write_numeric(trim(text), max_integer_digits, out)?,
            Self::Text { max_characters } if is_longer(text, max_characters) => return None,
            Self::Text { .. } | Self::Enum | Self::Json => put_parts(out, &[], text),
            Self::Jsonb => put_parts(out, &[JSONB_VERSION], text),
            Self::Date => put(out, time::date(trim(text))?.to_be_bytes()),
            Self::Time => put(out, time::time(trim(text))?.to_be_bytes()),
            Self::Timestamp => put(out, time::timestamp(trim(text))?.local.to_be_bytes()),
            Self::TimestampTz { session_is_utc } => {
                let moment = time::timestamp(trim(text))?;
                put(out, (moment.local - moment.offset.or(session_is_utc.then_some(0))?).to_be_bytes());
            }
            Self::Uuid => put(out, uuid(text)?),
            Self::Bytea => {
                put_length(out, text.len().checked_sub(2)? / 2);
                write_bytea(text, out)?;
            }
            Self::Money | Self::TimeTz | Self::Interval | Self::Array | Self::Other => return None,
        }
        Some(())
    }

    /// Whether `write_binary` takes the value.
    pub fn reads(self, text: &[u8], scratch: &mut Vec<u8>) -> bool {
        scratch.clear();
        self.write_binary(text, scratch).is_some()
    }
}

const JSONB_VERSION: u8 = 1;

#[inline(always)]
pub fn put_length(out: &mut Vec<u8>, length: usize) {
    out.extend_from_slice(&(length as u32).to_be_bytes());
}

#[inline(always)]
pub fn put<const N: usize>(out: &mut Vec<u8>, bytes: [u8; N]) {
    // One copy of a fixed size is quicker than two.
    let mut field = [0; 20];
    field[..4].copy_from_slice(&(N as u32).to_be_bytes());
    field[4..4 + N].copy_from_slice(&bytes);
    out.extend_from_slice(&field[..4 + N]);
}

#[inline(always)]
pub fn put_parts(out: &mut Vec<u8>, prefix: &[u8], bytes: &[u8]) {
    put_length(out, prefix.len() + bytes.len());
    out.extend_from_slice(prefix);
    out.extend_from_slice(bytes);
}

/// Appends an element of an array's text form, in quotes.
pub fn quote_element(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for &byte in text {
        out.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
        out.push(byte);
    }
    out.push(b'"');
}

#[inline]
fn trim(mut text: &[u8]) -> &[u8] {
    while let [b' ', rest @ ..] | [rest @ .., b' '] = text {
        text = rest;
    }
    text
}

#[inline]
fn is_longer(text: &[u8], max_characters: usize) -> bool {
    text.len() > max_characters && text.iter().filter(|&&byte| byte & 0xC0 != 0x80).count() > max_characters
}

#[inline]
fn boolean(text: &[u8]) -> Option<bool> {
    let is_any = |words: [&str; 3]| words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
    match text {
        [b't' | b'T' | b'y' | b'Y' | b'1'] => Some(true),
        [b'f' | b'F' | b'n' | b'N' | b'0'] => Some(false),
        _ if is_any(["true", "yes", "on"]) => Some(true),
        _ if is_any(["false", "no", "off"]) => Some(false),
        _ => None,
    }
}

/// Appends the bytes that a `bytea` in hexadecimal form spells.
fn write_bytea(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (pairs, []) = text.strip_prefix(b"\\x")?.as_chunks() else { return None };
    pairs.iter().try_for_each(|&pair| u8::try_from(hex_pair(pair)).ok().map(|byte| out.push(byte)))
}

/// The byte that two hexadecimal digits spell, or a number over 255.
#[inline]
fn hex_pair([high, low]: [u8; 2]) -> u16 {
    const DIGITS: [u16; 256] = {
        let mut digits = [0x100; 256];
        let mut byte = 0;
        while byte < 256 {
            if let Some(digit) = (byte as u8 as char).to_digit(16) {
                digits[byte] = digit as u16;
            }
            byte += 1;
        }
        digits
    };
    DIGITS[usize::from(high)] << 4 | DIGITS[usize::from(low)]
}

#[inline]
fn uuid(text: &[u8]) -> Option<[u8; 16]> {
    const PAIRS: [usize; 16] = [0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34];
    let text: &[u8; 36] = text.try_into().ok()?;
    let (mut bytes, mut all_bits) = ([0; 16], 0);
    for (byte, at) in bytes.iter_mut().zip(PAIRS) {
        let pair = hex_pair([text[at], text[at + 1]]);
        *byte = pair as u8;
        all_bits |= pair;
    }
    (all_bits <= 0xFF && [text[8], text[13], text[18], text[23]] == [b'-'; 4]).then_some(bytes)
}

/// The number that up to 19 decimal digits spell.
#[inline]
fn digits(text: &[u8]) -> Option<u64> {
    text.iter().try_fold(0, |value, byte| byte.is_ascii_digit().then(|| value * 10 + u64::from(byte - b'0')))
}

/// Splits after the leading decimal digits.
#[inline]
fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// Whether the text starts with a minus sign, and the text after any sign.
#[inline]
fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}
