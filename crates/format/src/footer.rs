//! The structures that follow a segment file's blocks: from the end, the trailer, the directory of columns, and for
//! each column a record, an index of blocks, their entries, and the tables that they refer to.

use std::ops::Range;

use ao_vector::Kind;

use crate::encoding::fsst::MAX_TABLES;
use crate::wire::{Put, Wire, damage, ensure};
use crate::{BlockSummary, Damage, Orientation, Source};

const MAGIC: [u8; 4] = *b"AOSF";
const VERSION: u8 = 1;

const KINDS: [Kind; 4] = [Kind::Int, Kind::Float, Kind::Numeric, Kind::Bytes];

/// Some bytes of the file.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    pub start: u64,
    pub len: u32,
}

impl Extent {
    /// `limit` is the length of the file.
    pub fn read(self, source: &mut dyn Source, limit: u64) -> Result<Vec<u8>, Damage> {
        ensure(self.start.saturating_add(self.len.into()) <= limit, "a part of the footer lies outside its file")?;
        let mut bytes = Vec::with_capacity(self.len as usize);
        source.append(self.start, self.len as usize, &mut bytes);
        Ok(bytes)
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.put(self.start);
        out.put(self.len.into());
    }

    fn parse(wire: &mut Wire<'_>) -> Result<Self, Damage> {
        Ok(Self { start: wire.number()?, len: wire.count(u32::MAX as usize)? as u32 })
    }
}

/// The end of the file.
pub struct Trailer {
    pub rows: u32,
    /// The kind of each column, and where its record and index are.
    pub directory: Vec<(Kind, Extent)>,
}

impl Trailer {
    const FIXED_BYTES: u64 = 16;

    pub fn to_bytes(&self, orientation: Orientation) -> Vec<u8> {
        let mut bytes = Vec::new();
        for (kind, record) in &self.directory {
            bytes.extend(KINDS.iter().position(|known| known == kind).map(|tag| tag as u8));
            record.write(&mut bytes);
        }
        bytes.extend((bytes.len() as u32).to_le_bytes());
        bytes.extend(self.rows.to_le_bytes());
        bytes.extend((self.directory.len() as u16).to_le_bytes());
        bytes.extend([u8::from(orientation == Orientation::Column), VERSION]);
        bytes.extend(MAGIC);
        bytes
    }

    pub fn read(source: &mut dyn Source, len: u64) -> Result<Self, Damage> {
        let too_short = || damage("a segment file is too short");
        let fixed_start = len.checked_sub(Self::FIXED_BYTES).ok_or_else(too_short)?;
        let mut fixed = [[0; 4]; 4];
        source.read(fixed_start, fixed.as_flattened_mut());
        let [directory_len, rows, [columns @ .., _orientation, version], magic] = fixed;
        ensure(magic == MAGIC, "a segment file does not end as one should")?;
        if version != VERSION {
            return Err(Damage(format!("a segment file has format version {version}, but this build reads {VERSION}")));
        }
        let directory_len = u32::from_le_bytes(directory_len);
        let start = fixed_start.checked_sub(directory_len.into()).ok_or_else(too_short)?;
        let bytes = Extent { start, len: directory_len }.read(source, len)?;
        let wire = &mut Wire(&bytes);
        let columns = (0..u16::from_le_bytes(columns)).map(|_| Ok((KINDS[wire.count(3)?], Extent::parse(wire)?)));
        let directory = columns.collect::<Result<_, Damage>>()?;
        ensure(wire.0.is_empty(), "the directory of columns disagrees with their count")?;
        Ok(Self { rows: u32::from_le_bytes(rows), directory })
    }
}

/// What the footer says of one block.
pub struct Entry<'a> {
    pub offset: u64,
    pub header: &'a [u8],
    pub summary: Wire<'a>,
}

impl<'a> Entry<'a> {
    /// The block's summary follows.
    pub fn write(offset: u64, header: &[u8], out: &mut Vec<u8>) {
        out.put(offset);
        out.put_bytes(header);
    }

    /// The stored offset counts from `origin`.
    #[inline]
    pub fn parse(bytes: &'a [u8], origin: u64) -> Result<Self, Damage> {
        let mut wire = Wire(bytes);
        Ok(Self { offset: origin.saturating_add(wire.number()?), header: wire.bytes()?, summary: wire })
    }
}

/// Where a block starts, or the last one ends: among the rows, and among the bytes of the entries.
#[derive(Clone, Copy, Debug, Default)]
pub struct Edge {
    pub row: u32,
    pub entry: u32,
}

/// The edges of a column's blocks, from zero.
#[derive(Debug)]
pub struct Index(pub Vec<Edge>);

impl Index {
    pub fn blocks(&self) -> usize {
        self.0.len() - 1
    }

    pub fn rows(&self, block: usize) -> Range<u32> {
        self.0[block].row..self.0[block + 1].row
    }

    pub fn entries(&self, blocks: Range<usize>) -> Range<usize> {
        self.0[blocks.start].entry as usize..self.0[blocks.end].entry as usize
    }

    /// The block that holds `position`.
    #[inline]
    pub fn find(&self, position: u32) -> Result<usize, Damage> {
        ensure(position < self.0[self.blocks()].row, "a row lies past the end of its segment file")?;
        // Blocks are usually of one size, and a search would miss the cache several times.
        let guess = (position / self.0[1].row) as usize;
        if guess < self.blocks() && self.rows(guess).contains(&position) {
            return Ok(guess);
        }
        Ok(self.0.partition_point(|edge| edge.row <= position) - 1)
    }
}

/// What the footer says of one column.
#[derive(Debug)]
pub struct Record {
    /// What the offsets of its blocks count from.
    pub origin: u64,
    pub summary: BlockSummary,
    pub numbers: Extent,
    pub symbols: Vec<Extent>,
    /// The entry of the block that holds the dictionary, or nothing.
    pub dictionary: Vec<u8>,
    pub entries_start: u64,
    pub index: Index,
}

impl Record {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put(self.origin);
        self.summary.write(&mut bytes);
        self.numbers.write(&mut bytes);
        bytes.put_count(self.symbols.len());
        self.symbols.iter().for_each(|table| table.write(&mut bytes));
        bytes.put_bytes(&self.dictionary);
        bytes.put(self.entries_start);
        bytes.extend(self.index.0[1..].iter().flat_map(|edge| [edge.row, edge.entry]).flat_map(u32::to_le_bytes));
        bytes
    }

    pub fn parse(bytes: &[u8], kind: Kind, rows: u32) -> Result<Self, Damage> {
        let wire = &mut Wire(bytes);
        let (origin, summary) = (wire.number()?, BlockSummary::parse(wire, kind, 0..rows)?);
        let numbers = Extent::parse(wire)?;
        let symbols = (0..wire.count(MAX_TABLES)?).map(|_| Extent::parse(wire)).collect::<Result<_, _>>()?;
        let (dictionary, entries_start) = (wire.bytes()?.to_vec(), wire.number()?);
        let pairs = wire.0.as_chunks().0.as_chunks().0.iter();
        let ends = pairs.map(|&[row, entry]| Edge { row: u32::from_le_bytes(row), entry: u32::from_le_bytes(entry) });
        let edges: Vec<Edge> = std::iter::once(Edge::default()).chain(ends).collect();
        let ascend = edges.is_sorted_by(|edge, next| edge.row < next.row && edge.entry < next.entry);
        ensure(ascend && edges[edges.len() - 1].row == rows, "the index of a column's blocks is out of order")?;
        Ok(Self { origin, summary, numbers, symbols, dictionary, entries_start, index: Index(edges) })
    }
}
