//! The normal form of a `numeric`: its significant digits and their power of ten.

use crate::numeric::Parts;
use crate::{BytesBuilder, Scalar};

/// Digits that fit 64 bits take 16 bytes with their exponent. No other form has that length, and each starts with this.
#[repr(u8)]
enum Tag {
    Wide,
    /// Too many digits for an `i128`.
    Digits,
    /// NaN or an infinity.
    Special,
}

pub(super) fn push_normalized(value: Scalar<'_>, out: &mut BytesBuilder) {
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
    let Ok(mut narrow) = i64::try_from(units) else {
        return out.push(&[&[Tag::Wide as u8][..], &exponent.to_le_bytes(), &units.to_le_bytes()].concat());
    };
    while narrow % 10 == 0 && narrow != 0 {
        narrow /= 10;
        exponent += 1;
    }
    let form = (if narrow == 0 { 0 } else { exponent as u128 }) << 64 | u128::from(narrow as u64);
    out.push_with(|buffer| buffer.extend_from_slice(&form.to_le_bytes()));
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
