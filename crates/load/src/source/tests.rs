//! The binary formats, on files that are built here.

use std::sync::Arc;

use ::parquet::data_type::{ByteArrayType, DataType, FixedLenByteArrayType, Int32Type, Int64Type, Int96Type};
use ::parquet::file::metadata::{ParquetMetaDataBuilder, ParquetMetaDataWriter};
use ::parquet::file::properties::WriterProperties;
use ::parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use ::parquet::schema::parser::parse_message_type;
use proptest::prelude::*;

use super::*;

type Table = (Vec<String>, String);

/// Spells the rows as lines with tabs between their values.
#[derive(Default)]
struct Lines(Vec<u8>);

impl RowSink for Lines {
    fn put(&mut self, field: usize, value: Value) {
        let mut text = Vec::new();
        value.spell(&mut text);
        self.0.extend((field > 0).then_some(b'\t'));
        crate::parse::escape_copy_text(&text, &mut self.0);
    }

    fn end_row(&mut self, _: u64) -> Result<ControlFlow<()>> {
        self.0.push(b'\n');
        Ok(ControlFlow::Continue(()))
    }
}

fn read_all(format: Format, bytes: &[u8], memos: &[u8]) -> Result<Table> {
    let stored = |bytes: &[u8]| Stored::pipe(Cursor::new(bytes.to_vec()));
    let companions = Box::new(Companions { memo: Some(stored(memos)?), code_page: None });
    let origin = Origin::Stored { data: stored(bytes)?, companions };
    let input = Input { name: String::new(), location: String::new(), format, folders: Vec::new(), origin };
    let (reading, mut lines) = (Reading::new(&Default::default())?, Lines::default());
    let columns = input.describe(&reading)?.expect("it is typed").columns;
    input.read_values(&reading, Pass::Last, &mut lines)?;
    let columns = columns.iter().map(|column| format!("{} {}", column.name, column.data_type)).collect();
    Ok((columns, String::from_utf8_lossy(&lines.0).replace("NULL", "\\N")))
}

fn read_dbf(table: &[u8], memos: &[u8]) -> Result<Table> {
    read_all(Format::Dbf, table, memos)
}

fn read_parquet(bytes: &[u8]) -> Result<Table> {
    read_all(Format::Parquet, bytes, &[])
}

/// Each field has a name, a type, a length and flags. The text is in code page 1252.
fn dbf_file(version: u8, fields: &[(&str, u8, u8, u8)], records: &[&[u8]]) -> Vec<u8> {
    let mut bytes = vec![0; 32];
    bytes[0] = version;
    bytes[4] = records.len() as u8;
    bytes[8..10].copy_from_slice(&(33 + 32 * fields.len() as u16).to_le_bytes());
    bytes[10] = records[0].len() as u8;
    bytes[29] = 0x03;
    for &(name, code, length, flags) in fields {
        let mut entry = [0; 32];
        entry[..name.len()].copy_from_slice(name.as_bytes());
        (entry[11], entry[16], entry[18]) = (code, length, flags);
        bytes.extend(entry);
    }
    [bytes, vec![0x0D], records.concat(), vec![0x1A]].concat()
}

fn dbase_sample() -> (Vec<u8>, Vec<u8>) {
    let fields =
        [("NAME", b'C', 6, 0), ("N", b'N', 20, 0), ("DAY", b'D', 8, 0), ("OK", b'L', 1, 0), ("M", b'M', 10, 0)];
    let records: [&[u8]; 3] = [
        b"  Zo\xEB  1234567890123456789120240229T         1",
        b"*gone                     220240101F          ",
        b"                                   ?          ",
    ];
    (dbf_file(0x83, &fields, &records), [vec![0; 512], vec![b'm'; 600], b"\r\n\x1A\x1A".to_vec()].concat())
}

fn foxpro_sample() -> (Vec<u8>, Vec<u8>) {
    let fields = [("I", b'I', 4, 2), ("Y", b'Y', 8, 0), ("T", b'T', 8, 0), ("M", b'M', 4, 0), ("_N", b'0', 1, 0)];
    let moment = [2_460_311i32.to_le_bytes(), 1500i32.to_le_bytes()].concat();
    let full = [b" ", &(-7i32).to_le_bytes()[..], &(-5i64).to_le_bytes(), &moment, &8u32.to_le_bytes(), &[0]].concat();
    let empty = [&b" "[..], &[0; 24], &[1]].concat();
    let mut memos = [vec![0; 512], vec![0, 0, 0, 1, 0, 0, 0, 3], b"a\tb...".to_vec()].concat();
    memos[7] = 64;
    (dbf_file(0x30, &fields, &[&full, &empty]), memos)
}

fn parquet_sample() -> Vec<u8> {
    fn column<T: DataType>(group: &mut SerializedRowGroupWriter<&mut Vec<u8>>, values: &[T::T], levels: [&[i16]; 2]) {
        let mut column = group.next_column().unwrap().unwrap();
        let [definitions, repetitions] = levels.map(|levels| Some(levels).filter(|levels| !levels.is_empty()));
        column.typed::<T>().write_batch(values, definitions, repetitions).unwrap();
        column.close().unwrap();
    }
    let schema = "message m {
        required int64 big (INTEGER(64, false));
        optional binary name (STRING);
        required int64 at (TIMESTAMP(NANOS, true));
        required int32 day (DATE);
        required fixed_len_byte_array(2) price (DECIMAL(4, 3));
        optional group tags (LIST) { repeated group list { optional binary element (STRING); } }
        optional group point { required int32 x; required int32 y; }
    }";
    let mut bytes = Vec::new();
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let mut writer = SerializedFileWriter::new(&mut bytes, schema, Arc::default()).unwrap();
    for _ in 0..2 {
        let mut group = writer.next_row_group().unwrap();
        column::<Int64Type>(&mut group, &[-1, 0, 5], [&[], &[]]);
        column::<ByteArrayType>(&mut group, &["a\nb".into(), "".into()], [&[1, 0, 1], &[]]);
        column::<Int64Type>(&mut group, &[-1000, i64::MAX, 1], [&[], &[]]);
        column::<Int32Type>(&mut group, &[0, -719_163, 19_782], [&[], &[]]);
        let prices = [[0xFF, 0xFE], [0, 0], [0x10, 0]].map(|bytes| bytes.to_vec().into());
        column::<FixedLenByteArrayType>(&mut group, &prices, [&[], &[]]);
        column::<ByteArrayType>(&mut group, &["x".into()], [&[3, 2, 1, 0], &[0, 1, 0, 0]]);
        column::<Int32Type>(&mut group, &[1], [&[1, 0, 0], &[]]);
        column::<Int32Type>(&mut group, &[2], [&[1, 0, 0], &[]]);
        group.close().unwrap();
    }
    writer.close().unwrap();
    bytes
}

#[test]
fn dbase_keeps_every_digit_and_long_memos_and_skips_deleted_records() {
    let (table, memos) = dbase_sample();
    let (columns, text) = read_dbf(&table, &memos).unwrap();
    assert_eq!(columns, ["name text", "n numeric", "day date", "ok boolean", "m text"]);
    let memo = "m".repeat(600);
    assert_eq!(text, format!(" Zoë\t12345678901234567891\t2024-02-29\ttrue\t{memo}\\r\\n\n\n\t\\N\t\\N\t\\N\t\\N\n"));
    assert!(format!("{:#}", read_dbf(&table[..table.len() - 9], &memos).unwrap_err()).contains("record 3 of 3"));
    assert!(dbf::open(&table[..], None, None).is_err_and(|error| error.to_string().contains(".dbt or .fpt")));
}

#[test]
fn foxpro_has_binary_values_and_null_bits() {
    let (table, memos) = foxpro_sample();
    let (columns, text) = read_dbf(&table, &memos).unwrap();
    assert_eq!(columns, ["i integer", "y numeric", "t timestamp", "m text"]);
    assert_eq!(text, "-7\t-0.0005\t2024-01-01 00:00:01.5\ta\\tb\n\\N\t0.0000\t\\N\t\\N\n");
}

#[test]
fn a_binary_memo_number_may_look_like_blanks() {
    let blocks = [8u32, 9, 10, 12, 13, 32, 0x2020];
    let mut memos = vec![0; 64 * 0x2021];
    memos[7] = 64;
    for block in blocks {
        memos[64 * block as usize..][..12].copy_from_slice(format!("\0\0\0\x01\0\0\0\x04{block:04}").as_bytes());
    }
    let records = blocks.map(|block| [&b" "[..], &block.to_le_bytes()].concat());
    let records: Vec<&[u8]> = records.iter().map(Vec::as_slice).chain([&b"     "[..]]).collect();
    let (_, text) = read_dbf(&dbf_file(0x30, &[("M", b'M', 4, 0)], &records), &memos).unwrap();
    assert_eq!(text, "0008\n0009\n0010\n0012\n0013\n0032\n8224\n\\N\n");
}

#[test]
fn a_nested_double_keeps_its_last_digit() {
    for value in (1..200).map(|divisor| 1.0 / f64::from(divisor)) {
        let mut json = Vec::new();
        Value::List(vec![Value::Float64(value)]).write_json(&mut json);
        assert_eq!(str::from_utf8(&json[1..json.len() - 1]).unwrap().parse(), Ok(value));
    }
}

#[test]
fn parquet_values_keep_their_meaning() {
    let (columns, text) = read_parquet(&parquet_sample()).unwrap();
    let types = "big numeric(20,0), name text, at timestamptz, day date, price numeric(4,3), tags text[], point jsonb";
    assert_eq!(columns.join(", "), types);
    let rows = [
        r#"18446744073709551615|a\nb|1969-12-31 23:59:59.999999+00|1970-01-01|-0.002|{x,\N}|{"x":1,"y":2}"#,
        r"0|\N|infinity|0001-12-31 BC|0.000|{}|\N",
        r"5||1970-01-01 00:00:00.000000001+00|2024-02-29|4.096|\N|\N",
    ];
    assert_eq!(text.replace('\t', "|"), (rows.join("\n") + "\n").repeat(2));
}

/// A file of one plain page, and its metadata to amend.
fn one_value<T: DataType>(field: &str, value: T::T) -> (Vec<u8>, ParquetMetaDataBuilder) {
    let schema = Arc::new(parse_message_type(&format!("message m {{ required {field}; }}")).unwrap());
    let properties = WriterProperties::builder().set_dictionary_enabled(false).build();
    let mut bytes = Vec::new();
    let mut writer = SerializedFileWriter::new(&mut bytes, schema, properties.into()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<T>().write_batch(&[value], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let metadata = writer.close().unwrap().into_builder();
    (bytes, metadata)
}

#[test]
fn a_footer_may_have_a_dictionary_at_zero_and_a_list_for_a_bloom_filters_length() {
    let (mut bytes, mut metadata) = one_value::<Int96Type>("int96 at", vec![1000, 0, 5_373_484].into());
    let mut groups = metadata.take_row_groups();
    let chunk = &mut groups[0].columns_mut()[0];
    let odd = chunk.clone().into_builder().set_dictionary_page_offset(Some(0)).set_bloom_filter_offset(Some(4));
    *chunk = odd.set_bloom_filter_length(Some(1 << 20)).build().unwrap();
    let metadata = metadata.set_row_groups(groups).set_page_index(None).build();
    ParquetMetaDataWriter::new(&mut bytes, &metadata).finish().unwrap();
    // The length becomes a list of three bytes.
    let at = memchr::memmem::rfind(&bytes, b"\x15\x80\x80\x80\x01").unwrap();
    bytes[at..at + 5].copy_from_slice(b"\x19\x33\x1F\x1F\x1F");
    let expected = (vec!["at timestamptz".to_owned()], "9999-12-31 00:00:00.000001+00\n".to_owned());
    assert_eq!(read_parquet(&bytes).unwrap(), expected);
}

#[test]
fn a_page_must_match_its_checksum() {
    let (written, mut metadata) = one_value::<Int32Type>("int32 n", 7);
    let mut groups = metadata.take_row_groups();
    let chunk = &mut groups[0].columns_mut()[0];
    // The library writes no checksums. This is the CRC-32 of the value as field 4 of the page's header, and the start of
    // field 5.
    let checksum = b"\x15\xB5\xE1\xE0\xB6\x08\x1C";
    let mut bytes = [&written[..10], checksum, &written[11..4 + chunk.compressed_size() as usize]].concat();
    let value_at = bytes.len() - 4;
    *chunk = chunk.clone().into_builder().set_total_compressed_size(bytes.len() as i64 - 4).build().unwrap();
    let metadata = metadata.set_row_groups(groups).set_page_index(None).build();
    ParquetMetaDataWriter::new(&mut bytes, &metadata).finish().unwrap();
    assert_eq!(read_parquet(&bytes).unwrap().1, "7\n");
    bytes[value_at] = 8;
    assert!(format!("{:#}", read_parquet(&bytes).unwrap_err()).contains("checksum"));
}

proptest! {
    #![proptest_config(crate::seeded(1000))]

    #[test]
    fn a_damaged_dbf_gives_an_error_or_rows_of_the_right_width(
        is_foxpro: bool,
        changes in prop::collection::vec(any::<(bool, prop::sample::Index, u8)>(), 1..6),
    ) {
        let (mut table, mut memos) = if is_foxpro { foxpro_sample() } else { dbase_sample() };
        for (in_memos, position, byte) in changes {
            *position.get_mut(if in_memos { &mut memos } else { &mut table }) = byte;
        }
        if let Ok((columns, text)) = read_dbf(&table, &memos) {
            prop_assert!(text.lines().all(|line| line.is_empty() || line.split('\t').count() == columns.len()));
        }
    }

    #[test]
    fn a_damaged_parquet_file_gives_an_error_or_rows_of_the_right_width(position: prop::sample::Index, byte: u8) {
        let mut bytes = parquet_sample();
        *position.get_mut(&mut bytes) = byte;
        if let Ok((columns, text)) = read_parquet(&bytes) {
            prop_assert!(text.lines().all(|line| line.split('\t').count() == columns.len()));
        }
    }
}
