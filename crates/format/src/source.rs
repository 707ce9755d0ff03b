//! Where the bytes of a segment file come from.

use std::fmt;

/// What is wrong with bytes that no writer could have produced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage(pub String);

impl fmt::Display for Damage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Damage {}

/// The bytes of one segment file. No read goes past the length that the file was opened with. Reads may unwind.
pub trait Source {
    /// Fills `into` with the bytes at `offset`.
    fn read(&mut self, offset: u64, into: &mut [u8]);

    /// Appends the `len` bytes at `offset` to `into`. Bulk reads use this, so overriding it saves clearing memory.
    fn append(&mut self, offset: u64, len: usize, into: &mut Vec<u8>) {
        let start = into.len();
        into.resize(start + len, 0);
        self.read(offset, &mut into[start..]);
    }
}

impl Source for Vec<u8> {
    fn read(&mut self, offset: u64, into: &mut [u8]) {
        into.copy_from_slice(&self[offset as usize..][..into.len()]);
    }

    fn append(&mut self, offset: u64, len: usize, into: &mut Vec<u8>) {
        into.extend_from_slice(&self[offset as usize..][..len]);
    }
}
