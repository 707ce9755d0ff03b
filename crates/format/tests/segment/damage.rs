//! Damaged bytes give an error or wrong values, but never a panic or a read out of bounds.

use std::rc::Rc;

use ao_format::{ColumnSpec, Damage, Numbering, Orientation, Segment, SegmentReader, Sought};
use ao_vector::{Kind, Vector};

use crate::conformance::COMPRESSIONS;
use crate::harness::File;
use crate::prefetching::Slow;
use crate::probes::random_probe;
use crate::samples::{Random, SAMPLES, Sample, Value};
use crate::sorting::{ascending, sort};

/// Returns how many of the ways to read noticed damage.
pub fn exercise(source: &mut Vec<u8>, values: &[Value], random: &mut Random) -> Result<usize, Damage> {
    let rows = values.len() as u32;
    let len = source.len() as u64;
    let segment = Rc::new(Segment::open(source, len)?);
    let touch = |vector: Vector| (0..vector.len).for_each(|row| _ = std::hint::black_box(vector.get(row)));
    let mut outcomes = Vec::new();
    for column in 0..segment.columns() {
        let mut kept = SegmentReader::new(segment.clone());
        for _ in 0..3 {
            let start = random.below(rows as usize) as u32;
            let picked: Vec<u32> = (0..rows - start).step_by(random.pick(&[2, 9, 200])).collect();
            for reader in [&mut SegmentReader::new(segment.clone()), &mut kept] {
                outcomes.push(reader.value(source, column, start).map(drop));
                let probe = random_probe(segment.kind(column), values, random);
                outcomes.push(reader.test(source, column, start..rows, &probe).map(drop));
                outcomes.push(reader.read(source, column, start..rows.min(start + 9), None).map(touch));
                outcomes.push(reader.read(source, column, start..rows, Some(&picked)).map(touch));
            }
            outcomes.push(segment.prefetch(&mut Slow::new(source.clone()), column, start).map(drop));
            outcomes.push(segment.block(source, column, start).map(drop));
            outcomes.push(segment.dictionary(source, column, start).map(drop));
        }
        outcomes.push(kept.read(source, column, 0..rows, None).map(touch));
        outcomes.push(segment.describe(source, column).map(drop));
        let sought = Sought { kind: segment.kind(column), fingerprints: vec![random.bits()] };
        outcomes.push(segment.zones_with(source, column, &sought).map(drop));
    }
    let mut reader = SegmentReader::new(segment.clone());
    if let last @ 1.. = segment.rows().min(rows) {
        let check = |found: u32| assert!(found < segment.rows());
        outcomes.push(reader.position(source, last - 1).map(check));
        outcomes.push(reader.ranks(source, last / 2..last).map(|ranks| ranks.into_iter().for_each(check)));
    }
    Ok(outcomes.iter().filter(|outcome| outcome.is_err()).count())
}

/// Changes a few bytes. The first block's header may change in the footer too, so that the copies still agree.
pub fn corrupt(bytes: &mut Vec<u8>, random: &mut Random) {
    let len = bytes.len();
    let copy = (6..len - 6).rfind(|&at| bytes[at..at + 6] == bytes[..6]);
    for _ in 0..=random.below(3) {
        let (in_header, in_footer) = (random.below(24), len - 1 - random.below(len.min(200)));
        let places = match (random.below(3), copy) {
            (0, Some(copy)) => vec![in_header, (copy + in_header).min(len - 1)],
            (1, _) => vec![in_footer],
            _ => vec![random.below(len)],
        };
        let (flipped, any) = (bytes[places[0]] ^ 1 << random.below(8), random.bits() as u8);
        let byte = random.pick(&[flipped, flipped, any, 0, 0xff]);
        places.into_iter().for_each(|at| bytes[at] = byte);
    }
    if random.below(50) == 0 {
        bytes.drain(..random.below(len));
    }
}

/// `SOAK=1` makes a longer run.
#[test]
fn no_damage_makes_a_decoder_panic() {
    let rounds: u64 = if std::env::var("SOAK").is_ok_and(|soak| soak == "1") { 100 } else { 4 };
    for (number, sample) in SAMPLES.iter().enumerate() {
        let mut noticed = 0;
        for round in 0..rounds {
            let random = &mut Random(round * 1000 + number as u64);
            let compression = if round % 2 == 0 { COMPRESSIONS[0] } else { random.pick(&COMPRESSIONS) };
            let block_bytes = (round % 4 == 3).then_some(8 << 10);
            let (rows, null_percent) = (random.pick(&[40, 700, 1500]), random.pick(&[0, 0, 2, 40, 97]));
            let spec = ColumnSpec { compression, block_bytes, ..ColumnSpec::new(sample.kind) };
            let values = sample.values(rows, null_percent, round);
            let intact = if round % 4 == 1 {
                let (specs, columns) = ([ColumnSpec { has_bloom_filters: true, ..spec }], [values.clone()]);
                sort(Orientation::Column, &specs, &columns, &[ascending(0)], Numbering::Ascending).source.bytes
            } else {
                File::of_column(spec, &values).source.bytes
            };
            for _ in 0..150 {
                let mut bytes = intact.clone();
                corrupt(&mut bytes, random);
                noticed += exercise(&mut bytes, &values, random).unwrap_or(1);
            }
        }
        assert!(noticed > 0, "{}", sample.name);
    }
}

fn small_file() -> Vec<u8> {
    File::of_column(ColumnSpec::new(Kind::Int), &Sample::named("small").values(100, 0, 1)).source.bytes
}

#[test]
fn a_newer_version_is_refused() {
    let mut bytes = small_file();
    let len = bytes.len();
    bytes[len - 5] = 3;
    let refusal = Segment::open(&mut bytes, len as u64).err().unwrap();
    assert_eq!(refusal.0, "a segment file has format version 3, but this build reads up to 2");
}

#[test]
fn a_header_must_match_its_copy() {
    let mut bytes = small_file();
    bytes[1] ^= 1;
    let mut file = File::open(bytes);
    let refusal = file.reader().read(&mut file.source, 0, 0..100, None).unwrap_err();
    assert_eq!(refusal.0, "a block's header differs from its copy in the footer");
}
