//! The `in_range` functions, which say whether a value is within an offset of another.

use std::ops::RangeInclusive;

use ao_vector::Scalar;
use bytemuck::pod_read_unaligned;
use pgrx::pg_sys::{self, NullableDatum, Oid};

use super::{Node, expr};
use crate::pg::check_for_interrupts;
use crate::pg::datum::ValueType;
use crate::pg::function::{Function, Scratch};

const MICROS_PER_DAY: i64 = 86_400_000_000;
/// These timestamps stay in range when an offset up to [`SAFE_OFFSET`] is applied.
const SAFE_MICROS: RangeInclusive<i64> = -(1 << 57)..=1 << 62;
const SAFE_OFFSET: i128 = 1 << 55;

pub(super) fn interval(constant: Node<pg_sys::Const>) -> Option<pg_sys::Interval> {
    // SAFETY: the datum has the constant's type.
    (constant.consttype == pg_sys::INTERVALOID && !constant.constisnull)
        .then(|| unsafe { constant.constvalue.cast_mut_ptr::<pg_sys::Interval>().read_unaligned() })
}

/// An offset that is the same distance from all values of a range.
struct Fixed {
    distance: i128,
    /// What one unit of the values is in those of `distance`.
    unit: i128,
    values: RangeInclusive<i64>,
}

impl Fixed {
    fn new(function: Oid, offset: Node<pg_sys::Const>) -> Option<Self> {
        if let Scalar::Int(distance) = expr::constant_value(offset).get(0) {
            return Some(Self { distance: distance.into(), unit: 1, values: i64::MIN..=i64::MAX });
        }
        let span = interval(offset).filter(|span| span.month == 0)?;
        let unit = match function.to_u32() {
            pg_sys::F_IN_RANGE_DATE_DATE_INTERVAL_BOOL_BOOL => MICROS_PER_DAY,
            pg_sys::F_IN_RANGE_TIMESTAMP_TIMESTAMP_INTERVAL_BOOL_BOOL => 1,
            // In a time zone, days differ in length.
            pg_sys::F_IN_RANGE_TIMESTAMPTZ_TIMESTAMPTZ_INTERVAL_BOOL_BOOL if span.day == 0 => 1,
            _ => return None,
        };
        let distance = i128::from(span.day) * i128::from(MICROS_PER_DAY) + i128::from(span.time);
        (distance <= SAFE_OFFSET).then(|| Self { distance, unit: unit.into(), values: safe_values(unit) })
    }
}

fn safe_values(unit: i64) -> RangeInclusive<i64> {
    SAFE_MICROS.start() / unit..=SAFE_MICROS.end() / unit
}

fn is_short(span: pg_sys::Interval) -> bool {
    let days = 31 * i128::from(span.month).abs() + i128::from(span.day).abs();
    days * i128::from(MICROS_PER_DAY) + i128::from(span.time).abs() <= SAFE_OFFSET
}

/// Tells the values that may overflow when an offset is applied to them.
pub struct Hazard {
    has_long_offset: bool,
    safe: RangeInclusive<i64>,
    /// The infinities.
    unmoved: [i64; 2],
}

impl Hazard {
    /// `None` for an `in_range` function that never fails with a valid offset.
    pub fn new(function: Oid, offset: Node<pg_sys::Const>) -> Option<Self> {
        let (unit, unmoved) = match function.to_u32() {
            pg_sys::F_IN_RANGE_DATE_DATE_INTERVAL_BOOL_BOOL => (MICROS_PER_DAY, [i32::MIN.into(), i32::MAX.into()]),
            pg_sys::F_IN_RANGE_TIME_TIME_INTERVAL_BOOL_BOOL | pg_sys::F_IN_RANGE_TIMETZ_TIMETZ_INTERVAL_BOOL_BOOL => {
                return None;
            }
            _ => (1, [i64::MIN, i64::MAX]),
        };
        Some(Self { has_long_offset: !is_short(interval(offset)?), safe: safe_values(unit), unmoved })
    }

    #[inline]
    pub fn may_overflow(&self, value: Scalar<'_>) -> bool {
        match value {
            Scalar::Int(value) => {
                (self.has_long_offset || !self.safe.contains(&value)) && !self.unmoved.contains(&value)
            }
            Scalar::Bytes(span) => {
                let (time, day, month) = (&span[..8], &span[8..12], &span[12..]);
                let (time, day, month) = (pod_read_unaligned(time), pod_read_unaligned(day), pod_read_unaligned(month));
                self.has_long_offset || !is_short(pg_sys::Interval { time, day, month })
            }
            _ => false,
        }
    }
}

/// It lasts as long as the current memory context.
pub struct RangeTest {
    fixed: Option<Fixed>,
    function: Function,
    value_type: ValueType,
    offset: NullableDatum,
    scratch: Scratch,
}

impl RangeTest {
    /// `function` is built in, and takes values of that type and an offset that is valid.
    pub fn new(function: Oid, collation: Oid, value_type: ValueType, offset: Node<pg_sys::Const>) -> Self {
        Self {
            fixed: Fixed::new(function, offset),
            function: Function::new(function, 5, collation),
            value_type,
            offset: NullableDatum { value: offset.constvalue, isnull: false },
            scratch: Scratch::new(),
        }
    }

    /// Whether `value` is at most, or else at least, `base` less or plus the offset. Neither is NULL.
    #[inline]
    pub fn holds(&mut self, value: Scalar<'_>, base: Scalar<'_>, subtracts: bool, is_less: bool) -> bool {
        if let (Some(Fixed { distance, unit, values }), Scalar::Int(value), Scalar::Int(base)) =
            (&self.fixed, value, base)
            && values.contains(&value)
            && values.contains(&base)
        {
            let (apart, limit) =
                ((i128::from(value) - i128::from(base)) * unit, if subtracts { -distance } else { *distance });
            return if is_less { apart <= limit } else { apart >= limit };
        }
        check_for_interrupts();
        self.scratch.run(|arena| {
            let [value, base] = [value, base].map(|value| self.value_type.datum(value, arena));
            let [subtracts, is_less] =
                [subtracts, is_less].map(|flag| NullableDatum { value: flag.into(), isnull: false });
            // SAFETY: these are the function's arguments, and it returns a boolean.
            unsafe { self.function.call([value, base, self.offset, subtracts, is_less]) }.value.value() != 0
        })
    }
}
