//! A kernel, and what is done around every kernel: NULLs, constants and dictionaries.

use std::rc::Rc;

use super::entry::{Fixed, Site};
use super::{Comparison, operand};
use crate::{Bytes, Data, Truth, Vector, mask};

/// What a kernel makes. The rows in which an argument is NULL are made NULL afterwards.
pub(super) enum Output {
    Values(Data),
    Flags(Vec<bool>),
    /// With NULLs of its own.
    Nullable(Vector),
}

/// What a call tests, where block bounds and encoded values can tell something of it.
#[derive(Clone, Copy)]
pub enum Test {
    Comparison(Comparison),
    Like,
    NotLike,
    StartsWith,
}

impl Test {
    pub fn as_comparison(self) -> Option<Comparison> {
        if let Self::Comparison(comparison) = self { Some(comparison) } else { None }
    }
}

/// Gets arguments that are flat or constant, and not all constant. NULL rows hold arbitrary values.
type Compute = Box<dyn FnMut(&[Vector]) -> Option<Output>>;

/// Says, for a least and a greatest value of one argument, whether results never decrease between them.
type Monotony = Box<dyn Fn(&[Vector]) -> bool>;

pub(super) struct Kernel {
    compute: Compute,
    monotony: Option<Monotony>,
    test: Option<Test>,
}

impl Kernel {
    pub fn new(compute: impl FnMut(&[Vector]) -> Option<Output> + 'static) -> Self {
        Self { compute: Box::new(compute), monotony: None, test: None }
    }

    /// `compute` lists the rows that it leaves to PostgreSQL's own function, which must raise no error for them.
    pub fn with_exceptions(
        site: &Site,
        mut compute: impl FnMut(&[Vector], &mut Vec<u32>) -> Option<Output> + 'static,
    ) -> Self {
        let mut original = site.operands.original();
        Self::new(move |arguments| {
            let mut rows = Vec::new();
            let own = match compute(arguments, &mut rows)? {
                output if rows.is_empty() => return Some(output),
                Output::Values(data) => Vector { len: arguments[0].len, data, nulls: None },
                Output::Flags(flags) => Truth::new(flags, None).to_vector(),
                Output::Nullable(values) => values,
            };
            let others = original(&arguments.iter().map(|argument| argument.take(&rows)).collect::<Vec<_>>())?;
            Some(own.replacing(&rows, others).into())
        })
    }

    /// Gives the kernel a first argument that is never a constant.
    pub fn flattening_first(self) -> Self {
        let mut compute = self.compute;
        let flattening = move |arguments: &[Vector]| match arguments[0].data {
            Data::Constant(_) => compute(&[&[arguments[0].flatten()], &arguments[1..]].concat()),
            _ => compute(arguments),
        };
        Self { compute: Box::new(flattening), ..self }
    }

    /// Returns the first argument unchanged.
    pub fn identity() -> Self {
        Self::new(|arguments| Some(Output::Values(arguments[0].data.clone()))).monotone()
    }

    /// Declines the arguments that fail `test`.
    pub fn only_if(self, test: impl Fn(&[Vector]) -> bool + 'static) -> Self {
        let mut compute = self.compute;
        Self { compute: Box::new(move |arguments| test(arguments).then(|| compute(arguments))?), ..self }
    }

    pub fn monotone(self) -> Self {
        self.monotone_where(|_| true)
    }

    pub fn monotone_where(self, test: impl Fn(&[Vector]) -> bool + 'static) -> Self {
        Self { monotony: Some(Box::new(test)), ..self }
    }

    pub fn testing(self, test: Test) -> Self {
        Self { test: Some(test), ..self }
    }
}

/// A function on batches.
pub struct Function {
    kernel: Kernel,
    fixed: &'static [Fixed],
    /// Whether the result is NULL wherever an argument is. If not, the kernel may get `Data::Null` and only constants.
    pub(super) is_strict: bool,
    /// Roughly, the nanoseconds that a row takes.
    pub cost: u32,
}

enum Results {
    Values(Vector),
    Truth(Truth),
}

impl Function {
    pub(super) fn new(kernel: Kernel, fixed: &'static [Fixed], cost: u32) -> Self {
        Self { kernel, fixed, is_strict: true, cost }
    }

    pub fn values(&mut self, arguments: &[Vector]) -> Option<Vector> {
        Some(match self.apply(arguments)? {
            Results::Values(values) => values,
            Results::Truth(truth) => truth.to_vector(),
        })
    }

    pub fn truth(&mut self, arguments: &[Vector]) -> Option<Truth> {
        Some(match self.apply(arguments)? {
            Results::Values(values) => Truth::of(&values),
            Results::Truth(truth) => truth,
        })
    }

    pub fn test(&self) -> Option<Test> {
        self.kernel.test
    }

    pub fn is_monotone(&self) -> bool {
        self.kernel.monotony.is_some()
    }

    /// The least and the greatest result, when one argument holds its least and greatest value and the others are
    /// constant. No value between those raises an error or gives NULL.
    pub fn bounds(&mut self, arguments: &[Vector]) -> Option<Vector> {
        self.kernel.monotony.as_ref()?(arguments).then(|| self.values(arguments))?
    }

    fn apply(&mut self, arguments: &[Vector]) -> Option<Results> {
        let len = arguments[0].len;
        if len == 0 || self.is_strict && arguments.iter().any(|argument| matches!(argument.data, Data::Null)) {
            return Some(Results::Values(Vector::null(len)));
        }
        let flat: Vec<_> = arguments.iter().map(Vector::without_dictionary).collect();
        let nulls =
            flat.iter().filter(|_| self.is_strict).fold(None, |nulls, each| mask::union(nulls, each.nulls.clone()));
        if self.is_strict && flat.iter().all(|argument| matches!(argument.data, Data::Constant(_))) {
            return self.apply_once(&flat).map(|value| Results::Values(value.repeat(len).with_nulls(nulls)));
        }
        match (self.kernel.compute)(&flat) {
            Some(Output::Values(data)) => Some(Results::Values(Vector { len, data, nulls })),
            Some(Output::Nullable(values)) => Some(Results::Values(values.with_nulls(nulls))),
            Some(Output::Flags(flags)) => Some(Results::Truth(Truth::new(flags, nulls))),
            None => self.apply_around(&flat, nulls?),
        }
    }

    fn apply_once(&mut self, constants: &[Vector]) -> Option<Vector> {
        let single = |(position, constant): (usize, &Vector)| {
            let value = Vector { len: 1, data: constant.data.clone(), nulls: None };
            if self.fixed.iter().any(|fixed| fixed.0 == position) { value } else { value.flatten() }
        };
        let arguments: Vec<_> = constants.iter().enumerate().map(single).collect();
        self.values(&arguments)
    }

    /// Tries again without the NULL rows, whose arbitrary values may be what the kernel declined.
    fn apply_around(&mut self, arguments: &[Vector], nulls: Rc<Vec<bool>>) -> Option<Results> {
        let rows = mask::selection(&mask::not(&nulls));
        let present: Vec<_> = arguments.iter().map(|argument| Vector { nulls: None, ..argument.take(&rows) }).collect();
        Some(Results::Values(Vector::interleave(&[(&rows, self.values(&present)?)], nulls.len())))
    }
}

impl From<Vec<i64>> for Output {
    fn from(values: Vec<i64>) -> Self {
        Self::Values(Data::Int(Rc::new(values)))
    }
}

impl From<Vec<f64>> for Output {
    fn from(values: Vec<f64>) -> Self {
        Self::Values(Data::Float(Rc::new(values)))
    }
}

impl From<Vec<bool>> for Output {
    fn from(flags: Vec<bool>) -> Self {
        Self::Flags(flags)
    }
}

impl From<Bytes> for Output {
    fn from(strings: Bytes) -> Self {
        Self::Values(Data::Bytes(strings))
    }
}

impl From<Vector> for Output {
    fn from(values: Vector) -> Self {
        Self::Nullable(values)
    }
}

/// Keeps what was last prepared from a fixed argument, which changes only with a rescan.
pub(super) struct Prepared<T>(pub Option<(Vec<u8>, Option<T>)>);

impl<T> Prepared<T> {
    pub fn get(&mut self, argument: &Vector, prepare: impl FnOnce(&[u8]) -> Option<T>) -> Option<&mut T> {
        let source = operand::fixed_bytes(argument)?;
        if self.0.as_ref().is_none_or(|(known, _)| known != source) {
            self.0 = Some((source.to_vec(), prepare(source)));
        }
        self.0.as_mut()?.1.as_mut()
    }
}
