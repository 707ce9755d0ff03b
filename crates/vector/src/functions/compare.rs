//! The six comparison operators.

use std::cmp::Ordering;

use super::calendar::{self, MICROS_PER_DAY};
use super::decimal::Decimals;
use super::entry::{Entry, Site, total};
use super::operand::{Operand, Strings, each_string, fixed_bytes, floats, ints, map, try_zip};
use super::{Environment, Function, Kernel, Output, Test, interval};
use crate::catalog::{Comparable, Type};
use crate::{Scalar, Vector, mask, numeric, without_padding};

/// The functions of one operator, whose names end in `$suffix`. Their types say how values compare.
macro_rules! operator {
    ($suffix:literal, $relation:expr) => {
        total(
            concat!(
                "{int2|int4|int8|int24|int42|int28|int82|int48|int84|float4|float8|float48|float84}",
                $suffix,
                "; {bool|char|oid|bytea|text|bpchar|text_|enum_|pg_lsn_|cash_|numeric_|uuid_|macaddr_|macaddr8_}",
                $suffix,
                "; {date|time|timestamp|timestamptz|interval}_",
                $suffix,
                "; date_",
                $suffix,
                "_timestamp; timestamp_",
                $suffix,
                "_date"
            ),
            |site| Comparison::at(site, $relation).expect("the entry applies").kernel(),
        )
        .only_where(|site| Comparison::at(site, $relation).is_some())
    };
}

/// The same for a `timestamptz` against a date or a timestamp.
macro_rules! zoned {
    ($suffix:literal, $relation:expr) => {
        total(concat!("{date|timestamp}_", $suffix, "_timestamptz; timestamptz_", $suffix, "_{date|timestamp}"), |_| {
            Comparison { relation: $relation, order: Order::Int }.kernel()
        })
        .converting_to(Type::Timestamptz)
    };
}

pub const ENTRIES: &[Entry] = &[
    operator!("eq", Relation::Equal),
    operator!("ne", Relation::NotEqual),
    operator!("lt", Relation::Less),
    operator!("le", Relation::LessOrEqual),
    operator!("gt", Relation::Greater),
    operator!("ge", Relation::GreaterOrEqual),
    zoned!("eq", Relation::Equal),
    zoned!("ne", Relation::NotEqual),
    zoned!("lt", Relation::Less),
    zoned!("le", Relation::LessOrEqual),
    zoned!("gt", Relation::Greater),
    zoned!("ge", Relation::GreaterOrEqual),
    total("text_pattern_lt", |_| by_bytes(Relation::Less)),
    total("text_pattern_le", |_| by_bytes(Relation::LessOrEqual)),
    total("text_pattern_gt", |_| by_bytes(Relation::Greater)),
    total("text_pattern_ge", |_| by_bytes(Relation::GreaterOrEqual)),
];

fn by_bytes(relation: Relation) -> Kernel {
    Comparison { relation, order: Order::Bytes }.kernel()
}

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
        let padded = || std::array::from_fn(|at| value.get(at).copied().unwrap_or(0));
        i64::from_be_bytes(value.first_chunk().copied().unwrap_or_else(padded)) ^ i64::MIN
    }

    /// For an order of values that are held as bytes: an integer such that a value with a lesser one is less.
    #[inline]
    pub fn rough_rank(self, value: &[u8]) -> i64 {
        match self {
            Self::Bytes => Self::prefix_rank(value),
            Self::Padded => Self::prefix_rank(without_padding(value)),
            Self::Interval => interval::rank(value).clamp(i64::MIN.into(), i64::MAX.into()) as i64,
            _ => 0,
        }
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
    /// For two values of one type.
    pub fn of_type(relation: Relation, operands: Type, environment: &dyn Environment) -> Option<Self> {
        let order = match operands.comparable() {
            Comparable::Fully(order) => order,
            Comparable::ForEquality(order) if relation.is_equality() => order,
            Comparable::ByCollation(order) if relation.is_equality() && environment.equates_bytewise() => order,
            Comparable::ByCollation(order) if !relation.is_equality() && environment.orders_bytewise() => order,
            _ => return None,
        };
        Some(Self { relation, order })
    }

    fn at(site: &Site, relation: Relation) -> Option<Self> {
        match site.arguments {
            [Type::Date, Type::Timestamp] => Some(Self { relation, order: Order::DateToTimestamp }),
            [Type::Timestamp, Type::Date] => Some(Self { relation, order: Order::TimestampToDate }),
            _ => Self::of_type(relation, site.arguments[0], site.environment),
        }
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
        Function::new(self.kernel(), &[], 1)
    }

    fn kernel(self) -> Kernel {
        Kernel::new(move |arguments| self.flags(&arguments[0], &arguments[1]).map(Output::Flags))
            .testing(Test::Comparison(self))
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
