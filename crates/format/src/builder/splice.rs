//! Makes one segment file from the columns of two that have the same rows, without decoding any.

use super::Sealed;
use crate::column::Column;
use crate::footer::{ByteRange, Listing, Record, Trailer};
use crate::shelf::Entry;
use crate::wire::damage;
use crate::{Damage, KeyColumn, Orientation, Section, Segment, Source};

/// A column-oriented file.
struct Input<'a> {
    segment: &'a Segment,
    source: &'a mut dyn Source,
}

impl<'a> Input<'a> {
    fn column(&mut self, column: usize) -> Result<&'a Column, Damage> {
        self.segment.column(self.source, column)
    }

    /// Appends the bytes to `file`, and points `range` at them.
    fn copy(&mut self, range: &mut ByteRange, file: &mut Sealed) -> Result<(), Damage> {
        *range = file.push(range.read(self.source, self.segment.len)?);
        Ok(())
    }

    /// The record still points into this file for all but the blocks.
    fn copy_blocks(&mut self, column: usize, file: &mut Sealed) -> Result<Record, Damage> {
        let column = self.column(column)?;
        let (start, end) = (column.record.origin, column.open_block(self.source, self.segment.rows() - 1)?.end());
        let len = u32::try_from(end - start).map_err(|_| damage("a column's blocks are too long"))?;
        let mut blocks = ByteRange { start, len };
        self.copy(&mut blocks, file)?;
        Ok(Record { origin: blocks.start, ..column.record.clone() })
    }

    fn copy_tables(&mut self, column: usize, record: &mut Record, file: &mut Sealed) -> Result<(), Damage> {
        if !record.dictionary.is_empty() {
            let len = self.column(column)?.open_dictionary()?.stored_bytes() as u32;
            let Entry { offset, header, .. } = Entry::parse(&record.dictionary, 0)?;
            let mut block = ByteRange { start: offset, len };
            self.copy(&mut block, file)?;
            record.dictionary = Entry::start(block.start, header);
        }
        std::iter::once(&mut record.numbers).chain(&mut record.symbols).try_for_each(|table| self.copy(table, file))
    }
}

impl Sealed {
    /// This file, with some of its attributes as `other` has them. Both are column-oriented and have the same rows at the
    /// same positions, sorted by `key`. Rows take their numbers in that order.
    ///
    /// Also returns the size of the values before encoding.
    pub fn splice(
        self,
        (other, source): (&Segment, &mut dyn Source),
        is_taken: &[bool],
        key: &[KeyColumn],
    ) -> Result<(Self, u64), Damage> {
        let (len, mut bytes) = (self.len, self.into_bytes());
        let own = Segment::open(&mut bytes, len)?;
        assert!(own.rows() == other.rows() && own.attributes() == is_taken.len(), "files of the same rows");
        let mut inputs = [Input { segment: &own, source: &mut bytes }, Input { segment: other, source }];
        let input_of = |attribute: usize| is_taken.get(attribute).map(|&is_taken| usize::from(is_taken));
        let mut columns: Vec<_> = is_taken.iter().map(|&is_taken| usize::from(is_taken)).zip(0..).collect();
        for (input, Input { segment, .. }) in inputs.iter().enumerate() {
            let parts = segment.hidden().filter(|(_, identity)| !identity.role.is_about_rows());
            let wanted = parts.filter(|(_, identity)| input_of(identity.attribute.into()) == Some(input));
            columns.extend(wanted.map(|(column, _)| (input, column)));
        }

        let mut file = Self::default();
        let records = columns.iter().map(|&(input, column)| inputs[input].copy_blocks(column, &mut file));
        let mut records = records.collect::<Result<Vec<_>, _>>()?;
        for (&(input, _), record) in columns.iter().zip(&mut records) {
            record.sections.retain(|(tag, _)| *tag != Section::SORT_KEY);
            record.sections.iter_mut().try_for_each(|(_, section)| inputs[input].copy(section, &mut file))?;
        }
        if !key.is_empty() {
            records[0].sections.push((Section::SORT_KEY, file.push(KeyColumn::to_bytes(key))));
        }
        for number in 0..records.iter().map(|record| record.shelves.len()).max().unwrap_or(0) {
            for (&(input, _), record) in columns.iter().zip(&mut records) {
                record.shelves.get_mut(number).map_or(Ok(()), |shelf| inputs[input].copy(shelf, &mut file))?;
            }
        }
        for (&(input, column), record) in columns.iter().zip(&mut records) {
            inputs[input].copy_tables(column, record, &mut file)?;
        }
        let list = |(&(input, column), record): (&(usize, usize), &Record)| Listing {
            record: file.push(record.to_bytes()),
            ..inputs[input].segment.listing(column).clone()
        };
        let directory = columns.iter().zip(&records).map(list).collect();
        file.push(Trailer { rows: own.rows(), directory }.to_bytes(Orientation::Column));
        Ok((file, records[..is_taken.len()].iter().map(|record| record.summary.raw_bytes).sum()))
    }
}
