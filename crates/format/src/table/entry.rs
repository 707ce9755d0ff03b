//! The entries of the directory, and the records of its log.

use std::ops::Range;

use super::{EntryId, Origin, PageNumber, RowNumber, RowRange, Xid};
use crate::Damage;
use crate::wire::{Put, Wire};

/// Pages in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub first: PageNumber,
    pub pages: u32,
}

/// Something that owns pages or row numbers. Every page but the log's belongs to one entry, or is free.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: EntryId,
    /// The moment from which scans include it.
    pub born: u64,
    pub retired: Option<Retirement>,
    pub extents: Vec<Extent>,
    pub content: Content,
}

/// An entry that new scans ignore, and that waits for the older ones to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retirement {
    pub moment: u64,
    /// No snapshot that sees this transaction (with its epoch) as finished needs the entry. Zero until it is known.
    pub needed_until: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    /// Row numbers of a writer whose rows are still in its memory.
    Reservation {
        rows: Range<RowNumber>,
        origin: Origin,
    },
    /// A segment file that is being written, or a row too large for the tail. `VACUUM` writes with no id.
    Bytes {
        writer: Xid,
    },
    Segment(SegmentFile),
    /// While the page is open, `rows` holds every number that it may yet use.
    Tail {
        rows: Range<RowNumber>,
    },
    /// A leaf of the visimap.
    Marks {
        rows: Range<RowNumber>,
    },
    /// The visimap's bitmap of rows that nobody sees.
    Dead {
        range: RowRange,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SegmentFile {
    /// From its first row number to its last.
    pub span: Range<RowNumber>,
    pub rows: u32,
    pub bytes: u64,
    /// The length of the set of row numbers that follows the file. Zero when the span has no gaps.
    pub row_set_bytes: u32,
    pub raw_bytes: u64,
    pub inserters: Inserters,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inserters {
    One(Origin),
    /// The last column holds each row's inserter. All of them had committed when the file became visible.
    /// `unfrozen` is the oldest and the newest that some snapshot may not see.
    Many {
        unfrozen: Option<(Xid, Xid)>,
    },
}

impl Entry {
    pub fn new(id: EntryId, extents: Vec<Extent>, content: Content) -> Self {
        Self { id, born: id.0, retired: None, extents, content }
    }

    /// The page of an entry that has exactly one.
    #[inline]
    pub fn page(&self) -> PageNumber {
        self.extents[0].first
    }

    pub fn page_count(&self) -> u64 {
        self.extents.iter().map(|extent| u64::from(extent.pages)).sum()
    }

    pub fn pages(&self) -> impl Iterator<Item = PageNumber> {
        self.extents.iter().flat_map(|extent| (extent.first.0..extent.first.0 + extent.pages).map(PageNumber))
    }

    #[inline]
    pub fn segment(&self) -> Option<&SegmentFile> {
        if let Content::Segment(file) = &self.content { Some(file) } else { None }
    }

    /// The row numbers that the entry may speak of.
    #[inline]
    pub fn span(&self) -> Range<RowNumber> {
        match &self.content {
            Content::Reservation { rows, .. } | Content::Tail { rows } | Content::Marks { rows } => rows.clone(),
            Content::Segment(file) => file.span.clone(),
            Content::Dead { range } => range.rows(),
            Content::Bytes { .. } => Range::default(),
        }
    }

    /// Whether a scan that began at `moment` includes the entry.
    pub fn exists_at(&self, moment: u64) -> bool {
        self.born <= moment && self.retired.is_none_or(|retired| retired.moment > moment)
    }
}

/// One step of the log. Replaying all of them gives the directory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    /// Adds the entry, or replaces the one with its id.
    Put(Entry),
    Remove(EntryId),
}

const REMOVE: u8 = 1;
const RESERVATION: u8 = 2;
const BYTES: u8 = 3;
const SEGMENT: u8 = 4;
const TAIL: u8 = 5;
const MARKS: u8 = 6;
const DEAD: u8 = 7;

const ONE_INSERTER: u8 = 0;
const ONE_FROZEN_INSERTER: u8 = 1;
const MANY_INSERTERS: u8 = 2;

/// No TID reaches this far.
const ROW_LIMIT: u64 = 1 << 40;

impl Record {
    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Put(entry) => entry.write(out),
            Self::Remove(id) => write_all(&[REMOVE.into(), id.0], out),
        }
    }

    pub fn read_all(log: &[u8]) -> impl Iterator<Item = Result<Self, Damage>> {
        let mut bytes = Wire(log);
        std::iter::from_fn(move || (!bytes.0.is_empty()).then(|| Self::read(&mut bytes)))
    }

    fn read(bytes: &mut Wire<'_>) -> Result<Self, Damage> {
        let (tag, id): (u8, _) = (bytes.narrow()?, EntryId(bytes.narrow()?));
        if tag == REMOVE {
            return Ok(Self::Remove(id));
        }
        let born = id.0.wrapping_add(bytes.narrow()?);
        let retired = match bytes.narrow()? {
            0 => None,
            moment => Some(Retirement { moment, needed_until: bytes.narrow()? }),
        };
        let extents = (0..bytes.narrow::<u32>()?).map(|_| read_extent(bytes)).collect::<Result<Vec<_>, _>>()?;
        let content = match tag {
            RESERVATION => Content::Reservation { rows: read_rows(bytes)?, origin: read_origin(bytes)? },
            BYTES => Content::Bytes { writer: Xid(bytes.narrow()?) },
            SEGMENT => Content::Segment(read_segment(bytes)?),
            TAIL | MARKS | DEAD if extents.len() != 1 => return Err(Damage("an entry lacks its page".into())),
            TAIL => Content::Tail { rows: read_rows(bytes)? },
            MARKS => Content::Marks { rows: read_rows(bytes)? },
            DEAD => Content::Dead { range: RowRange(bytes.narrow()?) },
            _ => return Err(Damage(format!("a directory record has the unknown kind {tag}"))),
        };
        Ok(Self::Put(Entry { id, born, retired, extents, content }))
    }
}

impl Entry {
    /// Writes the record that puts this entry.
    pub fn write(&self, out: &mut Vec<u8>) {
        let tag = match self.content {
            Content::Reservation { .. } => RESERVATION,
            Content::Bytes { .. } => BYTES,
            Content::Segment(_) => SEGMENT,
            Content::Tail { .. } => TAIL,
            Content::Marks { .. } => MARKS,
            Content::Dead { .. } => DEAD,
        };
        write_all(&[tag.into(), self.id.0, self.born - self.id.0], out);
        match self.retired {
            None => out.put(0),
            Some(retired) => write_all(&[retired.moment, retired.needed_until], out),
        }
        out.put(self.extents.len() as u64);
        for extent in &self.extents {
            write_all(&[extent.first.0.into(), extent.pages.into()], out);
        }
        match &self.content {
            Content::Reservation { rows, origin } => {
                write_rows(rows, out);
                write_all(&[origin.xid.0.into(), origin.command.into()], out);
            }
            Content::Bytes { writer } => out.put(writer.0.into()),
            Content::Segment(file) => write_segment(file, out),
            Content::Tail { rows } | Content::Marks { rows } => write_rows(rows, out),
            Content::Dead { range } => out.put(range.0.into()),
        }
    }
}

fn write_all(numbers: &[u64], out: &mut Vec<u8>) {
    numbers.iter().for_each(|number| out.put(*number));
}

fn write_rows(rows: &Range<RowNumber>, out: &mut Vec<u8>) {
    write_all(&[rows.start.0, rows.end.0 - rows.start.0], out);
}

fn read_rows(bytes: &mut Wire<'_>) -> Result<Range<RowNumber>, Damage> {
    let (start, count): (u64, u64) = (bytes.narrow()?, bytes.narrow()?);
    if start.max(count) > ROW_LIMIT {
        return Err(Damage("a row number is out of range".into()));
    }
    Ok(RowNumber(start)..RowNumber(start + count))
}

fn read_extent(bytes: &mut Wire<'_>) -> Result<Extent, Damage> {
    let extent = Extent { first: PageNumber(bytes.narrow()?), pages: bytes.narrow()? };
    if extent.first.0 == 0 || extent.pages == 0 || extent.first.0.checked_add(extent.pages).is_none() {
        return Err(Damage("an extent is out of range".into()));
    }
    Ok(extent)
}

fn read_origin(bytes: &mut Wire<'_>) -> Result<Origin, Damage> {
    Ok(Origin::new(Xid(bytes.narrow()?), bytes.narrow()?))
}

fn write_segment(file: &SegmentFile, out: &mut Vec<u8>) {
    write_rows(&file.span, out);
    let (form, first, second) = match file.inserters {
        Inserters::One(origin) => {
            (if origin.frozen { ONE_FROZEN_INSERTER } else { ONE_INSERTER }, origin.xid.0, origin.command)
        }
        Inserters::Many { unfrozen } => {
            let (oldest, newest) = unfrozen.unwrap_or_default();
            (MANY_INSERTERS, oldest.0, newest.0)
        }
    };
    let sizes = [file.rows.into(), file.bytes, file.row_set_bytes.into(), file.raw_bytes];
    write_all(&sizes, out);
    write_all(&[form.into(), first.into(), second.into()], out);
}

fn read_segment(bytes: &mut Wire<'_>) -> Result<SegmentFile, Damage> {
    Ok(SegmentFile {
        span: read_rows(bytes)?,
        rows: bytes.narrow()?,
        bytes: bytes.narrow()?,
        row_set_bytes: bytes.narrow()?,
        raw_bytes: bytes.narrow()?,
        inserters: match (bytes.narrow()?, read_origin(bytes)?) {
            (ONE_INSERTER, origin) => Inserters::One(origin),
            (ONE_FROZEN_INSERTER, origin) => Inserters::One(Origin { frozen: true, ..origin }),
            (MANY_INSERTERS, Origin { xid: oldest, command: newest, .. }) => {
                Inserters::Many { unfrozen: (oldest != Xid::NONE).then_some((oldest, Xid(newest))) }
            }
            (form, _) => return Err(Damage(format!("a segment file has the unknown form of inserters {form}"))),
        },
    })
}
