//! Strings on their way into a block.

use crate::payload::{PADDING, pad};

/// Strings laid end to end.
#[derive(Clone, Debug)]
pub struct Texts {
    /// Padded.
    bytes: Vec<u8>,
    /// Where each string starts, and then where the last one ends.
    offsets: Vec<u32>,
}

/// The first sixteen bytes of a string, filled up with zeros. Heads are in the same order as their strings.
pub type Head = u128;

impl Default for Texts {
    fn default() -> Self {
        Self::new(Vec::new(), std::iter::empty())
    }
}

impl Texts {
    /// `ends` ascend to the length of `bytes`.
    pub fn new(mut bytes: Vec<u8>, ends: impl Iterator<Item = u32>) -> Self {
        bytes.reserve_exact(PADDING);
        pad(&mut bytes);
        Self { bytes, offsets: std::iter::once(0).chain(ends).collect() }
    }

    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    /// The sum of the strings' lengths.
    pub fn size(&self) -> usize {
        self.bytes.len() - PADDING
    }

    pub fn memory(&self) -> usize {
        self.bytes.capacity() + 4 * self.offsets.capacity()
    }

    pub fn offsets(&self) -> &[u32] {
        &self.offsets
    }

    pub fn padded(&self) -> &[u8] {
        &self.bytes
    }

    pub fn into_bytes(mut self) -> Vec<u8> {
        self.bytes.truncate(self.size());
        self.bytes
    }

    #[inline]
    pub fn get(&self, index: usize) -> &[u8] {
        &self.bytes[self.offsets[index] as usize..self.offsets[index + 1] as usize]
    }

    #[inline]
    pub fn head(&self, index: usize) -> Head {
        static MASKS: [Head; 17] = {
            let mut masks = [Head::MAX; 17];
            let mut len = 0;
            while len < 16 {
                masks[len] = !(Head::MAX >> (8 * len));
                len += 1;
            }
            masks
        };
        let (start, end) = (self.offsets[index] as usize, self.offsets[index + 1] as usize);
        Head::from_be(bytemuck::pod_read_unaligned(&self.bytes[start..start + 16])) & MASKS[(end - start).min(16)]
    }

    pub fn push(&mut self, text: &[u8]) {
        self.bytes.truncate(self.size());
        self.bytes.extend_from_slice(text);
        self.offsets.push(self.bytes.len() as u32);
        pad(&mut self.bytes);
    }

    pub fn truncate(&mut self, len: usize) {
        self.offsets.truncate(len + 1);
        self.bytes.truncate(self.offsets[len] as usize + PADDING);
    }

    /// The least and the greatest of some strings, unless there are none.
    pub fn min_max(&self, mut indexes: impl Iterator<Item = usize>) -> Option<(&[u8], &[u8])> {
        let first = indexes.next()?;
        let mut min = (self.head(first), self.get(first));
        let mut max = min;
        for index in indexes {
            let head = self.head(index);
            if head <= min.0 && self.get(index) < min.1 {
                min = (head, self.get(index));
            }
            if head >= max.0 && self.get(index) > max.1 {
                max = (head, self.get(index));
            }
        }
        Some((min.1, max.1))
    }
}
