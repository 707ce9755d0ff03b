//! Every encoding gives back what it was given, however it is read.

use ao_format::{ColumnSpec, Compression, Orientation, SegmentBuilder};
use ao_vector::{Batch, Kind};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::harness::{File, fill, seal};
use crate::samples::{Random, SAMPLES, Sample, Value};

pub const COMPRESSIONS: [Compression; 6] = [
    Compression::Auto,
    Compression::None,
    Compression::Zlib,
    Compression::Zstd,
    Compression::Lz4,
    Compression::RleType,
];

#[test]
fn each_sample_gets_its_encoding() {
    for sample in SAMPLES {
        let mut file = File::of_column(ColumnSpec::new(sample.kind), &sample.values(4000, 0, 1));
        assert_eq!(file.describe(0).encodings, sample.encodings, "{}", sample.name);
    }
}

#[test]
fn each_sample_reads_back_at_any_size_and_share_of_nulls() {
    let sizes = [(0, 0), (1, 0), (2, 50), (65, 0), (257, 20), (8191, 1), (8192, 50), (8193, 98), (20_000, 0)];
    for sample in SAMPLES {
        for (rows, null_percent) in sizes {
            println!("{} rows of {}", rows, sample.name);
            let values = sample.values(rows, null_percent, 2);
            File::of_column(ColumnSpec::new(sample.kind), &values).check(0, &values);
        }
    }
}

#[test]
fn random_tables_read_back_with_any_options() {
    for seed in 0..60 {
        println!("seed {seed}");
        let random = &mut Random(seed);
        let rows = random.below(1 << (seed % 16)) + 1;
        let (mut specs, mut columns) = (Vec::new(), Vec::new());
        for _ in 0..3 {
            // The column changes its nature as it goes.
            let kind = SAMPLES[random.below(SAMPLES.len())].kind;
            let alike: Vec<&Sample> = SAMPLES.iter().filter(|sample| sample.kind == kind).collect();
            let mut values = Vec::new();
            while values.len() < rows {
                let (len, null_percent) = (1 + random.below(rows - values.len()), random.pick(&[0, 0, 3, 60, 100]));
                values.extend(random.pick(&alike).values(len, null_percent, seed));
            }
            let block_bytes = random.pick(&[None, None, Some(8 << 10), Some(2 << 20)]);
            specs.push(ColumnSpec {
                compression: random.pick(&COMPRESSIONS),
                level: random.below(7) as u8,
                block_bytes,
                ..ColumnSpec::new(kind)
            });
            columns.push(values);
        }
        let mut builder = fill(random.pick(&[Orientation::Row, Orientation::Column]), &specs, &columns);
        for row in (0..rows).chain((0..20).map(|_| random.below(rows))) {
            (0..3).for_each(|column| assert_eq!(Value::of(builder.value(column, row as u32)), columns[column][row]));
        }
        let mut file = File::open(seal(builder));
        columns.iter().enumerate().for_each(|(column, values)| file.check(column, values));
    }
}

#[test]
fn batches_that_were_read_can_be_appended() {
    let specs: Vec<_> = SAMPLES.iter().map(|sample| ColumnSpec::new(sample.kind)).collect();
    let columns: Vec<_> = SAMPLES.iter().map(|sample| sample.values(3000, 10, 3)).collect();
    let mut file = File::write(Orientation::Column, &specs, &columns);
    let mut reader = file.reader();
    let vectors = (0..specs.len()).map(|column| reader.read(&mut file.source, column, 0..3000, None).unwrap());
    let mut builder = SegmentBuilder::new(Orientation::Row, specs.clone());
    builder.append(&Batch { len: 3000, columns: vectors.collect() });
    let mut copy = File::open(seal(builder));
    columns.iter().enumerate().for_each(|(column, values)| copy.check(column, values));
}

#[test]
fn a_full_dictionary_gives_way() {
    let random = &mut Random(4);
    let values: Vec<_> =
        (0..250_000).map(|row| Value::Bytes((row / 2048 * 900 + random.below(900)).to_string().into())).collect();
    let mut file = File::of_column(ColumnSpec::new(Kind::Bytes), &values);
    let report = file.describe(0);
    assert!((60_000..65_536).contains(&report.dictionary_entries) && report.encodings.contains(&"fsst"), "{report:?}");
    file.check(0, &values);
}

#[test]
fn more_distinct_values_than_a_block_has_rows_get_a_dictionary() {
    let random = &mut Random(4);
    let values: Vec<_> =
        (0..100_000).map(|_| Value::Bytes(format!("customer {}", random.below(20_000)).into())).collect();
    let report = File::of_column(ColumnSpec::new(Kind::Bytes), &values).describe(0);
    assert_eq!(report.encodings, ["bit-packed", "dictionary"]);

    // The first of these shorter blocks shows too few repeats.
    let mut file = File::write(Orientation::Row, &[ColumnSpec::new(Kind::Bytes)], &[values]);
    assert!(file.segment.dictionary(&mut file.source, 0, 99_999).unwrap().is_some());
}

/// Runs of values, with NULLs among them.
fn column(value: impl Strategy<Value = Value>) -> impl Strategy<Value = Vec<Value>> {
    let run = (prop::option::weighted(0.9, value), prop_oneof![8 => Just(1), 1 => 1..70usize]);
    prop::collection::vec(run, 0..300)
        .prop_map(|runs| runs.into_iter().flat_map(|(value, len)| vec![value.unwrap_or(Value::Null); len]).collect())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_integers_read_back(values in (0..64u32, any::<i64>(), 1..1000i64).prop_flat_map(|(shift, base, factor)| {
        column(any::<i64>().prop_map(move |int| Value::Int((int >> shift).wrapping_mul(factor).wrapping_add(base))))
    })) {
        File::of_column(ColumnSpec::new(Kind::Int), &values).check(0, &values);
    }

    #[test]
    fn any_floats_read_back(values in (0..20i32, 0..64u32).prop_flat_map(|(places, shift)| {
        let decimal = any::<i64>().prop_map(move |digits| (digits >> shift) as f64 / 10f64.powi(places));
        column(prop_oneof![20 => decimal, 1 => prop::num::f64::ANY].prop_map(|float| Value::Float(float.to_bits())))
    })) {
        File::of_column(ColumnSpec::new(Kind::Float), &values).check(0, &values);
    }

    #[test]
    fn any_strings_read_back(values in column(
        prop::collection::vec(prop::sample::select(&[0, 1, b'a', b'b', 0xfe, 0xff]), 0..120).prop_map(Value::Bytes)
    )) {
        File::of_column(ColumnSpec::new(Kind::Bytes), &values).check(0, &values);
    }
}
