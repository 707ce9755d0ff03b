//! dBase and FoxPro tables, with their memo files.
//!
//! Numbers stay the digits that the file holds, which a reader that goes through `f64` would round, and a value that
//! makes no sense is passed on for its row alone to be rejected.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::Encoding;

use super::charset::decode_value;
use super::{produced, typed};
use crate::db::NewColumn;
use crate::parse::COPY_END_MARKER;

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

struct Table {
    fields: Vec<Field>,
    flags: std::ops::Range<usize>,
    encoding: &'static Encoding,
    memos: Option<Memos>,
}

fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[offset + index])
}

/// The encoding that the header's language driver names. Pages that have no decoder here leave the default.
fn declared_encoding(driver: u8) -> Option<&'static Encoding> {
    Some(match driver {
        0x03 | 0x57..=0x59 => encoding_rs::WINDOWS_1252,
        0x13 | 0x7B => encoding_rs::SHIFT_JIS,
        0x26 | 0x65 => encoding_rs::IBM866,
        0x4D | 0x7A => encoding_rs::GBK,
        0x4E | 0x79 => encoding_rs::EUC_KR,
        0x4F | 0x78 => encoding_rs::BIG5,
        0x50 | 0x7C => encoding_rs::WINDOWS_874,
        0x7D => encoding_rs::WINDOWS_1255,
        0x7E => encoding_rs::WINDOWS_1256,
        0xC8 => encoding_rs::WINDOWS_1250,
        0xC9 => encoding_rs::WINDOWS_1251,
        0xCA => encoding_rs::WINDOWS_1254,
        0xCB => encoding_rs::WINDOWS_1253,
        0xCC => encoding_rs::WINDOWS_1257,
        _ => return None,
    })
}

fn sql_type(code: u8, length: usize, decimals: u8) -> Option<&'static str> {
    Some(match (code, length) {
        (b'C' | b'V' | b'M', _) => "text",
        (b'N', ..=9) if decimals == 0 => "integer",
        (b'N', ..=18) if decimals == 0 => "bigint",
        (b'N' | b'F', _) | (b'Y', 8) => "numeric",
        (b'D', 8) => "date",
        (b'L', 1) => "boolean",
        (b'I', 4) => "integer",
        (b'B', 8) => "double precision",
        (b'T', 8) => "timestamp",
        (b'B' | b'G' | b'P' | b'W', _) => "bytea",
        _ => return None,
    })
}

/// The columns, and the records as lines of COPY text. A deleted record gives a line that is skipped.
pub fn open<'a>(
    bytes: impl Read + 'a,
    memo_file: Option<File>,
    encoding: Option<&'static Encoding>,
) -> Result<(Vec<NewColumn>, Box<dyn Read + 'a>)> {
    const INVALID: &str = "this is not a dBase III, IV, 5 or FoxPro table";
    let mut bytes = BufReader::new(bytes);
    let mut header = [0; ENTRY_BYTES];
    bytes.read_exact(&mut header).context(INVALID)?;
    let is_visual_foxpro = matches!(header[0], 0x30..=0x32);
    ensure!(is_visual_foxpro || matches!(header[0] & 0x07, 3 | 5), INVALID);
    let records = u32::from_le_bytes(bytes_at(&header, 4));
    let mut entries = vec![0; usize::from(u16::from_le_bytes(bytes_at(&header, 8))).saturating_sub(ENTRY_BYTES)];
    bytes.read_exact(&mut entries).context(INVALID)?;
    let mut record = vec![0; usize::from(u16::from_le_bytes(bytes_at(&header, 10)))];

    let encoding = encoding.or(declared_encoding(header[29])).unwrap_or(encoding_rs::UTF_8);
    let memos = memo_file.map(|file| Memos::open(file, header[0])).transpose().context("the memo file is damaged")?;
    let mut table = Table { fields: Vec::new(), flags: 0..0, encoding, memos };
    let (mut columns, mut offset, mut bits) = (Vec::new(), 1, 0..);
    for entry in entries.as_chunks::<ENTRY_BYTES>().0.iter().take_while(|entry| entry[0] != END_OF_FIELDS) {
        let (code, decimals) = (entry[11], entry[17]);
        // Clipper and FoxPro keep the upper half of a long text's length where the decimals would be.
        let length = usize::from(entry[16]) + if code == b'C' { usize::from(decimals) << 8 } else { 0 };
        if code == NULL_FLAGS {
            table.flags = offset..offset + length;
        } else {
            let name = entry[..11].split(|&byte| byte == 0).next().unwrap_or_default();
            let name = encoding.decode_without_bom_handling(name).0.trim().to_lowercase();
            let Some(sql_type) = sql_type(code, length, decimals) else {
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
            columns.push(NewColumn { name, sql_type: sql_type.to_owned() });
        }
        offset += length;
    }
    ensure!(!columns.is_empty() && offset <= record.len(), INVALID);

    let (mut numbers, mut value) = (1..=records, Vec::new());
    let text = produced(move |out| {
        let Some(number) = numbers.next() else { return Ok(false) };
        bytes.read_exact(&mut record).with_context(|| format!("cannot read record {number} of {records}"))?;
        table.write_record(&record, &mut value, out).with_context(|| format!("record {number}"))?;
        Ok(true)
    });
    Ok((columns, text))
}

impl Field {
    fn is_memo(&self) -> bool {
        matches!(self.code, b'M' | b'G' | b'P' | b'W') || self.code == b'B' && self.length != 8
    }
}

impl Table {
    fn write_record(&self, record: &[u8], value: &mut Vec<u8>, out: &mut Vec<u8>) -> Result<()> {
        if record[0] == DELETED {
            out.extend_from_slice(COPY_END_MARKER);
            out.push(b'\n');
            return Ok(());
        }
        typed::write_row(&self.fields, value, out, |field, value| self.write_value(field, record, value))
    }

    /// Returns false for NULL.
    fn write_value(&self, field: &Field, record: &[u8], out: &mut Vec<u8>) -> Result<bool> {
        let flags = &record[self.flags.clone()];
        let is_set = |bit: Option<usize>| {
            bit.is_some_and(|bit| flags.get(bit / 8).is_some_and(|byte| byte >> (bit % 8) & 1 != 0))
        };
        let raw = &record[field.offset..][..field.length];
        let unpadded = &raw[..raw.iter().rposition(|byte| !matches!(byte, b' ' | 0)).map_or(0, |last| last + 1)];
        match (field.code, unpadded.trim_ascii_start()) {
            _ if is_set(field.null_bit) => return Ok(false),
            (b'C', _) => decode_value(self.encoding, unpadded, out),
            (b'V', _) => {
                let length = raw.last().filter(|_| is_set(field.short_bit)).map_or(raw.len(), |&length| length.into());
                decode_value(self.encoding, &raw[..length.min(raw.len())], out);
            }
            (b'I', _) => write!(out, "{}", i32::from_le_bytes(bytes_at(raw, 0)))?,
            (b'Y', _) => typed::write_decimal(i64::from_le_bytes(bytes_at(raw, 0)), 4, out)?,
            (b'B', _) if !field.is_memo() => write!(out, "{:?}", f64::from_le_bytes(bytes_at(raw, 0)))?,
            // This number is binary, so its bytes are no padding even where they look like blanks.
            _ if field.is_memo() && raw.len() == 4 && raw != b"    " => {
                return self.write_memo(field, u32::from_le_bytes(bytes_at(raw, 0)), out);
            }
            (_, b"") | (b'L', b"?") | (b'D', b"00000000") => return Ok(false),
            (b'T', _) => {
                let [day, millisecond] = [0, 4].map(|offset| i64::from(i32::from_le_bytes(bytes_at(raw, offset))));
                let milliseconds = (day - UNIX_EPOCH_JULIAN_DAY) * 86_400_000 + millisecond;
                typed::write_timestamp(i128::from(milliseconds) * 1_000_000, "", out)?;
            }
            (b'D', date @ [_, _, _, _, _, _, _, _]) => out.extend([&date[..4], &date[4..6], &date[6..]].join(&b'-')),
            (_, digits) if field.is_memo() => {
                let block = String::from_utf8_lossy(digits).parse().context("its memo number is damaged")?;
                return self.write_memo(field, block, out);
            }
            (_, text) => out.extend_from_slice(text),
        }
        Ok(true)
    }

    /// Returns false for NULL.
    fn write_memo(&self, field: &Field, block: u32, out: &mut Vec<u8>) -> Result<bool> {
        let Some(memos) = self.memos.as_ref().filter(|_| block > 0) else { return Ok(false) };
        let memo = memos.read(block).with_context(|| format!("cannot read memo {block}"))?;
        match field.code {
            b'M' => decode_value(self.encoding, &memo, out),
            _ => typed::write_bytea(&memo, out),
        }
        Ok(true)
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
