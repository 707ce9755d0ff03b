//! Arithmetic on `smallint`, `integer` and `bigint`.

use super::operand::{Operand, checked, each_int, ints, map, try_map, try_zip};
use super::{Function, Output, identity};
use crate::{BytesBuilder, Data};

pub fn find(name: &str) -> Option<Function> {
    Some(match name {
        "i2toi4" | "int28" | "int48" | "bool_int4" => identity(),
        "i4toi2" | "int82" => unary(16, |value| (value, false)).monotone(),
        "int84" => unary(32, |value| (value, false)).monotone(),
        "int4_bool" => Function::total(|arguments| Some(map(each_int(&arguments[0])?, |value| value != 0).into())),
        "int2out" | "int4out" | "int8out" => {
            Function::total(|arguments| Some(to_text(each_int(&arguments[0])?))).costing(10)
        }
        _ => {
            let widths = name.strip_prefix("int")?;
            let operation = widths.trim_start_matches(['2', '4', '8']);
            let widest = widths[..widths.len() - operation.len()].bytes().max()?;
            arithmetic(operation, 8 * u32::from(widest - b'0'))?
        }
    })
}

fn arithmetic(operation: &str, bits: u32) -> Option<Function> {
    Some(match operation {
        "pl" => binary(bits, add).monotone(),
        "mi" => binary(bits, subtract).monotone_where(|arguments| each_int(&arguments[0]).is_some()),
        "mul" => binary(bits, multiply),
        "div" => binary(bits, |left, right| try_zip(left, right, |a, b| checked(a.checked_div(b)))).costing(3),
        "mod" => binary(bits, |left, right| try_zip(left, right, |a, b| checked(a.checked_rem(b)))).costing(3),
        "um" => unary(bits, i64::overflowing_neg),
        "abs" => unary(bits, i64::overflowing_abs),
        "and" => bitwise(|a, b| a & b),
        "or" => bitwise(|a, b| a | b),
        "xor" => bitwise(|a, b| a ^ b),
        _ => return None,
    })
}

type Binary = fn(Operand<i64>, Operand<i64>) -> Option<Vec<i64>>;

fn binary(bits: u32, operation: Binary) -> Function {
    Function::partial(move |arguments| narrowed(operation(ints(&arguments[0])?, ints(&arguments[1])?)?, bits))
}

fn unary(bits: u32, operation: impl Fn(i64) -> (i64, bool) + Copy + 'static) -> Function {
    Function::partial(move |arguments| narrowed(try_map(each_int(&arguments[0])?, operation)?, bits))
}

fn bitwise(operation: impl Fn(i64, i64) -> i64 + Copy + 'static) -> Function {
    Function::total(move |arguments| {
        try_zip(ints(&arguments[0])?, ints(&arguments[1])?, |a, b| (operation(a, b), false)).map(Output::from)
    })
}

fn narrowed(values: Vec<i64>, bits: u32) -> Option<Output> {
    (bits == 64 || all_fit(&values, bits)).then(|| values.into())
}

crate::kernel! {
    /// Whether each value is a signed integer of fewer than 64 bits.
    pub fn all_fit(values: &[i64], bits: u32) -> bool {
        let mut excess = 0;
        for &value in values {
            excess |= value.wrapping_add(1 << (bits - 1)) as u64;
        }
        excess >> bits == 0
    }
}

pub fn add(left: Operand<i64>, right: Operand<i64>) -> Option<Vec<i64>> {
    try_zip(left, right, |a, b| {
        let sum = a.wrapping_add(b);
        (sum, (a ^ sum) & (b ^ sum) < 0)
    })
}

pub fn subtract(left: Operand<i64>, right: Operand<i64>) -> Option<Vec<i64>> {
    try_zip(left, right, |a, b| {
        let difference = a.wrapping_sub(b);
        (difference, (a ^ b) & (a ^ difference) < 0)
    })
}

pub fn multiply(left: Operand<i64>, right: Operand<i64>) -> Option<Vec<i64>> {
    let is_short = |operand| match operand {
        Operand::Each(values) => all_fit(values, 32),
        Operand::All(value) => i32::try_from(value).is_ok(),
    };
    // Vector instructions multiply only 32-bit factors.
    if is_short(left) && is_short(right) {
        return try_zip(left, right, |a, b| (i64::from(a as i32) * i64::from(b as i32), false));
    }
    try_zip(left, right, i64::overflowing_mul)
}

fn to_text(values: &[i64]) -> Output {
    let mut texts = BytesBuilder::with_capacity(values.len(), values.len() * 8);
    let mut digits = itoa::Buffer::new();
    values.iter().for_each(|&value| texts.push(digits.format(value).as_bytes()));
    Output::Values(Data::Bytes(texts.finish()))
}
