//! The storage options of tables and columns, which live in `pg_class.reloptions` and `pg_attribute.attoptions`.

pub mod catalog;
mod values;

use std::ffi::CStr;

use ao_format::{ColumnSpec, Orientation};
use pgrx::pg_sys::Oid;

use crate::pg::storage::relation::Relation;
use catalog::Holder;
pub use values::{Invalid, Name, Options};

pub fn method_name(orientation: Orientation) -> &'static CStr {
    match orientation {
        Orientation::Row => c"ao_row",
        Orientation::Column => c"ao_column",
    }
}

/// `None` for the name of any other access method.
pub fn orientation_of(method: &CStr) -> Option<Orientation> {
    [Orientation::Row, Orientation::Column].into_iter().find(|&orientation| method_name(orientation) == method)
}

/// How to store each attribute, dropped ones included.
pub fn column_specs(relation: Relation) -> Vec<ColumnSpec> {
    let owner = options_owner(relation);
    let table = catalog::read(Holder::Table(owner));
    let spec = |(number, value_type): (i16, super::datum::ValueType)| {
        catalog::read(Holder::Column(owner, number)).over(table).column_spec(value_type.kind())
    };
    (1..).zip(relation.types()).map(spec).collect()
}

pub fn verifies_checksums(relation: Relation) -> bool {
    catalog::read(Holder::Table(options_owner(relation))).checksum != Some(false)
}

/// A rewrite fills a transient table, which has no column options of its own.
fn options_owner(relation: Relation) -> Oid {
    Some(relation.class().relrewrite).filter(|&original| original != Oid::INVALID).unwrap_or(relation.oid())
}
