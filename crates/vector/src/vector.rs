//! The values of one column for a run of rows.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Bytes;

/// How the values of a SQL type are held. It follows from the type's length and its by-value flag, except that
/// floats and `numeric` are recognised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Any by-value type but the floats, sign-extended from its width.
    Int,
    /// `float8`, and `float4` widened.
    Float,
    /// `numeric`: scaled integers where the values allow, else the bytes of PostgreSQL's form.
    Numeric,
    /// Any by-reference type: detoasted, and without its length header.
    Bytes,
}

/// One value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar<'a> {
    Null,
    Int(i64),
    Float(f64),
    /// `units / 10^scale`, shown with `scale` decimal places.
    Decimal {
        units: i128,
        scale: u8,
    },
    Bytes(&'a [u8]),
}

/// Finite `numeric` values, each `units / 10^scale`.
#[derive(Clone, Debug)]
pub struct Decimal<T> {
    pub units: Rc<Vec<T>>,
    pub scale: u8,
    /// The decimal places that each value shows, where they are not all `scale`. None is above `scale`.
    pub shown: Option<Rc<Vec<u8>>>,
}

/// Values that rows refer to by position. Work done for an entry can be kept for as long as `id` stays the same.
#[derive(Debug)]
pub struct Dictionary {
    /// Unique within the process.
    pub id: u64,
    /// Neither a dictionary nor a constant. Entries may repeat, be NULL, or belong to no visible row.
    pub values: Vector,
    /// The length of the longest string, once it has been asked for.
    pub(crate) longest: OnceCell<usize>,
}

impl Dictionary {
    pub fn new(values: Vector) -> Rc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Rc::new(Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), values, longest: OnceCell::new() })
    }
}

/// The form in which a vector holds its values. A column may change form from one batch to the next.
#[derive(Clone, Debug)]
pub enum Data {
    Int(Rc<Vec<i64>>),
    Float(Rc<Vec<f64>>),
    Decimal(Decimal<i64>),
    WideDecimal(Decimal<i128>),
    Bytes(Bytes),
    Dictionary {
        codes: Rc<Vec<u32>>,
        dictionary: Rc<Dictionary>,
    },
    /// The same value in every row: a vector of one row that is neither a dictionary nor a constant, nor NULL.
    Constant(Rc<Vector>),
    /// NULL in every row.
    Null,
}

/// The values of one column. Cloning copies no values.
#[derive(Clone, Debug)]
pub struct Vector {
    pub len: usize,
    pub data: Data,
    /// True for each NULL row. `data` holds an arbitrary value there, but a valid span or code.
    pub nulls: Option<Rc<Vec<bool>>>,
}

/// Vectors of equal length.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub len: usize,
    pub columns: Vec<Vector>,
}

impl Vector {
    pub fn null(len: usize) -> Self {
        Self { len, data: Data::Null, nulls: None }
    }

    pub fn of_integers(values: Vec<i64>) -> Self {
        Self { len: values.len(), data: Data::Int(Rc::new(values)), nulls: None }
    }

    /// `nulls` has a flag for each string.
    pub fn of_strings(strings: Bytes, nulls: Vec<bool>) -> Self {
        Self { len: nulls.len(), data: Data::Bytes(strings), nulls: nulls.contains(&true).then(|| Rc::new(nulls)) }
    }

    /// By the vector's own mask, which leaves out `Data::Null` and a dictionary's entries.
    #[inline]
    pub(crate) fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls[row])
    }

    pub fn constant(value: Scalar<'_>, len: usize) -> Self {
        fn single<T>(units: T, scale: u8) -> Decimal<T> {
            Decimal { units: Rc::new(vec![units]), scale, shown: None }
        }
        let data = match value {
            Scalar::Null => return Self::null(len),
            Scalar::Int(value) => Data::Int(Rc::new(vec![value])),
            Scalar::Float(value) => Data::Float(Rc::new(vec![value])),
            Scalar::Decimal { units, scale } => match i64::try_from(units) {
                Ok(narrow) => Data::Decimal(single(narrow, scale)),
                Err(_) => Data::WideDecimal(single(units, scale)),
            },
            Scalar::Bytes(value) => {
                let mut builder = crate::BytesBuilder::default();
                builder.push(value);
                Data::Bytes(builder.finish())
            }
        };
        Self { len, data: Data::Constant(Rc::new(Self { len: 1, data, nulls: None })), nulls: None }
    }

    #[inline]
    pub fn get(&self, row: usize) -> Scalar<'_> {
        if self.is_null(row) {
            return Scalar::Null;
        }
        match &self.data {
            Data::Int(values) => Scalar::Int(values[row]),
            Data::Float(values) => Scalar::Float(values[row]),
            Data::Decimal(values) => values.get(row),
            Data::WideDecimal(values) => values.get(row),
            Data::Bytes(values) => Scalar::Bytes(values.get(row)),
            Data::Dictionary { codes, dictionary } => dictionary.values.get(codes[row] as usize),
            Data::Constant(value) => value.get(0),
            Data::Null => Scalar::Null,
        }
    }
}

impl<T: Copy + Into<i128>> Decimal<T> {
    #[inline]
    pub fn get(&self, row: usize) -> Scalar<'static> {
        let units = self.units[row].into();
        match &self.shown {
            None => Scalar::Decimal { units, scale: self.scale },
            Some(shown) => {
                let scale = shown[row];
                Scalar::Decimal { units: units / 10i128.pow(u32::from(self.scale - scale)), scale }
            }
        }
    }
}
