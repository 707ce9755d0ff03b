//! Leaves of the visimap: what has happened to rows since their insert.

use std::ops::Range;

use ao_vector::kernel;
use bytemuck::{Pod, Zeroable};

use super::page::PAYLOAD_AT;
use super::row_bits::offset;
use super::{EntryId, PAGE_BYTES, Page, PageKind, PageNumber, Patch, RANGE_ROWS, RowNumber, RowRange};
use crate::Damage;

/// The strengths of row locks, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockMode {
    KeyShare,
    Share,
    NoKeyExclusive,
    Exclusive,
}

impl LockMode {
    pub const ALL: [Self; 4] = [Self::KeyShare, Self::Share, Self::NoKeyExclusive, Self::Exclusive];

    pub fn conflicts_with(self, other: Self) -> bool {
        self as u8 + other as u8 >= 3
    }
}

/// What became of a row that was changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Successor {
    None,
    Row(RowNumber),
    OtherPartition,
}

/// Who holds or changed a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Mark {
    /// A transaction or a MultiXact.
    pub holder: u32,
    /// The command that changed the row.
    pub command: u32,
    /// The next version's row number, with flags in the top byte.
    packed: u64,
}

const MODE_SHIFT: u32 = 56;
const IS_MULTI: u64 = 1 << 58;
const CHANGES: u64 = 1 << 59;
const HAS_NEXT_ROW: u64 = 1 << 60;
const MOVED: u64 = 1 << 61;

impl Mark {
    /// `change` is the changing command and its outcome, unless the row is only locked.
    pub fn new(holder: u32, is_multi: bool, mode: LockMode, change: Option<(u32, Successor)>) -> Self {
        let (command, change) = match change {
            None => (0, 0),
            Some((command, Successor::None)) => (command, CHANGES),
            Some((command, Successor::Row(row))) => (command, CHANGES | HAS_NEXT_ROW | row.0),
            Some((command, Successor::OtherPartition)) => (command, CHANGES | MOVED),
        };
        Self { holder, command, packed: (mode as u64) << MODE_SHIFT | if is_multi { IS_MULTI } else { 0 } | change }
    }

    #[inline]
    pub fn is_multi(self) -> bool {
        self.packed & IS_MULTI != 0
    }

    #[inline]
    pub fn changes(self) -> bool {
        self.packed & CHANGES != 0
    }

    /// Equal for marks that one command made in the same way.
    #[inline]
    pub fn author(self) -> (u32, u32, u8) {
        (self.holder, self.command, (self.packed >> MODE_SHIFT) as u8)
    }

    /// Of a MultiXact, the strongest.
    pub fn mode(self) -> LockMode {
        LockMode::ALL[(self.packed >> MODE_SHIFT & 3) as usize]
    }

    pub fn successor(self) -> Successor {
        match self.packed {
            packed if packed & MOVED != 0 => Successor::OtherPartition,
            packed if packed & HAS_NEXT_ROW != 0 => Successor::Row(RowNumber(packed & ((1 << MODE_SHIFT) - 1))),
            _ => Successor::None,
        }
    }

    /// Turns the mark of a deletion into that of an update.
    pub fn followed_by(self, next: RowNumber) -> Self {
        assert!(matches!(self.change(), Some((_, Successor::None))), "the mark is a deletion's");
        Self { packed: self.packed | HAS_NEXT_ROW | next.0, ..self }
    }

    pub fn change(self) -> Option<(u32, Successor)> {
        self.changes().then(|| (self.command, self.successor()))
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct LeafHeader {
    first_row: RowNumber,
    rows: u16,
    count: u16,
    /// Not zero once `VACUUM` has moved a mark from here to the range's bitmap.
    folded: u16,
    /// No key is above this one.
    highest_key: u16,
}

const KEYS_AT: usize = PAYLOAD_AT + size_of::<LeafHeader>();
const CAPACITY: usize = 448;
const MARKS_AT: usize = KEYS_AT + CAPACITY * size_of::<u16>();
const _: () = assert!(MARKS_AT + CAPACITY * size_of::<Mark>() <= PAGE_BYTES);

kernel! {
    fn find_key(keys: &[[u8; 2]], key: [u8; 2]) -> Option<usize> {
        let matches = |candidate: &[u8; 2]| u16::from_le_bytes(*candidate) == u16::from_le_bytes(key);
        let group = keys.chunks(64).position(|group| group.iter().fold(false, |found, key| found | matches(key)))?;
        keys[group * 64..].iter().position(matches).map(|index| group * 64 + index)
    }
}

/// The marks of some rows of one range, in the order in which they were made.
#[derive(Clone, Copy)]
pub struct Leaf<'a> {
    page: Page<'a>,
    header: LeafHeader,
}

impl<'a> Leaf<'a> {
    #[inline]
    pub fn new(page: Page<'a>) -> Result<Self, Damage> {
        let header: LeafHeader = page.read(PAYLOAD_AT);
        if usize::from(header.count) > CAPACITY
            || offset(header.first_row) + usize::from(header.rows) > RANGE_ROWS as usize
        {
            return Err(Damage("a leaf of the visimap is out of its bounds".into()));
        }
        Ok(Self { page, header })
    }

    /// A leaf for `rows`, which lie in one range.
    pub fn create(
        owner: EntryId,
        number: PageNumber,
        rows: Range<RowNumber>,
        folded: bool,
        marks: &[(RowNumber, Mark)],
    ) -> Patch {
        let header = LeafHeader {
            first_row: rows.start,
            rows: (rows.end.0 - rows.start.0) as u16,
            count: marks.len() as u16,
            folded: folded.into(),
            highest_key: marks.iter().map(|(row, _)| offset(*row) as u16).max().unwrap_or(0),
        };
        let (keys, marks): (Vec<u16>, Vec<Mark>) = marks.iter().map(|(row, mark)| (offset(*row) as u16, *mark)).unzip();
        let parts = [
            (PAYLOAD_AT, bytemuck::bytes_of(&header)),
            (KEYS_AT, bytemuck::cast_slice(&keys)),
            (MARKS_AT, bytemuck::cast_slice(&marks)),
        ];
        Patch::replace(PageKind::Marks, owner, number, &parts)
    }

    #[inline]
    pub fn rows(self) -> Range<RowNumber> {
        self.header.first_row..self.header.first_row.plus(self.header.rows)
    }

    #[inline]
    pub fn count(self) -> usize {
        self.header.count.into()
    }

    pub fn has_folded(self) -> bool {
        self.header.folded != 0
    }

    #[inline]
    fn keys(self) -> &'a [[u8; 2]] {
        self.page.0[KEYS_AT..][..2 * usize::from(self.header.count)].as_chunks().0
    }

    #[inline]
    fn mark_at(self, index: usize) -> Mark {
        self.page.read(MARKS_AT + index * size_of::<Mark>())
    }

    #[inline]
    pub fn marks(self) -> impl Iterator<Item = (RowNumber, Mark)> {
        let start = RowRange::of(self.header.first_row).rows().start;
        self.keys()
            .iter()
            .enumerate()
            .map(move |(index, key)| (start.plus(u16::from_le_bytes(*key)), self.mark_at(index)))
    }

    #[inline]
    fn index_of(self, row: RowNumber) -> Option<usize> {
        let (key, keys) = (offset(row) as u16, self.keys());
        // A statement mostly works through the table in order.
        match keys.last() {
            _ if key > self.header.highest_key => None,
            Some(last) if *last == key.to_le_bytes() => Some(keys.len() - 1),
            _ => find_key(keys, key.to_le_bytes()),
        }
    }

    #[inline]
    pub fn get(self, row: RowNumber) -> Option<Mark> {
        self.index_of(row).map(|index| self.mark_at(index))
    }

    /// Marks the first of `rows`, and those that follow it upwards in this leaf whose marks so far have the same
    /// [author](Mark::author). `mark` is given each one's index. Returns how many they are, or `None` if the leaf is full.
    pub fn set(self, rows: &[RowNumber], mark: impl Fn(usize) -> Mark) -> Option<(usize, Patch)> {
        let author = |row| self.get(row).map(Mark::author);
        let (old, end, index) = (author(rows[0]), self.rows().end, usize::from(self.header.count));
        let follows = |pair: &&[RowNumber]| pair[0] < pair[1] && pair[1] < end && author(pair[1]) == old;
        let room = if old.is_some() { CAPACITY } else { CAPACITY - index };
        let rows = &rows[..1 + rows.windows(2).take(room.checked_sub(1)?).take_while(follows).count()];
        let mark_at = |index: usize| MARKS_AT + index * size_of::<Mark>();
        let marks: Vec<_> = (0..rows.len()).map(mark).collect();
        if old.is_some() {
            let places = rows.iter().filter_map(|row| self.index_of(*row));
            let parts: Vec<_> = places.map(mark_at).zip(marks.iter().map(bytemuck::bytes_of)).collect();
            return Some((rows.len(), Patch::amend(self.page, &parts)));
        }
        let keys: Vec<u16> = rows.iter().map(|row| offset(*row) as u16).collect();
        let header = LeafHeader {
            count: (index + keys.len()) as u16,
            highest_key: self.header.highest_key.max(keys[keys.len() - 1]),
            ..self.header
        };
        let counts_at = std::mem::offset_of!(LeafHeader, rows);
        let parts = [
            (PAYLOAD_AT + counts_at, &bytemuck::bytes_of(&header)[counts_at..]),
            (KEYS_AT + 2 * index, bytemuck::cast_slice(&keys)),
            (mark_at(index), bytemuck::cast_slice(&marks)),
        ];
        Some((rows.len(), Patch::amend(self.page, &parts)))
    }

    /// Gives up the rows from `end` on, none of which has a mark.
    pub fn shorten(self, end: RowNumber) -> Patch {
        let header = LeafHeader { rows: (end.0 - self.header.first_row.0) as u16, ..self.header };
        Patch::amend(self.page, &[(PAYLOAD_AT, bytemuck::bytes_of(&header))])
    }
}
