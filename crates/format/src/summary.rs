//! What the footer says of a block or a column, without reading its values.

use std::ops::{Deref, Range};

/// The first bytes of a string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefix {
    len: u8,
    bytes: [u8; Self::MAX_LEN],
}

impl Prefix {
    pub const MAX_LEN: usize = 23;

    /// Keeps at most [`Self::MAX_LEN`] bytes of `value`.
    pub fn new(value: &[u8]) -> Self {
        let len = value.len().min(Self::MAX_LEN);
        let mut bytes = [0; Self::MAX_LEN];
        bytes[..len].copy_from_slice(&value[..len]);
        Self { len: len as u8, bytes }
    }
}

impl Deref for Prefix {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..usize::from(self.len)]
    }
}

/// The least and the greatest value that is not NULL.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bounds {
    /// In signed order.
    Int(i64, i64),
    /// NaN is highest, and either zero may stand for both.
    Float(f64, f64),
    /// Units of `10^-scale`. `uniform` says that every value shows `scale` decimal places.
    Decimal { min: i64, max: i64, scale: u8, uniform: bool },
    /// In bytewise order. Unless `exact`, either may be cut short: a value that starts with `max` may be present.
    Bytes { min: Prefix, max: Prefix, exact: bool },
}

/// The values of one column in a run of rows.
#[derive(Clone, Debug, PartialEq)]
pub struct BlockSummary {
    pub rows: Range<u32>,
    pub nulls: u32,
    /// The size of the values before encoding: the length of each string, and 8 for each other value.
    pub raw_bytes: u64,
    /// Absent when all values are NULL, and for numerics that are kept as bytes.
    pub bounds: Option<Bounds>,
    /// Of integers, or of the units of uniform decimals.
    pub sum: Option<i128>,
}

/// How one column of a segment file is stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ColumnReport {
    /// The encodings in use, sorted.
    pub encodings: Vec<&'static str>,
    /// The codec of the compressed blocks, or "none".
    pub codec: &'static str,
    pub blocks: u32,
    pub dictionary_entries: u32,
    /// As in [`BlockSummary::raw_bytes`].
    pub raw_bytes: u64,
    /// With the column's dictionary. In `ao_row`, the column's share of each block.
    pub stored_bytes: u64,
}
