//! The blocks of one column of a segment file that is being written, and its part of the footer.

use ao_vector::Scalar;

use super::Sealed;
use super::encoder::{Encoded, Encoder};
use super::pending::Pending;
use super::splitter::Splitter;
use crate::block::{Item, Needs, Tables, assemble};
use crate::bloom::BloomWriter;
use crate::cursor::{Cursor, Scratch};
use crate::footer::{ByteRange, Record};
use crate::shelf::{Entry, SHELF_BLOCKS, Shelf, ShelfEnds};
use crate::{BlockSummary, ColumnSpec, Damage, Section};

/// Where a column's parts lie in the file.
#[derive(Clone, Default)]
pub struct Placed {
    /// The start of its stream.
    pub origin: u64,
    pub shelves: Vec<ByteRange>,
    pub sections: Vec<(Section, ByteRange)>,
}

pub struct ColumnWriter {
    encoder: Encoder,
    pub blocks: Vec<Vec<u8>>,
    block_bytes: usize,
    pub shelves: Vec<Shelf>,
    shelf_ends: ShelfEnds,
    summary: BlockSummary,
    pub sections: Vec<(Section, Vec<u8>)>,
    bloom: Option<BloomWriter>,
    pub splitter: Option<Box<Splitter>>,
    /// The block that a value was last read from.
    cursor: Option<(usize, Box<Cursor>)>,
}

impl ColumnWriter {
    pub fn new(spec: ColumnSpec, splitter: Option<Box<Splitter>>) -> Self {
        Self {
            encoder: Encoder::new(spec),
            blocks: Vec::new(),
            block_bytes: 0,
            shelves: Vec::new(),
            shelf_ends: ShelfEnds::default(),
            summary: BlockSummary::EMPTY,
            sections: Vec::new(),
            bloom: spec.has_bloom_filters.then(BloomWriter::default),
            splitter,
            cursor: None,
        }
    }

    /// What the blocks so far hold.
    pub fn summary(&self) -> &BlockSummary {
        &self.summary
    }

    pub fn memory(&self) -> usize {
        let lists = self.blocks.capacity() * size_of::<Vec<u8>>()
            + self.shelves.iter().map(|shelf| shelf.0.capacity()).sum::<usize>()
            + self.splitter.as_deref().map_or(0, Splitter::memory)
            + self.bloom.as_ref().map_or(0, BloomWriter::memory);
        self.encoder.memory() + self.block_bytes + lists + self.cursor.as_ref().map_or(0, |(_, cursor)| cursor.memory())
    }

    /// Encodes the next block, which will lie at `offset` among those of its stream. Returns its size.
    pub fn add_block(&mut self, values: Pending, offset: u64) -> u64 {
        let first_row = self.summary.rows.end;
        if let Some(bloom) = &mut self.bloom {
            (0..values.rows()).for_each(|row| bloom.push(values.kind, values.get(row)));
        }
        let (Encoded { output, compressed }, summary) = match &mut self.splitter {
            Some(splitter) => splitter.encode(values, &mut self.encoder),
            None => self.encoder.encode(values, first_row),
        };
        let (block, header_len) = assemble(first_row, summary.rows.len(), output, compressed);
        let mut entry = Entry::start(offset, &block[..header_len]);
        summary.write(&mut entry);
        let mut shelf = self.shelves.pop_if(|shelf| !shelf.is_full()).unwrap_or_else(Shelf::empty);
        shelf.push(summary.rows.len(), &entry);
        self.shelf_ends.0.truncate(self.shelves.len());
        self.shelf_ends.0.push(summary.rows.end);
        self.shelves.push(shelf);
        self.summary.extend(&summary);
        let size = block.len();
        self.block_bytes += size;
        self.blocks.push(block);
        size as u64
    }

    /// Call once the last block has been added.
    pub fn take_sections(&mut self) -> impl Iterator<Item = (Section, Vec<u8>)> {
        let filters = self.bloom.take().and_then(BloomWriter::finish);
        self.sections.drain(..).chain(filters.map(|filters| (Section::BLOOM_FILTERS, filters)))
    }

    /// A value that is already in a block.
    pub fn value<'a>(&'a mut self, position: u32, scratch: &'a mut Scratch) -> Result<Scalar<'a>, Damage> {
        self.cursor.take_if(|(_, cursor)| !cursor.rows().contains(&position));
        let (block, cursor) = match &mut self.cursor {
            Some(current) => current,
            vacant => {
                let (shelf, rows) = self.shelf_ends.find(position)?;
                let (place, _, entry) = self.shelves[shelf].find(rows, position)?;
                let (block, entry) =
                    (shelf * usize::from(SHELF_BLOCKS) + place, Entry { offset: 0, ..Entry::parse(entry, 0)? });
                vacant.insert((block, Box::new(Cursor::open(&entry, self.encoder.spec.kind, u64::MAX)?)))
            }
        };
        let mut tables = Tables { numbers: &self.encoder.numbers.dictionary, ..Tables::default() };
        if let Needs::Symbols(table) = cursor.header.needs() {
            tables.symbols = Some(&self.encoder.fsst.tables[table]);
        }
        let value = match cursor.get(&mut self.blocks[*block], tables, position, scratch)? {
            Item::Value(value) => value,
            Item::Code(code) => Scalar::Bytes(self.encoder.dictionary.entries.get(code as usize)),
        };
        self.splitter.as_mut().map_or(Ok(value), |splitter| splitter.rebuild(position, value))
    }

    /// Appends the column's tables.
    pub fn write_tables(mut self, Placed { origin, shelves, sections }: Placed, file: &mut Sealed) -> Record {
        let mut dictionary = Vec::new();
        if let Some((Encoded { output, compressed }, rows)) = self.encoder.encode_dictionary() {
            let (block, header_len) = assemble(0, rows, output, compressed);
            dictionary = Entry::start(file.len(), &block[..header_len]);
            file.push(block);
        }
        let numbers =
            file.push(self.encoder.numbers.dictionary.iter().flat_map(|number| number.to_le_bytes()).collect());
        let symbols = self.encoder.fsst.tables.iter().map(|table| file.push(table.to_bytes())).collect();
        let (summary, shelf_ends) = (self.summary, self.shelf_ends);
        Record { origin, summary, numbers, symbols, dictionary, shelves, shelf_ends, sections }
    }
}
