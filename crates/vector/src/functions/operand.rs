//! The arguments of kernels, and the loops over them.

use crate::{Bytes, Data, Vector, kernel};

#[derive(Clone, Copy)]
pub enum Operand<'a, T> {
    Each(&'a [T]),
    All(T),
}

impl<T: Copy> Operand<'_, T> {
    #[inline(always)]
    pub fn get(self, row: usize) -> T {
        match self {
            Self::Each(values) => values[row],
            Self::All(value) => value,
        }
    }
}

/// The data of a flat vector, or of a constant's one row, and whether it is the latter.
pub fn unwrapped(vector: &Vector) -> (&Data, bool) {
    match &vector.data {
        Data::Constant(value) => (&value.data, true),
        data => (data, false),
    }
}

pub fn operand<T: Copy>(values: &[T], is_constant: bool) -> Operand<'_, T> {
    if is_constant { Operand::All(values[0]) } else { Operand::Each(values) }
}

pub fn ints(vector: &Vector) -> Option<Operand<'_, i64>> {
    let (Data::Int(values), is_constant) = unwrapped(vector) else { return None };
    Some(operand(values, is_constant))
}

pub fn floats(vector: &Vector) -> Option<Operand<'_, f64>> {
    let (Data::Float(values), is_constant) = unwrapped(vector) else { return None };
    Some(operand(values, is_constant))
}

pub fn each_int(vector: &Vector) -> Option<&[i64]> {
    if let Data::Int(values) = &vector.data { Some(values) } else { None }
}

pub fn each_float(vector: &Vector) -> Option<&[f64]> {
    if let Data::Float(values) = &vector.data { Some(values) } else { None }
}

pub fn each_string(vector: &Vector) -> Option<&Bytes> {
    if let Data::Bytes(values) = &vector.data { Some(values) } else { None }
}

pub fn fixed_int(vector: &Vector) -> Option<i64> {
    if let Operand::All(value) = ints(vector)? { Some(value) } else { None }
}

pub fn fixed_bytes(vector: &Vector) -> Option<&[u8]> {
    if let (Data::Bytes(value), true) = unwrapped(vector) { Some(value.get(0)) } else { None }
}

/// Strings that may be the same in every row.
#[derive(Clone, Copy)]
pub struct Strings<'a> {
    values: &'a Bytes,
    stride: usize,
}

impl<'a> Strings<'a> {
    pub fn of(vector: &'a Vector) -> Option<Self> {
        let (Data::Bytes(values), is_constant) = unwrapped(vector) else { return None };
        Some(Self { values, stride: usize::from(!is_constant) })
    }

    #[inline(always)]
    pub fn get(self, row: usize) -> &'a [u8] {
        self.values.get(row * self.stride)
    }
}

kernel! {
    /// `step` also says whether its row is one to decline.
    fn each<A: Copy, R: Copy, F: Step<A, R>>(values: &[A], results: &mut [R], step: F) -> bool {
        let mut declined = false;
        for (result, &value) in results.iter_mut().zip(values) {
            let (computed, is_odd) = step(value);
            *result = computed;
            declined |= is_odd;
        }
        declined
    }

    fn each_pair<A: Copy, B: Copy, R: Copy, F: Step<(A, B), R>>(left: &[A], right: &[B], results: &mut [R], step: F) -> bool {
        let mut declined = false;
        for ((result, &left), &right) in results.iter_mut().zip(left).zip(right) {
            let (computed, is_odd) = step((left, right));
            *result = computed;
            declined |= is_odd;
        }
        declined
    }

    /// The least and the greatest value. The first is above the second when there are none.
    pub fn min_max(values: &[i64]) -> (i64, i64) {
        let (mut least, mut greatest) = (i64::MAX, i64::MIN);
        for &value in values {
            least = least.min(value);
            greatest = greatest.max(value);
        }
        (least, greatest)
    }
}

trait Step<A, R>: Fn(A) -> (R, bool) {}

impl<A, R, F: Fn(A) -> (R, bool)> Step<A, R> for F {}

/// `None` if `step` declines any row.
#[inline]
pub fn try_map<A: Copy, R: Copy + Default>(values: &[A], step: impl Fn(A) -> (R, bool)) -> Option<Vec<R>> {
    let mut results = vec![R::default(); values.len()];
    (!each(values, &mut results, step)).then_some(results)
}

#[inline]
pub fn map<A: Copy, R: Copy + Default>(values: &[A], step: impl Fn(A) -> R) -> Vec<R> {
    let mut results = vec![R::default(); values.len()];
    each(values, &mut results, move |value| (step(value), false));
    results
}

/// `None` if `step` declines any row, or both operands are constant.
#[inline]
pub fn try_zip<A: Copy, B: Copy, R: Copy + Default>(
    left: Operand<A>,
    right: Operand<B>,
    step: impl Fn(A, B) -> (R, bool),
) -> Option<Vec<R>> {
    match (left, right) {
        (Operand::Each(left), Operand::All(right)) => try_map(left, move |left| step(left, right)),
        (Operand::All(left), Operand::Each(right)) => try_map(right, move |right| step(left, right)),
        (Operand::Each(left), Operand::Each(right)) => {
            let mut results = vec![R::default(); left.len()];
            (!each_pair(left, right, &mut results, move |(left, right)| step(left, right))).then_some(results)
        }
        (Operand::All(_), Operand::All(_)) => None,
    }
}

/// A result for [`try_map`] or [`try_zip`] that declines on `None`.
#[inline(always)]
pub fn checked<R: Default>(result: Option<R>) -> (R, bool) {
    let is_odd = result.is_none();
    (result.unwrap_or_default(), is_odd)
}
