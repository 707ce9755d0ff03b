//! Logarithms and powers to about 31 digits.

use std::ops::{Add, Mul, Sub};

use super::POWERS_OF_TEN;

const PLACES: u32 = 116;
/// The bits after the point that a result keeps until it is rounded.
const GUARD_BITS: u32 = 20;
/// With more bits, or more decimal places, the error here could reach the guard bits that decide.
const MOST_BITS: i32 = 80;
const MOST_SCALE: u8 = 24;

/// A real number below 2,048 in magnitude, with [`PLACES`] bits after the point.
#[derive(Clone, Copy)]
pub(super) struct Fixed(i128);

const ONE: Fixed = Fixed(1 << PLACES);
const LN_2: Fixed = Fixed(0xb_1721_7f7d_1cf7_9abc_9e3b_3980_3f2f);
const LN_10: Fixed = Fixed(0x24_d763_776a_aa2b_05ba_95b5_8ae0_b4c3);

const INVERSE_FACTORIALS: [Fixed; 16] = {
    let (mut terms, mut index) = ([ONE; 16], 1);
    while index < terms.len() {
        terms[index] = Fixed(terms[index - 1].0 / index as i128);
        index += 1;
    }
    terms
};

impl Add for Fixed {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl Sub for Fixed {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl Mul for Fixed {
    type Output = Self;

    #[inline]
    fn mul(self, other: Self) -> Self {
        let (low, high) = self.0.unsigned_abs().carrying_mul(other.0.unsigned_abs(), 0);
        let magnitude = (high << (u128::BITS - PLACES) | low >> PLACES) as i128;
        Self(if (self.0 < 0) == (other.0 < 0) { magnitude } else { -magnitude })
    }
}

impl Fixed {
    fn of_float(value: f64) -> Self {
        Self((value * ONE.0 as f64) as i128)
    }

    pub(super) fn to_float(self) -> f64 {
        self.0 as f64 / ONE.0 as f64
    }

    fn times(self, factor: i32) -> Self {
        Self(self.0 * i128::from(factor))
    }

    /// For a value below 1,000 in magnitude.
    pub(super) fn of_decimal((units, scale): (i128, u8)) -> Option<Self> {
        let divisor = POWERS_OF_TEN[usize::from(scale)] as u128;
        let mut quotient = Some(units.unsigned_abs() / divisor).filter(|&whole| whole < 1000)?;
        let (mut rest, mut missing) = (units.unsigned_abs() - quotient * divisor, PLACES);
        while missing > 0 {
            let bits = missing.min(divisor.leading_zeros());
            let digit = (rest << bits) / divisor;
            (quotient, rest, missing) = (quotient << bits | digit, (rest << bits) - digit * divisor, missing - bits);
        }
        Some(Self(quotient as i128 * units.signum()))
    }

    /// The exponential of a value below 0.7 in magnitude.
    fn small_exp(self) -> Self {
        const HALVINGS: u32 = 4;
        let small = Self(self.0 >> HALVINGS);
        let series = INVERSE_FACTORIALS.iter().rev().fold(Self(0), |sum, &term| sum * small + term);
        (0..HALVINGS).fold(series, |power, _| power * power)
    }

    /// Of a positive value. One step of Newton's method doubles the digits of the float.
    pub(super) fn ln((units, scale): (i128, u8)) -> Self {
        let bits = units.ilog2();
        let mantissa = Self(((units as u128) << (u128::BITS - 1 - bits) >> (u128::BITS - 1 - PLACES)) as i128);
        let guess = Self::of_float(mantissa.to_float().ln());
        guess + (mantissa * Self(-guess.0).small_exp() - ONE) + LN_2.times(bits as i32) - LN_10.times(scale.into())
    }

    /// For a value of at least a tenth in magnitude.
    pub(super) fn reciprocal(self) -> Self {
        let guess = Self::of_float(self.to_float().recip());
        guess + guess * (ONE - self * guess)
    }

    /// In units of a scale. `None` where [`rounded`] says so.
    pub(super) fn units(self, scale: u8) -> Option<i128> {
        let factor = (scale <= MOST_SCALE).then(|| Self(POWERS_OF_TEN[usize::from(scale)] << GUARD_BITS))?;
        rounded((self * factor).0)
    }

    /// The same for the exponential of a value up to 1,000 in magnitude.
    pub(super) fn exp_units(self, scale: u8) -> Option<i128> {
        let scaled = self + LN_10.times(scale.into());
        let bits =
            Some((scaled.to_float() / std::f64::consts::LN_2) as i32).filter(|bits| (0..MOST_BITS).contains(bits))?;
        rounded((scaled - LN_2.times(bits)).small_exp().0 >> (PLACES - GUARD_BITS - bits as u32))
    }
}

/// Takes the guard bits off. PostgreSQL computes eight more digits than it returns and then rounds, so its result is the
/// nearest one unless the value is within a thousandth of a half, for which this gives `None`.
fn rounded(guarded: i128) -> Option<i128> {
    let half = 1 << (GUARD_BITS - 1);
    ((guarded & (2 * half - 1)).abs_diff(half) > 1 << (GUARD_BITS - 10)).then_some((guarded + half) >> GUARD_BITS)
}
