//! Documents come back byte for byte from the columns of their paths, and so do their parts.

use std::collections::BTreeMap;
use std::rc::Rc;

use ao_format::documents::{Cast, Condition, Field, Keys, Target};
use ao_format::{ColumnSpec, Damage, Orientation, Segment, SegmentReader};
use ao_vector::jsonb::{self, Child, ContainerWriter, Type};
use ao_vector::{Kind, Scalar};

use crate::conformance::COMPRESSIONS;
use crate::damage::{corrupt, exercise};
use crate::harness::{File, fill, seal, values_of};
use crate::samples::{NUMERIC_NAN, Random, Sample, Value};

const KEYS: [&str; 6] = ["id", "a", "b", "", "größe", "a rather long key"];

pub fn spec() -> ColumnSpec {
    ColumnSpec { is_jsonb: true, ..ColumnSpec::new(Kind::Bytes) }
}

/// A type, and what a container has for a value of it.
type Json = (Type, Vec<u8>);

fn object(pairs: impl IntoIterator<Item = (String, Json)>) -> Json {
    let pairs: BTreeMap<_, _> = pairs.into_iter().map(|(key, value)| ((key.len(), key), value)).collect();
    let mut bytes = Vec::new();
    let mut writer = ContainerWriter::object(pairs.len(), &mut bytes);
    pairs.keys().for_each(|(_, key)| writer.push_key(key.as_bytes(), &mut bytes));
    pairs.values().for_each(|(of, value)| writer.push(Child { of: *of, bytes: value }, &mut bytes));
    (Type::Object, bytes)
}

fn array(elements: &[Json]) -> Json {
    let mut bytes = Vec::new();
    let mut writer = ContainerWriter::array(elements.len(), &mut bytes);
    elements.iter().for_each(|(of, value)| writer.push(Child { of: *of, bytes: value }, &mut bytes));
    (Type::Array, bytes)
}

/// As a `jsonb` of its own.
fn document(json: Json) -> Vec<u8> {
    let (wrapped, mut bytes) = (array(&[json]).1, Vec::new());
    let Some(jsonb::Value::Array(elements)) = jsonb::Value::of(&wrapped) else { unreachable!() };
    elements.child(0).unwrap().write(&mut bytes);
    bytes
}

/// `shape` decides which keys and types are usual. `odd_percent` of the choices go against it.
fn json(mut shape: Random, depth: usize, odd_percent: usize, random: &mut Random) -> Json {
    if random.below(100) < odd_percent {
        shape = Random(random.bits());
    }
    let mut sample = |of, names: &[&str], shape: &mut Random| match Sample::named(shape.pick(names))
        .values(1, 0, random.bits())
        .remove(0)
    {
        Value::Bytes(bytes) if bytes != NUMERIC_NAN => (of, bytes),
        _ => (Type::Null, Vec::new()),
    };
    match if depth == 0 && odd_percent < 50 { 9 } else { shape.below(if depth < 3 { 10 } else { 7 }) } {
        0..3 => sample(Type::String, &["labels", "sentences", "blobs"], &mut shape),
        3..6 => sample(Type::Number, &["money", "mixed_scales", "far_scales", "huge_numerics"], &mut shape),
        6 => (random.pick(&[Type::False, Type::True, Type::Null]), Vec::new()),
        7 => array(&Vec::from_iter((0..random.below(4)).map(|_| json(Random(shape.0), 3, odd_percent, random)))),
        _ => {
            let mut keys = Vec::from_iter(KEYS.iter().filter(|_| shape.below(3) > 0).map(|&key| key.to_owned()));
            // Beyond 32 children, some words hold ends and not lengths.
            let rare = if random.below(100) < odd_percent { random.pick(&[1, 1, 1, 40]) } else { 0 };
            keys.extend((0..rare).map(|_| format!("k{}", random.below(5000))));
            let value = |key: String| {
                let depth = if key.starts_with('k') { 3 } else { depth + 1 };
                (key, json(Random(shape.bits()), depth, odd_percent, random))
            };
            object(keys.into_iter().map(value))
        }
    }
}

/// Their shape changes now and then. The golden files hold these, so change none.
pub fn documents(rows: usize, seed: u64) -> Vec<Value> {
    let (random, mut values) = (&mut Random(seed), Vec::new());
    while values.len() < rows {
        let (shape, odd_percent) = (random.bits(), random.pick(&[0, 0, 2, 10, 60]));
        let null_percent = random.pick(&[0, 0, 5]);
        for _ in 0..(rows / 4 + 1 + random.below(rows)).min(rows - values.len()) {
            let bytes = document(json(Random(shape), 0, odd_percent, random));
            values.push(match random.below(100) {
                percent if percent < null_percent => Value::Null,
                // PostgreSQL would not have written this one, which must come back all the same.
                99 if odd_percent == 10 => Value::Bytes([bytes, vec![0]].concat()),
                _ => Value::Bytes(bytes),
            });
        }
    }
    values
}

fn follow<'a>(document: &'a Value, keys: &Keys) -> Option<jsonb::Value<'a>> {
    let Value::Bytes(bytes) = document else { return None };
    keys.iter().try_fold(jsonb::Value::of(bytes)?, |value, key| {
        let jsonb::Value::Object(pairs) = value else { return None };
        let is_key = |&at: &usize| matches!(pairs.child(at), Some(jsonb::Value::String(own)) if own == key);
        pairs.child(pairs.count + (0..pairs.count).find(is_key)?)
    })
}

fn json_at(document: &Value, keys: &Keys) -> Value {
    let mut bytes = Vec::new();
    follow(document, keys).map(|value| value.write(&mut bytes)).map_or(Value::Null, |()| Value::Bytes(bytes))
}

fn random_keys(random: &mut Random) -> Keys {
    (0..random.pick(&[1, 1, 2, 3])).map(|_| random.pick(&KEYS).into()).collect()
}

/// Each kind of field at `keys`.
fn fields(keys: &Keys) -> [Field; 6] {
    let cast = |target| Cast { keys: keys.clone(), is_of_text: true, target };
    [
        Field::Json(keys.clone()),
        Field::Text(keys.clone()),
        Field::Cast(cast(Target::Numeric)),
        Field::Condition(Condition::has_keys(keys, &[b"a".to_vec()], true).unwrap()),
        Field::Uncast(cast(Target::Int(32))),
        Field::Condition(Condition::contains(keys, &array(&[(Type::True, Vec::new())]).1).unwrap()),
    ]
}

/// What the first four of [`fields`] give.
fn expected_fields(document: &Value, keys: &Keys) -> [Value; 4] {
    let Some(value) = follow(document, keys) else { return [const { Value::Null }; 4] };
    let (of, mut text) = (Type::of(value), Vec::new());
    value.write_text(&mut text);
    [
        json_at(document, keys),
        if of == Type::Null { Value::Null } else { Value::Bytes(text) },
        if let jsonb::Value::Number(number) = value { Value::Bytes(number.to_vec()) } else { Value::Null },
        Value::Int(follow(document, &[keys.clone(), vec![b"a".to_vec()]].concat()).is_some().into()),
    ]
}

/// Returns how many values came straight from columns.
fn check_paths(file: &mut File, values: &[Value], random: &mut Random) -> usize {
    let (keys, start) = (random_keys(random), random.below(values.len()));
    let mut rows = start as u32..values.len().min(start + 700) as u32;
    let picked: Vec<u32> = (0..rows.len() as u32).step_by(random.pick(&[1, 3])).collect();
    let wanted: Vec<_> = picked.iter().map(|&offset| &values[start + offset as usize]).collect();
    let (reader, source, mut decided) = (&mut file.reader(), &mut file.source, 0);

    let pruned = reader.read_paths(source, 0, &[keys.clone(), random_keys(random)], rows.clone(), Some(&picked));
    for (pruned, whole) in values_of(&pruned.unwrap()).iter().zip(&wanted) {
        assert_eq!(json_at(pruned, &keys), json_at(whole, &keys), "{keys:?}");
    }
    let expected: Vec<_> = wanted.iter().map(|document| expected_fields(document, &keys)).collect();
    let (all_rows, fields) = (rows.clone(), fields(&keys));
    for (number, field) in fields[..4].iter().enumerate() {
        let Some(found) = field.read(reader, source, 0, all_rows.clone(), Some(&picked)).unwrap() else { continue };
        let extent = field.extent(&file.segment, source, 0, Some(&mut rows)).unwrap();
        for (row, value) in values_of(&found.values).into_iter().enumerate() {
            // A cast leaves its undecided rows NULL.
            let is_left = matches!(field, Field::Cast(_)) && value == Value::Null;
            if !is_left && !found.undecided.contains(&(row as u32)) {
                assert_eq!(value, expected[row][number], "field {number} at {keys:?}");
                decided += 1;
            }
            if let Some(extent) = extent.filter(|_| rows.contains(&(rows.start + picked[row]))) {
                let is_null = expected[row][number] == Value::Null;
                assert!(if is_null { extent.may_be_null } else { extent.may_be_present }, "field {number} at {keys:?}");
            }
        }
    }
    decided
}

#[test]
fn documents_and_their_paths_read_back() {
    let mut decided = 0;
    for seed in 0..30 {
        println!("seed {seed}");
        let random = &mut Random(seed);
        let rows = if seed == 0 { 20_000 } else { random.pick(&[9, 300, 2500]) };
        let block_bytes = random.pick(&[None, None, Some(8 << 10)]);
        let spec = ColumnSpec { compression: random.pick(&COMPRESSIONS), block_bytes, ..spec() };
        let columns = [documents(rows, seed), documents(rows, seed + 100)];
        let mut builder = fill(random.pick(&[Orientation::Row, Orientation::Column]), &[spec; 2], &columns);
        for row in (0..rows).step_by(7) {
            assert_eq!(Value::of(builder.value(1, row as u32)), columns[1][row]);
        }
        let mut file = File::open(seal(builder));
        columns.iter().enumerate().for_each(|(column, values)| file.check(column, values));
        decided += (0..12).map(|_| check_paths(&mut file, &columns[0], random)).sum::<usize>();
    }
    assert!(decided > 20_000, "{decided}");
}

#[test]
fn a_million_different_keys_take_bounded_memory() {
    let map = |keys: std::ops::Range<usize>| {
        Value::Bytes(object(keys.map(|key| (format!("key {key}"), (Type::True, Vec::new())))).1)
    };
    let drifting = (0..40_000).map(|row| map(row / 400 * 5..row / 400 * 5 + 5 + row % 3));
    let lone = (0..10_000).map(|row| map(row * 100..row * 100 + 100));
    let values: Vec<_> = lone.chain([map(0..300_000)]).chain(drifting).collect();
    let builder = fill(Orientation::Column, &[spec()], std::slice::from_ref(&values));
    let (memory, bytes) = (builder.memory(), seal(builder));
    assert!(memory < bytes.len() + (24 << 20), "{memory} for a file of {}", bytes.len());
    let mut file = File::open(bytes);
    assert!(file.segment.columns() <= 1024);
    assert!(values_of(&file.reader().read(&mut file.source, 0, 0..values.len() as u32, None).unwrap()) == values);
}

#[test]
fn a_field_reads_only_its_own_pages() {
    let random = &mut Random(1);
    let event = |_| {
        let pairs = KEYS.map(|key| (key.to_owned(), (Type::String, random.bytes(if key == "a" { 2 } else { 30 }))));
        Value::Bytes(object(pairs).1)
    };
    let mut file = File::of_column(spec(), &Vec::from_iter((0..30_000).map(event)));
    let found = Field::Text(vec![b"a".to_vec()]).read(&mut file.reader(), &mut file.source, 0, 0..30_000, None);
    let found = found.unwrap().unwrap();
    assert!(found.undecided.is_empty() && matches!(found.values.get(29_999), Scalar::Bytes([_, _])));
    assert!(file.source.touched.len() * 8192 < file.source.bytes.len() / 25);
}

fn read_fields(source: &mut Vec<u8>, rows: u32, random: &mut Random) -> Result<(), Damage> {
    let len = source.len() as u64;
    let segment = Rc::new(Segment::open(source, len)?);
    let (mut reader, keys) = (SegmentReader::new(segment.clone()), random_keys(random));
    for field in fields(&keys) {
        field.extent(&segment, source, 0, Some(&mut (0..rows)))?;
        field.read(&mut reader, source, 0, 0..rows, None)?.inspect(|found| drop(values_of(&found.values)));
    }
    reader.read_paths(source, 0, &[keys], 0..rows, None).map(drop)
}

#[test]
fn no_damage_to_paths_makes_a_reader_panic() {
    let mut noticed = 0;
    for seed in 0..6 {
        let (random, values) = (&mut Random(seed), documents(60, seed));
        let intact = File::of_column(spec(), &values).source.bytes;
        for round in 0..200 {
            let mut bytes = intact.clone();
            corrupt(&mut bytes, random);
            noticed += usize::from(read_fields(&mut bytes, 60, random).is_err());
            if round % 10 == 0 {
                _ = exercise(&mut bytes, &values, random);
            }
        }
    }
    assert!(noticed > 0);
}
