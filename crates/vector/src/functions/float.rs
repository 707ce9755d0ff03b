//! Arithmetic on `real` and `double precision`, and casts to and from them.

use super::operand::{each_float, each_int, floats, map, try_map, try_zip};
use super::{Function, Output, identity};

const RADIANS_PER_DEGREE: f64 = std::f64::consts::PI / 180.0;

pub fn find(name: &str) -> Option<Function> {
    Some(match name {
        "float8pl" | "float48pl" | "float84pl" => binary(|a, b| sum(a, b, a + b)),
        "float8mi" | "float48mi" | "float84mi" => binary(|a, b| sum(a, b, a - b)),
        "float8mul" | "float48mul" | "float84mul" => binary(|a, b| product(a, b, a * b)),
        "float8div" | "float48div" | "float84div" => binary(|a, b| quotient(a, b, a / b)),
        "float4pl" => binary(|a, b| sum(a, b, (a as f32 + b as f32).into())),
        "float4mi" => binary(|a, b| sum(a, b, (a as f32 - b as f32).into())),
        "float4mul" => binary(|a, b| product(a, b, (a as f32 * b as f32).into())),
        "float4div" => binary(|a, b| quotient(a, b, (a as f32 / b as f32).into())),
        "float4um" | "float8um" => total(|value| -value),
        "float4abs" | "float8abs" => total(f64::abs),
        "dround" => total(f64::round_ties_even).monotone(),
        "dceil" => total(f64::ceil).monotone(),
        "dfloor" => total(f64::floor).monotone(),
        "dtrunc" => total(f64::trunc).monotone(),
        "dsqrt" => partial(|value| (value.sqrt(), value < 0.0)),
        "dlog1" => partial(|value| (value.ln(), value <= 0.0)).costing(5),
        "dlog10" => partial(|value| (value.log10(), value <= 0.0)).costing(5),
        "dexp" => partial(|value| unless_extreme(value.exp(), false)).costing(5),
        "dpow" => binary(power).costing(10),
        "dsin" => trigonometric(f64::sin),
        "dcos" => trigonometric(f64::cos),
        "dtan" => trigonometric(f64::tan),
        "dasin" => trigonometric(f64::asin),
        "dacos" => trigonometric(f64::acos),
        "datan" => trigonometric(f64::atan),
        "radians" => partial(|value| product(value, RADIANS_PER_DEGREE, value * RADIANS_PER_DEGREE)),
        "degrees" => partial(|value| quotient(value, RADIANS_PER_DEGREE, value / RADIANS_PER_DEGREE)),
        "ftod" => identity(),
        "dtof" => partial(|value| product(value, 1.0, (value as f32).into())).monotone(),
        "i2tod" | "i4tod" => from_integer(|value| f64::from(value as i32)),
        "i8tod" => from_integer(|value| value as f64),
        "i2tof" | "i4tof" | "i8tof" => from_integer(|value| (value as f32).into()),
        "dtoi2" | "ftoi2" => to_integer(16),
        "dtoi4" | "ftoi4" => to_integer(32),
        "dtoi8" | "ftoi8" => to_integer(64),
        _ => return None,
    })
}

/// Declines an overflow.
#[inline(always)]
fn sum(left: f64, right: f64, result: f64) -> (f64, bool) {
    (result, result.is_infinite() & left.is_finite() & right.is_finite())
}

/// Declines an overflow or an underflow.
#[inline(always)]
fn product(left: f64, right: f64, result: f64) -> (f64, bool) {
    (result, sum(left, right, result).1 | (result == 0.0) & (left != 0.0) & (right != 0.0))
}

#[inline(always)]
fn quotient(left: f64, right: f64, result: f64) -> (f64, bool) {
    (result, product(left, right, result).1 | (right == 0.0))
}

/// Declines a result of the C library's that is not finite, or may have underflowed.
#[inline(always)]
fn unless_extreme(result: f64, may_be_zero: bool) -> (f64, bool) {
    (result, !(result.is_normal() | may_be_zero & (result == 0.0)))
}

fn power(base: f64, exponent: f64) -> (f64, bool) {
    let (result, is_extreme) = unless_extreme(base.powf(exponent), base == 0.0);
    (result, is_extreme | !base.is_finite() | !exponent.is_finite())
}

fn trigonometric(operation: fn(f64) -> f64) -> Function {
    partial(move |value| unless_extreme(operation(value), true)).costing(10)
}

fn binary(operation: impl Fn(f64, f64) -> (f64, bool) + Copy + 'static) -> Function {
    Function::partial(move |arguments| {
        try_zip(floats(&arguments[0])?, floats(&arguments[1])?, operation).map(Output::from)
    })
}

fn total(operation: impl Fn(f64) -> f64 + Copy + 'static) -> Function {
    Function::total(move |arguments| Some(map(each_float(&arguments[0])?, operation).into()))
}

fn partial(operation: impl Fn(f64) -> (f64, bool) + Copy + 'static) -> Function {
    Function::partial(move |arguments| try_map(each_float(&arguments[0])?, operation).map(Output::from))
}

fn from_integer(convert: impl Fn(i64) -> f64 + Copy + 'static) -> Function {
    Function::total(move |arguments| Some(map(each_int(&arguments[0])?, convert).into())).monotone()
}

fn to_integer(bits: i32) -> Function {
    let limit = 2f64.powi(bits - 1);
    let convert = move |value: f64| {
        let rounded = value.round_ties_even();
        (rounded as i64, !(-limit..limit).contains(&rounded))
    };
    Function::partial(move |arguments| try_map(each_float(&arguments[0])?, convert).map(Output::from)).monotone()
}
