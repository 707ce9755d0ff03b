//! Strings laid end to end, plain or as FSST codes, after their offsets. Even offsets take no space.

use std::ops::Range;
use std::rc::Rc;

use ao_vector::{Bytes, Span, kernel};

use super::bitmap::Bitmap;
use super::fsst::{Symbols, may_contain};
use super::ints::Ints;
use super::layout::{Layout, Output};
use super::plan::IntsPlan;
use super::texts::Texts;
use crate::Damage;
use crate::payload::{PADDING, Payload, READ_COST_BYTES, pad};
use crate::selection::Selection;
use crate::wire::{Put, ensure};

/// PostgreSQL's limit on one value, and room for the others in its block.
const MAX_BYTES: usize = (1 << 30) + (16 << 20);

const BAD_OFFSETS: &str = "the offsets of strings are out of order";

/// `symbols` is the number of the column's table that `texts` were compressed with.
pub fn write(texts: Texts, symbols: Option<usize>, out: &mut Output) {
    out.header.put_count(symbols.map_or(0, |table| table + 1));
    let offsets: Vec<i64> = texts.offsets().iter().map(|&offset| offset.into()).collect();
    IntsPlan::new(&offsets).write(out);
    out.header.put_count(texts.size());
    // The strings stay in their own buffer, since one of them may be huge.
    let before = std::mem::replace(&mut out.payload, texts.into_bytes());
    out.payload.splice(..0, before);
}

#[derive(Clone, Copy, Debug)]
pub struct Strings {
    /// The number of the column's symbol table.
    pub symbols: Option<usize>,
    offsets: Ints,
    start: usize,
    size: usize,
}

impl Strings {
    pub fn parse(layout: &mut Layout<'_>, count: usize) -> Result<Self, Damage> {
        let symbols = layout.header.count(usize::MAX)?.checked_sub(1);
        let (offsets, size) = (Ints::parse(layout, count + 1)?, layout.header.count(MAX_BYTES)?);
        Ok(Self { symbols, offsets, start: layout.place(size) as usize, size })
    }

    pub fn name_encodings(&self, names: &mut Vec<&'static str>) {
        names.push(if self.symbols.is_some() { "fsst" } else { "plain" });
    }

    /// Where all the strings are in the payload.
    pub fn bytes(&self) -> Range<usize> {
        self.start..self.start + self.size
    }

    /// Where the strings of `rows` start and end.
    fn offsets(&self, payload: &mut Payload, rows: &Range<usize>) -> Result<Vec<u32>, Damage> {
        let offsets = self.offsets.decode(payload, rows.start..rows.end + 1)?;
        ensure(ascend(&offsets) && offsets[rows.len()] as usize <= self.size, BAD_OFFSETS)?;
        Ok(offsets)
    }

    fn byte_range(&self, start: u32, end: u32) -> Range<usize> {
        self.start + start as usize..self.start + end as usize
    }

    /// `buffer` holds the string if it has to be decompressed.
    pub fn get<'a>(
        &self,
        mut payload: Payload<'a, '_>,
        symbols: Option<&Symbols>,
        row: usize,
        buffer: &'a mut Vec<u8>,
    ) -> Result<&'a [u8], Damage> {
        let [start, end] = self.offsets.get_pair(&mut payload, row)?.map(|offset| offset as u32);
        ensure(start <= end && end as usize <= self.size, BAD_OFFSETS)?;
        let stored = if start == end { &[] } else { payload.into_bytes(self.byte_range(start, end)) };
        let Some(symbols) = symbols else { return Ok(stored) };
        symbols.decompress_one(stored, buffer);
        Ok(buffer)
    }

    pub fn read(
        &self,
        payload: &mut Payload,
        symbols: Option<&Symbols>,
        rows: &Selection<'_>,
    ) -> Result<Bytes, Damage> {
        let offsets = self.offsets(payload, &rows.span)?;
        let byte_range = self.byte_range(offsets[0], offsets[rows.span.len()]);
        let (stored, offsets) = match (rows.offsets(), symbols) {
            (None, Some(symbols)) => {
                return Ok(symbols.decompress(&payload.padded(byte_range.clone())[..byte_range.len()], &offsets));
            }
            (None, None) => {
                let mut stored = Vec::with_capacity(byte_range.len());
                payload.append(byte_range, &mut stored);
                (stored, offsets)
            }
            (Some(picked), _) => self.gather(payload, &offsets, picked),
        };
        Ok(match symbols {
            Some(symbols) => symbols.decompress(&stored, &offsets),
            None => Bytes { spans: Rc::new(spans(&offsets)), buffer: Rc::new(stored) },
        })
    }

    /// Flags the strings that have `needle`, which is not empty, and some others.
    pub fn flag(
        &self,
        payload: &mut Payload,
        symbols: &Symbols,
        rows: Range<usize>,
        needle: &[u8],
    ) -> Result<Bitmap, Damage> {
        let offsets = self.offsets(payload, &rows)?;
        Ok(may_contain(symbols, payload.padded(self.byte_range(offsets[0], offsets[rows.len()])), &offsets, needle))
    }

    /// The stored bytes of the `picked` strings, end to end, and their offsets there.
    fn gather(
        &self,
        payload: &mut Payload,
        offsets: &[u32],
        picked: impl ExactSizeIterator<Item = usize> + Clone,
    ) -> (Vec<u8>, Vec<u32>) {
        let mut size = 0;
        let ends = picked.clone().map(|row| {
            size += offsets[row + 1] - offsets[row];
            size
        });
        let new_offsets: Vec<u32> = std::iter::once(0).chain(ends).collect();
        let byte_range = self.byte_range(offsets[0], offsets[offsets.len() - 1]);
        let mut gathered = Vec::with_capacity(size as usize + PADDING);
        if !payload.is_loaded() && picked.len() * READ_COST_BYTES < byte_range.len() {
            picked.for_each(|row| payload.append(self.byte_range(offsets[row], offsets[row + 1]), &mut gathered));
            return (gathered, new_offsets);
        }
        let stored = payload.padded(byte_range);
        gathered.resize(size as usize, 0);
        pad(&mut gathered);
        for (row, &to) in picked.zip(&new_offsets) {
            let (from, len) = ((offsets[row] - offsets[0]) as usize, (offsets[row + 1] - offsets[row]) as usize);
            // A copy of a fixed size is one instruction, and the next string overwrites its excess.
            gathered[to as usize..][..32].copy_from_slice(&stored[from..][..32]);
            if len > 32 {
                gathered[to as usize..][..len].copy_from_slice(&stored[from..][..len]);
            }
        }
        gathered.truncate(size as usize);
        (gathered, new_offsets)
    }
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
