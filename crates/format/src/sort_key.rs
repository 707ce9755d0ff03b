//! What the rows of a segment file are sorted by.
//!
//! Values sort as their bounds are kept: strings by their bytes, whatever their collation. That is the order under
//! which most blocks are skipped, and no plan relies on it.

use ao_vector::functions::Order;
use ao_vector::{Data, Decimal, Kind, Scalar, Sorting, Vector, numeric};

use crate::wire::Put;

/// One column of a sort key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyColumn {
    pub attribute: usize,
    pub is_descending: bool,
    pub nulls_first: bool,
}

impl KeyColumn {
    /// The section for a key. That of its first columns is a prefix of it.
    pub(crate) fn to_bytes(key: &[Self]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for column in key {
            bytes.put_count(column.attribute);
            bytes.push(u8::from(column.is_descending) | u8::from(column.nulls_first) << 1);
        }
        bytes
    }

    /// Orders the rows that are still tied by this column's values, which are flat.
    pub(crate) fn sort(self, kind: Kind, values: &Vector, sorting: &mut Sorting) {
        let is_null = |row: usize| values.nulls.as_ref().is_some_and(|nulls| nulls[row]);
        if values.nulls.is_some() {
            sorting.by_ranks(&(0..values.len).map(|row| (is_null(row) != self.nulls_first).into()).collect::<Vec<_>>());
        }
        let mut by_ranks = |ranks: &mut dyn Iterator<Item = i64>| {
            sorting.by_ranks(&ranks.map(|rank| if self.is_descending { !rank } else { rank }).collect::<Vec<_>>());
        };
        match &values.data {
            Data::Int(units) | Data::Decimal(Decimal { units, .. }) => return by_ranks(&mut units.iter().copied()),
            Data::Float(floats) => return by_ranks(&mut floats.iter().copied().map(Order::float_rank)),
            Data::Bytes(strings) if kind == Kind::Bytes => by_ranks(&mut strings.iter().map(Order::prefix_rank)),
            _ => {}
        }
        sorting.by_comparison(|left, right| {
            let ordering = match (values.get(left as usize), values.get(right as usize)) {
                (Scalar::Bytes(left), Scalar::Bytes(right)) if kind == Kind::Bytes => left.cmp(right),
                // NaN, the infinities and numerics of more than 38 digits have no bounds, and come last.
                (left, right) => match (numeric::of_scalar(left), numeric::of_scalar(right)) {
                    (Some(left), Some(right)) => numeric::compare(left, right),
                    (left, right) => left.is_none().cmp(&right.is_none()),
                },
            };
            if self.is_descending { ordering.reverse() } else { ordering }
        });
    }
}
