//! Integers, floats and numerics in their plain spellings.

use std::str::FromStr;

use super::{digits, put_length, split_digits, split_sign};

/// Well inside the limits of `numeric`, so that longer values are the server's to judge.
const MAX_NUMERIC_TEXT: usize = 1000;
pub const NUMERIC_NEGATIVE: u16 = 0x4000;
/// Decimal digits in one base-10,000 digit of a numeric.
const GROUP: usize = 4;

#[inline]
pub fn integer(text: &[u8]) -> Option<i64> {
    let (negative, text) = split_sign(text);
    if !(1..=19).contains(&text.len()) {
        return None;
    }
    let (leading, eights) = text.as_rchunks();
    let mut magnitude = digits(leading)?;
    for &eight in eights {
        magnitude = magnitude * 100_000_000 + eight_digits(eight)?;
    }
    if negative { 0i64.checked_sub_unsigned(magnitude) } else { i64::try_from(magnitude).ok() }
}

/// Reads eight digits at once, by joining neighbours in three rounds.
#[inline]
fn eight_digits(text: [u8; 8]) -> Option<u64> {
    const EACH: u64 = u64::from_le_bytes([1; 8]);
    let ones = u64::from_le_bytes(text) ^ (EACH * u64::from(b'0'));
    if (ones | ones.wrapping_add(EACH * 6)) & (EACH * 0xF0) != 0 {
        return None;
    }
    let twos = (ones * 10 + (ones >> 8)) & 0x00FF_00FF_00FF_00FF;
    let fours = (twos * 100 + (twos >> 16)) & 0x0000_FFFF_0000_FFFF;
    Some((fours.wrapping_mul(10_000) + (fours >> 32)) & 0xFFFF_FFFF)
}

/// Up to 15 digits and their power of ten are exact, so their quotient is rounded correctly.
#[inline]
pub fn double(text: &[u8]) -> Option<f64> {
    let (negative, unsigned) = split_sign(text);
    let (whole, rest) = split_digits(unsigned);
    if let (1.., ..=15, [b'.', fraction @ ..] | fraction @ []) = (whole.len(), unsigned.len(), rest)
        && let Some(units) = digits(fraction)
    {
        let scale = 10u64.pow(fraction.len() as u32);
        let magnitude = (digits(whole)? * scale + units) as f64 / scale as f64;
        return Some(if negative { -magnitude } else { magnitude });
    }
    float(text, f64::is_normal)
}

/// Rust and the server both round correctly. They differ on overflow and underflow, which the server refuses.
#[inline]
pub fn float<F: FromStr + Copy>(text: &[u8], is_normal: fn(F) -> bool) -> Option<F> {
    let value = simdutf8::basic::from_utf8(text).ok()?.parse().ok()?;
    (is_normal(value) || text.iter().all(|byte| b"+-0.".contains(byte))).then_some(value)
}

pub fn write_numeric(text: &[u8], max_integer_digits: i32, out: &mut Vec<u8>) -> Option<()> {
    let (negative, unsigned) = split_sign(text);
    let (mut whole, rest) = split_digits(unsigned);
    let fraction = if rest.is_empty() { rest } else { rest.strip_prefix(b".")? };
    if whole.len() + fraction.len() == 0 || text.len() > MAX_NUMERIC_TEXT {
        return None;
    }
    while let [b'0', rest @ ..] = whole {
        whole = rest;
    }
    if whole.len() as i32 > max_integer_digits {
        return None;
    }
    let whole_groups = whole.len().div_ceil(GROUP);
    let groups = whole_groups + fraction.len().div_ceil(GROUP);
    let weight = (whole_groups as u16).wrapping_sub(1);
    put_length(out, 2 * (4 + groups));
    let mut put = |word: u16| out.extend_from_slice(&word.to_be_bytes());
    for word in [groups as u16, weight, if negative { NUMERIC_NEGATIVE } else { 0 }, fraction.len() as u16] {
        put(word);
    }
    for group in whole.rchunks(GROUP).rev() {
        put(digits(group)? as u16);
    }
    for group in fraction.chunks(GROUP) {
        put(digits(group)? as u16 * 10u16.pow((GROUP - group.len()) as u32));
    }
    Some(())
}
