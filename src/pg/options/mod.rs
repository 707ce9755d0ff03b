//! The storage options of tables and columns, which live in `pg_class.reloptions` and `pg_attribute.attoptions`.

pub mod catalog;
mod sort_key;
mod values;

use std::ffi::CStr;

use ao_format::{ColumnSpec, KeyColumn, Orientation};
use pgrx::pg_sys::{FormData_pg_attribute, JSONBOID, Oid, UUIDOID};

use crate::pg::plan::grouping;
use crate::pg::storage::relation::Relation;
use crate::pg::{datum, keys};
use catalog::Holder;
pub(in crate::pg) use sort_key::follow_column;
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
    let descriptor = relation.descriptor();
    let spec = |(column, of): (usize, datum::ValueType)| {
        let options = catalog::read(Holder::Column(owner, column as i16 + 1)).over(&table);
        let has_bloom_filters = wants_bloom_filters(&descriptor.attributes()[column], options.bloom);
        let attribute = &descriptor.attributes()[column];
        let is_jsonb = !attribute.attisdropped && datum::base_type(attribute.atttypid) == JSONBOID;
        ColumnSpec { has_bloom_filters, is_jsonb, ..options.column_spec(of.kind()) }
    };
    relation.types().into_iter().enumerate().map(spec).collect()
}

/// A column whose equality they cannot serve gets none.
fn wants_bloom_filters(attribute: &FormData_pg_attribute, option: Option<bool>) -> bool {
    let is_served = |equality| keys::native_kind(equality, attribute.attcollation).is_some();
    !attribute.attisdropped
        && option.unwrap_or_else(|| datum::base_type(attribute.atttypid) == UUIDOID)
        && grouping::default_equality(attribute.atttypid).is_some_and(is_served)
}

/// Empty if the table has none.
pub fn sort_key(relation: Relation) -> Vec<KeyColumn> {
    let descriptor = relation.descriptor();
    let find = |name: &CStr| (0..descriptor.columns()).find(|&column| descriptor.name(column) == name.to_bytes());
    catalog::read(Holder::Table(options_owner(relation))).sort_key.map(|key| key.columns(find)).unwrap_or_default()
}

pub fn verifies_checksums(relation: Relation) -> bool {
    catalog::read(Holder::Table(options_owner(relation))).checksum != Some(false)
}

/// A rewrite fills a transient table, which has no column options of its own. A conversion's copy has.
fn options_owner(relation: Relation) -> Oid {
    let original = relation.class().relrewrite;
    if original == Oid::INVALID || relation.is_conversion_copy() { relation.oid() } else { original }
}
