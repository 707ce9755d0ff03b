//! Tests on encoded values agree with the same tests on the values.

use std::cmp::Ordering;
use std::ops::Bound;

use ao_format::{ColumnSpec, Probe};
use ao_vector::Kind;
use ao_vector::numeric::{compare, to_decimal};

use crate::harness::File;
use crate::samples::{Random, SAMPLES, Sample, Value};

fn number(value: &Value) -> Option<(i128, u8)> {
    match value {
        Value::Int(int) => Some(((*int).into(), 0)),
        Value::Bytes(payload) => to_decimal(payload),
        _ => None,
    }
}

fn passes(probe: &Probe, value: &Value) -> bool {
    let is_on_side = |bound: &Bound<_>, side: Ordering| match *bound {
        Bound::Included(limit) => compare(number(value).unwrap(), limit) != side.reverse(),
        Bound::Excluded(limit) => compare(number(value).unwrap(), limit) == side,
        Bound::Unbounded => true,
    };
    match (probe, value) {
        (_, Value::Null) | (Probe::IsNull, _) => (*probe == Probe::IsNull) && (*value == Value::Null),
        (Probe::IsNotNull, _) => true,
        (Probe::Between(low, high), _) => is_on_side(low, Ordering::Greater) && is_on_side(high, Ordering::Less),
        (Probe::DiffersFrom(other), _) => compare(number(value).unwrap(), *other).is_ne(),
        (Probe::MayContain(needle), Value::Bytes(text)) => memchr::memmem::find(text, needle).is_some(),
        _ => panic!("{probe:?} was answered for {value:?}"),
    }
}

/// A probe near some of the values.
pub fn random_probe(kind: Kind, values: &[Value], random: &mut Random) -> Probe {
    let near = |random: &mut Random| {
        let (units, scale) =
            number(&values[random.below(values.len())]).filter(|near| near.0.abs() < 1 << 70).unwrap_or((0, 0));
        let (same, finer, coarser) =
            ((units, scale), (units * 10 - 3, scale + 1), (units / 10, scale.saturating_sub(1)));
        random.pick(&[same, same, same, (units + 1, scale), finer, coarser, (1 << 64, 0), (-1 << 64, 0)])
    };
    let bound = |random: &mut Random| {
        let limit = near(random);
        random.pick(&[Bound::Included(limit), Bound::Excluded(limit), Bound::Unbounded])
    };
    match (random.below(10), kind, &values[random.below(values.len())]) {
        (0, ..) => random.pick(&[&Probe::IsNull, &Probe::IsNotNull]).clone(),
        (_, Kind::Bytes, Value::Bytes(text)) => {
            let rest = &text[random.below(text.len() + 1)..];
            Probe::MayContain(rest[..random.below(rest.len() + 1)].to_vec())
        }
        (1..4, ..) => Probe::DiffersFrom(near(random)),
        _ => Probe::Between(bound(random), bound(random)),
    }
}

/// Returns whether the file answered a probe of more than NULLs.
pub fn check_probes(file: &mut File, kind: Kind, values: &[Value], random: &mut Random) -> bool {
    let (mut reader, mut has_answered) = (file.reader(), false);
    for _ in 0..80 {
        let (probe, start) = (random_probe(kind, values, random), random.below(values.len()));
        let rows = start..values.len().min(start + random.pick(&[1, 3, 70, 2048]));
        let answer = reader.test(&mut file.source, 0, start as u32..rows.end as u32, &probe).unwrap();
        let Some(answer) = answer else { continue };
        assert_eq!(answer.len(), rows.len());
        for (row, answer) in rows.zip(answer) {
            let may_err = answer && matches!(probe, Probe::MayContain(_)) && values[row] != Value::Null;
            assert!(may_err || answer == passes(&probe, &values[row]), "row {row}: {probe:?}");
        }
        has_answered |= !matches!(probe, Probe::IsNull | Probe::IsNotNull);
    }
    has_answered
}

#[test]
fn probes_agree_with_the_values() {
    let mut answering = Vec::new();
    for sample in SAMPLES {
        println!("{}", sample.name);
        for null_percent in [0, 10, 90] {
            let (values, random) = (sample.values(9000, null_percent, 1), &mut Random(null_percent as u64));
            let mut file = File::of_column(ColumnSpec::new(sample.kind), &values);
            answering.extend(check_probes(&mut file, sample.kind, &values, random).then_some(sample.name));
        }
    }
    for name in
        ["small", "seconds", "hashes", "falling", "short_runs", "skewed", "mixed_scales", "sentences", "escaped"]
    {
        assert!(answering.contains(&name), "{name}");
    }
}

#[test]
fn a_search_rules_out_most_other_strings() {
    let values = Sample::named("sentences").values(8000, 0, 1);
    let mut file = File::of_column(ColumnSpec::new(Kind::Bytes), &values);
    let probe = Probe::MayContain(b"museum river".to_vec());
    let answer = file.reader().test(&mut file.source, 0, 0..8000, &probe).unwrap().unwrap();
    let matches = values.iter().filter(|value| passes(&probe, value)).count();
    assert!((matches..2 * matches).contains(&answer.iter().filter(|&&passes| passes).count()));
}
