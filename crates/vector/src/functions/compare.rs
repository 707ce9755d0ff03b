//! The six comparison operators.

use std::cmp::Ordering;

use super::calendar::{self, MICROS_PER_DAY};
use super::decimal::Decimals;
use super::operand::{Operand, Strings, each_string, fixed_bytes, floats, ints, map, try_zip};
use super::{Environment, Function, Output, interval};
use crate::{Scalar, Vector, mask, numeric, without_padding};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relation {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Relation {
    pub fn holds(self, ordering: Ordering) -> bool {
        match self {
            Self::Equal => ordering.is_eq(),
            Self::NotEqual => ordering.is_ne(),
            Self::Less => ordering.is_lt(),
            Self::LessOrEqual => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::GreaterOrEqual => ordering.is_ge(),
        }
    }

    fn mirrored(self) -> Self {
        match self {
            Self::Equal | Self::NotEqual => self,
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
        }
    }

    pub fn is_equality(self) -> bool {
        matches!(self, Self::Equal | Self::NotEqual)
    }
}

/// How a left value ranks against a right one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Int,
    /// NaN equals itself and is above all else.
    Float,
    Decimal,
    Bytes,
    /// Bytes, without trailing blanks.
    Padded,
    Interval,
    DateToTimestamp,
    TimestampToDate,
}

impl Order {
    /// Whether a block's least and greatest values are those of this order. Bytes are bounded as they are stored.
    pub fn follows_bounds(self) -> bool {
        !matches!(self, Self::Padded | Self::Interval)
    }

    /// `None` for NULL, and for a `numeric` that is no scaled integer.
    #[inline]
    pub fn compare(self, left: Scalar<'_>, right: Scalar<'_>) -> Option<Ordering> {
        Some(match (self, left, right) {
            (Self::Int, Scalar::Int(left), Scalar::Int(right)) => left.cmp(&right),
            (Self::Float, Scalar::Float(left), Scalar::Float(right)) => {
                Self::float_rank(left).cmp(&Self::float_rank(right))
            }
            (Self::Bytes, Scalar::Bytes(left), Scalar::Bytes(right)) => left.cmp(right),
            (Self::Padded, Scalar::Bytes(left), Scalar::Bytes(right)) => {
                without_padding(left).cmp(without_padding(right))
            }
            (Self::Interval, Scalar::Bytes(left), Scalar::Bytes(right)) => {
                interval::rank(left).cmp(&interval::rank(right))
            }
            (Self::DateToTimestamp, Scalar::Int(date), Scalar::Int(right)) => timestamp_rank(date).cmp(&right),
            (Self::TimestampToDate, Scalar::Int(left), Scalar::Int(date)) => left.cmp(&timestamp_rank(date)),
            (Self::Decimal, left, right) => numeric::compare(numeric::of_scalar(left)?, numeric::of_scalar(right)?),
            _ => return None,
        })
    }

    /// An integer that is ordered as the first bytes of strings are.
    #[inline]
    pub fn prefix_rank(value: &[u8]) -> i64 {
        i64::from_be_bytes(std::array::from_fn(|at| value.get(at).copied().unwrap_or(0))) ^ i64::MIN
    }

    /// An integer that is ordered as PostgreSQL orders floats.
    #[inline(always)]
    pub fn float_rank(value: f64) -> i64 {
        // Adding zero makes both zeros the same.
        let bits = (value + 0.0).to_bits() as i64;
        if value.is_nan() { i64::MAX } else { bits ^ ((bits >> 63) & i64::MAX) }
    }
}

/// A date as a timestamp. Dates beyond the last timestamp come just before infinity.
#[inline(always)]
fn timestamp_rank(date: i64) -> i64 {
    match date {
        calendar::DATE_INFINITY => i64::MAX,
        calendar::DATE_MINUS_INFINITY => i64::MIN,
        _ => date.saturating_mul(MICROS_PER_DAY).min(i64::MAX - 1),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Comparison {
    pub relation: Relation,
    pub order: Order,
}

impl Comparison {
    /// `name` is that of the operator's C function.
    pub fn find(name: &str, environment: &dyn Environment) -> Option<Self> {
        let (name, across) = match name {
            _ if name.starts_with("date_") && name.ends_with("_timestamp") => {
                (name.get(..7)?, Some(Order::DateToTimestamp))
            }
            _ if name.starts_with("timestamp_") && name.ends_with("_date") => {
                (name.get(..12)?, Some(Order::TimestampToDate))
            }
            _ => (name, None),
        };
        let (family, relation) = name.split_at_checked(name.len().checked_sub(2)?)?;
        let relation = match relation {
            "eq" => Relation::Equal,
            "ne" => Relation::NotEqual,
            "lt" => Relation::Less,
            "le" => Relation::LessOrEqual,
            "gt" => Relation::Greater,
            "ge" => Relation::GreaterOrEqual,
            _ => return None,
        };
        let is_bytewise =
            || if relation.is_equality() { environment.equates_bytewise() } else { environment.orders_bytewise() };
        let order = match family.trim_end_matches('_') {
            "int2" | "int4" | "int8" | "int24" | "int42" | "int28" | "int82" | "int48" | "int84" => Order::Int,
            "bool" | "date" | "time" | "timestamp" | "cash" => across.unwrap_or(Order::Int),
            // These are not ordered as their signed integers are.
            "oid" | "char" | "enum" if relation.is_equality() => Order::Int,
            "float4" | "float8" | "float48" | "float84" => Order::Float,
            "numeric" => Order::Decimal,
            "interval" => Order::Interval,
            "bytea" | "uuid" | "text_pattern" => Order::Bytes,
            "text" if is_bytewise() => Order::Bytes,
            "bpchar" if is_bytewise() => Order::Padded,
            _ => return None,
        };
        Some(Self { relation, order })
    }

    /// The same test with its operands swapped.
    pub fn mirrored(self) -> Self {
        let order = match self.order {
            Order::DateToTimestamp => Order::TimestampToDate,
            Order::TimestampToDate => Order::DateToTimestamp,
            order => order,
        };
        Self { relation: self.relation.mirrored(), order }
    }

    pub fn function(self) -> Function {
        let cost = if matches!(self.order, Order::Bytes | Order::Padded | Order::Interval) { 2 } else { 1 };
        Function::total(move |arguments| self.flags(&arguments[0], &arguments[1]).map(Output::Flags)).costing(cost)
    }

    fn flags(self, left: &Vector, right: &Vector) -> Option<Vec<bool>> {
        let relation = self.relation;
        match self.order {
            Order::Int => relate_ints(relation, ints(left)?, ints(right)?),
            Order::Float => relate_ranks(relation, floats(left)?, floats(right)?, Order::float_rank),
            Order::Decimal => relate_decimals(relation, &Decimals::of(left)?, &Decimals::of(right)?),
            Order::Bytes => relate_strings(relation, left, right, |value| value),
            Order::Padded => relate_strings(relation, left, right, without_padding),
            Order::Interval => relate_rows(relation, left, right, interval::rank),
            Order::DateToTimestamp => relate_dates(relation, ints(left)?, ints(right)?),
            Order::TimestampToDate => relate_dates(relation.mirrored(), ints(right)?, ints(left)?),
        }
    }
}

fn relate_ints(relation: Relation, left: Operand<i64>, right: Operand<i64>) -> Option<Vec<bool>> {
    let (left, right) = match (left, right) {
        (Operand::Each(left), Operand::Each(right)) => (left, right),
        (Operand::Each(values), Operand::All(limit)) => return Some(relate_to_constant(relation, values, limit)),
        (Operand::All(limit), Operand::Each(values)) => {
            return Some(relate_to_constant(relation.mirrored(), values, limit));
        }
        (Operand::All(_), Operand::All(_)) => return None,
    };
    Some(match relation {
        Relation::Equal | Relation::NotEqual => mask::equal(left, right, relation == Relation::NotEqual),
        Relation::Greater | Relation::LessOrEqual => mask::greater(left, right, relation == Relation::LessOrEqual),
        Relation::Less | Relation::GreaterOrEqual => mask::greater(right, left, relation == Relation::GreaterOrEqual),
    })
}

fn relate_to_constant(relation: Relation, values: &[i64], limit: i64) -> Vec<bool> {
    let (range, is_outside) = match relation {
        Relation::Equal | Relation::NotEqual => (limit..=limit, relation == Relation::NotEqual),
        Relation::LessOrEqual | Relation::Greater => (i64::MIN..=limit, relation == Relation::Greater),
        Relation::GreaterOrEqual | Relation::Less => (limit..=i64::MAX, relation == Relation::Less),
    };
    mask::within(values, range, is_outside)
}

/// Relates values by the integers that `rank` gives them.
fn relate_ranks<T: Copy>(
    relation: Relation,
    left: Operand<T>,
    right: Operand<T>,
    rank: impl Fn(T) -> i64 + Copy,
) -> Option<Vec<bool>> {
    with_ranks(left, rank, |left| with_ranks(right, rank, |right| relate_ints(relation, left, right)))
}

fn with_ranks<T: Copy, R>(values: Operand<T>, rank: impl Fn(T) -> i64, work: impl FnOnce(Operand<i64>) -> R) -> R {
    match values {
        Operand::Each(values) => work(Operand::Each(&map(values, rank))),
        Operand::All(value) => work(Operand::All(rank(value))),
    }
}

fn relate_dates(relation: Relation, dates: Operand<i64>, timestamps: Operand<i64>) -> Option<Vec<bool>> {
    match timestamps {
        Operand::All(timestamp) if timestamp % MICROS_PER_DAY == 0 => {
            relate_ints(relation, dates, Operand::All(timestamp / MICROS_PER_DAY))
        }
        _ => with_ranks(dates, timestamp_rank, |dates| relate_ints(relation, dates, timestamps)),
    }
}

fn relate_decimals(relation: Relation, left: &Decimals, right: &Decimals) -> Option<Vec<bool>> {
    let scale = left.scale.max(right.scale);
    if let (Some(left_units), Some(right_units)) = (left.narrow(scale), right.narrow(scale)) {
        return relate_ints(relation, left.operand(&left_units), right.operand(&right_units));
    }
    let (left_units, right_units) = (left.wide(scale)?, right.wide(scale)?);
    try_zip(left.operand(&left_units), right.operand(&right_units), |a, b| (relation.holds(a.cmp(&b)), false))
}

fn relate_strings(
    relation: Relation,
    left: &Vector,
    right: &Vector,
    significant: impl Fn(&[u8]) -> &[u8],
) -> Option<Vec<bool>> {
    if let (true, Some(values), Some(wanted)) = (relation.is_equality(), each_string(left), fixed_bytes(right)) {
        let (wanted, is_negated) = (significant(wanted), relation == Relation::NotEqual);
        let is_wanted = |value: &[u8]| value.len() == wanted.len() && value.last() == wanted.last() && value == wanted;
        return Some(values.iter().map(|value| is_wanted(significant(value)) != is_negated).collect());
    }
    relate_rows(relation, left, right, significant)
}

fn relate_rows<'a, R: Ord>(
    relation: Relation,
    left: &'a Vector,
    right: &'a Vector,
    rank: impl Fn(&'a [u8]) -> R,
) -> Option<Vec<bool>> {
    let (rows, left, right) = (0..left.len, Strings::of(left)?, Strings::of(right)?);
    Some(rows.map(|row| relation.holds(rank(left.get(row)).cmp(&rank(right.get(row))))).collect())
}
