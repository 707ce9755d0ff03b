//! Segment files, through the crate's public interface.

mod blocks;
mod conformance;
mod damage;
mod documents;
mod golden;
mod harness;
mod hidden;
mod large_tables;
mod prefetching;
mod probes;
mod samples;
mod sorting;
mod table_pages;
