//! Dates and times in ISO 8601 order, which the server reads the same under every `DateStyle`.

use chrono::{Datelike, NaiveDate};

use super::{digits, split_digits};

/// 1 January 2000, from which the server counts, in days from the common era.
const EPOCH_DAYS: i32 = 730_120;
const SECOND: i64 = 1_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

/// Microseconds.
pub struct Moment {
    pub local: i64,
    pub offset: Option<i64>,
}

#[inline]
pub fn date(text: &[u8]) -> Option<i32> {
    let text: &[u8; 10] = text.try_into().ok()?;
    if !matches!((text[4], text[7]), (b'-', b'-') | (b'/', b'/')) {
        return None;
    }
    let year = digits(&text[..4]).filter(|&year| year > 0)?;
    let date = NaiveDate::from_ymd_opt(year as i32, digits(&text[5..7])? as u32, digits(&text[8..])? as u32)?;
    Some(date.num_days_from_ce() - EPOCH_DAYS)
}

#[inline]
pub fn time(text: &[u8]) -> Option<i64> {
    let (time, []) = clock(text)? else { return None };
    Some(time)
}

#[inline]
pub fn timestamp(text: &[u8]) -> Option<Moment> {
    let (day, rest) = text.split_at_checked(10)?;
    let midnight = i64::from(date(day)?) * DAY;
    let (time, zone) = match rest {
        [] => (0, rest),
        [b' ' | b'T', rest @ ..] => clock(rest)?,
        _ => return None,
    };
    let offset = match zone {
        [] => None,
        b"Z" => Some(0),
        [b'+', rest @ ..] => Some(zone_offset(rest)?),
        [b'-', rest @ ..] => Some(-zone_offset(rest)?),
        _ => return None,
    };
    Some(Moment { local: midnight + time, offset })
}

#[inline]
fn below(limit: u64, two_digits: [u8; 2]) -> Option<i64> {
    digits(&two_digits).filter(|&value| value < limit).map(|value| value as i64)
}

/// Reads `HH:MM[:SS[.ffffff]]` and returns what follows it too.
#[inline]
fn clock(text: &[u8]) -> Option<(i64, &[u8])> {
    let &[h0, h1, b':', m0, m1, ref rest @ ..] = text else { return None };
    let minutes = below(24, [h0, h1])? * HOUR + below(60, [m0, m1])? * MINUTE;
    let &[b':', s0, s1, ref rest @ ..] = rest else { return Some((minutes, rest)) };
    let seconds = minutes + below(60, [s0, s1])? * SECOND;
    let [b'.', rest @ ..] = rest else { return Some((seconds, rest)) };
    let (fraction, rest) = split_digits(rest);
    // polars and pandas write nanoseconds even where there are none.
    let fraction = match fraction.split_at_checked(6) {
        Some((microseconds, b"000")) => microseconds,
        _ => fraction,
    };
    let missing_digits = 6usize.checked_sub(fraction.len()).filter(|&missing| missing < 6)?;
    Some((seconds + digits(fraction)? as i64 * 10i64.pow(missing_digits as u32), rest))
}

#[inline]
fn zone_offset(text: &[u8]) -> Option<i64> {
    match *text {
        [h0, h1] => Some(below(16, [h0, h1])? * HOUR),
        [h0, h1, b':', m0, m1] | [h0, h1, m0, m1] => Some(below(16, [h0, h1])? * HOUR + below(60, [m0, m1])? * MINUTE),
        _ => None,
    }
}
