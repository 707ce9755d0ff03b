//! Where blocks end, what they cost in space and memory, and how little a lookup reads.

use ao_format::{ColumnSpec, Compression, Orientation, ROW_ALIGNMENT, SegmentBuilder};
use ao_vector::{Kind, Scalar};

use crate::harness::{File, fill, seal};
use crate::samples::{Random, Sample, Value};

fn table(names: &[&str], rows: usize) -> (Vec<ColumnSpec>, Vec<Vec<Value>>) {
    names
        .iter()
        .map(|name| Sample::named(name))
        .map(|sample| (ColumnSpec::new(sample.kind), sample.values(rows, 0, 5)))
        .unzip()
}

fn edges(file: &mut File, column: usize) -> Vec<u32> {
    file.blocks(column).iter().map(|block| block.rows.end).collect()
}

#[test]
fn default_blocks_are_aligned() {
    let (specs, mut columns) = table(&["small", "sentences"], 17_000);
    columns[1] = (0..17_000).map(|seed| Value::Bytes(Random(seed).words(20))).collect();
    let mut file = File::write(Orientation::Column, &specs, &columns);
    assert_eq!(edges(&mut file, 0), [ROW_ALIGNMENT, 2 * ROW_ALIGNMENT, 17_000]);
    assert_eq!(edges(&mut file, 1), (1..=8).map(|block| block * 2048).chain([17_000]).collect::<Vec<_>>());
}

#[test]
fn blocksize_bounds_the_raw_bytes() {
    let (mut specs, columns) = table(&["small", "sentences"], 70_000);
    for limit in [8 << 10, 100_000, 2 << 20] {
        specs.iter_mut().for_each(|spec| spec.block_bytes = Some(limit));
        let mut file = File::write(Orientation::Column, &specs, &columns);
        let largest = file.blocks(1).iter().map(|block| block.raw_bytes).max().unwrap();
        assert!((u64::from(limit) / 3..=limit.into()).contains(&largest), "{largest} of {limit}");

        let mut file = File::write(Orientation::Row, &specs, &columns);
        for (left, right) in file.blocks(0).iter().zip(file.blocks(1)) {
            assert!(left.rows == right.rows && left.raw_bytes + right.raw_bytes <= limit.into());
        }
    }
}

#[test]
fn a_huge_value_has_a_block_to_itself() {
    let (mut specs, mut columns) = table(&["small", "sentences"], 200);
    columns[1][100] = Value::Bytes(Random(6).words(3000).repeat(900));
    for (orientation, compression) in [(Orientation::Row, Compression::Auto), (Orientation::Column, Compression::None)]
    {
        specs[1].compression = compression;
        let mut file = File::write(orientation, &specs, &columns);
        assert_eq!(edges(&mut file, 1), [100, 101, 200]);
        assert_eq!(file.source.bytes.len() < 1 << 20, compression == Compression::Auto);
        file.check(1, &columns[1]);
    }
}

#[test]
fn codecs_are_used_as_asked() {
    let values: Vec<_> =
        (0..5000).map(|row| Value::Int(Random(row % 100).below(1 << 16) as i64 + row as i64 / 4000)).collect();
    let values: Vec<_> = values.into_iter().cycle().take(8000).collect();
    for (compression, level, codec) in [
        (Compression::Auto, 0, "none"),
        (Compression::None, 0, "none"),
        (Compression::Zlib, 9, "zlib"),
        (Compression::Zstd, 19, "zstd"),
        (Compression::Lz4, 0, "lz4"),
        (Compression::RleType, 1, "none"),
        (Compression::RleType, 4, "zlib"),
        (Compression::RleType, 5, "zstd"),
    ] {
        let mut file = File::of_column(ColumnSpec { compression, level, ..ColumnSpec::new(Kind::Int) }, &values);
        assert_eq!(file.describe(0).codec, codec);
        file.check(0, &values);
    }
}

#[test]
fn auto_compresses_only_bulky_values() {
    for (words, repeats, codec) in [(8, 1, "none"), (8, 10, "lz4"), (500, 1, "zstd")] {
        let values: Vec<_> = (0..2000).map(|seed| Value::Bytes(Random(seed).words(words).repeat(repeats))).collect();
        let mut file = File::of_column(ColumnSpec::new(Kind::Bytes), &values);
        assert_eq!(file.describe(0).codec, codec);
        file.check(0, &values);
    }
}

#[test]
fn nulls_take_little_space() {
    for (name, null_percent, most_bits_per_row) in [("small", 0, 10.2), ("hashes", 99, 1.2), ("uuids", 99, 1.9)] {
        let sample = Sample::named(name);
        let file = File::of_column(ColumnSpec::new(sample.kind), &sample.values(50_000, null_percent, 7));
        let bits_per_row = file.source.bytes.len() as f64 * 8.0 / 50_000.0;
        assert!(bits_per_row <= most_bits_per_row, "{name}: {bits_per_row}");
    }
}

#[test]
fn a_lookup_reads_a_page_or_two_for_each_column() {
    let (specs, columns) =
        table(&["hashes", "falling", "short_runs", "prices", "money", "labels", "sentences", "uuids"], 60_000);
    for orientation in [Orientation::Column, Orientation::Row] {
        let mut file = File::write(orientation, &specs, &columns);
        let mut pages = 0;
        for lookup in 0..=100 {
            let mut reader = file.reader();
            (0..specs.len()).for_each(|column| _ = reader.value(&mut file.source, column, lookup * 599).unwrap());
            // The first one reads the footer.
            pages += std::mem::take(&mut file.source.touched).len() * usize::from(lookup > 0);
        }
        assert!(pages <= 100 * specs.len() * 3 / 2, "{pages}");
    }
}

#[test]
fn a_lookup_leaves_a_large_dictionary_unread() {
    let random = &mut Random(8);
    let values: Vec<_> =
        (0..40_000).map(|row| Value::Bytes(Random(row / 8 + random.bits() % 500).bytes(100))).collect();
    let mut file = File::of_column(ColumnSpec::new(Kind::Bytes), &values);
    assert_eq!(Value::of(file.reader().value(&mut file.source, 0, 30_000).unwrap()), values[30_000]);
    assert!(file.source.touched.len() <= 6 && file.segment.memory() < 10_000);
    assert!(file.segment.dictionary(&mut file.source, 0, 30_000).unwrap().is_some());
    assert!(file.segment.memory() > 500_000);
}

#[test]
fn a_builder_holds_little_more_than_the_file() {
    let (specs, columns) = table(&["serial", "small", "labels", "sentences"], 300_000);
    assert!(SegmentBuilder::new(Orientation::Column, specs.clone()).memory() < 1500);
    let builder = fill(Orientation::Column, &specs, &columns);
    let (memory, raw_bytes) = (builder.memory(), builder.raw_bytes());
    let size = seal(builder).len();
    assert!((size..size + (1 << 20)).contains(&memory) && raw_bytes > 4 * size as u64, "{memory} for {size}");
}

#[test]
fn tables_have_from_0_to_1600_columns() {
    for orientation in [Orientation::Row, Orientation::Column] {
        let mut builder = SegmentBuilder::new(orientation, Vec::new());
        (0..10_000).for_each(|_| builder.end_row());
        let file = File::open(seal(builder));
        assert_eq!((file.segment.rows(), file.segment.columns()), (10_000, 0));

        let columns: Vec<Vec<_>> =
            (0..1600).map(|column| (0..2100).map(|row| Value::Int(row % 7 * column)).collect()).collect();
        let mut file = File::write(orientation, &[ColumnSpec::new(Kind::Int); 1600], &columns);
        assert_eq!(file.reader().value(&mut file.source, 1599, 2099), Ok(Scalar::Int(6 * 1599)));
        assert!(file.reader().value(&mut file.source, 0, 2100).is_err());
    }
}
