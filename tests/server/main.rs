//! Tests that drive real servers: one module for each concern.

mod aggregate;
mod harness;
mod options;
mod regress;
