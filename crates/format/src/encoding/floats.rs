//! Floats. Those that began as decimals are stored as their digits (ALP), with exceptions for the rest; others as bits.

use std::ops::RangeInclusive;

use ao_vector::functions::min_max;
use ao_vector::kernel;

use super::bitmap::{Bitmap, StoredFlags, Window};
use super::layout::{Layout, Output};
use super::numbers::{Numbers, NumbersWriter};
use super::packed::{Frame, Packed};
use super::plan::{fill_nulls, sample};
use crate::Damage;
use crate::payload::Payload;
use crate::selection::Selection;

const MAX_EXPONENT: u8 = 18;
const POWERS: [f64; 19] =
    [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18];
const INVERSES: [f64; 19] = [
    1e0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10, 1e-11, 1e-12, 1e-13, 1e-14, 1e-15, 1e-16, 1e-17,
    1e-18,
];

/// The low bits of `ROUNDER + n` are `n`, for integers within 2^51. Unlike a cast, that converts whole vectors.
const ROUNDER: f64 = (3u64 << 51) as f64;
const MAX_DIGITS: f64 = 2e15;
/// What an exception costs: its value and its place.
const EXCEPTION_BITS: usize = 80;

/// How an integer stands for a float. Floats are passed as their bits, which are what must come back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mapping {
    Bits,
    /// The bits of a `float4`.
    SingleBits,
    /// `n * 10^up * 10^-down`, then rounded to a `float4` if `single`.
    Digits {
        up: u8,
        down: u8,
        single: bool,
    },
}

kernel! {
    /// What is out of the form's range becomes zero. So does NaN, whose bits arithmetic may change.
    fn to_integers(form: Mapping, values: &mut [i64]) {
        let floats = values.iter_mut().map(|slot| (f64::from_bits(*slot as u64), slot));
        match form {
            Mapping::Bits => {}
            Mapping::SingleBits => {
                floats.for_each(|(float, slot)| *slot = if float.is_nan() { 0 } else { (float as f32).to_bits().into() });
            }
            Mapping::Digits { up, down, .. } => {
                let power = POWERS[usize::from(down - up)];
                for (float, slot) in floats {
                    let digits = (float * power + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i64;
                    *slot = if (float * power).abs() < MAX_DIGITS { digits } else { 0 };
                }
            }
        }
    }

    fn to_floats(form: Mapping, values: &mut [i64]) {
        match form {
            Mapping::Bits => {}
            Mapping::SingleBits => {
                values.iter_mut().for_each(|slot| *slot = f64::from(f32::from_bits(*slot as u32)).to_bits() as i64);
            }
            Mapping::Digits { up, down, single } => {
                let (up, down) = (POWERS[usize::from(up)], INVERSES[usize::from(down)]);
                for slot in values {
                    let float = (f64::from_bits((*slot as u64).wrapping_add(ROUNDER.to_bits())) - ROUNDER) * up * down;
                    *slot = if single { f64::from(float as f32) } else { float }.to_bits() as i64;
                }
            }
        }
    }
}

/// Floats in a form, and those that it cannot give back.
struct Conversion {
    form: Mapping,
    integers: Vec<i64>,
    exceptions: Bitmap,
}

impl Conversion {
    fn new(form: Mapping, floats: &[i64]) -> Self {
        let mut integers = floats.to_vec();
        to_integers(form, &mut integers);
        let mut restored = integers.clone();
        to_floats(form, &mut restored);
        let exceptions = Bitmap::of_differences(floats.len(), floats, &restored);
        let mut rows = Vec::new();
        exceptions.for_each(|row| rows.push(row as u32));
        if rows.len() < floats.len() {
            fill_nulls(&mut integers, &rows);
        }
        Self { form, integers, exceptions }
    }

    fn bits(&self) -> usize {
        let (min, max) = min_max(&self.integers);
        let width = 64 - max.abs_diff(min).leading_zeros() as usize;
        self.integers.len() * width + self.exceptions.count() * EXCEPTION_BITS
    }
}

fn best_form(floats: &[i64], forms: impl Iterator<Item = Mapping>) -> Mapping {
    forms.min_by_key(|&form| Conversion::new(form, floats).bits()).unwrap_or(Mapping::Bits)
}

/// Finds the decimal places first, and then the pair of powers whose rounding errors cancel most often.
fn choose_form(floats: &[i64]) -> Mapping {
    let floats = sample(floats, 128);
    let as_floats = || floats.iter().map(|&bits| f64::from_bits(bits as u64));
    let single = as_floats().all(|float| float.is_nan() || f64::from(float as f32) == float);
    let digits =
        |places: u8, ups: RangeInclusive<u8>| ups.map(move |up| Mapping::Digits { up, down: up + places, single });
    let cost_of_places = |places: &u8| {
        let power = POWERS[usize::from(*places)];
        let misses = as_floats().filter(|float| {
            let rounded = (float * power + ROUNDER - ROUNDER) / power;
            *float != if single { f64::from(rounded as f32) } else { rounded } || (float * power).abs() >= MAX_DIGITS
        });
        // In thirds of a bit, of which a decimal place costs ten in each row.
        misses.count() * EXCEPTION_BITS * 3 + usize::from(*places) * 10 * floats.len()
    };
    let places = (0..=MAX_EXPONENT).min_by_key(cost_of_places).unwrap_or(0);
    let forms = [Mapping::Bits, Mapping::SingleBits].into_iter();
    best_form(&floats, forms.chain(digits(places, 0..=if single { 0 } else { MAX_EXPONENT - places })))
}

/// `floats` are their bits.
pub fn write(floats: &[i64], numbers: &mut NumbersWriter, out: &mut Output) {
    let mut conversion = Conversion::new(choose_form(floats), floats);
    if conversion.bits() > 64 * floats.len() {
        conversion = Conversion::new(Mapping::Bits, floats);
    }
    match conversion.form {
        Mapping::Bits => out.header.push(0),
        Mapping::SingleBits => out.header.push(1),
        Mapping::Digits { up, down, single } => out.header.extend([2 + u8::from(single), up, down]),
    }
    numbers.write(&conversion.integers, out);
    conversion.exceptions.write(out);
    let patches = conversion.exceptions.gather(floats);
    Frame::fit(&patches).write(&patches, out);
}

#[derive(Clone, Copy, Debug)]
pub struct Floats {
    form: Mapping,
    pub numbers: Numbers,
    exceptions: StoredFlags,
    /// The bits of each exception.
    patches: Packed,
}

impl Floats {
    pub fn parse(layout: &mut Layout<'_>, rows: usize) -> Result<Self, Damage> {
        let form = match layout.header.count(3)? {
            0 => Mapping::Bits,
            1 => Mapping::SingleBits,
            tag => {
                let mut exponent = || layout.header.count(MAX_EXPONENT.into()).map(|exponent| exponent as u8);
                Mapping::Digits { up: exponent()?, down: exponent()?, single: tag == 3 }
            }
        };
        let (numbers, exceptions) = (Numbers::parse(layout, rows)?, StoredFlags::parse(layout, rows)?);
        Ok(Self { form, numbers, exceptions, patches: Packed::parse(layout, exceptions.count())? })
    }

    pub fn is_constant(&self) -> bool {
        self.numbers.ints.is_constant() && self.exceptions.count() == 0
    }

    pub fn name_encodings(&self, names: &mut Vec<&'static str>) {
        names.extend(matches!(self.form, Mapping::Digits { .. }).then_some("alp"));
        self.numbers.name_encodings(names);
    }

    pub fn get(&self, payload: &mut Payload, dictionary: &[i64], row: usize) -> Result<f64, Damage> {
        if self.exceptions.count() > 0
            && let (rank, true) = self.exceptions.locate(payload, row)?
        {
            return Ok(f64::from_bits(self.patches.get(payload, rank) as u64));
        }
        let mut value = [self.numbers.get(payload, dictionary, row)?];
        to_floats(self.form, &mut value);
        Ok(f64::from_bits(value[0] as u64))
    }

    pub fn read(&self, payload: &mut Payload, dictionary: &[i64], rows: &Selection<'_>) -> Result<Vec<f64>, Damage> {
        let convert = |payload: &mut Payload, rows: &Selection<'_>| {
            let mut values = self.numbers.read(payload, dictionary, rows)?;
            to_floats(self.form, &mut values);
            Ok(values)
        };
        let window = (self.exceptions.count() > 0).then(|| self.exceptions.window(payload, rows.span.clone()));
        let values = match window.transpose()? {
            Some(Window { ranks, bitmap }) if !ranks.is_empty() => {
                let mut values = convert(payload, &Selection::all(rows.span.clone()))?;
                bitmap.scatter(&self.patches.decode(payload, ranks), &mut values);
                rows.keep(values)
            }
            _ => convert(payload, rows)?,
        };
        Ok(bytemuck::cast_vec(values))
    }
}
