//! Strings laid end to end, plain or as FSST codes, after their offsets. Even offsets take no space.

use std::ops::Range;
use std::rc::Rc;

use ao_vector::{Bytes, Span, kernel};

use super::bitmap::Bitmap;
use super::fsst::{CODE_BITS, Compressed, LargeSymbols, MAX_TABLES, Search, SymbolTable, Symbols};
use super::ints::Ints;
use super::layout::{Layout, Output};
use super::packed::{Frame, Packed};
use super::plan::IntsPlan;
use super::texts::Texts;
use crate::Damage;
use crate::block::MAX_SHARED_BLOCK_BYTES;
use crate::payload::{PADDING, Payload, READ_COST_BYTES};
use crate::selection::Selection;
use crate::wire::{Put, damage, ensure};

/// PostgreSQL's limit on one value, and room for the others in its block.
const MAX_BYTES: usize = (1 << 30) + (16 << 20);

const BAD_OFFSETS: &str = "the offsets of strings are out of order";

const WRONG_TABLE: &str = "a block's symbol table is of the wrong kind";

/// Codes of padding, which fill one vector.
const SPARE_CODES: usize = 8;

pub fn write_plain(texts: Texts, out: &mut Output) {
    write_offsets(0, texts.offsets(), out);
    write_bytes(texts.into_bytes(), out);
}

pub fn write_compressed(compressed: Compressed, out: &mut Output) {
    match compressed {
        Compressed::Small(small, table) => {
            write_offsets(1 + table, &small.offsets, out);
            write_bytes(small.codes, out);
        }
        Compressed::Large(large, table) => {
            write_offsets(1 + MAX_TABLES + table, &large.offsets, out);
            Frame { base: 0, factor: 1, width: CODE_BITS }.write(&large.codes, out);
        }
    }
}

fn write_offsets(form: usize, offsets: &[u32], out: &mut Output) {
    out.header.put_count(form);
    let offsets: Vec<i64> = offsets.iter().map(|&offset| offset.into()).collect();
    IntsPlan::new(&offsets).write(out);
    out.header.put(offsets[offsets.len() - 1] as u64);
}

/// The strings stay in their own buffer, since one of them may be huge.
fn write_bytes(bytes: Vec<u8>, out: &mut Output) {
    let before = std::mem::replace(&mut out.payload, bytes);
    out.payload.splice(..0, before);
}

/// What the offsets count.
#[derive(Clone, Copy, Debug)]
enum Units {
    /// Plain, or the codes of a small table.
    Bytes { start: usize },
    /// Of a large table.
    Codes(Packed),
}

#[derive(Clone, Copy, Debug)]
pub struct Strings {
    /// The number of the column's symbol table.
    pub symbols: Option<usize>,
    offsets: Ints,
    units: Units,
    size: usize,
}

fn small(table: Option<&SymbolTable>) -> Result<Option<&Symbols>, Damage> {
    match table {
        Some(SymbolTable::Small(symbols)) => Ok(Some(symbols)),
        Some(SymbolTable::Large(_)) => Err(damage(WRONG_TABLE)),
        None => Ok(None),
    }
}

fn large(table: Option<&SymbolTable>) -> Result<&LargeSymbols, Damage> {
    if let Some(SymbolTable::Large(symbols)) = table { Ok(symbols) } else { Err(damage(WRONG_TABLE)) }
}

/// From the first of `offsets` to the last, which count from `origin`.
fn between(origin: usize, offsets: &[u32]) -> Range<usize> {
    origin + offsets[0] as usize..origin + offsets[offsets.len() - 1] as usize
}

impl Strings {
    pub fn parse(layout: &mut Layout<'_>, count: usize) -> Result<Self, Damage> {
        let table = layout.header.count(2 * MAX_TABLES)?.checked_sub(1);
        let offsets = Ints::parse(layout, count + 1)?;
        let is_large = table >= Some(MAX_TABLES);
        let size = layout.header.count(if is_large { MAX_SHARED_BLOCK_BYTES } else { MAX_BYTES })?;
        let units = match is_large {
            true => Units::Codes(Packed::parse(layout, size)?),
            false => Units::Bytes { start: layout.place(size) as usize },
        };
        Ok(Self { symbols: table.map(|table| table % MAX_TABLES), offsets, units, size })
    }

    pub fn name_encodings(&self, names: &mut Vec<&'static str>) {
        names.push(match (self.units, self.symbols) {
            (Units::Codes(_), _) => "fsst12",
            (_, Some(_)) => "fsst",
            (_, None) => "plain",
        });
    }

    /// Where all the strings are in the payload.
    pub fn bytes(&self) -> Range<usize> {
        match self.units {
            Units::Bytes { start } => start..start + self.size,
            Units::Codes(codes) => codes.bytes(&(0..self.size)),
        }
    }

    /// Where the strings of `rows` start and end.
    fn offsets(&self, payload: &mut Payload, rows: &Range<usize>) -> Result<Vec<u32>, Damage> {
        let offsets = self.offsets.decode(payload, rows.start..rows.end + 1)?;
        ensure(ascend(&offsets) && offsets[rows.len()] as usize <= self.size, BAD_OFFSETS)?;
        Ok(offsets)
    }

    /// `buffer` holds the string if it has to be decompressed.
    pub fn get<'a>(
        &self,
        mut payload: Payload<'a, '_>,
        table: Option<&SymbolTable>,
        row: usize,
        buffer: &'a mut Vec<u8>,
    ) -> Result<&'a [u8], Damage> {
        let bounds @ [from, to] = self.offsets.get_pair(&mut payload, row)?.map(|offset| offset as u32);
        ensure(from <= to && to as usize <= self.size, BAD_OFFSETS)?;
        match self.units {
            _ if from == to => return Ok(&[]),
            Units::Bytes { start } => {
                let stored = payload.into_bytes(between(start, &bounds));
                let Some(symbols) = small(table)? else { return Ok(stored) };
                symbols.decompress_one(stored, buffer);
            }
            Units::Codes(codes) => {
                // Read first, since prefetching comes here without the table.
                let codes = codes.values(&mut payload, between(0, &bounds));
                large(table)?.decompress_one(codes.map(|code| code as usize), buffer);
            }
        }
        Ok(buffer)
    }

    pub fn read(
        &self,
        payload: &mut Payload,
        table: Option<&SymbolTable>,
        rows: &Selection<'_>,
    ) -> Result<Bytes, Damage> {
        let offsets = self.offsets(payload, &rows.span)?;
        match self.units {
            Units::Bytes { start } => read_bytes(payload, start, small(table)?, offsets, rows),
            Units::Codes(codes) => read_codes(payload, codes, large(table)?, offsets, rows),
        }
    }

    /// Flags the strings that have the needle of `search`, which was made for `table`, and some others.
    pub fn flag(
        &self,
        payload: &mut Payload,
        table: Option<&SymbolTable>,
        rows: Range<usize>,
        search: &Search,
    ) -> Result<Bitmap, Damage> {
        let offsets = self.offsets(payload, &rows)?;
        match self.units {
            Units::Bytes { start } => {
                small(table).map(|_| search.flag(payload.padded(between(start, &offsets)), &offsets))
            }
            Units::Codes(codes) => large(table).map(|_| search.flag(&padded_codes(payload, codes, &offsets), &offsets)),
        }
    }
}

fn read_bytes(
    payload: &mut Payload,
    start: usize,
    symbols: Option<&Symbols>,
    offsets: Vec<u32>,
    rows: &Selection<'_>,
) -> Result<Bytes, Damage> {
    let all = between(start, &offsets);
    let (stored, offsets) = match (rows.offsets(), symbols) {
        (None, Some(symbols)) => return Ok(symbols.decompress(&payload.padded(all.clone())[..all.len()], &offsets)),
        (None, None) => {
            let mut stored = Vec::with_capacity(all.len());
            payload.append(all, &mut stored);
            (stored, offsets)
        }
        (Some(picked), _) if !payload.is_loaded() && picked.len() * READ_COST_BYTES < all.len() => {
            collect(&offsets, picked, |bounds, into| payload.append(between(start, bounds), into))
        }
        (Some(picked), _) => gather::<_, 32>(payload.padded(all), &offsets, picked),
    };
    Ok(match symbols {
        Some(symbols) => symbols.decompress(&stored, &offsets),
        None => Bytes { spans: Rc::new(spans(&offsets)), buffer: Rc::new(stored) },
    })
}

fn read_codes(
    payload: &mut Payload,
    codes: Packed,
    symbols: &LargeSymbols,
    offsets: Vec<u32>,
    rows: &Selection<'_>,
) -> Result<Bytes, Damage> {
    let all = between(0, &offsets);
    // What it costs to unpack one string on its own, in codes that are unpacked in bulk.
    let string_cost = if payload.is_loaded() { 16 * all.len() / rows.span.len() + 128 } else { READ_COST_BYTES };
    let (codes, offsets) = match rows.offsets() {
        None => (codes.decode(payload, all), offsets),
        Some(picked) if picked.len() * string_cost < all.len() => collect(&offsets, picked, |bounds, into| {
            into.extend(codes.values(payload, between(0, bounds)).map(|code| code as u32));
        }),
        Some(picked) => gather::<_, SPARE_CODES>(&padded_codes(payload, codes, &offsets), &offsets, picked),
    };
    Ok(symbols.decompress(codes, &offsets))
}

fn padded_codes(payload: &mut Payload, codes: Packed, offsets: &[u32]) -> Vec<u32> {
    let mut codes = codes.decode(payload, between(0, offsets));
    codes.extend([0; SPARE_CODES]);
    codes
}

/// The offsets of the `picked` strings, were they end to end.
fn offsets_of(offsets: &[u32], picked: impl Iterator<Item = usize>) -> Vec<u32> {
    let mut size = 0;
    let ends = picked.map(|row| {
        size += offsets[row + 1] - offsets[row];
        size
    });
    std::iter::once(0).chain(ends).collect()
}

/// The `picked` strings end to end, and their offsets there. `append` fetches each from between its two offsets.
fn collect<T>(
    offsets: &[u32],
    picked: impl Iterator<Item = usize> + Clone,
    mut append: impl FnMut(&[u32], &mut Vec<T>),
) -> (Vec<T>, Vec<u32>) {
    let new_offsets = offsets_of(offsets, picked.clone());
    let mut collected = Vec::with_capacity(between(0, &new_offsets).end + PADDING);
    picked.for_each(|row| append(&offsets[row..row + 2], &mut collected));
    (collected, new_offsets)
}

/// The same from `stored`, which starts at the first offset and has `SPARE` units of padding.
fn gather<T: Copy + Default, const SPARE: usize>(
    stored: &[T],
    offsets: &[u32],
    picked: impl Iterator<Item = usize> + Clone,
) -> (Vec<T>, Vec<u32>) {
    let new_offsets = offsets_of(offsets, picked.clone());
    let size = between(0, &new_offsets).end;
    let mut gathered = vec![T::default(); size + PADDING];
    for (row, &to) in picked.zip(&new_offsets) {
        let (from, len) = ((offsets[row] - offsets[0]) as usize, (offsets[row + 1] - offsets[row]) as usize);
        // A copy of a fixed size is one instruction, and the next string overwrites its excess.
        gathered[to as usize..][..SPARE].copy_from_slice(&stored[from..][..SPARE]);
        if len > SPARE {
            gathered[to as usize..][..len].copy_from_slice(&stored[from..][..len]);
        }
    }
    gathered.truncate(size);
    (gathered, new_offsets)
}

kernel! {
    fn ascend(offsets: &[u32]) -> bool {
        offsets.iter().zip(&offsets[1..]).fold(true, |ascend, (offset, next)| ascend & (offset <= next))
    }

    /// The spans between `offsets`, counted from the first.
    fn spans(offsets: &[u32]) -> Vec<Span> {
        let origin = offsets[0];
        offsets.iter().zip(&offsets[1..]).map(|(start, end)| Span { start: start - origin, len: end - start }).collect()
    }
}
