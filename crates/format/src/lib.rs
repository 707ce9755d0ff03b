//! The bytes of a segment file: blocks, encodings, codecs and checksums. No PostgreSQL, no I/O.
//!
//! `docs/format.md` gives every layout.

mod block;
mod bloom;
mod builder;
mod codec;
mod column;
mod cursor;
pub mod documents;
mod encoding;
mod footer;
mod identity;
mod payload;
mod permutation;
mod prefetch;
mod probe;
mod reader;
mod segment;
mod selection;
mod shelf;
mod sort_key;
mod sorted_map;
mod source;
mod spec;
mod summary;
pub mod table;
mod wire;

pub use bloom::{Sought, Zones, zone_of};
pub use builder::{Numbering, Sealed, SegmentBuilder, SortingBuilder};
pub use crc_fast::crc32_iscsi as crc32c;
pub use identity::{Identity, Role, Section};
pub use prefetch::SlowSource;
pub use probe::Probe;
pub use reader::SegmentReader;
pub use segment::Segment;
pub use sort_key::KeyColumn;
pub use sorted_map::SortedMap;
pub use source::{Damage, Source};
pub use spec::{ColumnSpec, Compression, Orientation};
pub use summary::{BlockSummary, Bounds, ColumnReport, Prefix};

/// Blocks of `ao_column` begin at multiples of this many rows, unless their values are too wide for that.
pub const ROW_ALIGNMENT: u32 = 8192;
