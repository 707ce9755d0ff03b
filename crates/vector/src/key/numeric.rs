//! The normal form of a `numeric`: its significant digits and their power of ten.

use crate::numeric::Parts;
use crate::{BytesBuilder, Scalar};

/// The first byte of each form.
#[repr(u8)]
enum Form {
    Narrow,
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
    let mut bytes = [0; 21];
    let len = match i64::try_from(units) {
        Ok(0) => 1,
        Ok(mut narrow) => {
            while narrow % 10 == 0 {
                narrow /= 10;
                exponent += 1;
            }
            bytes[0] = Form::Narrow as u8;
            bytes[5..13].copy_from_slice(&narrow.to_le_bytes());
            13
        }
        Err(_) => {
            bytes[0] = Form::Wide as u8;
            bytes[5..].copy_from_slice(&units.to_le_bytes());
            21
        }
    };
    bytes[1..5].copy_from_slice(&exponent.to_le_bytes());
    out.push(&bytes[..len]);
}

/// PostgreSQL stores no leading or trailing zero digits, so only the header differs between equal values.
fn push_payload(payload: &[u8], out: &mut BytesBuilder) {
    let (negative, weight, digits) = match Parts::of(payload) {
        Some(Parts::Finite { negative, weight, digits, .. }) => (negative, weight, digits),
        Some(Parts::Infinity { negative }) => return out.push(&[Form::Special as u8, negative.into()]),
        Some(Parts::NaN) | None => return out.push(&[Form::Special as u8]),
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
            .push(&[&[Form::Digits as u8, negative.into()], &weight.to_le_bytes()[..], digits.as_flattened()].concat()),
    }
}
