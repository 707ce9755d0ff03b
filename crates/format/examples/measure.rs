//! Measures the size and speed of each column's encoding, on the first million rows of a file in COPY's text format.
//!
//! `cargo run --release -p ao-format --example measure -- FILE TYPES [row] [zstd | zlib | lz4 | none]`
//!
//! TYPES has a letter for each column: `i` integer, `d` date or timestamp, `b` boolean, `f` float, `n` numeric,
//! `u` uuid, `t` text. Fields are separated by tabs.

use std::error::Error;
use std::fs::File;
use std::hint::black_box;
use std::io::{BufRead, BufReader};
use std::rc::Rc;
use std::time::Instant;

use ao_format::{ColumnSpec, Compression, Orientation, Segment, SegmentBuilder, SegmentReader};
use ao_vector::numeric::write_payload;
use ao_vector::{BATCH_ROWS, Kind, Scalar, Vector, VectorBuilder};

const MAX_ROWS: usize = 1 << 20;

type Outcome<T> = Result<T, Box<dyn Error>>;

fn kind_of(letter: char) -> Kind {
    match letter {
        'f' => Kind::Float,
        'n' => Kind::Numeric,
        'u' | 't' => Kind::Bytes,
        _ => Kind::Int,
    }
}

/// Days, or microseconds if there is a time. Months have 31 days, which is close enough for sizes.
fn parse_time(field: &str) -> Outcome<i64> {
    let parts = field.split(['-', ' ', ':', '.', '+']).zip([0, 12, 31, 24, 60, 60]);
    let time =
        parts.into_iter().try_fold(0, |time, (part, radix)| part.parse().map(|part: i64| time * radix + part))?;
    Ok(if field.contains(':') { time * 1_000_000 } else { time })
}

fn push_field(letter: char, field: &str, column: &mut VectorBuilder) -> Outcome<()> {
    let mut bytes = Vec::new();
    column.push(match letter {
        _ if field == "\\N" => Scalar::Null,
        'i' => Scalar::Int(field.parse()?),
        'd' => Scalar::Int(parse_time(field)?),
        'b' => Scalar::Int((field == "t").into()),
        'f' => Scalar::Float(field.parse()?),
        'n' => {
            let scale = field.split_once('.').map_or(0, |(_, places)| places.len() as u8);
            write_payload(field.replace('.', "").parse()?, scale, &mut bytes);
            Scalar::Bytes(&bytes)
        }
        'u' => {
            bytes.extend(u128::from_str_radix(&field.replace('-', ""), 16)?.to_be_bytes());
            Scalar::Bytes(&bytes)
        }
        _ => Scalar::Bytes(field.as_bytes()),
    });
    Ok(())
}

/// Numerics stay bytes, as they come from PostgreSQL.
fn load(path: &str, types: &str) -> Outcome<Vec<Vector>> {
    let builder = |letter| VectorBuilder::new(if letter == 'n' { Kind::Bytes } else { kind_of(letter) });
    let mut columns: Vec<_> = types.chars().map(builder).collect();
    for line in BufReader::new(File::open(path)?).lines().take(MAX_ROWS) {
        for ((field, letter), column) in line?.split('\t').zip(types.chars()).zip(&mut columns) {
            push_field(letter, field, column)?;
        }
    }
    Ok(columns.into_iter().map(VectorBuilder::finish).collect())
}

fn encode(orientation: Orientation, specs: &[ColumnSpec], columns: &[Vector], rows: usize) -> Vec<u8> {
    let mut builder = SegmentBuilder::new(orientation, specs.to_vec());
    builder.append(&ao_vector::Batch { len: rows, columns: columns.to_vec() });
    builder.finish().parts().collect::<Vec<_>>().concat()
}

fn open(file: &mut Vec<u8>) -> Outcome<Rc<Segment>> {
    let len = file.len() as u64;
    Ok(Rc::new(Segment::open(file, len)?))
}

/// The nanoseconds for each of `count` things, in the fastest of a few runs.
fn time<T>(count: usize, mut work: impl FnMut() -> T) -> f64 {
    let runs = (0..5).map(|_| {
        let start = Instant::now();
        black_box(work());
        start.elapsed()
    });
    runs.min().unwrap_or_default().as_nanos() as f64 / count as f64
}

/// Reads one row in `one_in` of a column, batch by batch.
fn time_scan(file: &mut Vec<u8>, segment: &Rc<Segment>, column: usize, one_in: usize) -> f64 {
    let picked: Vec<u32> = (0..BATCH_ROWS as u32).step_by(one_in).collect();
    let batches = segment.rows() / BATCH_ROWS as u32;
    time(batches as usize * BATCH_ROWS, || {
        let mut reader = SegmentReader::new(segment.clone());
        for start in (0..batches).map(|batch| batch * BATCH_ROWS as u32) {
            black_box(reader.read(file, column, start..start + BATCH_ROWS as u32, (one_in > 1).then_some(&picked)))
                .unwrap();
        }
    })
}

/// Reads `columns` of scattered rows, each with a new reader.
fn time_lookups(file: &mut Vec<u8>, segment: &Rc<Segment>, columns: std::ops::Range<usize>) -> f64 {
    time(200, || {
        for position in (0..200).map(|lookup| lookup * 1_000_003 % segment.rows()) {
            let mut reader = SegmentReader::new(segment.clone());
            columns.clone().for_each(|column| _ = black_box(reader.value(file, column, position).unwrap()));
        }
    })
}

fn main() -> Outcome<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [path, types, options @ ..] = &arguments[..] else {
        return Err("usage: measure FILE TYPES [OPTION...]".into());
    };
    let has = |name: &str| options.iter().any(|option| option == name);
    let orientation = if has("row") { Orientation::Row } else { Orientation::Column };
    let codecs = [
        ("zstd", Compression::Zstd),
        ("zlib", Compression::Zlib),
        ("lz4", Compression::Lz4),
        ("none", Compression::None),
    ];
    let compression = codecs.iter().find(|(name, _)| has(name)).map_or(Compression::Auto, |codec| codec.1);
    let specs: Vec<_> =
        types.chars().map(|letter| ColumnSpec { compression, ..ColumnSpec::new(kind_of(letter)) }).collect();
    let columns = load(path, types)?;
    let rows = columns[0].len;
    let file = &mut encode(orientation, &specs, &columns, rows);
    let segment = &open(file)?;

    println!("column  bytes/row | ns/row: encode    scan  1 in 2  1 in 20 | ns/lookup | encodings");
    for column in 0..specs.len() {
        let report = segment.describe(file, column)?;
        let size = report.stored_bytes as f64 / rows as f64;
        let encoding = time(rows, || encode(orientation, &specs[column..=column], &columns[column..=column], rows));
        let [all, half, few] = [1, 2, 20].map(|one_in| time_scan(file, segment, column, one_in));
        let lookup = time_lookups(file, segment, column..column + 1);
        let (encodings, codec) = (report.encodings.join(", "), report.codec);
        println!(
            "{column:6} {size:10.3} | {encoding:14.1} {all:7.2} {half:7.2} {few:8.2} | {lookup:9.0} | {encodings}; {codec}"
        );
    }
    let size = file.len() as f64 / rows as f64;
    let [encoding, small] =
        [rows, rows.min(3000)].map(|rows| time(rows, || encode(orientation, &specs, &columns, rows)));
    let lookup = time_lookups(file, segment, 0..specs.len());
    println!(
        "{rows} rows: {size:.2} bytes and {encoding:.0} ns each ({small:.0} ns in a file of 3,000); a lookup takes {lookup:.0} ns"
    );
    Ok(())
}
