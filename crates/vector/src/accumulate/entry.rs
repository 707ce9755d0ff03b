//! All that is known of a built-in aggregate. The aggregate node, the planner and the tests learn it here.

use super::{Accumulator, Output};
use crate::catalog::{self, Listed, Patterns, Type};
use crate::functions::Environment;

/// One kind of running state. It is a `static`, and aggregates of the same arguments that name the same one share it.
pub(super) struct State {
    /// From the types of the arguments.
    make: Make,
    /// Whether a block's summary can usually stand for its rows.
    takes_summaries: fn(&[Type]) -> bool,
}

type Make = fn(&[Type], &dyn Environment) -> Box<dyn Accumulator>;

impl State {
    pub const fn new(make: Make) -> Self {
        Self { make, takes_summaries: |_| false }
    }

    pub const fn taking_summaries(self, takes_summaries: fn(&[Type]) -> bool) -> Self {
        Self { takes_summaries, ..self }
    }
}

/// How a result grows with the rows, and so whether it can overflow.
#[derive(Clone, Copy, PartialEq)]
pub enum Growth {
    /// It is the number of rows, and 0 for none. Every other aggregate is NULL for no rows.
    Count,
    /// It never fails.
    None,
    /// It is exact, and has no more digits than the sum of the values.
    ExactSum,
    Any,
}

pub struct Entry {
    pub patterns: Patterns,
    state: &'static State,
    pub output: Output,
    pub growth: Growth,
}

pub(super) const fn entry(patterns: &'static str, state: &'static State, output: Output, growth: Growth) -> Entry {
    Entry { patterns: Patterns(patterns), state, output, growth }
}

impl Listed for Entry {
    const ALL: &'static [&'static [Self]] = super::ENTRIES;

    fn patterns(&self) -> Patterns {
        self.patterns
    }
}

pub type Builtin = catalog::Builtin<Entry>;

impl Builtin {
    pub fn accumulator(&self, environment: &dyn Environment) -> Box<dyn Accumulator> {
        (self.entry.state.make)(&self.signature.arguments, environment)
    }

    pub fn takes_summaries(&self) -> bool {
        (self.entry.state.takes_summaries)(&self.signature.arguments)
    }

    /// Whether one accumulator serves both, given the same values under the same collation.
    pub fn shares_state(&self, other: &Self) -> bool {
        std::ptr::eq(self.entry.state, other.entry.state) && self.signature.arguments == other.signature.arguments
    }
}
