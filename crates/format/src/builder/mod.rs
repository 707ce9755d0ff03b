//! Writes a segment file in memory, encoding its blocks as they fill.

mod column;
mod encoder;
mod pending;
mod stream;

use ao_vector::{Batch, Scalar};

use self::column::ColumnWriter;
use self::pending::{NUMBER_BYTES, Pending};
use self::stream::{LONG_STRINGS_BLOCK_BYTES, Stream};
use crate::cursor::Scratch;
use crate::footer::{ByteRange, Trailer};
use crate::{ColumnSpec, Orientation};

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
    pub fn new(orientation: Orientation, specs: Vec<ColumnSpec>) -> Self {
        let mut builder = Self {
            orientation,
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
        for row in 0..batch.len {
            batch.columns.iter().enumerate().for_each(|(column, vector)| self.push(column, vector.get(row)));
            self.end_row();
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
            self.writers = self.specs.iter().copied().map(ColumnWriter::new).collect();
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

    pub fn finish(mut self) -> Sealed {
        self.review();
        self.create_writers();
        let (mut file, mut origins) = (Sealed::default(), Vec::new());
        for stream in 0..self.streams.len() {
            let Stream { columns, first_row, .. } = &self.streams[stream];
            let (columns, rows) = (columns.clone(), (self.rows - first_row) as usize);
            if rows > 0 {
                self.cut(stream, rows);
            }
            origins.resize(columns.end, file.len());
            let writers = &mut self.writers[columns];
            for block in 0..writers[0].blocks.len() {
                writers.iter_mut().for_each(|writer| _ = file.push(std::mem::take(&mut writer.blocks[block])));
            }
        }
        // What a lookup of a whole row needs lies together: a shelf of each column, and the records with the trailer.
        let mut shelves = vec![Vec::new(); self.writers.len()];
        for number in 0..self.writers.iter().map(|writer| writer.shelves.len()).max().unwrap_or(0) {
            for (writer, placed) in self.writers.iter_mut().zip(&mut shelves) {
                placed.extend(writer.shelves.get_mut(number).map(|shelf| file.push(std::mem::take(&mut shelf.0))));
            }
        }
        let columns = self.writers.into_iter().zip(origins).zip(shelves);
        let records: Vec<_> =
            columns.map(|((writer, origin), shelves)| writer.write_tables(origin, shelves, &mut file)).collect();
        let records = records.iter().map(|record| file.push(record.to_bytes()));
        let directory = self.specs.iter().map(|spec| spec.kind).zip(records).collect();
        file.push(Trailer { rows: self.rows, directory }.to_bytes(self.orientation));
        file
    }
}
