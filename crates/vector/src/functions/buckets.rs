//! `width_bucket`, with bounds and a count that are the same in every row.

use super::decimal::Decimals;
use super::entry::{Entry, Site, partial};
use super::operand::{Operand, checked, each_float, fixed_int, floats, try_map};
use super::{Kernel, Output};
use crate::Vector;

pub const ENTRIES: &[Entry] = &[
    partial("width_bucket(float8, float8, float8, int4)", of_floats).fixing(BOUNDS).costing(3),
    partial("width_bucket(numeric, numeric, numeric, int4)", |_| Kernel::new(of_decimals)).fixing(BOUNDS).costing(4),
];

const BOUNDS: &[(usize, &str)] = &[(1, "0|100|-3|1"), (2, "10|-0.5|300|1"), (3, "10|7|1000|0|2147483647")];

/// Below this, a quotient of `numeric` values has at least twelve places.
const MOST_BUCKETS: i64 = 100_000_000;

fn count(arguments: &[Vector]) -> Option<i64> {
    fixed_int(&arguments[3]).filter(|count| (1..MOST_BUCKETS).contains(count))
}

fn of_floats(site: &Site) -> Kernel {
    Kernel::with_exceptions(site, |arguments, exceptions| {
        let (Operand::All(from), Operand::All(to)) = (floats(&arguments[1])?, floats(&arguments[2])?) else {
            return None;
        };
        let (width, sign, count) = ((to - from).abs(), (to - from).signum(), count(arguments)? as f64);
        (width.is_normal() && (width * count).is_finite()).then_some(())?;
        const UNSURE: i32 = -1;
        let bucket = move |value: f64| {
            // Majors multiply and divide in different orders, and so may round a value at an edge to either side.
            let distance = sign * (value - from);
            let (early, late) = ((count * distance / width + 1.0).floor(), (count * (distance / width)).floor() + 1.0);
            let inside = if early == late && late <= count { late } else { UNSURE.into() };
            let outside = if sign * value < sign * from { 0.0 } else { count + 1.0 };
            let is_inside = (sign * value >= sign * from) & (sign * value < sign * to);
            (i64::from(if is_inside { inside } else { outside } as i32), value.is_nan())
        };
        let buckets = try_map(each_float(&arguments[0])?, bucket)?;
        exceptions.extend((0..).zip(&buckets).filter(|&(_, &bucket)| bucket == UNSURE.into()).map(|(row, _)| row));
        Some(buckets.into())
    })
}

fn of_decimals(arguments: &[Vector]) -> Option<Output> {
    let [values, from, to] = [Decimals::of(&arguments[0])?, Decimals::of(&arguments[1])?, Decimals::of(&arguments[2])?];
    let scale = values.scale.max(from.scale).max(to.scale);
    let (from, to, count) = (from.narrow(scale)?[0], to.narrow(scale)?[0], count(arguments)?);
    // PostgreSQL 15 rounds the quotient before it takes the floor, which makes a difference only for wider ranges.
    let width = to.checked_sub(from).filter(|width| (1..10u64.pow(12)).contains(&width.unsigned_abs()))?;
    let (sign, width) = (width.signum(), width.abs());
    width.checked_mul(count)?;
    let bucket = move |value: i64| {
        let distance = value.checked_sub(from)?.checked_mul(sign)?;
        Some(if distance < 0 { 0 } else { distance.min(width) * count / width + 1 })
    };
    try_map(&values.narrow(scale)?, |value| checked(bucket(value))).map(Output::from)
}
