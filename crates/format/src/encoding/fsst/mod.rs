//! FSST: each code stands for a symbol of a few bytes. Every string decompresses on its own.
//!
//! A small table has codes of one byte. A column with many strings may get a [`large`] one.

mod lanes;
mod large;
mod matcher;
mod search;
mod symbols;
mod train;
mod writer;

pub use large::{CODE_BITS, LargeSymbols};
pub use search::Search;
pub use symbols::Symbols;
pub use writer::{Compressed, FsstWriter, MAX_TABLES};

use std::rc::Rc;

use crate::Damage;
use crate::wire::Wire;

/// Starts a large table. A small one starts with the length of a symbol.
const LARGE_TAG: u8 = 0;

pub enum SymbolTable {
    Small(Box<Symbols>),
    Large(Rc<LargeSymbols>),
}

impl SymbolTable {
    pub fn parse(bytes: &[u8]) -> Result<Self, Damage> {
        match bytes {
            [LARGE_TAG, rest @ ..] => Ok(Self::Large(Rc::new(LargeSymbols::parse(rest)?))),
            _ => Ok(Self::Small(Box::new(Symbols::parse(Wire(bytes))?))),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::Small(symbols) => symbols.to_bytes(),
            Self::Large(symbols) => [vec![LARGE_TAG], symbols.to_bytes()].concat(),
        }
    }

    pub fn memory(&self) -> usize {
        match self {
            Self::Small(_) => size_of::<Symbols>(),
            Self::Large(_) => LargeSymbols::MEMORY,
        }
    }
}
