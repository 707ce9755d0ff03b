//! Kernels for PostgreSQL's built-in functions.
//!
//! A kernel gives exactly the function's results, or declines the whole batch. It declines wherever the function would
//! raise an error, and is free to for anything unusual, so PostgreSQL alone decides errors.

mod array;
mod buckets;
mod byte_positions;
mod calendar;
mod characters;
mod compare;
mod datetime;
mod decimal;
mod entry;
mod fields;
mod float;
mod input;
mod integer;
mod interval;
mod joining;
mod jsonb;
mod kernel;
mod like;
mod membership;
mod operand;
mod output;
mod periods;
mod powers;
mod regex;
mod sets;
mod text;
mod to_char;
mod zone;

use std::rc::Rc;

pub use array::{Elements, subscript, varlena, varlena_header};
pub use calendar::MICROS_PER_DAY;
pub use compare::{Comparison, Order, Relation};
pub use entry::{Builtin, Columns, Entry, Failure, Operands, Original};
pub use fields::{FieldReader, Form};
pub(crate) use interval::Interval;
pub use kernel::{Function, Test};
pub use like::{literal_prefix, longest_literal};
pub use membership::ValueSet;
pub use operand::min_max;
pub use output::write_decimal;
pub use sets::{Expanded, Expansion};
pub use zone::{Period, ZoneRules};

use crate::accumulate::Collation;
use entry::without_kernel;
use kernel::{Kernel, Output, Prepared};
use zone::Zone;

/// Every function that is known, by the file of its kernel.
pub const ENTRIES: &[&[Entry]] = &[
    compare::ENTRIES,
    integer::ENTRIES,
    float::ENTRIES,
    decimal::ENTRIES,
    powers::ENTRIES,
    like::ENTRIES,
    text::ENTRIES,
    regex::ENTRIES,
    joining::ENTRIES,
    datetime::ENTRIES,
    interval::ENTRIES,
    to_char::ENTRIES,
    buckets::ENTRIES,
    input::ENTRIES,
    output::ENTRIES,
    array::ENTRIES,
    jsonb::ENTRIES,
    sets::ENTRIES,
    &[
        without_kernel("now; statement_timestamp; transaction_timestamp", Failure::Never),
        without_kernel("pg_column_{size|compression|toast_chunk_id}", Failure::OnSomeValues).showing_storage(),
    ],
];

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

/// How values are written as text.
pub struct Styles {
    pub has_iso_dates: bool,
    pub has_shortest_floats: bool,
}

/// What a call's result depends on besides its arguments. Each is asked only for a function that needs it.
pub trait Environment {
    /// PostgreSQL's major version.
    fn major(&self) -> u32;
    fn encoding(&self) -> Encoding;
    /// Whether the call's collation holds strings equal only when their bytes are.
    fn equates_bytewise(&self) -> bool;
    fn orders_bytewise(&self) -> bool;
    fn collation(&self) -> Collation;
    fn case_rules(&self) -> CaseRules;
    /// Reads the settings, which may change between two fetches from a cursor.
    fn styles(&self) -> fn() -> Styles;
    fn zone_rules(&self) -> Rc<dyn ZoneRules>;
}
