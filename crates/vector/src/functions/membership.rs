//! Tests values against an `IN` list.

use foldhash::HashSet;

use super::Order;
use super::decimal::Decimals;
use super::operand::{each_float, each_int, each_string, map};
use crate::{Scalar, Vector, mask, numeric, without_padding};

/// Up to this many integers are each compared with every row, by vector instructions.
const FEW: usize = 4;
/// Integers that lie this close together get a table with a flag for each.
const LARGEST_TABLE: u64 = 1 << 16;

/// The values of a list that are not NULL.
pub struct ValueSet {
    order: Order,
    /// In `order`.
    sorted: Vector,
    members: Members,
}

enum Members {
    Ints(IntSet),
    /// The units at the scale that the last batch had.
    Decimals(Option<(u8, IntSet)>),
    Strings(HashSet<Box<[u8]>>),
}

enum IntSet {
    Few(Vec<i64>),
    /// A flag for each value from the first on, and a last one that is not set.
    Table(i64, Vec<bool>),
    Hashed(HashSet<i64>),
}

impl IntSet {
    fn new(values: Vec<i64>) -> Self {
        let (least, greatest) = super::operand::min_max(&values);
        if values.len() <= FEW {
            Self::Few(values)
        } else if greatest.abs_diff(least) < LARGEST_TABLE {
            let mut flags = vec![false; greatest.abs_diff(least) as usize + 2];
            values.iter().for_each(|value| flags[value.abs_diff(least) as usize] = true);
            Self::Table(least, flags)
        } else {
            Self::Hashed(values.into_iter().collect())
        }
    }

    fn test(&self, values: &[i64]) -> Vec<bool> {
        match self {
            Self::Few(members) => members.iter().fold(vec![false; values.len()], |mut found, &member| {
                mask::or(&mut found, &mask::within(values, member..=member, false));
                found
            }),
            Self::Table(first, flags) => {
                map(values, |value| flags[(value.wrapping_sub(*first) as usize).min(flags.len() - 1)])
            }
            Self::Hashed(members) => map(values, |value| members.contains(&value)),
        }
    }
}

impl ValueSet {
    /// `None` where equality in `order` cannot be looked up.
    pub fn new(order: Order, list: &Vector) -> Option<Self> {
        let mut rows: Vec<u32> = (0..list.len as u32).filter(|&row| list.get(row as usize) != Scalar::Null).collect();
        let values = || rows.iter().map(|&row| list.get(row as usize));
        if !values().all(|value| order.compare(value, value).is_some()) {
            return None;
        }
        let members = match order {
            Order::Int | Order::Float => Members::Ints(IntSet::new(values().filter_map(rank).collect())),
            Order::Decimal => Members::Decimals(None),
            Order::Bytes | Order::Padded => {
                let bytes = |value| {
                    if let Scalar::Bytes(bytes) = value { Some(significant(order, bytes).into()) } else { None }
                };
                Members::Strings(values().filter_map(bytes).collect())
            }
            Order::Interval | Order::DateToTimestamp | Order::TimestampToDate => return None,
        };
        rows.sort_by(|&a, &b| {
            order.compare(list.get(a as usize), list.get(b as usize)).expect("each was compared above")
        });
        Some(Self { order, sorted: list.take(&rows), members })
    }

    /// For flat values, which are in the set. NULL rows get any answer.
    pub fn test(&mut self, values: &Vector) -> Option<Vec<bool>> {
        Some(match &mut self.members {
            Members::Ints(set) if self.order == Order::Float => set.test(&map(each_float(values)?, Order::float_rank)),
            Members::Ints(set) => set.test(each_int(values)?),
            Members::Strings(set) => {
                each_string(values)?.iter().map(|value| set.contains(significant(self.order, value))).collect()
            }
            Members::Decimals(known) => {
                let decimals = Decimals::of(values)?;
                let scale = decimals.scale;
                known.take_if(|(known_scale, _)| *known_scale != scale);
                let at_scale =
                    |row| i64::try_from(numeric::exactly_at(numeric::of_scalar(self.sorted.get(row))?, scale)?).ok();
                let (_, set) = known
                    .get_or_insert_with(|| (scale, IntSet::new((0..self.sorted.len).filter_map(at_scale).collect())));
                set.test(&decimals.narrow(scale)?)
            }
        })
    }

    /// The least member that is not below `limit`. The outer `None` says that `limit` cannot be compared.
    pub fn first_from(&self, limit: Scalar<'_>) -> Option<Option<Scalar<'_>>> {
        let (mut low, mut high) = (0, self.sorted.len);
        while low < high {
            let middle = low.midpoint(high);
            if self.order.compare(self.sorted.get(middle), limit)?.is_lt() {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Some((low < self.sorted.len).then(|| self.sorted.get(low)))
    }
}

fn rank(value: Scalar<'_>) -> Option<i64> {
    match value {
        Scalar::Int(value) => Some(value),
        Scalar::Float(value) => Some(Order::float_rank(value)),
        _ => None,
    }
}

fn significant(order: Order, value: &[u8]) -> &[u8] {
    if order == Order::Padded { without_padding(value) } else { value }
}
