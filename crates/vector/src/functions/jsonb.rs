//! Operators and functions on `jsonb`.

use super::array::Elements;
use super::entry::{Entry, Site, partial, total};
use super::operand::{each_string, fixed_bytes, fixed_int};
use super::{Kernel, Output};
use crate::catalog::Type;
use crate::jsonb::{Step, Value};
use crate::{BytesBuilder, Kind, Scalar, Vector, VectorBuilder};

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
