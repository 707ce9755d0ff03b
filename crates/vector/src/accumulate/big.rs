//! `numeric` values of any size, for the sums and results that do not fit 128 bits.

use std::cmp::Ordering;

use num_bigint::{BigInt, Sign};

use super::Overflow;
use crate::numeric::{self, Parts};
use crate::{Scalar, VectorBuilder};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Big {
    NegativeInfinity,
    /// `units / 10^scale`, shown with `scale` places.
    Finite {
        units: BigInt,
        scale: u32,
    },
    Infinity,
    NaN,
}

fn upscaled(units: &BigInt, more: u32) -> BigInt {
    if more == 0 { units.clone() } else { units * BigInt::from(10).pow(more) }
}

/// Rounds a half away from zero. `divisor` is positive.
fn rounded_quotient(dividend: BigInt, divisor: BigInt) -> BigInt {
    let half = if dividend.sign() == Sign::Minus { -&divisor } else { divisor.clone() };
    (dividend * 2 + half) / (divisor * 2)
}

/// From digits in base 10,000. Long numbers are halved, since taking their digits one by one is quadratic.
fn magnitude_of(digits: &[[u8; 2]]) -> BigInt {
    if digits.len() <= 256 {
        return digits.iter().fold(BigInt::ZERO, |sum, &digit| sum * 10_000 + u16::from_ne_bytes(digit));
    }
    let (high, low) = digits.split_at(digits.len() / 2);
    upscaled(&magnitude_of(high), 4 * low.len() as u32) + magnitude_of(low)
}

/// The weight of the first digit in base 10,000, and the digits down to the last that is not zero.
fn digits_of(units: &BigInt, scale: u32) -> (i32, Vec<u16>) {
    if units.sign() == Sign::NoSign {
        return (0, Vec::new());
    }
    let decimal = upscaled(units, scale.next_multiple_of(4) - scale).magnitude().to_radix_be(10);
    let digit = |places: &[u8]| places.iter().fold(0, |digit, &place| digit * 10 + u16::from(place));
    let mut digits: Vec<_> = decimal.rchunks(4).rev().map(digit).collect();
    let weight = digits.len() as i32 - 1 - scale.div_ceil(4) as i32;
    digits.truncate(digits.iter().rposition(|&digit| digit != 0).map_or(0, |last| last + 1));
    (weight, digits)
}

impl Big {
    pub(super) fn scaled(units: i128, scale: u8) -> Self {
        Self::Finite { units: units.into(), scale: scale.into() }
    }

    pub(super) fn of(value: Scalar<'_>) -> Self {
        let parts = match value {
            Scalar::Int(units) => return Self::scaled(units.into(), 0),
            Scalar::Decimal { units, scale } => return Self::scaled(units, scale),
            Scalar::Bytes(payload) => Parts::of(payload),
            Scalar::Null | Scalar::Float(_) => None,
        };
        match parts.expect("an aggregate of numbers got other values") {
            Parts::NaN => Self::NaN,
            Parts::Infinity { negative: false } => Self::Infinity,
            Parts::Infinity { negative: true } => Self::NegativeInfinity,
            Parts::Finite { negative, scale, weight, digits } => {
                let magnitude = magnitude_of(digits);
                let exponent = 4 * (i32::from(weight) + 1 - digits.len() as i32) + i32::from(scale);
                let units = match u32::try_from(exponent) {
                    Ok(zeros) => upscaled(&magnitude, zeros),
                    Err(_) => magnitude / upscaled(&1.into(), exponent.unsigned_abs()),
                };
                Self::Finite { units: if negative { -units } else { units }, scale: scale.into() }
            }
        }
    }

    pub(super) fn push_to(&self, out: &mut VectorBuilder) -> Result<(), Overflow> {
        let digits: Vec<[u8; 2]>;
        let parts = match self {
            Self::NaN => Parts::NaN,
            Self::Infinity => Parts::Infinity { negative: false },
            Self::NegativeInfinity => Parts::Infinity { negative: true },
            Self::Finite { units, scale } => {
                let (weight, words) = digits_of(units, *scale);
                digits = words.into_iter().map(u16::to_ne_bytes).collect();
                let weight = weight.try_into().map_err(|_| Overflow::Numeric)?;
                Parts::Finite { negative: units.sign() == Sign::Minus, scale: *scale as u16, weight, digits: &digits }
            }
        };
        let mut payload = Vec::new();
        parts.write(&mut payload);
        out.push(Scalar::Bytes(&payload));
        Ok(())
    }

    fn rank(&self) -> u8 {
        match self {
            Self::NegativeInfinity => 0,
            Self::Finite { .. } => 1,
            Self::Infinity => 2,
            Self::NaN => 3,
        }
    }

    /// For other processes. A sum of squares may be too large for PostgreSQL's form.
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::Finite { units, scale } => [&scale.to_le_bytes()[..], &units.to_signed_bytes_le()].concat(),
            _ => vec![self.rank()],
        }
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Self {
        match (bytes.split_first_chunk(), bytes) {
            (Some((scale, units)), _) => {
                Self::Finite { units: BigInt::from_signed_bytes_le(units), scale: u32::from_le_bytes(*scale) }
            }
            (None, [0]) => Self::NegativeInfinity,
            (None, [2]) => Self::Infinity,
            (None, _) => Self::NaN,
        }
    }

    /// With room for its entry in a map.
    pub(super) fn memory(&self) -> usize {
        2 * size_of::<Self>() + if let Self::Finite { units, .. } = self { units.bits() as usize / 8 } else { 0 }
    }

    /// The units of two finite values at the larger of their scales.
    fn aligned(&self, other: &Self) -> Option<(BigInt, BigInt, u32)> {
        let (Self::Finite { units: left, scale: own }, Self::Finite { units: right, scale: others }) = (self, other)
        else {
            return None;
        };
        let scale = *own.max(others);
        Some((upscaled(left, scale - own), upscaled(right, scale - others), scale))
    }

    pub(super) fn compare(&self, other: &Self) -> Ordering {
        self.aligned(other).map_or(self.rank().cmp(&other.rank()), |(left, right, _)| left.cmp(&right))
    }

    pub(super) fn plus(&self, other: &Self) -> Self {
        match (self.aligned(other), self, other) {
            (Some((left, right, scale)), ..) => Self::Finite { units: left + right, scale },
            (None, Self::Finite { .. }, special) | (None, special, Self::Finite { .. }) => special.clone(),
            _ if self == other => self.clone(),
            _ => Self::NaN,
        }
    }

    /// NaN unless both are finite, which is what a variance needs.
    pub(super) fn times(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Finite { units: left, scale: own }, Self::Finite { units: right, scale: others }) => {
                Self::Finite { units: left * right, scale: own + others }
            }
            _ => Self::NaN,
        }
    }

    pub(super) fn negated(&self) -> Self {
        self.times(&Self::scaled(-1, 0))
    }

    /// At the scale that PostgreSQL's division chooses. `divisor` is positive.
    pub(super) fn divided_by(&self, divisor: i128) -> Self {
        let Self::Finite { units, scale } = self else { return self.clone() };
        let divisor = BigInt::from(divisor);
        let leading = |(weight, digits): (i32, Vec<u16>)| (weight, digits.first().copied().unwrap_or(0));
        let places =
            numeric::quotient_scale(leading(digits_of(units, *scale)), leading(digits_of(&divisor, 0)), *scale);
        let dividend = upscaled(units, places.saturating_sub(*scale));
        Self::Finite {
            units: rounded_quotient(dividend, upscaled(&divisor, scale.saturating_sub(places))),
            scale: places,
        }
    }

    /// Rounded to the same scale. The value is not negative.
    pub(super) fn square_root(&self) -> Self {
        let Self::Finite { units, scale } = self else { return self.clone() };
        Self::Finite { units: rounded_quotient(upscaled(units, scale + 2).sqrt(), 10.into()), scale: *scale }
    }
}
