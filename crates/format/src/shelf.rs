//! The footer's entries for some neighbouring blocks of one column, which are read together.

use std::ops::Range;

use crate::Damage;
use crate::wire::{Put, Wire, damage};

/// Few, so that a page holds the shelves of many columns.
pub const SHELF_BLOCKS: u8 = 16;

/// What the footer says of one block.
pub struct Entry<'a> {
    pub offset: u64,
    pub header: &'a [u8],
    pub summary: Wire<'a>,
}

impl<'a> Entry<'a> {
    /// The block's summary follows.
    pub fn start(offset: u64, header: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put(offset);
        bytes.put_bytes(header);
        bytes
    }

    /// The stored offset counts from `origin`.
    #[inline]
    pub fn parse(bytes: &'a [u8], origin: u64) -> Result<Self, Damage> {
        let mut wire = Wire(bytes);
        Ok(Self { offset: origin.saturating_add(wire.number()?), header: wire.bytes()?, summary: wire })
    }
}

/// The count of blocks, the rows of each and the length of its entry, and then the entries.
#[derive(Clone)]
pub struct Shelf(pub Vec<u8>);

impl Shelf {
    pub fn empty() -> Self {
        Self(vec![0])
    }

    pub fn is_full(&self) -> bool {
        self.0[0] == SHELF_BLOCKS
    }

    pub fn push(&mut self, rows: usize, entry: &[u8]) {
        let sizes = [rows, entry.len()].map(|size| u16::try_from(size).expect("a block's limits").to_le_bytes());
        let at = 1 + 4 * usize::from(self.0[0]);
        self.0.splice(at..at, sizes.into_iter().flatten());
        self.0.extend_from_slice(entry);
        self.0[0] += 1;
    }

    /// Of the block that holds `position`: its place on the shelf, its rows and its entry. The shelf has `rows`.
    #[inline]
    pub fn find(&self, rows: Range<u32>, position: u32) -> Result<(usize, Range<u32>, &[u8]), Damage> {
        let search = || {
            let (&blocks, rest) = self.0.split_first()?;
            let (sizes, entries) = rest.split_at_checked(4 * usize::from(blocks))?;
            let (mut row, mut at) = (rows.start, 0);
            for (place, &[block_rows, len]) in sizes.as_chunks().0.as_chunks().0.iter().enumerate() {
                let end = row.checked_add(u16::from_le_bytes(block_rows).into()).filter(|end| *end <= rows.end)?;
                let len = usize::from(u16::from_le_bytes(len));
                if position < end {
                    return Some((place, row..end, entries.get(at..at + len)?));
                }
                (row, at) = (end, at + len);
            }
            None
        };
        search().ok_or_else(|| damage("a column's blocks disagree with its record"))
    }
}

/// The row at which each of a column's shelves ends, ascending from above zero.
#[derive(Clone, Debug, Default)]
pub struct ShelfEnds(pub Vec<u32>);

impl ShelfEnds {
    /// The shelf that holds `position`, and its rows.
    #[inline]
    pub fn find(&self, position: u32) -> Result<(usize, Range<u32>), Damage> {
        let ends = &self.0;
        let with_rows = |shelf: usize| Some((shelf, shelf.checked_sub(1).map_or(0, |last| ends[last])..ends[shelf]));
        // Shelves are usually of one size, and a search would miss the cache several times.
        let guess = ends.first().map(|first| (position / first) as usize).filter(|guess| *guess < ends.len());
        let search = || Some(ends.partition_point(|end| *end <= position)).filter(|shelf| *shelf < ends.len());
        let found = guess.and_then(with_rows).filter(|(_, rows)| rows.contains(&position));
        found.or_else(|| with_rows(search()?)).ok_or_else(|| damage("a row lies past the end of its segment file"))
    }
}
