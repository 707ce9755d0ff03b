//! Divides a scan into chunks, and shares them out through one counter.

mod layout;
mod scan;
mod shared;

pub use layout::{Layout, define_settings};
pub use scan::Scan;
pub use shared::SharedScan;
