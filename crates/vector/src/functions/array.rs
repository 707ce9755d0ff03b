//! Arrays, read and written as PostgreSQL lays them out.

use std::ops::Range;
use std::rc::Rc;

use super::entry::{Entry, Site, total};
use super::operand::{each_string, fixed_bytes, fixed_int, ints};
use super::{Comparison, Function, Kernel, Output, Relation};
use crate::catalog::{Layout, Type};
use crate::{Bytes, Data, Kind, MOST_RESULT_BYTES, Scalar, Span, Vector, VectorBuilder, interrupts, mask};

pub const ENTRIES: &[Entry] = &[
    total("cardinality", |_| measure(|array, _| Some(array.len as i64))).costing(3),
    total("array_length", |_| measure(|array, dimension| Some(array.dimension(dimension)?.1)))
        .fixing(DIMENSIONS)
        .costing(3),
    total("array_upper", |_| {
        measure(|array, dimension| array.dimension(dimension).map(|(first, len)| first + len - 1))
    })
    .fixing(DIMENSIONS)
    .costing(3),
    search("arraycontains", |site| holding(site, true)),
    search("arrayoverlap", |site| holding(site, false)),
];

const DIMENSIONS: &[(usize, &str)] = &[(1, "1|2|0")];
/// The length header, which vectors leave out but offsets and alignments count.
const HEADER_BYTES: usize = 4;
const TEXT_OID: i32 = 25;

const fn search(patterns: &'static str, make: fn(&Site) -> Kernel) -> Entry {
    let entry = super::entry::partial(patterns, make).only_where(|site| equality(site).is_some());
    entry.fixing(&[(1, "{red}|{a,red}|{}|{a,NULL}")]).costing(20)
}

fn word(bytes: &[u8], position: usize) -> Option<i32> {
    Some(i32::from_ne_bytes(*bytes.get(4 * position..)?.first_chunk()?))
}

struct Array<'a> {
    bytes: &'a [u8],
    dimensions: usize,
    len: usize,
    /// A bit for each element that is not NULL.
    presence: Option<&'a [u8]>,
    /// Where the first element starts.
    start: usize,
}

impl<'a> Array<'a> {
    /// A NULL row with no bytes is read as an empty array.
    #[inline]
    fn of(bytes: &'a [u8]) -> Option<Self> {
        let dimensions = usize::try_from(word(bytes, 0).unwrap_or(0)).ok().filter(|&dimensions| dimensions <= 6)?;
        let lens = |len: usize, dimension| len.checked_mul(usize::try_from(word(bytes, 3 + dimension)?).ok()?);
        let len = (0..dimensions).try_fold(usize::from(dimensions > 0), lens).filter(|&len| len <= 8 * bytes.len())?;
        let after_bounds = 4 * (3 + 2 * dimensions);
        let (presence, start) = match usize::try_from(word(bytes, 1).unwrap_or(0)).ok()? {
            0 => (None, after_bounds),
            offset => (Some(bytes.get(after_bounds..)?.get(..len.div_ceil(8))?), offset.checked_sub(HEADER_BYTES)?),
        };
        Some(Self { bytes, dimensions, len, presence, start })
    }

    /// The lower bound and the length. The first dimension is 1.
    fn dimension(&self, number: i64) -> Option<(i64, i64)> {
        let position = usize::try_from(number - 1).ok().filter(|&position| position < self.dimensions)?;
        Some((word(self.bytes, 3 + self.dimensions + position)?.into(), word(self.bytes, 3 + position)?.into()))
    }

    /// Calls `visit` with the place of each of the first `count` elements. `None` if the array is malformed.
    #[inline]
    fn visit(&self, layout: Layout, count: usize, mut visit: impl FnMut(Option<Range<usize>>)) -> Option<()> {
        let mut at = self.start;
        for index in 0..count {
            if self.presence.is_some_and(|bits| bits[index / 8] >> (index % 8) & 1 == 0) {
                visit(None);
                continue;
            }
            let place = match layout.width {
                Some(width) => at..at + width,
                None => varlena(self.bytes, at)?,
            };
            at = ((place.end + HEADER_BYTES + layout.alignment - 1) & !(layout.alignment - 1)) - HEADER_BYTES;
            visit(Some(self.bytes.get(place.clone()).map(|_| place)?));
        }
        Some(())
    }
}

/// The content of a value that starts with a length of four bytes, and is not compressed.
#[inline]
pub fn varlena(bytes: &[u8], at: usize) -> Option<Range<usize>> {
    let header = u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?);
    let (flags, len) = if cfg!(target_endian = "little") { (header & 3, header >> 2) } else { (header >> 30, header) };
    (flags == 0 && len as usize >= HEADER_BYTES).then(|| at + HEADER_BYTES..at + len as usize)
}

pub fn varlena_header(content: usize) -> [u8; HEADER_BYTES] {
    let len = (HEADER_BYTES + content) as u32;
    if cfg!(target_endian = "little") { len << 2 } else { len }.to_ne_bytes()
}

/// Collects elements, as places in the buffer of their arrays.
struct Places<'a> {
    arrays: &'a Bytes,
    spans: Vec<Span>,
    nulls: Vec<bool>,
}

impl<'a> Places<'a> {
    fn new(arrays: &'a Bytes) -> Self {
        Self { arrays, spans: Vec::with_capacity(arrays.spans.len()), nulls: Vec::with_capacity(arrays.spans.len()) }
    }

    #[inline]
    fn push(&mut self, row: usize, place: Option<Range<usize>>) {
        self.nulls.push(place.is_none());
        self.spans.push(self.arrays.spans[row].part(place.unwrap_or_default()));
    }

    fn finish(self, layout: Layout) -> Vector {
        let (len, nulls) = (self.spans.len(), self.nulls.contains(&true).then(|| Rc::new(self.nulls)));
        let elements = Bytes { spans: Rc::new(self.spans), buffer: self.arrays.buffer.clone() };
        let int = |bytes: &[u8]| match *bytes {
            [a] => i64::from(a as i8),
            [a, b] => i16::from_ne_bytes([a, b]).into(),
            [a, b, c, d] => i32::from_ne_bytes([a, b, c, d]).into(),
            _ => bytes.try_into().map_or(0, i64::from_ne_bytes),
        };
        let float = |bytes: &[u8]| match bytes.len() {
            4 => f32::from_bits(int(bytes) as u32).into(),
            _ => f64::from_bits(int(bytes) as u64),
        };
        let data = match layout.kind {
            Kind::Int => Data::Int(Rc::new(elements.iter().map(int).collect())),
            Kind::Float => Data::Float(Rc::new(elements.iter().map(float).collect())),
            Kind::Bytes => Data::Bytes(elements),
            Kind::Numeric => {
                let mut numbers = VectorBuilder::with_capacity(Kind::Numeric, len);
                elements
                    .iter()
                    .for_each(|bytes| numbers.push(if bytes.is_empty() { Scalar::Null } else { Scalar::Bytes(bytes) }));
                return numbers.finish();
            }
        };
        Vector { len, data, nulls }
    }
}

/// The elements of many rows' values, one row's after another's.
pub struct Elements {
    pub values: Vector,
    /// For each element, its row.
    pub rows: Vec<u32>,
}

impl Elements {
    /// Beyond this many, the rows are declined unless they are one.
    pub(super) const MOST: usize = 1 << 20;

    /// Of arrays with any number of dimensions. A NULL array has none.
    pub fn of_arrays(arrays: &Vector, layout: Layout) -> Option<Self> {
        let arrays = arrays.flatten();
        let (Data::Bytes(values), mut rows) = (&arrays.data, Vec::new()) else {
            return Some(Self { values: Vector::null(0), rows: Vec::new() });
        };
        let mut places = Places::new(values);
        for (row, bytes) in values.iter().enumerate().filter(|&(row, _)| !arrays.is_null(row)) {
            let array = Array::of(bytes).filter(|array| rows.len() + array.len <= Self::MOST || arrays.len == 1)?;
            array.visit(layout, array.len, |place| places.push(row, place))?;
            rows.resize(places.spans.len(), row as u32);
        }
        interrupts::check();
        Some(Self { values: places.finish(layout), rows })
    }

    /// For each of `len` rows, whether one of its elements is marked.
    pub fn any(&self, marks: &[bool], len: usize) -> Vec<bool> {
        let mut found = vec![false; len];
        self.rows.iter().zip(marks).for_each(|(&row, mark)| found[row as usize] |= mark);
        found
    }
}

/// `size` also gets the second argument, if there is one.
fn measure(size: fn(&Array, i64) -> Option<i64>) -> Kernel {
    Kernel::new(move |arguments| {
        let dimension = arguments.get(1).map_or(Some(0), fixed_int)?;
        let mut sizes = VectorBuilder::with_capacity(Kind::Int, arguments[0].len);
        for bytes in each_string(&arguments[0])?.iter() {
            sizes.push(size(&Array::of(bytes)?, dimension).map_or(Scalar::Null, Scalar::Int));
        }
        Some(sizes.finish().into())
    })
}

/// `array[index]`.
pub fn subscript(element: Type) -> Option<Function> {
    let layout = element.layout()?;
    let kernel = Kernel::new(move |arguments| {
        let (arrays, indexes) = (arguments[0].flatten(), ints(&arguments[1])?);
        let mut places = Places::new(each_string(&arrays)?);
        for (row, bytes) in places.arrays.iter().enumerate() {
            let (array, mut last) = (Array::of(bytes)?, None);
            let bounds = array.dimension(1).filter(|_| array.dimensions == 1);
            let position = bounds.and_then(|(first, _)| usize::try_from(indexes.get(row).wrapping_sub(first)).ok());
            let count = position.filter(|&position| position < array.len).map_or(0, |position| position + 1);
            array.visit(layout, count, |place| last = place)?;
            places.push(row, last);
        }
        Some(places.finish(layout).into())
    });
    Some(Function::new(kernel, &[], 8))
}

fn equality(site: &Site) -> Option<(Comparison, Layout)> {
    let element = site.operands.element_type(0)?;
    Some((Comparison::of_type(Relation::Equal, element, site.environment)?, element.layout()?))
}

/// Whether arrays hold all of some fixed elements, or any of them.
fn holding(site: &Site, needs_all: bool) -> Kernel {
    let (equality, layout) = equality(site).expect("the entry applies");
    let mut equals = equality.function();
    Kernel::new(move |arguments| {
        let (len, elements) = (arguments[0].len, Elements::of_arrays(&arguments[0], layout)?);
        let wanted =
            Elements::of_arrays(&Vector::constant(Scalar::Bytes(fixed_bytes(&arguments[1])?), 1), layout)?.values;
        let mut results = vec![needs_all; len];
        for position in 0..wanted.len {
            interrupts::check();
            let element = wanted.slice(position..position + 1).repeat(elements.values.len);
            let found = elements.any(&equals.truth(&[elements.values.clone(), element])?.is_true, len);
            if needs_all { mask::and(&mut results, &found) } else { mask::or(&mut results, &found) }
        }
        Some(Output::Flags(results))
    })
}

/// Writes arrays of text with one dimension.
#[derive(Default)]
pub(super) struct TextArrays(Vec<u8>);

impl TextArrays {
    /// The new array's place. `None` once they are too large together.
    pub fn push<'a>(&mut self, elements: impl Iterator<Item = Option<&'a [u8]>> + Clone) -> Option<Range<usize>> {
        let (start, out) = (self.0.len(), &mut self.0);
        (start <= MOST_RESULT_BYTES).then_some(())?;
        let (len, has_nulls) =
            elements.clone().fold((0usize, false), |(len, any), each| (len + 1, any | each.is_none()));
        let offset = if has_nulls { (HEADER_BYTES + 20 + len.div_ceil(8)).next_multiple_of(8) } else { 0 };
        let header = [i32::from(len > 0), offset as i32, TEXT_OID, len as i32, 1];
        out.extend_from_slice(bytemuck::cast_slice(&header[..if len > 0 { 5 } else { 3 }]));
        out.resize(out.len().max(start + offset.saturating_sub(HEADER_BYTES)), 0);
        for (index, element) in elements.enumerate().filter_map(|(index, element)| Some((index, element?))) {
            if has_nulls {
                out[start + 20 + index / 8] |= 1 << (index % 8);
            }
            out.extend_from_slice(&varlena_header(element.len()));
            out.extend_from_slice(element);
            out.resize(out.len().next_multiple_of(4), 0);
            (out.len() <= MOST_RESULT_BYTES).then_some(())?;
        }
        Some(start..out.len())
    }

    /// A row with no place is NULL. `None` if the arrays are too large.
    pub fn finish(self, places: &[Option<Range<usize>>]) -> Option<Vector> {
        (self.0.len() <= MOST_RESULT_BYTES).then_some(())?;
        let arrays = Bytes::of_places(self.0, places.iter().map(|place| place.clone().unwrap_or_default()));
        Some(Vector::of_strings(arrays, places.iter().map(Option::is_none).collect()))
    }
}
