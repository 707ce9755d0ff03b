//! Reads the values of a segment file.

use std::ops::Range;
use std::rc::Rc;

use ao_vector::{Data, Scalar, Vector, VectorBuilder};

use crate::block::{Item, MAX_SHARED_BLOCK_BYTES, Needs};
use crate::column::Column;
use crate::cursor::{Cursor, Scratch};
use crate::encoding::fsst::{Search, SymbolTable};
use crate::selection::Selection;
use crate::wire::ensure;
use crate::{Damage, Probe, Segment, Source};

/// The current block of each column.
struct Cursors {
    by_column: Vec<Option<Box<Cursor>>>,
    opened: u64,
}

impl Cursors {
    #[inline]
    fn seek<'a>(
        &mut self,
        source: &mut dyn Source,
        segment: &'a Segment,
        number: usize,
        position: u32,
    ) -> Result<(&'a Column, &mut Cursor), Damage> {
        let (column, slot) = (segment.column(source, number)?, &mut self.by_column[number]);
        slot.take_if(|cursor| !cursor.rows().contains(&position));
        let cursor = match slot {
            Some(cursor) => cursor,
            None => {
                self.opened += 1;
                slot.insert(Box::new(column.open_block(source, position)?))
            }
        };
        Ok((column, cursor))
    }
}

/// The latest searches, each with its column, the number of its table and its needle. A scan repeats them for each batch.
#[derive(Default)]
struct Searches(Vec<((usize, Needs), Vec<u8>, Search)>);

impl Searches {
    const REMEMBERED: usize = 16;

    fn get(&mut self, place: (usize, Needs), table: &SymbolTable, needle: &[u8]) -> &Search {
        let known = self.0.iter().position(|search| search.0 == place && search.1 == needle);
        let index = known.unwrap_or_else(|| {
            self.0.truncate(Self::REMEMBERED - 1);
            self.0.insert(0, (place, needle.to_vec(), Search::new(table, needle)));
            0
        });
        &self.0[index].2
    }
}

/// Positions each column on its own, and keeps its current block.
pub struct SegmentReader {
    segment: Rc<Segment>,
    cursors: Cursors,
    scratch: Scratch,
    searches: Searches,
    dictionary_entry: Vec<u8>,
    document: Vec<u8>,
    /// Of all ranks, once finding them one by one has cost about as much.
    positions: Vec<u32>,
    lookups: u32,
}

impl SegmentReader {
    /// What finding one rank's position costs, in those that are decoded in bulk.
    pub const POSITION_COST: u32 = 256;

    pub fn new(segment: Rc<Segment>) -> Self {
        let cursors = Cursors { by_column: (0..segment.columns()).map(|_| None).collect(), opened: 0 };
        Self {
            segment,
            cursors,
            scratch: Scratch::default(),
            searches: Searches::default(),
            dictionary_entry: Vec::new(),
            document: Vec::new(),
            positions: Vec::new(),
            lookups: 0,
        }
    }

    pub fn segment(&self) -> &Rc<Segment> {
        &self.segment
    }

    /// The values of `rows`, which may cross blocks; or only of `picked`, ascending offsets from their start.
    pub fn read(
        &mut self,
        source: &mut dyn Source,
        column: usize,
        rows: Range<u32>,
        picked: Option<&[u32]>,
    ) -> Result<Vector, Damage> {
        match self.segment.tree(column) {
            Some(_) => self.read_paths(source, column, &[Vec::new()], rows, picked),
            None => self.read_stored(source, column, rows, picked),
        }
    }

    /// The same, but of documents it gives only what is left in their own column.
    pub(crate) fn read_stored(
        &mut self,
        source: &mut dyn Source,
        column: usize,
        rows: Range<u32>,
        mut picked: Option<&[u32]>,
    ) -> Result<Vector, Damage> {
        let mut parts = Vec::new();
        let mut rest = rows.clone();
        while let Some(position) = picked.map_or(rest.clone().next(), |picked| Some(rows.start + picked.first()?)) {
            let (stored, cursor) = self.cursors.seek(source, &self.segment, column, position)?;
            let block = cursor.rows();
            let first = (position - block.start) as usize;
            rest.start = block.end.min(rows.end);
            let selection = match &mut picked {
                Some(picked) => {
                    let here;
                    (here, *picked) =
                        picked.split_at(picked.partition_point(|&offset| rows.start + offset < block.end));
                    Selection::picked(first, here)
                }
                None => Selection::all(first..(rest.start - block.start) as usize),
            };
            let mut tables = stored.tables(source, cursor.header.needs())?;
            if cursor.header.needs() == Needs::Dictionary {
                tables.dictionary = Some(stored.dictionary(source)?);
            }
            let part = cursor.read(source, tables, &selection, &mut self.scratch)?;
            if parts.is_empty() && picked.map_or(rest.is_empty(), <[u32]>::is_empty) {
                return Ok(part);
            }
            parts.push(joinable(part)?);
        }
        Ok(if parts.is_empty() {
            VectorBuilder::new(self.segment.kind(column)).finish()
        } else {
            Vector::concat(&parts)
        })
    }

    /// Which of `rows` pass `probe`. Declines where that would take decoding them.
    pub fn test(
        &mut self,
        source: &mut dyn Source,
        column: usize,
        mut rows: Range<u32>,
        probe: &Probe,
    ) -> Result<Option<Vec<bool>>, Damage> {
        let mut passes = Vec::new();
        while !rows.is_empty() {
            let (stored, cursor) = self.cursors.seek(source, &self.segment, column, rows.start)?;
            let is_split = matches!(probe, Probe::MayContain(_)) && self.segment.tree(column).is_some();
            if is_split || !cursor.header.answers(probe) {
                return Ok(None);
            }
            let (block, mut tables) = (cursor.rows(), stored.tables(source, cursor.header.needs())?);
            if let (Probe::MayContain(needle), Some(table)) = (probe, tables.symbols) {
                tables.search = Some(self.searches.get((column, cursor.header.needs()), table, needle));
            }
            let here = (rows.start - block.start) as usize..(block.end.min(rows.end) - block.start) as usize;
            let Some(flags) = cursor.test(source, tables, here, probe, &mut self.scratch)? else { return Ok(None) };
            if passes.is_empty() {
                passes = flags.to_bools();
            } else {
                passes.extend(flags.to_bools());
            }
            rows.start = block.end;
        }
        Ok(Some(passes))
    }

    /// One value, from as few bytes as possible. A block that is asked for often is kept whole.
    pub fn value<'a>(
        &'a mut self,
        source: &mut dyn Source,
        column: usize,
        position: u32,
    ) -> Result<Scalar<'a>, Damage> {
        if self.segment.tree(column).is_none() {
            return self.stored_value(source, column, position);
        }
        let mut document = std::mem::take(&mut self.document);
        let is_present = self.look_up_document(source, column, position, &mut document)?;
        self.document = document;
        Ok(if is_present { Scalar::Bytes(&self.document) } else { Scalar::Null })
    }

    #[inline]
    pub(crate) fn stored_value<'a>(
        &'a mut self,
        source: &mut dyn Source,
        column: usize,
        position: u32,
    ) -> Result<Scalar<'a>, Damage> {
        let (stored, cursor) = self.cursors.seek(source, &self.segment, column, position)?;
        let tables = stored.tables(source, cursor.header.needs())?;
        match cursor.get(source, tables, position, &mut self.scratch)? {
            Item::Value(value) => Ok(value),
            Item::Code(code) => stored.look_up(source, code, &mut self.dictionary_entry),
        }
    }

    /// For each position, how many of the file's rows have a lower number.
    pub fn ranks(&mut self, source: &mut dyn Source, positions: Range<u32>) -> Result<Vec<u32>, Damage> {
        match &self.segment.clone().order {
            Some([ranks, _]) => self.uncounted(|reader| ranks.read(reader, source, positions)),
            None => Ok(positions.collect()),
        }
    }

    /// The inverse of [`Self::ranks`].
    #[inline]
    pub fn position(&mut self, source: &mut dyn Source, rank: u32) -> Result<u32, Damage> {
        let segment = self.segment.clone();
        let Some([_, positions]) = &segment.order else { return Ok(rank) };
        if self.positions.is_empty() {
            self.lookups += 1;
            if self.lookups <= segment.rows() / Self::POSITION_COST {
                return Ok(self.uncounted(|reader| positions.read(reader, source, rank..rank + 1))?[0]);
            }
            self.positions = self.uncounted(|reader| positions.read(reader, source, 0..segment.rows()))?;
        }
        Ok(self.positions[rank as usize])
    }

    /// The blocks of a permutation are no column's that the user knows of.
    fn uncounted<R>(&mut self, read: impl FnOnce(&mut Self) -> R) -> R {
        let (opened, result) = (self.cursors.opened, read(self));
        self.cursors.opened = opened;
        result
    }

    /// The times that a column has moved to a block.
    pub fn blocks_read(&self) -> u64 {
        self.cursors.opened
    }
}

/// Readies one block's vector to be joined with others, which may copy each row's value.
fn joinable(part: Vector) -> Result<Vector, Damage> {
    match &part.data {
        Data::Constant(_) => return Ok(part.flatten()),
        Data::Dictionary { codes, dictionary } if let Data::Bytes(entries) = &dictionary.values.data => {
            let rows = codes.iter().enumerate().filter(|(row, _)| part.nulls.as_ref().is_none_or(|nulls| !nulls[*row]));
            let size: usize = rows.map(|(_, &code)| entries.spans[code as usize].len as usize).sum();
            ensure(size <= MAX_SHARED_BLOCK_BYTES, "a block's values are larger than any block")?;
        }
        _ => {}
    }
    Ok(part)
}
