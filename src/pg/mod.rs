//! Safe wrappers of PostgreSQL, and every difference between its major versions.
//!
//! `storage/` serves the table access method, `ddl/`, `options/` and `convert/` the commands that define tables, and
//! `plan/`, `aggregate/` and `team/` planning and execution, with `import/` and `export/` for rows on their way in and
//! out. The files beside them are for values, errors, memory and calls.

pub mod access;
pub mod aggregate;
#[cfg(target_os = "linux")]
pub mod allocator;
mod arena;
pub mod attempt;
pub mod convert;
pub mod datum;
pub mod datums;
pub mod ddl;
pub mod error;
pub mod export;
pub mod extension;
#[cfg(feature = "failure-points")]
pub mod failure;
mod function;
mod hint;
pub mod import;
pub mod keys;
pub mod options;
pub mod out_of_memory;
pub mod owned;
pub mod plan;
pub mod result_set;
pub mod settings;
pub mod shared_memory;
pub mod sql_function;
pub mod storage;
mod sys;
mod syscache;
pub mod team;
pub mod widening;

pub use error::{Error, check_for_interrupts, guard};
pub use storage::snapshot::{Snapshot, View};
