//! dBase and FoxPro tables, with their memo files.
//!
//! Numbers stay the digits that the file holds, which a reader that goes through `f64` would round, and a value that
//! makes no sense is passed on for its row alone to be rejected.

use std::fs::File;
use std::io::{BufReader, Read};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};

use super::charset::decode_value;
use super::{Description, RowSink, bytes_at};
use crate::db::NewColumn;
use crate::encoding::Encoding;
use crate::typed::{DataType, SECONDS_A_DAY, Value};

const ENTRY_BYTES: usize = 32;
const END_OF_FIELDS: u8 = 0x0D;
const END_OF_MEMO: u8 = 0x1A;
const DELETED: u8 = b'*';
const NULLABLE: u8 = 0x02;
/// The type of Visual FoxPro's hidden field of NULL bits.
const NULL_FLAGS: u8 = b'0';
const UNIX_EPOCH_JULIAN_DAY: i64 = 2_440_588;

struct Field {
    code: u8,
    offset: usize,
    length: usize,
    null_bit: Option<usize>,
    /// For a value of varying length: the bit that says that the last byte holds the length.
    short_bit: Option<usize>,
}

struct Memos {
    file: File,
    size: u64,
    block_bytes: u64,
    is_foxpro: bool,
}

pub struct Table<R> {
    bytes: BufReader<R>,
    columns: Vec<NewColumn>,
    records: u32,
    record_bytes: usize,
    fields: Vec<Field>,
    flags: std::ops::Range<usize>,
    encoding: Encoding,
    memos: Option<Memos>,
}

/// The encoding that the header's language driver names. Pages that have no decoder here leave the default.
fn declared_encoding(driver: u8) -> Option<Encoding> {
    Encoding::of_code_page(match driver {
        0x01 | 0x09 | 0x0B | 0x0D | 0x0F | 0x11 | 0x15 | 0x18 | 0x19 | 0x1B => 437,
        0x02 | 0x0A | 0x0E | 0x10 | 0x12 | 0x14 | 0x16 | 0x1A | 0x1D | 0x25 | 0x37 => 850,
        0x1F | 0x22 | 0x23 | 0x40 | 0x64 | 0x87 => 852,
        0x08 | 0x17 | 0x66 => 865,
        0x1C | 0x6C => 863,
        0x24 => 860,
        0x67 => 861,
        0x6A | 0x86 => 737,
        0x03 | 0x57..=0x59 => 1252,
        0x13 | 0x7B => 932,
        0x26 | 0x65 => 866,
        0x4D | 0x7A => 936,
        0x4E | 0x79 => 949,
        0x4F | 0x78 => 950,
        0x50 | 0x7C => 874,
        0x7D => 1255,
        0x7E => 1256,
        0xC8 => 1250,
        0xC9 => 1251,
        0xCA => 1254,
        0xCB => 1253,
        0xCC => 1257,
        _ => return None,
    })
}

fn data_type(code: u8, length: usize, decimals: u8) -> Option<DataType> {
    Some(match (code, length) {
        (b'C' | b'V' | b'M', _) => DataType::Text,
        (b'N', ..=9) if decimals == 0 => DataType::Integer,
        (b'N', ..=18) if decimals == 0 => DataType::Bigint,
        (b'N' | b'F', _) | (b'Y', 8) => DataType::Numeric(None),
        (b'D', 8) => DataType::Date,
        (b'L', 1) => DataType::Boolean,
        (b'I', 4) => DataType::Integer,
        (b'B', 8) => DataType::Double,
        (b'T', 8) => DataType::Timestamp,
        (b'B' | b'G' | b'P' | b'W', _) => DataType::Bytea,
        _ => return None,
    })
}

/// Reads the header. `encoding` outranks the one that it declares.
pub fn open<R: Read>(bytes: R, memo_file: Option<File>, encoding: Option<Encoding>) -> Result<Table<R>> {
    const INVALID: &str = "this is not a dBase III, IV, 5 or FoxPro table";
    let mut bytes = BufReader::new(bytes);
    let mut header = [0; ENTRY_BYTES];
    bytes.read_exact(&mut header).context(INVALID)?;
    let is_visual_foxpro = matches!(header[0], 0x30..=0x32);
    ensure!(is_visual_foxpro || matches!(header[0] & 0x07, 3 | 5), INVALID);
    let records = u32::from_le_bytes(bytes_at(&header, 4));
    let mut entries = vec![0; usize::from(u16::from_le_bytes(bytes_at(&header, 8))).saturating_sub(ENTRY_BYTES)];
    bytes.read_exact(&mut entries).context(INVALID)?;
    let record_bytes = usize::from(u16::from_le_bytes(bytes_at(&header, 10)));

    let encoding = encoding.or(declared_encoding(header[29])).unwrap_or(Encoding::UTF_8);
    let memos = memo_file.map(|file| Memos::open(file, header[0])).transpose().context("the memo file is damaged")?;
    let mut table =
        Table { bytes, columns: Vec::new(), records, record_bytes, fields: Vec::new(), flags: 0..0, encoding, memos };
    let (mut offset, mut bits) = (1, 0..);
    for entry in entries.as_chunks::<ENTRY_BYTES>().0.iter().take_while(|entry| entry[0] != END_OF_FIELDS) {
        let (code, decimals) = (entry[11], entry[17]);
        // Clipper and FoxPro keep the upper half of a long text's length where the decimals would be.
        let length = usize::from(entry[16]) + if code == b'C' { usize::from(decimals) << 8 } else { 0 };
        if code == NULL_FLAGS {
            table.flags = offset..offset + length;
        } else {
            let mut name = Vec::new();
            decode_value(encoding, entry[..11].split(|&byte| byte == 0).next().unwrap_or_default(), &mut name);
            let name = String::from_utf8_lossy(&name).trim().to_lowercase();
            let Some(data_type) = data_type(code, length, decimals) else {
                bail!("field \"{name}\" has type {:?} and length {length}, which is not supported", char::from(code));
            };
            let short_bit = (code == b'V').then(|| bits.next()).flatten();
            let null_bit = (is_visual_foxpro && entry[18] & NULLABLE != 0).then(|| bits.next()).flatten();
            let field = Field { code, offset, length, null_bit, short_bit };
            ensure!(
                !field.is_memo() || table.memos.is_some(),
                "field \"{name}\" needs the .dbt or .fpt file, which is missing"
            );
            table.fields.push(field);
            table.columns.push(NewColumn { name, data_type });
        }
        offset += length;
    }
    ensure!(!table.columns.is_empty() && offset <= record_bytes, INVALID);
    Ok(table)
}

impl Field {
    fn is_memo(&self) -> bool {
        matches!(self.code, b'M' | b'G' | b'P' | b'W') || self.code == b'B' && self.length != 8
    }
}

impl<R: Read> Table<R> {
    pub fn describe(self) -> Description {
        let rows = u64::from(self.records);
        Description { columns: self.columns, rows: Some(rows), bytes: rows * self.record_bytes as u64 }
    }

    /// `size` is that of the file as it is stored.
    pub fn read(mut self, size: u64, sink: &mut impl RowSink) -> Result<()> {
        let (mut record, mut scratch, records) = (vec![0; self.record_bytes], Vec::new(), self.records);
        for number in 1..=records {
            self.bytes.read_exact(&mut record).with_context(|| format!("cannot read record {number} of {records}"))?;
            // A deleted record is a row without values.
            for (index, field) in self.fields.iter().enumerate().filter(|_| record[0] != DELETED) {
                scratch.clear();
                sink.put(index, self.value(field, &record, &mut scratch).with_context(|| format!("record {number}"))?);
            }
            if sink.end_row((f64::from(number) / f64::from(records) * size as f64) as u64)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn value<'a>(&self, field: &Field, record: &'a [u8], scratch: &'a mut Vec<u8>) -> Result<Value<'a>> {
        let flags = &record[self.flags.clone()];
        let is_set = |bit: Option<usize>| {
            bit.is_some_and(|bit| flags.get(bit / 8).is_some_and(|byte| byte >> (bit % 8) & 1 != 0))
        };
        let raw = &record[field.offset..][..field.length];
        let unpadded = &raw[..raw.iter().rposition(|byte| !matches!(byte, b' ' | 0)).map_or(0, |last| last + 1)];
        Ok(match (field.code, unpadded.trim_ascii_start()) {
            _ if is_set(field.null_bit) => Value::Null,
            (b'C', _) => self.text(unpadded, scratch),
            (b'V', _) => {
                let length = raw.last().filter(|_| is_set(field.short_bit)).map_or(raw.len(), |&length| length.into());
                self.text(&raw[..length.min(raw.len())], scratch)
            }
            (b'I', _) => Value::Integer(i32::from_le_bytes(bytes_at(raw, 0)).into()),
            (b'Y', _) => Value::Decimal { units: i64::from_le_bytes(bytes_at(raw, 0)).into(), scale: 4 },
            (b'B', _) if !field.is_memo() => Value::Float64(f64::from_le_bytes(bytes_at(raw, 0))),
            // This number is binary, so its bytes are no padding even where they look like blanks.
            _ if field.is_memo() && raw.len() == 4 && raw != b"    " => {
                self.memo(field, u32::from_le_bytes(bytes_at(raw, 0)), scratch)?
            }
            (_, b"") | (b'L', b"?") | (b'D', b"00000000") => Value::Null,
            (b'T', _) => {
                let [day, millisecond] = [0, 4].map(|offset| i64::from(i32::from_le_bytes(bytes_at(raw, offset))));
                Value::timestamp::<1000>((day - UNIX_EPOCH_JULIAN_DAY) * SECONDS_A_DAY * 1000 + millisecond, None)
            }
            (_, digits) if field.is_memo() => {
                let block = String::from_utf8_lossy(digits).parse().context("its memo number is damaged")?;
                self.memo(field, block, scratch)?
            }
            // GDAL writes NULL so.
            (_, stars) if stars.iter().all(|&byte| byte == b'*') => Value::Null,
            (b'L', [b'T' | b't' | b'Y' | b'y']) => Value::Bool(true),
            (b'L', [b'F' | b'f' | b'N' | b'n']) => Value::Bool(false),
            (b'D', &[y0, y1, y2, y3, m0, m1, d0, d1]) => {
                scratch.extend([y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1]);
                Value::Spelled(scratch)
            }
            // Some writers use their locale's decimal mark. None separates thousands.
            (_, number) => {
                scratch.extend(number.iter().map(|&byte| if byte == b',' { b'.' } else { byte }));
                Value::Number(scratch[..].into())
            }
        })
    }

    fn text<'a>(&self, bytes: &[u8], scratch: &'a mut Vec<u8>) -> Value<'a> {
        decode_value(self.encoding, bytes, scratch);
        Value::Text(scratch)
    }

    fn memo<'a>(&self, field: &Field, block: u32, scratch: &'a mut Vec<u8>) -> Result<Value<'a>> {
        let Some(memos) = self.memos.as_ref().filter(|_| block > 0) else { return Ok(Value::Null) };
        let memo = memos.read(block).with_context(|| format!("cannot read memo {block}"))?;
        if field.code == b'M' {
            return Ok(self.text(&memo, scratch));
        }
        *scratch = memo;
        Ok(Value::Bytes(scratch))
    }
}

impl Memos {
    fn open(file: File, table_version: u8) -> Result<Self> {
        let mut header = [0; 22];
        file.read_exact_at(&mut header, 0)?;
        let is_foxpro = matches!(table_version, 0x30..=0x32 | 0xF5 | 0xFB);
        let block_bytes = match table_version {
            _ if is_foxpro => u16::from_be_bytes(bytes_at(&header, 6)),
            0x83 => 0,
            _ => u16::from_le_bytes(bytes_at(&header, 20)),
        };
        let block_bytes = if block_bytes == 0 { 512 } else { block_bytes.into() };
        Ok(Self { size: file.metadata()?.len(), file, block_bytes, is_foxpro })
    }

    fn read(&self, block: u32) -> Result<Vec<u8>> {
        const DBASE_IV_MARK: [u8; 4] = [0xFF, 0xFF, 0x08, 0x00];
        let mut start = u64::from(block) * self.block_bytes;
        let mut head = [0; 8];
        ensure!(self.file.read_at(&mut head, start)? > 0, "it lies past the end of the memo file");
        let length = if self.is_foxpro {
            u32::from_be_bytes(bytes_at(&head, 4))
        } else if head.starts_with(&DBASE_IV_MARK) {
            u32::from_le_bytes(bytes_at(&head, 4)).saturating_sub(8)
        } else {
            // dBase III stores no length.
            let (mut memo, mut block) = (Vec::new(), [0; 512]);
            loop {
                let count = self.file.read_at(&mut block, start)?;
                let end = memchr::memchr(END_OF_MEMO, &block[..count]);
                memo.extend_from_slice(&block[..end.unwrap_or(count)]);
                start += count as u64;
                if end.is_some() || count == 0 {
                    return Ok(memo);
                }
            }
        };
        ensure!(start + 8 + u64::from(length) <= self.size, "it runs past the end of the memo file");
        let mut memo = vec![0; length as usize];
        self.file.read_exact_at(&mut memo, start + 8)?;
        Ok(memo)
    }
}
