//! Numbers that must not mix.

use bytemuck::{Pod, Zeroable};

/// A row's name for as long as its relation file lasts. It says nothing of where the row is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct RowNumber(pub u64);

impl RowNumber {
    #[inline]
    pub fn plus(self, rows: impl Into<u64>) -> Self {
        Self(self.0 + rows.into())
    }
}

/// A page of the main fork.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct PageNumber(pub u32);

/// Names an entry of the directory, and marks the pages that it owns. Never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct EntryId(pub u64);

/// A transaction id. Ids wrap around, so they have no total order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Xid(pub u32);

impl Xid {
    pub const NONE: Self = Self(0);
    /// What PostgreSQL's own code takes for a frozen row's.
    pub const FROZEN: Self = Self(2);

    /// [`Self::NONE`] precedes every id.
    #[inline]
    pub fn precedes(self, other: Self) -> bool {
        if self == Self::NONE || other == Self::NONE {
            return self.0 < other.0;
        }
        (self.0.wrapping_sub(other.0) as i32) < 0
    }

    pub fn older(self, other: Self) -> Self {
        if other.precedes(self) { other } else { self }
    }

    pub fn newer(self, other: Self) -> Self {
        if self.precedes(other) { other } else { self }
    }
}

/// Who inserted a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// [`Xid::NONE`] for a speculative insert that was taken back.
    pub xid: Xid,
    pub command: u32,
    /// Everyone sees the insert, and `xid` is kept for show only.
    pub frozen: bool,
    /// Not zero while a speculative insert is undecided.
    pub speculative_token: u32,
}

impl Origin {
    pub fn new(xid: Xid, command: u32) -> Self {
        Self { xid, command, frozen: false, speculative_token: 0 }
    }

    const UNFROZEN: i64 = 1 << 32;
    const COMMAND_SHIFT: u32 = 33;

    /// The value for the hidden column of a segment file whose rows have different inserters.
    pub fn to_column(self) -> i64 {
        let command = i64::from(self.command.min(u32::MAX >> 1)) << Self::COMMAND_SHIFT;
        i64::from(self.xid.0) | if self.frozen { 0 } else { Self::UNFROZEN | command }
    }

    pub fn from_column(value: i64) -> Self {
        let command = (value as u64 >> Self::COMMAND_SHIFT) as u32;
        Self { frozen: value & Self::UNFROZEN == 0, ..Self::new(Xid(value as u32), command) }
    }
}
