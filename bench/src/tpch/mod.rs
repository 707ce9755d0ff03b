//! TPC-H's data and queries, from the tpchgen crate.

mod data;
mod queries;

pub use data::write_csv;
pub use queries::queries;
