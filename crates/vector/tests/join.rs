//! Every kind of hash join returns what nested loops return, and a key set never loses a key.

use std::rc::Rc;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use ao_vector::join::{
    Array, Codes, Encoder, Index, IndexLayout, JoinKind, JoinSpec, KeyFilter, KeyRange, KeySet, Prober, Slab, Source,
    Store, Table,
};
use ao_vector::key::KeyKind;
use ao_vector::{BATCH_ROWS, Batch, BatchBuffer, Data, Dictionary, Kind, Scalar, Vector, VectorBuilder, wire};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

type Keys = [Option<i64>; 2];

fn integers(values: impl IntoIterator<Item = Option<i64>>) -> Vector {
    let mut builder = VectorBuilder::new(Kind::Int);
    values.into_iter().for_each(|value| builder.push(value.map_or(Scalar::Null, Scalar::Int)));
    builder.finish()
}

fn integer(value: Scalar<'_>) -> Option<i64> {
    if let Scalar::Int(value) = value { Some(value) } else { None }
}

/// Two key columns, then the row's number.
fn side(rows: &[Keys]) -> Batch {
    let key = |key: usize| integers(rows.iter().map(|row| row[key]));
    Batch { len: rows.len(), columns: vec![key(0), key(1), integers((0..rows.len() as i64).map(Some))] }
}

fn zeros<T: Default + 'static>(len: usize) -> Array<T> {
    Box::new((0..len).map(|_| T::default()).collect::<Vec<T>>())
}

fn key_set(keys: &Codes, max_bytes: usize) -> Rc<KeySet> {
    let mut set = KeySet::new(KeyRange::EMPTY.including(keys), keys.values.len() as u64, max_bytes);
    set.insert(keys);
    Rc::new(set)
}

/// A table that `writers` processes filled, or a private one if there are none.
fn table(rows: Batch, spec: &mut JoinSpec, writers: usize) -> Table {
    let codes = spec.build_keys.encode(&rows);
    let index = IndexLayout::new(rows.len, Some(&key_set(&codes, 1 << 12)));
    let (narrow, wide) = index.lengths();
    let index = Index::new(index, zeros::<AtomicU32>(narrow), zeros::<AtomicU64>(wide));
    let share = rows.len.div_ceil(writers.max(1)).max(1);
    let slabs = (0..rows.len).step_by(share).map(|first| {
        let part = rows.slice(first..rows.len.min(first + share));
        index.insert(&spec.build_keys.encode(&part), first, writers == 0);
        let mut bytes = Vec::new();
        wire::write(&part, &mut bytes);
        Slab::new(first as u32, Box::new(bytes))
    });
    let slabs = slabs.collect();
    let (len, store) = (rows.len, if writers == 0 { Store::private(rows) } else { Store::Shared(slabs) });
    Table { rows: len, index, store, widest_row: 1 << 20, matches: zeros::<AtomicU8>(len) }
}

fn condition(probe: i64, build: i64) -> bool {
    (probe + 2 * build) % 5 < 2
}

fn nested_loops(kind: JoinKind, sizes: [i64; 2], matches: impl Fn(i64, i64) -> bool) -> Vec<Keys> {
    let mut rows = Vec::new();
    for probe in 0..sizes[0] {
        let found: Vec<i64> = (0..sizes[1]).filter(|&build| matches(probe, build)).collect();
        if matches!(kind, JoinKind::Inner | JoinKind::Left | JoinKind::Right | JoinKind::Full) {
            rows.extend(found.iter().map(|&build| [Some(probe), Some(build)]));
        }
        if if found.is_empty() { kind.keeps_unmatched_probe_rows() } else { kind == JoinKind::Semi } {
            rows.push([Some(probe), None]);
        }
    }
    for build in 0..sizes[1] {
        let found = (0..sizes[0]).any(|probe| matches(probe, build));
        if if found { kind == JoinKind::RightSemi } else { kind.keeps_unmatched_build_rows() } {
            rows.push([None, Some(build)]);
        }
    }
    rows
}

fn hash_join(spec: &mut JoinSpec, table: &Table, probe: &[Keys]) -> Vec<Keys> {
    let numbers = |batch: &Batch, row| [0, 1].map(|column| integer(batch.columns[column].get(row)));
    let mut test = |pairs: &Batch| {
        let holds = |&row: &u32| matches!(numbers(pairs, row as usize), [Some(a), Some(b)] if condition(a, b));
        Some((0..pairs.len as u32).filter(holds).collect())
    };
    let mut batches = Vec::new();
    let probe = side(probe);
    for rows in [0..probe.len / 3, probe.len / 3..probe.len] {
        let mut probe = Prober::new(probe.slice(rows), spec, table);
        batches.extend(std::iter::from_fn(|| probe.step(spec, table, &mut test)));
        batches.push(probe.finish(spec));
    }
    if spec.kind.keeps_unmatched_build_rows() {
        batches.push(table.unmatched(spec, 0..table.rows));
    }
    assert!(batches.iter().all(|batch| batch.len <= BATCH_ROWS));
    batches.iter().flat_map(|batch| (0..batch.len).map(move |row| numbers(batch, row))).collect()
}

fn rows() -> impl Strategy<Value = Vec<Keys>> {
    let key = |range: std::ops::Range<i64>| prop::option::weighted(0.9, range);
    prop_oneof![Just(1), Just(6), Just(200)]
        .prop_flat_map(move |spread| prop::collection::vec([key(-spread..spread), key(-1..1)], 0..120))
}

const KINDS: [JoinKind; 8] = {
    use JoinKind::*;
    [Inner, Left, Right, Full, Semi, Anti, RightSemi, RightAnti]
};

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1500, ..ProptestConfig::default() })]

    #[test]
    fn joins_equal_nested_loops(
        kind in prop::sample::select(&KINDS[..]),
        (mut probe, mut build) in (rows(), rows()),
        (keys, narrow, sparse, conditional) in (1usize..3, any::<bool>(), any::<bool>(), any::<bool>()),
        writers in 0usize..4,
    ) {
        if sparse {
            let stride = if narrow { 10_000_019 } else { i64::MAX / 200 };
            // Key 0 becomes the one code that a hash table keeps apart.
            let flipped = if narrow { 0 } else { 0x8a5c_d789_635d_2dff_u64 as i64 };
            probe.iter_mut().chain(&mut build).for_each(|row| row[0] = row[0].map(|key| (key * stride) ^ flipped));
        }
        let encoder = Encoder::new(&vec![KeyKind::Int; keys], narrow);
        let numbers = vec![Some(Source::Prober(2)), Some(Source::Build(2))];
        let mut returned = numbers.clone();
        if kind.returns_only_build_rows() {
            returned[0] = None;
        }
        if kind == JoinKind::Semi && narrow {
            returned[1] = None;
        }
        let tested = conditional.then_some(numbers);
        let mut spec = JoinSpec { kind, probe_keys: encoder.clone(), build_keys: encoder, tested, returned };
        let table = table(side(&build), &mut spec, writers);

        let mut found = hash_join(&mut spec, &table, &probe);
        let matches = |left: i64, right: i64| {
            let equal = |key: usize| probe[left as usize][key].is_some_and(|k| build[right as usize][key] == Some(k));
            (0..keys).all(equal) && (!conditional || condition(left, right))
        };
        let mut expected = nested_loops(kind, [probe.len() as i64, build.len() as i64], matches);
        if kind == JoinKind::Semi && !narrow {
            // Any of a row's matches may come with it.
            prop_assert!(found.iter_mut().all(|[left, right]| left.zip(right.take()).is_some_and(|(a, b)| matches(a, b))));
        }
        found.sort();
        expected.sort();
        prop_assert_eq!(found, expected);
    }

    #[test]
    fn key_sets_hold_their_keys(
        keys in prop::collection::vec(any::<i64>(), 1..50),
        others in prop::collection::vec(any::<i64>(), 2..50),
        shift in 0u32..64,
    ) {
        let keys: Vec<i64> = keys.iter().map(|key| key >> shift).collect();
        let tested: Vec<i64> = others.iter().map(|key| key >> shift).chain(keys.iter().copied()).collect();
        let set = key_set(&Codes::of(&integers(keys.iter().copied().map(Some))), 1 << 10);
        let passed = set.select(&Codes::of(&integers(tested.iter().copied().map(Some))));
        for (row, key) in (0..).zip(&tested) {
            prop_assert!(passed.contains(&row) == keys.contains(key) || (!set.is_exact() && passed.contains(&row)));
        }
        for ends in tested.windows(2) {
            let (min, max) = (ends[0].min(ends[1]), ends[0].max(ends[1]));
            let inside = keys.iter().any(|key| (min..=max).contains(key));
            prop_assert!(set.overlaps(min, max) == inside || (!set.is_exact() && !inside));
        }
    }
}

#[test]
fn a_filter_rests_only_while_it_removes_little() {
    let range = |first: i64| integers((first..first + BATCH_ROWS as i64).map(Some));
    let tested_batches = |values: Vector| {
        let filter = KeyFilter::new(key_set(&Codes::of(&range(0)), 1 << 20), Encoder::new(&[KeyKind::Int], false));
        (0..1000).filter(|_| filter.wants_batch() && filter.test(&values).contains(&true)).count()
    };
    assert_eq!(tested_batches(range(1500)), 1000);
    assert!((8..40).contains(&tested_batches(range(10))));
}

#[test]
fn a_pile_keeps_strings_of_several_dictionaries_as_codes() {
    let mut buffered = BatchBuffer::default();
    for word in [b"north", b"south"] {
        let dictionary = Dictionary::new(Vector::constant(Scalar::Bytes(word), 1).flatten());
        let data = Data::Dictionary { codes: Rc::new(vec![0; 4]), dictionary };
        buffered.push(Batch { len: 4, columns: vec![Vector { len: 4, data, nulls: None }] });
    }
    let words = &buffered.take(1, |_| true).columns[0];
    assert!(matches!(words.data, Data::Dictionary { .. }));
    assert_eq!([words.get(3), words.get(4)], [Scalar::Bytes(b"north"), Scalar::Bytes(b"south")]);
}
