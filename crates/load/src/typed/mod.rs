//! Values that a source stores with their types, and their way into a column.
//!
//! Nothing here reads text that a person wrote: `value` does that.

mod binary;
mod cast;
mod data_type;
mod spell;
mod zone;

use std::borrow::Cow;

pub use binary::{read_binary, write_binary_array};
pub use data_type::DataType;
pub use spell::write_decimal;
pub use zone::Zone;

pub const NANOSECONDS: i64 = 1_000_000_000;
pub const SECONDS_A_DAY: i64 = 86_400;
/// As a date's days or a timestamp's seconds. Its negative is minus infinity.
pub const INFINITY: i64 = i64::MAX;

#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Integer(i64),
    Float32(f32),
    Float64(f64),
    /// A whole number of tenths, hundredths and so on, as `scale` says.
    Decimal {
        units: i128,
        scale: u8,
    },
    /// A number as the server reads it, unless the source is damaged.
    Number(Cow<'a, [u8]>),
    /// Any other value as the server reads it, unless the source is damaged.
    Spelled(&'a [u8]),
    /// Days from 1970.
    Date(i64),
    /// An `offset` is in seconds east of UTC.
    Time {
        nanoseconds: i64,
        offset: Option<i32>,
    },
    /// The time on the clocks of `offset`, from 1970.
    Timestamp {
        seconds: i64,
        nanoseconds: u32,
        offset: Option<i32>,
    },
    Interval {
        months: i32,
        days: i32,
        microseconds: i128,
    },
    Uuid([u8; 16]),
    Bytes(&'a [u8]),
    /// A string, which may not be valid UTF-8.
    Text(&'a [u8]),
    Json(Cow<'a, [u8]>),
    List(Vec<Self>),
    /// A struct's or a map's keys and values.
    Object(Vec<(Self, Self)>),
}

impl Value<'_> {
    #[inline(always)]
    pub fn owns_memory(&self) -> bool {
        matches!(self, Self::Number(_) | Self::Json(_) | Self::List(_) | Self::Object(_))
    }

    /// `count` units, of which `PER_SECOND` make a second. DuckDB stores the infinities as the extreme counts.
    #[inline(always)]
    pub fn timestamp<const PER_SECOND: i64>(count: i64, offset: Option<i32>) -> Self {
        if count.unsigned_abs() == INFINITY as u64 {
            return Self::Timestamp { seconds: count, nanoseconds: 0, offset };
        }
        let nanoseconds = (count.rem_euclid(PER_SECOND) * (NANOSECONDS / PER_SECOND)) as u32;
        Self::Timestamp { seconds: count.div_euclid(PER_SECOND), nanoseconds, offset }
    }
}

/// To the nearest, and a half to the even one, as the server rounds.
#[inline]
pub fn to_microseconds(nanoseconds: i64) -> i64 {
    let (whole, rest) = (nanoseconds.div_euclid(1000), nanoseconds.rem_euclid(1000));
    whole + i64::from(rest + (whole & 1) > 500)
}

fn is_infinite(count: i64) -> bool {
    count.unsigned_abs() == INFINITY as u64
}
