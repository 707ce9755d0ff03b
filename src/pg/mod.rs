//! Safe wrappers of PostgreSQL, and every difference between its major versions.

pub mod access;
pub mod aggregate;
#[cfg(target_os = "linux")]
mod allocator;
mod arena;
pub mod attempt;
pub mod buffer;
pub mod datum;
pub mod datums;
pub mod ddl;
pub mod error;
pub mod extension;
#[cfg(feature = "failure-points")]
pub mod failure;
mod function;
mod hint;
pub mod index;
pub mod keys;
pub mod lifecycle;
pub mod options;
pub mod out_of_memory;
pub mod owned;
mod plain_delete;
pub mod plan;
pub mod relation;
pub mod result_set;
mod sample;
pub mod scan_nodes;
pub mod serializable;
pub mod shared_memory;
pub mod slot;
mod snapshot;
pub mod sql_function;
mod statistics;
mod swaps;
mod sys;
pub mod table_am;
pub mod team;
pub mod tid;
mod toast;
mod unchanged_keys;
pub mod vacuum;
pub mod wait;
pub mod wal;
pub mod xact;

pub use error::{Error, check_for_interrupts, guard};
pub use snapshot::{Snapshot, View};
