//! Intervals: their order, their length in seconds, and the one between two timestamps.

use super::Output;
use super::calendar::{MICROS, MICROS_PER_DAY};
use super::operand::{each_string, fixed_bytes, ints, try_zip};
use crate::{BytesBuilder, Data, Decimal, Vector};

const DAYS_PER_MONTH: i64 = 30;
const SECONDS_PER_DAY: f64 = 86_400.0;

/// As PostgreSQL lays it out.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Interval {
    pub micros: i64,
    pub days: i32,
    pub months: i32,
}

impl Interval {
    /// `None` for one so long that arithmetic on it might overflow.
    fn modest(value: &[u8]) -> Option<Self> {
        let interval: Self = bytemuck::try_pod_read_unaligned(value).ok()?;
        let is_modest = interval.days.unsigned_abs() < 1 << 22 && interval.months.unsigned_abs() < 1 << 17;
        (is_modest && interval.micros.unsigned_abs() < 1 << 58).then_some(interval)
    }

    pub fn fixed(argument: &Vector) -> Option<Self> {
        Self::modest(fixed_bytes(argument)?)
    }
}

/// An integer that is ordered as PostgreSQL orders intervals. A NULL row may hold anything, and gets any.
#[inline]
pub fn rank(value: &[u8]) -> i128 {
    bytemuck::try_pod_read_unaligned(value).map_or(0, |Interval { micros, days, months }| {
        i128::from(i64::from(months) * DAYS_PER_MONTH + i64::from(days)) * i128::from(MICROS_PER_DAY)
            + i128::from(micros)
    })
}

/// The seconds in intervals that have no months, as `numeric` or as floats.
pub fn seconds(intervals: &Vector, is_numeric: bool) -> Option<Output> {
    let parts = |value| Interval::modest(value).filter(|interval| interval.months == 0);
    let intervals = each_string(intervals)?.iter().map(parts);
    if is_numeric {
        let micros = intervals.map(|each| each.map(|each| i64::from(each.days) * MICROS_PER_DAY + each.micros));
        let units = micros.collect::<Option<Vec<_>>>()?.into();
        return Some(Output::Values(Data::Decimal(Decimal { units, scale: 6, shown: None })));
    }
    let seconds =
        intervals.map(|each| each.map(|each| each.micros as f64 / 1e6 + SECONDS_PER_DAY * f64::from(each.days)));
    seconds.collect::<Option<Vec<_>>>().map(Output::from)
}

/// An interval of whole days and the rest.
pub fn difference(arguments: &[Vector]) -> Option<Output> {
    let step = |a: i64, b: i64| (a.wrapping_sub(b), !MICROS.contains(&a) | !MICROS.contains(&b));
    let mut intervals = BytesBuilder::with_capacity(arguments[0].len, arguments[0].len * 16);
    for micros in try_zip(ints(&arguments[0])?, ints(&arguments[1])?, step)? {
        let interval = Interval { micros: micros % MICROS_PER_DAY, days: (micros / MICROS_PER_DAY) as i32, months: 0 };
        intervals.push(bytemuck::bytes_of(&interval));
    }
    Some(Output::Values(Data::Bytes(intervals.finish())))
}
