//! Converts a column of `COPY`'s fields as its type's input or receive function would, under the type's modifier.
//!
//! Unlike a kernel, it declines single values.

use std::borrow::Cow;
use std::rc::Rc;

use super::calendar::{DAYS, MICROS};
use super::zone::Zone;
use super::{Encoding, Environment, input};
use crate::catalog::Type;
use crate::numeric::{MAX_SCALE, POWERS_OF_TEN};
use crate::{Bytes, BytesBuilder, Data, Decimal, Span, Vector};

/// What the modifier of a string or a `numeric` has been increased by.
const HEADER_BYTES: i32 = 4;
/// A longer `char(n)` could make a batch too large.
const MOST_PADDING: usize = 256;
const MOST_NARROW_DIGITS: usize = 18;
const SECOND_DIGITS: usize = 6;

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Text,
    /// Its strings are in the client's encoding, and have not been checked.
    Binary {
        is_utf8: bool,
    },
}

pub struct FieldReader {
    of: Type,
    modifier: i32,
    form: Form,
    encoding: Encoding,
    zone: Zone,
}

/// A column's fields, and the rows that have been declined so far.
struct Column<'a> {
    fields: &'a Bytes,
    nulls: Option<&'a [bool]>,
    declined: Vec<u32>,
}

impl Column<'_> {
    /// Rows that are NULL or declined get the default.
    #[inline(always)]
    fn each<T: Default>(&mut self, mut parse: impl FnMut(&[u8]) -> Option<T>) -> Vec<T> {
        let (buffer, nulls, declined) = (&self.fields.buffer[..], self.nulls, &mut self.declined);
        let value = |(row, span): (usize, &Span)| {
            if nulls.is_some_and(|nulls| nulls[row]) {
                return T::default();
            }
            parse(&buffer[span.start as usize..span.end()]).unwrap_or_else(|| {
                declined.push(row as u32);
                T::default()
            })
        };
        self.fields.spans.iter().enumerate().map(value).collect()
    }

    #[inline(never)]
    fn ints(&mut self, parse: impl Fn(&[u8]) -> Option<i64>) -> Data {
        Data::Int(Rc::new(self.each(parse)))
    }

    fn floats(&mut self, parse: impl Fn(&[u8]) -> Option<f64>) -> Data {
        Data::Float(Rc::new(self.each(parse)))
    }

    /// The fields themselves.
    fn strings(&mut self, is_valid: impl Fn(&[u8]) -> bool) -> Data {
        self.each(|field| is_valid(field).then_some(()));
        Data::Bytes(self.fields.clone())
    }
}

impl FieldReader {
    pub fn new(of: Type, modifier: i32, form: Form, environment: &dyn Environment) -> Self {
        Self { of, modifier, form, encoding: environment.encoding(), zone: Zone::new(environment.zone_rules()) }
    }

    /// The values, and the ascending rows in which they are arbitrary. `None` declines all.
    pub fn read(&self, fields: &Vector) -> Option<(Vector, Vec<u32>)> {
        let Data::Bytes(strings) = &fields.data else { return None };
        let nulls = fields.nulls.as_deref().map(Vec::as_slice);
        let mut column = Column { fields: strings, nulls, declined: Vec::new() };
        let data = match (self.of, self.form) {
            (Type::Text | Type::Varchar | Type::Bpchar, _) => self.characters(&mut column)?,
            (_, Form::Text) => self.parse(&mut column)?,
            (_, Form::Binary { .. }) => self.receive(&mut column)?,
        };
        Some((Vector { data, ..fields.clone() }, column.declined))
    }

    fn parse(&self, column: &mut Column) -> Option<Data> {
        Some(match self.of {
            Type::Int2 => column.ints(|text| i16::try_from(input::whole_number(text)?).ok().map(i64::from)),
            Type::Int4 => column.ints(|text| i32::try_from(input::whole_number(text)?).ok().map(i64::from)),
            Type::Int8 => column.ints(input::whole_number),
            Type::Bool => column.ints(|text| input::boolean(text).map(i64::from)),
            Type::Date => column.ints(input::date),
            Type::Float4 => column.floats(input::single_float),
            Type::Float8 => column.floats(input::float),
            Type::Numeric => self.decimals(column, input::decimal)?,
            Type::Timestamp | Type::Timestamptz => self.timestamps(column)?,
            Type::Uuid => {
                let values = column.each(|text| input::uuid(text).map(u128::to_be_bytes));
                let places = (0..values.len()).map(|row| size_of::<u128>() * row..size_of::<u128>() * (row + 1));
                Data::Bytes(Bytes::of_places(values.into_flattened(), places))
            }
            _ => return None,
        })
    }

    fn receive(&self, column: &mut Column) -> Option<Data> {
        let short = |field: &[u8]| Some(i64::from(i16::from_be_bytes(field.try_into().ok()?)));
        let word = |field: &[u8]| Some(i64::from(i32::from_be_bytes(field.try_into().ok()?)));
        let long = |field: &[u8]| Some(i64::from_be_bytes(field.try_into().ok()?));
        Some(match self.of {
            Type::Int2 => column.ints(short),
            Type::Int4 => column.ints(word),
            Type::Int8 => column.ints(long),
            Type::Bool => column.ints(|field| if let [byte] = field { Some((*byte != 0).into()) } else { None }),
            Type::Date => column.ints(|field| word(field).filter(|day| DAYS.contains(day))),
            Type::Float4 => column.floats(|field| Some(f32::from_bits(word(field)? as u32).into())),
            Type::Float8 => column.floats(|field| Some(f64::from_bits(long(field)? as u64))),
            Type::Numeric => self.decimals(column, received_decimal)?,
            Type::Timestamp | Type::Timestamptz => {
                column.ints(|field| long(field).filter(|&time| MICROS.contains(&time) && self.needs_no_rounding(time)))
            }
            Type::Uuid => {
                let data = column.strings(|field| field.len() == size_of::<u128>());
                column.declined.is_empty().then_some(data)?
            }
            Type::Bytea => column.strings(|_| true),
            _ => return None,
        })
    }

    #[inline]
    fn needs_no_rounding(&self, time: i64) -> bool {
        let dropped = usize::try_from(self.modifier).map_or(0, |kept| SECOND_DIGITS.saturating_sub(kept));
        dropped == 0 || time % POWERS_OF_TEN[dropped] as i64 == 0
    }

    fn timestamps(&self, column: &mut Column) -> Option<Data> {
        let times = column.each(|text| input::timestamp(text).filter(|time| self.needs_no_rounding(time.0)));
        let local: Vec<_> = times.iter().map(|time| time.0).collect();
        if self.of == Type::Timestamp {
            return Some(Data::Int(Rc::new(local)));
        }
        let needs_zone = times.iter().any(|&time| time.1.is_none());
        let zoned = if needs_zone { self.zone.instants(&local)? } else { Cow::from(&local) };
        let instant = |(&(local, offset), &zoned): (&(i64, Option<i64>), &i64)| offset.map_or(zoned, |it| local - it);
        Some(Data::Int(Rc::new(times.iter().zip(&*zoned).map(instant).collect())))
    }

    #[inline(never)]
    fn decimals(&self, column: &mut Column, parse: impl Fn(&[u8]) -> Option<(i128, u8)>) -> Option<Data> {
        let Ok(packed) = usize::try_from(self.modifier - HEADER_BYTES) else {
            let (units, scales): (Vec<_>, _) = column.each(parse).into_iter().unzip();
            return Some(Data::of_decimals(&units, scales, column.nulls.unwrap_or_default()));
        };
        // A negative scale shows as a large one.
        let (precision, scale) = (packed >> 16, packed & 0xffff);
        (scale <= precision && precision <= MAX_SCALE.into()).then_some(())?;
        let fit = |field: &[u8]| {
            let (units, own) = parse(field)?;
            let (units, missing) = match scale.checked_sub(own.into()) {
                Some(missing) => (units, missing),
                None => {
                    let unit = POWERS_OF_TEN[usize::from(own) - scale];
                    ((units + units.signum() * (unit / 2)) / unit, 0)
                }
            };
            (units.abs() < POWERS_OF_TEN[precision - missing]).then(|| units * POWERS_OF_TEN[missing])
        };
        Some(if precision <= MOST_NARROW_DIGITS {
            let units = Rc::new(column.each(|field| Some(fit(field)? as i64)));
            Data::Decimal(Decimal { units, scale: scale as u8, shown: None })
        } else {
            Data::decimal(&column.each(fit), scale as u8, None)
        })
    }

    /// `None` unless the field is certainly valid.
    #[inline(always)]
    fn length(&self, field: &[u8]) -> Option<usize> {
        let is_received = self.form != Form::Text;
        if field.iter().fold(true, |all, &byte| all & (byte as i8 > 0)) {
            return Some(field.len());
        }
        match self.encoding {
            Encoding::SingleByte if !is_received => Some(field.len()),
            Encoding::Utf8 if self.form != Form::Binary { is_utf8: false } && !field.contains(&0) => {
                Some(str::from_utf8(field).ok()?.chars().count())
            }
            _ => None,
        }
    }

    fn characters(&self, column: &mut Column) -> Option<Data> {
        let limit = usize::try_from(self.modifier - HEADER_BYTES).ok().filter(|_| self.of != Type::Text);
        let Some(width) = limit.filter(|_| self.of == Type::Bpchar) else {
            let (limit, is_text) = (limit.unwrap_or(usize::MAX), self.form == Form::Text);
            let fits = |field: &[u8]| self.length(field).is_some_and(|length| length <= limit);
            return Some(column.strings(|field| (is_text && field.len() <= limit) || fits(field)));
        };
        (width <= MOST_PADDING).then_some(())?;
        let blanks = column.each(|field| width.checked_sub(self.length(field)?));
        if blanks.iter().all(|&blanks| blanks == 0) {
            return Some(Data::Bytes(column.fields.clone()));
        }
        let mut padded = BytesBuilder::with_capacity(blanks.len(), blanks.len() * width);
        for (field, blanks) in column.fields.iter().zip(blanks) {
            padded.push_with(|out| {
                out.extend_from_slice(field);
                out.resize(out.len() + blanks, b' ');
            });
        }
        Some(Data::Bytes(padded.finish()))
    }
}

/// A finite `numeric` in the binary format: four words of header, and then its digits in base 10,000.
#[inline]
fn received_decimal(field: &[u8]) -> Option<(i128, u8)> {
    const BASE: u16 = 10_000;
    const NEGATIVE: u16 = 0x4000;
    const MOST_DIGITS: usize = 9;

    let (words, []) = field.as_chunks() else { return None };
    let (header, digits) = words.split_first_chunk()?;
    let [count, weight, sign, scale] = header.map(u16::from_be_bytes);
    let is_plain = usize::from(count) == digits.len() && digits.len() <= MOST_DIGITS && sign & !NEGATIVE == 0;
    let scale = u8::try_from(scale).ok().filter(|&scale| is_plain && scale <= MAX_SCALE)?;
    let Some((last, leading)) = digits.split_last() else { return Some((0, scale)) };
    let digit = |word: &[u8; 2]| Some(u16::from_be_bytes(*word)).filter(|&digit| digit < BASE);
    let add = |units: i128, word| Some(units * i128::from(BASE) + i128::from(digit(word)?));
    let (leading, last) = (leading.iter().try_fold(0, add)?, digit(last)?);
    // The last digit's place, in decimal digits before the last that is shown.
    let units = match 4 * (i32::from(weight as i16) + 1 - i32::from(count)) + i32::from(scale) {
        -3 if last % 1000 == 0 => leading * 10 + i128::from(last / 1000),
        -2 if last % 100 == 0 => leading * 100 + i128::from(last / 100),
        -1 if last % 10 == 0 => leading * 1000 + i128::from(last / 10),
        zeros => {
            let zeros = usize::try_from(zeros).ok().filter(|zeros| 4 * digits.len() + zeros <= 4 * MOST_DIGITS)?;
            (leading * i128::from(BASE) + i128::from(last)) * POWERS_OF_TEN[zeros]
        }
    };
    Some((if sign == NEGATIVE { -units } else { units }, scale))
}
