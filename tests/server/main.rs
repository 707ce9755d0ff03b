//! Tests that drive real servers: one module for each concern.

mod harness;
mod options;
mod regress;
