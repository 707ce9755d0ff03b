//! Tests that drive real servers: one module for each concern.

mod aggregate;
mod clients;
mod decorrelation;
mod expressions;
mod generated;
mod harness;
mod joins;
mod lifecycle;
mod loader;
mod manual;
mod options;
mod packaging;
mod regress;
mod rewrites;
mod safety;
mod scan;
mod shards;
mod sort;
mod storage;
mod top_n;
