//! The options that a segment file is written with.

use ao_vector::Kind;

/// Whether a block holds one column or whole rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Orientation {
    Row,
    Column,
}

/// The `compresstype` option: the general codec that goes on top of the encodings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    /// A codec only where it saves enough to pay for its time.
    #[default]
    Auto,
    None,
    Zlib,
    Zstd,
    Lz4,
    /// Greenplum's name for run-length encoding. Level 1 adds no codec, 2 to 4 add zlib, 5 and 6 add zstd.
    RleType,
}

/// How to store one column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ColumnSpec {
    pub kind: Kind,
    pub compression: Compression,
    /// The codec's level, or 0 for its default.
    pub level: u8,
    /// The `blocksize` option: the most uncompressed bytes in a block that has more than one row.
    pub block_bytes: Option<u32>,
    pub has_bloom_filters: bool,
    /// Whether the values are `jsonb`, whose frequent paths get columns of their own.
    pub is_jsonb: bool,
}

impl ColumnSpec {
    /// A column with default options.
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            compression: Compression::Auto,
            level: 0,
            block_bytes: None,
            has_bloom_filters: false,
            is_jsonb: false,
        }
    }
}
