//! An open segment file.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use ao_vector::{Dictionary, Kind};

use crate::block::Needs;
use crate::column::{Column, get_or_load};
use crate::documents::Tree;
use crate::footer::{Listing, Record, Trailer};
use crate::permutation::Permutation;
use crate::{
    BlockSummary, ColumnReport, Damage, Identity, KeyColumn, Role, Section, SlowSource, Sought, Source, Zones,
};

/// The footer of a segment file, as much of it as has been needed so far.
///
/// Stored columns go by their place in the file: first the attributes, and then the hidden columns.
pub struct Segment {
    pub(crate) len: u64,
    trailer: Trailer,
    attributes: usize,
    /// For each attribute, or for none.
    trees: Vec<Option<Tree>>,
    columns: Vec<OnceCell<Box<Column>>>,
    /// The ranks and the positions.
    pub(crate) order: Option<[Permutation; 2]>,
    memory: Rc<Cell<usize>>,
}

impl Segment {
    /// Reads only the directory of columns.
    pub fn open(source: &mut dyn Source, len: u64) -> Result<Self, Damage> {
        let trailer = Trailer::read(source, len)?;
        let columns: Vec<_> = trailer.directory.iter().map(|_| OnceCell::new()).collect();
        let paths: usize = trailer.directory.iter().map(|listing| listing.identity.path.len()).sum();
        let memory = size_of::<Self>() + size_of_val(&*trailer.directory) + size_of_val(&*columns) + paths;
        let attributes = trailer.directory.partition_point(|listing| listing.identity.role == Role::VALUE);
        let trees = Tree::of_file(&trailer.directory[..attributes], &trailer.directory[attributes..])?;
        let memory = memory + trees.iter().flatten().map(Tree::memory).sum::<usize>();
        let segment =
            Self { len, trailer, attributes, trees, columns, order: None, memory: Rc::new(Cell::new(memory)) };
        Ok(Self { order: Permutation::find(&segment)?, ..segment })
    }

    pub fn rows(&self) -> u32 {
        self.trailer.rows
    }

    /// Hidden ones included.
    pub fn columns(&self) -> usize {
        self.columns.len()
    }

    /// How many columns are not hidden. Version 1 hides none.
    pub fn attributes(&self) -> usize {
        self.attributes
    }

    /// The hidden columns, each with its place.
    pub fn hidden(&self) -> impl Iterator<Item = (usize, &Identity)> {
        self.trailer.directory.iter().map(|listing| &listing.identity).enumerate().skip(self.attributes)
    }

    /// The place of a hidden column.
    pub fn find(&self, identity: &Identity) -> Option<usize> {
        self.hidden().find(|(_, stored)| *stored == identity).map(|(column, _)| column)
    }

    pub(crate) fn listing(&self, column: usize) -> &Listing {
        &self.trailer.directory[column]
    }

    /// The paths of an attribute whose documents have been split.
    #[inline]
    pub(crate) fn tree(&self, column: usize) -> Option<&Tree> {
        self.trees.get(column)?.as_ref()
    }

    /// The columns of those paths.
    fn parts(&self, column: usize) -> impl Iterator<Item = usize> {
        self.tree(column).into_iter().flat_map(Tree::columns).filter(move |&part| part != column)
    }

    pub fn kind(&self, column: usize) -> Kind {
        self.trailer.directory[column].kind
    }

    /// Reads the whole of a column's section, if it has one with this tag.
    pub fn section(&self, source: &mut dyn Source, column: usize, tag: Section) -> Result<Option<Vec<u8>>, Damage> {
        self.column(source, column)?.record.section(tag).map(|section| section.read(source, self.len)).transpose()
    }

    /// Grows as parts of the footer are read.
    pub fn memory(&self) -> usize {
        self.memory.get() + self.order.iter().flatten().map(Permutation::memory).sum::<usize>()
    }

    /// Whether its rows lie in the order of their numbers.
    #[inline]
    pub fn is_in_number_order(&self) -> bool {
        self.order.is_none()
    }

    /// Whether it was sorted by this key, or by one that starts with it.
    pub fn is_sorted_by(&self, source: &mut dyn Source, key: &[KeyColumn]) -> Result<bool, Damage> {
        let stored = if self.columns() > 0 { self.section(source, 0, Section::SORT_KEY)? } else { None };
        Ok(stored.is_some_and(|stored| stored.starts_with(&KeyColumn::to_bytes(key))))
    }

    #[inline]
    pub(crate) fn column(&self, source: &mut dyn Source, column: usize) -> Result<&Column, Damage> {
        let loaded = get_or_load(&self.columns[column], || {
            let Listing { kind, record, .. } = self.trailer.directory[column];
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
        let (is_split, column) = (self.tree(column).is_some(), self.column(source, column)?);
        if is_split || column.record.dictionary.is_empty() {
            return Ok(None);
        }
        let needs = column.open_block(source, position)?.header.needs();
        (needs == Needs::Dictionary).then(|| column.dictionary(source).cloned()).transpose()
    }

    /// `None` if the column has no Bloom filters that can tell.
    pub fn zones_with(&self, source: &mut dyn Source, column: usize, sought: &Sought) -> Result<Option<Zones>, Damage> {
        let filters = self.column(source, column)?.record.section(Section::BLOOM_FILTERS);
        let filters = filters.filter(|_| self.kind(column) == sought.kind);
        filters.map(|filters| Zones::find(source, (filters, self.len), self.rows(), sought)).transpose()
    }

    /// Requests the next bytes that a lookup of this value will read. Returns whether it has requested them all.
    pub fn prefetch(&self, source: &mut dyn SlowSource, column: usize, position: u32) -> Result<bool, Damage> {
        self.parts(column)
            .chain([column])
            .try_fold(true, |all, part| Ok(self.prefetch_one(source, part, position)? && all))
    }

    fn prefetch_one(&self, source: &mut dyn SlowSource, column: usize, position: u32) -> Result<bool, Damage> {
        let has_record = self.columns[column].get().is_some() || self.trailer.directory[column].record.request(source);
        Ok(has_record && self.column(source, column)?.prefetch(source, position)?)
    }

    /// With the columns of its paths.
    pub fn describe(&self, source: &mut dyn Source, column: usize) -> Result<ColumnReport, Damage> {
        let mut report = self.column(source, column)?.describe(source)?;
        for part in self.parts(column) {
            report.add_part(self.column(source, part)?.describe(source)?);
        }
        Ok(report)
    }
}
