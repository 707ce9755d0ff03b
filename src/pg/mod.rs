//! Safe wrappers of PostgreSQL, and every difference between its major versions.

pub mod aggregate;
mod arena;
pub mod datum;
pub mod ddl;
pub mod error;
mod function;
pub mod keys;
pub mod options;
pub mod plan;
pub mod relation;
mod snapshot;
pub mod team;

pub use error::{Error, check_for_interrupts, guard};
pub use snapshot::Snapshot;
