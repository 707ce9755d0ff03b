//! A Parquet file's footer, put right where known writers depart from the standard.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{
    FileMetaData, FooterTail, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy, RowGroupMetaData,
};

use super::content::require_one_file;

/// The numbers of the Thrift fields that lead from the file through row groups and chunks to a Bloom filter's length.
const BLOOM_FILTER_LENGTH: [u64; 4] = [4, 1, 3, 15];
const MAX_DEPTH: usize = 32;
const LIST: u8 = 9;
const STRUCT: u8 = 12;

pub fn read(file: &File) -> Result<(FileMetaData, Vec<RowGroupMetaData>)> {
    const SHORT: &str = "the file is too short to be Parquet";
    let (end, mut tail) = (file.metadata()?.len().checked_sub(FOOTER_SIZE as u64).context(SHORT)?, [0; FOOTER_SIZE]);
    file.read_exact_at(&mut tail, end)?;
    let length = FooterTail::try_new(&tail)?.metadata_length();
    let start = end.checked_sub(length as u64).context(SHORT)?;
    let mut bytes = vec![0; length];
    file.read_exact_at(&mut bytes, start)?;
    // The library reports whatever stops this.
    Thrift { bytes: &mut bytes, position: 0, path: Vec::new() }.pass(STRUCT);

    let options = ParquetMetaDataOptions::new().with_column_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let metadata = ParquetMetaDataReader::decode_metadata_with_options(&bytes, Some(&options))?;
    let about = metadata.file_metadata().clone();
    let (mut groups, mut next_start) = (metadata.into_builder().take_row_groups(), start as i64);
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()).rev() {
        // Some writers say "no dictionary" so. The reader would look for pages in the file's signature.
        if chunk.dictionary_page_offset() == Some(0) {
            *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
        }
        // Before it gave its version, this writer left a dictionary's header out of the size.
        if about.created_by() == Some("parquet-mr") {
            let own_start = chunk.byte_range().0 as i64;
            *chunk = chunk.clone().into_builder().set_total_compressed_size(next_start - own_start).build()?;
            next_start = own_start;
        }
    }
    let ranges = groups.iter().flat_map(|group| group.columns()).map(|chunk| chunk.byte_range());
    let pages_end = ranges.map(|(offset, length)| offset.saturating_add(length)).max().unwrap_or(0);
    require_one_file(file, pages_end..start, b"PAR1")?;
    Ok((about, groups))
}

/// Walks Thrift's compact form to renumber one field. Dremio has a list of its own under the number that the standard
/// later gave to a Bloom filter's length, and the library reads fields without a look at their types.
struct Thrift<'a> {
    bytes: &'a mut [u8],
    position: usize,
    path: Vec<u64>,
}

impl Thrift<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.position += 1;
        self.bytes.get(self.position - 1).copied()
    }

    fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7F) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    fn skip(&mut self, length: u64) -> Option<()> {
        self.position = self.position.checked_add(length as usize).filter(|&end| end <= self.bytes.len())?;
        Some(())
    }

    /// Passes over a value of the type.
    fn pass(&mut self, type_code: u8) -> Option<()> {
        match type_code {
            1..=3 => self.skip(1),
            4..=6 => self.number().map(drop),
            7 => self.skip(8),
            8 => self.number().and_then(|length| self.skip(length)),
            LIST => {
                let head = self.byte().filter(|head| head & 0xF != LIST)?;
                let count = if head >> 4 == 0xF { self.number()? } else { (head >> 4).into() };
                (0..count).try_for_each(|_| self.pass(head & 0xF))
            }
            STRUCT if self.path.len() < MAX_DEPTH => self.pass_fields(),
            _ => None,
        }
    }

    fn pass_fields(&mut self) -> Option<()> {
        let mut field = 0;
        // A field's first byte has the step from the number before, and the type.
        while let head @ 1.. = self.byte()? {
            field = if head >> 4 == 0 { self.number()? / 2 } else { field + u64::from(head >> 4) };
            self.path.push(field);
            if self.path == BLOOM_FILTER_LENGTH && head & 0xF == LIST && head >> 4 != 0 {
                self.bytes[self.position - 1] |= 0xF0;
            }
            // A boolean field is its type alone.
            if head & 0xF > 2 {
                self.pass(head & 0xF)?;
            }
            self.path.pop();
        }
        Some(())
    }
}
