//! Converts between scaled integers and the bytes of PostgreSQL's `numeric`, without its length header.
//!
//! Those bytes are 16-bit words: a header of one or two words, then digits in base 10,000 from the most significant,
//! with no zero digit at either end. The header's weight is the power of 10,000 of the first digit.

mod arithmetic;
mod fixed;
pub(crate) mod powers;

pub use arithmetic::{Rounding, compare, divide, exactly_at, multiply, upscale};
pub(crate) use arithmetic::{
    divide_to_scale, root_to_scale, scale_of_quotient, scales_of_pairs, scales_of_quotients, square_root,
};

use crate::Scalar;

/// The most decimal places that a scaled integer has.
pub const MAX_SCALE: u8 = 38;

/// `10^n`, for each `n` that fits.
pub static POWERS_OF_TEN: [i128; MAX_SCALE as usize + 1] = {
    let mut powers = [1; MAX_SCALE as usize + 1];
    let mut n = 1;
    while n < powers.len() {
        powers[n] = powers[n - 1] * 10;
        n += 1;
    }
    powers
};

const BASE: u16 = 10_000;
const FORM_MASK: u16 = 0xC000;
const LONG_NEGATIVE: u16 = 0x4000;
const SHORT: u16 = 0x8000;
const SPECIAL: u16 = 0xC000;
const SHORT_NEGATIVE: u16 = 0x2000;
const SHORT_SCALE_SHIFT: u32 = 7;
const SHORT_SCALE_MASK: u16 = 0x3F;
const SHORT_WEIGHT_MASK: u16 = 0x7F;

/// The value as `(units, scale)`. `None` for NaN, the infinities, and values that do not fit.
#[inline]
pub fn to_decimal(payload: &[u8]) -> Option<(i128, u8)> {
    let Parts::Finite { negative, scale, weight, digits } = Parts::of(payload)? else { return None };
    let scale = u8::try_from(scale).ok().filter(|&scale| scale <= MAX_SCALE)?;
    let Some((last, leading)) = digits.split_last() else { return Some((0, scale)) };
    let last = u16::from_ne_bytes(*last);

    let (head, rest) = leading.split_at(leading.len().min(4));
    let head = head.iter().fold(0, |sum, digit| sum * u64::from(BASE) + u64::from(u16::from_ne_bytes(*digit)));
    let mut units = i128::from(head);
    for digit in rest {
        units = units.checked_mul(BASE.into())?.checked_add(u16::from_ne_bytes(*digit).into())?;
    }
    // The power of ten, in units, of the last digit. Below zero, that digit ends in padding.
    let exponent = 4 * (i64::from(weight) - leading.len() as i64) + i64::from(scale);
    let (factor, kept) = match exponent {
        0.. => (BASE, last),
        -1 if last % 10 == 0 => (1000, last / 10),
        -2 if last % 100 == 0 => (100, last / 100),
        -3 if last % 1000 == 0 => (10, last / 1000),
        _ => return None,
    };
    units = multiply(units, factor.into())?.checked_add(kept.into())?;
    if exponent > 0 {
        units = multiply(units, *POWERS_OF_TEN.get(exponent as usize)?)?;
    }
    Some((if negative { -units } else { units }, scale))
}

/// Whether a finite value is in the one form that PostgreSQL writes for a scaled integer.
#[inline]
pub fn is_normalized(payload: &[u8]) -> bool {
    let (Some(Parts::Finite { negative, weight, digits, .. }), len) = (Parts::of(payload), payload.len()) else {
        return false;
    };
    let has_plain_ends = match digits {
        [] => !negative && weight == 0,
        [first, ..] => *first != [0; 2] && digits[digits.len() - 1] != [0; 2],
    };
    has_plain_ends && len == 2 + 2 * digits.len() && digits.iter().all(|digit| u16::from_ne_bytes(*digit) < BASE)
}

/// The largest power of ten that a `double precision` holds exactly.
pub(crate) const EXACT_FLOAT_SCALE: u8 = 22;

/// The nearest float.
#[inline]
pub fn to_float((units, scale): (i128, u8)) -> f64 {
    if scale <= EXACT_FLOAT_SCALE && units.unsigned_abs() >> f64::MANTISSA_DIGITS == 0 {
        return units as i64 as f64 / POWERS_OF_TEN[usize::from(scale)] as f64;
    }
    format!("{units}e-{scale}").parse().expect("a decimal number")
}

/// Appends a `numeric` in either form as its bytes, and any other string as it is.
#[inline]
pub fn append(value: Scalar<'_>, out: &mut Vec<u8>) {
    match value {
        Scalar::Bytes(payload) => out.extend_from_slice(payload),
        Scalar::Decimal { units, scale } => match short_payload(units, scale) {
            Some((header, digits, len)) => {
                out.extend_from_slice(&header.to_ne_bytes());
                out.extend_from_slice(&digits.to_ne_bytes());
                out.truncate(out.len() + len - 10);
            }
            None => write_payload(units, scale, out),
        },
        _ => {}
    }
}

/// A `numeric` in either form, as `(units, scale)`.
#[inline]
pub fn of_scalar(value: Scalar<'_>) -> Option<(i128, u8)> {
    match value {
        Scalar::Decimal { units, scale } => Some((units, scale)),
        Scalar::Bytes(payload) => to_decimal(payload),
        _ => None,
    }
}

/// What [`write_payload`] writes for a value of up to four digits, without touching memory: the header, the digits
/// as they are to be stored, and the length in bytes.
#[inline(always)]
pub fn short_payload(units: i128, scale: u8) -> Option<(u16, u64, usize)> {
    const PAIR: u64 = BASE as u64 * BASE as u64;
    let padding = [1, 1000, 100, 10][usize::from(scale % 4)];
    let magnitude = i64::try_from(units).ok()?.unsigned_abs().saturating_mul(padding);
    if magnitude >= PAIR * PAIR || scale > MAX_SCALE || cfg!(target_endian = "big") {
        return None;
    }
    let split = |pair: u64| u64::from((pair as u32 / u32::from(BASE)) | (pair as u32 % u32::from(BASE)) << 16);
    let digits = split(magnitude / PAIR) | split(magnitude % PAIR) << 32;
    // Without a newer processor's instructions, comparing is faster than counting bits.
    let below = |value: u64, step: u64| (1..4).map(|power| u32::from(value < step.pow(power))).sum::<u32>();
    let (first_zeros, last_zeros) = (below(magnitude, BASE.into()), below(digits, 1 << 16));
    let weight = if digits == 0 { 0 } else { 3 - first_zeros as i16 - i16::from(scale.div_ceil(4)) };
    let count = 4u32.saturating_sub(first_zeros + last_zeros);
    Some((short_header(units, scale, weight), digits >> (16 * first_zeros), 2 + 2 * count as usize))
}

#[inline(always)]
fn short_header(units: i128, scale: u8, weight: i16) -> u16 {
    let sign = if units < 0 { SHORT_NEGATIVE } else { 0 };
    SHORT | sign | u16::from(scale) << SHORT_SCALE_SHIFT | weight as u16 & SHORT_WEIGHT_MASK
}

/// Appends the bytes that PostgreSQL itself makes for `units / 10^scale`.
#[inline]
pub fn write_payload(units: i128, scale: u8, out: &mut Vec<u8>) {
    let digits = Digits::of(units.unsigned_abs(), scale);
    if u16::from(scale) <= SHORT_SCALE_MASK {
        out.extend_from_slice(&short_header(units, scale, digits.weight).to_ne_bytes());
    } else {
        let sign = if units < 0 { LONG_NEGATIVE } else { 0 };
        out.extend_from_slice(&(sign | u16::from(scale)).to_ne_bytes());
        out.extend_from_slice(&digits.weight.to_ne_bytes());
    }
    for digit in digits.significant() {
        out.extend_from_slice(&digit.to_ne_bytes());
    }
}

/// The bytes of a `numeric` with no decimal places shown, which are the same for equal values. Files hold their hashes.
pub fn unscaled_payload(value: Scalar<'_>) -> Vec<u8> {
    let (mut payload, mut unscaled) = (Vec::new(), Vec::new());
    match value {
        Scalar::Decimal { units, scale } => write_payload(units, scale, &mut payload),
        Scalar::Bytes(bytes) => payload.extend_from_slice(bytes),
        _ => {}
    }
    match Parts::of(&payload) {
        Some(Parts::Finite { digits: [], .. }) | None => {}
        Some(Parts::Finite { negative, weight, digits, .. }) => {
            Parts::Finite { negative, scale: 0, weight, digits }.write(&mut unscaled);
        }
        Some(special) => special.write(&mut unscaled),
    }
    unscaled
}

/// A magnitude in base 10,000, aligned on the decimal point.
struct Digits {
    from_least: [u16; 12],
    count: usize,
    weight: i16,
}

impl Digits {
    #[inline]
    fn of(magnitude: u128, scale: u8) -> Self {
        let mut digits = Self { from_least: [0; 12], count: 0, weight: 0 };
        if magnitude == 0 {
            return digits;
        }
        let (divisor, padding) = [(BASE, 1), (10, 1000), (100, 100), (1000, 10)][usize::from(scale % 4)];
        let (mut rest, least) = split(magnitude, divisor);
        digits.push(least * padding);
        while rest != 0 {
            let (quotient, digit) = split(rest, BASE);
            digits.push(digit);
            rest = quotient;
        }
        digits.weight = digits.count as i16 - 1 - i16::from(scale.div_ceil(4));
        digits
    }

    #[inline]
    fn push(&mut self, digit: u16) {
        self.from_least[self.count] = digit;
        self.count += 1;
    }

    /// From the most significant digit to the last that is not zero.
    #[inline]
    fn significant(&self) -> impl Iterator<Item = u16> {
        let digits = &self.from_least[..self.count];
        let zeros = digits.iter().take_while(|&&digit| digit == 0).count();
        digits[zeros..].iter().rev().copied()
    }
}

/// Quotient and remainder, by a 64-bit division where that is enough.
#[inline(always)]
fn split(value: u128, divisor: u16) -> (u128, u16) {
    match u64::try_from(value) {
        Ok(narrow) => ((narrow / u64::from(divisor)).into(), (narrow % u64::from(divisor)) as u16),
        Err(_) => (value / u128::from(divisor), (value % u128::from(divisor)) as u16),
    }
}

/// Any `numeric`, however large, taken apart.
pub(crate) enum Parts<'a> {
    NaN,
    Infinity { negative: bool },
    Finite { negative: bool, scale: u16, weight: i16, digits: &'a [[u8; 2]] },
}

impl<'a> Parts<'a> {
    const INFINITE: u16 = 0x1000;

    #[inline]
    pub(crate) fn of(payload: &'a [u8]) -> Option<Self> {
        let (header, rest) = payload.as_chunks::<2>().0.split_first()?;
        let header = u16::from_ne_bytes(*header);
        let negative = header & SHORT_NEGATIVE != 0;
        Some(match header & FORM_MASK {
            SPECIAL if header & Self::INFINITE == 0 => Self::NaN,
            SPECIAL => Self::Infinity { negative },
            SHORT => {
                let scale = header >> SHORT_SCALE_SHIFT & SHORT_SCALE_MASK;
                Self::Finite { negative, scale, weight: (header << 9) as i16 >> 9, digits: rest }
            }
            form => {
                let (weight, digits) = rest.split_first()?;
                let weight = i16::from_ne_bytes(*weight);
                Self::Finite { negative: form == LONG_NEGATIVE, scale: header & !FORM_MASK, weight, digits }
            }
        })
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let flag = |is_set, bit| if is_set { bit } else { 0 };
        let (header, weight, digits) = match *self {
            Self::NaN => (SPECIAL, None, &[][..]),
            Self::Infinity { negative } => (SPECIAL | Self::INFINITE | flag(negative, SHORT_NEGATIVE), None, &[][..]),
            Self::Finite { negative, scale: scale @ ..=SHORT_SCALE_MASK, weight: weight @ -64..64, digits } => {
                let fields = scale << SHORT_SCALE_SHIFT | weight as u16 & SHORT_WEIGHT_MASK;
                (SHORT | flag(negative, SHORT_NEGATIVE) | fields, None, digits)
            }
            Self::Finite { negative, scale, weight, digits } => {
                (flag(negative, LONG_NEGATIVE) | scale, Some(weight), digits)
            }
        };
        out.extend(header.to_ne_bytes());
        out.extend(weight.into_iter().flat_map(i16::to_ne_bytes));
        out.extend(digits.as_flattened());
    }
}

/// The decimal places of a quotient: enough for 16 significant digits, and no fewer than either operand shows. Each
/// operand is given by the weight and the value of its first digit.
pub(crate) fn quotient_scale(dividend: (i32, u16), divisor: (i32, u16), shown: u32) -> u32 {
    let weight = dividend.0 - divisor.0 - i32::from(dividend.1 <= divisor.1);
    (16 - 4 * weight).max(shown as i32).min(1000) as u32
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn words(units: i128, scale: u8) -> Vec<u16> {
        let mut payload = Vec::new();
        write_payload(units, scale, &mut payload);
        bytemuck::pod_collect_to_vec(&payload)
    }

    #[test]
    fn writes_the_words_that_postgresql_stores() {
        assert_eq!(words(0, 2), [0x8100]);
        assert_eq!(words(1_234_550, 2), [0x8101, 1, 2345, 5000]);
        assert_eq!(words(-5, 5), [0xA2FE, 5000]);
        assert_eq!(words(100_000_000, 0), [0x8002, 1]);
    }

    #[test]
    fn declines_what_is_not_a_scaled_integer() {
        for words in [&[0xC000u16][..], &[0xD000], &[0x800F, 1], &[0x9476, 1], &[0x807F, 1], &[]] {
            assert_eq!(to_decimal(bytemuck::cast_slice(words)), None);
        }
    }

    proptest! {
        #[test]
        fn short_payloads_are_the_same(units: i64, shift in 8..64u32, zeros in 0..9u8, scale in 0..=MAX_SCALE) {
            let units = upscale((units >> shift).into(), zeros).unwrap();
            match short_payload(units, scale) {
                Some((header, digits, len)) => {
                    let short = [&[header], &bytemuck::cast::<u64, [u16; 4]>(digits)[..len / 2 - 1]].concat();
                    prop_assert_eq!(short, words(units, scale));
                }
                None => prop_assert!(units.abs() >= POWERS_OF_TEN[13]),
            }
        }

        #[test]
        fn round_trips(units in -i128::MAX.., shift in 0..127u32, zeros in 0..9u8, scale in 0..=MAX_SCALE) {
            let units = upscale(units >> shift, zeros).unwrap_or(units);
            prop_assert_eq!(to_decimal(bytemuck::cast_slice(&words(units, scale))), Some((units, scale)));
        }
    }
}
