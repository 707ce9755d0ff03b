//! A block's least and greatest value, and its count of NULLs.

use std::cmp::Ordering;

use ao_format::{BlockSummary, Bounds};
use ao_vector::functions::{Comparison, Order, Relation};
use ao_vector::{Kind, Scalar, Vector, VectorBuilder};

use super::{Blocks, Outcomes, Question};

pub(super) fn answer(blocks: &mut dyn Blocks, column: usize, question: &Question<'_>) -> Option<Outcomes> {
    Some(ValueRange::of_block(&blocks.summary(column)?).answer(question))
}

/// Where values lie. Unlike other statistics, it carries over to the results of functions that keep order.
#[derive(Clone)]
pub struct ValueRange {
    /// Two rows, with no value below the first or above the second. A constant for a term that reads no column, and
    /// `Data::Null` where all values are NULL.
    pub ends: Option<Vector>,
    pub has_nulls: bool,
}

impl ValueRange {
    pub fn of_block(block: &BlockSummary) -> Self {
        let is_all_null = block.nulls as usize == block.rows.len();
        let ends = if is_all_null { Some(Vector::null(2)) } else { block.bounds.and_then(ends) };
        Self { ends, has_nulls: block.nulls > 0 }
    }

    /// `value` is a vector of one row.
    pub fn of_value(value: &Vector) -> Self {
        Self { ends: Some(value.repeat(2)), has_nulls: value.get(0) == Scalar::Null }
    }

    pub fn is_all_null(&self) -> bool {
        self.ends.as_ref().is_some_and(|ends| ends.get(0) == Scalar::Null)
    }

    /// For a boolean term.
    pub fn outcomes(&self) -> Outcomes {
        let comparison = Comparison { relation: Relation::NotEqual, order: Order::Int };
        self.compared(comparison, &Self::of_value(&Vector::constant(Scalar::Int(0), 1)))
    }

    pub fn answer(&self, question: &Question<'_>) -> Outcomes {
        match *question {
            Question::IsNull => {
                Outcomes { can_be_true: self.has_nulls, can_be_false: !self.is_all_null(), can_be_null: false }
            }
            Question::Compares(comparison, other) => self.compared(comparison, other),
            Question::StartsWith(prefix) | Question::IsPadded(prefix) => self.outcomes_of_prefix(prefix),
            Question::IsAmong(members) => members.outcomes_within(self),
        }
    }

    fn compared(&self, comparison: Comparison, right: &Self) -> Outcomes {
        if self.is_all_null() || right.is_all_null() {
            return Outcomes::NULL;
        }
        let orderings = || {
            let order = Some(comparison.order).filter(|order| order.follows_bounds())?;
            let (left, right) = (self.ends.as_ref()?, right.ends.as_ref()?);
            Some(order.compare(left.get(0), right.get(1))?..=order.compare(left.get(1), right.get(0))?)
        };
        let orderings = orderings().unwrap_or(Ordering::Less..=Ordering::Greater);
        let can_be = |wanted| {
            let all = [Ordering::Less, Ordering::Equal, Ordering::Greater];
            all.into_iter()
                .any(|ordering| orderings.contains(&ordering) && comparison.relation.holds(ordering) == wanted)
        };
        Outcomes {
            can_be_true: can_be(true),
            can_be_false: can_be(false),
            can_be_null: self.has_nulls || right.has_nulls,
        }
    }

    fn outcomes_of_prefix(&self, prefix: &[u8]) -> Outcomes {
        let can_be_true = match self.ends.as_ref().map(|ends| (ends.get(0), ends.get(1))) {
            Some((Scalar::Bytes(least), Scalar::Bytes(greatest))) => {
                greatest >= prefix && (least <= prefix || least.starts_with(prefix))
            }
            _ => !self.is_all_null(),
        };
        Outcomes { can_be_true, can_be_false: !self.is_all_null(), can_be_null: self.has_nulls }
    }
}

fn ends(bounds: Bounds) -> Option<Vector> {
    let pair = |kind, values: [Scalar<'_>; 2]| {
        let mut ends = VectorBuilder::with_capacity(kind, 2);
        values.into_iter().for_each(|value| ends.push(value));
        Some(ends.finish())
    };
    match bounds {
        Bounds::Int(min, max) => pair(Kind::Int, [min, max].map(Scalar::Int)),
        Bounds::Float(min, max) => pair(Kind::Float, [min, max].map(Scalar::Float)),
        Bounds::Decimal { min, max, scale, .. } => {
            pair(Kind::Numeric, [min, max].map(|units| Scalar::Decimal { units: units.into(), scale }))
        }
        Bounds::Bytes { min, max, exact: true } => pair(Kind::Bytes, [Scalar::Bytes(&min), Scalar::Bytes(&max)]),
        Bounds::Bytes { min, max, exact: false } => {
            // The first string after all that start with `max`.
            let mut above = max[..=max.iter().rposition(|&byte| byte < u8::MAX)?].to_vec();
            *above.last_mut()? += 1;
            pair(Kind::Bytes, [Scalar::Bytes(&min), Scalar::Bytes(&above)])
        }
    }
}
