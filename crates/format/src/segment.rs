//! An open segment file.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use ao_vector::{Dictionary, Kind};

use crate::block::Needs;
use crate::column::{Column, get_or_load};
use crate::footer::{Record, Trailer};
use crate::{BlockSummary, ColumnReport, Damage, SlowSource, Source};

/// The footer of a segment file, as much of it as has been needed so far.
pub struct Segment {
    len: u64,
    trailer: Trailer,
    columns: Vec<OnceCell<Box<Column>>>,
    memory: Rc<Cell<usize>>,
}

impl Segment {
    /// Reads only the directory of columns.
    pub fn open(source: &mut dyn Source, len: u64) -> Result<Self, Damage> {
        let trailer = Trailer::read(source, len)?;
        let columns: Vec<_> = trailer.directory.iter().map(|_| OnceCell::new()).collect();
        let memory = size_of::<Self>() + size_of_val(&*trailer.directory) + size_of_val(&*columns);
        Ok(Self { len, trailer, columns, memory: Rc::new(Cell::new(memory)) })
    }

    pub fn rows(&self) -> u32 {
        self.trailer.rows
    }

    pub fn columns(&self) -> usize {
        self.columns.len()
    }

    pub fn kind(&self, column: usize) -> Kind {
        self.trailer.directory[column].0
    }

    /// Grows as parts of the footer are read.
    pub fn memory(&self) -> usize {
        self.memory.get()
    }

    #[inline]
    pub(crate) fn column(&self, source: &mut dyn Source, column: usize) -> Result<&Column, Damage> {
        let loaded = get_or_load(&self.columns[column], || {
            let (kind, record) = self.trailer.directory[column];
            let record = Record::parse(&record.read(source, self.len)?, kind, self.rows())?;
            Ok(Box::new(Column::new(record, kind, self.len, self.memory.clone())))
        });
        loaded.map(|column| &**column)
    }

    /// Of the block that holds `position`.
    pub fn block(&self, source: &mut dyn Source, column: usize, position: u32) -> Result<BlockSummary, Damage> {
        self.column(source, column)?.summary(source, position)
    }

    /// Of the whole column.
    pub fn summary(&self, source: &mut dyn Source, column: usize) -> Result<BlockSummary, Damage> {
        Ok(self.column(source, column)?.record.summary.clone())
    }

    /// The column's dictionary, if it has every value of the block that holds `position`.
    pub fn dictionary(
        &self,
        source: &mut dyn Source,
        column: usize,
        position: u32,
    ) -> Result<Option<Rc<Dictionary>>, Damage> {
        let column = self.column(source, column)?;
        if column.record.dictionary.is_empty() {
            return Ok(None);
        }
        let needs = column.open_block(source, position)?.header.needs();
        (needs == Needs::Dictionary).then(|| column.dictionary(source).cloned()).transpose()
    }

    /// Requests the next bytes that a lookup of this value will read. Returns whether it has requested them all.
    pub fn scout(&self, source: &mut dyn SlowSource, column: usize, position: u32) -> Result<bool, Damage> {
        let has_record = self.columns[column].get().is_some() || self.trailer.directory[column].1.request(source);
        Ok(has_record && self.column(source, column)?.scout(source, position)?)
    }

    pub fn describe(&self, source: &mut dyn Source, column: usize) -> Result<ColumnReport, Damage> {
        self.column(source, column)?.describe(source)
    }
}
