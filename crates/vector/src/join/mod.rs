//! The hash join of batches: all of it that does not depend on where memory and rows come from.
//!
//! A batch of either side starts with its key columns. The keys of a row become one 64-bit code, and the index
//! finds the build rows with the same code.

mod codes;
mod filter;
mod index;
mod key_set;
mod probe;
mod store;

use std::ops::Deref;

use serde::{Deserialize, Serialize};

pub use codes::{Codes, Encoder};
pub use filter::KeyFilter;
pub use index::{Index, IndexLayout};
pub use key_set::{KeyRange, KeySet};
pub use probe::{Condition, JoinSpec, Prober, Source, Table};
pub use store::{Slab, Store};

/// An array that may be in memory shared with other processes.
pub type Array<T> = Box<dyn Deref<Target = [T]>>;

/// Which rows a join returns. The probe side is the left one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    Semi,
    Anti,
    /// The build rows that have a match, once each.
    RightSemi,
    /// The build rows that have no match.
    RightAnti,
}

impl JoinKind {
    pub fn name(self) -> &'static str {
        ["Inner", "Left", "Right", "Full", "Semi", "Anti", "Right Semi", "Right Anti"][self as usize]
    }

    pub fn keeps_unmatched_probe_rows(self) -> bool {
        matches!(self, Self::Left | Self::Full | Self::Anti)
    }

    pub fn keeps_unmatched_build_rows(self) -> bool {
        matches!(self, Self::Right | Self::Full | Self::RightAnti)
    }

    /// Whether the table records which of its rows have matched. All who probe must then share one table.
    pub fn tracks_build_matches(self) -> bool {
        self.keeps_unmatched_build_rows() || self == Self::RightSemi
    }

    pub fn returns_only_build_rows(self) -> bool {
        matches!(self, Self::RightSemi | Self::RightAnti)
    }

    /// Whether a probe row's first match settles it.
    pub fn stops_at_first_match(self) -> bool {
        matches!(self, Self::Semi | Self::Anti)
    }
}
