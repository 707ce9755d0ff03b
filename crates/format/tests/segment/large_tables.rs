//! Columns with enough text for a large symbol table.

use ao_format::{ColumnSpec, Orientation, Probe};
use ao_vector::Kind;

use crate::damage::exercise;
use crate::harness::File;
use crate::probes::check_probes;
use crate::samples::{Random, Value};

/// Sentences from a vocabulary that no small table can hold. Each `language` has its own.
fn prose(rows: usize, language: u64, most_words: usize) -> Vec<Value> {
    let random = &mut Random(language);
    let word = |random: &mut Random| {
        let letters = &mut Random(language << 32 | random.below(400) as u64);
        (0..2 + letters.below(17)).map(|_| b'a' + letters.below(26) as u8).chain([b' ']).collect::<Vec<_>>()
    };
    (0..rows)
        .map(|_| Value::Bytes((0..3 + random.below(most_words - 2)).flat_map(|_| word(random)).collect()))
        .collect()
}

/// With NULLs, empty strings, bytes that no symbol has, and the bytes that a matcher fills up its words with.
fn untidy_prose(rows: usize) -> Vec<Value> {
    let (mut values, random) = (prose(rows, 1, 8), &mut Random(2));
    for value in &mut values {
        let Value::Bytes(text) = value else { continue };
        match random.below(40) {
            0 => *value = Value::Null,
            1 => text.clear(),
            2 => text.extend(random.bytes(5)),
            3..6 => text.extend(vec![random.pick(&[0, 0xff]); random.below(20)]),
            6..9 => text.truncate(random.below(text.len())),
            _ => {}
        }
    }
    values
}

fn write(orientation: Orientation, values: &[Value]) -> File {
    let mut file = File::write(orientation, &[ColumnSpec::new(Kind::Bytes)], &[values.to_vec()]);
    assert!(file.describe(0).encodings.contains(&"fsst12"));
    file
}

#[test]
fn much_text_gets_a_large_table_and_reads_back() {
    let runs = prose(30_000, 3, 8).into_iter().flat_map(|value| [value.clone(), value]).collect();
    for values in [untidy_prose(40_000), prose(4000, 2, 150), runs] {
        for orientation in [Orientation::Column, Orientation::Row] {
            write(orientation, &values).check(0, &values);
        }
    }
}

#[test]
fn text_that_changes_gets_a_new_large_table() {
    let values = [prose(30_000, 4, 8), prose(170_000, 5, 8)].concat();
    let mut file = write(Orientation::Column, &values);
    let report = file.describe(0);
    assert!(report.stored_bytes * 3 < report.raw_bytes, "{report:?}");
    file.check(0, &values);
}

#[test]
fn a_search_in_large_codes_finds_all_matches_and_few_others() {
    let values = untidy_prose(40_000);
    let mut file = write(Orientation::Column, &values);
    assert!((0..5).all(|seed| check_probes(&mut file, Kind::Bytes, &values, &mut Random(seed))));

    let Value::Bytes(text) = &prose(1, 1, 8)[0] else { panic!("prose has no NULLs") };
    let has_needle =
        |value: &&Value| matches!(value, Value::Bytes(own) if own.windows(6).any(|part| part == &text[..6]));
    let matches = values[33_000..].iter().filter(has_needle).count();
    let answer = file.reader().test(&mut file.source, 0, 33_000..40_000, &Probe::MayContain(text[..6].to_vec()));
    assert!((matches..2 * matches).contains(&answer.unwrap().unwrap().iter().filter(|&&passes| passes).count()));
}

#[test]
fn no_damage_to_large_codes_makes_a_decoder_panic() {
    let values = untidy_prose(36_000);
    let (intact, random) = (write(Orientation::Column, &values).source.bytes, &mut Random(6));
    let (len, mut noticed) = (intact.len(), 0);
    let shelf = (6..len - 6).rfind(|&at| intact[at..at + 6] == intact[..6]).unwrap();
    for _ in 0..400 {
        let mut bytes = intact.clone();
        let places = [shelf + random.below(450), shelf + random.below(len - shelf), len - 1 - random.below(120)];
        let at = if random.below(4) == 0 { random.below(len) } else { random.pick(&places) };
        let (flipped, any) = (bytes[at] ^ 1 << random.below(8), random.bits() as u8);
        bytes[at] = random.pick(&[flipped, flipped, any, 0, 0xff]);
        noticed += exercise(&mut bytes, &values, random).unwrap_or(1);
    }
    assert!(noticed > 0);
}

/// The rows repeat, so that a codec keeps the file small.
pub fn golden_values() -> Vec<Value> {
    let endings = prose(12, 7, 30);
    let ending = |row: usize| if let Value::Bytes(ending) = &endings[row % 12] { ending.as_slice() } else { &[] };
    (0..9000).map(|row| Value::Bytes([row.to_string().as_bytes(), ending(row)].concat())).collect()
}
