//! Kernels against plain arithmetic on single values. The server tests compare them with PostgreSQL.

mod plain;

use ao_vector::functions::{Builtin, Columns, Function, Order, ValueSet, ZoneRules};
use ao_vector::{Kind, Scalar, Vector, VectorBuilder, mask, numeric};
use num_bigint::BigInt;
use plain::{DAY, Plain};
use proptest::prelude::*;

const UNIX_TO_POSTGRES: i64 = 10_957 * DAY;

fn function(name: &str, arguments: &[&str], result: &str) -> Function {
    Builtin::find(plain::signature(name, arguments, result))
        .unwrap()
        .function(&Columns(arguments.len()), &Plain)
        .unwrap()
}

/// An operator on `bigint` or `numeric`.
fn call(name: &str, arguments: &[Vector]) -> Option<Vector> {
    let operand = if name.starts_with("int8") { "int8" } else { "numeric" };
    function(name, &[operand; 2], operand).values(arguments)
}

fn vector<'a>(kind: Kind, values: impl IntoIterator<Item = Option<Scalar<'a>>>) -> Vector {
    let mut builder = VectorBuilder::new(kind);
    values.into_iter().for_each(|value| builder.push(value.unwrap_or(Scalar::Null)));
    builder.finish()
}

fn ints(values: impl IntoIterator<Item = Option<i64>>) -> Vector {
    vector(Kind::Int, values.into_iter().map(|value| value.map(Scalar::Int)))
}

fn decimals(values: impl IntoIterator<Item = Option<(i64, u8)>>) -> Vector {
    vector(
        Kind::Numeric,
        values.into_iter().map(|value| value.map(|(units, scale)| Scalar::Decimal { units: units.into(), scale })),
    )
}

fn scalars(values: &Vector) -> Vec<Scalar<'_>> {
    (0..values.len).map(|row| values.get(row)).collect()
}

fn int() -> impl Strategy<Value = i64> + Clone {
    prop_oneof![8 => (any::<i64>(), 20..64u32).prop_map(|(value, shift)| value >> shift), 1 => Just(i64::MIN), 1 => any::<i64>()]
}

type Pair<T> = (Option<T>, Option<T>);

fn pairs<S: Strategy + Clone>(value: S) -> impl Strategy<Value = Vec<Pair<S::Value>>> {
    prop::collection::vec((prop::option::weighted(0.8, value.clone()), prop::option::weighted(0.8, value)), 1..6)
}

proptest! {
    #[test]
    fn integer_arithmetic_declines_exactly_what_fails(rows in pairs(int())) {
        let arguments = [ints(rows.iter().map(|row| row.0)), ints(rows.iter().map(|row| row.1))];
        let operations = [i64::checked_add, i64::checked_sub, i64::checked_mul, i64::checked_div];
        for (name, operation) in ["int8pl", "int8mi", "int8mul", "int8div"].into_iter().zip(operations) {
            let result = |&(a, b): &(Option<i64>, Option<i64>)| a.zip(b).map_or(Some(Scalar::Null), |(a, b)| operation(a, b).map(Scalar::Int));
            let actual = call(name, &arguments);
            prop_assert_eq!(actual.as_ref().map(scalars), rows.iter().map(result).collect::<Option<Vec<_>>>(), "{}", name);
        }
    }

    #[test]
    fn decimal_arithmetic_is_exact_and_shows_postgresqls_scale(rows in pairs((int().prop_map(|units| units >> 12), 0..4u8))) {
        let arguments = [decimals(rows.iter().map(|row| row.0)), decimals(rows.iter().map(|row| row.1))];
        let results = ["numeric_sub", "numeric_mul", "numeric_lt"].map(|name| call(name, &arguments).unwrap());
        for (row, (a, b)) in rows.iter().enumerate() {
            let expected = a.zip(*b).map_or([Scalar::Null; 3], |((a, a_scale), (b, b_scale))| {
                let scale = a_scale.max(b_scale);
                let aligned = |units: i64, own: u8| i128::from(units) * 10i128.pow((scale - own).into());
                let units = aligned(a, a_scale) - aligned(b, b_scale);
                let product = Scalar::Decimal { units: i128::from(a) * i128::from(b), scale: a_scale + b_scale };
                [Scalar::Decimal { units, scale }, product, Scalar::Int((units < 0).into())]
            });
            prop_assert_eq!(results.each_ref().map(|values| values.get(row)), expected);
        }
    }

    #[test]
    fn quotients_are_rounded_to_the_nearest(
        dividends in prop::collection::vec(int().prop_map(|units| units >> 24), 1..6),
        scale in 0..4u8,
        divisor in prop_oneof![prop::sample::select(vec![1, -2, 8, 100, 1000, 1024, 10_000]), 1..100_000i64],
    ) {
        let arguments = [decimals(dividends.iter().map(|&units| Some((units, scale)))), decimals([Some((divisor, 1))]).repeat(dividends.len())];
        let quotients = call("numeric_div", &arguments).unwrap();
        for (row, &dividend) in dividends.iter().enumerate() {
            let (units, places) = numeric::of_scalar(quotients.get(row)).unwrap();
            prop_assert_eq!(Some((units, places)), numeric::divide((dividend.into(), scale), (divisor.into(), 1)));
            let error = BigInt::from(units) * divisor - BigInt::from(dividend) * BigInt::from(10).pow(u32::from(places + 1 - scale));
            prop_assert!((error * 2i32).magnitude() <= BigInt::from(divisor).magnitude());
        }
    }

    #[test]
    fn a_set_holds_its_members(members in prop::collection::vec(int(), 0..12), shift in 0..64u32, others in prop::collection::vec(int(), 0..12)) {
        let members: Vec<_> = members.iter().map(|member| member >> shift).collect();
        let values = [members.clone(), others].concat();
        let mut set = ValueSet::new(Order::Int, &ints(members.iter().copied().map(Some).chain([None]))).unwrap();
        let expected: Vec<_> = values.iter().map(|value| members.contains(value)).collect();
        prop_assert_eq!(set.test(&ints(values.iter().copied().map(Some))), Some(expected));
        for &value in &values {
            let first = members.iter().copied().filter(|&member| member >= value).min();
            prop_assert_eq!(set.first_from(Scalar::Int(value)), Some(first.map(Scalar::Int)));
        }
    }

    #[test]
    fn local_times_follow_the_zones_periods(batches in prop::collection::vec(prop::collection::vec(-400 * DAY..400 * DAY, 1..5), 1..4)) {
        let mut to_local = function("timestamp", &["timestamptz"], "timestamp");
        for seconds in batches {
            let micros = |seconds: i64| Some(seconds * 1_000_000);
            let local = |&time: &i64| micros(time + Plain.period(time + UNIX_TO_POSTGRES).unwrap().offset);
            let (actual, expected) = (to_local.values(&[ints(seconds.iter().copied().map(micros))]).unwrap(), ints(seconds.iter().map(local)));
            prop_assert_eq!(scalars(&actual), scalars(&expected));
        }
    }

    #[test]
    fn blending_and_interleaving_pick_the_same_rows(rows in pairs((int(), 0..20u8)), choices in any::<[bool; 6]>()) {
        let (own, other) = (decimals(rows.iter().map(|row| row.0)), decimals(rows.iter().map(|row| row.1)));
        let is_other = &choices[..rows.len()];
        let shown = |values: &Vector| scalars(values).into_iter().map(numeric::of_scalar).collect::<Vec<_>>();
        let expected: Vec<_> = (0..rows.len()).map(|row| shown(if is_other[row] { &other } else { &own })[row]).collect();
        let (own_rows, other_rows) = (mask::selection(&mask::not(is_other)), mask::selection(is_other));
        let interleaved = Vector::interleave(&[(&own_rows, own.take(&own_rows)), (&other_rows, other.take(&other_rows))], rows.len());
        prop_assert_eq!(shown(&interleaved), expected.clone());
        prop_assert_eq!(shown(&own.blend(&other, is_other)), expected);
    }

    #[test]
    fn a_selection_lists_the_marked_rows(draws in prop::collection::vec(any::<u8>(), 0..600), below in prop_oneof![0..4u8, any::<u8>()]) {
        let marks: Vec<_> = draws.iter().map(|&draw| draw < below).collect();
        let expected: Vec<_> = (0..marks.len() as u32).filter(|&row| marks[row as usize]).collect();
        prop_assert_eq!((mask::count(&marks), mask::selection(&marks)), (expected.len(), expected));
    }
}
