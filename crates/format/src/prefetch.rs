//! Finds out which bytes a lookup will read, without waiting for them, so that all its columns are fetched at once.

use crate::Source;

/// A source whose bytes may take long to arrive.
pub trait SlowSource: Source {
    /// Whether it is time to read these bytes. If not, they are on their way, and a later round may read them.
    fn request(&mut self, offset: u64, len: usize) -> bool;
}

/// Reads as far as the bytes have arrived. From there on it yields zeros, so nothing that it yields may be kept.
pub struct Prefetcher<'a> {
    source: &'a mut dyn SlowSource,
    pub is_stalled: bool,
}

impl<'a> Prefetcher<'a> {
    pub fn new(source: &'a mut dyn SlowSource) -> Self {
        Self { source, is_stalled: false }
    }
}

impl Source for Prefetcher<'_> {
    fn read(&mut self, offset: u64, into: &mut [u8]) {
        self.is_stalled = self.is_stalled || !self.source.request(offset, into.len());
        if self.is_stalled { into.fill(0) } else { self.source.read(offset, into) }
    }
}
