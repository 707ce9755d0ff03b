//! One column of an open segment file. Each part of its footer is read when it is first needed, and then kept.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use ao_vector::{Data, Dictionary, Kind, Scalar};

use crate::block::{Item, Needs, Tables};
use crate::codec::Codec;
use crate::cursor::{Cursor, Scratch};
use crate::encoding::fsst::Symbols;
use crate::encoding::numbers::UNKNOWN_CODE;
use crate::footer::{Entry, Extent, Record};
use crate::payload::READ_COST_BYTES;
use crate::selection::Selection;
use crate::wire::{Wire, damage, ensure};
use crate::{BlockSummary, ColumnReport, Damage, Source};

/// The entries of this many blocks are read together.
const ENTRIES_PER_READ: usize = 64;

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
    entries: Vec<OnceCell<Vec<u8>>>,
    numbers: OnceCell<Vec<i64>>,
    symbols: Vec<OnceCell<Box<Symbols>>>,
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
            entries: vec![OnceCell::new(); record.index.blocks().div_ceil(ENTRIES_PER_READ)],
            numbers: OnceCell::new(),
            symbols: vec![OnceCell::new(); record.symbols.len()],
            dictionary: OnceCell::new(),
            dictionary_spent: Cell::new(0),
            record,
            memory,
        };
        column.count_memory(size_of::<Self>() + size_of_val(&*column.record.index.0));
        column
    }

    fn count_memory(&self, bytes: usize) {
        self.memory.update(|memory| memory + bytes);
    }

    #[inline]
    fn entry(&self, source: &mut dyn Source, block: usize) -> Result<Entry<'_>, Damage> {
        let (index, first) = (&self.record.index, block - block % ENTRIES_PER_READ);
        let together = index.entries(first..index.blocks().min(first + ENTRIES_PER_READ));
        let bytes = get_or_load(&self.entries[block / ENTRIES_PER_READ], || {
            let start = self.record.entries_start.saturating_add(together.start as u64);
            let bytes = Extent { start, len: together.len() as u32 }.read(source, self.file_len)?;
            self.count_memory(bytes.len());
            Ok(bytes)
        })?;
        let own = index.entries(block..block + 1);
        Entry::parse(&bytes[own.start - together.start..own.end - together.start], self.record.origin)
    }

    pub fn summary(&self, source: &mut dyn Source, block: usize) -> Result<BlockSummary, Damage> {
        BlockSummary::parse(&mut self.entry(source, block)?.summary, self.kind, self.record.index.rows(block))
    }

    #[inline]
    pub fn open_block(&self, source: &mut dyn Source, block: usize) -> Result<Cursor, Damage> {
        let cursor = Cursor::open(&self.entry(source, block)?, self.kind, self.file_len)?;
        ensure(cursor.rows() == self.record.index.rows(block), "a block's rows disagree with the index")?;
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

    fn symbols(&self, source: &mut dyn Source, table: usize) -> Result<&Symbols, Damage> {
        let cell = self.symbols.get(table).ok_or_else(|| damage("a block's symbol table is missing"))?;
        let symbols = get_or_load(cell, || {
            let symbols = Symbols::parse(Wire(&self.record.symbols[table].read(source, self.file_len)?))?;
            self.count_memory(size_of::<Symbols>());
            Ok(Box::new(symbols))
        });
        symbols.map(|symbols| &**symbols)
    }

    fn open_dictionary(&self) -> Result<Cursor, Damage> {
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

    /// Reads one entry of the dictionary, unless it is time to load them all.
    fn read_alone(&self, source: &mut dyn Source, code: u32, into: &mut Vec<u8>) -> Result<bool, Damage> {
        let mut cursor = self.open_dictionary()?;
        self.dictionary_spent.update(|spent| spent + 2 * READ_COST_BYTES);
        if cursor.header.codec != Codec::None || self.dictionary_spent.get() >= cursor.stored_bytes() {
            return Ok(false);
        }
        ensure(cursor.rows().contains(&code), UNKNOWN_CODE)?;
        let tables = self.tables(source, cursor.header.needs())?;
        match cursor.get(source, tables, code, &mut Scratch::default())? {
            Item::Value(Scalar::Bytes(entry)) => entry.clone_into(into),
            _ => return Err(damage(BAD_DICTIONARY)),
        }
        Ok(true)
    }

    pub fn describe(&self, source: &mut dyn Source) -> Result<ColumnReport, Damage> {
        let record = &self.record;
        let table_bytes = record.symbols.iter().chain([&record.numbers]).map(|table| u64::from(table.len));
        let mut report = ColumnReport {
            encodings: Vec::new(),
            codec: Codec::None.name(),
            blocks: record.index.blocks() as u32,
            dictionary_entries: record.numbers.len / 8,
            raw_bytes: record.summary.raw_bytes,
            stored_bytes: table_bytes.sum(),
        };
        if !record.dictionary.is_empty() {
            let dictionary = self.open_dictionary()?;
            report.dictionary_entries = dictionary.header.rows as u32;
            report.stored_bytes += dictionary.stored_bytes() as u64;
        }
        for block in 0..record.index.blocks() {
            let cursor = self.open_block(source, block)?;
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
