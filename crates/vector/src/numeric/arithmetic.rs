//! Arithmetic on single values, each `(units, scale)`, with PostgreSQL's results.

use std::cmp::Ordering;

use super::{MAX_SCALE, POWERS_OF_TEN};

/// `checked_mul`, without its cost where both factors fit 64 bits.
#[inline]
pub fn multiply(left: i128, right: i128) -> Option<i128> {
    match (i64::try_from(left), i64::try_from(right)) {
        (Ok(left), Ok(right)) => Some(i128::from(left) * i128::from(right)),
        _ => left.checked_mul(right),
    }
}

/// The same value with `more` decimal places, if it fits.
#[inline]
pub fn upscale(units: i128, more: u8) -> Option<i128> {
    multiply(units, *POWERS_OF_TEN.get(usize::from(more))?)
}

/// The units at another scale, if they fit and nothing is rounded.
pub fn exactly_at((units, scale): (i128, u8), target: u8) -> Option<i128> {
    let Some(fewer) = scale.checked_sub(target) else { return upscale(units, target - scale) };
    let divisor = *POWERS_OF_TEN.get(usize::from(fewer))?;
    (units % divisor == 0).then(|| units / divisor)
}

#[inline]
pub fn compare(left: (i128, u8), right: (i128, u8)) -> Ordering {
    if left.1 > right.1 {
        return compare(right, left).reverse();
    }
    // What overflows at the other's scale is further from zero than the other.
    upscale(left.0, right.1 - left.1).map_or(left.0.cmp(&0), |units| units.cmp(&right.0))
}

#[derive(Clone, Copy)]
pub enum Rounding {
    /// A half goes away from zero.
    Nearest,
    TowardZero,
    Up,
    Down,
}

impl Rounding {
    #[inline]
    pub fn divide(self, dividend: i128, divisor: i128) -> Option<i128> {
        let (magnitude, step) = (dividend.unsigned_abs(), Some(divisor.unsigned_abs()).filter(|&step| step != 0)?);
        let quotient = quotient(magnitude, step);
        let remainder = magnitude - quotient * step;
        let is_negative = (dividend < 0) != (divisor < 0);
        let goes_out = match self {
            Self::Nearest => remainder >= step - remainder,
            Self::TowardZero => false,
            Self::Up => remainder != 0 && !is_negative,
            Self::Down => remainder != 0 && is_negative,
        };
        let rounded = i128::try_from(quotient + u128::from(goes_out)).ok()?;
        Some(if is_negative { -rounded } else { rounded })
    }
}

/// By a 64-bit division where that is enough.
#[inline(always)]
fn quotient(dividend: u128, divisor: u128) -> u128 {
    if (dividend | divisor) >> 64 == 0 { (dividend as u64 / divisor as u64).into() } else { dividend / divisor }
}

/// With sixteen significant digits, by PostgreSQL's estimate, and no fewer places than `least`.
pub(crate) fn square_root(value: (i128, u8), least: u8) -> Option<(i128, u8)> {
    let scale =
        u8::try_from((15 - 2 * leading_digit(value).0).max(least.into())).ok().filter(|&scale| scale <= MAX_SCALE)?;
    Some((root_to_scale(value, scale)?, scale))
}

/// The square root, rounded to `scale` places.
pub(crate) fn root_to_scale(value: (i128, u8), scale: u8) -> Option<i128> {
    let square = u128::try_from(exactly_at(value, 2 * scale)?).ok()?;
    let root = square.isqrt();
    Some((root + u128::from(square - root * root > root)) as i128)
}

/// `None` for a divisor of zero, and for a quotient that does not fit.
pub fn divide(dividend: (i128, u8), divisor: (i128, u8)) -> Option<(i128, u8)> {
    let scale = scale_of_quotient(dividend, divisor, dividend.1.max(divisor.1))?;
    Some((divide_to_scale(dividend, divisor, scale)?, scale))
}

/// The weight and the value of the first digit in base 10,000.
#[inline]
fn leading_digit((units, scale): (i128, u8)) -> (i32, u16) {
    let log =
        u64::try_from(units.unsigned_abs()).map_or_else(|_| units.unsigned_abs().checked_ilog10(), u64::checked_ilog10);
    let Some(log) = log else { return (0, 0) };
    let weight = (log as i32 - i32::from(scale)) >> 2;
    let later_places = 4 * weight + i32::from(scale);
    let (magnitude, power) = (units.unsigned_abs(), POWERS_OF_TEN[later_places.unsigned_abs() as usize] as u128);
    (weight, if later_places < 0 { magnitude * power } else { quotient(magnitude, power) } as u16)
}

#[inline]
pub(crate) fn scale_of_quotient(dividend: (i128, u8), divisor: (i128, u8), least: u8) -> Option<u8> {
    let scale = super::quotient_scale(leading_digit(dividend), leading_digit(divisor), least.into());
    u8::try_from(scale).ok().filter(|&scale| scale <= MAX_SCALE)
}

/// [`scale_of_quotient`] for many dividends of one scale. It changes only at a few magnitudes.
pub(crate) fn scales_of_quotients(dividends: &[i64], scale: u8, divisor: (i128, u8)) -> Option<Vec<u8>> {
    let at = |units: u64| scale_of_quotient((units.into(), scale), divisor, scale.max(divisor.1));
    let largest = dividends.iter().fold(0, |bits, units| bits | units.unsigned_abs());
    // A step is where the leading digit first exceeds the divisor's.
    let step_digit = i128::from(leading_digit(divisor).1) + 1;
    let first_step = (step_digit * POWERS_OF_TEN[usize::from(scale % 4)] + 9999) / 10_000;
    let later_steps = (scale % 4..20).step_by(4).map(|zeros| step_digit * POWERS_OF_TEN[usize::from(zeros)]);
    let mut scales = vec![at(0)?; dividends.len()];
    for step in [1, first_step].into_iter().chain(later_steps).take_while(|&step| step <= largest.into()) {
        set_from(&mut scales, dividends, step as u64, at(step as u64)?);
    }
    Some(scales)
}

/// [`scale_of_quotient`] for many pairs, unless some units are large.
pub(crate) fn scales_of_pairs(dividends: (&[i64], u8), divisors: (&[i64], u8)) -> Option<Vec<u8>> {
    let least = i32::from(dividends.1.max(divisors.1));
    let (dividends, divisors) = (leading_places(dividends.0, dividends.1)?, leading_places(divisors.0, divisors.1)?);
    // The weights' difference, less one unless the dividend's first digit is the greater.
    let scale =
        |(dividend, divisor): (&i32, &i32)| (16 - 4 * ((dividend - divisor - 1) >> DIGIT_BITS)).max(least) as u8;
    let scales: Vec<_> = dividends.iter().zip(&divisors).map(scale).collect();
    (scales.iter().fold(0, |most, &scale| most.max(scale)) <= MAX_SCALE).then_some(scales)
}

const DIGIT_BITS: u32 = 14;

crate::kernel! {
    /// Each [`leading_digit`], with its weight in the bits above it. Floats find them exactly for units of up to 40 bits.
    fn leading_places(values: &[i64], scale: u8) -> Option<Vec<i32>> {
        const BASE: f64 = 10_000.0;
        (values.iter().fold(0, |bits, units| bits | units.unsigned_abs()) < 1 << 40).then_some(())?;
        let padding = POWERS_OF_TEN[usize::from(scale.next_multiple_of(4) - scale)] as f64;
        let least_weight = -i32::from(scale.div_ceil(4));
        let mut places = vec![0; values.len()];
        for (place, &units) in places.iter_mut().zip(values) {
            let magnitude = (units as f64).abs() * padding;
            let (mut power, mut weight) = (1.0, least_weight);
            for step in [BASE, BASE * BASE, BASE * BASE * BASE] {
                power = if magnitude >= step { step } else { power };
                weight += i32::from(magnitude >= step);
            }
            *place = if units == 0 { 0 } else { (weight << DIGIT_BITS) + (magnitude / power) as i32 };
        }
        Some(places)
    }

    fn set_from(scales: &mut [u8], values: &[i64], least: u64, scale: u8) {
        for (own, value) in scales.iter_mut().zip(values) {
            *own = if value.unsigned_abs() >= least { scale } else { *own };
        }
    }
}

#[inline]
pub(crate) fn divide_to_scale(dividend: (i128, u8), divisor: (i128, u8), scale: u8) -> Option<i128> {
    match (scale + divisor.1).checked_sub(dividend.1) {
        Some(more) => match upscale(dividend.0, more) {
            Some(dividend) => Rounding::Nearest.divide(dividend, divisor.0),
            None => divide_in_steps(dividend.0, divisor.0, more),
        },
        None => Rounding::Nearest.divide(dividend.0, upscale(divisor.0, dividend.1 - scale - divisor.1)?),
    }
}

/// `dividend * 10^more / divisor`, rounded to the nearest, where only the product is too large.
fn divide_in_steps(dividend: i128, divisor: i128, mut more: u8) -> Option<i128> {
    // A remainder times ten to this power fits.
    let most = (MAX_SCALE - 1).checked_sub(divisor.checked_abs()?.checked_ilog10()? as u8).filter(|&most| most > 0)?;
    let (mut whole, mut rest) = (0i128, dividend);
    while more > 0 {
        let (step, part) = (more.min(most), rest.checked_div(divisor)?);
        (whole, rest) = (upscale(whole.checked_add(part)?, step)?, upscale(rest - part * divisor, step)?);
        more -= step;
    }
    whole.checked_add(Rounding::Nearest.divide(rest, divisor)?)
}

#[cfg(test)]
mod tests {
    use num_bigint::BigInt;
    use proptest::prelude::*;

    use super::*;
    use crate::numeric::Digits;

    #[test]
    fn divides_as_postgresql_does() {
        assert_eq!(divide((1, 0), (3, 0)), Some((33_333_333_333_333_333_333, 20)));
        assert_eq!(divide((-20, 0), (3, 0)), Some((-66_666_666_666_666_667, 16)));
        assert_eq!(divide((0, 2), (7, 0)), Some((0, 20)));
        assert_eq!(divide((1, 0), (0, 0)), None);
        assert_eq!(divide((2 * 10i128.pow(21), 19), (3 * 10i128.pow(18), 16)), Some((66_666_666_666_666_666_667, 20)));
    }

    fn units_near_powers() -> impl Strategy<Value = i64> {
        (-10..=10i64, 0..12u32, -1..=1i64).prop_map(|(digit, zeros, offset)| digit * 10i64.pow(zeros) + offset)
    }

    proptest! {
        #[test]
        fn a_division_in_steps_is_exact(
            dividend in (any::<i128>(), 0..128u32).prop_map(|(units, shift)| units >> shift),
            divisor in (any::<i128>(), 0..128u32).prop_map(|(units, shift)| units >> shift),
            more in 0..60u8,
        ) {
            if let Some(quotient) = divide_in_steps(dividend, divisor, more) {
                let exact = BigInt::from(dividend) * BigInt::from(10).pow(more.into());
                let half = BigInt::from(divisor) * (dividend.signum() * divisor.signum());
                prop_assert_eq!(BigInt::from(quotient), (exact * 2 + half) / (BigInt::from(divisor) * 2));
            }
        }

        #[test]
        fn the_leading_digit_is_found_without_the_others(units in any::<i128>(), shift in 0..128u32, scale in 0..=MAX_SCALE) {
            let digits = Digits::of((units >> shift).unsigned_abs(), scale);
            let expected = (digits.weight.into(), digits.from_least[digits.count.saturating_sub(1)]);
            prop_assert_eq!(leading_digit((units >> shift, scale)), expected);
        }

        #[test]
        fn scales_of_pairs_are_as_each_alone(
            units in [units_near_powers(), units_near_powers()],
            scales in [0..12u8, 0..12u8],
        ) {
            let [dividend, divisor] = [0, 1].map(|side| (units[side].into(), scales[side]));
            let expected = scale_of_quotient(dividend, divisor, scales[0].max(scales[1])).map(|scale| vec![scale]);
            prop_assert_eq!(scales_of_pairs((&units[..1], scales[0]), (&units[1..], scales[1])), expected);
        }

        #[test]
        fn many_scales_are_as_each_alone(
            dividends in prop::collection::vec((any::<i64>(), 0..64u32).prop_map(|(units, shift)| units >> shift), 1..40),
            scale in 0..7u8,
            divisor in (prop_oneof![1..20i128, 9990..10_010i128, 1..1_000_000i128], 0..5u8),
        ) {
            let alone = |&units: &i64| scale_of_quotient((units.into(), scale), divisor, scale.max(divisor.1));
            let expected: Option<Vec<_>> = dividends.iter().map(alone).collect();
            prop_assert_eq!(scales_of_quotients(&dividends, scale, divisor), expected);
        }
    }
}
