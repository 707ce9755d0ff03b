//! Kernels for PostgreSQL's built-in functions.
//!
//! A kernel gives exactly the function's results, or declines the whole batch. It declines wherever the function would
//! raise an error, and is free to for anything unusual, so PostgreSQL alone decides errors.

mod byte_positions;
mod calendar;
mod characters;
mod compare;
mod datetime;
mod decimal;
mod float;
mod integer;
mod interval;
mod like;
mod membership;
mod operand;
mod regex;
mod text;
mod zone;

use std::rc::Rc;

pub use calendar::MICROS_PER_DAY;
pub use compare::{Comparison, Order, Relation};
pub use interval::rank as interval_rank;
pub use like::{literal_prefix, longest_literal};
pub use membership::ValueSet;
pub use operand::min_max;
pub use regex::implied_like;
pub use zone::{Period, ZoneRules};

use crate::{Data, Scalar, Truth, Vector, mask};
use zone::Zone;

/// How characters are stored.
#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    SingleByte,
    Utf8,
    /// Another multibyte encoding, in which a search for bytes may match inside a character.
    Other,
}

#[derive(Clone, Copy)]
pub enum Case {
    Lower,
    Upper,
}

/// How a collation changes the case of text.
#[derive(Clone)]
pub enum CaseRules {
    /// Only ASCII letters change.
    Ascii,
    Locale(Rc<ChangeCase>),
}

/// Appends the changed text.
type ChangeCase = dyn Fn(Case, &[u8], &mut Vec<u8>);

/// What a call's result depends on besides its arguments. Each is asked only for a function that needs it.
pub trait Environment {
    fn encoding(&self) -> Encoding;
    /// Whether the call's collation holds strings equal only when their bytes are.
    fn equates_bytewise(&self) -> bool;
    fn orders_bytewise(&self) -> bool;
    fn case_rules(&self) -> CaseRules;
    fn zone_rules(&self) -> Rc<dyn ZoneRules>;
}

/// What a kernel makes. Its NULLs are added afterwards.
enum Output {
    Values(Data),
    Flags(Vec<bool>),
}

/// Gets arguments that are flat or constant, and not all constant. NULL rows hold arbitrary values.
type Kernel = Box<dyn FnMut(&[Vector]) -> Option<Output>>;

/// Says, for a least and a greatest first argument, whether results never decrease between them.
type Monotony = Box<dyn Fn(&[Vector]) -> bool>;

/// A strict function: its result is NULL exactly where an argument is.
pub struct Function {
    kernel: Kernel,
    /// The arguments that must be the same in every row.
    fixed: &'static [usize],
    monotony: Option<Monotony>,
    /// Whether some arguments make PostgreSQL raise an error.
    pub can_fail: bool,
    /// The patterns with which none do.
    is_safe_pattern: Option<fn(&[u8]) -> bool>,
    /// Roughly, the nanoseconds that a row takes.
    pub cost: u32,
}

impl Function {
    /// `name` is that of PostgreSQL's C function, and `is_fixed` marks the arguments that are the same in every row.
    pub fn find(name: &str, is_fixed: &[bool], environment: &dyn Environment) -> Option<Self> {
        let function = (Comparison::find(name, environment).map(Comparison::function))
            .or_else(|| integer::find(name))
            .or_else(|| float::find(name))
            .or_else(|| decimal::find(name))
            .or_else(|| like::find(name, environment))
            .or_else(|| text::find(name, environment))
            .or_else(|| datetime::find(name, environment))?;
        function.fixed.iter().all(|&argument| is_fixed.get(argument) != Some(&false)).then_some(function)
    }

    fn total(kernel: impl FnMut(&[Vector]) -> Option<Output> + 'static) -> Self {
        Self { kernel: Box::new(kernel), fixed: &[], monotony: None, can_fail: false, is_safe_pattern: None, cost: 1 }
    }

    fn partial(kernel: impl FnMut(&[Vector]) -> Option<Output> + 'static) -> Self {
        Self { can_fail: true, ..Self::total(kernel) }
    }

    fn total_for(self, is_safe_pattern: fn(&[u8]) -> bool) -> Self {
        Self { is_safe_pattern: Some(is_safe_pattern), ..self }
    }

    fn costing(self, cost: u32) -> Self {
        Self { cost, ..self }
    }

    /// Declines the arguments that fail `test`.
    fn only_if(self, test: impl Fn(&[Vector]) -> bool + 'static) -> Self {
        let mut kernel = self.kernel;
        Self { kernel: Box::new(move |arguments| test(arguments).then(|| kernel(arguments))?), ..self }
    }

    fn fixing(self, fixed: &'static [usize]) -> Self {
        Self { fixed, ..self }
    }

    fn monotone(self) -> Self {
        self.monotone_where(|_| true)
    }

    fn monotone_where(self, test: impl Fn(&[Vector]) -> bool + 'static) -> Self {
        Self { monotony: Some(Box::new(test)), ..self }
    }

    /// Takes note of the second argument, which `literal` gives if the statement spells it out.
    pub fn with_pattern(self, literal: impl FnOnce() -> Option<Vector>) -> Self {
        let is_safe = |test: fn(&[u8]) -> bool| {
            literal().is_some_and(|pattern| matches!(pattern.get(0), Scalar::Bytes(pattern) if test(pattern)))
        };
        Self { can_fail: self.can_fail && !self.is_safe_pattern.is_some_and(is_safe), ..self }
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

    pub fn is_monotone(&self) -> bool {
        self.monotony.is_some()
    }

    /// The least and the greatest result, when one argument holds its least and greatest value and the others are
    /// constant. No value between those raises an error.
    pub fn bounds(&mut self, arguments: &[Vector]) -> Option<Vector> {
        self.monotony.as_ref()?(arguments).then(|| self.values(arguments))?
    }

    fn apply(&mut self, arguments: &[Vector]) -> Option<Results> {
        let len = arguments[0].len;
        if len == 0 || arguments.iter().any(|argument| matches!(argument.data, Data::Null)) {
            return Some(Results::Values(Vector::null(len)));
        }
        let flat: Vec<_> = arguments.iter().map(Vector::without_dictionary).collect();
        let nulls = flat.iter().fold(None, |nulls, argument| mask::union(nulls, argument.nulls.clone()));
        if flat.iter().all(|argument| matches!(argument.data, Data::Constant(_))) {
            return self.apply_once(&flat).map(|value| Results::Values(value.repeat(len).with_nulls(nulls)));
        }
        match (self.kernel)(&flat) {
            Some(Output::Values(data)) => Some(Results::Values(Vector { len, data, nulls })),
            Some(Output::Flags(flags)) => Some(Results::Truth(Truth::new(flags, nulls))),
            None => self.apply_around(&flat, nulls?),
        }
    }

    fn apply_once(&mut self, constants: &[Vector]) -> Option<Vector> {
        let single = |(position, constant): (usize, &Vector)| {
            let value = Vector { len: 1, data: constant.data.clone(), nulls: None };
            if self.fixed.contains(&position) { value } else { value.flatten() }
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

enum Results {
    Values(Vector),
    Truth(Truth),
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

/// Returns the arguments' first unchanged.
fn identity() -> Function {
    Function::total(|arguments| Some(Output::Values(arguments[0].data.clone()))).costing(0).monotone()
}

/// Keeps what was last prepared from a fixed argument, which changes only with a rescan.
struct Prepared<T>(Option<(Vec<u8>, Option<T>)>);

impl<T> Prepared<T> {
    fn get(&mut self, argument: &Vector, prepare: impl FnOnce(&[u8]) -> Option<T>) -> Option<&mut T> {
        let source = operand::fixed_bytes(argument)?;
        if self.0.as_ref().is_none_or(|(known, _)| known != source) {
            self.0 = Some((source.to_vec(), prepare(source)));
        }
        self.0.as_mut()?.1.as_mut()
    }
}
