//! Types' output functions, which are also their casts to text.

use super::calendar::{Civil, DAYS, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND};
use super::characters::Characters;
use super::entry::{Entry, Site, partial, total};
use super::operand::{each_float, each_int, each_string, map};
use super::periods::ByPeriod;
use super::{Kernel, Output};
use crate::catalog::Type;
use crate::{Bytes, BytesBuilder, Scalar, numeric};

pub const ENTRIES: &[Entry] = &[
    total("{text|varchar|bpchar|unknown}out", |_| text()).costing(0),
    total("int{2|4|8}out", |_| each(|value, out| write_number(value, 0, out))).costing(10),
    total("boolout", |_| each(|value, out| out.push(if value == 0 { b'f' } else { b't' }))).costing(3),
    total("text(bool)", |_| each(|value, out| out.extend_from_slice(if value == 0 { b"false" } else { b"true" })))
        .costing(3),
    total("numeric_out", decimals).costing(15),
    total("float{4|8}out", floats).costing(30),
    total("uuid_out", |_| uuids()).costing(15),
    total("date_out", dates).costing(10),
    partial("timestamp{|tz}_out", timestamps).costing(30),
];

/// With zeros in front, up to `width` digits. Only a number that is not negative may have a width.
#[inline]
pub(super) fn write_number(value: i64, width: usize, out: &mut Vec<u8>) {
    if width == 2 && (0..100).contains(&value) {
        return out.extend_from_slice(&[b'0' + value as u8 / 10, b'0' + value as u8 % 10]);
    }
    let mut digits = itoa::Buffer::new();
    let digits = digits.format(value).as_bytes();
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits);
}

#[inline]
pub fn write_decimal((units, scale): (i128, u8), out: &mut Vec<u8>) {
    let (mut digits, scale) = (itoa::Buffer::new(), usize::from(scale));
    let digits = match u64::try_from(units.unsigned_abs()) {
        Ok(narrow) => digits.format(narrow),
        Err(_) => digits.format(units.unsigned_abs()),
    };
    let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale));
    out.extend((units < 0).then_some(b'-'));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

#[inline]
pub(super) fn hexadecimal(bytes: [u8; 16]) -> [u8; 32] {
    let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
    bytemuck::cast(bytes.map(|byte| [digit(byte >> 4), digit(byte & 15)]))
}

pub(super) fn write_all<T>(values: impl ExactSizeIterator<Item = T>, mut write: impl FnMut(T, &mut Vec<u8>)) -> Bytes {
    let mut texts = BytesBuilder::with_capacity(values.len(), 16 * values.len());
    values.for_each(|value| texts.push_with(|out| write(value, out)));
    texts.finish()
}

/// A C string ends at a zero byte, which only damaged text has.
fn text() -> Kernel {
    Kernel::new(|arguments| {
        each_string(&arguments[0])
            .filter(|values| Characters { is_utf8: false }.are_well_formed(values))
            .cloned()
            .map(Output::from)
    })
}

fn each(write: impl Fn(i64, &mut Vec<u8>) + Copy + 'static) -> Kernel {
    Kernel::new(move |arguments| Some(write_all(each_int(&arguments[0])?.iter().copied(), write).into()))
}

fn decimals(site: &Site) -> Kernel {
    Kernel::with_exceptions(site, |arguments, exceptions| {
        let write = |row: usize, out: &mut Vec<u8>| match arguments[0].get(row) {
            Scalar::Null => {}
            value => {
                numeric::of_scalar(value).map_or_else(|| exceptions.push(row as u32), |value| write_decimal(value, out))
            }
        };
        Some(write_all(0..arguments[0].len, write).into())
    })
}

/// The shortest digits that read back as the value, for magnitudes that are written with no exponent.
fn floats(site: &Site) -> Kernel {
    let (styles, is_single) = (site.environment.styles(), site.arguments[0] == Type::Float4);
    let plain = if is_single { 2e-4..1e6 } else { 2e-4..1e15 };
    Kernel::with_exceptions(site, move |arguments, exceptions| {
        let (values, mut digits) =
            (each_float(&arguments[0]).filter(|_| styles().has_shortest_floats)?, zmij::Buffer::new());
        let write = |(row, &value): (usize, &f64), out: &mut Vec<u8>| {
            if value != 0.0 && !plain.contains(&value.abs()) {
                return exceptions.push(row as u32);
            }
            let text = if is_single { digits.format_finite(value as f32) } else { digits.format_finite(value) };
            out.extend_from_slice(text.strip_suffix(".0").unwrap_or(text).as_bytes());
        };
        Some(write_all(values.iter().enumerate(), write).into())
    })
}

fn uuids() -> Kernel {
    let write = |value: &[u8], out: &mut Vec<u8>| {
        let (digits, mut text) = (hexadecimal(value.try_into().unwrap_or_default()), [b'-'; 36]);
        for (hyphens, group) in [0..8, 8..12, 12..16, 16..20, 20..32].into_iter().enumerate() {
            text[group.start + hyphens..group.end + hyphens].copy_from_slice(&digits[group]);
        }
        out.extend_from_slice(&text);
    };
    Kernel::new(move |arguments| Some(write_all(each_string(&arguments[0])?.iter(), write).into()))
}

fn write_date(days: i64, out: &mut Vec<u8>) {
    let Civil { year, month, day } = Civil::of(days);
    write_number(year.into(), 4, out);
    for part in [month, day] {
        out.push(b'-');
        write_number(part.into(), 2, out);
    }
}

fn dates(site: &Site) -> Kernel {
    let (styles, mut known) = (site.environment.styles(), ByPeriod::default());
    Kernel::new(move |arguments| {
        let days = each_int(&arguments[0]).filter(|_| styles().has_iso_dates)?;
        known.texts(days, DAYS, write_date).map(Output::Values)
    })
}

/// Hours, minutes and seconds, but no more than `least` of them if the rest are zero.
fn write_clock(micros: i64, least: usize, out: &mut Vec<u8>) {
    let parts = [micros / MICROS_PER_HOUR, micros / MICROS_PER_MINUTE % 60, micros / MICROS_PER_SECOND % 60];
    write_number(parts[0], 2, out);
    for &part in &parts[1..least.max(parts.iter().rposition(|&part| part != 0).map_or(0, |last| last + 1))] {
        out.push(b':');
        write_number(part, 2, out);
    }
}

fn timestamps(site: &Site) -> Kernel {
    let (styles, clock, has_offset) =
        (site.environment.styles(), site.clock(0), site.arguments[0] == Type::Timestamptz);
    Kernel::new(move |arguments| {
        let values = each_int(&arguments[0]).filter(|_| styles().has_iso_dates)?;
        let local = clock.to_local(values)?;
        let days = map(&local, |time| time.div_euclid(MICROS_PER_DAY));
        let write = |row: usize, out: &mut Vec<u8>| {
            let (time, offset) = (local[row] - days[row] * MICROS_PER_DAY, local[row] - values[row]);
            write_date(days[row], out);
            out.push(b' ');
            write_clock(time, 3, out);
            if time % MICROS_PER_SECOND != 0 {
                out.push(b'.');
                write_number(time % MICROS_PER_SECOND, 6, out);
                while out.pop_if(|digit| *digit == b'0').is_some() {}
            }
            if has_offset {
                out.push(if offset < 0 { b'-' } else { b'+' });
                write_clock(offset.abs(), 1, out);
            }
        };
        Some(write_all(0..values.len(), write).into())
    })
}
