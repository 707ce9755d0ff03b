//! Batches as bytes, for shared memory and temporary files.
//!
//! The bytes never outlive a query, so the layout is free to change. Any rows of a column can be read in place.

mod ints;

use std::rc::Rc;

use crate::bytes::append_strings;
use crate::{Batch, Bytes, Data, Decimal, Dictionary, Span, Vector, interrupts};
use ints::Ints;

const INT: u8 = 0;
const FLOAT: u8 = 1;
const DECIMAL: u8 = 2;
const WIDE_DECIMAL: u8 = 3;
const BYTES: u8 = 4;
const DICTIONARY: u8 = 5;
const CONSTANT: u8 = 6;
const NULL: u8 = 7;

/// Appends `batch` to `out`.
pub fn write(batch: &Batch, out: &mut Vec<u8>) {
    write_len(batch.len, out);
    write_len(batch.columns.len(), out);
    batch.columns.iter().for_each(|column| write_vector(column, out));
}

/// The batch that [`write`] turned into `bytes`.
pub fn read(bytes: &[u8]) -> Batch {
    let layout = Layout::of(bytes);
    Batch { len: layout.len, columns: layout.columns.iter().map(|column| column.read(bytes, None)).collect() }
}

fn write_len(len: usize, out: &mut Vec<u8>) {
    out.extend_from_slice(&len.to_ne_bytes());
}

fn write_optional(bytes: Option<&[u8]>, out: &mut Vec<u8>) {
    out.push(bytes.is_some().into());
    out.extend_from_slice(bytes.unwrap_or_default());
}

fn write_scales<T>(tag: u8, values: &Decimal<T>, out: &mut Vec<u8>) {
    out.extend_from_slice(&[tag, values.scale]);
    write_optional(values.shown.as_deref().map(Vec::as_slice), out);
}

fn write_vector(vector: &Vector, out: &mut Vec<u8>) {
    interrupts::check();
    if matches!(&vector.data, Data::Dictionary { dictionary, .. } if dictionary.values.len > vector.len) {
        return write_vector(&vector.flatten(), out);
    }
    write_optional(vector.nulls.as_ref().map(|nulls| bytemuck::cast_slice(nulls)), out);
    match &vector.data {
        Data::Int(values) => {
            out.push(INT);
            ints::write(values, out);
        }
        Data::Float(values) => {
            out.push(FLOAT);
            out.extend_from_slice(bytemuck::cast_slice(values));
        }
        Data::Decimal(values) => {
            write_scales(DECIMAL, values, out);
            ints::write(&values.units, out);
        }
        Data::WideDecimal(values) => {
            write_scales(WIDE_DECIMAL, values, out);
            out.extend_from_slice(bytemuck::cast_slice(&values.units));
        }
        Data::Bytes(values) => {
            let mut offsets = Vec::with_capacity(vector.len + 1);
            let mut end = 0;
            offsets.push(end);
            offsets.extend(values.spans.iter().map(|span| {
                end += i64::from(span.len);
                end
            }));
            out.push(BYTES);
            ints::write(&offsets, out);
            write_len(end as usize, out);
            out.reserve(end as usize);
            append_strings(&values.buffer, &values.spans, out);
        }
        Data::Dictionary { codes, dictionary } => {
            out.push(DICTIONARY);
            ints::write(codes, out);
            write_len(dictionary.values.len, out);
            write_vector(&dictionary.values, out);
        }
        Data::Constant(value) => {
            out.push(CONSTANT);
            write_vector(value, out);
        }
        Data::Null => out.push(NULL),
    }
}

/// Where the columns of a written batch lie in its bytes.
pub struct Layout {
    len: usize,
    columns: Vec<Column>,
}

impl Layout {
    pub fn of(bytes: &[u8]) -> Self {
        let mut cursor = Cursor { bytes, position: 0 };
        let len = cursor.len();
        Self { len, columns: (0..cursor.len()).map(|_| cursor.column(len)).collect() }
    }

    /// The given rows of one column, from the bytes that this is the layout of.
    pub fn take(&self, bytes: &[u8], column: usize, rows: &[u32]) -> Vector {
        self.columns[column].read(bytes, Some(rows))
    }
}

/// Positions are offsets into the batch's bytes.
struct Column {
    len: usize,
    nulls: Option<usize>,
    form: ColumnLayout,
}

enum ColumnLayout {
    Int(Ints),
    Float(usize),
    Decimal(Scales, Ints),
    WideDecimal(Scales, usize),
    Bytes { offsets: Ints, contents: usize },
    Dictionary(Ints, Rc<Dictionary>),
    Constant(Rc<Vector>),
    Null,
}

struct Scales {
    scale: u8,
    shown: Option<usize>,
}

struct Cursor<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl Cursor<'_> {
    fn skip(&mut self, len: usize) -> usize {
        self.position += len;
        self.position - len
    }

    fn array<const N: usize>(&mut self) -> [u8; N] {
        self.bytes[self.skip(N)..].as_chunks().0[0]
    }

    fn byte(&mut self) -> u8 {
        self.bytes[self.skip(1)]
    }

    fn len(&mut self) -> usize {
        usize::from_ne_bytes(self.array())
    }

    fn optional(&mut self, len: usize) -> Option<usize> {
        (self.byte() != 0).then(|| self.skip(len))
    }

    fn scales(&mut self, len: usize) -> Scales {
        Scales { scale: self.byte(), shown: self.optional(len) }
    }

    fn vector(&mut self, len: usize) -> Vector {
        self.column(len).read(self.bytes, None)
    }

    fn column(&mut self, len: usize) -> Column {
        let nulls = self.optional(len);
        let form = match self.byte() {
            INT => ColumnLayout::Int(Ints::at(self, len)),
            FLOAT => ColumnLayout::Float(self.skip(len * size_of::<f64>())),
            DECIMAL => ColumnLayout::Decimal(self.scales(len), Ints::at(self, len)),
            WIDE_DECIMAL => ColumnLayout::WideDecimal(self.scales(len), self.skip(len * size_of::<i128>())),
            BYTES => {
                let offsets = Ints::at(self, len + 1);
                let total = self.len();
                ColumnLayout::Bytes { offsets, contents: self.skip(total) }
            }
            DICTIONARY => {
                let codes = Ints::at(self, len);
                let entries = self.len();
                ColumnLayout::Dictionary(codes, Dictionary::new(self.vector(entries)))
            }
            CONSTANT => ColumnLayout::Constant(Rc::new(self.vector(1))),
            NULL => ColumnLayout::Null,
            tag => panic!("a temporary batch has a column of unknown form {tag}"),
        };
        Column { len, nulls, form }
    }
}

/// Decodes the given rows, or all, of `len` values of `N` bytes each.
#[inline(always)]
fn gather<const N: usize, T>(bytes: &[u8], len: usize, rows: Option<&[u32]>, decode: impl Fn([u8; N]) -> T) -> Vec<T> {
    let values = &bytes.as_chunks().0[..len];
    match rows {
        None => values.iter().map(|&value| decode(value)).collect(),
        Some(rows) => rows.iter().map(|&row| decode(values[row as usize])).collect(),
    }
}

impl Column {
    fn read(&self, bytes: &[u8], rows: Option<&[u32]>) -> Vector {
        let shown = |scales: &Scales| scales.shown.map(|at| Rc::new(gather(&bytes[at..], self.len, rows, |[n]| n)));
        let data = match &self.form {
            ColumnLayout::Int(values) => Data::Int(Rc::new(values.read(bytes, rows, |value| value))),
            ColumnLayout::Float(at) => Data::Float(Rc::new(gather(&bytes[*at..], self.len, rows, f64::from_ne_bytes))),
            ColumnLayout::Decimal(scales, units) => {
                let units = Rc::new(units.read(bytes, rows, |units| units));
                Data::Decimal(Decimal { units, scale: scales.scale, shown: shown(scales) })
            }
            ColumnLayout::WideDecimal(scales, at) => {
                let units = Rc::new(gather(&bytes[*at..], self.len, rows, i128::from_ne_bytes));
                Data::WideDecimal(Decimal { units, scale: scales.scale, shown: shown(scales) })
            }
            ColumnLayout::Bytes { offsets, contents } => {
                Data::Bytes(read_strings(bytes, offsets, &bytes[*contents..], rows))
            }
            ColumnLayout::Dictionary(codes, dictionary) => Data::Dictionary {
                codes: Rc::new(codes.read(bytes, rows, |code| code as u32)),
                dictionary: dictionary.clone(),
            },
            ColumnLayout::Constant(value) => Data::Constant(value.clone()),
            ColumnLayout::Null => Data::Null,
        };
        let nulls = self.nulls.map(|at| Rc::new(gather(&bytes[at..], self.len, rows, |[null]| null != 0)));
        Vector { len: rows.map_or(self.len, <[u32]>::len), data, nulls }
    }
}

fn read_strings(bytes: &[u8], offsets: &Ints, contents: &[u8], rows: Option<&[u32]>) -> Bytes {
    let narrow = |offset: usize| u32::try_from(offset).expect("the values of one batch exceed 4 GB");
    let starts = offsets.read(bytes, rows, |offset| offset as usize);
    let Some(rows) = rows else {
        let total = narrow(starts[starts.len() - 1]);
        let spans = starts.windows(2).map(|ends| Span { start: ends[0] as u32, len: (ends[1] - ends[0]) as u32 });
        return Bytes { spans: Rc::new(spans.collect()), buffer: Rc::new(contents[..total as usize].to_vec()) };
    };
    let following: Vec<u32> = rows.iter().map(|row| row + 1).collect();
    let ends = offsets.read(bytes, Some(&following), |offset| offset as usize);
    let mut buffer = Vec::new();
    let mut last = (0..0, Span::default());
    let spans = starts.into_iter().zip(ends).map(|(start, end)| {
        if last.0 != (start..end) {
            buffer.extend_from_slice(&contents[start..end]);
            let len = (end - start) as u32;
            last = (start..end, Span { start: narrow(buffer.len()) - len, len });
        }
        last.1
    });
    Bytes { spans: Rc::new(spans.collect()), buffer: Rc::new(buffer) }
}
