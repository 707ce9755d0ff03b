//! The bytes of a segment file: blocks, encodings, codecs and checksums. No PostgreSQL, no I/O.
//!
//! `docs/format.md` gives every layout.

mod checksum;
mod segment;
mod source;
mod spec;
mod summary;

pub use checksum::crc32c;
pub use segment::{Sealed, Segment, SegmentBuilder, SegmentReader};
pub use source::{Damage, Source};
pub use spec::{ColumnSpec, Compression, Orientation};
pub use summary::{BlockSummary, Bounds, ColumnReport, Prefix};

/// Blocks of `ao_column` begin at multiples of this many rows, unless their values are too wide for that.
pub const ROW_ALIGNMENT: u32 = 8192;
