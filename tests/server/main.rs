//! Tests that drive real servers: one module for each concern.

mod aggregate;
mod decorrelation;
mod expressions;
mod generated;
mod harness;
mod joins;
mod manual;
mod loader;
mod options;
mod packaging;
mod regress;
mod safety;
mod scan;
mod top_n;
