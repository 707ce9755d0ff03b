//! The table access method interface, as safe traits.
//!
//! Each file has a trait and the C callbacks that lead to it. A callback converts its arguments, calls the trait under
//! [`guard`](crate::pg::guard), and stores the results. Its `unsafe` rests on what `tableam.h` promises: relations are
//! open, slots and snapshots are live, and a descriptor is one that this module made.

mod fetches;
mod files;
mod index_builds;
mod inserts;
mod modifications;
mod scan_keys;
mod scans;
mod tables;

use pgrx::pg_sys;

pub use fetches::{Fetches, IndexEntries, Unseen};
pub use index_builds::{IndexBuild, IndexBuilds, Validation};
pub use inserts::{InsertOptions, Inserts};
pub use modifications::{Change, Locked, Modifications, Refusal, Updated};
pub use scans::{AnalyzeScan, BlockScan, RowCounts, SampleMethod, SequentialScan};
pub use tables::{CopyCounts, SizeEstimate, Tables};

/// The types that implement each part of an access method.
pub trait AccessMethod: 'static {
    type SequentialScan: SequentialScan;
    type BlockScan: BlockScan;
    type AnalyzeScan: AnalyzeScan;
    type Fetches: Fetches;
    type Inserts: Inserts;
    type Modifications: Modifications;
    type IndexBuilds: IndexBuilds<Scan = Self::SequentialScan>;
    type Tables: Tables;
}

pub fn routine<M: AccessMethod>() -> pg_sys::TableAmRoutine {
    let mut routine = pg_sys::TableAmRoutine { type_: pg_sys::NodeTag::T_TableAmRoutine, ..Default::default() };
    scans::register::<M>(&mut routine);
    fetches::register::<M::Fetches>(&mut routine);
    inserts::register::<M::Inserts>(&mut routine);
    modifications::register::<M::Modifications>(&mut routine);
    index_builds::register::<M>(&mut routine);
    tables::register::<M::Tables>(&mut routine);
    files::register(&mut routine);
    routine
}
