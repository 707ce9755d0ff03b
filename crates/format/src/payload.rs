//! Access to a block's payload, whether or not it has been read into memory.

use std::ops::Range;

use crate::Source;

/// Bytes that follow every buffer that a kernel reads, so that it can load whole vectors up to the end.
pub const PADDING: usize = 96;

/// Reading this many bytes costs about as much as starting another read.
pub const READ_COST_BYTES: usize = 4096;

pub fn pad(buffer: &mut Vec<u8>) {
    buffer.extend_from_slice(&[0; PADDING]);
}

/// The encoded values of a block. Ranges must lie within it, as those from a parsed header do.
pub enum Payload<'a, 's> {
    /// With its padding.
    Loaded(&'a [u8]),
    /// Read piece by piece.
    Stored { source: &'s mut dyn Source, start: u64, scratch: &'a mut Vec<u8> },
}

impl<'a> Payload<'a, '_> {
    pub fn is_loaded(&self) -> bool {
        matches!(self, Self::Loaded(_))
    }

    /// The bytes of `range`, followed by [`PADDING`] arbitrary ones.
    #[inline]
    pub fn padded(&mut self, range: Range<usize>) -> &[u8] {
        match self {
            Self::Loaded(bytes) => &bytes[range.start..range.end + PADDING],
            Self::Stored { source, start, scratch } => {
                scratch.clear();
                scratch.reserve(range.len() + PADDING);
                source.append(*start + range.start as u64, range.len(), scratch);
                pad(scratch);
                scratch
            }
        }
    }

    pub fn append(&mut self, range: Range<usize>, into: &mut Vec<u8>) {
        match self {
            Self::Loaded(bytes) => into.extend_from_slice(&bytes[range]),
            Self::Stored { source, start, .. } => source.append(*start + range.start as u64, range.len(), into),
        }
    }

    pub fn into_bytes(mut self, range: Range<usize>) -> &'a [u8] {
        self.padded(range.clone());
        match self {
            Self::Loaded(bytes) => &bytes[range],
            Self::Stored { scratch, .. } => &scratch[..range.len()],
        }
    }
}
