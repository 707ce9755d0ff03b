//! Tests that drive real servers: one module for each concern.

mod aggregate;
mod generated;
mod harness;
mod manual;
mod options;
mod packaging;
mod regress;
