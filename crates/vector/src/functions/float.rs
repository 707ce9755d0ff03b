//! Arithmetic on `real` and `double precision`, and casts to and from them.

use super::entry::{Entry, partial, total};
use super::operand::{each_float, each_int, floats, map, try_map, try_zip};
use super::{Kernel, Output};

const RADIANS_PER_DEGREE: f64 = std::f64::consts::PI / 180.0;

pub const ENTRIES: &[Entry] = &[
    partial("float{8|48|84}pl", |_| binary(|a, b| sum(a, b, a + b))),
    partial("float{8|48|84}mi", |_| binary(|a, b| sum(a, b, a - b))),
    partial("float{8|48|84}mul", |_| binary(|a, b| product(a, b, a * b))),
    partial("float{8|48|84}div", |_| binary(|a, b| quotient(a, b, a / b))),
    partial("float4pl", |_| binary(|a, b| sum(a, b, (a as f32 + b as f32).into()))),
    partial("float4mi", |_| binary(|a, b| sum(a, b, (a as f32 - b as f32).into()))),
    partial("float4mul", |_| binary(|a, b| product(a, b, (a as f32 * b as f32).into()))),
    partial("float4div", |_| binary(|a, b| quotient(a, b, (a as f32 / b as f32).into()))),
    total("float{4|8}um", |_| mapping(|value| -value)),
    total("float{4|8}abs; abs(float{4|8})", |_| mapping(f64::abs)),
    total("{round|dround}(float8)", |_| mapping(f64::round_ties_even).monotone()),
    total("{ceil|ceiling}(float8)", |_| mapping(f64::ceil).monotone()),
    total("floor(float8)", |_| mapping(f64::floor).monotone()),
    total("{trunc|dtrunc}(float8)", |_| mapping(f64::trunc).monotone()),
    partial("{sqrt|dsqrt}(float8)", |_| unary(|value| (value.sqrt(), value < 0.0))),
    partial("{ln|dlog1}(float8)", |_| unary(|value| (value.ln(), value <= 0.0))).costing(5),
    partial("{log|log10|dlog10}(float8)", |_| unary(|value| (value.log10(), value <= 0.0))).costing(5),
    partial("{exp|dexp}(float8)", |_| unary(|value| unless_extreme(value.exp(), false))).costing(5),
    partial("{pow|power|dpow}(float8, float8)", |_| binary(power)).costing(10),
    partial("sin", |_| trigonometric(f64::sin)).costing(10),
    partial("cos", |_| trigonometric(f64::cos)).costing(10),
    partial("tan", |_| trigonometric(f64::tan)).costing(10),
    partial("asin", |_| trigonometric(f64::asin)).costing(10),
    partial("acos", |_| trigonometric(f64::acos)).costing(10),
    partial("atan", |_| trigonometric(f64::atan)).costing(10),
    partial("radians", |_| unary(|value| product(value, RADIANS_PER_DEGREE, value * RADIANS_PER_DEGREE))),
    partial("degrees", |_| unary(|value| quotient(value, RADIANS_PER_DEGREE, value / RADIANS_PER_DEGREE))),
    total("float8(float4)", |_| Kernel::identity()).costing(0),
    partial("float4(float8)", |_| unary(|value| product(value, 1.0, (value as f32).into())).monotone()),
    total("float8(int{2|4})", |_| from_integer(|value| f64::from(value as i32))),
    total("float8(int8)", |_| from_integer(|value| value as f64)),
    total("float4(int{2|4|8})", |_| from_integer(|value| (value as f32).into())),
    partial("int{2|4|8}(float{4|8})", |site| to_integer(site.result.bits())),
];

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

fn trigonometric(operation: fn(f64) -> f64) -> Kernel {
    unary(move |value| unless_extreme(operation(value), true))
}

fn binary(operation: impl Fn(f64, f64) -> (f64, bool) + Copy + 'static) -> Kernel {
    Kernel::new(move |arguments| try_zip(floats(&arguments[0])?, floats(&arguments[1])?, operation).map(Output::from))
}

fn mapping(operation: impl Fn(f64) -> f64 + Copy + 'static) -> Kernel {
    Kernel::new(move |arguments| Some(map(each_float(&arguments[0])?, operation).into()))
}

fn unary(operation: impl Fn(f64) -> (f64, bool) + Copy + 'static) -> Kernel {
    Kernel::new(move |arguments| try_map(each_float(&arguments[0])?, operation).map(Output::from))
}

fn from_integer(convert: impl Fn(i64) -> f64 + Copy + 'static) -> Kernel {
    Kernel::new(move |arguments| Some(map(each_int(&arguments[0])?, convert).into())).monotone()
}

fn to_integer(bits: u32) -> Kernel {
    let limit = 2f64.powi(bits as i32 - 1);
    let convert = move |value: f64| {
        let rounded = value.round_ties_even();
        (rounded as i64, !(-limit..limit).contains(&rounded))
    };
    Kernel::new(move |arguments| try_map(each_float(&arguments[0])?, convert).map(Output::from)).monotone()
}
