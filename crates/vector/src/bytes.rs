//! Byte strings that share one buffer.

use std::rc::Rc;

/// Where one string lies in a buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub len: u32,
}

/// Strings as spans of a shared buffer, so that filters, joins and substrings copy no bytes.
#[derive(Clone, Debug, Default)]
pub struct Bytes {
    pub spans: Rc<Vec<Span>>,
    pub buffer: Rc<Vec<u8>>,
}

impl Bytes {
    #[inline]
    pub fn get(&self, row: usize) -> &[u8] {
        let span = self.spans[row];
        &self.buffer[span.start as usize..][..span.len as usize]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.spans.len()).map(|row| self.get(row))
    }
}

/// Collects strings into [`Bytes`].
#[derive(Debug, Default)]
pub struct BytesBuilder {
    spans: Vec<Span>,
    buffer: Vec<u8>,
}

impl BytesBuilder {
    #[inline]
    pub fn push(&mut self, value: &[u8]) {
        let start = self.buffer.len();
        assert!(start + value.len() <= u32::MAX as usize, "the values of one batch exceed 4 GB");
        self.spans.push(Span { start: start as u32, len: value.len() as u32 });
        self.buffer.extend_from_slice(value);
    }

    pub fn finish(self) -> Bytes {
        Bytes { spans: Rc::new(self.spans), buffer: Rc::new(self.buffer) }
    }
}
