//! What block summaries tell of a term's values, without reading them.

use std::cmp::Ordering;
use std::rc::Rc;

use ao_format::{BlockSummary, Bounds};
use ao_vector::functions::{Comparison, Order, Relation};
use ao_vector::{Dictionary, Kind, Scalar, Vector, VectorBuilder};

/// For each column, a block that holds the rows in question.
pub trait Blocks {
    fn summary(&mut self, column: usize) -> Option<BlockSummary>;

    /// One that has every value of the block.
    fn dictionary(&mut self, column: usize) -> Option<Rc<Dictionary>>;
}

#[derive(Clone)]
pub struct Extent {
    /// Two rows, with no value below the first or above the second. A constant for a term that reads no column, and
    /// `Data::Null` where all values are NULL.
    pub ends: Option<Vector>,
    pub has_nulls: bool,
}

impl Extent {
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
        Outcomes::of_comparison(
            Comparison { relation: Relation::NotEqual, order: Order::Int },
            self,
            &Self::of_value(&Vector::constant(Scalar::Int(0), 1)),
        )
    }

    /// For a test of whether these strings start with `prefix` and maybe meet further conditions.
    pub fn outcomes_of_prefix(&self, prefix: &[u8]) -> Outcomes {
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

/// What a condition may be for some row.
#[derive(Clone, Copy, PartialEq)]
pub struct Outcomes {
    pub can_be_true: bool,
    pub can_be_false: bool,
    pub can_be_null: bool,
}

impl Outcomes {
    pub const ANY: Self = Self { can_be_true: true, can_be_false: true, can_be_null: true };
    pub const TRUE: Self = Self { can_be_true: true, can_be_false: false, can_be_null: false };
    pub const FALSE: Self = Self::TRUE.negated();
    pub const NULL: Self = Self { can_be_true: false, can_be_false: false, can_be_null: true };

    pub const fn negated(self) -> Self {
        Self { can_be_true: self.can_be_false, can_be_false: self.can_be_true, ..self }
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            can_be_true: self.can_be_true || other.can_be_true,
            can_be_false: self.can_be_false && other.can_be_false,
            can_be_null: (self.can_be_null || other.can_be_null) && self != Self::TRUE && other != Self::TRUE,
        }
    }

    /// What two findings about the same condition leave.
    pub fn intersection(self, other: Self) -> Self {
        Self {
            can_be_true: self.can_be_true && other.can_be_true,
            can_be_false: self.can_be_false && other.can_be_false,
            can_be_null: self.can_be_null && other.can_be_null,
        }
    }

    pub fn of_comparison(comparison: Comparison, left: &Extent, right: &Extent) -> Self {
        if left.is_all_null() || right.is_all_null() {
            return Self::NULL;
        }
        let orderings = || {
            let order = Some(comparison.order).filter(|order| order.follows_bounds())?;
            let (left, right) = (left.ends.as_ref()?, right.ends.as_ref()?);
            Some(order.compare(left.get(0), right.get(1))?..=order.compare(left.get(1), right.get(0))?)
        };
        let orderings = orderings().unwrap_or(Ordering::Less..=Ordering::Greater);
        let can_be = |wanted| {
            let all = [Ordering::Less, Ordering::Equal, Ordering::Greater];
            all.into_iter()
                .any(|ordering| orderings.contains(&ordering) && comparison.relation.holds(ordering) == wanted)
        };
        Self { can_be_true: can_be(true), can_be_false: can_be(false), can_be_null: left.has_nulls || right.has_nulls }
    }
}
