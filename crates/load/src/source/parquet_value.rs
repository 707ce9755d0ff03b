//! What Parquet's values mean, as SQL types and as text.

use std::io::{self, Write};

use num_bigint::BigInt;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as Physical};
use parquet::record::Field;
use parquet::schema::types::ColumnDescriptor;
use serde_json::Value as Json;

use super::typed;

/// The reading of a column's stored values.
#[derive(Clone, Copy)]
pub enum Meaning {
    Plain(&'static str),
    Unsigned(&'static str),
    Decimal { precision: i32, scale: usize },
    Date,
    Time { nanoseconds_each: i128 },
    Timestamp { nanoseconds_each: i128, is_utc: bool },
    Text(&'static str),
    Uuid,
    HalfFloat,
    Interval,
}

impl Meaning {
    pub fn of(column: &ColumnDescriptor) -> Self {
        let nanoseconds = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => 1_000_000,
            TimeUnit::MICROS => 1000,
            TimeUnit::NANOS => 1,
        };
        match (column.logical_type_ref(), column.converted_type(), column.physical_type()) {
            (Some(LogicalType::Timestamp(moment)), ..) => {
                Self::Timestamp { nanoseconds_each: nanoseconds(&moment.unit), is_utc: moment.is_adjusted_to_u_t_c }
            }
            (Some(LogicalType::Time(time)), ..) => Self::Time { nanoseconds_each: nanoseconds(&time.unit) },
            (Some(LogicalType::Uuid), ..) => Self::Uuid,
            (Some(LogicalType::Float16), ..) => Self::HalfFloat,
            (_, ConvertedType::TIMESTAMP_MILLIS, _) => Self::Timestamp { nanoseconds_each: 1_000_000, is_utc: true },
            (_, ConvertedType::TIMESTAMP_MICROS, _) => Self::Timestamp { nanoseconds_each: 1000, is_utc: true },
            (_, ConvertedType::TIME_MILLIS, _) => Self::Time { nanoseconds_each: 1_000_000 },
            (_, ConvertedType::TIME_MICROS, _) => Self::Time { nanoseconds_each: 1000 },
            (_, ConvertedType::DATE, _) => Self::Date,
            (_, ConvertedType::DECIMAL, _) => {
                Self::Decimal { precision: column.type_precision(), scale: column.type_scale().clamp(0, 1000) as usize }
            }
            (_, ConvertedType::UTF8 | ConvertedType::ENUM, _) => Self::Text("text"),
            (_, ConvertedType::JSON, _) => Self::Text("jsonb"),
            (_, ConvertedType::INTERVAL, _) => Self::Interval,
            (_, ConvertedType::INT_8 | ConvertedType::INT_16 | ConvertedType::UINT_8, _) => Self::Plain("smallint"),
            (_, ConvertedType::UINT_32, _) => Self::Unsigned("bigint"),
            (_, ConvertedType::UINT_64, _) => Self::Unsigned("numeric(20)"),
            (.., Physical::BOOLEAN) => Self::Plain("boolean"),
            (.., Physical::INT32) => Self::Plain("integer"),
            (.., Physical::INT64) => Self::Plain("bigint"),
            (.., Physical::INT96) => Self::Timestamp { nanoseconds_each: 1, is_utc: false },
            (.., Physical::FLOAT) => Self::Plain("real"),
            (.., Physical::DOUBLE) => Self::Plain("double precision"),
            (.., Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY) => Self::Plain("bytea"),
        }
    }

    pub fn sql_type(self) -> String {
        match self {
            Self::Decimal { precision, scale } => return format!("numeric({precision},{scale})"),
            Self::Plain(name) | Self::Unsigned(name) | Self::Text(name) => name,
            Self::Date => "date",
            Self::Time { .. } => "time",
            Self::Timestamp { is_utc: true, .. } => "timestamptz",
            Self::Timestamp { is_utc: false, .. } => "timestamp",
            Self::Uuid => "uuid",
            Self::HalfFloat => "real",
            Self::Interval => "interval",
        }
        .to_owned()
    }

    /// `unsigned` is the same bits without a sign.
    pub fn write_integer(self, value: i64, unsigned: u64, out: &mut Vec<u8>) -> io::Result<()> {
        // DuckDB stores the infinities as the extreme values.
        let extreme = if matches!(self, Self::Date) { i32::MAX as u64 } else { i64::MAX as u64 };
        match self {
            Self::Date | Self::Timestamp { .. } if value.unsigned_abs() == extreme => {
                out.write_all(if value < 0 { b"-infinity" } else { b"infinity" })
            }
            Self::Unsigned(_) => out.write_all(itoa::Buffer::new().format(unsigned).as_bytes()),
            Self::Decimal { scale, .. } => typed::write_decimal(value, scale, out),
            Self::Date => typed::write_date(value, out),
            Self::Time { nanoseconds_each } => typed::write_time(i128::from(value) * nanoseconds_each, out),
            Self::Timestamp { nanoseconds_each, is_utc } => {
                typed::write_timestamp(i128::from(value) * nanoseconds_each, if is_utc { "+00" } else { "" }, out)
            }
            _ => out.write_all(itoa::Buffer::new().format(value).as_bytes()),
        }
    }

    pub fn write_bytes(self, bytes: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match (self, bytes.as_chunks()) {
            (Self::Text(_), _) => out.extend_from_slice(bytes),
            (Self::Decimal { scale, .. }, _) => typed::write_decimal(BigInt::from_signed_bytes_be(bytes), scale, out)?,
            (Self::Uuid, ([_, _, _, _], [])) => {
                for (index, group) in [0..4, 4..6, 6..8, 8..10, 10..16].into_iter().enumerate() {
                    out.extend((index > 0).then_some(b'-'));
                    typed::write_hex(&bytes[group], out);
                }
            }
            (Self::HalfFloat, ([], &[low, high])) => {
                write!(out, "{:?}", half::f16::from_le_bytes([low, high]).to_f32())?
            }
            (Self::Interval, (&[months, days, milliseconds], [])) => {
                let [months, days, milliseconds] = [months, days, milliseconds].map(u32::from_le_bytes);
                write!(out, "{months} months {days} days {milliseconds} milliseconds")?;
            }
            _ => typed::write_bytea(bytes, out),
        }
        Ok(())
    }
}

/// A struct, a map or a list of those, as JSON.
pub fn to_json(field: &Field) -> io::Result<Json> {
    let mut text = Vec::new();
    match field {
        Field::Null => return Ok(Json::Null),
        Field::Bool(value) => return Ok(Json::Bool(*value)),
        // Reading it back from text could change the last digit.
        Field::Double(value) if value.is_finite() => return Ok((*value).into()),
        Field::Str(value) => return Ok(Json::String(value.clone())),
        Field::Group(row) => return row.get_column_iter().map(|(name, value)| Ok((name, to_json(value)?))).collect(),
        Field::ListInternal(list) => return list.elements().iter().map(to_json).collect(),
        Field::MapInternal(map) => {
            let name = |key: Json| key.as_str().map_or_else(|| key.to_string(), str::to_owned);
            return map.entries().iter().map(|(key, value)| Ok((name(to_json(key)?), to_json(value)?))).collect();
        }
        Field::Bytes(bytes) => typed::write_bytea(bytes.data(), &mut text),
        Field::Date(days) => typed::write_date((*days).into(), &mut text)?,
        Field::TimeMillis(time) => typed::write_time(i128::from(*time) * 1_000_000, &mut text)?,
        Field::TimeMicros(time) => typed::write_time(i128::from(*time) * 1000, &mut text)?,
        Field::TimestampMillis(moment) => typed::write_timestamp(i128::from(*moment) * 1_000_000, "", &mut text)?,
        Field::TimestampMicros(moment) => typed::write_timestamp(i128::from(*moment) * 1000, "", &mut text)?,
        // As a string, since a JSON number would be rounded on its way.
        Field::Decimal(decimal) => {
            typed::write_decimal(
                BigInt::from_signed_bytes_be(decimal.data()),
                decimal.scale().max(0) as usize,
                &mut text,
            )?;
        }
        number => return Ok(number.to_string().parse().unwrap_or_else(|_| Json::String(number.to_string()))),
    }
    Ok(Json::String(String::from_utf8_lossy(&text).into_owned()))
}
