//! Tests that drive real servers: one module for each concern.

mod aggregate;
mod expressions;
mod generated;
mod harness;
mod manual;
mod decorrelation;
mod harness;
mod joins;
mod options;
mod packaging;
mod regress;
mod scan;
mod top_n;
