//! Arrow's arrays as typed values. Parquet and Arrow IPC files both arrive as these.

use std::ops::{ControlFlow, Range};

use anyhow::{Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrowPrimitiveType, RecordBatch, downcast_run_array};
use arrow_schema::{DataType as Arrow, Field, IntervalUnit, Schema, TimeUnit};

use super::RowSink;
use crate::db::NewColumn;
use crate::typed::{DataType, INFINITY, NANOSECONDS, SECONDS_A_DAY, Value, write_decimal};

/// The names of extension types, which say what a field's stored values mean. The last three are our own.
pub const EXTENSION: &str = "ARROW:extension:name";
pub const UUID: &str = "arrow.uuid";
pub const JSON: &str = "arrow.json";
pub const VARIANT: &str = "arrow.parquet.variant";
const BOOL8: &str = "arrow.bool8";
const PANDAS_PERIOD: &str = "pandas.period";
pub const UNCHECKED_TEXT: &str = "pg_aoload.text";
pub const UTC_TIME: &str = "pg_aoload.utc_time";
pub const PARQUET_INTERVAL: &str = "pg_aoload.interval";

/// Gives an array's value at an index.
type Values<'a> = Box<dyn Fn(usize) -> Value<'a> + 'a>;

pub fn columns_of(schema: &Schema) -> Vec<NewColumn> {
    let column = |field: &Field| NewColumn { name: field.name().clone(), data_type: type_of(field) };
    schema.fields().iter().map(|field| column(field)).collect()
}

/// The fields that a type nests.
pub fn children(stored: &Arrow) -> Vec<&Field> {
    match stored {
        Arrow::List(child)
        | Arrow::LargeList(child)
        | Arrow::ListView(child)
        | Arrow::LargeListView(child)
        | Arrow::FixedSizeList(child, _)
        | Arrow::Map(child, _) => vec![child],
        Arrow::Struct(fields) => fields.iter().map(AsRef::as_ref).collect(),
        Arrow::Union(fields, _) => fields.iter().map(|(_, field)| field.as_ref()).collect(),
        _ => Vec::new(),
    }
}

fn type_of(field: &Field) -> DataType {
    match (field.data_type(), field.extension_type_name().unwrap_or_default()) {
        (Arrow::Dictionary(_, values), _) => type_of(&field.clone().with_data_type((**values).clone())),
        (Arrow::RunEndEncoded(_, values), _) => type_of(values),
        (_, VARIANT) => DataType::Unsupported("a VARIANT".to_owned()),
        (_, PANDAS_PERIOD) => DataType::Unsupported("a pandas period".to_owned()),
        (Arrow::FixedSizeBinary(16), UUID) => DataType::Uuid,
        (Arrow::FixedSizeBinary(12), PARQUET_INTERVAL) | (Arrow::Duration(_) | Arrow::Interval(_), _) => {
            DataType::Interval
        }
        (_, JSON) => DataType::Jsonb,
        (Arrow::Null, _) => DataType::Unknown,
        (Arrow::Boolean, _) | (Arrow::Int8, BOOL8) => DataType::Boolean,
        (Arrow::Int8 | Arrow::UInt8 | Arrow::Int16, _) => DataType::Smallint,
        (Arrow::UInt16 | Arrow::Int32, _) => DataType::Integer,
        (Arrow::UInt32 | Arrow::Int64, _) => DataType::Bigint,
        (Arrow::UInt64, _) => DataType::Numeric(Some((20, 0))),
        (Arrow::Float16 | Arrow::Float32, _) => DataType::Real,
        (Arrow::Float64, _) => DataType::Double,
        (
            &(Arrow::Decimal32(precision, scale)
            | Arrow::Decimal64(precision, scale)
            | Arrow::Decimal128(precision, scale)
            | Arrow::Decimal256(precision, scale)),
            _,
        ) => DataType::Numeric(Some(((i32::from(precision) - i32::from(scale)).max(0), scale.max(0).into()))),
        (Arrow::Date32 | Arrow::Date64, _) => DataType::Date,
        (Arrow::Time32(_) | Arrow::Time64(_), UTC_TIME) => DataType::TimeTz,
        (Arrow::Time32(_) | Arrow::Time64(_), _) => DataType::Time,
        (Arrow::Timestamp(_, None), _) => DataType::Timestamp,
        (Arrow::Timestamp(_, Some(_)), _) => DataType::TimestampTz,
        (Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View, _) | (_, UNCHECKED_TEXT) => DataType::Text,
        (Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView | Arrow::FixedSizeBinary(_), _) => DataType::Bytea,
        (stored @ (Arrow::Struct(_) | Arrow::Map(..) | Arrow::Union(..)), _) => {
            let mut types = children(stored).into_iter().map(type_of);
            types.find(|child| matches!(child, DataType::Unsupported(_))).unwrap_or(DataType::Jsonb)
        }
        (list, _) => DataType::list_of(type_of(children(list)[0])),
    }
}

/// Gives the rows to the sink. Together they take the bytes `stored` of their file.
pub fn send(batch: &RecordBatch, stored: Range<u64>, sink: &mut impl RowSink) -> Result<ControlFlow<()>> {
    ensure!(batch.num_columns() > 0, "the file has no columns");
    let fields = batch.schema_ref().fields().iter().zip(batch.columns());
    let columns: Vec<_> = fields.map(|(field, array)| values_of(field, array)).collect();
    let bytes_each = (stored.end - stored.start) as f64 / batch.num_rows() as f64;
    for row in 0..batch.num_rows() {
        for (field, values) in columns.iter().enumerate() {
            sink.put(field, values(row));
        }
        if sink.end_row(stored.start + (bytes_each * (row + 1) as f64) as u64)?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
    }
    Ok(ControlFlow::Continue(()))
}

fn values_of<'a>(field: &'a Field, array: &'a dyn Array) -> Values<'a> {
    let extension = field.extension_type_name().unwrap_or_default();
    let utc = |is_utc: bool| is_utc.then_some(0);
    let integer = |whole: i64| Value::Integer(whole);
    let time = |count: i64, unit: i64, offset| Value::Time { nanoseconds: count.saturating_mul(unit), offset };
    let zone = utc(extension == UTC_TIME);
    match array.data_type() {
        Arrow::Null => Box::new(|_| Value::Null),
        Arrow::Boolean => each(array.as_boolean(), |array, index| Value::Bool(array.value(index))),
        Arrow::Int8 if extension == BOOL8 => plain::<Int8Type>(array, |flag| Value::Bool(flag != 0)),
        Arrow::Int8 => plain::<Int8Type>(array, move |whole| integer(whole.into())),
        Arrow::Int16 => plain::<Int16Type>(array, move |whole| integer(whole.into())),
        Arrow::Int32 => plain::<Int32Type>(array, move |whole| integer(whole.into())),
        Arrow::Int64 => plain::<Int64Type>(array, integer),
        Arrow::UInt8 => plain::<UInt8Type>(array, move |whole| integer(whole.into())),
        Arrow::UInt16 => plain::<UInt16Type>(array, move |whole| integer(whole.into())),
        Arrow::UInt32 => plain::<UInt32Type>(array, move |whole| integer(whole.into())),
        Arrow::UInt64 => plain::<UInt64Type>(array, |whole| decimal(whole.into(), 0)),
        Arrow::Float16 => plain::<Float16Type>(array, |float| Value::Float32(float.to_f32())),
        Arrow::Float32 => plain::<Float32Type>(array, Value::Float32),
        Arrow::Float64 => plain::<Float64Type>(array, Value::Float64),
        &Arrow::Decimal32(_, scale) => plain::<Decimal32Type>(array, move |units| decimal(units.into(), scale)),
        &Arrow::Decimal64(_, scale) => plain::<Decimal64Type>(array, move |units| decimal(units.into(), scale)),
        &Arrow::Decimal128(_, scale) => plain::<Decimal128Type>(array, move |units| decimal(units, scale)),
        &Arrow::Decimal256(_, scale) => plain::<Decimal256Type>(array, move |units| {
            units.to_i128().map_or_else(|| long_decimal(units, scale), |units| decimal(units, scale))
        }),
        // DuckDB stores the infinities as the extreme values.
        Arrow::Date32 => plain::<Date32Type>(array, |days| {
            Value::Date(if days.unsigned_abs() == i32::MAX as u32 {
                INFINITY * i64::from(days.signum())
            } else {
                days.into()
            })
        }),
        Arrow::Date64 => plain::<Date64Type>(array, |count| Value::Date(count.div_euclid(SECONDS_A_DAY * 1000))),
        Arrow::Time32(TimeUnit::Second) => {
            plain::<Time32SecondType>(array, move |count| time(count.into(), NANOSECONDS, zone))
        }
        Arrow::Time32(_) => plain::<Time32MillisecondType>(array, move |count| time(count.into(), 1_000_000, zone)),
        Arrow::Time64(TimeUnit::Nanosecond) => plain::<Time64NanosecondType>(array, move |count| time(count, 1, zone)),
        Arrow::Time64(_) => plain::<Time64MicrosecondType>(array, move |count| time(count, 1000, zone)),
        Arrow::Timestamp(unit, zone) => match unit {
            TimeUnit::Second => timestamps::<TimestampSecondType, 1>(array, utc(zone.is_some())),
            TimeUnit::Millisecond => timestamps::<TimestampMillisecondType, 1000>(array, utc(zone.is_some())),
            TimeUnit::Microsecond => timestamps::<TimestampMicrosecondType, 1_000_000>(array, utc(zone.is_some())),
            TimeUnit::Nanosecond => timestamps::<TimestampNanosecondType, NANOSECONDS>(array, utc(zone.is_some())),
        },
        Arrow::Duration(TimeUnit::Second) => {
            plain::<DurationSecondType>(array, |count| interval(0, 0, count, 1_000_000))
        }
        Arrow::Duration(TimeUnit::Millisecond) => {
            plain::<DurationMillisecondType>(array, |count| interval(0, 0, count, 1000))
        }
        Arrow::Duration(TimeUnit::Microsecond) => {
            plain::<DurationMicrosecondType>(array, |count| interval(0, 0, count, 1))
        }
        Arrow::Duration(TimeUnit::Nanosecond) => {
            plain::<DurationNanosecondType>(array, |count| interval(0, 0, crate::typed::to_microseconds(count), 1))
        }
        Arrow::Interval(IntervalUnit::YearMonth) => {
            plain::<IntervalYearMonthType>(array, |months| interval(months, 0, 0, 1))
        }
        Arrow::Interval(IntervalUnit::DayTime) => {
            plain::<IntervalDayTimeType>(array, |parts| interval(0, parts.days, parts.milliseconds.into(), 1000))
        }
        Arrow::Interval(IntervalUnit::MonthDayNano) => plain::<IntervalMonthDayNanoType>(array, |parts| {
            interval(parts.months, parts.days, crate::typed::to_microseconds(parts.nanoseconds), 1)
        }),
        Arrow::Utf8 => bytes(field, array.as_string::<i32>(), |array, index| array.value(index).as_bytes()),
        Arrow::LargeUtf8 => bytes(field, array.as_string::<i64>(), |array, index| array.value(index).as_bytes()),
        Arrow::Utf8View => bytes(field, array.as_string_view(), |array, index| array.value(index).as_bytes()),
        Arrow::Binary => bytes(field, array.as_binary::<i32>(), |array, index| array.value(index)),
        Arrow::LargeBinary => bytes(field, array.as_binary::<i64>(), |array, index| array.value(index)),
        Arrow::BinaryView => bytes(field, array.as_binary_view(), |array, index| array.value(index)),
        Arrow::FixedSizeBinary(_) => bytes(field, array.as_fixed_size_binary(), |array, index| array.value(index)),
        _ => nested_values_of(field, array),
    }
}

fn nested_values_of<'a>(field: &'a Field, array: &'a dyn Array) -> Values<'a> {
    macro_rules! lists {
        ($element:expr, $array:expr, |$list:ident, $index:ident| $start:expr, $length:expr) => {{
            let elements = values_of($element, $array.values());
            each($array, move |$list, $index| {
                Value::List(($start as usize..).take($length as usize).map(&elements).collect())
            })
        }};
    }
    match array.data_type() {
        Arrow::List(element) => {
            lists!(element, array.as_list::<i32>(), |list, index| list.value_offsets()[index], list.value_length(index))
        }
        Arrow::LargeList(element) => {
            lists!(element, array.as_list::<i64>(), |list, index| list.value_offsets()[index], list.value_length(index))
        }
        Arrow::ListView(element) => {
            lists!(element, array.as_list_view::<i32>(), |list, index| list.value_offset(index), list.value_size(index))
        }
        Arrow::LargeListView(element) => {
            lists!(element, array.as_list_view::<i64>(), |list, index| list.value_offset(index), list.value_size(index))
        }
        &Arrow::FixedSizeList(ref element, length) => {
            lists!(element, array.as_fixed_size_list(), |_list, index| index * length as usize, length)
        }
        Arrow::Struct(fields) => {
            let member =
                |(field, array): (&'a _, &'a _)| (Value::Text(Field::name(field).as_bytes()), values_of(field, array));
            let members = fields.iter().map(AsRef::as_ref).zip(array.as_struct().columns().iter().map(AsRef::as_ref));
            let members: Vec<_> = members.map(member).collect();
            each(array.as_struct(), move |_, index| {
                Value::Object(members.iter().map(|(name, values)| (name.clone(), values(index))).collect())
            })
        }
        Arrow::Map(..) => {
            let map = array.as_map();
            let (key, value) = map.entries_fields();
            let (keys, values) = (values_of(key, map.keys()), values_of(value, map.values()));
            each(map, move |map, index| {
                let entries = (map.value_offsets()[index] as usize..).take(map.value_length(index) as usize);
                Value::Object(entries.map(|entry| (keys(entry), values(entry))).collect())
            })
        }
        Arrow::Union(fields, _) => {
            let union = array.as_union();
            let members: Vec<_> = fields.iter().map(|(id, field)| (id, values_of(field, union.child(id)))).collect();
            Box::new(move |index| {
                let member = members.iter().find(|(id, _)| *id == union.type_id(index));
                member.map_or(Value::Null, |(_, values)| values(union.value_offset(index))).into_json()
            })
        }
        Arrow::RunEndEncoded(_, field) => downcast_run_array!(
            array => {
                let values = values_of(field, array.values());
                Box::new(move |index| values(array.get_physical_index(index)))
            },
            other => unreachable!("{other} cannot count runs"),
        ),
        _ => {
            let dictionary = array.as_any_dictionary();
            let (keys, values) = (values_of(field, dictionary.keys()), values_of(field, dictionary.values()));
            Box::new(move |index| match keys(index) {
                Value::Integer(key) => values(key as usize),
                Value::Decimal { units, .. } => values(units as usize),
                _ => Value::Null,
            })
        }
    }
}

fn each<'a, A: Array>(array: &'a A, value: impl Fn(&'a A, usize) -> Value<'a> + 'a) -> Values<'a> {
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
    Box::new(
        move |index| if nulls.is_some_and(|nulls| nulls.is_null(index)) { Value::Null } else { value(array, index) },
    )
}

fn plain<'a, T: ArrowPrimitiveType>(array: &'a dyn Array, value: impl Fn(T::Native) -> Value<'a> + 'a) -> Values<'a> {
    each(array.as_primitive::<T>(), move |array, index| value(array.value(index)))
}

fn timestamps<T: ArrowTimestampType, const PER_SECOND: i64>(array: &dyn Array, offset: Option<i32>) -> Values<'_> {
    plain::<T>(array, move |count| Value::timestamp::<PER_SECOND>(count, offset))
}

fn bytes<'a, A: Array>(field: &Field, array: &'a A, get: impl Fn(&'a A, usize) -> &'a [u8] + 'a) -> Values<'a> {
    match type_of(field) {
        DataType::Text => each(array, move |array, index| Value::Text(get(array, index))),
        DataType::Jsonb => each(array, move |array, index| Value::Json(get(array, index).into())),
        DataType::Uuid => each(array, move |array, index| Value::Uuid(super::bytes_at(get(array, index), 0))),
        DataType::Interval => each(array, move |array, index| {
            let [months, days, milliseconds] = [0, 4, 8].map(|at| super::bytes_at(get(array, index), at));
            interval(
                i32::from_le_bytes(months),
                i32::from_le_bytes(days),
                u32::from_le_bytes(milliseconds).into(),
                1000,
            )
        }),
        _ => each(array, move |array, index| Value::Bytes(get(array, index))),
    }
}

#[inline]
fn decimal(units: i128, scale: i8) -> Value<'static> {
    u8::try_from(scale).map_or_else(|_| long_decimal(units, scale), |scale| Value::Decimal { units, scale })
}

#[cold]
fn long_decimal(units: impl std::fmt::Display, scale: i8) -> Value<'static> {
    let mut digits = units.to_string();
    if digits != "0" {
        digits.extend(std::iter::repeat_n('0', scale.min(0).unsigned_abs().into()));
    }
    let mut text = Vec::new();
    write_decimal(&digits, scale.max(0) as usize, &mut text).expect("a vector takes any bytes");
    Value::Number(text.into())
}

fn interval(months: i32, days: i32, count: i64, microseconds_each: i128) -> Value<'static> {
    Value::Interval { months, days, microseconds: i128::from(count) * microseconds_each }
}
