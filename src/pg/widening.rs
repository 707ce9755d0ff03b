//! Puts dates and timestamps of different types on one scale, where they compare as PostgreSQL's operators compare them.

use ao_vector::catalog::Type;
use ao_vector::functions::{Comparison, Order};
use ao_vector::{Kind, Scalar, Vector, VectorBuilder};
use pgrx::pg_sys::{self, Oid};

use super::plan::environment::Collation;
use super::plan::{Expr, builtins, expr};

/// How an operator compares its arguments, once each has been widened.
#[derive(Clone, Copy)]
pub struct Ranking {
    pub comparison: Comparison,
    common_type: Option<Type>,
}

impl Ranking {
    pub fn of(operator: Oid, collation: Oid) -> Option<Self> {
        let function = builtins::function(expr::operator_function(operator))?;
        let comparison = function.converted_comparison(&Collation(collation))?;
        Some(match comparison.order {
            Order::DateToTimestamp | Order::TimestampToDate => {
                Self { comparison: Comparison { order: Order::Int, ..comparison }, common_type: Some(Type::Timestamp) }
            }
            _ => Self { comparison, common_type: function.entry.converts_to },
        })
    }

    pub fn widening(self, argument: Expr) -> Widening {
        match (expr::type_of(argument), self.common_type) {
            (pg_sys::DATEOID, Some(Type::Timestamp)) => Widening::DateToTimestamp,
            (pg_sys::DATEOID, Some(Type::Timestamptz)) => Widening::DateToZoned,
            (pg_sys::TIMESTAMPOID, Some(Type::Timestamptz)) => Widening::TimestampToZoned,
            _ => Widening::None,
        }
    }
}

/// Unlike a cast, it never fails.
#[derive(Clone, Copy, PartialEq)]
pub enum Widening {
    None,
    DateToTimestamp,
    DateToZoned,
    TimestampToZoned,
}

impl Widening {
    /// A local time that the clocks skip comes after the first ones that follow the gap.
    pub fn keeps_order(self) -> bool {
        self != Self::TimestampToZoned
    }

    #[inline]
    pub fn value(self, value: Scalar<'_>) -> Scalar<'_> {
        let Scalar::Int(narrow) = value else { return value };
        let mut overflow = 0;
        // SAFETY: given a place for it, these functions report an overflow there, and raise no error.
        let wide = unsafe {
            match self {
                Self::None => return value,
                Self::DateToTimestamp => pg_sys::date2timestamp_opt_overflow(narrow as i32, &raw mut overflow),
                Self::DateToZoned => pg_sys::date2timestamptz_opt_overflow(narrow as i32, &raw mut overflow),
                Self::TimestampToZoned => pg_sys::timestamp2timestamptz_opt_overflow(narrow, &raw mut overflow),
            }
        };
        // What overflows lies between the finite values and infinity.
        Scalar::Int(match overflow {
            0 => wide,
            1.. => i64::MAX - 1,
            _ => i64::MIN + 1,
        })
    }

    pub fn values(self, values: Vector) -> Vector {
        if self == Self::None {
            return values;
        }
        let mut wide = VectorBuilder::with_capacity(Kind::Int, values.len);
        (0..values.len).for_each(|row| wide.push(self.value(values.get(row))));
        wide.finish()
    }
}
