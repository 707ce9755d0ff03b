//! FSST: each code of one byte stands for a symbol of one to eight bytes. Every string decompresses on its own.

mod matcher;
mod search;
mod symbols;
mod train;
mod writer;

pub use search::may_contain;
pub use symbols::Symbols;
pub use writer::{FsstWriter, MAX_TABLES};
