//! Frame of reference with bit-packing: each value is `base + factor * n`, and each `n` takes `width` bits.

use std::ops::{Range, RangeInclusive};

use ao_vector::functions::min_max;
use ao_vector::kernel;

use super::bitmap::Bitmap;
use super::layout::{Layout, Output};
use super::unpack::{Lane, field, flag_fields, unpack, unpack_picked};
use crate::Damage;
use crate::payload::Payload;
use crate::selection::Selection;
use crate::wire::{Put, ensure};

/// A wider field could straddle nine bytes, so it takes a whole word.
const WIDEST_FIELD: u8 = 56;
const HAS_FACTOR: u8 = 0x80;

/// Maps values to small unsigned numbers. Arithmetic wraps.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub base: i64,
    pub factor: u64,
    pub width: u8,
}

impl Frame {
    /// The narrowest frame that holds `values`.
    pub fn fit(values: &[i64]) -> Self {
        let (min, max) = min_max(values);
        if min >= max {
            return Self { base: values.first().copied().unwrap_or(0), factor: 1, width: 0 };
        }
        let range = max.abs_diff(min);
        let mut divisor = Divisor::new(range);
        for &value in values {
            if divisor.value == 1 {
                break;
            }
            if !divisor.divides(value.abs_diff(min)) {
                divisor = Divisor::new(greatest_common_divisor(divisor.value, value.abs_diff(min)));
            }
        }
        let width = (range / divisor.value).ilog2() as u8 + 1;
        Self { base: min, factor: divisor.value, width: if width > WIDEST_FIELD { 64 } else { width } }
    }

    pub fn bits(&self, count: usize) -> usize {
        count * usize::from(self.width)
    }

    #[inline(always)]
    pub fn value(&self, field: u64) -> i64 {
        self.base.wrapping_add(field.wrapping_mul(self.factor) as i64)
    }

    pub fn write(&self, values: &[impl Packable], out: &mut Output) {
        out.header.push(self.width | if self.factor == 1 { 0 } else { HAS_FACTOR });
        out.header.put_signed(self.base);
        if self.factor != 1 {
            out.header.put(self.factor);
        }
        if self.width > 0 {
            let start = out.payload.len();
            let end = start + self.bits(values.len()).div_ceil(8);
            out.payload.resize(end + 8, 0);
            pack(values, *self, &mut out.payload[start..]);
            out.payload.truncate(end);
        }
    }
}

/// Divides by multiplying with an inverse modulo 2^64, which is exact for multiples.
#[derive(Clone, Copy)]
struct Divisor {
    value: u64,
    inverse_of_odd_part: u64,
    greatest_quotient: u64,
}

impl Divisor {
    fn new(value: u64) -> Self {
        let odd = value >> value.trailing_zeros();
        // Each step of Newton's method doubles the correct bits, from three.
        let inverse = (0..5).fold(odd, |inverse, _| inverse.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(inverse))));
        Self { value, inverse_of_odd_part: inverse, greatest_quotient: u64::MAX / value }
    }

    #[inline(always)]
    fn quotient(&self, multiple: u64) -> u64 {
        multiple.wrapping_mul(self.inverse_of_odd_part).rotate_right(self.value.trailing_zeros())
    }

    fn divides(&self, number: u64) -> bool {
        self.quotient(number) <= self.greatest_quotient
    }
}

fn greatest_common_divisor(left: u64, right: u64) -> u64 {
    if right == 0 { left } else { greatest_common_divisor(right, left % right) }
}

pub trait Packable: Copy + Into<i64> {}

impl<T: Copy + Into<i64>> Packable for T {}

kernel! {
    /// `into` has eight bytes to spare.
    fn pack<T: Packable>(values: &[T], frame: Frame, into: &mut [u8]) {
        let divisor = Divisor::new(frame.factor);
        let field = |value: T| divisor.quotient(value.into().wrapping_sub(frame.base) as u64);
        match frame.width {
            64 => into.as_chunks_mut().0.iter_mut().zip(values).for_each(|(word, &value)| *word = field(value).to_le_bytes()),
            ..=7 => pack_groups::<T, 8>(values, field, frame.width, into),
            8..=14 => pack_groups::<T, 4>(values, field, frame.width, into),
            15..=28 => pack_groups::<T, 2>(values, field, frame.width, into),
            _ => pack_groups::<T, 1>(values, field, frame.width, into),
        }
    }
}

/// Each store waits for the one before, so it takes a `GROUP` of fields, which are together at most the widest.
#[inline(always)]
fn pack_groups<T: Copy, const GROUP: usize>(values: &[T], field: impl Fn(T) -> u64, width: u8, into: &mut [u8]) {
    let (mut word, mut filled, mut at) = (0u64, 0, 0);
    let mut store = |group: &[T]| {
        word |= group.iter().rfold(0, |later, &value| later << width | field(value)) << filled;
        filled += group.len() * usize::from(width);
        into[at..at + 8].copy_from_slice(&word.to_le_bytes());
        at += filled / 8;
        word >>= filled & !7;
        filled &= 7;
    };
    let (groups, rest) = values.as_chunks::<GROUP>();
    groups.iter().for_each(|group| store(group));
    store(rest);
}

/// Values in a frame, in a payload.
#[derive(Clone, Copy, Debug)]
pub struct Packed {
    base: i64,
    factor: u64,
    start: u32,
    pub width: u8,
}

impl Packed {
    #[inline(always)]
    pub fn parse(layout: &mut Layout<'_>, count: usize) -> Result<Self, Damage> {
        let first = layout.header.byte()?;
        let width = first & !HAS_FACTOR;
        ensure(width <= WIDEST_FIELD || width == 64, "packed values have an impossible width")?;
        let base = layout.header.signed()?;
        let factor = if first & HAS_FACTOR == 0 { 1 } else { layout.header.number()? };

        Ok(Self { base, factor, start: layout.place((count * usize::from(width)).div_ceil(8)), width })
    }

    #[inline]
    pub fn frame(&self) -> Frame {
        Frame { base: self.base, factor: self.factor, width: self.width }
    }

    /// Where `rows` are in the payload.
    #[inline]
    pub fn bytes(&self, rows: &Range<usize>) -> Range<usize> {
        let (first, end) = (self.frame().bits(rows.start), self.frame().bits(rows.end));
        self.start as usize + first / 8..self.start as usize + end.div_ceil(8)
    }

    /// The padded bytes that hold `rows`, and the bit of them at which the first starts.
    #[inline]
    fn fetch<'p>(&self, payload: &'p mut Payload, rows: &Range<usize>) -> (&'p [u8], usize) {
        (payload.padded(self.bytes(rows)), self.frame().bits(rows.start) % 8)
    }

    /// [`Self::decode`] for a few rows.
    #[inline]
    pub fn values<'p>(
        &self,
        payload: &'p mut Payload,
        rows: Range<usize>,
    ) -> impl ExactSizeIterator<Item = i64> + use<'p> {
        let frame = self.frame();
        let (bytes, phase) = if frame.bits(rows.len()) == 0 { (&[0; 8][..], 0) } else { self.fetch(payload, &rows) };
        (0..rows.len()).map(move |row| frame.value(field(bytes, phase + frame.bits(row), frame.width.max(1))))
    }

    #[inline]
    pub fn get(&self, payload: &mut Payload, row: usize) -> i64 {
        self.sum(payload, row..row + 1)
    }

    #[inline]
    pub fn sum(&self, payload: &mut Payload, rows: Range<usize>) -> i64 {
        let frame = self.frame();
        let bases = frame.base.wrapping_mul(rows.len() as i64);
        if frame.bits(rows.len()) == 0 {
            return bases;
        }
        let (bytes, phase) = self.fetch(payload, &rows);
        let fields = (0..rows.len()).map(|row| field(bytes, phase + frame.bits(row), frame.width));
        Frame { base: bases, ..frame }.value(fields.fold(0, u64::wrapping_add))
    }

    pub fn decode<T: Lane>(&self, payload: &mut Payload, rows: Range<usize>) -> Vec<T> {
        if self.frame().bits(rows.len()) == 0 {
            return T::filled(self.frame().base, rows.len());
        }
        let (bytes, phase) = self.fetch(payload, &rows);
        unpack(bytes, phase, self.frame(), rows.len())
    }

    /// Flags the rows whose values are in a range that is not empty.
    pub fn flag(&self, payload: &mut Payload, rows: Range<usize>, range: &RangeInclusive<i64>) -> Bitmap {
        if self.width == 0 || rows.is_empty() || *range.end() < self.base {
            return Bitmap::uniform(rows.len(), range.contains(&self.base));
        }
        // A writer's frames do not wrap, so fields are in the order of their values.
        let factor = self.factor.max(1);
        let least = (*range.start()).max(self.base).abs_diff(self.base).div_ceil(factor);
        let greatest = (range.end().abs_diff(self.base) / factor).min(u64::MAX >> (64 - self.width));
        if least > greatest {
            return Bitmap::uniform(rows.len(), false);
        }
        let (bytes, phase) = self.fetch(payload, &rows);
        match flag_fields(bytes, phase, self.width, rows.len(), least..=greatest) {
            Some(words) => Bitmap::of_words(rows.len(), words),
            None => Bitmap::of_range(&unpack(bytes, phase, self.frame(), rows.len()), range),
        }
    }

    pub fn read<T: Lane>(&self, payload: &mut Payload, rows: &Selection<'_>) -> Vec<T> {
        match rows.picked {
            Some(picked) if rows.is_sparser_than(2) && self.width > 0 => {
                let (bytes, phase) = self.fetch(payload, &rows.span);
                unpack_picked(bytes, phase, self.frame(), picked)
            }
            _ => rows.keep(self.decode(payload, rows.span.clone())),
        }
    }
}
