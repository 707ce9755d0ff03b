//! `min` and `max` of integers and floats, and with them `bool_and` and `bool_or`.

use std::cmp::Ordering;
use std::rc::Rc;

use bytemuck::{Pod, Zeroable};

use super::entry::{Entry, Growth, State, entry};
use super::numeric_extreme::NumericExtreme;
use super::states::{Fold, boxed, collect, floats_of, fold, integers_of};
use super::text_extreme::TextExtreme;
use super::{Accumulator, Collation, End, Output, Overflow, Summary};
use crate::catalog::{Comparable, Type};
use crate::functions::{Comparison, Environment, Order, Relation};
use crate::group::Groups;
use crate::{Kind, Scalar, Vector, kernel, without_padding};

static LEAST: State =
    State::new(|types, environment| extreme(End::Least, types[0], environment)).taking_summaries(is_number);
static GREATEST: State =
    State::new(|types, environment| extreme(End::Greatest, types[0], environment)).taking_summaries(is_number);

macro_rules! of_ordered_types {
    ($name:literal) => {
        concat!(
            $name,
            "({int2|int4|int8|float4|float8|numeric|money|date|time|timestamp|timestamptz|interval|text|bpchar|bytea})"
        )
    };
}

pub const ENTRIES: &[Entry] = &[
    entry(of_ordered_types!("min"), &LEAST, Output::Value, Growth::None),
    entry(of_ordered_types!("max"), &GREATEST, Output::Value, Growth::None),
    entry("bool_and; every", &LEAST, Output::Value, Growth::None),
    entry("bool_or", &GREATEST, Output::Value, Growth::None),
];

fn is_number(types: &[Type]) -> bool {
    matches!(types[0].comparable(), Comparable::Fully(Order::Int | Order::Float | Order::Decimal))
}

fn extreme(end: End, values: Type, environment: &dyn Environment) -> Box<dyn Accumulator> {
    let order = Comparison::of_type(Relation::Less, values, environment).map(|less| less.order);
    let collation: Option<Collation> = match order {
        Some(Order::Int) => return boxed(Extreme { end, is_float: false }),
        Some(Order::Float) => return boxed(Extreme { end, is_float: true }),
        Some(Order::Decimal) => return Box::new(NumericExtreme::new(end)),
        Some(Order::Bytes) => None,
        Some(order) => Some(Rc::new(move |left, right| {
            order.compare(Scalar::Bytes(left), Scalar::Bytes(right)).expect("the order is one of bytes")
        })),
        None if matches!(values.comparable(), Comparable::ByCollation(Order::Padded)) => {
            let collation = environment.collation();
            Some(Rc::new(move |left, right| collation(without_padding(left), without_padding(right))))
        }
        None => Some(environment.collation()),
    };
    // Of equal `char(n)` values, which may differ in padding or case, PostgreSQL keeps the first.
    let is_padded = matches!(values.comparable(), Comparable::ByCollation(Order::Padded));
    let tie = if end == End::Least { Ordering::Greater } else { Ordering::Less };
    let first_of_equals =
        |compare: Collation| Rc::new(move |new: &[u8], best: &[u8]| compare(new, best).then(tie)) as Collation;
    Box::new(TextExtreme::new(end, order, if is_padded { collation.map(first_of_equals) } else { collation }))
}

/// Keeps the highest rank, where ranks are integers in the order of preference.
pub(super) struct Extreme {
    pub(super) end: End,
    pub(super) is_float: bool,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Best {
    rank: i64,
    is_set: i64,
}

impl Best {
    #[inline(always)]
    fn offer(&mut self, rank: i64) {
        *self = Self { rank: self.rank.max(rank), is_set: 1 };
    }
}

impl End {
    /// Inverting the bits reverses the order.
    fn flip(self) -> i64 {
        if self == Self::Least { !0 } else { 0 }
    }
}

/// Offers each group's state its values, or only the best of them where that is quick to find.
#[inline(always)]
pub(super) fn offer_extremes<S>(
    end: End,
    states: &mut [S],
    groups: &Groups,
    values: &[i64],
    offer: impl Fn(&mut S, i64),
) {
    let flip = end.flip();
    let Groups::Few(few) = groups else {
        return fold(states, groups, values, &offer, |state, run| offer(state, highest(run, flip) ^ flip));
    };
    let offer = |((group, _), best): ((usize, _), _)| offer(&mut states[group], best);
    match end {
        End::Least => few.counts().zip(few.reduce(values, i64::MAX, i64::min)).for_each(offer),
        End::Greatest => few.counts().zip(few.reduce(values, i64::MIN, i64::max)).for_each(offer),
    }
}

impl Fold for Extreme {
    type State = Best;
    const EMPTY: Best = Best { rank: i64::MIN, is_set: 0 };

    fn update(&mut self, states: &mut [Best], groups: &Groups, values: &[Vector]) -> Result<(), Overflow> {
        let ordered = if self.is_float { float_orders(&floats_of(&values[0])).into() } else { integers_of(&values[0]) };
        let flip = self.end.flip();
        offer_extremes(self.end, states, groups, &ordered, |best, value| best.offer(value ^ flip));
        Ok(())
    }

    fn summarize(&self, summary: &Summary<'_>) -> Option<Best> {
        let ordered = match self.end.of(summary) {
            Scalar::Int(value) => value,
            // A bound does not say which of the two zeros the rows hold.
            Scalar::Float(value) if value != 0.0 => float_order(value),
            _ => return None,
        };
        Some(Best { rank: ordered ^ self.end.flip(), is_set: 1 })
    }

    fn merge(&self, best: &mut Best, other: Best) -> Result<(), Overflow> {
        *best = Best { rank: best.rank.max(other.rank), is_set: best.is_set | other.is_set };
        Ok(())
    }

    fn finish(&self, _: Output, states: impl ExactSizeIterator<Item = Best>) -> Result<Vector, Overflow> {
        let values = states.map(|best| match best.rank ^ self.end.flip() {
            _ if best.is_set == 0 => Scalar::Null,
            ordered if self.is_float => Scalar::Float(float_of_order(ordered)),
            value => Scalar::Int(value),
        });
        Ok(collect(if self.is_float { Kind::Float } else { Kind::Int }, values))
    }
}

/// An integer that sorts as PostgreSQL sorts the float: NaN highest.
#[inline(always)]
pub fn float_order(value: f64) -> i64 {
    reverse_negative(if value.is_nan() { f64::NAN } else { value }.to_bits() as i64)
}

pub fn float_of_order(order: i64) -> f64 {
    f64::from_bits(reverse_negative(order) as u64)
}

#[inline(always)]
fn reverse_negative(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

kernel! {
    fn float_orders(values: &[f64]) -> Vec<i64> {
        let mut orders = vec![0; values.len()];
        orders.iter_mut().zip(values).for_each(|(order, &value)| *order = float_order(value));
        orders
    }

    /// The highest of the values, each with the bits of `flip` inverted.
    fn highest(values: &[i64], flip: i64) -> i64 {
        values.iter().fold(i64::MIN, |highest, &value| highest.max(value ^ flip))
    }
}
