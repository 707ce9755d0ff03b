//! A block that is being read. Decides between reading all of it and reading the pieces that are asked for.

use std::ops::Range;

use ao_vector::{Kind, Vector};

use crate::block::{Header, Item, MAX_SHARED_BLOCK_BYTES, Tables};
use crate::codec::Codec;
use crate::encoding::bitmap::Bitmap;
use crate::payload::{PADDING, Payload, READ_COST_BYTES, pad};
use crate::prefetch::Prefetcher;
use crate::selection::Selection;
use crate::shelf::Entry;
use crate::wire::ensure;
use crate::{Damage, Probe, SlowSource, Source, crc32c};

/// A scan reads a block up to this size whole, since its batches share pages. Larger blocks are read batch by batch.
const SCANNED_WHOLE_BYTES: usize = 32 << 10;

/// Scouting reads a value twice, which is not worth it for those of a larger block.
const MOST_SCOUTED_BYTES: usize = 1 << 20;

/// How far the prefetching for a value has got.
pub enum Prefetched {
    Stalled,
    Done,
    /// It goes on in the dictionary.
    Code(u32),
}

/// Space that the cursors of one reader share.
#[derive(Default)]
pub struct Scratch {
    stored: Vec<u8>,
    value: Vec<u8>,
}

pub struct Cursor {
    pub header: Header,
    /// Of the block's own header, in the source.
    start: u64,
    header_len: usize,
    header_checksum: u32,
    /// Ends with the payload and its padding, once they are loaded.
    loaded: Vec<u8>,
    /// What the reads of pieces have cost so far, in bytes.
    spent: usize,
}

impl Cursor {
    /// The block must lie within the first `limit` bytes of the source.
    #[inline]
    pub fn open(entry: &Entry<'_>, kind: Kind, limit: u64) -> Result<Self, Damage> {
        let (header, header_len) = (Header::parse(entry.header, kind)?, entry.header.len());
        let end = entry.offset.saturating_add((header_len + header.stored_len) as u64);
        ensure(end <= limit, "a block lies outside its segment file")?;
        let header_checksum = crc32c(entry.header);
        Ok(Self { header, start: entry.offset, header_len, header_checksum, loaded: Vec::new(), spent: 0 })
    }

    #[inline]
    pub fn rows(&self) -> Range<u32> {
        self.header.first_row..self.header.first_row.saturating_add(self.header.rows as u32)
    }

    pub fn stored_bytes(&self) -> usize {
        self.header_len + self.header.stored_len
    }

    /// In the source.
    pub fn end(&self) -> u64 {
        self.start + self.stored_bytes() as u64
    }

    pub fn memory(&self) -> usize {
        size_of::<Self>() + self.loaded.capacity()
    }

    fn load(&mut self, source: &mut dyn Source) -> Result<(), Damage> {
        let mut bytes = Vec::with_capacity(self.stored_bytes() + PADDING);
        source.append(self.start, self.stored_bytes(), &mut bytes);
        let (header, stored) = bytes.split_at(self.header_len);
        ensure(crc32c(header) == self.header_checksum, "a block's header differs from its copy in the footer")?;
        if self.header.codec != Codec::None {
            bytes = self.header.codec.decompress(stored, self.header.payload_len)?;
        }
        pad(&mut bytes);
        self.loaded = bytes;
        Ok(())
    }

    /// The payload, which is loaded if it must be or `is_worth_loading`.
    #[inline]
    fn payload<'a, 's>(
        &'a mut self,
        source: &'s mut dyn Source,
        scratch: &'a mut Vec<u8>,
        is_worth_loading: bool,
    ) -> Result<(&'a Header, Payload<'a, 's>), Damage> {
        if self.loaded.is_empty() {
            // A header that says it all saves visiting the block's page.
            if self.header.codec == Codec::None && (!is_worth_loading || self.header.stored_len == 0) {
                self.spent += READ_COST_BYTES;
                let start = self.start + self.header_len as u64;
                return Ok((&self.header, Payload::Stored { source, start, scratch }));
            }
            self.load(source)?;
        }
        Ok((&self.header, Payload::Loaded(&self.loaded[self.loaded.len() - PADDING - self.header.payload_len..])))
    }

    /// Loading pays once the reads of pieces have cost about as much.
    fn has_repaid_loading(&self) -> bool {
        self.spent + READ_COST_BYTES / 4 >= self.header.stored_len
    }

    fn is_worth_loading(&self, rows: &Range<usize>) -> bool {
        let is_scanned = rows.len() * 16 >= self.header.rows;
        self.has_repaid_loading() || is_scanned && self.header.stored_len <= SCANNED_WHOLE_BYTES
    }

    pub fn test(
        &mut self,
        source: &mut dyn Source,
        tables: Tables<'_>,
        rows: Range<usize>,
        probe: &Probe,
        scratch: &mut Scratch,
    ) -> Result<Option<Bitmap>, Damage> {
        let needs_values = !matches!(probe, Probe::IsNull | Probe::IsNotNull);
        if !needs_values && !self.header.has_null_flags() {
            return self.header.test(&mut Payload::Loaded(&[]), tables, rows, probe);
        }
        let (header, mut payload) =
            self.payload(source, &mut scratch.stored, needs_values && self.is_worth_loading(&rows))?;
        header.test(&mut payload, tables, rows, probe)
    }

    #[inline]
    pub fn get<'a>(
        &'a mut self,
        source: &mut dyn Source,
        tables: Tables<'_>,
        position: u32,
        scratch: &'a mut Scratch,
    ) -> Result<Item<'a>, Damage> {
        let (header, payload) = self.payload(source, &mut scratch.stored, self.has_repaid_loading())?;
        header.get(payload, tables, (position - header.first_row) as usize, &mut scratch.value)
    }

    pub fn request_whole(&self, source: &mut dyn SlowSource) -> bool {
        source.request(self.start, self.stored_bytes().min(MOST_SCOUTED_BYTES))
    }

    /// Requests the next bytes that [`Self::get`] would read.
    pub fn prefetch(&self, source: &mut dyn SlowSource, position: u32) -> Prefetched {
        if self.header.codec != Codec::None || self.header.stored_len > MOST_SCOUTED_BYTES {
            self.request_whole(source);
            return Prefetched::Done;
        }
        if self.header.stored_len > 0 && self.has_repaid_loading() && !self.request_whole(source) {
            return Prefetched::Stalled;
        }
        let (start, row) = (self.start + self.header_len as u64, (position - self.header.first_row) as usize);
        // A good guess saves waiting for a string's offsets first.
        if let Some(offset) = self.header.likely_string_offset(row) {
            source.request(start + offset as u64, 1);
        }
        let (mut prefetcher, mut scratch) = (Prefetcher::new(source), Scratch::default());
        let payload = Payload::Stored { source: &mut prefetcher, start, scratch: &mut scratch.stored };
        // Without its tables the value is wrong or an error, but it takes the same reads.
        match self.header.get(payload, Tables::default(), row, &mut scratch.value) {
            _ if prefetcher.is_stalled => Prefetched::Stalled,
            Ok(Item::Code(code)) => Prefetched::Code(code),
            _ => Prefetched::Done,
        }
    }

    pub fn read(
        &mut self,
        source: &mut dyn Source,
        tables: Tables<'_>,
        rows: &Selection<'_>,
        scratch: &mut Scratch,
    ) -> Result<Vector, Damage> {
        let (header, mut payload) = self.payload(source, &mut scratch.stored, self.is_worth_loading(&rows.span))?;
        let vector = header.read(&mut payload, tables, rows);
        if self.loaded.len() > MAX_SHARED_BLOCK_BYTES {
            self.loaded = Vec::new();
        }
        vector
    }
}
