//! `sum`, `avg` and the variance family of floats.
//!
//! Values are added in the order of their rows, so one process gets the very bits that PostgreSQL gets.

use bytemuck::{Pod, Zeroable};

use super::entry::{Entry, Growth, State, entry};
use super::states::{Fold, boxed, collect, floats_of, try_fold};
use super::{Output, Overflow};
use crate::group::Groups;
use crate::{Kind, Scalar, Vector, kernel};

static SINGLE_SUM: State = State::new(|_, _| boxed(FloatSum::<true>));
static DOUBLE_SUM: State = State::new(|_, _| boxed(FloatSum::<false>));
static AVERAGE: State = State::new(|_, _| boxed(FloatMoments { needs_squares: false }));
static SPREAD: State = State::new(|_, _| boxed(FloatMoments { needs_squares: true }));

pub const ENTRIES: &[Entry] = &[
    entry("sum(float4)", &SINGLE_SUM, Output::Value, Growth::Any),
    entry("sum(float8)", &DOUBLE_SUM, Output::Value, Growth::Any),
    entry("avg(float{4|8})", &AVERAGE, Output::Average, Growth::Any),
    entry("var_pop(float{4|8})", &SPREAD, Output::Spread { sample: false, root: false }, Growth::Any),
    entry("{var_samp|variance}(float{4|8})", &SPREAD, Output::Spread { sample: true, root: false }, Growth::Any),
    entry("stddev_pop(float{4|8})", &SPREAD, Output::Spread { sample: false, root: true }, Growth::Any),
    entry("{stddev_samp|stddev}(float{4|8})", &SPREAD, Output::Spread { sample: true, root: true }, Growth::Any),
];

/// Values below this cannot overflow a sum of squares, however many there are.
const HARMLESS: f64 = 1e100;

/// A result is infinite only if an operand is.
#[inline(always)]
pub(super) fn checked(result: f64, left: f64, right: f64) -> Result<f64, Overflow> {
    if result.is_infinite() && !left.is_infinite() && !right.is_infinite() { Err(Overflow::Float) } else { Ok(result) }
}

/// `SINGLE` rounds each step to `float4`.
pub(super) struct FloatSum<const SINGLE: bool>;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Sum {
    sum: f64,
    is_set: i64,
}

impl<const SINGLE: bool> Fold for FloatSum<SINGLE> {
    type State = Sum;
    /// Adding to -0 changes no value, not even -0.
    const EMPTY: Sum = Sum { sum: -0.0, is_set: 0 };

    fn update(&mut self, sums: &mut [Sum], groups: &Groups, values: &[Vector]) -> Result<(), Overflow> {
        try_fold(sums, groups, &floats_of(&values[0]), |state, sum| self.merge(state, Sum { sum, is_set: 1 }))
    }

    #[inline(always)]
    fn merge(&self, state: &mut Sum, other: Sum) -> Result<(), Overflow> {
        let sum = if SINGLE { f64::from(state.sum as f32 + other.sum as f32) } else { state.sum + other.sum };
        *state = Sum { sum: checked(sum, state.sum, other.sum)?, is_set: state.is_set | other.is_set };
        Ok(())
    }

    fn finish(&self, _: Output, sums: impl ExactSizeIterator<Item = Sum>) -> Result<Vector, Overflow> {
        Ok(collect(Kind::Float, sums.map(|sum| if sum.is_set == 0 { Scalar::Null } else { Scalar::Float(sum.sum) })))
    }
}

/// The method of Youngs and Cramer. An average needs the squares only for the error that their overflow raises, so it
/// does without them until it meets a large value.
pub(super) struct FloatMoments {
    pub(super) needs_squares: bool,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Moments {
    pub(super) count: f64,
    pub(super) sum: f64,
    /// The sum of the squared distances from the mean.
    pub(super) squares: f64,
}

impl Moments {
    pub(super) const NONE: Self = Self { count: 0.0, sum: 0.0, squares: 0.0 };

    /// Between the two means. Those of one repeated value differ only by rounding, which must not pass for a spread:
    /// a slope or a correlation would be noise in place of NULL.
    pub(super) fn distance(self, other: Self) -> f64 {
        let mean = self.sum / self.count;
        let distance = mean - other.sum / other.count;
        let may_be_rounding = self.squares == 0.0 && other.squares == 0.0 && self.count.max(other.count) > 2.0;
        if may_be_rounding && distance.abs() <= 2.0 * f64::EPSILON * mean.abs() { 0.0 } else { distance }
    }

    pub(super) fn merge(&mut self, other: Self) -> Result<(), Overflow> {
        if self.count == 0.0 {
            *self = other;
        } else if other.count != 0.0 {
            let (count, distance) = (self.count + other.count, self.distance(other));
            let squares = self.squares + other.squares + self.count * other.count * distance * distance / count;
            let sum = checked(self.sum + other.sum, self.sum, other.sum)?;
            *self = Self { count, sum, squares: checked(squares, self.squares, other.squares)? };
        }
        Ok(())
    }

    #[inline(always)]
    fn add(&mut self, value: f64) -> Result<(), Overflow> {
        let (count, sum) = (self.count + 1.0, self.sum + value);
        let mut squares = if value.is_finite() { self.squares } else { f64::NAN };
        if self.count > 0.0 {
            let distance = value * count - sum;
            squares = self.squares + distance * distance / (count * self.count);
            if sum.is_infinite() || squares.is_infinite() {
                checked(f64::INFINITY, self.sum, value)?;
                squares = f64::NAN;
            }
        }
        *self = Self { count, sum, squares };
        Ok(())
    }
}

impl Fold for FloatMoments {
    type State = Moments;
    const EMPTY: Moments = Moments::NONE;

    fn update(&mut self, states: &mut [Moments], groups: &Groups, values: &[Vector]) -> Result<(), Overflow> {
        let values = floats_of(&values[0]);
        self.needs_squares = self.needs_squares || !all_harmless(&values);
        if self.needs_squares {
            return try_fold(states, groups, &values, Moments::add);
        }
        try_fold(states, groups, &values, |state, value| {
            state.count += 1.0;
            state.sum += value;
            Ok(())
        })
    }

    fn merge(&self, state: &mut Moments, other: Moments) -> Result<(), Overflow> {
        state.merge(other)
    }

    fn finish(&self, output: Output, states: impl ExactSizeIterator<Item = Moments>) -> Result<Vector, Overflow> {
        let values = states.map(|state| {
            let (dividend, divisor, root) = match output {
                Output::Spread { sample, root } => (state.squares, state.count - f64::from(u8::from(sample)), root),
                _ => (state.sum, state.count, false),
            };
            let quotient = dividend / divisor;
            if divisor <= 0.0 { Scalar::Null } else { Scalar::Float(if root { quotient.sqrt() } else { quotient }) }
        });
        Ok(collect(Kind::Float, values))
    }
}

kernel! {
    fn all_harmless(values: &[f64]) -> bool {
        values.iter().fold(true, |all, value| all & (value.abs() < HARMLESS))
    }
}
