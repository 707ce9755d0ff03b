//! Writes a segment file in memory, encoding its blocks as they fill.

mod column;
mod encoder;
mod pending;
mod sorting;
mod splice;
mod splitter;
mod stream;
mod survey;

use ao_vector::{Batch, Scalar};

use self::column::{ColumnWriter, Placed};
use self::pending::{NUMBER_BYTES, Pending, most_bytes};
pub use self::sorting::{Numbering, SortingBuilder};
use self::splitter::Splitter;
use self::stream::{LONG_STRINGS_BLOCK_BYTES, Stream};
use crate::cursor::Scratch;
use crate::footer::{ByteRange, Listing, Record, Trailer};
use crate::{ColumnSpec, Identity, Orientation, Section};

/// The bytes of a finished segment file.
#[derive(Default)]
pub struct Sealed {
    parts: Vec<Vec<u8>>,
    len: u64,
}

impl Sealed {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The file is these, end to end.
    pub fn parts(&self) -> impl Iterator<Item = &[u8]> {
        self.parts.iter().map(Vec::as_slice)
    }

    fn into_bytes(self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.len as usize);
        self.parts.into_iter().for_each(|part| bytes.extend(part));
        bytes
    }

    fn push(&mut self, part: Vec<u8>) -> ByteRange {
        let range = ByteRange { start: self.len, len: part.len() as u32 };
        self.len += part.len() as u64;
        self.parts.extend((!part.is_empty()).then_some(part));
        range
    }
}

pub struct SegmentBuilder {
    orientation: Orientation,
    specs: Vec<ColumnSpec>,
    /// Of the last columns.
    hidden: Vec<Identity>,
    pending: Vec<Pending>,
    /// Empty until the first block.
    writers: Vec<ColumnWriter>,
    streams: Vec<Stream>,
    rows: u32,
    /// No block can be full before this many rows, or before `added` bytes pass `allowance`. That keeps the work for
    /// each row small.
    next_review: u32,
    allowance: usize,
    /// At least the raw bytes since the last review.
    added: usize,
    reviewed_memory: usize,
    scratch: Scratch,
}

impl SegmentBuilder {
    /// With a column for each attribute.
    pub fn new(orientation: Orientation, specs: Vec<ColumnSpec>) -> Self {
        Self::with_hidden(orientation, specs, Vec::new())
    }

    /// The hidden columns follow those of the attributes, and are filled as they are.
    pub fn with_hidden(
        orientation: Orientation,
        mut specs: Vec<ColumnSpec>,
        hidden: Vec<(Identity, ColumnSpec)>,
    ) -> Self {
        specs.extend(hidden.iter().map(|(_, spec)| *spec));
        let mut builder = Self {
            orientation,
            hidden: hidden.into_iter().map(|(identity, _)| identity).collect(),
            pending: specs.iter().map(|spec| Pending::new(spec.kind)).collect(),
            writers: Vec::new(),
            streams: Stream::all(orientation, &specs),
            specs,
            rows: 0,
            next_review: 0,
            allowance: 0,
            added: 0,
            reviewed_memory: 0,
            scratch: Scratch::default(),
        };
        builder.review();
        builder
    }

    /// Each column takes one value of its kind, and then [`Self::end_row`] is called.
    #[inline]
    pub fn push(&mut self, column: usize, value: Scalar<'_>) {
        self.added += self.pending[column].push(value);
    }

    #[inline]
    pub fn end_row(&mut self) {
        self.rows += 1;
        self.added += NUMBER_BYTES * self.pending.len();
        if self.added > self.allowance || self.rows == self.next_review {
            self.review();
        }
    }

    /// The batch has a vector for each column.
    pub fn append(&mut self, batch: &Batch) {
        assert_eq!(batch.columns.len(), self.pending.len(), "a batch has a vector for each column");
        let most_per_row: usize = batch.columns.iter().map(|vector| NUMBER_BYTES + most_bytes(vector)).sum();
        let mut start = 0;
        while start < batch.len {
            // No block can fill before the last of these rows.
            let fitting = self.allowance.saturating_sub(self.added) / most_per_row.max(1);
            let rows = (batch.len - start).min((self.next_review - self.rows) as usize).min(fitting.max(1));
            for (pending, vector) in self.pending.iter_mut().zip(&batch.columns) {
                self.added += pending.extend(vector, start..start + rows) + NUMBER_BYTES * rows;
            }
            (self.rows, start) = (self.rows + rows as u32, start + rows);
            if self.added > self.allowance || self.rows == self.next_review {
                self.review();
            }
        }
    }

    /// Encodes the blocks that are full, and works out when to look again.
    fn review(&mut self) {
        (self.next_review, self.allowance, self.added) = (u32::MAX, LONG_STRINGS_BLOCK_BYTES / 4, 0);
        for stream in 0..self.streams.len() {
            let columns = self.streams[stream].columns.clone();
            let expected = (self.rows - self.streams[stream].first_row) as usize;
            let is_even = self.pending[columns.clone()].iter().all(|pending| pending.rows() == expected);
            assert!(is_even, "each column takes one value in each row");
            while let Some(rows) = self.streams[stream].rows_to_cut(&self.pending[columns.clone()]) {
                self.cut(stream, rows);
            }
            self.next_review = self.next_review.min(self.streams[stream].row_limit());
            self.allowance = self.allowance.min(self.streams[stream].room(&self.pending[columns]) as usize);
        }
        let fixed = size_of_val(&*self.specs) + size_of_val(&*self.pending) + size_of_val(&*self.streams);
        let columns = self.pending.iter().map(Pending::memory).chain(self.writers.iter().map(ColumnWriter::memory));
        self.reviewed_memory = size_of::<Self>() + fixed + columns.sum::<usize>();
    }

    fn create_writers(&mut self) {
        if self.writers.is_empty() {
            let splitter = |column| Splitter::new(self.orientation, &self.specs, column);
            self.writers = (0..self.specs.len()).map(|at| ColumnWriter::new(self.specs[at], splitter(at))).collect();
        }
    }

    fn cut(&mut self, stream: usize, rows: usize) {
        self.create_writers();
        let stream = &mut self.streams[stream];
        for column in stream.columns.clone() {
            stream.size += self.writers[column].add_block(self.pending[column].take_front(rows), stream.size);
        }
        stream.first_row += rows as u32;
    }

    pub fn rows(&self) -> u32 {
        self.rows
    }

    /// The size of the values before encoding.
    pub fn raw_bytes(&self) -> u64 {
        let pending = self.pending.iter().map(|pending| pending.raw_bytes() as u64);
        pending.chain(self.writers.iter().map(|writer| writer.summary().raw_bytes)).sum()
    }

    pub fn memory(&self) -> usize {
        self.reviewed_memory + 2 * self.added
    }

    /// A value of one of the rows so far.
    pub fn value(&mut self, column: usize, position: u32) -> Scalar<'_> {
        let encoded_rows = self.writers.get(column).map_or(0, |writer| writer.summary().rows.end);
        match position.checked_sub(encoded_rows) {
            Some(row) => self.pending[column].get(row as usize),
            None => self.writers[column].value(position, &mut self.scratch).expect("a block that was just encoded"),
        }
    }

    /// Gives a column some bytes that [`crate::Segment::section`] finds.
    pub fn add_section(&mut self, column: usize, tag: Section, bytes: Vec<u8>) {
        self.create_writers();
        self.writers[column].sections.push((tag, bytes));
    }

    /// Encodes the rows that are not yet in a block.
    fn cut_rest(&mut self) {
        self.review();
        self.create_writers();
        for stream in 0..self.streams.len() {
            if let rows @ 1.. = self.rows - self.streams[stream].first_row {
                self.cut(stream, rows as usize);
            }
        }
    }

    /// Adds hidden columns that were filled apart, with the same number of rows. No row can be added afterwards.
    pub fn attach(&mut self, mut other: Self) {
        assert!(other.rows == self.rows && other.hidden.len() == other.specs.len(), "hidden columns of the same rows");
        other.cut_rest();
        self.cut_rest();
        let before = self.specs.len();
        for mut stream in other.streams {
            stream.columns = before + stream.columns.start..before + stream.columns.end;
            self.streams.push(stream);
        }
        self.specs.extend(other.specs);
        self.hidden.extend(other.hidden);
        self.pending.extend(other.pending);
        self.writers.extend(other.writers);
    }

    pub fn finish(mut self) -> Sealed {
        self.cut_rest();
        let splitters: Vec<_> = self.writers.iter_mut().filter_map(|writer| writer.splitter.take()).collect();
        splitters.into_iter().flat_map(|splitter| splitter.finish()).for_each(|column| self.attach(column));
        let (mut file, mut placed) = (Sealed::default(), Vec::new());
        for Stream { columns, .. } in self.streams {
            placed.resize(columns.end, Placed { origin: file.len(), ..Placed::default() });
            let writers = &mut self.writers[columns];
            for block in 0..writers[0].blocks.len() {
                writers.iter_mut().for_each(|writer| _ = file.push(std::mem::take(&mut writer.blocks[block])));
            }
        }
        for (writer, placed) in self.writers.iter_mut().zip(&mut placed) {
            placed.sections.extend(writer.take_sections().map(|(tag, bytes)| (tag, file.push(bytes))));
        }
        // What a lookup of a whole row needs lies together: a shelf of each column, and the records with the trailer.
        for number in 0..self.writers.iter().map(|writer| writer.shelves.len()).max().unwrap_or(0) {
            for (writer, placed) in self.writers.iter_mut().zip(&mut placed) {
                let shelf = writer.shelves.get_mut(number);
                placed.shelves.extend(shelf.map(|shelf| file.push(std::mem::take(&mut shelf.0))));
            }
        }
        let columns = self.writers.into_iter().zip(placed);
        let records: Vec<_> = columns.map(|(writer, placed)| writer.write_tables(placed, &mut file)).collect();
        let identities = (0..self.specs.len() - self.hidden.len()).map(Identity::of_attribute).chain(self.hidden);
        let columns = identities.zip(self.specs).zip(records);
        let list = |((identity, spec), record): ((_, ColumnSpec), Record)| Listing {
            identity,
            kind: spec.kind,
            record: file.push(record.to_bytes()),
        };
        let directory = columns.map(list).collect();
        file.push(Trailer { rows: self.rows, directory }.to_bytes(self.orientation));
        file
    }
}
