//! Typed values as fields of binary COPY, and back.

use super::{INFINITY, NANOSECONDS, SECONDS_A_DAY, Value, is_infinite, to_microseconds};
use crate::value::{BINARY_NULL, Element, Kind, NUMERIC_NEGATIVE, put, put_length, put_parts};

/// 1 January 2000, from which the server counts, in days from 1970.
const EPOCH_DAYS: i64 = 10_957;
/// The server's dates, and its timestamps in microseconds, from its epoch.
const DATES: std::ops::Range<i64> = -2_451_545..2_145_031_949;
const TIMESTAMPS: std::ops::Range<i64> = -211_813_488_000_000_000..9_223_371_331_200_000_000;
const MICROSECONDS: i64 = 1_000_000;
/// The base of a numeric's digits.
const BASE: u64 = 10_000;

impl Value<'_> {
    /// Appends the field if the value is of just this kind and within its range. `None` leaves `out` as it was.
    #[inline(always)]
    pub fn write_binary(&self, kind: Kind, out: &mut Vec<u8>) -> Option<()> {
        match (self, kind) {
            (Self::Null, _) => out.extend_from_slice(&BINARY_NULL),
            (&Self::Bool(flag), Kind::Bool) => put(out, [u8::from(flag)]),
            (&Self::Integer(whole), Kind::Int16) => put(out, i16::try_from(whole).ok()?.to_be_bytes()),
            (&Self::Integer(whole), Kind::Int32) => put(out, i32::try_from(whole).ok()?.to_be_bytes()),
            (&Self::Integer(whole), Kind::Int64) => put(out, whole.to_be_bytes()),
            (&Self::Float32(float), Kind::Float32) => put(out, float.to_be_bytes()),
            (&Self::Float64(float), Kind::Float64) => put(out, float.to_be_bytes()),
            (&Self::Decimal { units, scale }, Kind::Numeric { max_integer_digits }) => {
                write_numeric(units, scale, max_integer_digits, out)?;
            }
            (&Self::Date(days), Kind::Date) => put(out, date(days)?.to_be_bytes()),
            (&Self::Time { nanoseconds, offset: None }, Kind::Time) => put(out, time(nanoseconds)?.to_be_bytes()),
            (&Self::Time { nanoseconds, offset: Some(offset) }, Kind::TimeTz) => {
                put_parts(out, &time(nanoseconds)?.to_be_bytes(), &(-offset).to_be_bytes());
            }
            (&Self::Timestamp { seconds, nanoseconds, offset: None }, Kind::Timestamp)
            | (&Self::Timestamp { seconds, nanoseconds, offset: Some(0) }, Kind::TimestampTz { .. })
            | (&Self::Timestamp { seconds, nanoseconds, offset: None }, Kind::TimestampTz { session_is_utc: true }) => {
                put(out, timestamp(seconds, nanoseconds)?.to_be_bytes());
            }
            (&Self::Interval { months, days, microseconds }, Kind::Interval) => {
                let time = i64::try_from(microseconds).ok()?;
                put_parts(out, &time.to_be_bytes(), [days, months].map(i32::to_be_bytes).as_flattened());
            }
            (&Self::Uuid(bytes), Kind::Uuid | Kind::Bytea) => put(out, bytes),
            (Self::Bytes(bytes), Kind::Bytea) => put_parts(out, &[], bytes),
            (Self::Text(text), Kind::Text { .. } | Kind::Enum) if is_valid(text) => kind.write_binary(text, out)?,
            (Self::Json(text), Kind::Json | Kind::Jsonb) if is_valid(text) => kind.write_binary(text, out)?,
            _ => return None,
        }
        Some(())
    }
}

#[inline]
fn is_valid(text: &[u8]) -> bool {
    text.iter().fold(true, |is_plain, &byte| is_plain & (byte as i8 > 0))
        || simdutf8::basic::from_utf8(text).is_ok() && memchr::memchr(0, text).is_none()
}

#[inline]
fn date(days: i64) -> Option<i32> {
    match days.checked_sub(EPOCH_DAYS).filter(|days| DATES.contains(days)) {
        Some(days) => Some(days as i32),
        None => is_infinite(days).then_some(if days < 0 { i32::MIN } else { i32::MAX }),
    }
}

#[inline]
fn time(nanoseconds: i64) -> Option<i64> {
    (0..=SECONDS_A_DAY * NANOSECONDS).contains(&nanoseconds).then(|| to_microseconds(nanoseconds))
}

#[inline]
fn timestamp(seconds: i64, nanoseconds: u32) -> Option<i64> {
    if is_infinite(seconds) {
        return Some(if seconds < 0 { i64::MIN } else { i64::MAX });
    }
    let whole = seconds.checked_sub(EPOCH_DAYS * SECONDS_A_DAY)?.checked_mul(MICROSECONDS)?;
    whole.checked_add(to_microseconds(nanoseconds.into())).filter(|moment| TIMESTAMPS.contains(moment))
}

#[inline]
fn write_numeric(units: i128, scale: u8, max_integer_digits: i32, out: &mut Vec<u8>) -> Option<()> {
    let magnitude = units.unsigned_abs();
    let max_digits = u32::try_from(max_integer_digits.saturating_add(scale.into())).ok()?;
    if POWERS_OF_TEN.get(max_digits as usize).is_some_and(|&limit| magnitude >= limit) {
        return None;
    }
    // The decimal point must fall between two digits of the base.
    let fraction_groups = scale.div_ceil(4);
    let mut rest = magnitude.checked_mul(POWERS_OF_TEN[usize::from(scale.wrapping_neg() % 4)])?;
    let (mut words, mut start) = ([[0; 2]; 14], 14);
    let mut prepend = |word: u16| {
        start -= 1;
        words[start] = word.to_be_bytes();
    };
    let mut groups = 0u16;
    // Dividing 128 bits is slow, and seldom needed.
    while rest > u64::MAX.into() {
        prepend((rest % u128::from(BASE)) as u16);
        (rest, groups) = (rest / u128::from(BASE), groups + 1);
    }
    let mut rest = rest as u64;
    while rest > 0 {
        prepend((rest % BASE) as u16);
        (rest, groups) = (rest / BASE, groups + 1);
    }
    let weight = groups.wrapping_sub(u16::from(fraction_groups) + 1);
    for word in [scale.into(), if units < 0 { NUMERIC_NEGATIVE } else { 0 }, weight, groups] {
        prepend(word);
    }
    put_parts(out, &[], words[start..].as_flattened());
    Some(())
}

const POWERS_OF_TEN: [u128; 39] = {
    let (mut powers, mut exponent) = ([1; 39], 1);
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// Appends an array of one dimension, if all its elements have a binary form. `None` leaves `out` as it was.
pub fn write_binary_array(elements: &[Value], element: Element, out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    put_length(out, 0);
    // The dimensions, flags that the server works out itself, the type, the length and the lower bound.
    out.extend_from_slice([1, 0, element.oid, elements.len() as u32, 1].map(u32::to_be_bytes).as_flattened());
    if elements.iter().try_for_each(|value| value.write_binary(element.kind, out)).is_none() {
        out.truncate(start);
        return None;
    }
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Some(())
}

/// The value of a field that was written here.
pub fn read_binary(field: &[u8], kind: Kind, element: Option<Element>) -> Value<'_> {
    let integer =
        |bytes: &[u8]| bytes[1..].iter().fold(i64::from(bytes[0] as i8), |sum, &next| sum << 8 | i64::from(next));
    match (kind, element) {
        (Kind::Bool, _) => Value::Bool(field[0] != 0),
        (Kind::Int16 | Kind::Int32 | Kind::Int64, _) => Value::Integer(integer(field)),
        (Kind::Float32, _) => Value::Float32(f32::from_bits(integer(field) as u32)),
        (Kind::Float64, _) => Value::Float64(f64::from_bits(integer(field) as u64)),
        (Kind::Numeric { .. }, _) => {
            let scale = field[7];
            let padded = field[8..].chunks(2).fold(0, |sum, digit| sum * u128::from(BASE) + integer(digit) as u128);
            let magnitude = (padded / POWERS_OF_TEN[usize::from(scale.wrapping_neg() % 4)]) as i128;
            Value::Decimal { units: if field[4] == 0 { magnitude } else { magnitude.wrapping_neg() }, scale }
        }
        (Kind::Date, _) => Value::Date(match integer(field) {
            days if DATES.contains(&days) => days + EPOCH_DAYS,
            days => days.signum() * INFINITY,
        }),
        (Kind::Time | Kind::TimeTz, _) => Value::Time {
            nanoseconds: integer(&field[..8]) * 1000,
            offset: (kind == Kind::TimeTz).then(|| -integer(&field[8..]) as i32),
        },
        (Kind::Timestamp | Kind::TimestampTz { .. }, _) => {
            let moment = integer(field);
            let seconds = match TIMESTAMPS.contains(&moment) {
                true => moment.div_euclid(MICROSECONDS) + EPOCH_DAYS * SECONDS_A_DAY,
                false => moment.signum() * INFINITY,
            };
            let nanoseconds = moment.rem_euclid(MICROSECONDS) as u32 * 1000;
            Value::Timestamp { seconds, nanoseconds, offset: (kind != Kind::Timestamp).then_some(0) }
        }
        (Kind::Interval, _) => Value::Interval {
            microseconds: integer(&field[..8]).into(),
            days: integer(&field[8..12]) as i32,
            months: integer(&field[12..]) as i32,
        },
        (Kind::Uuid, _) => Value::Uuid(std::array::from_fn(|at| field[at])),
        (Kind::Bytea, _) => Value::Bytes(field),
        (Kind::Jsonb, _) => Value::Text(&field[1..]),
        (Kind::Array, Some(element)) => {
            let (mut rest, mut elements) = (&field[20..], Vec::new());
            while let Some((length, after)) = rest.split_at_checked(4) {
                let (bytes, after) = after.split_at(integer(length).max(0) as usize);
                elements.push(if length == BINARY_NULL { Value::Null } else { read_binary(bytes, element.kind, None) });
                rest = after;
            }
            Value::List(elements)
        }
        _ => Value::Text(field),
    }
}
