//! Intervals: their order, their fields, their arithmetic, and those between two timestamps.

use super::calendar::{Civil, MICROS, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND};
use super::datetime::Field;
use super::entry::{Entry, Site, partial};
use super::operand::{Strings, each_int, fixed_bytes, floats, ints, try_zip};
use super::{Kernel, Output};
use crate::catalog::Type;
use crate::{Bytes, Data, Decimal, Vector};

pub const ENTRIES: &[Entry] = &[
    partial("{timestamp|timestamptz}_mi", |_| Kernel::new(difference)).costing(3),
    partial("age(timestamp, timestamp); age(timestamptz, timestamptz)", age).costing(15),
    partial("interval_pl", |_| Kernel::new(|arguments| sum(arguments, 1))).costing(5),
    partial("interval_mi", |_| Kernel::new(|arguments| sum(arguments, -1))).costing(5),
    partial("interval_mul", |_| Kernel::new(|arguments| product(&arguments[0], &arguments[1]))).costing(5),
    partial("mul_d_interval", |_| Kernel::new(|arguments| product(&arguments[1], &arguments[0]))).costing(5),
    partial("{extract|date_part}(text, interval)", extraction)
        .fixing(&[(0, "epoch|year|month|day|hour|minute|second|quarter")])
        .costing(3),
];

const DAYS_PER_MONTH: i64 = 30;
/// What `epoch` counts a year as.
const SECONDS_PER_YEAR: i64 = 31_557_600;
const SECONDS_PER_DAY: i64 = MICROS_PER_DAY / MICROS_PER_SECOND;

/// As PostgreSQL lays it out.
#[derive(Clone, Copy, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Interval {
    pub micros: i64,
    pub days: i32,
    pub months: i32,
}

impl Interval {
    /// `None` for one so long that arithmetic on it might overflow.
    #[inline]
    fn modest(value: &[u8]) -> Option<Self> {
        let interval: Self = bytemuck::try_pod_read_unaligned(value).ok()?;
        let is_modest = interval.days.unsigned_abs() < 1 << 22 && interval.months.unsigned_abs() < 1 << 17;
        (is_modest && interval.micros.unsigned_abs() < 1 << 58).then_some(interval)
    }

    #[inline]
    pub fn checked_add(self, other: Self) -> Option<Self> {
        let (days, months) = (self.days.checked_add(other.days)?, self.months.checked_add(other.months)?);
        Some(Self { micros: self.micros.checked_add(other.micros)?, days, months })
    }

    pub fn fixed(argument: &Vector) -> Option<Self> {
        Self::modest(fixed_bytes(argument)?)
    }

    /// One for each row.
    pub fn each(argument: &Vector) -> Option<Vec<Self>> {
        let (values, mut intervals) = (Strings::of(argument)?, Vec::with_capacity(argument.len));
        for row in 0..argument.len {
            intervals.push(if argument.is_null(row) {
                bytemuck::Zeroable::zeroed()
            } else {
                Self::modest(values.get(row))?
            });
        }
        Some(intervals)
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

fn output(intervals: &[Interval]) -> Output {
    let places = (0..intervals.len()).map(|row| row * size_of::<Interval>()..(row + 1) * size_of::<Interval>());
    Bytes::of_places(bytemuck::cast_slice(intervals).to_vec(), places).into()
}

/// `extract`, whose results are `numeric`, or `date_part`.
fn extraction(site: &Site) -> Kernel {
    let is_numeric = site.result == Type::Numeric;
    Kernel::new(move |arguments| {
        let (field, intervals) = (Field::named(&arguments[0])?, Interval::each(&arguments[1])?);
        let each = |of: fn(&Interval) -> i64| intervals.iter().map(of).collect::<Vec<_>>();
        let (units, scale) = match field {
            Field::Year => (each(|interval| (interval.months / 12).into()), 0),
            Field::Month => (each(|interval| (interval.months % 12).into()), 0),
            Field::Day => (each(|interval| interval.days.into()), 0),
            Field::Hour => (each(|interval| interval.micros / MICROS_PER_HOUR), 0),
            Field::Minute => (each(|interval| interval.micros / MICROS_PER_MINUTE % 60), 0),
            Field::Second => (each(|interval| interval.micros % MICROS_PER_MINUTE), 6),
            Field::Epoch if is_numeric => {
                (each(|interval| whole_seconds(interval).iter().sum::<i64>() * MICROS_PER_SECOND + interval.micros), 6)
            }
            Field::Epoch => {
                let seconds = |interval: &Interval| {
                    whole_seconds(interval).iter().fold(interval.micros as f64 / 1e6, |sum, &part| sum + part as f64)
                };
                return Some(intervals.iter().map(seconds).collect::<Vec<_>>().into());
            }
            _ => return None,
        };
        Some(Output::Values(match is_numeric {
            true => Data::Decimal(Decimal { units: units.into(), scale, shown: None }),
            false => Data::Float(field.as_floats(&units).into()),
        }))
    })
}

/// Those of the years, the months and the days.
#[inline]
fn whole_seconds(&Interval { days, months, .. }: &Interval) -> [i64; 3] {
    let (days, months) = (i64::from(days), i64::from(months));
    [months / 12 * SECONDS_PER_YEAR, months % 12 * DAYS_PER_MONTH * SECONDS_PER_DAY, days * SECONDS_PER_DAY]
}

/// An interval of whole days and the rest.
fn difference(arguments: &[Vector]) -> Option<Output> {
    let step = |a: i64, b: i64| (a.wrapping_sub(b), !MICROS.contains(&a) | !MICROS.contains(&b));
    let interval =
        |micros| Interval { micros: micros % MICROS_PER_DAY, days: (micros / MICROS_PER_DAY) as i32, months: 0 };
    let differences = try_zip(ints(&arguments[0])?, ints(&arguments[1])?, step)?;
    Some(output(&differences.into_iter().map(interval).collect::<Vec<_>>()))
}

/// The difference of the local times, field by field. Days are borrowed from the month of the earlier one.
fn age(site: &Site) -> Kernel {
    let clock = site.clock(0);
    Kernel::new(move |arguments| {
        let [left, right] = [&arguments[0], &arguments[1]].map(Vector::flatten);
        let (left, right) = (each_int(&left)?, each_int(&right)?);
        let (left_local, right_local) = (clock.to_local(left)?, clock.to_local(right)?);
        let interval = |row: usize| {
            let (sign, times) = match left[row] < right[row] {
                true => (-1, [left_local[row], right_local[row]]),
                false => (1, [right_local[row], left_local[row]]),
            };
            // Across a change of offset, the later instant may show the earlier time.
            (times[0] <= times[1]).then_some(())?;
            let [from, to] = times.map(|time| Civil::of(time.div_euclid(MICROS_PER_DAY)));
            let micros = times[1].rem_euclid(MICROS_PER_DAY) - times[0].rem_euclid(MICROS_PER_DAY);
            let days = to.day as i32 - from.day as i32 - i32::from(micros < 0);
            let months = (12 * to.year + to.month) as i32 - (12 * from.year + from.month) as i32 - i32::from(days < 0);
            let days = days + if days < 0 { from.days_in_month() } else { 0 };
            Some(Interval {
                micros: i64::from(sign) * micros.rem_euclid(MICROS_PER_DAY),
                days: sign * days,
                months: sign * months,
            })
        };
        Some(output(&(0..left.len()).map(interval).collect::<Option<Vec<_>>>()?))
    })
}

fn sum(arguments: &[Vector], sign: i32) -> Option<Output> {
    let mut sums = Interval::each(&arguments[0])?;
    for (sum, other) in sums.iter_mut().zip(Interval::each(&arguments[1])?) {
        sum.micros += i64::from(sign) * other.micros;
        (sum.days, sum.months) = (sum.days + sign * other.days, sum.months + sign * other.months);
    }
    Some(output(&sums))
}

/// Declines where a fraction of a month or a day is left over.
fn product(intervals: &Vector, factors: &Vector) -> Option<Output> {
    let (mut products, factors) = (Interval::each(intervals)?, floats(factors)?);
    for (row, product) in products.iter_mut().enumerate() {
        let whole =
            |count: i32| Some(f64::from(count) * factors.get(row)).filter(|&count| f64::from(count as i32) == count);
        let micros =
            Some((product.micros as f64 * factors.get(row)).round_ties_even()).filter(|micros| micros.abs() < 1e18)?;
        *product = Interval {
            micros: micros as i64,
            days: whole(product.days)? as i32,
            months: whole(product.months)? as i32,
        };
    }
    Some(output(&products))
}
