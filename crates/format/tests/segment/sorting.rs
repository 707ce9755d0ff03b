//! Sorted files keep each row whole, and lead from its number to its position and back.

use ao_format::{ColumnSpec, KeyColumn, Numbering, Orientation, SortingBuilder};
use ao_vector::functions::Order;
use ao_vector::{Kind, numeric};

use crate::harness::{File, bytes_of};
use crate::samples::{Random, SAMPLES, Value};

pub fn ascending(attribute: usize) -> KeyColumn {
    KeyColumn { attribute, is_descending: false, nulls_first: false }
}

pub fn sort(
    orientation: Orientation,
    specs: &[ColumnSpec],
    columns: &[Vec<Value>],
    key: &[KeyColumn],
    numbering: Numbering<'_>,
) -> File {
    let mut builder = SortingBuilder::new(orientation, specs.to_vec(), Vec::new(), Some(key.to_vec()));
    for row in 0..columns[0].len() {
        columns.iter().enumerate().for_each(|(column, values)| builder.push(column, values[row].scalar()));
        builder.end_row();
    }
    File::open(bytes_of(builder.finish(numbering)))
}

/// `columns` are in the order of their rows' numbers. Returns the rank at each position.
pub fn check_rows(file: &mut File, columns: &[Vec<Value>]) -> Vec<u32> {
    let (rows, mut reader) = (file.segment.rows(), file.reader());
    let ranks = reader.ranks(&mut file.source, 0..rows).unwrap();
    for (position, &rank) in (0..).zip(&ranks) {
        assert_eq!(reader.position(&mut file.source, rank), Ok(position));
    }
    let some = rows / 3..rows - rows / 7;
    assert_eq!(reader.ranks(&mut file.source, some.clone()).unwrap(), ranks[some.start as usize..some.end as usize]);
    for (column, values) in columns.iter().enumerate() {
        file.check(column, &ranks.iter().map(|&rank| values[rank as usize].clone()).collect::<Vec<_>>());
    }
    ranks
}

fn compare(column: KeyColumn, kind: Kind, left: &Value, right: &Value) -> std::cmp::Ordering {
    let ordering = match (left, right) {
        (Value::Int(left), Value::Int(right)) => left.cmp(right),
        (Value::Float(_), Value::Float(_)) => Order::Float.compare(left.scalar(), right.scalar()).unwrap(),
        (Value::Bytes(left), Value::Bytes(right)) if kind == Kind::Bytes => left.cmp(right),
        (Value::Bytes(left), Value::Bytes(right)) => match [left, right].map(|bytes| numeric::to_decimal(bytes)) {
            [Some(left), Some(right)] => numeric::compare(left, right),
            [left, right] => left.is_none().cmp(&right.is_none()),
        },
        _ => {
            return ((*left == Value::Null) != column.nulls_first)
                .cmp(&((*right == Value::Null) != column.nulls_first));
        }
    };
    if column.is_descending { ordering.reverse() } else { ordering }
}

#[test]
fn rows_that_come_in_any_order_are_sorted_by_any_key() {
    for (seed, first) in (0..).zip(SAMPLES) {
        let random = &mut Random(seed);
        let rows = random.pick(&[1, 2, 256, 257, 700, 3000, 9000]);
        let samples = [first, &SAMPLES[random.below(SAMPLES.len())]];
        let specs = samples.map(|sample| ColumnSpec::new(sample.kind));
        let columns = samples.map(|sample| sample.values(rows, random.pick(&[0, 20]), seed));
        let key = [0, 1].map(|attribute| KeyColumn {
            attribute,
            is_descending: random.below(2) == 0,
            nulls_first: random.below(2) == 0,
        });
        let key = &key[..random.pick(&[0, 1, 2, 2, 2])];
        let mut arrivals: Vec<u32> = (0..rows as u32).collect();
        (0..rows).for_each(|row| arrivals.swap(row, random.below(rows)));
        let shuffled =
            columns.each_ref().map(|values| arrivals.iter().map(|&rank| values[rank as usize].clone()).collect());
        let orientation = random.pick(&[Orientation::Row, Orientation::Column]);

        let mut expected: Vec<u32> = (0..rows as u32).collect();
        for &column in key.iter().rev() {
            let (kind, values) = (specs[column.attribute].kind, &columns[column.attribute]);
            expected.sort_by(|&left, &right| compare(column, kind, &values[left as usize], &values[right as usize]));
        }
        for (columns_as_given, numbering) in
            [(&columns, Numbering::Ascending), (&shuffled, Numbering::Ranked(&arrivals))]
        {
            let mut file = sort(orientation, &specs, columns_as_given, key, numbering);
            assert_eq!(check_rows(&mut file, &columns), expected, "{}", first.name);
            assert_eq!(file.segment.is_in_number_order(), expected.is_sorted());
            assert_eq!(file.segment.is_sorted_by(&mut file.source, &key[..key.len().min(1)]), Ok(!key.is_empty()));
        }
    }
}

#[test]
fn a_time_series_takes_a_few_bits_a_row_for_its_numbers() {
    let rows = 100_000;
    let columns = [(0..rows).map(|row| Value::Int(row % 300)).collect()];
    let [kept, free] = [Numbering::Ascending, Numbering::Free].map(|numbering| {
        sort(Orientation::Column, &[ColumnSpec::new(Kind::Int)], &columns, &[ascending(0)], numbering)
    });
    assert!(!kept.segment.is_in_number_order() && free.segment.is_in_number_order());
    let bits = (kept.source.bytes.len() - free.source.bytes.len()) * 8;
    assert!(bits < 2 * rows as usize, "{bits}");
}

#[test]
fn rows_too_wide_for_one_pass_are_sorted_in_several() {
    let wide = |row: i64| Value::Bytes(vec![row as u8; 1 << 20]);
    let columns = [(0..60).map(|row| Value::Int(row * 7 % 60)).collect(), (0..60).map(wide).collect()];
    let specs = [Kind::Int, Kind::Bytes].map(ColumnSpec::new);
    let mut file = sort(Orientation::Column, &specs, &columns, &[ascending(0)], Numbering::Free);
    let mut reader = file.reader();
    for row in 0..60 {
        assert_eq!(Value::of(reader.value(&mut file.source, 1, (row * 7 % 60) as u32).unwrap()), wide(row));
    }
}
