//! The encodings of a block's values. Each can be read in bulk, or one value at a time without its neighbours.

pub mod bitmap;
pub mod decimals;
mod delta;
pub mod dictionary;
pub mod floats;
pub mod fsst;
pub mod ints;
pub mod layout;
pub mod numbers;
pub mod packed;
pub mod plan;
pub mod runs;
pub mod strings;
pub mod texts;
mod unpack;
pub mod wide;

/// Spaces out the attempts at an encoding that keeps failing to pay.
#[derive(Default)]
pub struct Backoff {
    failures: u8,
    blocks_to_skip: u16,
}

impl Backoff {
    /// Whether to try on this block.
    pub fn is_due(&mut self) -> bool {
        let is_due = self.blocks_to_skip == 0;
        self.blocks_to_skip = self.blocks_to_skip.saturating_sub(1);
        is_due
    }

    pub fn succeed(&mut self) {
        self.failures = 0;
    }

    pub fn fail(&mut self) {
        self.blocks_to_skip = (1 << (2 * self.failures)) - 1;
        self.failures = (self.failures + 1).min(3);
    }
}
