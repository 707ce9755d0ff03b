//! Assignment casts. A value that has none for a column stays as it is, for the column's type to read its spelling.

use super::{NANOSECONDS, SECONDS_A_DAY, Value, Zone, is_infinite, to_microseconds};
use crate::value::Kind;

const MICROSECONDS_A_DAY: i128 = SECONDS_A_DAY as i128 * 1_000_000;

impl Value<'_> {
    /// Unlike the server's cast, this never rounds a fraction to an integer.
    pub fn cast(self, kind: Kind, zone: &Zone) -> Self {
        match (self, kind) {
            (value @ (Self::Null | Self::Text(_) | Self::Json(_)), _) => value,
            (Self::Bytes(bytes), Kind::Uuid) if bytes.len() == 16 => Self::Uuid(std::array::from_fn(|at| bytes[at])),
            (value @ Self::Bytes(_), Kind::Bytea | Kind::Other) => value,
            // Some writers do not label their strings.
            (Self::Bytes(bytes), _) => Self::Text(bytes),
            (value, Kind::Json | Kind::Jsonb) => value.into_json(),
            (Self::List(elements), Kind::Text { .. }) if !elements.iter().any(Self::has_object) => {
                Self::List(elements.into_iter().map(|element| element.cast(kind, zone)).collect())
            }
            (value @ (Self::List(_) | Self::Object(_)), _) => value.into_json(),

            (Self::Integer(whole), Kind::Float32) => Self::Float32(whole as f32),
            (Self::Integer(whole), Kind::Float64) => Self::Float64(whole as f64),
            (Self::Integer(whole), Kind::Numeric { .. }) => Self::Decimal { units: whole.into(), scale: 0 },
            (Self::Float32(float), Kind::Numeric { .. }) if float.is_finite() => rounded(float.into(), f32::DIGITS),
            (Self::Float64(float), Kind::Numeric { .. }) if float.is_finite() => rounded(float, f64::DIGITS),
            (Self::Float32(float), Kind::Float64) => Self::Float64(float.into()),
            (Self::Float64(float), Kind::Float32) if fits_float32(float) => Self::Float32(float as f32),
            (Self::Float32(float), _) if kind.is_integer() && is_whole(float.into()) => Self::Integer(float as i64),
            (Self::Float64(float), _) if kind.is_integer() && is_whole(float) => Self::Integer(float as i64),
            (Self::Decimal { units, scale }, _) if kind.is_integer() => {
                let power = 10i128.checked_pow(scale.into()).filter(|power| units % power == 0);
                power
                    .and_then(|power| (units / power).try_into().ok())
                    .map_or(Self::Decimal { units, scale }, Self::Integer)
            }

            (Self::Date(days), Kind::Timestamp | Kind::TimestampTz { .. }) => {
                let seconds = if is_infinite(days) { days } else { days.saturating_mul(SECONDS_A_DAY) };
                Self::Timestamp { seconds, nanoseconds: 0, offset: None }
            }
            (Self::Timestamp { seconds, nanoseconds, offset }, _) => {
                timestamp_as(kind, seconds, nanoseconds, offset, zone)
            }
            (Self::Time { nanoseconds, .. }, Kind::Time) => Self::Time { nanoseconds, offset: None },
            (Self::Time { nanoseconds, offset: None }, Kind::Interval) => {
                Self::Interval { months: 0, days: 0, microseconds: to_microseconds(nanoseconds).into() }
            }
            (Self::Interval { microseconds, .. }, Kind::Time) => {
                Self::Time { nanoseconds: microseconds.rem_euclid(MICROSECONDS_A_DAY) as i64 * 1000, offset: None }
            }
            (value, _) => value,
        }
    }

    /// Casts a list's elements, and those of the lists in it, for an array of `element`.
    pub fn cast_elements(self, element: Kind, zone: &Zone) -> Self {
        let Self::List(elements) = self else { return self.cast(Kind::Array, zone) };
        let cast = |value: Self| match value {
            Self::List(_) if !element.is_json() => value.cast_elements(element, zone),
            _ => value.cast(element, zone),
        };
        Self::List(elements.into_iter().map(cast).collect())
    }

    fn has_object(&self) -> bool {
        matches!(self, Self::Object(_)) || matches!(self, Self::List(elements) if elements.iter().any(Self::has_object))
    }

    pub fn into_json(self) -> Self {
        if self == Self::Null {
            return self;
        }
        let mut json = Vec::new();
        self.write_json(&mut json);
        Self::Json(json.into())
    }
}

fn timestamp_as(
    kind: Kind,
    mut seconds: i64,
    nanoseconds: u32,
    mut offset: Option<i32>,
    zone: &Zone,
) -> Value<'static> {
    if is_infinite(seconds) {
        return match kind {
            Kind::Date => Value::Date(seconds),
            Kind::Time | Kind::TimeTz => Value::Null,
            _ => Value::Timestamp { seconds, nanoseconds, offset: None },
        };
    }
    if offset == Some(0) && kind.shows_local_time() {
        let local = zone.offset_at(seconds);
        (seconds, offset) = (seconds.saturating_add(local.into()), Some(local));
    }
    let time_of_day = seconds.rem_euclid(SECONDS_A_DAY) * NANOSECONDS + i64::from(nanoseconds);
    match kind {
        Kind::Date => Value::Date(seconds.div_euclid(SECONDS_A_DAY)),
        Kind::Time => Value::Time { nanoseconds: time_of_day, offset: None },
        Kind::TimeTz => Value::Time { nanoseconds: time_of_day, offset },
        Kind::Timestamp => Value::Timestamp { seconds, nanoseconds, offset: None },
        _ => Value::Timestamp { seconds, nanoseconds, offset },
    }
}

fn is_whole(float: f64) -> bool {
    float.fract() == 0.0 && (i64::MIN as f64..-(i64::MIN as f64)).contains(&float)
}

fn fits_float32(float: f64) -> bool {
    let narrow = float as f32;
    narrow.is_infinite() == float.is_infinite() && (narrow == 0.0) == (float == 0.0)
}

/// The float's first `digits` digits, which are all that the server's cast keeps.
fn rounded(float: f64, digits: u32) -> Value<'static> {
    // Most floats that go to a numeric are short decimals, which need no printing.
    let limit = 10u64.pow(digits) as f64;
    for scale in 0..=6 {
        let power = 10u64.pow(scale.into()) as f64;
        let units = (float * power).round();
        if units.abs() < limit && units / power == float {
            return Value::Decimal { units: (units as i64).into(), scale };
        }
    }
    let scientific = format!("{float:.*e}", digits as usize - 1);
    let (mantissa, exponent) = scientific.split_once('e').expect("it has an exponent");
    let mantissa = mantissa.trim_end_matches('0').trim_end_matches('.');
    let fraction_digits = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32);
    let scale = fraction_digits - exponent.parse::<i32>().expect("it is a number");
    match (mantissa.replace('.', "").parse(), u8::try_from(scale)) {
        (Ok(units), Ok(scale)) => Value::Decimal { units, scale },
        _ => Value::Number(format!("{mantissa}e{exponent}").into_bytes().into()),
    }
}
