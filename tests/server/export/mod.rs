//! Rows on their way out: `COPY … TO` and `ao.export`. The tests of `pg_aoexport` are with the loader's.

mod arrow;
mod copy;

pub const EVERY_TYPE: &str = include_str!("types.sql");
