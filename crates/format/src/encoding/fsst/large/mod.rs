//! FSST with codes of twelve bits, for symbols of up to fifteen bytes. The first 256 codes are the single bytes, so
//! nothing is escaped. Text takes fewer bits and far fewer steps than with a small table, but needs more training.

mod matcher;
mod symbols;
mod train;

pub use matcher::LargeMatcher;
pub use symbols::{CODE_BITS, CODES, LargeSymbols};
pub use train::train;
