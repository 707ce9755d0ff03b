//! Converts the rows of a batch to datums, a column at a time and ahead of their use.

use std::ops::Range;

use ao_vector::{Data, Scalar, Vector};
use pgrx::pg_sys::NullableDatum;

use super::datum::{Arena, NULL, ValueType};

/// While rows are asked for in order, up to this many values are converted ahead.
const VALUES_AHEAD: usize = 1024;
/// No more rows are converted ahead once the strings of a column take this much.
const BYTES_AHEAD: usize = 64 << 10;
/// The rows that have the same entry of a dictionary this small share its datum.
const SHARED_ENTRIES: usize = 32;

/// Some converted rows. They lie in an arena, so this needs no drop.
pub struct Datums {
    rows: Range<usize>,
    /// One row after the other.
    ready: *mut NullableDatum,
}

impl Datums {
    /// To be started from for each batch.
    pub const NONE: Self = Self { rows: 0..0, ready: std::ptr::dangling_mut() };

    /// One datum for each of `columns`. They last until the next call.
    ///
    /// # Safety
    /// Since `NONE`, every call was given as many columns and the same arena, which nothing else has reset.
    #[inline]
    pub unsafe fn row<'v>(
        &mut self,
        columns: impl ExactSizeIterator<Item = (ValueType, &'v Vector)>,
        row: usize,
        arena: &mut Arena,
    ) -> &[NullableDatum] {
        let width = columns.len();
        if width > 0 && !self.rows.contains(&row) {
            self.convert(columns, row, arena);
        }
        // SAFETY: the row has been converted, and the caller vouches for the arena.
        unsafe { std::slice::from_raw_parts(self.ready.add((row - self.rows.start) * width), width) }
    }

    #[inline(never)]
    fn convert<'v>(
        &mut self,
        columns: impl ExactSizeIterator<Item = (ValueType, &'v Vector)>,
        first: usize,
        arena: &mut Arena,
    ) {
        let width = columns.len();
        let ahead = if first == self.rows.end { (self.rows.len() * 4).min(VALUES_AHEAD / width) } else { 0 };
        let mut rows = first..first + ahead.max(1);
        *self = Self::NONE;
        arena.reset();
        let ready = arena.allocate(rows.len() * width * size_of::<NullableDatum>()).cast::<NullableDatum>();
        for (position, (value_type, values)) in columns.enumerate() {
            assert!(first < values.len);
            rows.end = rows.end.min(values.len);
            let mut output =
                Output { places: ready.wrapping_add(position), width, rows: rows.clone(), value_type, arena };
            let nulls = values.nulls.as_deref().map(Vec::as_slice);
            rows.end = match &values.data {
                Data::Dictionary { codes, dictionary } if dictionary.values.len <= SHARED_ENTRIES.min(rows.len()) => {
                    output.share(&dictionary.values, nulls, codes)
                }
                Data::Dictionary { codes, dictionary } => {
                    output.fill(&dictionary.values, nulls, |row| codes[row] as usize)
                }
                _ => output.fill(values, nulls, |row| row),
            };
        }
        *self = Self { rows, ready };
    }
}

/// Where one column's datums go: to every `width`th place. Each method returns the end of the rows that it converted.
struct Output<'a> {
    /// With room for `rows`.
    places: *mut NullableDatum,
    width: usize,
    rows: Range<usize>,
    value_type: ValueType,
    arena: &'a mut Arena,
}

impl Output<'_> {
    fn share(&mut self, entries: &Vector, nulls: Option<&[bool]>, codes: &[u32]) -> usize {
        let (value_type, mut datums) = (self.value_type, [NULL; SHARED_ENTRIES]);
        self.each(nulls, |row, arena| {
            let (datum, mut bytes) = (&mut datums[codes[row] as usize], 0);
            if datum.isnull {
                (*datum, bytes) = convert(value_type, entries.get(codes[row] as usize), arena);
            }
            (*datum, bytes)
        })
    }

    /// `source` gives each row's position in `values`.
    #[inline(always)]
    fn fill(&mut self, values: &Vector, nulls: Option<&[bool]>, source: impl Fn(usize) -> usize) -> usize {
        let is_simple =
            values.nulls.as_deref().is_none_or(|own| nulls.is_some_and(|nulls| std::ptr::eq(nulls, own.as_slice())));
        // Each arm is a loop that is compiled for one type and one form.
        match (self.value_type, &values.data) {
            (ValueType::ByValue { bytes }, Data::Int(values)) if is_simple => {
                let values = values.as_slice();
                self.each(nulls, move |row, arena| {
                    convert(ValueType::ByValue { bytes }, Scalar::Int(values[source(row)]), arena)
                })
            }
            (ValueType::Float8, Data::Float(values)) if is_simple => {
                self.each(nulls, |row, arena| convert(ValueType::Float8, Scalar::Float(values[source(row)]), arena))
            }
            (ValueType::Numeric, Data::Decimal(values)) if is_simple && values.shown.is_none() => {
                let (units, scale) = (values.units.as_slice(), values.scale);
                self.each(nulls, move |row, arena| {
                    convert(ValueType::Numeric, Scalar::Decimal { units: units[source(row)].into(), scale }, arena)
                })
            }
            (ValueType::Varlena, Data::Bytes(values)) if is_simple => self
                .each(nulls, |row, arena| convert(ValueType::Varlena, Scalar::Bytes(values.get(source(row))), arena)),
            (value_type, _) => self.each(nulls, |row, arena| convert(value_type, values.get(source(row)), arena)),
        }
    }

    #[inline(always)]
    fn each(
        &mut self,
        nulls: Option<&[bool]>,
        mut datum: impl FnMut(usize, &mut Arena) -> (NullableDatum, usize),
    ) -> usize {
        let (mut place, width, mut total) = (self.places, self.width, 0);
        for row in self.rows.clone() {
            let (datum, bytes) = if nulls.is_some_and(|nulls| nulls[row]) { (NULL, 0) } else { datum(row, self.arena) };
            // SAFETY: there is a place for each of the rows.
            unsafe { place.write(datum) };
            place = place.wrapping_add(width);
            total += bytes;
            if total > BYTES_AHEAD {
                return row + 1;
            }
        }
        self.rows.end
    }
}

/// The datum, and the size of the string that was copied for it.
#[inline(always)]
fn convert(value_type: ValueType, value: Scalar<'_>, arena: &mut Arena) -> (NullableDatum, usize) {
    (value_type.datum(value, arena), if let Scalar::Bytes(content) = value { content.len() } else { 0 })
}
