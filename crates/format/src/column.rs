//! One column of an open segment file. Each part of its footer is read when it is first needed, and then kept.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::rc::Rc;

use ao_vector::{Data, Dictionary, Kind, Scalar};

use crate::block::{Item, Needs, Tables};
use crate::codec::Codec;
use crate::cursor::{Cursor, Prefetched, Scratch};
use crate::encoding::fsst::SymbolTable;
use crate::encoding::numbers::UNKNOWN_CODE;
use crate::footer::Record;
use crate::payload::READ_COST_BYTES;
use crate::selection::Selection;
use crate::shelf::{Entry, Shelf};
use crate::wire::{damage, ensure};
use crate::{BlockSummary, ColumnReport, Damage, Section, SlowSource, Source};

/// What it costs to read one entry of a dictionary: its offsets, and then its bytes.
const ENTRY_COST_BYTES: usize = 2 * READ_COST_BYTES;

const BAD_DICTIONARY: &str = "a dictionary is malformed";

#[inline]
pub fn get_or_load<T>(cell: &OnceCell<T>, load: impl FnOnce() -> Result<T, Damage>) -> Result<&T, Damage> {
    match cell.get() {
        Some(value) => Ok(value),
        None => load().map(|value| cell.get_or_init(|| value)),
    }
}

pub struct Column {
    kind: Kind,
    file_len: u64,
    pub record: Record,
    shelves: Vec<OnceCell<Shelf>>,
    numbers: OnceCell<Vec<i64>>,
    symbols: Vec<OnceCell<SymbolTable>>,
    dictionary: OnceCell<Rc<Dictionary>>,
    /// What the reads of single entries of the dictionary have cost so far, in bytes.
    dictionary_spent: Cell<usize>,
    /// Of the whole segment file.
    memory: Rc<Cell<usize>>,
}

impl Column {
    pub fn new(record: Record, kind: Kind, file_len: u64, memory: Rc<Cell<usize>>) -> Self {
        let column = Self {
            kind,
            file_len,
            shelves: vec![OnceCell::new(); record.shelves.len()],
            numbers: OnceCell::new(),
            symbols: record.symbols.iter().map(|_| OnceCell::new()).collect(),
            dictionary: OnceCell::new(),
            dictionary_spent: Cell::new(0),
            record,
            memory,
        };
        column.count_memory(size_of::<Self>() + size_of_val(&*column.shelves) + size_of_val(&*column.record.shelves));
        column
    }

    fn count_memory(&self, bytes: usize) {
        self.memory.update(|memory| memory + bytes);
    }

    /// The rows and the entry of the block that holds `position`.
    #[inline]
    fn entry(&self, source: &mut dyn Source, position: u32) -> Result<(Range<u32>, Entry<'_>), Damage> {
        let (number, shelf_rows) = self.record.shelf_ends.find(position)?;
        let shelf = get_or_load(&self.shelves[number], || {
            let bytes = self.record.shelves[number].read(source, self.file_len)?;
            self.count_memory(bytes.len());
            Ok(Shelf(bytes))
        })?;
        let (_, rows, entry) = shelf.find(shelf_rows, position)?;
        Ok((rows, Entry::parse(entry, self.record.origin)?))
    }

    /// Of the block that holds `position`.
    pub fn summary(&self, source: &mut dyn Source, position: u32) -> Result<BlockSummary, Damage> {
        let (rows, mut entry) = self.entry(source, position)?;
        BlockSummary::parse(&mut entry.summary, self.kind, rows)
    }

    /// The block that holds `position`.
    #[inline]
    pub fn open_block(&self, source: &mut dyn Source, position: u32) -> Result<Cursor, Damage> {
        let (rows, entry) = self.entry(source, position)?;
        let cursor = Cursor::open(&entry, self.kind, self.file_len)?;
        ensure(cursor.rows() == rows, "a block's rows disagree with its shelf")?;
        Ok(cursor)
    }

    /// What it takes to read one value of a block.
    #[inline]
    pub fn tables(&self, source: &mut dyn Source, needs: Needs) -> Result<Tables<'_>, Damage> {
        Ok(match needs {
            Needs::Nothing | Needs::Dictionary => Tables::default(),
            Needs::Numbers => Tables { numbers: self.numbers(source)?, ..Tables::default() },
            Needs::Symbols(table) => Tables { symbols: Some(self.symbols(source, table)?), ..Tables::default() },
        })
    }

    fn numbers(&self, source: &mut dyn Source) -> Result<&Vec<i64>, Damage> {
        get_or_load(&self.numbers, || {
            let bytes = self.record.numbers.read(source, self.file_len)?;
            self.count_memory(bytes.len());
            Ok(bytes.as_chunks().0.iter().copied().map(i64::from_le_bytes).collect())
        })
    }

    fn symbols(&self, source: &mut dyn Source, table: usize) -> Result<&SymbolTable, Damage> {
        let cell = self.symbols.get(table).ok_or_else(|| damage("a block's symbol table is missing"))?;
        get_or_load(cell, || {
            let symbols = SymbolTable::parse(&self.record.symbols[table].read(source, self.file_len)?)?;
            self.count_memory(symbols.memory());
            Ok(symbols)
        })
    }

    pub fn open_dictionary(&self) -> Result<Cursor, Damage> {
        Cursor::open(&Entry::parse(&self.record.dictionary, 0)?, Kind::Bytes, self.file_len)
    }

    pub fn dictionary(&self, source: &mut dyn Source) -> Result<&Rc<Dictionary>, Damage> {
        get_or_load(&self.dictionary, || {
            let mut cursor = self.open_dictionary()?;
            let (tables, all) = (self.tables(source, cursor.header.needs())?, Selection::all(0..cursor.header.rows));
            let mut entries = cursor.read(source, tables, &all, &mut Scratch::default())?;
            let (Data::Bytes(bytes), None) = (&mut entries.data, &entries.nulls) else {
                return Err(damage(BAD_DICTIONARY));
            };
            Rc::make_mut(&mut bytes.buffer).shrink_to_fit();
            self.count_memory(bytes.buffer.len() + size_of_val(&**bytes.spans));
            Ok(Dictionary::new(entries))
        })
    }

    /// One entry of the dictionary, which is loaded once reading entries one by one has cost about as much.
    #[inline]
    pub fn look_up<'a>(
        &'a self,
        source: &mut dyn Source,
        code: u32,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Scalar<'a>, Damage> {
        if self.dictionary.get().is_none() && self.read_alone(source, code, buffer)? {
            return Ok(Scalar::Bytes(buffer));
        }
        let entries = &self.dictionary(source)?.values;
        ensure((code as usize) < entries.len, UNKNOWN_CODE)?;
        Ok(entries.get(code as usize))
    }

    fn has_repaid_loading(&self, dictionary: &Cursor) -> bool {
        dictionary.header.codec != Codec::None
            || self.dictionary_spent.get() + ENTRY_COST_BYTES >= dictionary.stored_bytes()
    }

    /// Reads one entry of the dictionary, unless it is time to load them all.
    fn read_alone(&self, source: &mut dyn Source, code: u32, into: &mut Vec<u8>) -> Result<bool, Damage> {
        let mut cursor = self.open_dictionary()?;
        if self.has_repaid_loading(&cursor) {
            return Ok(false);
        }
        self.dictionary_spent.update(|spent| spent + ENTRY_COST_BYTES);
        ensure(cursor.rows().contains(&code), UNKNOWN_CODE)?;
        let tables = self.tables(source, cursor.header.needs())?;
        match cursor.get(source, tables, code, &mut Scratch::default())? {
            Item::Value(Scalar::Bytes(entry)) => entry.clone_into(into),
            _ => return Err(damage(BAD_DICTIONARY)),
        }
        Ok(true)
    }

    /// Requests the next bytes that a lookup will read. Returns whether it has requested them all.
    pub fn prefetch(&self, source: &mut dyn SlowSource, position: u32) -> Result<bool, Damage> {
        let (shelf, _) = self.record.shelf_ends.find(position)?;
        if self.shelves[shelf].get().is_none() && !self.record.shelves[shelf].request(source) {
            return Ok(false);
        }
        let cursor = self.open_block(source, position)?;
        self.request_tables(source, cursor.header.needs());
        let mut dictionary = None;
        if cursor.header.needs() == Needs::Dictionary && self.dictionary.get().is_none() {
            let opened = dictionary.insert(self.open_dictionary()?);
            self.request_tables(source, opened.header.needs());
            if let Some(whole) = dictionary.take_if(|opened| self.has_repaid_loading(opened)) {
                whole.request_whole(source);
            }
        }
        let prefetched = match (cursor.prefetch(source, position), dictionary) {
            (Prefetched::Code(code), Some(entries)) if entries.rows().contains(&code) => entries.prefetch(source, code),
            (prefetched, _) => prefetched,
        };
        Ok(!matches!(prefetched, Prefetched::Stalled))
    }

    fn request_tables(&self, source: &mut dyn SlowSource, needs: Needs) {
        let unread = match needs {
            Needs::Numbers if self.numbers.get().is_none() => self.record.numbers,
            Needs::Symbols(table) if self.symbols.get(table).is_some_and(|cell| cell.get().is_none()) => {
                self.record.symbols[table]
            }
            _ => return,
        };
        unread.request(source);
    }

    pub fn describe(&self, source: &mut dyn Source) -> Result<ColumnReport, Damage> {
        let record = &self.record;
        let sections = record.sections.iter().map(|(_, section)| section);
        let table_bytes =
            record.symbols.iter().chain([&record.numbers]).chain(sections).map(|table| u64::from(table.len));
        let mut report = ColumnReport {
            encodings: Vec::new(),
            codec: Codec::None.name(),
            blocks: 0,
            dictionary_entries: record.numbers.len / 8,
            raw_bytes: record.summary.raw_bytes,
            stored_bytes: table_bytes.sum(),
        };
        report.encodings.extend(record.section(Section::BLOOM_FILTERS).map(|_| "bloom"));
        if !record.dictionary.is_empty() {
            let dictionary = self.open_dictionary()?;
            report.dictionary_entries = dictionary.header.rows as u32;
            report.stored_bytes += dictionary.stored_bytes() as u64;
        }
        let mut position = 0;
        while position < record.summary.rows.end {
            let cursor = self.open_block(source, position)?;
            position = cursor.rows().end;
            report.blocks += 1;
            cursor.header.name_encodings(&mut report.encodings);
            report.encodings.sort_unstable();
            report.encodings.dedup();
            report.stored_bytes += cursor.stored_bytes() as u64;
            if cursor.header.codec != Codec::None {
                report.codec = cursor.header.codec.name();
            }
        }
        Ok(report)
    }
}
