//! Types' input functions, which are also their casts from text. Only the plainest spellings are read here.

use super::calendar::{Civil, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND};
use super::datetime::Clock;
use super::entry::{Entry, Site, partial};
use super::operand::each_string;
use super::{Kernel, Output, integer};
use crate::{BytesBuilder, Kind, Scalar, Vector, VectorBuilder};

pub const ENTRIES: &[Entry] = &[
    entry("int{2|4|8}in", |site| {
        let bits = site.result.bits();
        Kernel::new(move |arguments| integer::narrowed(read(arguments, whole_number)?, bits))
    }),
    entry("numeric_in", |_| {
        Kernel::new(|arguments| {
            let mut numbers = VectorBuilder::with_capacity(Kind::Numeric, arguments[0].len);
            read(arguments, decimal)?.into_iter().enumerate().for_each(|(row, (units, scale))| {
                numbers.push(if arguments[0].is_null(row) { Scalar::Null } else { Scalar::Decimal { units, scale } });
            });
            Some(numbers.finish().into())
        })
    }),
    entry("float8in", |_| Kernel::new(|arguments| read(arguments, float).map(Output::from))),
    entry("boolin", |_| Kernel::new(|arguments| read(arguments, boolean).map(Output::from))),
    entry("uuid_in", |_| {
        Kernel::new(|arguments| {
            let mut values = BytesBuilder::with_capacity(arguments[0].len, 16 * arguments[0].len);
            read(arguments, uuid)?.iter().for_each(|value| values.push(&value.to_be_bytes()));
            Some(values.finish().into())
        })
    }),
    entry("date_in", |_| Kernel::new(|arguments| read(arguments, date).map(Output::from))),
    entry("timestamp{|tz}_in", timestamps),
];

/// Some take two more arguments, which a cast leaves out.
const fn entry(patterns: &'static str, make: fn(&Site) -> Kernel) -> Entry {
    partial(patterns, make).only_where(|site| site.operands.count() == 1).costing(15)
}

/// NULL rows get the default.
fn read<T: Default>(arguments: &[Vector], parse: impl Fn(&[u8]) -> Option<T>) -> Option<Vec<T>> {
    let mut values = Vec::with_capacity(arguments[0].len);
    for (row, text) in each_string(&arguments[0])?.iter().enumerate() {
        values.push(if arguments[0].is_null(row) { T::default() } else { parse(text)? });
    }
    Some(values)
}

#[inline]
fn digits(text: &[u8]) -> Option<i64> {
    let add = |number: i64, byte: &u8| byte.is_ascii_digit().then(|| 10 * number + i64::from(byte - b'0'));
    (1..=18).contains(&text.len()).then(|| text.iter().try_fold(0, add))?
}

#[inline]
fn signed(text: &[u8]) -> (i64, &[u8]) {
    text.strip_prefix(b"-").map_or((1, text), |rest| (-1, rest))
}

#[inline]
pub(super) fn whole_number(text: &[u8]) -> Option<i64> {
    let (sign, text) = signed(text);
    digits(text).map(|number| sign * number).or_else(|| {
        Some(sign * str::from_utf8(text).ok().filter(|text| !text.starts_with(['+', '-']))?.parse::<i64>().ok()?)
    })
}

/// Digits with at most one point between them, in one pass.
#[inline]
fn short_decimal(text: &[u8]) -> Option<(i64, u8)> {
    (1..=18).contains(&text.len()).then_some(())?;
    let (mut units, mut scale) = (0, 0);
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'0'..=b'9' => units = 10 * units + i64::from(byte - b'0'),
            b'.' if scale == 0 && at + 1 < text.len() => scale = text.len() - at - 1,
            _ => return None,
        }
    }
    Some((units, scale as u8))
}

#[inline]
pub(super) fn decimal(text: &[u8]) -> Option<(i128, u8)> {
    let (sign, text) = signed(text);
    if let Some((units, scale)) = short_decimal(text) {
        return Some(((sign * units).into(), scale));
    }
    let point = text.iter().position(|&byte| byte == b'.')?;
    let (whole, fraction, scale) = (digits(&text[..point])?, digits(&text[point + 1..])?, text.len() - point - 1);
    Some((i128::from(sign) * (i128::from(whole) * 10i128.pow(scale as u32) + i128::from(fraction)), scale as u8))
}

#[inline]
pub(super) fn float(text: &[u8]) -> Option<f64> {
    // Without an exponent, text this short can neither overflow nor underflow.
    let is_plain = text.len() < 100 && signed(text).1.iter().all(|&byte| byte.is_ascii_digit() || byte == b'.');
    str::from_utf8(text).ok().filter(|_| is_plain)?.parse().ok()
}

pub(super) fn single_float(text: &[u8]) -> Option<f64> {
    // Rounding twice could give a neighbour.
    let (double, single) = (float(text)?, str::from_utf8(text).ok()?.parse::<f32>().ok()?);
    (single.is_normal() || double == 0.0).then_some(single.into())
}

#[inline]
pub(super) fn boolean(text: &[u8]) -> Option<bool> {
    match text {
        b"true" | b"t" | b"1" => Some(true),
        b"false" | b"f" | b"0" => Some(false),
        _ => None,
    }
}

#[inline]
pub(super) fn uuid(text: &[u8]) -> Option<u128> {
    let add = |value: u128, (at, &byte): (usize, &u8)| match at {
        8 | 13 | 18 | 23 if text.len() == 36 => (byte == b'-').then_some(value),
        _ => Some(value << 4 | u128::from(char::from(byte).to_digit(16)?)),
    };
    matches!(text.len(), 32 | 36).then(|| text.iter().enumerate().try_fold(0, add))?
}

/// `YYYY-MM-DD`, which means the same under every `DateStyle`.
#[inline]
pub(super) fn date(text: &[u8]) -> Option<i64> {
    let [_, _, _, _, b'-', _, _, b'-', _, _] = text else { return None };
    Civil::checked(digits(&text[..4])?, digits(&text[5..7])?, digits(&text[8..])?)
}

/// An ISO 8601 timestamp: its local time, and its offset if it has one.
#[inline]
pub(super) fn timestamp(text: &[u8]) -> Option<(i64, Option<i64>)> {
    let (day, rest) = text.split_at_checked(10)?;
    let day = date(day)? * MICROS_PER_DAY;
    let [b' ' | b'T', h0, h1, b':', m0, m1, b':', s0, s1, rest @ ..] = rest else {
        return rest.is_empty().then_some((day, None));
    };
    let part = |pair: [&u8; 2], limit: i64, unit: i64| {
        Some(digits(&pair.map(|byte| *byte)).filter(|&part| part < limit)? * unit)
    };
    let time = part([h0, h1], 24, MICROS_PER_HOUR)?
        + part([m0, m1], 60, MICROS_PER_MINUTE)?
        + part([s0, s1], 60, MICROS_PER_SECOND)?;
    let (fraction, rest) = match rest.strip_prefix(b".") {
        Some(rest) => {
            let (fraction, rest) = rest.split_at(rest.iter().take(6).take_while(|byte| byte.is_ascii_digit()).count());
            (digits(fraction)? * 10i64.pow(6 - fraction.len() as u32), rest)
        }
        None => (0, rest),
    };
    let offset = match rest {
        [] => None,
        [b'Z'] => Some(0),
        [sign @ (b'+' | b'-'), h0, h1, rest @ ..] => {
            let minutes = if let [b':', m0, m1] = rest {
                part([m0, m1], 60, MICROS_PER_MINUTE)?
            } else {
                rest.is_empty().then_some(0)?
            };
            Some((part([h0, h1], 16, MICROS_PER_HOUR)? + minutes) * if *sign == b'-' { -1 } else { 1 })
        }
        _ => return None,
    };
    Some((day + time + fraction, offset))
}

fn timestamps(site: &Site) -> Kernel {
    let clock = Clock::of(site.result, site);
    Kernel::new(move |arguments| {
        let times = read(arguments, timestamp)?;
        let mut results = clock.show(times.iter().map(|time| time.0).collect())?;
        // A timestamp without time zone ignores an offset.
        for (result, &(local, offset)) in results.iter_mut().zip(&times).filter(|_| matches!(clock, Clock::Zoned(_))) {
            *result = offset.map_or(*result, |offset| local - offset);
        }
        Some(results.into())
    })
}
