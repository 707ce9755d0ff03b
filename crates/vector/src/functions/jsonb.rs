//! Looks into `jsonb` as PostgreSQL stores it.
//!
//! A container is a word with its kind and count, a word for each child, and then the children's bytes. An object's
//! children are its keys, the shorter first, and then their values. A scalar on its own lies in an array of one.

use super::array::{self, Elements};
use super::entry::{Entry, Site, partial, total};
use super::operand::{each_string, fixed_bytes, fixed_int};
use super::output::write_decimal;
use super::{Kernel, Output};
use crate::catalog::Type;
use crate::{BytesBuilder, Kind, Scalar, Vector, VectorBuilder, numeric};

pub const ENTRIES: &[Entry] = &[
    total("jsonb_object_field{|_text}", |site| extraction(site, key)).fixing(&[(1, "a|b|tags|none")]).costing(COST),
    total("jsonb_array_element{|_text}", |site| extraction(site, index)).fixing(&[(1, "0|1|-1|9|-9")]).costing(COST),
    total("jsonb_extract_path{|_text}", |site| extraction(site, path))
        .fixing(&[(1, "{a}|{b,c}|{tags,1}|{tags,-1}|{0}|{}|{a,NULL}")])
        .costing(COST),
    total("jsonb_exists", |_| Kernel::new(exists)).fixing(&[(1, "a|tags|x")]).costing(COST),
    total("jsonb_typeof", |_| Kernel::new(type_names)).costing(8),
    partial("jsonb_array_length", |_| {
        scalars(Kind::Int, |root| match root {
            Value::Array(elements) => Some(Scalar::Int(elements.count as i64)),
            _ => None,
        })
    })
    .costing(3),
    partial("numeric(jsonb)", |_| {
        scalars(Kind::Numeric, |root| if let Value::Number(number) = root { Some(Scalar::Bytes(number)) } else { None })
    })
    .costing(10),
];

const COST: u32 = 20;
const LOW_BITS: u32 = 0x0FFF_FFFF;
const IS_SCALAR: u32 = 1 << 28;
const IS_OBJECT: u32 = 1 << 29;
const IS_ARRAY: u32 = 1 << 30;
/// A child's word holds its length, or with this bit its end.
const HOLDS_END: u32 = 1 << 31;
const NUMBER: u32 = 1;

#[derive(Clone, Copy)]
enum Value<'a> {
    String(&'a [u8]),
    /// As a `numeric`.
    Number(&'a [u8]),
    Boolean(bool),
    Null,
    Array(Container<'a>),
    Object(Container<'a>),
}

#[derive(Clone, Copy)]
struct Container<'a> {
    whole: &'a [u8],
    /// Of elements or of pairs.
    count: usize,
    words: &'a [[u8; 4]],
    children: &'a [u8],
}

impl<'a> Container<'a> {
    #[inline]
    fn word(&self, child: usize) -> u32 {
        u32::from_ne_bytes(self.words[child])
    }

    /// From where it starts.
    #[inline]
    fn end(&self, child: usize, start: usize) -> usize {
        let word = self.word(child);
        (word & LOW_BITS) as usize + if word & HOLDS_END == 0 { start } else { 0 }
    }

    #[inline]
    fn child(&self, child: usize) -> Option<Value<'a>> {
        let anchor = (0..child).rfind(|&earlier| self.word(earlier) & HOLDS_END != 0).unwrap_or(0);
        let start = (anchor..child).fold(0, |start, earlier| self.end(earlier, start));
        let (end, aligned) = (self.end(child, start), start.next_multiple_of(4));
        Some(match self.word(child) >> 28 & 7 {
            0 => Value::String(self.children.get(start..end)?),
            NUMBER => Value::Number(self.children.get(array::varlena(self.children, aligned)?)?),
            2 => Value::Boolean(false),
            3 => Value::Boolean(true),
            4 => Value::Null,
            _ => Value::of(self.children.get(aligned..end)?)?,
        })
    }

    /// The position of a key. `None` inside if there is no such key, and outside if the container is malformed.
    #[inline]
    fn position(&self, key: &[u8]) -> Option<Option<usize>> {
        let mut start = 0;
        for child in 0..self.count {
            let end = self.end(child, start);
            let own = self.children.get(start..end)?;
            if own.len() > key.len() {
                break;
            } else if own.len() == key.len() && own.last() == key.last() && own == key {
                return Some(Some(child));
            }
            start = end;
        }
        Some(None)
    }
}

/// One step of a path: a key for an object, and an index for an array.
struct Step {
    key: Option<Vec<u8>>,
    index: Option<i64>,
}

impl<'a> Value<'a> {
    /// A NULL row with no bytes is read as null. `None` for a malformed value, here and below.
    #[inline]
    fn of(whole: &'a [u8]) -> Option<Self> {
        let Some((header, rest)) = whole.split_first_chunk() else { return whole.is_empty().then_some(Self::Null) };
        let header = u32::from_ne_bytes(*header);
        let count = (header & LOW_BITS) as usize;
        let (words, children) = rest.split_at_checked(count * if header & IS_OBJECT == 0 { 4 } else { 8 })?;
        let container = Container { whole, count, words: words.as_chunks().0, children };
        match header & !LOW_BITS {
            IS_OBJECT => Some(Self::Object(container)),
            IS_ARRAY => Some(Self::Array(container)),
            kind if kind == IS_ARRAY | IS_SCALAR && count == 1 && container.word(0) >> 28 & 7 < 5 => container.child(0),
            _ => None,
        }
    }

    /// `None` inside if the path leads nowhere.
    #[inline]
    fn follow(mut self, path: &[Step]) -> Option<Option<Self>> {
        for step in path {
            let (container, child) = match (self, step) {
                (Self::Object(pairs), Step { key: Some(key), .. }) => {
                    (pairs, pairs.position(key)?.map(|key| pairs.count + key))
                }
                (Self::Array(elements), &Step { index: Some(index), .. }) => {
                    let index = usize::try_from(if index < 0 { index + elements.count as i64 } else { index });
                    (elements, index.ok().filter(|&index| index < elements.count))
                }
                _ => return Some(None),
            };
            let Some(child) = child else { return Some(None) };
            self = container.child(child)?;
        }
        Some(Some(self))
    }

    /// Appends it as a `jsonb` of its own.
    fn write(self, out: &mut Vec<u8>) {
        let mut scalar = |kind: u32, parts: [&[u8]; 2]| {
            let word = HOLDS_END | kind << 28 | (parts[0].len() + parts[1].len()) as u32;
            out.extend_from_slice(bytemuck::cast_slice(&[IS_ARRAY | IS_SCALAR | 1, word]));
            parts.iter().for_each(|part| out.extend_from_slice(part));
        };
        match self {
            Self::String(text) => scalar(0, [&[], text]),
            Self::Number(number) => scalar(NUMBER, [&array::varlena_header(number.len()), number]),
            Self::Boolean(value) => scalar(2 + u32::from(value), [&[]; 2]),
            Self::Null => scalar(4, [&[]; 2]),
            Self::Array(container) | Self::Object(container) => out.extend_from_slice(container.whole),
        }
    }

    /// Appends it as text. `None` for a container or a long number.
    #[inline]
    fn write_text(self, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::String(text) => out.extend_from_slice(text),
            Self::Number(number) => write_decimal(numeric::to_decimal(number)?, out),
            Self::Boolean(value) => out.extend_from_slice(if value { b"true" } else { b"false" }),
            Self::Null => {}
            Self::Array(_) | Self::Object(_) => return None,
        }
        Some(())
    }
}

/// Collects values as `jsonb` or as text.
struct Results {
    as_text: bool,
    values: BytesBuilder,
    nulls: Vec<bool>,
}

impl Results {
    fn new(as_text: bool, rows: usize) -> Self {
        Self { as_text, values: BytesBuilder::with_capacity(rows, 16 * rows), nulls: Vec::with_capacity(rows) }
    }

    /// `None` if only PostgreSQL can write the value as text. Its row then holds it as `jsonb`.
    #[inline]
    fn push(&mut self, value: Option<Value>) -> Option<()> {
        let (value, mut written) = (value.filter(|value| !self.as_text || !matches!(value, Value::Null)), Some(()));
        self.nulls.push(value.is_none());
        self.values.push_with(|out| match value {
            Some(value) if self.as_text && value.write_text(out).is_some() => {}
            Some(value) => {
                value.write(out);
                written = written.filter(|()| !self.as_text);
            }
            None => {}
        });
        written
    }

    fn finish(self) -> Vector {
        Vector::of_strings(self.values.finish(), self.nulls)
    }
}

fn key(argument: &Vector) -> Option<Vec<Step>> {
    Some(vec![Step { key: Some(fixed_bytes(argument)?.to_vec()), index: None }])
}

fn index(argument: &Vector) -> Option<Vec<Step>> {
    Some(vec![Step { key: None, index: Some(fixed_int(argument)?) }])
}

fn path(argument: &Vector) -> Option<Vec<Step>> {
    let words = Elements::of_arrays(&argument.slice(0..1).repeat(1), Type::Text.layout()?)?.values;
    let step = |position| {
        let Scalar::Bytes(word) = words.get(position) else { return None };
        let text = str::from_utf8(word).ok().filter(|text| !text.starts_with(|first: char| first <= ' '))?;
        Some(Step { key: Some(word.to_vec()), index: text.parse::<i32>().ok().map(i64::from) })
    };
    (0..words.len).map(step).collect::<Option<Vec<_>>>().filter(|steps| !steps.is_empty())
}

fn extraction(site: &Site, steps: fn(&Vector) -> Option<Vec<Step>>) -> Kernel {
    let as_text = site.result == Type::Text;
    Kernel::with_exceptions(site, move |arguments, exceptions| {
        let (path, mut results) = (steps(&arguments[1])?, Results::new(as_text, arguments[0].len));
        for (row, whole) in (0..).zip(each_string(&arguments[0])?.iter()) {
            let root = Value::of(whole)?;
            // The operator with an index takes a scalar for the array that holds it.
            let is_plain = path[0].key.is_some() || matches!(root, Value::Array(_) | Value::Object(_));
            if results.push(root.follow(&path)?).is_none() || !is_plain {
                exceptions.push(row);
            }
        }
        Some(results.finish().into())
    })
}

fn exists(arguments: &[Vector]) -> Option<Output> {
    let key = fixed_bytes(&arguments[1])?;
    let is_key = |value: Value| matches!(value, Value::String(text) if text == key);
    let test = |whole| match Value::of(whole)? {
        Value::Object(pairs) => Some(pairs.position(key)?.is_some()),
        Value::Array(elements) => {
            (0..elements.count).try_fold(false, |any, child| Some(any || is_key(elements.child(child)?)))
        }
        scalar => Some(is_key(scalar)),
    };
    each_string(&arguments[0])?.iter().map(test).collect::<Option<_>>().map(Output::Flags)
}

fn scalars(kind: Kind, read: fn(Value) -> Option<Scalar>) -> Kernel {
    Kernel::new(move |arguments| {
        let mut results = VectorBuilder::with_capacity(kind, arguments[0].len);
        for whole in each_string(&arguments[0])?.iter() {
            results.push(read(Value::of(whole)?)?);
        }
        Some(results.finish().into())
    })
}

fn type_names(arguments: &[Vector]) -> Option<Output> {
    let mut names = BytesBuilder::with_capacity(arguments[0].len, 8 * arguments[0].len);
    for whole in each_string(&arguments[0])?.iter() {
        names.push(match Value::of(whole)? {
            Value::String(_) => b"string",
            Value::Number(_) => b"number",
            Value::Boolean(_) => b"boolean",
            Value::Null => b"null",
            Value::Array(_) => b"array",
            Value::Object(_) => b"object",
        });
    }
    Some(names.finish().into())
}

impl Elements {
    /// Of `jsonb` arrays, as `jsonb` or as text, and which are still to be written as text. Declines any other value.
    pub(super) fn of_jsonb(arrays: &Vector, as_text: bool) -> Option<(Self, Vec<bool>)> {
        let (arrays, mut results) = (arrays.flatten(), Results::new(as_text, arrays.len));
        let (mut rows, mut unwritten) = (Vec::new(), Vec::new());
        for row in 0..arrays.len {
            let Scalar::Bytes(whole) = arrays.get(row) else { continue };
            let Value::Array(elements) = Value::of(whole)? else { return None };
            (rows.len() + elements.count <= Self::MOST || arrays.len == 1).then_some(())?;
            for child in 0..elements.count {
                unwritten.push(results.push(Some(elements.child(child)?)).is_none());
            }
            rows.resize(unwritten.len(), row as u32);
        }
        Some((Self { values: results.finish(), rows }, unwritten))
    }
}
