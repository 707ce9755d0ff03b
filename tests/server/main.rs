//! Tests that drive real servers: one module for each concern.

mod aggregate;
mod builtins;
mod clients;
mod cursors;
mod decorrelation;
mod expressions;
mod generated;
mod harness;
mod hidden_rows;
mod joins;
mod lifecycle;
mod loader;
mod lookups;
mod manual;
mod memory;
mod options;
mod packaging;
mod planning;
mod regress;
mod rewrites;
mod safety;
mod scan;
mod shards;
mod sort;
mod storage;
mod top_n;
