//! Typed values as the server would print them, and as JSON.

use std::fmt::{Display, LowerExp};
use std::io::{self, Write};

use chrono::{Datelike, NaiveDate};

use super::{NANOSECONDS, SECONDS_A_DAY, Value, is_infinite};

/// The calendar repeats after 400 years.
const CYCLE_DAYS: i64 = 146_097;

impl Value<'_> {
    /// The server reads the text back the same under any settings.
    pub fn spell(&self, out: &mut Vec<u8>) {
        self.try_spell(out).expect("a vector takes any bytes");
    }

    fn try_spell(&self, out: &mut Vec<u8>) -> io::Result<()> {
        match *self {
            Self::Null => out.write_all(b"NULL"),
            Self::Bool(flag) => write!(out, "{flag}"),
            Self::Integer(whole) => out.write_all(itoa::Buffer::new().format(whole).as_bytes()),
            Self::Float32(float) => write_float(float, 1e-4f32.into()..1e6, out),
            Self::Float64(float) => write_float(float, 1e-4..1e15, out),
            Self::Decimal { units, scale } => write_decimal(itoa::Buffer::new().format(units), scale.into(), out),
            Self::Date(count) | Self::Timestamp { seconds: count, .. } if is_infinite(count) => {
                out.write_all(if count < 0 { b"-infinity" } else { b"infinity" })
            }
            Self::Date(days) => write_date(days, out).and_then(|era| out.write_all(era)),
            Self::Time { nanoseconds, offset } => {
                out.extend((nanoseconds < 0).then_some(b'-'));
                let (seconds, fraction) = (nanoseconds / NANOSECONDS, nanoseconds % NANOSECONDS);
                write_clock(seconds.unsigned_abs(), fraction.unsigned_abs() as u32, offset, out)
            }
            Self::Timestamp { seconds, nanoseconds, offset } => {
                let era = write_date(seconds.div_euclid(SECONDS_A_DAY), out)?;
                out.push(b' ');
                write_clock(seconds.rem_euclid(SECONDS_A_DAY) as u64, nanoseconds, offset, out)?;
                out.write_all(era)
            }
            Self::Interval { months, days, microseconds } => write_interval(months, days, microseconds, out),
            Self::Uuid(bytes) => {
                for group in [0..4, 4..6, 6..8, 8..10, 10..16] {
                    out.extend((group.start > 0).then_some(b'-'));
                    out.extend(hex(&bytes[group]));
                }
                Ok(())
            }
            Self::Bytes(bytes) => out.write_all(b"\\x").map(|()| out.extend(hex(bytes))),
            Self::Text(text) | Self::Spelled(text) => out.write_all(text),
            Self::Number(ref text) | Self::Json(ref text) => out.write_all(text),
            Self::List(ref elements) => write_each(elements, *b"{}", out, Self::write_element),
            Self::Object(_) => self.try_write_json(out),
        }
    }

    fn write_element(&self, out: &mut Vec<u8>) -> io::Result<()> {
        let start = out.len();
        self.try_spell(out)?;
        let is_special = |byte: &u8| b"{},\"\\ \t\n\r\x0B\x0C".contains(byte);
        let text = &out[start..];
        let is_plain = !text.is_empty() && !text.eq_ignore_ascii_case(b"null") && !text.iter().any(is_special);
        if !is_plain && !matches!(self, Self::Null | Self::List(_)) {
            let text = out.split_off(start);
            crate::value::quote_element(&text, out);
        }
        Ok(())
    }

    /// What JSON has no form for becomes a string, spelled as it would be in a column.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        self.try_write_json(out).expect("a vector takes any bytes");
    }

    fn try_write_json(&self, out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::Null => out.write_all(b"null"),
            Self::Float32(float) if !float.is_finite() => self.write_json_string(out),
            Self::Float64(float) if !float.is_finite() => self.write_json_string(out),
            Self::Bool(_) | Self::Integer(_) | Self::Float32(_) | Self::Float64(_) => self.try_spell(out),
            Self::Decimal { .. } | Self::Number(_) | Self::Json(_) => self.try_spell(out),
            Self::List(elements) => write_each(elements, *b"[]", out, Self::try_write_json),
            Self::Object(entries) => write_each(entries, *b"{}", out, |(key, value), out| {
                key.write_json_string(out)?;
                out.push(b':');
                value.try_write_json(out)
            }),
            _ => self.write_json_string(out),
        }
    }

    fn write_json_string(&self, out: &mut Vec<u8>) -> io::Result<()> {
        let mut spelled = Vec::new();
        let text =
            if let Self::Text(text) = self { *text } else { self.try_spell(&mut spelled).map(|()| &spelled[..])? };
        match str::from_utf8(text) {
            Ok(text) => Ok(serde_json::to_writer(out, text)?),
            // The row is rejected for these bytes.
            Err(_) => out.write_all(&[b"\"", text, b"\""].concat()),
        }
    }
}

fn write_each<T>(
    items: &[T],
    [open, close]: [u8; 2],
    out: &mut Vec<u8>,
    write: impl Fn(&T, &mut Vec<u8>) -> io::Result<()>,
) -> io::Result<()> {
    out.push(open);
    for (index, item) in items.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write(item, out)?;
    }
    out.write_all(&[close])
}

fn hex(bytes: &[u8]) -> impl Iterator<Item = u8> {
    bytes.iter().flat_map(|byte| [byte >> 4, byte & 0xF]).map(|digit| b"0123456789abcdef"[usize::from(digit)])
}

/// The shortest digits that read back the same, with an exponent outside the `plain` magnitudes.
fn write_float<F: Copy + Display + LowerExp + Into<f64>>(
    float: F,
    plain: std::ops::Range<f64>,
    out: &mut Vec<u8>,
) -> io::Result<()> {
    let wide: f64 = float.into();
    if wide.is_infinite() {
        return out.write_all(if wide < 0.0 { b"-Infinity" } else { b"Infinity" });
    }
    if wide == 0.0 || wide.is_nan() || plain.contains(&wide.abs()) {
        return write!(out, "{float}");
    }
    let scientific = format!("{float:e}");
    let (mantissa, exponent) = scientific.split_once('e').expect("it has an exponent");
    write!(out, "{mantissa}e{:+03}", exponent.parse::<i32>().expect("it is a number"))
}

pub fn write_decimal(units: &str, scale: usize, out: &mut Vec<u8>) -> io::Result<()> {
    let (sign, digits) = units.split_at(usize::from(units.starts_with('-')));
    write!(out, "{sign}{digits:0>width$}", width = scale + 1)?;
    if scale > 0 {
        out.insert(out.len() - scale, b'.');
    }
    Ok(())
}

/// Returns what must end the whole value.
fn write_date(days: i64, out: &mut Vec<u8>) -> io::Result<&'static [u8]> {
    let date = NaiveDate::from_epoch_days(days.rem_euclid(CYCLE_DAYS) as i32).expect("it is before the year 2370");
    let year = i64::from(date.year()) + 400 * days.div_euclid(CYCLE_DAYS);
    write!(out, "{:04}-{:02}-{:02}", if year > 0 { year } else { 1 - year }, date.month(), date.day())?;
    Ok(if year > 0 { b"" } else { b" BC" })
}

fn write_clock(seconds: u64, nanoseconds: u32, offset: Option<i32>, out: &mut Vec<u8>) -> io::Result<()> {
    write!(out, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
    if nanoseconds > 0 {
        write!(out, ".{nanoseconds:09}")?;
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
    if let Some(offset) = offset {
        out.push(if offset < 0 { b'-' } else { b'+' });
        write_clock(offset.unsigned_abs().into(), 0, None, out)?;
        while out.ends_with(b":00") {
            out.truncate(out.len() - 3);
        }
    }
    Ok(())
}

fn write_interval(months: i32, days: i32, microseconds: i128, out: &mut Vec<u8>) -> io::Result<()> {
    // Under `IntervalStyle = sql_standard`, a minus sign would also apply to the parts after it that have no sign.
    let (start, mut plus) = (out.len(), "");
    for (count, unit) in [(months / 12, "year"), (months % 12, "mon"), (days, "day")] {
        if count != 0 {
            write!(out, "{}{count} {unit}{} ", if count > 0 { plus } else { "" }, if count == 1 { "" } else { "s" })?;
            plus = if count < 0 { "+" } else { "" };
        }
    }
    if microseconds == 0 && out.len() > start {
        out.pop();
        return Ok(());
    }
    out.write_all(if microseconds < 0 { b"-" } else { plus.as_bytes() })?;
    let magnitude = microseconds.unsigned_abs();
    write_clock((magnitude / 1_000_000) as u64, (magnitude % 1_000_000) as u32 * 1000, None, out)
}
