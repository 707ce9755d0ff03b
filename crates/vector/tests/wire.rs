//! A batch that is written and read again shows the same values, whatever form its columns had.

use std::rc::Rc;

use ao_vector::{Batch, Data, Dictionary, Kind, Scalar, Vector, VectorBuilder, wire};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Values of one kind made from `seeds`, whose spread `shift` narrows.
fn column(kind: Kind, seeds: &[Option<i64>], shift: u32) -> Vector {
    let mut builder = VectorBuilder::new(kind);
    for seed in seeds {
        let Some(seed) = seed.map(|seed| seed >> shift) else {
            builder.push(Scalar::Null);
            continue;
        };
        let text = seed.to_string();
        builder.push(match kind {
            Kind::Int => Scalar::Int(seed),
            Kind::Float => Scalar::Float(seed as f64 / 3.0),
            Kind::Numeric => Scalar::Decimal { units: seed.into(), scale: (seed as u32 % (1 + shift % 4)) as u8 },
            Kind::Bytes => Scalar::Bytes(&text.as_bytes()[1..]),
        });
    }
    builder.finish()
}

fn values(vector: &Vector) -> Vec<Scalar<'_>> {
    (0..vector.len).map(|row| vector.get(row)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn batches_come_back_whole_and_row_by_row(
        seeds in prop::collection::vec(prop::option::weighted(0.9, any::<i64>()), 1..40),
        shift in 0u32..64,
        codes in prop::collection::vec(any::<u32>(), 0..60),
        picks in prop::collection::vec(any::<u32>(), 0..60),
    ) {
        let codes: Vec<u32> = codes.iter().map(|code| code % seeds.len() as u32).collect();
        let len = codes.len();
        let mut columns = vec![Vector::null(len)];
        for kind in [Kind::Int, Kind::Float, Kind::Numeric, Kind::Bytes] {
            let entries = column(kind, &seeds, shift);
            columns.extend([entries.take(&codes), Vector::constant(entries.get(0), len)]);
            let data = Data::Dictionary { codes: Rc::new(codes.clone()), dictionary: Dictionary::new(entries) };
            columns.push(Vector { len, data, nulls: Some(Rc::new(codes.iter().map(|code| code % 5 == 0).collect())) });
        }
        let batch = Batch { len, columns };
        let mut bytes = Vec::new();
        wire::write(&batch, &mut bytes);

        let (whole, layout) = (wire::read(&bytes), wire::Layout::of(&bytes));
        let rows: Vec<u32> = picks.iter().filter_map(|pick| pick.checked_rem(len as u32)).collect();
        prop_assert_eq!((whole.len, whole.columns.len()), (len, batch.columns.len()));
        for (index, original) in batch.columns.iter().enumerate() {
            prop_assert_eq!(values(&whole.columns[index]), values(original));
            let (read, expected) = (layout.take(&bytes, index, &rows), original.take(&rows));
            prop_assert_eq!(values(&read), values(&expected));
        }
    }
}
