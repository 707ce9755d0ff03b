//! Groups and aggregates equal those of a row-by-row model, whatever form the vectors have.

mod plain;

use std::collections::BTreeMap;
use std::rc::Rc;

use ao_vector::accumulate::{Builtin, Output, Overflow};
use ao_vector::group::{GroupIndex, KeyColumn, NO_GROUP};
use ao_vector::grouping::{Aggregate, Grouping, Partitions};
use ao_vector::key::{ForeignKey, KeyHasher, KeyKind};
use ao_vector::{Batch, BytesBuilder, Data, Dictionary, Kind, Scalar, Vector, VectorBuilder, numeric};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn vector<'a>(kind: Kind, values: impl IntoIterator<Item = Scalar<'a>>) -> Vector {
    let mut builder = VectorBuilder::new(kind);
    values.into_iter().for_each(|value| builder.push(value));
    builder.finish()
}

fn decimal(units: i128, scale: u8) -> Scalar<'static> {
    Scalar::Decimal { units, scale }
}

fn reversed_dictionary(flat: &Vector) -> Vector {
    let codes: Vec<u32> = (0..flat.len as u32).rev().collect();
    let dictionary = Dictionary::new(flat.take(&codes));
    Vector { len: flat.len, data: Data::Dictionary { codes: Rc::new(codes), dictionary }, nulls: None }
}

fn hashes(kind: KeyKind, values: &Vector) -> Vec<u64> {
    let (mut key, mut hashes) = (KeyHasher::new(kind), vec![0; values.len]);
    let normalized = key.normalize(values);
    key.hash(&normalized, &mut hashes);
    hashes
}

fn groups_of(kind: Kind, equality: KeyKind, values: Vector) -> Vec<usize> {
    let mut index = GroupIndex::new(&[KeyColumn { kind, equality: Some(equality) }], 1 << 20);
    let mut groups = Vec::new();
    index.insert(&Batch { len: values.len, columns: vec![values] }).for_each(|group, _| groups.push(group));
    // Each row is named by the first that shares its group.
    groups.iter().map(|group| groups.iter().position(|other| other == group).unwrap()).collect()
}

#[test]
fn equal_values_share_a_group() {
    let floats = [0.0, -0.0, f64::NAN, -f64::NAN, 1.0].map(Scalar::Float);
    assert_eq!(groups_of(Kind::Float, KeyKind::Float, vector(Kind::Float, floats)), [0, 0, 2, 2, 4]);
    let padded = [Scalar::Bytes(b"a"), Scalar::Bytes(b"a  "), Scalar::Bytes(b" "), Scalar::Bytes(b""), Scalar::Null];
    assert_eq!(groups_of(Kind::Bytes, KeyKind::PaddedBytes, vector(Kind::Bytes, padded)), [0, 0, 2, 2, 4]);
    let numbers = [decimal(10, 1), decimal(100, 2), decimal(10, 0), decimal(0, 3), decimal(0, 0)];
    assert_eq!(groups_of(Kind::Numeric, KeyKind::Numeric, vector(Kind::Numeric, numbers)), [0, 0, 2, 3, 3]);
}

/// Equal modulo 10, with a hash that tells almost nothing.
struct LastDigit;

impl ForeignKey for LastDigit {
    fn hash(&self, value: Scalar<'_>) -> u32 {
        matches!(value, Scalar::Int(value) if value % 2 == 0).into()
    }

    fn equal(&self, left: Scalar<'_>, right: Scalar<'_>) -> bool {
        matches!((left, right), (Scalar::Int(left), Scalar::Int(right)) if left % 10 == right % 10)
    }
}

#[test]
fn keys_with_one_hash_stay_apart() {
    let values = vector(Kind::Int, [1, 3, 11, 2, 13, 5, 100_000_012].map(Scalar::Int));
    assert_eq!(groups_of(Kind::Int, KeyKind::Foreign(Rc::new(LastDigit)), values), [0, 1, 0, 3, 1, 5, 3]);

    let batch = |values: [i64; 4]| Batch { len: 4, columns: vec![vector(Kind::Int, values.map(Scalar::Int))] };
    let column = KeyColumn { kind: Kind::Int, equality: Some(KeyKind::Foreign(Rc::new(LastDigit))) };
    let mut index = GroupIndex::new(&[column], 0);
    let known = index.insert(&batch([1, 3, 2, 1])).of_each_row();
    assert_eq!(index.find(&batch([13, 5, 12, 21])), [known[1], NO_GROUP, known[2], known[0]]);
}

fn builtin(name: &str, argument: &str) -> Builtin {
    Builtin::find(plain::signature(name, &[argument], argument)).unwrap()
}

fn state_of(builtin: &Builtin) -> Aggregate {
    Aggregate { accumulator: builtin.accumulator(&plain::Plain), arguments: 1 }
}

fn aggregate(builtin: Builtin, values: Vector) -> Result<Vector, Overflow> {
    let mut grouping = Grouping::new(&[], vec![state_of(&builtin)], 0);
    grouping.add(&Batch { len: values.len, columns: vec![Vector::constant(Scalar::Int(1), values.len), values] })?;
    Ok(grouping.finish(&[0], &[(0, builtin.entry.output)])?.columns.remove(0))
}

#[test]
fn results_have_the_digits_that_postgresql_prints() {
    let values = || vector(Kind::Int, [1, 2, 4].map(Scalar::Int));
    let result = |name| aggregate(builtin(name, "int4"), values()).unwrap();
    assert_eq!(result("avg").get(0), decimal(23_333_333_333_333_333, 16));
    let deviation = result("stddev");
    assert_eq!(deviation.get(0), decimal(15_275_252_316_519_467, 16));
}

#[test]
fn sums_go_on_past_128_bits() {
    let values =
        vector(Kind::Numeric, [i128::MAX, i128::MAX, -i128::MAX, -i128::MAX, 7].map(|units| decimal(units, 2)));
    assert_eq!(aggregate(builtin("sum", "numeric"), values).unwrap().get(0), decimal(7, 2));
}

#[test]
fn floats_overflow_as_in_postgresql() {
    let error = |kernel, values: [f64; 2]| aggregate(kernel, vector(Kind::Float, values.map(Scalar::Float))).err();
    assert_eq!(error(builtin("sum", "float8"), [f64::MAX, f64::MAX]), Some(Overflow::Float));
    assert_eq!(error(builtin("sum", "float8"), [f64::MAX, f64::INFINITY]), None);
    assert_eq!(error(builtin("sum", "float4"), [f32::MAX.into(), f32::MAX.into()]), Some(Overflow::Float));
    assert_eq!(error(builtin("avg", "float8"), [1.0, 1e200]), Some(Overflow::Float));
}

/// Two keys, whether the filter passes, a value with its scale, and how often the row repeats.
type Row = (Option<i64>, Option<u8>, bool, Option<(i64, u8)>, usize);

fn batch_of(rows: &[Row], as_dictionary: bool) -> Batch {
    let texts: Vec<_> = rows.iter().map(|row| row.1.map(|len| vec![b'x'; len.into()])).collect();
    let numbers = vector(Kind::Int, rows.iter().map(|row| row.0.map_or(Scalar::Null, Scalar::Int)));
    let mut texts = vector(Kind::Bytes, texts.iter().map(|text| text.as_deref().map_or(Scalar::Null, Scalar::Bytes)));
    let filter = vector(Kind::Int, rows.iter().map(|row| Scalar::Int(row.2.into())));
    let values = rows.iter().map(|row| row.3.map_or(Scalar::Null, |(units, scale)| decimal(units.into(), scale)));
    let mut values = vector(Kind::Numeric, values);
    if as_dictionary {
        (texts, values) = (reversed_dictionary(&texts), reversed_dictionary(&values));
    }
    let mut columns = vec![numbers, texts];
    (0..3).for_each(|_| columns.extend([filter.clone(), values.clone()]));
    let repeated: Vec<u32> = (0..).zip(rows).flat_map(|(position, row)| vec![position; row.4]).collect();
    Batch { len: rows.len(), columns }.take(&repeated)
}

fn grouping() -> Grouping {
    let keys = [(Kind::Int, KeyKind::Int), (Kind::Bytes, KeyKind::Bytes)];
    let keys = keys.map(|(kind, equality)| KeyColumn { kind, equality: Some(equality) });
    let aggregates = [("count", "any"), ("sum", "numeric"), ("min", "numeric")]
        .map(|(name, argument)| state_of(&builtin(name, argument)));
    Grouping::new(&keys, aggregates.into(), 1 << 20)
}

/// For each key: the count, the sum and its scale, and the minimum. Numbers are in thousandths.
type Results = BTreeMap<(Option<i64>, Option<u8>), (i64, Option<(i128, u8)>, Option<i128>)>;

fn thousandths(units: i128, scale: u8) -> i128 {
    numeric::upscale(units, 3 - scale).unwrap()
}

fn model(rows: impl Iterator<Item = Row>) -> Results {
    let mut results = Results::new();
    for (number, text, passes, value, repeats) in rows {
        let (count, sum, least) = results.entry((number, text)).or_default();
        if let Some((units, scale)) = value.filter(|_| passes) {
            let (value, (total, shown)) = (thousandths(units.into(), scale), sum.unwrap_or_default());
            *count += repeats as i64;
            *sum = Some((total + value * repeats as i128, shown.max(scale)));
            *least = Some(least.unwrap_or(value).min(value));
        }
    }
    results
}

fn collect(grouping: &mut Grouping, results: &mut Results) {
    let groups: Vec<u32> = (0..grouping.len() as u32).collect();
    let batch = grouping.finish(&groups, &[0, 1, 2].map(|aggregate| (aggregate, Output::Value))).unwrap();
    for row in 0..batch.len {
        let int =
            |column: usize| if let Scalar::Int(value) = batch.columns[column].get(row) { Some(value) } else { None };
        let text = if let Scalar::Bytes(text) = batch.columns[1].get(row) { Some(text.len() as u8) } else { None };
        let number = |column: usize| match batch.columns[column].get(row) {
            Scalar::Decimal { units, scale } => Some((thousandths(units, scale), scale)),
            _ => None,
        };
        let earlier = results.insert((int(0), text), (int(2).unwrap(), number(3), number(4).map(|least| least.0)));
        assert_eq!(earlier, None, "a group came twice");
    }
}

fn batches() -> impl Strategy<Value = Vec<(Vec<Row>, bool)>> {
    (prop_oneof![0..64u32, 58..64u32], 1..20u8, 1..5u8, prop_oneof![Just(2usize), 2..60usize]).prop_flat_map(
        |(shift, texts, scales, repeats)| {
            let number = prop::option::weighted(0.9, any::<i64>().prop_map(move |number| number >> shift));
            let value = prop::option::weighted(0.8, (any::<i64>().prop_map(move |units| units >> shift), 0..scales));
            let row = (number, prop::option::weighted(0.9, 0..texts), prop::bool::weighted(0.9), value, 1..repeats);
            prop::collection::vec((prop::collection::vec(row, 1..150), any::<bool>()), 1..6)
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_numeric_hashes_alike_in_every_form(units in -i128::MAX.., shift in 0..127u32, scale in 0..30u8, more in 0..8u8) {
        let units = units >> shift;
        let (padded, padded_scale) = numeric::upscale(units, more).map_or((units, scale), |padded| (padded, scale + more));
        let mut payloads = BytesBuilder::default();
        payloads.push_with(|out| numeric::write_payload(padded, padded_scale, out));
        let stored = Vector { len: 1, data: Data::Bytes(payloads.finish()), nulls: None };
        let expected = hashes(KeyKind::Numeric, &Vector::constant(decimal(units, scale), 1));
        prop_assert_eq!(&hashes(KeyKind::Numeric, &stored), &expected);
        prop_assert_eq!(&hashes(KeyKind::Numeric, &reversed_dictionary(&stored)), &expected);
        prop_assert_ne!(hashes(KeyKind::Numeric, &Vector::constant(decimal(units ^ 1, scale), 1)), expected);
    }

    #[test]
    fn groups_match_the_model(batches in batches()) {
        let expected = model(batches.iter().flat_map(|(rows, _)| rows.clone()));
        let (mut whole, mut part) = (grouping(), grouping());
        let mut partitions = [grouping(), grouping(), grouping(), grouping()];
        for (rows, as_dictionary) in &batches {
            let batch = batch_of(rows, *as_dictionary);
            whole.add(&batch).unwrap();
            part.add(&batch).unwrap();
            for (groups, partition) in Partitions::new(part.group_hashes(), 0, 0, 2).iter().zip(&mut partitions) {
                partition.merge(&part.export(groups)).unwrap();
            }
            part.clear();
        }
        let (mut at_once, mut merged) = (Results::new(), Results::new());
        collect(&mut whole, &mut at_once);
        partitions.iter_mut().for_each(|partition| collect(partition, &mut merged));
        prop_assert_eq!(&at_once, &expected);
        prop_assert_eq!(&merged, &expected);
    }
}
