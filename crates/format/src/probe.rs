//! Tests that run on a block's encoded values, and are faster than decoding them.

use std::cmp::Ordering;
use std::ops::{Bound, RangeInclusive};
use std::rc::Rc;

use ao_vector::join::KeySet;
use ao_vector::numeric::{POWERS_OF_TEN, upscale};

/// `units / 10^scale`. An integer has scale 0.
pub type Number = (i128, u8);

/// A test of one column's values. A NULL passes only [`Probe::IsNull`].
#[derive(Clone, Debug, PartialEq)]
pub enum Probe {
    IsNull,
    IsNotNull,
    /// Of integers or numerics.
    Between(Bound<Number>, Bound<Number>),
    DiffersFrom(Number),
    /// Passes the integers in a set. Only a block of runs answers it, with one test for each run.
    Among(Rc<KeySet>),
    /// Passes every string that has these bytes in it, and some others.
    MayContain(Vec<u8>),
}

impl Probe {
    /// One test for both, if they bound a range from either side.
    pub fn and(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Between(low, Bound::Unbounded), Self::Between(Bound::Unbounded, high))
            | (Self::Between(Bound::Unbounded, high), Self::Between(low, Bound::Unbounded)) => {
                Some(Self::Between(*low, *high))
            }
            _ => None,
        }
    }

    /// A range of units at `scale`, which may be empty, and whether the values outside it pass rather than those in it.
    pub(crate) fn units(&self, scale: u8) -> Option<(RangeInclusive<i64>, bool)> {
        let (low, high) = match *self {
            Self::Between(low, high) => (low, high),
            Self::DiffersFrom(number) => (Bound::Included(number), Bound::Included(number)),
            _ => return None,
        };
        let least = match low {
            Bound::Included(number) => round(number, scale)?.1,
            Bound::Excluded(number) => round(number, scale)?.0.saturating_add(1),
            Bound::Unbounded => i128::MIN,
        };
        let greatest = match high {
            Bound::Included(number) => round(number, scale)?.0,
            Bound::Excluded(number) => round(number, scale)?.1.saturating_sub(1),
            Bound::Unbounded => i128::MAX,
        };
        let range = match (least.max(i64::MIN.into()).try_into(), greatest.min(i64::MAX.into()).try_into()) {
            (Ok(least), Ok(greatest)) => least..=greatest,
            _ => RangeInclusive::new(1, 0),
        };
        Some((range, matches!(self, Self::DiffersFrom(_))))
    }
}

/// The number in units at `scale`, rounded down and rounded up.
fn round((units, own_scale): Number, scale: u8) -> Option<(i128, i128)> {
    Some(match own_scale.cmp(&scale) {
        Ordering::Equal => (units, units),
        Ordering::Less => upscale(units, scale - own_scale).map(|units| (units, units))?,
        Ordering::Greater => {
            let divisor = *POWERS_OF_TEN.get(usize::from(own_scale - scale))?;
            let floor = units.div_euclid(divisor);
            (floor, floor + i128::from(floor.checked_mul(divisor) != Some(units)))
        }
    })
}
