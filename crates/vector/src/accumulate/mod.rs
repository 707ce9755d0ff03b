//! The running states of aggregates, one for each group, with exactly PostgreSQL's results.

mod big;
mod bits;
mod count;
mod entry;
mod extreme;
mod float;
mod integer;
mod interval;
mod numeric_extreme;
mod numeric_spread;
mod numeric_sum;
mod regression;
mod sliding;
mod states;
mod text_extreme;

use std::cmp::Ordering;
use std::rc::Rc;

pub use self::entry::{Builtin, Entry, Growth};
pub use self::extreme::{float_of_order, float_order};
pub use self::regression::Statistic;
pub use self::sliding::{Arguments, Frame, Reader, Sliding, Stop};
use crate::group::Groups;
use crate::{Scalar, Vector};

/// A result that its type cannot hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    Float,
    Numeric,
    Interval,
}

/// What is computed from a state. Several aggregates may share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// The count, sum, minimum or maximum itself.
    Value,
    Average,
    /// The variance of a sample or of a population, or its square root.
    Spread {
        sample: bool,
        root: bool,
    },
    OfPairs(Statistic),
    /// The result of one of the final functions of an accumulator that has no kernel.
    Foreign(usize),
}

/// What is known of the non-NULL values of some rows without reading them. `Scalar::Null` stands for unknown.
#[derive(Clone, Copy, Debug)]
pub struct Summary<'a> {
    pub count: u32,
    /// A `Scalar::Decimal`, for integers too.
    pub total: Scalar<'a>,
    pub least: Scalar<'a>,
    pub greatest: Scalar<'a>,
}

/// The states of one aggregate.
pub trait Accumulator {
    /// Adds empty states until there are `groups`.
    fn grow(&mut self, groups: usize);

    fn clear(&mut self);

    fn memory(&self) -> usize;

    /// Whether rows with a NULL argument are left out before `update`.
    fn skips_nulls(&self) -> bool {
        true
    }

    /// Takes in at least one row.
    fn update(&mut self, groups: &Groups, arguments: &[Vector]) -> Result<(), Overflow>;

    /// Whether a summary tells enough to stand for its rows, of which at least one is not NULL.
    fn accepts(&self, _summary: &Summary<'_>) -> bool {
        false
    }

    /// Adds the rows of a summary that it accepts to the first group.
    fn add_summary(&mut self, _summary: &Summary<'_>) {}

    /// How many vectors `export` makes. `None` if states cannot be merged.
    fn state_width(&self) -> Option<usize> {
        None
    }

    /// The states of the given groups, for `merge`. Only windows use those groups again.
    fn export(&mut self, _groups: &[u32]) -> Vec<Vector> {
        unreachable!("the states cannot be merged")
    }

    fn merge(&mut self, _groups: &Groups, _states: &[Vector]) -> Result<(), Overflow> {
        unreachable!("the states cannot be merged")
    }

    /// For each pair in turn, merges the second group's state into the first's.
    fn merge_within(&mut self, steps: &[(u32, u32)]) -> Result<(), Overflow> {
        steps.iter().try_for_each(|&(into, from)| {
            let state = self.export(&[from]);
            self.merge(&Groups::single(into, 1), &state)
        })
    }

    fn finish(&mut self, output: Output, groups: &[u32]) -> Result<Vector, Overflow>;
}

/// Which end of the order an aggregate keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Least,
    Greatest,
}

impl End {
    /// Whether a value that compares so with the best one takes its place. As in PostgreSQL, the last of equals stays.
    #[inline]
    fn prefers(self, order: Ordering) -> bool {
        order != if self == Self::Least { Ordering::Greater } else { Ordering::Less }
    }

    fn of<'a>(self, summary: &Summary<'a>) -> Scalar<'a> {
        if self == Self::Least { summary.least } else { summary.greatest }
    }
}

/// The order of strings under a collation.
pub type Collation = Rc<dyn Fn(&[u8], &[u8]) -> Ordering>;

/// Every aggregate that has a kernel, by the file of that kernel.
pub const ENTRIES: &[&[Entry]] = &[
    count::ENTRIES,
    integer::ENTRIES,
    numeric_sum::ENTRIES,
    numeric_spread::ENTRIES,
    float::ENTRIES,
    interval::ENTRIES,
    extreme::ENTRIES,
    bits::ENTRIES,
    regression::ENTRIES,
];
