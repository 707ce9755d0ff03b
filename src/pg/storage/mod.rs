//! What storage needs of PostgreSQL: relations, pages, WAL, transactions, slots and the table access method.

pub mod buffer;
pub mod decoding;
pub mod index;
pub mod lifecycle;
pub mod relation;
mod sample;
pub mod scan_nodes;
pub mod serializable;
pub mod slot;
pub(super) mod snapshot;
mod statistics;
mod swaps;
pub mod table_am;
mod table_scan;
pub mod tid;
mod toast;
mod unchanged_keys;
pub mod vacuum;
pub mod wait;
pub mod wal;
pub mod xact;
