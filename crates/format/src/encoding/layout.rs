//! An encoding writes its parameters to the block's header and its arrays to the payload, in the same order. So
//! parsing the header alone places every array, and proves that they all lie within the payload.

use crate::wire::Wire;

/// A block that is being written.
#[derive(Default)]
pub struct Output {
    pub header: Vec<u8>,
    pub payload: Vec<u8>,
}

/// A header that is being parsed.
pub struct Layout<'a> {
    pub header: Wire<'a>,
    pub payload_len: usize,
}

impl Layout<'_> {
    /// Where the next array starts, which takes `len` bytes.
    #[inline]
    pub fn place(&mut self, len: usize) -> u32 {
        let start = self.payload_len;
        self.payload_len += len;
        start as u32
    }
}
