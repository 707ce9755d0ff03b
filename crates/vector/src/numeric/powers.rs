//! `ln`, `log`, `exp` and `power` of single values, each `(units, scale)`, with PostgreSQL's results.
//!
//! PostgreSQL gives sixteen significant digits by a rough estimate of the result's size, and no fewer places than its
//! arguments have. Each function here gives `None` where that estimate or the last digit could go either way.

use std::f64::consts::{LN_10, LOG10_E};

use super::fixed::Fixed;
use super::{MAX_SCALE, POWERS_OF_TEN, upscale};

type Value = (i128, u8);

pub fn approximately((units, scale): Value) -> f64 {
    units as f64 / POWERS_OF_TEN[usize::from(scale)] as f64
}

/// The places of a result whose first digit is that of `10^weight`.
fn places(weight: i32, least: u8) -> Option<u8> {
    u8::try_from((16 - weight).max(least.into())).ok().filter(|&scale| scale <= MAX_SCALE)
}

/// The whole part of an estimate.
fn whole_part(estimate: f64) -> Option<i32> {
    const ERROR: f64 = 2e-3;
    let [low, high] = [estimate - ERROR, estimate + ERROR].map(|end| end as i32);
    (low == high).then_some(low)
}

/// The weight that PostgreSQL expects of a value's logarithm.
fn weight_of_ln((units, scale): Value, ln: Fixed) -> Option<i32> {
    let one = POWERS_OF_TEN[usize::from(scale)];
    match (units - one).abs() {
        0 => Some(0),
        distance if distance <= one / 10 => Some(distance.ilog10() as i32 - i32::from(scale)),
        _ => whole_part(ln.to_float().abs().log10()),
    }
}

/// Of a positive value.
pub fn ln(value: Value) -> Option<Value> {
    let ln = Fixed::ln(value);
    let scale = places(weight_of_ln(value, ln)?, value.1)?;
    Some((ln.units(scale)?, scale))
}

/// Of positive values.
pub fn log(base: Value, value: Value) -> Option<Value> {
    let (of_base, of_value) = (Some(Fixed::ln(base)).filter(|ln| ln.to_float().abs() > 0.1)?, Fixed::ln(value));
    let scale = places(weight_of_ln(value, of_value)? - weight_of_ln(base, of_base)?, base.1.max(value.1))?;
    Some(((of_value * of_base.reciprocal()).units(scale)?, scale))
}

pub fn exp(value: Value) -> Option<Value> {
    let scale = places(whole_part(approximately(value) * LOG10_E)?, value.1)?;
    Some((Fixed::of_decimal(value)?.exp_units(scale)?, scale))
}

pub fn as_integer((units, scale): Value) -> Option<i128> {
    super::exactly_at((units, scale), 0)
}

/// The base is not zero, nor negative unless the exponent is an integer. `major` is PostgreSQL's version.
pub fn power(base: Value, exponent: Value, major: u32) -> Option<Value> {
    let (fixed_exponent, integer) = (Fixed::of_decimal(exponent)?, as_integer(exponent));
    let weight = Some(approximately(base).abs().log10() * approximately(exponent))
        .filter(|weight| weight.abs() * LN_10 < 200.0)?;
    let scale = match integer {
        Some(_) if major < 16 => places(0, base.1)?,
        _ => places(whole_part(weight)?, base.1.max(exponent.1))?,
    };
    let exact = || {
        let times = u8::try_from(integer?).ok()?;
        upscale(base.0.checked_pow(times.into())?, scale.checked_sub(base.1.checked_mul(times)?)?)
    };
    let rounded = || {
        let magnitude = (Fixed::ln((base.0.checked_abs()?, base.1)) * fixed_exponent).exp_units(scale)?;
        Some(if base.0 < 0 && integer? % 2 != 0 { -magnitude } else { magnitude })
    };
    Some((exact().or_else(rounded)?, scale))
}
