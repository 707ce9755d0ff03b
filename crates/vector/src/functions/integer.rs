//! Arithmetic on `smallint`, `integer` and `bigint`.

use super::entry::{Entry, Site, partial, total};
use super::operand::{Operand, checked, each_int, ints, map, try_map, try_zip};
use super::{Kernel, Output};

pub const ENTRIES: &[Entry] = &[
    partial("int{2|4|8|24|42|28|82|48|84}pl", |site| binary(site, add).monotone()),
    partial("int{2|4|8|24|42|28|82|48|84}mi", |site| {
        binary(site, subtract).monotone_where(|arguments| each_int(&arguments[0]).is_some())
    }),
    partial("int{2|4|8|24|42|28|82|48|84}mul", |site| binary(site, multiply)),
    partial("int{2|4|8|24|42|28|82|48|84}div", |site| {
        binary(site, |left, right| try_zip(left, right, |a, b| checked(a.checked_div(b))))
    })
    .costing(3),
    partial("int{2|4|8}mod; mod(int{2|4|8}, int{2|4|8})", |site| {
        binary(site, |left, right| try_zip(left, right, |a, b| checked(a.checked_rem(b))))
    })
    .costing(3),
    partial("int{2|4|8}um", |site| unary(site, i64::overflowing_neg)),
    partial("int{2|4|8}abs; abs(int{2|4|8})", |site| unary(site, i64::overflowing_abs)),
    total("int{2|4|8}and", |_| bitwise(|a, b| a & b)),
    total("int{2|4|8}or", |_| bitwise(|a, b| a | b)),
    total("int{2|4|8}xor", |_| bitwise(|a, b| a ^ b)),
    total("int4({int2|bool}); int8(int{2|4})", |_| Kernel::identity()).costing(0),
    partial("int2(int{4|8}); int4(int8)", |site| unary(site, |value| (value, false)).monotone()),
    total("bool(int4)", |_| Kernel::new(|arguments| Some(map(each_int(&arguments[0])?, |value| value != 0).into()))),
];

type Binary = fn(Operand<i64>, Operand<i64>) -> Option<Vec<i64>>;

fn binary(site: &Site, operation: Binary) -> Kernel {
    let bits = site.result.bits();
    Kernel::new(move |arguments| narrowed(operation(ints(&arguments[0])?, ints(&arguments[1])?)?, bits))
}

fn unary(site: &Site, operation: impl Fn(i64) -> (i64, bool) + Copy + 'static) -> Kernel {
    let bits = site.result.bits();
    Kernel::new(move |arguments| narrowed(try_map(each_int(&arguments[0])?, operation)?, bits))
}

fn bitwise(operation: impl Fn(i64, i64) -> i64 + Copy + 'static) -> Kernel {
    Kernel::new(move |arguments| {
        try_zip(ints(&arguments[0])?, ints(&arguments[1])?, |a, b| (operation(a, b), false)).map(Output::from)
    })
}

pub fn narrowed(values: Vec<i64>, bits: u32) -> Option<Output> {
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
