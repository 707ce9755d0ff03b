//! Numbers with a decimal comma or with separators between thousands.

use std::fmt;
use std::str::FromStr;

use super::{split_digits, split_sign};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DecimalMark {
    Point,
    Comma,
}

/// Separators between thousands that mean the same under either mark.
const NEUTRAL_SEPARATORS: [&str; 5] = [" ", "\u{A0}", "\u{202F}", "'", "\u{2019}"];

impl DecimalMark {
    /// The decimal mark, and the other of the two, which separates thousands.
    fn symbols(self) -> (u8, &'static str) {
        match self {
            Self::Point => (b'.', ","),
            Self::Comma => (b',', "."),
        }
    }

    /// Writes the number as the server reads it, and returns whether its thousands were separated.
    pub fn read(self, text: &[u8], out: &mut Vec<u8>) -> Option<bool> {
        let (mark, other) = self.symbols();
        let (negative, text) = split_sign(text.trim_ascii());
        let (leading, mut rest) = split_digits(text);
        out.clear();
        out.extend(negative.then_some(b'-'));
        out.extend_from_slice(leading);
        let separator =
            NEUTRAL_SEPARATORS.into_iter().chain([other]).find(|symbol| rest.starts_with(symbol.as_bytes()));
        if let Some(separator) = separator {
            if !matches!(leading, [b'1'..=b'9', ..] if leading.len() <= 3) {
                return None;
            }
            while let Some(after) = rest.strip_prefix(separator.as_bytes()) {
                let (group @ [_, _, _], after) = split_digits(after) else { return None };
                out.extend_from_slice(group);
                rest = after;
            }
        }
        let mut has_digits = !leading.is_empty();
        if let Some(after) = rest.strip_prefix(&[mark]) {
            let (fraction, after) = split_digits(after);
            has_digits |= !fraction.is_empty();
            out.push(b'.');
            out.extend_from_slice(fraction);
            rest = after;
        }
        let ends_well = match rest {
            [b'e' | b'E', exponent @ ..] => matches!(split_digits(split_sign(exponent).1), ([_, ..], [])),
            _ => rest.is_empty(),
        };
        out.extend_from_slice(rest);
        (has_digits && ends_well).then_some(separator.is_some())
    }

    /// The value as the server reads it, or `None` if the server would misread it.
    pub fn rewrite<'a>(self, text: &'a [u8], out: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        match self.read(text, out) {
            Some(_) => Some(out),
            None => (self == Self::Point || !text.contains(&b'.')).then_some(text),
        }
    }
}

/// Writes the digits of a whole number that has a fraction of zeros, an exponent or separated thousands. Without a
/// `mark`, the number must be the same under both, or be one under only one.
#[cold]
pub fn whole_number(text: &[u8], mark: Option<DecimalMark>, out: &mut Vec<u8>) -> Option<()> {
    let read = |candidate: DecimalMark| {
        let mut plain = Vec::new();
        candidate.read(text, &mut plain).filter(|_| mark.is_none_or(|mark| mark == candidate)).map(|_| plain)
    };
    let plain = match (read(DecimalMark::Point), read(DecimalMark::Comma)) {
        (Some(one), Some(other)) if one != other => return None,
        (one, other) => one.or(other)?,
    };
    let (negative, unsigned) = split_sign(&plain);
    let (whole, rest) = split_digits(unsigned);
    let (fraction, rest) = split_digits(rest.strip_prefix(b".").unwrap_or(rest));
    let exponent: i8 = if let [_, exponent @ ..] = rest { str::from_utf8(exponent).ok()?.parse().ok()? } else { 0 };
    let point = whole.len().checked_add_signed(exponent.into())?;
    let digits = || whole.iter().chain(fraction).copied();
    out.clear();
    out.extend(negative.then_some(b'-'));
    out.extend((point == 0).then_some(b'0'));
    out.extend(digits().chain(std::iter::repeat(b'0')).take(point));
    digits().skip(point).all(|digit| digit == b'0').then_some(())
}

/// What one value shows about the decimal mark.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DecimalClue {
    None,
    /// The value is a number under this mark only.
    Certain {
        mark: DecimalMark,
        grouped: bool,
    },
    /// The value has this mark before exactly three digits, as `1.234` has.
    Ambiguous(DecimalMark),
    /// The value has separators that mean the same under either mark.
    Grouped,
}

impl DecimalClue {
    pub fn of(text: &[u8], scratch: &mut Vec<u8>) -> Self {
        if text.iter().all(u8::is_ascii_digit) {
            return Self::None;
        }
        match (DecimalMark::Point.read(text, scratch), DecimalMark::Comma.read(text, scratch)) {
            (Some(grouped), None) => Self::Certain { mark: DecimalMark::Point, grouped },
            (None, Some(grouped)) => Self::Certain { mark: DecimalMark::Comma, grouped },
            (Some(false), Some(true)) => Self::Ambiguous(DecimalMark::Point),
            (Some(true), Some(false)) => Self::Ambiguous(DecimalMark::Comma),
            (Some(true), Some(true)) => Self::Grouped,
            _ => Self::None,
        }
    }
}

impl FromStr for DecimalMark {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "." | "point" | "dot" => Ok(Self::Point),
            "," | "comma" => Ok(Self::Comma),
            _ => Err("expected point or comma"),
        }
    }
}

impl fmt::Display for DecimalMark {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Point => "decimal point",
            Self::Comma => "decimal comma",
        })
    }
}
