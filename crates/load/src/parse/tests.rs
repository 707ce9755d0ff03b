use proptest::prelude::*;

use super::*;
use crate::seeded;

type Parsed = (Vec<u8>, u64, Option<Vec<(Vec<u8>, bool)>>);

fn csv(escape: u8) -> Dialect {
    Dialect {
        max_fields: 6,
        ..Dialect::new(Syntax::Csv(Quoting { quote: Some(b'"'), escape, allows_blanks: false }), b',', b'\n')
    }
}

fn copy_text() -> Dialect {
    Dialect::new(Syntax::CopyText, b'\t', b'\n')
}

fn fixed(list: &[&str]) -> Dialect {
    let list: Vec<String> = list.iter().map(|&entry| entry.to_owned()).collect();
    Dialect { syntax: Syntax::Fixed(FixedField::parse_list(&list).unwrap()), ..copy_text() }
}

/// Each record's text, its number of lines, and unless it is malformed its values with whether they were bare.
fn parse(dialect: &Dialect, bytes: &[u8]) -> Vec<Parsed> {
    let (mut records, mut parsed) = (dialect.records(bytes, true), Vec::new());
    while let Some(record) = records.next() {
        let value = |&field: &Field| (dialect.unquote(field, &mut Vec::new()).to_vec(), field.form == Spelling::Bare);
        let values = record.fault.is_none().then(|| records.fields.iter().map(value).collect());
        parsed.push((bytes[record.span].to_vec(), record.lines, values));
    }
    parsed
}

fn values(dialect: &Dialect, text: &str) -> Vec<Option<Vec<String>>> {
    let strings = |values: Vec<(Vec<u8>, bool)>| values.into_iter().map(|value| String::from_utf8(value.0).unwrap());
    parse(dialect, text.as_bytes()).into_iter().map(|record| Some(strings(record.2?).collect())).collect()
}

fn row(values: &[&str]) -> Option<Vec<String>> {
    Some(values.iter().map(|&value| value.to_owned()).collect())
}

/// Mostly the bytes that mean something, with runs long enough to cross the 64-byte blocks.
fn tricky_bytes(max_parts: usize) -> impl Strategy<Value = Vec<u8>> {
    let part = prop_oneof![
        8 => prop::sample::select(&b",,\"\"\n\n\r\t\\ a"[..]).prop_map(|byte| vec![byte]),
        1 => any::<u8>().prop_map(|byte| vec![byte]),
        1 => (1..80usize).prop_map(|length| vec![b'x'; length]),
    ];
    prop::collection::vec(part, 0..max_parts).prop_map(|parts| parts.concat())
}

fn dialects() -> impl Strategy<Value = Dialect> {
    let old_mac = Dialect { newline: b'\r', ..csv(b'"') };
    prop::sample::select(vec![csv(b'"'), csv(b'\\'), old_mac, copy_text(), fixed(&["a:2", "b:5-70"])])
}

#[test]
fn a_quote_is_special_only_at_the_start_of_a_field() {
    assert_eq!(values(&csv(b'"'), "5\" nail, \"a\"\n"), [row(&["5\" nail", " \"a\""])]);
}

#[test]
fn a_malformed_quote_costs_its_own_line() {
    let dialect = csv(b'"');
    assert_eq!(values(&dialect, "\"a\"b\n2\n"), [None, row(&["2"])]);
    assert_eq!(values(&dialect, "\"open\n2\n\"3\"\n"), [None, row(&["2"]), row(&["3"])]);
    assert_eq!(values(&dialect, "1\n\"open\n3"), [row(&["1"]), None, row(&["3"])]);
}

#[test]
fn an_escape_before_anything_else_is_data() {
    assert_eq!(values(&csv(b'\\'), r#""C:\dir \"x\" \\",\"#), [row(&[r#"C:\dir "x" \"#, "\\"])]);
}

#[test]
fn fixed_positions_count_characters() {
    let dialect = fixed(&["a:3", "b:5-6", "c:2"]);
    assert_eq!(values(&dialect, "äö _üxyz\r\n 1\n"), [row(&["äö", "üx", "yz"]), row(&["1", "", ""])]);
    for bad in ["a", "a:0", "a:3-2", "a:1:2", "a:x"] {
        assert!(FixedField::parse_list(&[bad.to_owned()]).is_err(), "{bad}");
    }
}

#[test]
fn an_endless_line_is_refused_at_the_limit() {
    let (dialect, mut endless) = (csv(b'"'), std::io::repeat(b'x'));
    let error = Pieces::new(&mut endless, &dialect, 7, 1 << 20).next_piece().err().unwrap();
    assert!(error.to_string().starts_with("line 7 is longer than 1048576 bytes"), "{error}");
}

#[test]
fn a_quote_that_stays_open_past_the_limit_costs_its_own_line() {
    let (dialect, text) = (csv(b'"'), format!("\"open\n{}", "1,a\n".repeat(1000)));
    let mut stream = text.as_bytes();
    let mut pieces = Pieces::new(&mut stream, &dialect, 1, 1024);
    assert_eq!(pieces.next_piece().unwrap().unwrap().bytes, b"\"open\n");
    assert_eq!(pieces.next_piece().unwrap().unwrap().lines, 2..258);
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn csv_reads_back_what_was_written(
        rows in prop::collection::vec(prop::collection::vec((tricky_bytes(6), any::<bool>()), 1..5), 0..6),
        escape in prop::sample::select(&b"\"\\"[..]),
        line_end in prop::sample::select(&["\n", "\r\n"][..]),
    ) {
        let needs_quotes = |value: &[u8]| value.starts_with(b"\"") || value.iter().any(|byte| b",\n\r".contains(byte));
        let rows: Vec<Vec<_>> = rows
            .into_iter()
            .map(|row| row.into_iter().map(|(value, bare)| (value.clone(), bare && !needs_quotes(&value))).collect())
            .collect();
        let write = |(value, bare): &(Vec<u8>, bool)| {
            let escaped = value.iter().flat_map(|&byte| (byte == b'"' || byte == escape).then_some(escape).into_iter().chain([byte]));
            if *bare { value.clone() } else { [b'"'].into_iter().chain(escaped).chain([b'"']).collect() }
        };
        let line = |row: &Vec<_>| [row.iter().map(write).collect::<Vec<_>>().join(&b','), line_end.into()].concat();
        let parsed = parse(&csv(escape), &rows.iter().flat_map(line).collect::<Vec<_>>());
        prop_assert_eq!(parsed.into_iter().map(|record| record.2.unwrap()).collect::<Vec<_>>(), rows);
    }

    #[test]
    fn escaped_copy_text_keeps_its_fields(row in prop::collection::vec(tricky_bytes(6), 1..5)) {
        let escape = |value: &Vec<u8>| {
            let mut field = Vec::new();
            escape_copy_text(value, &mut field);
            field
        };
        let fields: Vec<_> = row.iter().map(escape).collect();
        let parsed = parse(&copy_text(), &[fields.join(&b'\t'), b"\n".to_vec()].concat());
        prop_assert_eq!(parsed.len(), 1);
        prop_assert_eq!(parsed[0].2.iter().flatten().map(|value| value.0.clone()).collect::<Vec<_>>(), fields);
    }

    #[test]
    fn any_bytes_give_the_same_records_whole_and_in_pieces(
        dialect in dialects(),
        bytes in tricky_bytes(80),
        piece_bytes in 1..100usize,
        stop_record in 0..10usize,
    ) {
        let whole = parse(&dialect, &bytes);
        prop_assert_eq!(&whole.iter().flat_map(|record| record.0.clone()).collect::<Vec<_>>(), &bytes);
        let stop_line = 1 + whole.iter().take(stop_record).map(|record| record.1).sum::<u64>();

        let mut stream = bytes.as_slice();
        let mut pieces = Pieces::new(&mut stream, &dialect, 1, usize::MAX).with_piece_bytes(piece_bytes);
        let mut in_pieces = Vec::new();
        while let Some(piece) = pieces.next_before(if pieces.line() < stop_line { stop_line } else { u64::MAX }).unwrap() {
            let records = parse(&dialect, piece.bytes);
            prop_assert_eq!(records.iter().map(|record| record.1).sum::<u64>(), piece.lines.end - piece.lines.start);
            prop_assert!(piece.lines.start >= stop_line || piece.lines.end <= stop_line);
            in_pieces.extend(records);
        }
        prop_assert_eq!(in_pieces, whole);
    }
}
