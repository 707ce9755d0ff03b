//! The sum and the average of intervals.

use bytemuck::{Pod, Zeroable};

use super::entry::{Entry, Growth, State, entry};
use super::states::{Fold, boxed, try_fold};
use super::{Output, Overflow};
use crate::functions::Interval;
use crate::group::Groups;
use crate::{Data, Kind, Scalar, Vector, VectorBuilder};

static SUM: State = State::new(|_, environment| boxed(IntervalSum { has_infinities: environment.major() >= 17 }));

pub const ENTRIES: &[Entry] = &[
    entry("sum(interval)", &SUM, Output::Value, Growth::Any),
    entry("avg(interval)", &SUM, Output::Average, Growth::Any),
];

/// Before PostgreSQL 17, these are merely the longest intervals.
const INFINITIES: [Interval; 2] = [
    Interval { micros: i64::MAX, days: i32::MAX, months: i32::MAX },
    Interval { micros: i64::MIN, days: i32::MIN, months: i32::MIN },
];

struct IntervalSum {
    has_infinities: bool,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Total {
    finite: Interval,
    count: i64,
    /// A bit for each of [`INFINITIES`] that has been seen.
    infinities: u64,
}

const ZERO: Interval = Interval { micros: 0, days: 0, months: 0 };

impl IntervalSum {
    #[inline]
    fn infinity(&self, value: Interval) -> Option<usize> {
        INFINITIES.iter().position(|&infinity| self.has_infinities && infinity == value)
    }
}

impl Fold for IntervalSum {
    type State = Total;
    const EMPTY: Total = Total { finite: ZERO, count: 0, infinities: 0 };

    fn update(&mut self, states: &mut [Total], groups: &Groups, values: &[Vector]) -> Result<(), Overflow> {
        let Data::Bytes(values) = values[0].flatten().data else { unreachable!("the values are intervals") };
        let intervals: Vec<Interval> = values.iter().map(bytemuck::pod_read_unaligned).collect();
        try_fold(states, groups, &intervals, |state, value| match self.infinity(value) {
            Some(which) => self.merge(state, Total { finite: ZERO, count: 1, infinities: 1 << which }),
            None => self.merge(state, Total { finite: value, count: 1, infinities: 0 }),
        })
    }

    #[inline]
    fn merge(&self, state: &mut Total, other: Total) -> Result<(), Overflow> {
        let sum = state.finite.checked_add(other.finite).filter(|&sum| self.infinity(sum).is_none());
        let (count, infinities) = (state.count + other.count, state.infinities | other.infinities);
        *state = Total { finite: sum.ok_or(Overflow::Interval)?, count, infinities };
        Ok(())
    }

    fn finish(&self, output: Output, states: impl ExactSizeIterator<Item = Total>) -> Result<Vector, Overflow> {
        let mut results = VectorBuilder::with_capacity(Kind::Bytes, states.len());
        for Total { finite, count, infinities } in states {
            let result = match infinities {
                0 if output == Output::Average && count > 0 => share(finite, count as f64).ok_or(Overflow::Interval)?,
                0 => finite,
                1 | 2 => INFINITIES[infinities as usize - 1],
                _ => return Err(Overflow::Interval),
            };
            results.push(if count == 0 { Scalar::Null } else { Scalar::Bytes(bytemuck::bytes_of(&result)) });
        }
        Ok(results.finish())
    }
}

/// What is left of a month goes to days of which it has 30, and what is left of a day goes to the time. PostgreSQL
/// computes both in floats, to six places.
fn share(total: Interval, parts: f64) -> Option<Interval> {
    const DAY: f64 = 86_400.0;
    let to_six_places = |value: f64| (value * 1e6).round_ties_even() / 1e6;
    let (months, days) = (f64::from(total.months) / parts, f64::from(total.days) / parts);
    let spare_days = to_six_places(months.fract() * 30.0);
    let seconds = to_six_places((days.fract() + spare_days - spare_days.trunc()) * DAY);
    let carried = (seconds / DAY).trunc();
    let micros = (total.micros as f64 / parts + (seconds - carried * DAY) * 1e6).round_ties_even();
    let days = (days as i32).checked_add(carried as i32)?.checked_add(spare_days as i32)?;
    (i64::MIN as f64..-(i64::MIN as f64)).contains(&micros).then_some(Interval {
        micros: micros as i64,
        days,
        months: months as i32,
    })
}
