//! Safe wrappers of PostgreSQL, and every difference between its major versions.

pub mod team;
