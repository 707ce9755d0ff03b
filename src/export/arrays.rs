//! Arrow's type for each of PostgreSQL's, and vectors as Arrow's arrays.

use std::sync::Arc;

use ao_vector::{Data, Scalar, Vector, numeric};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer, IntervalMonthDayNano, MutableBuffer, NullBufferBuilder};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DECIMAL128_MAX_PRECISION, DataType, Field, IntervalUnit, TimeUnit};
use pgrx::pg_sys::{self, Oid};

use crate::pg::datum::mismatch;
use crate::pg::export::types::{ArrayReader, is_database_utf8};

/// From 1970, where Arrow counts from, to 2000, where PostgreSQL does.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

/// Why Arrow's type cannot hold a value.
pub struct Misfit(pub &'static str);

/// Collects one column of a record batch.
pub struct ArrayBuilder {
    data_type: DataType,
    extension: Option<&'static str>,
    nulls: NullBufferBuilder,
    /// A boolean takes a byte here.
    values: MutableBuffer,
    strings: Vec<u8>,
    /// For strings and lists: a zero, and then where each ends.
    offsets: Vec<i32>,
    elements: Option<(ArrayReader, Box<Self>)>,
}

impl ArrayBuilder {
    fn new(data_type: DataType, extension: Option<&'static str>) -> Self {
        let (nulls, values) = (NullBufferBuilder::new(0), MutableBuffer::new(0));
        Self { data_type, extension, nulls, values, strings: Vec::new(), offsets: vec![0], elements: None }
    }

    /// For what a type's output function writes.
    pub fn of_texts(type_oid: Oid) -> Self {
        Self::new(DataType::Utf8, matches!(type_oid, pg_sys::JSONOID | pg_sys::JSONBOID).then_some("arrow.json"))
    }

    /// For the values of a type with a modifier, if Arrow has such a type.
    pub fn of_values(of: (Oid, i32)) -> Option<Self> {
        let Some((reader, element)) = ArrayReader::new(of) else { return Self::of_scalars(of) };
        let elements = Self::of_scalars(element)?;
        let data_type = DataType::List(Arc::new(elements.field(Field::LIST_FIELD_DEFAULT_NAME)));
        Some(Self { elements: Some((reader, Box::new(elements))), ..Self::new(data_type, None) })
    }

    fn of_scalars((type_oid, typmod): (Oid, i32)) -> Option<Self> {
        let data_type = match type_oid {
            pg_sys::BOOLOID => DataType::Boolean,
            pg_sys::INT2OID => DataType::Int16,
            pg_sys::INT4OID => DataType::Int32,
            pg_sys::INT8OID => DataType::Int64,
            pg_sys::OIDOID => DataType::UInt32,
            pg_sys::FLOAT4OID => DataType::Float32,
            pg_sys::FLOAT8OID => DataType::Float64,
            pg_sys::NUMERICOID => decimal_type(typmod)?,
            pg_sys::DATEOID => DataType::Date32,
            pg_sys::TIMEOID => DataType::Time64(TimeUnit::Microsecond),
            pg_sys::TIMESTAMPOID => DataType::Timestamp(TimeUnit::Microsecond, None),
            pg_sys::TIMESTAMPTZOID => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            pg_sys::INTERVALOID => DataType::Interval(IntervalUnit::MonthDayNano),
            pg_sys::BYTEAOID => DataType::Binary,
            pg_sys::TEXTOID | pg_sys::VARCHAROID | pg_sys::BPCHAROID if is_database_utf8() => DataType::Utf8,
            pg_sys::UUIDOID => return Some(Self::new(DataType::FixedSizeBinary(16), Some("arrow.uuid"))),
            _ => return None,
        };
        Some(Self::new(data_type, None))
    }

    pub fn field(&self, name: &str) -> Field {
        let field = Field::new(name, self.data_type.clone(), true);
        let Some(extension) = self.extension else { return field };
        field.with_metadata([("ARROW:extension:name", extension), ("ARROW:extension:metadata", "")])
    }

    pub fn bytes(&self) -> usize {
        let of_elements = self.elements.as_ref().map_or(0, |(_, elements)| elements.bytes());
        self.values.len() + self.strings.len() + size_of_val(&self.offsets[..]) + of_elements
    }

    pub fn append(&mut self, values: &Vector) -> Result<(), Misfit> {
        let values = &values.flatten();
        match values.null_mask() {
            Some(nulls) => nulls.iter().for_each(|&is_null| self.nulls.append(!is_null)),
            None => self.nulls.append_n_non_nulls(values.len),
        }
        let out = &mut self.values;
        match self.data_type {
            DataType::Boolean => integers(values, out, |value| Some(u8::from(value != 0))),
            DataType::Int16 => integers(values, out, |value| Some(value as i16)),
            DataType::Int32 | DataType::UInt32 => integers(values, out, |value| Some(value as i32)),
            DataType::Int64 | DataType::Time64(_) => integers(values, out, Some),
            DataType::Date32 => integers(values, out, |days| date(days as i32)),
            DataType::Timestamp(..) => integers(values, out, timestamp),
            DataType::Float32 => each(values, out, |value| Some(float(value) as f32)),
            DataType::Float64 => each(values, out, |value| Some(float(value))),
            DataType::Decimal128(_, scale) => decimals(values, out, scale as u8),
            DataType::Interval(_) => each(values, out, interval),
            DataType::FixedSizeBinary(_) => each(values, out, |value| Some(i128::from_ne_bytes(sixteen_bytes(value)))),
            DataType::List(_) => return self.append_lists(values),
            _ => self.append_strings(values),
        }
        .ok_or(Misfit(match self.data_type {
            DataType::Decimal128(..) => "Its decimals have no NaN.",
            DataType::Interval(_) => "Its intervals are finite, and have at most 292 years in hours.",
            DataType::Timestamp(..) => "Its timestamps end in the year 294247.",
            _ => "The value is too large.",
        }))
    }

    fn append_strings(&mut self, values: &Vector) -> Option<()> {
        values.pack_strings(&mut self.strings, |end| self.offsets.push(end as i32));
        i32::try_from(self.strings.len()).ok().map(drop)
    }

    fn append_lists(&mut self, values: &Vector) -> Result<(), Misfit> {
        let (reader, elements) = self.elements.as_mut().expect("a list has elements");
        let (all, ends) =
            reader.read(values).ok_or(Misfit("Its lists have one dimension, and no other start than 1."))?;
        let start = elements.nulls.len();
        self.offsets.extend(ends.iter().map(|end| (start + end) as i32));
        elements.append(&all)
    }

    /// Returns what has been appended, and starts again.
    pub fn finish(&mut self) -> Result<ArrayData, ArrowError> {
        let array = ArrayData::builder(self.data_type.clone()).len(self.nulls.len()).nulls(self.nulls.finish());
        let room = MutableBuffer::new(self.values.len());
        let (values, offsets) =
            (std::mem::replace(&mut self.values, room), std::mem::replace(&mut self.offsets, vec![0]));
        match (&self.data_type, &mut self.elements) {
            (_, Some((_, elements))) => array.add_buffer(offsets.into()).add_child_data(elements.finish()?),
            (DataType::Utf8 | DataType::Binary, _) => {
                let room = Vec::with_capacity(self.strings.len());
                array
                    .add_buffer(offsets.into())
                    .add_buffer(Buffer::from_vec(std::mem::replace(&mut self.strings, room)))
            }
            (DataType::Boolean, _) => {
                array.add_buffer(BooleanBuffer::collect_bool(values.len(), |row| values[row] != 0).into_inner())
            }
            _ => array.add_buffer(values.into()),
        }
        .build()
    }
}

/// For a `numeric` with a precision, and a scale that every reader of Arrow takes.
fn decimal_type(typmod: i32) -> Option<DataType> {
    let limits = u32::try_from(typmod.checked_sub(pg_sys::VARHDRSZ as i32)?).ok()?;
    let (precision, scale) = (u8::try_from(limits >> 16).ok()?, i8::try_from(limits & 0xFFFF).ok()?);
    (precision <= DECIMAL128_MAX_PRECISION && scale as u8 <= precision)
        .then_some(DataType::Decimal128(precision, scale))
}

/// A NULL is written as zero: a vector may hold another row's value there, which the caller may have no right to see.
fn fill<T: ArrowNativeType>(
    out: &mut MutableBuffer,
    rows: usize,
    values: impl Iterator<Item = Option<T>>,
) -> Option<()> {
    let (start, mut all_fit) = (out.len() / size_of::<T>(), true);
    out.extend_zeros(rows * size_of::<T>());
    for (place, value) in out.typed_data_mut()[start..].iter_mut().zip(values) {
        all_fit &= value.is_some();
        *place = value.unwrap_or_default();
    }
    all_fit.then_some(())
}

fn each<T: ArrowNativeType>(
    values: &Vector,
    out: &mut MutableBuffer,
    convert: impl Fn(Scalar) -> Option<T>,
) -> Option<()> {
    let of_row = |row| match values.get(row) {
        Scalar::Null => Some(T::default()),
        value => convert(value),
    };
    fill(out, values.len, (0..values.len).map(of_row))
}

fn integers<T: ArrowNativeType>(
    values: &Vector,
    out: &mut MutableBuffer,
    convert: impl Fn(i64) -> Option<T>,
) -> Option<()> {
    match (&values.data, &values.nulls) {
        (Data::Int(all), None) => fill(out, values.len, all.iter().map(|&value| convert(value))),
        _ => each(values, out, |value| if let Scalar::Int(value) = value { convert(value) } else { mismatch() }),
    }
}

fn decimals(values: &Vector, out: &mut MutableBuffer, scale: u8) -> Option<()> {
    match (&values.data, &values.nulls) {
        (Data::Decimal(all), None) if all.scale == scale => {
            fill(out, values.len, all.units.iter().map(|&units| Some(i128::from(units))))
        }
        _ => each(values, out, |value| {
            let (units, own_scale) = numeric::of_scalar(value)?;
            units.checked_mul(10i128.pow(scale.checked_sub(own_scale)?.into()))
        }),
    }
}

fn float(value: Scalar) -> f64 {
    if let Scalar::Float(value) = value { value } else { mismatch() }
}

fn sixteen_bytes(value: Scalar) -> [u8; 16] {
    if let Scalar::Bytes(bytes) = value { bytes.try_into().unwrap_or_else(|_| mismatch()) } else { mismatch() }
}

/// The infinities become the largest count and its negative, as DuckDB has them.
fn date(days: i32) -> Option<i32> {
    if matches!(days, i32::MIN | i32::MAX) { Some(days.max(-i32::MAX)) } else { days.checked_add(EPOCH_DAYS) }
}

fn timestamp(micros: i64) -> Option<i64> {
    match micros {
        i64::MIN | i64::MAX => Some(micros.max(-i64::MAX)),
        _ => micros.checked_add(EPOCH_MICROS).filter(|&moved| moved != i64::MAX),
    }
}

fn interval(value: Scalar) -> Option<IntervalMonthDayNano> {
    let [micros, rest]: [[u8; 8]; 2] = bytemuck::cast(sixteen_bytes(value));
    let [days, months]: [i32; 2] = bytemuck::cast(rest);
    Some(IntervalMonthDayNano::new(months, days, i64::from_ne_bytes(micros).checked_mul(1000)?))
}
