//! Conditions that a scan can test on a column's encoded values.

use std::ops::Bound::{Excluded, Included, Unbounded};

use ao_format::Probe;
use ao_vector::functions::{Comparison, MICROS_PER_DAY, Order, Relation};
use ao_vector::{Batch, Scalar, Vector, numeric};

/// The rows that a filter is applied to.
pub trait Rows {
    /// A column: the given rows of it, or all.
    fn load(&mut self, column: usize, picked: Option<&[u32]>) -> Vector;

    /// Whether a column was too large to load. It is then all NULL, and no condition may see it.
    fn has_declined(&self) -> bool {
        false
    }

    /// Which of all the rows pass. Declines unless that is faster than loading them.
    fn test(&mut self, _column: usize, _probe: &Probe) -> Option<Vec<bool>> {
        None
    }
}

impl Rows for &Batch {
    fn load(&mut self, column: usize, picked: Option<&[u32]>) -> Vector {
        picked.map_or_else(|| self.columns[column].clone(), |rows| self.columns[column].take(rows))
    }
}

/// A term that has none below it.
pub enum Leaf<'a> {
    Column,
    Fixed(Scalar<'a>),
}

/// What a condition on one column asks of it.
#[derive(Clone)]
pub enum Probing {
    /// The condition is true for just the rows that pass.
    Exact(Probe),
    /// For a string that does not have `needle` in it, the condition is `otherwise`.
    Search { needle: Vec<u8>, otherwise: bool },
}

impl Probing {
    pub fn negated(self) -> Option<Self> {
        Some(match self {
            Self::Exact(Probe::IsNull) => Self::Exact(Probe::IsNotNull),
            Self::Exact(Probe::DiffersFrom(number)) => Self::Exact(Probe::Between(Included(number), Included(number))),
            Self::Exact(_) => return None,
            Self::Search { needle, otherwise } => Self::Search { needle, otherwise: !otherwise },
        })
    }

    pub fn search(needle: &[u8], otherwise: bool) -> Option<Self> {
        (!needle.is_empty()).then(|| Self::Search { needle: needle.to_vec(), otherwise })
    }

    /// Of the column, on the left, with `value`.
    pub fn comparison(Comparison { relation, order }: Comparison, value: Scalar<'_>) -> Option<Self> {
        let number = match (order, value) {
            (Order::Int, Scalar::Int(int)) => (int.into(), 0),
            (Order::DateToTimestamp, Scalar::Int(time)) if time % MICROS_PER_DAY == 0 => {
                ((time / MICROS_PER_DAY).into(), 0)
            }
            (Order::Decimal, _) => numeric::of_scalar(value)?,
            (Order::Bytes | Order::Padded, Scalar::Bytes(text)) if relation.is_equality() => {
                return Self::search(text.trim_ascii_end(), relation == Relation::NotEqual);
            }
            _ => return None,
        };
        Some(Self::Exact(match relation {
            Relation::Equal => Probe::Between(Included(number), Included(number)),
            Relation::NotEqual => Probe::DiffersFrom(number),
            Relation::Less => Probe::Between(Unbounded, Excluded(number)),
            Relation::LessOrEqual => Probe::Between(Unbounded, Included(number)),
            Relation::Greater => Probe::Between(Excluded(number), Unbounded),
            Relation::GreaterOrEqual => Probe::Between(Included(number), Unbounded),
        }))
    }
}
