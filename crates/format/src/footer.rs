//! The end of a segment file: the trailer, the directory of columns, and a record that says where each one's parts are.

use ao_vector::Kind;

use crate::encoding::fsst::MAX_TABLES;
use crate::shelf::ShelfEnds;
use crate::table::FORMAT_VERSION;
use crate::wire::{Put, Wire, damage, ensure};
use crate::{BlockSummary, Damage, Identity, Orientation, Role, Section, SlowSource, Source};

const MAGIC: [u8; 4] = *b"AOSF";

const KINDS: [Kind; 4] = [Kind::Int, Kind::Float, Kind::Numeric, Kind::Bytes];

/// Some bytes of the file.
#[derive(Clone, Copy, Debug, Default)]
pub struct ByteRange {
    pub start: u64,
    pub len: u32,
}

impl ByteRange {
    /// `limit` is the length of the file.
    pub fn read(self, source: &mut dyn Source, limit: u64) -> Result<Vec<u8>, Damage> {
        ensure(self.start.saturating_add(self.len.into()) <= limit, "a part of the footer lies outside its file")?;
        let mut bytes = Vec::with_capacity(self.len as usize);
        source.append(self.start, self.len as usize, &mut bytes);
        Ok(bytes)
    }

    pub fn request(self, source: &mut dyn SlowSource) -> bool {
        source.request(self.start, self.len as usize)
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.put(self.start);
        out.put(self.len.into());
    }

    fn parse(wire: &mut Wire<'_>) -> Result<Self, Damage> {
        Ok(Self { start: wire.number()?, len: wire.count(u32::MAX as usize)? as u32 })
    }
}

/// What the directory says of one column.
#[derive(Clone)]
pub struct Listing {
    pub identity: Identity,
    pub kind: Kind,
    pub record: ByteRange,
}

/// The end of the file.
pub struct Trailer {
    pub rows: u32,
    pub directory: Vec<Listing>,
}

impl Trailer {
    const FIXED_BYTES: u64 = 16;

    pub fn to_bytes(&self, orientation: Orientation) -> Vec<u8> {
        let mut bytes = Vec::new();
        for Listing { identity, kind, record } in &self.directory {
            bytes.extend(KINDS.iter().position(|known| known == kind).map(|tag| tag as u8));
            record.write(&mut bytes);
            bytes.put(identity.role.0.into());
            if identity.role != Role::VALUE {
                bytes.put(identity.attribute.into());
                bytes.put_bytes(&identity.path);
            }
        }
        bytes.extend((bytes.len() as u32).to_le_bytes());
        bytes.extend(self.rows.to_le_bytes());
        bytes.extend(u16::try_from(self.directory.len()).expect("the columns can be counted").to_le_bytes());
        bytes.extend([u8::from(orientation == Orientation::Column), FORMAT_VERSION as u8]);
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
        if !(1..=FORMAT_VERSION).contains(&version.into()) {
            let known = format!("this build reads up to {FORMAT_VERSION}");
            return Err(Damage(format!("a segment file has format version {version}, but {known}")));
        }
        let directory_len = u32::from_le_bytes(directory_len);
        let start = fixed_start.checked_sub(directory_len.into()).ok_or_else(too_short)?;
        let bytes = ByteRange { start, len: directory_len }.read(source, len)?;
        let wire = &mut Wire(&bytes);
        let listing = |column: u16| {
            let (kind, record) = (KINDS[wire.count(3)?], ByteRange::parse(wire)?);
            let identity = match if version == 1 { Role::VALUE } else { Role(wire.narrow()?) } {
                Role::VALUE => Identity::of_attribute(column.into()),
                role => Identity { role, attribute: wire.narrow()?, path: wire.bytes()?.to_vec() },
            };
            Ok(Listing { identity, kind, record })
        };
        let directory: Vec<_> = (0..u16::from_le_bytes(columns)).map(listing).collect::<Result<_, Damage>>()?;
        let is_hidden = |listing: &Listing| listing.identity.role != Role::VALUE;
        ensure(directory.is_sorted_by_key(is_hidden), "a hidden column comes before an attribute's")?;
        ensure(wire.0.is_empty(), "the directory of columns disagrees with their count")?;
        Ok(Self { rows: u32::from_le_bytes(rows), directory })
    }
}

/// What the footer says of one column.
#[derive(Clone, Debug)]
pub struct Record {
    /// What the offsets of its blocks count from.
    pub origin: u64,
    pub summary: BlockSummary,
    pub numbers: ByteRange,
    pub symbols: Vec<ByteRange>,
    /// The entry of the block that holds the dictionary, or nothing.
    pub dictionary: Vec<u8>,
    pub shelves: Vec<ByteRange>,
    pub shelf_ends: ShelfEnds,
    pub sections: Vec<(Section, ByteRange)>,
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
        for (shelf, &end) in self.shelves.iter().zip(&self.shelf_ends.0) {
            bytes.put(end.into());
            shelf.write(&mut bytes);
        }
        for (tag, section) in &self.sections {
            bytes.push(tag.0);
            section.write(&mut bytes);
        }
        bytes
    }

    pub fn parse(bytes: &[u8], kind: Kind, rows: u32) -> Result<Self, Damage> {
        let wire = &mut Wire(bytes);
        let (origin, summary) = (wire.number()?, BlockSummary::parse(wire, kind, 0..rows)?);
        let numbers = ByteRange::parse(wire)?;
        let symbols = (0..wire.count(MAX_TABLES)?).map(|_| ByteRange::parse(wire)).collect::<Result<_, _>>()?;
        let dictionary = wire.bytes()?.to_vec();
        let (mut shelves, mut ends, mut last_end) = (Vec::new(), Vec::new(), 0);
        while last_end < rows {
            let end = wire.narrow()?;
            ensure(last_end < end && end <= rows, "a column's shelves are out of order")?;
            last_end = end;
            ends.push(end);
            shelves.push(ByteRange::parse(wire)?);
        }
        let mut sections = Vec::new();
        while !wire.0.is_empty() {
            sections.push((Section(wire.byte()?), ByteRange::parse(wire)?));
        }
        Ok(Self { origin, summary, numbers, symbols, dictionary, shelves, shelf_ends: ShelfEnds(ends), sections })
    }

    pub fn section(&self, tag: Section) -> Option<ByteRange> {
        self.sections.iter().find(|(known, _)| *known == tag).map(|(_, section)| *section)
    }
}
