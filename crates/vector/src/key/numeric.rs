//! The normal form of a `numeric`: its significant digits and their power of ten.

use crate::numeric::Parts;
use crate::{Bytes, BytesBuilder, Data, Decimal, Scalar, Vector};

/// Digits that fit 64 bits take 16 bytes with their exponent. No other form has that length, and each starts with this.
#[repr(u8)]
enum Tag {
    Wide,
    /// Too many digits for an `i128`.
    Digits,
    /// NaN or an infinity.
    Special,
}

const NARROW_BYTES: usize = 16;

pub(super) fn normalized(values: &Vector) -> Bytes {
    if let Data::Decimal(Decimal { units, scale, .. }) = &values.data {
        let forms: Vec<_> = units.iter().map(|&units| narrow_form(units, -i32::from(*scale))).collect();
        let places = (0..values.len).map(|row| row * NARROW_BYTES..(row + 1) * NARROW_BYTES);
        return Bytes::of_places(forms.into_flattened(), places);
    }
    let mut forms = BytesBuilder::default();
    (0..values.len).for_each(|row| push_normalized(values.get(row), &mut forms));
    forms.finish()
}

fn push_normalized(value: Scalar<'_>, out: &mut BytesBuilder) {
    match value {
        Scalar::Decimal { units, scale } => push_scaled(units, -i32::from(scale), out),
        Scalar::Bytes(payload) => push_payload(payload, out),
        _ => out.push(&[]),
    }
}

fn push_scaled(mut units: i128, mut exponent: i32, out: &mut BytesBuilder) {
    while i64::try_from(units).is_err() && units % 10 == 0 {
        units /= 10;
        exponent += 1;
    }
    let Ok(narrow) = i64::try_from(units) else {
        return out.push(&[&[Tag::Wide as u8][..], &exponent.to_le_bytes(), &units.to_le_bytes()].concat());
    };
    out.push(&narrow_form(narrow, exponent));
}

fn narrow_form(mut units: i64, mut exponent: i32) -> [u8; NARROW_BYTES] {
    while units % 10 == 0 && units != 0 {
        units /= 10;
        exponent += 1;
    }
    ((if units == 0 { 0 } else { exponent as u128 }) << 64 | u128::from(units as u64)).to_le_bytes()
}

/// PostgreSQL stores no leading or trailing zero digits, so only the header differs between equal values.
fn push_payload(payload: &[u8], out: &mut BytesBuilder) {
    let (negative, weight, digits) = match Parts::of(payload) {
        Some(Parts::Finite { negative, weight, digits, .. }) => (negative, weight, digits),
        Some(Parts::Infinity { negative }) => return out.push(&[Tag::Special as u8, negative.into()]),
        Some(Parts::NaN) | None => return out.push(&[Tag::Special as u8]),
    };
    let count = digits.len();
    let mut exponent = 4 * (i32::from(weight) + 1 - count as i32);
    let units =
        digits.iter().copied().map(u16::from_ne_bytes).enumerate().try_fold(0i128, |units, (index, mut digit)| {
            let mut base = 10_000;
            while index + 1 == count && base > 1 && digit % 10 == 0 {
                (digit, base, exponent) = (digit / 10, base / 10, exponent + 1);
            }
            units.checked_mul(base)?.checked_add(if negative { -i128::from(digit) } else { digit.into() })
        });
    match units {
        Some(units) => push_scaled(units, exponent, out),
        None => out
            .push(&[&[Tag::Digits as u8, negative.into()], &weight.to_le_bytes()[..], digits.as_flattened()].concat()),
    }
}
