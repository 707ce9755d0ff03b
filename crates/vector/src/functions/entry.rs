//! All that is known of a built-in function. The compiler, the planner, block skipping and the tests learn it here.

use super::{Comparison, Encoding, Environment, Expansion, Function, Kernel, Test};
use crate::Vector;
use crate::catalog::{self, Listed, Patterns, Type};

/// For which arguments PostgreSQL raises an error. Each variant includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Failure {
    Never,
    /// For text that is not valid in its encoding, which kernels decline.
    OnDamagedText,
    OnSomeValues,
}

/// An argument that a kernel needs to be the same in every row: its position, and typical values with `|` between them.
pub type Fixed = (usize, &'static str);

pub struct Entry {
    pub patterns: Patterns,
    make: Option<fn(&Site) -> Kernel>,
    /// For a function that returns a set.
    expand: Option<fn(&Site) -> Option<Expansion>>,
    applies: fn(&Site) -> bool,
    pub is_strict: bool,
    /// The kernel gets every argument cast to this type. `cstring` stands for the argument's output function.
    pub converts_to: Option<Type>,
    pub fixed: &'static [Fixed],
    failure: Failure,
    /// The failure with a second argument that is known.
    failure_with_pattern: Option<fn(&[u8]) -> Failure>,
    /// For exact arithmetic that fails only by overflow: the most digits before the point, from those of the arguments.
    pub digits: Option<fn(&[u32]) -> u32>,
    /// Roughly, the nanoseconds that a row takes.
    pub cost: u32,
    /// From the second argument, a `LIKE` pattern that the first matches wherever the result is true.
    pub implied_like: Option<ImpliedLike>,
    /// Whether the result tells how a heap table's value is stored, which a batch does not keep.
    pub shows_storage: bool,
}

type ImpliedLike = fn(&[u8]) -> Option<Vec<u8>>;

/// One of PostgreSQL's functions, called for each row. It declines results that are too large.
pub type Original = Box<dyn FnMut(&[Vector]) -> Option<Vector>>;

/// What is known of a call's arguments before any row is.
pub trait Operands {
    fn count(&self) -> usize;
    /// Whether it is the same in every row.
    fn is_fixed(&self, position: usize) -> bool;
    /// Its value, if it is a string that the statement spells out.
    fn literal(&self, position: usize) -> Option<Vec<u8>>;
    fn element_type(&self, position: usize) -> Option<Type>;
    /// The function that is called.
    fn original(&self) -> Original;
    /// That of the first argument's type.
    fn output_function(&self) -> Original;
}

/// So many columns, of which nothing more is known.
pub struct Columns(pub usize);

impl Operands for Columns {
    fn count(&self) -> usize {
        self.0
    }

    fn is_fixed(&self, _position: usize) -> bool {
        false
    }

    fn literal(&self, _position: usize) -> Option<Vec<u8>> {
        None
    }

    fn element_type(&self, _position: usize) -> Option<Type> {
        None
    }

    fn original(&self) -> Original {
        Box::new(|_| None)
    }

    fn output_function(&self) -> Original {
        self.original()
    }
}

/// What a kernel is made for: one of its entry's functions, called under some collation and settings.
pub(super) struct Site<'a> {
    pub arguments: &'a [Type],
    pub result: Type,
    pub operands: &'a dyn Operands,
    pub environment: &'a dyn Environment,
}

impl Site<'_> {
    pub fn knows_characters(&self) -> bool {
        self.environment.encoding() != Encoding::Other
    }

    /// Whether a search for bytes finds what PostgreSQL's search does.
    pub fn searches_bytes(&self) -> bool {
        self.knows_characters() && self.environment.equates_bytewise()
    }
}

/// Functions that PostgreSQL evaluates, of which something is known all the same.
pub(super) const fn without_kernel(patterns: &'static str, failure: Failure) -> Entry {
    Entry {
        patterns: Patterns(patterns),
        make: None,
        expand: None,
        is_strict: true,
        converts_to: None,
        applies: |_| true,
        fixed: &[],
        failure,
        failure_with_pattern: None,
        digits: None,
        cost: 1,
        implied_like: None,
        shows_storage: false,
    }
}

/// Functions that never fail.
pub(super) const fn total(patterns: &'static str, make: fn(&Site) -> Kernel) -> Entry {
    Entry { make: Some(make), ..without_kernel(patterns, Failure::Never) }
}

/// Functions that fail for some values.
pub(super) const fn partial(patterns: &'static str, make: fn(&Site) -> Kernel) -> Entry {
    Entry { failure: Failure::OnSomeValues, ..total(patterns, make) }
}

/// Functions that step through the characters of text, and fail only where it is damaged.
pub(super) const fn stepping(patterns: &'static str, make: fn(&Site) -> Kernel) -> Entry {
    Entry { failure: Failure::OnDamagedText, ..total(patterns, make) }.only_where(|site| site.knows_characters())
}

impl Entry {
    pub(super) const fn only_where(self, applies: fn(&Site) -> bool) -> Self {
        Self { applies, ..self }
    }

    pub(super) const fn fixing(self, fixed: &'static [Fixed]) -> Self {
        Self { fixed, ..self }
    }

    pub(super) const fn costing(self, cost: u32) -> Self {
        Self { cost, ..self }
    }

    pub(super) const fn failing_by_pattern(self, failure: fn(&[u8]) -> Failure) -> Self {
        Self { failure_with_pattern: Some(failure), ..self }
    }

    pub(super) const fn with_digits(self, digits: fn(&[u32]) -> u32) -> Self {
        Self { digits: Some(digits), ..self }
    }

    pub(super) const fn implying(self, like: ImpliedLike) -> Self {
        Self { implied_like: Some(like), ..self }
    }

    pub(super) const fn not_strict(self) -> Self {
        Self { is_strict: false, ..self }
    }

    pub(super) const fn converting_to(self, target: Type) -> Self {
        Self { converts_to: Some(target), ..self }
    }

    pub(super) const fn expanding(self, expand: fn(&Site) -> Option<Expansion>) -> Self {
        Self { expand: Some(expand), ..self }
    }

    pub(super) const fn showing_storage(self) -> Self {
        Self { shows_storage: true, ..self }
    }

    pub fn has_kernel(&self) -> bool {
        self.make.is_some()
    }

    /// Where the kernel applies. `pattern` gives the second argument, if it is a string that the statement spells out.
    pub fn failure(&self, pattern: impl FnOnce() -> Option<Vec<u8>>) -> Failure {
        self.failure_with_pattern.and_then(|failure| Some(failure(&pattern()?))).unwrap_or(self.failure)
    }
}

impl Listed for Entry {
    const ALL: &'static [&'static [Self]] = super::ENTRIES;

    fn patterns(&self) -> Patterns {
        self.patterns
    }
}

pub type Builtin = catalog::Builtin<Entry>;

impl Builtin {
    fn site<'a>(&'a self, operands: &'a dyn Operands, environment: &'a dyn Environment) -> Site<'a> {
        Site { arguments: &self.signature.arguments, result: self.signature.result, operands, environment }
    }

    /// [`Entry::failure`], under any collation.
    pub fn failure(&self, operands: &dyn Operands, environment: &dyn Environment) -> Failure {
        self.entry.failure(|| operands.literal(1).filter(|_| (self.entry.applies)(&self.site(operands, environment))))
    }

    pub fn has_kernel(&self, operands: &dyn Operands, environment: &dyn Environment) -> bool {
        self.entry.has_kernel()
            && self.entry.fixed.iter().all(|&(position, _)| operands.is_fixed(position))
            && (self.entry.applies)(&self.site(operands, environment))
    }

    pub fn function(&self, operands: &dyn Operands, environment: &dyn Environment) -> Option<Function> {
        let make = self.entry.make.filter(|_| self.has_kernel(operands, environment))?;
        let mut function = Function::new(make(&self.site(operands, environment)), self.entry.fixed, self.entry.cost);
        function.is_strict = self.entry.is_strict;
        Some(function)
    }

    pub fn expansion(&self, operands: &dyn Operands, environment: &dyn Environment) -> Option<Expansion> {
        self.entry.expand?(&self.site(operands, environment))
    }

    /// How it compares its arguments as they are.
    pub fn comparison(&self, environment: &dyn Environment) -> Option<Comparison> {
        self.converted_comparison(environment).filter(|_| self.entry.converts_to.is_none())
    }

    /// The same once they have the type that the entry converts them to, if any.
    pub fn converted_comparison(&self, environment: &dyn Environment) -> Option<Comparison> {
        self.function(&Columns(2), environment)?.test().and_then(Test::as_comparison)
    }
}
