//! Spells the values of binary formats as the server reads them.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use chrono::{DateTime, Datelike};

use crate::parse::{COPY_NULL, escape_copy_text};

const NANOSECONDS: i128 = 1_000_000_000;

/// Appends a line of COPY text. `write_value` spells a field's value into `scratch`, or returns false for NULL.
pub fn write_row<F>(
    fields: impl IntoIterator<Item = F>,
    scratch: &mut Vec<u8>,
    out: &mut Vec<u8>,
    mut write_value: impl FnMut(F, &mut Vec<u8>) -> Result<bool>,
) -> Result<()> {
    for (index, field) in fields.into_iter().enumerate() {
        out.extend((index > 0).then_some(b'\t'));
        scratch.clear();
        match write_value(field, scratch)? {
            true => escape_copy_text(scratch, out),
            false => out.extend_from_slice(COPY_NULL),
        }
    }
    out.push(b'\n');
    Ok(())
}

/// `units` is a whole number of tenths, hundredths and so on, as `scale` says.
pub fn write_decimal(units: impl Display, scale: usize, out: &mut Vec<u8>) -> io::Result<()> {
    let units = units.to_string();
    let (sign, digits) = units.split_at(usize::from(units.starts_with('-')));
    write!(out, "{sign}{digits:0>width$}", width = scale + 1)?;
    if scale > 0 {
        out.insert(out.len() - scale, b'.');
    }
    Ok(())
}

pub fn write_date(unix_days: i64, out: &mut Vec<u8>) -> io::Result<()> {
    write_moment(i128::from(unix_days) * 86_400 * NANOSECONDS, None, out)
}

pub fn write_timestamp(unix_nanoseconds: i128, zone: &str, out: &mut Vec<u8>) -> io::Result<()> {
    write_moment(unix_nanoseconds, Some(zone), out)
}

fn write_moment(unix_nanoseconds: i128, time_zone: Option<&str>, out: &mut Vec<u8>) -> io::Result<()> {
    let seconds = i64::try_from(unix_nanoseconds.div_euclid(NANOSECONDS)).ok();
    let fraction = unix_nanoseconds.rem_euclid(NANOSECONDS) as u32;
    // The server refuses this, and so the row is rejected with its value in view.
    let Some(moment) = seconds.and_then(|seconds| DateTime::from_timestamp(seconds, fraction)) else {
        return write!(out, "out of range: {unix_nanoseconds} ns");
    };
    let (is_common_era, year) = moment.year_ce();
    write!(out, "{year:04}-{:02}-{:02}", moment.month(), moment.day())?;
    if let Some(zone) = time_zone {
        write!(out, " {}{zone}", moment.time())?;
    }
    out.write_all(if is_common_era { b"" } else { b" BC" })
}

pub fn write_time(nanoseconds: i128, out: &mut Vec<u8>) -> io::Result<()> {
    let (seconds, fraction) = (nanoseconds / NANOSECONDS, nanoseconds % NANOSECONDS);
    write!(out, "{:02}:{:02}:{:02}.", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
    if fraction % 1000 == 0 { write!(out, "{:06}", fraction / 1000) } else { write!(out, "{fraction:09}") }
}

pub fn write_hex(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend(
        bytes.iter().flat_map(|byte| [byte >> 4, byte & 0xF]).map(|digit| b"0123456789abcdef"[usize::from(digit)]),
    );
}

pub fn write_bytea(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(b"\\x");
    write_hex(bytes, out);
}
