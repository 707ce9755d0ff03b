//! TPC-DS's data, from the tpcdsgen crate, and its schema and queries, from DuckDB's extension.

mod data;
mod definition;

pub use data::write_csv;
pub use definition::{is_installed, primary_keys, queries, schema};
