//! How many bytes of strings vectors stand for.
//!
//! Rows share their strings, so a small vector can stand for gigabytes. What counts is the size that its rows would have
//! as copies, since keys, states, temporary files and most kernels make copies.

use crate::{Batch, Bytes, Data, Vector};

/// A batch has no more bytes of strings than this, unless it is a single row.
pub const BATCH_BYTES: usize = 8 << 20;
/// The same for the results of one expression. It leaves room for a function to lengthen a full batch's strings.
pub const MOST_RESULT_BYTES: usize = 2 * BATCH_BYTES;

impl Bytes {
    pub fn total_len(&self) -> usize {
        self.spans.iter().map(|span| span.len as usize).sum()
    }
}

impl Vector {
    pub fn string_bytes(&self) -> usize {
        match &self.data {
            Data::Bytes(strings) => strings.total_len(),
            Data::Dictionary { codes, dictionary } => match &dictionary.values.data {
                Data::Bytes(entries) => codes.iter().map(|&code| entries.spans[code as usize].len as usize).sum(),
                _ => 0,
            },
            Data::Constant(value) => self.len * value.string_bytes(),
            _ => 0,
        }
    }

    pub fn longest_string(&self) -> usize {
        match &self.data {
            Data::Bytes(strings) => strings.spans.iter().map(|span| span.len).max().unwrap_or(0) as usize,
            Data::Dictionary { dictionary, .. } => {
                *dictionary.longest.get_or_init(|| dictionary.values.longest_string())
            }
            Data::Constant(value) => value.longest_string(),
            _ => 0,
        }
    }
}

/// Whether the rows of these vectors are one, or have at most `limit` bytes of strings.
pub fn fit(vectors: &[Vector], limit: usize) -> bool {
    // Looking each row's entry up would be slow, and is seldom needed.
    let at_most = |vector: &Vector| match vector.data {
        Data::Dictionary { .. } => vector.len * vector.longest_string(),
        _ => vector.string_bytes(),
    };
    vectors.iter().all(|vector| vector.len <= 1)
        || vectors.iter().map(at_most).sum::<usize>() <= limit
        || vectors.iter().map(Vector::string_bytes).sum::<usize>() <= limit
}

impl Batch {
    /// No row has more bytes of strings than this.
    pub fn widest_row(&self) -> usize {
        self.columns.iter().map(Vector::longest_string).sum()
    }
}
