//! Files that were written once, and that every later build must read. A missing one is written anew.

use std::collections::BTreeSet;
use std::path::Path;

use ao_format::{ColumnSpec, Compression, KeyColumn, Numbering, Orientation, Sought};
use ao_vector::Kind;

use crate::documents::{self, documents};
use crate::harness::File;
use crate::large_tables::golden_values;
use crate::samples::{SAMPLES, Sample, Value};
use crate::sorting::{check_rows, sort};

fn open(name: &str, write: impl FnOnce() -> File) -> File {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden").join(name);
    let Ok(bytes) = std::fs::read(&path) else {
        std::fs::write(&path, write().source.bytes).unwrap();
        panic!("{} was missing, and has been written", path.display());
    };
    File::open(bytes)
}

/// Returns the encodings and codecs that the file has.
fn check(name: &str, orientation: Orientation, specs: &[ColumnSpec], columns: &[Vec<Value>]) -> BTreeSet<&'static str> {
    let mut file = open(name, || File::write(orientation, specs, columns));
    let mut names = BTreeSet::new();
    for (column, values) in columns.iter().enumerate().take(file.segment.columns()) {
        file.check(column, values);
        let report = file.describe(column);
        names.extend(report.encodings.into_iter().chain([report.codec]));
    }
    names
}

#[test]
fn every_encoding_is_still_read() {
    let specs: Vec<_> = SAMPLES.iter().map(|sample| ColumnSpec::new(sample.kind)).collect();
    let columns: Vec<_> = SAMPLES.iter().map(|sample| sample.values(520, 0, 1)).collect();
    let names = check("encodings.segment", Orientation::Column, &specs, &columns);
    assert_eq!(names, SAMPLES.iter().flat_map(|sample| sample.encodings).copied().chain(["none"]).collect());
}

#[test]
fn row_blocks_codecs_and_nulls_are_still_read() {
    let table = [
        ("sentences", 2, Compression::Zlib),
        ("sentences", 40, Compression::Zstd),
        ("far_scales", 0, Compression::Lz4),
        ("mixed_scales", 97, Compression::None),
        ("odd_prices", 70, Compression::Auto),
        ("labels", 20, Compression::RleType),
    ];
    let (specs, columns): (Vec<_>, Vec<_>) = table
        .map(|(name, null_percent, compression)| {
            let sample = Sample::named(name);
            let spec = ColumnSpec { compression, block_bytes: Some(8 << 10), ..ColumnSpec::new(sample.kind) };
            (spec, sample.values(1200, null_percent, 1))
        })
        .into_iter()
        .unzip();
    assert!(File::write(Orientation::Row, &specs, &columns).blocks(0).len() > 16, "more than one shelf");
    let names = check("rows.segment", Orientation::Row, &specs, &columns);
    assert!(["zlib", "zstd", "lz4", "fsst"].iter().all(|name| names.contains(name)), "{names:?}");
}

/// Version 2.
#[test]
fn paths_and_wide_numerics_are_still_read() {
    let numerics = ["quotients", "wide_numerics", "far_scales"].map(Sample::named);
    let mut specs = numerics.map(|sample| ColumnSpec::new(sample.kind)).to_vec();
    let mut columns = numerics.map(|sample| sample.values(300, 5, 1)).to_vec();
    specs.push(ColumnSpec { block_bytes: Some(16 << 10), ..documents::spec() });
    columns.push(documents(300, 3));
    let names = check("paths.segment", Orientation::Column, &specs, &columns);
    assert!(names.contains("paths") && names.contains("scaled"), "{names:?}");
}

/// Version 2.
#[test]
fn a_large_symbol_table_is_still_read() {
    let spec = ColumnSpec { compression: Compression::Zstd, ..ColumnSpec::new(Kind::Bytes) };
    let names = check("large_table.segment", Orientation::Column, &[spec], &[golden_values()]);
    assert!(names.contains("fsst12"), "{names:?}");
}

/// Version 2, with two zones of Bloom filters for each kind.
#[test]
fn a_sorted_file_with_bloom_filters_is_still_read() {
    let samples = ["small", "odd_prices", "mixed_scales", "labels"].map(Sample::named);
    let specs = samples.map(|sample| ColumnSpec { has_bloom_filters: true, ..ColumnSpec::new(sample.kind) });
    let columns = samples.map(|sample| sample.values(8300, 97, 1));
    let key = [KeyColumn { attribute: 3, is_descending: true, nulls_first: false }];
    let mut file = open("sorted.segment", || sort(Orientation::Column, &specs, &columns, &key, Numbering::Ascending));
    assert!(!file.segment.is_in_number_order() && file.segment.is_sorted_by(&mut file.source, &key).unwrap());
    let ranks = check_rows(&mut file, &columns);
    for (column, values) in columns.iter().enumerate() {
        for (position, &rank) in (0..).zip(&ranks).filter(|(_, rank)| values[**rank as usize] != Value::Null) {
            let none = Sought { kind: specs[column].kind, fingerprints: Vec::new() };
            let sought = none.with([values[rank as usize].scalar()]).unwrap();
            let zones = file.segment.zones_with(&mut file.source, column, &sought).unwrap().unwrap();
            assert!(zones.include(position), "column {column} at {position}");
        }
    }
}
