//! The order of rows under sort keys.

use std::cell::RefCell;
use std::cmp::Ordering;

use ao_vector::functions::{Comparison, Encoding, Environment, Order, Relation};
use ao_vector::group::{GroupIndex, KeyColumn};
use ao_vector::key::KeyKind;
use ao_vector::{
    Alphabet, BATCH_ROWS, Batch, Data, Decimal, Kind, Scalar, Sorting, Vector, mask, shared_start, without_padding,
};
use pgrx::pg_sys::{self, Oid};
use serde::{Deserialize, Serialize};

use crate::pg::datum::ValueType;
use crate::pg::keys;
use crate::pg::plan::grouping::{self, GroupClause};
use crate::pg::plan::sorting::{Comparator, TextOrder, default_operators};
use crate::pg::plan::{Expr, Target, builtins, expr};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SortKey {
    pub column: usize,
    pub operator: Oid,
    pub nulls_first: bool,
    /// Present where any order will do that keeps the values together that this operator counts as equal.
    pub equality: Option<Oid>,
}

impl SortKey {
    pub fn new(column: usize, clause: GroupClause) -> Self {
        Self { column, operator: clause.sortop, nulls_first: clause.nulls_first, equality: None }
    }

    pub fn ascending_integers(column: usize) -> Self {
        Self { column, operator: pg_sys::Int8LessOperator.into(), nulls_first: false, equality: None }
    }

    /// For the column of `target` that the clause refers to.
    pub fn of_target(target: Target, clause: GroupClause) -> Option<Self> {
        let key = grouping::target_column(target, clause)?;
        Some(Self::new(target.exprs().iter().position(|column| column == key)?, clause))
    }

    /// The same key with the clause's equality, if that can be hashed.
    pub fn hashed_by(self, clause: GroupClause) -> Self {
        Self { equality: clause.hashable.then_some(clause.eqop), ..self }
    }

    /// How its equality hashes. The result lasts as long as the current memory context.
    pub fn kind(self, column: Expr) -> Option<KeyKind> {
        Some(keys::key_kind(self.equality?, expr::collation_of(column), expr::type_of(column)))
    }

    pub fn grouped(self, column: Expr) -> KeyColumn {
        KeyColumn { kind: expr::value_type(column).kind(), equality: self.kind(column) }
    }

    /// Its relation is `Less` or `Greater`.
    pub fn kernel(self, column: Expr) -> Option<Comparison> {
        let find = |operator| {
            keys::is_held_alike(operator, expr::type_of(column)).then_some(())?;
            builtins::comparison(operator, expr::collation_of(column))
        };
        find(self.operator).or_else(|| Some(Comparison { relation: Relation::Less, ..find(self.equality?)? }))
    }
}

pub struct OrderKey {
    pub column: usize,
    pub nulls_first: bool,
    pub kernel: Option<Comparison>,
    comparator: Comparator,
    /// For text under a collation.
    alphabet: Option<RefCell<Alphabet>>,
}

impl OrderKey {
    /// For text that a collation orders.
    pub fn text_order(&self) -> Option<&TextOrder> {
        self.comparator.text.as_ref().filter(|_| self.kernel.is_none())
    }

    /// An integer for each value, such that a lesser one comes first, and whether equal ones mean equal values.
    pub fn ranks(&self, values: &Vector) -> (Vec<i64>, bool) {
        let values = values.flatten();
        let nulls = values.nulls.as_ref().map(|nulls| mask::selection(nulls)).unwrap_or_default();
        let (mut ranks, mut is_exact) = match (self.kernel.map(|kernel| kernel.order), &values.data) {
            (Some(Order::Int), Data::Int(units)) | (Some(Order::Decimal), Data::Decimal(Decimal { units, .. })) => {
                (units.to_vec(), true)
            }
            (Some(Order::Decimal), Data::WideDecimal(Decimal { units, .. })) => {
                let bits = i128::BITS - units.iter().fold(0, |bits, units| bits | units.unsigned_abs()).leading_zeros();
                let shift = bits.saturating_sub(i64::BITS - 1);
                (units.iter().map(|units| (units >> shift) as i64).collect(), shift == 0)
            }
            (Some(Order::Float), Data::Float(values)) => {
                (values.iter().map(|&value| Order::float_rank(value)).collect(), true)
            }
            (Some(Order::Bytes), Data::Bytes(strings)) => (string_ranks(&values, || strings.iter()), false),
            (Some(Order::Padded), Data::Bytes(strings)) => {
                (string_ranks(&values, || strings.iter().map(without_padding)), false)
            }
            (_, data) => (vec![0; values.len], matches!(data, Data::Null)),
        };
        if self.kernel.is_some_and(|kernel| kernel.relation == Relation::Greater) {
            ranks.iter_mut().for_each(|rank| *rank = !*rank);
        }
        if !nulls.is_empty() {
            // A neighbouring rank keeps their range narrow, which sorts faster.
            let (edge, step) = if self.nulls_first { (ranks.iter().min(), -1) } else { (ranks.iter().max(), 1) };
            let edge = edge.copied().unwrap_or(0);
            is_exact &= edge.checked_add(step).is_some();
            nulls.iter().for_each(|&row| ranks[row as usize] = edge.saturating_add(step));
        }
        (ranks, is_exact)
    }

    /// Ranks that hold from one batch to the next: a value with a lesser one comes first.
    pub fn lasting_ranks(&self, values: &Vector) -> Option<Vec<i64>> {
        let (kernel, values) = (self.kernel?, values.flatten());
        let mut ranks: Vec<i64> = match (kernel.order, &values.data) {
            (Order::Int, Data::Int(values)) => values.to_vec(),
            (Order::Float, Data::Float(values)) => values.iter().map(|&value| Order::float_rank(value)).collect(),
            // Both operands are exact, so the quotient is the float nearest to the value, whatever its scale.
            (Order::Decimal, Data::Decimal(Decimal { units, scale: scale @ ..=18, .. }))
                if units.iter().all(|units| units.unsigned_abs() < 1 << f64::MANTISSA_DIGITS) =>
            {
                let divisor = 10i64.pow((*scale).into()) as f64;
                units.iter().map(|&units| Order::float_rank(units as f64 / divisor)).collect()
            }
            (Order::Bytes, Data::Bytes(strings)) => strings.iter().map(Order::prefix_rank).collect(),
            _ => return None,
        };
        if kernel.relation == Relation::Greater {
            ranks.iter_mut().for_each(|rank| *rank = !*rank);
        }
        self.rank_nulls(&values, &mut ranks, [i64::MIN, i64::MAX]);
        Some(ranks)
    }

    /// Gives each NULL the rank for the first or the last place.
    fn rank_nulls(&self, values: &Vector, ranks: &mut [i64], [first, last]: [i64; 2]) {
        let nulls = values.nulls.iter().flat_map(|nulls| mask::selection(nulls));
        nulls.for_each(|row| ranks[row as usize] = if self.nulls_first { first } else { last });
    }

    /// Orders tied rows by strings that only PostgreSQL can compare, with as few comparisons as it can.
    fn sort_foreign(&self, values: &Vector, sorting: &mut Sorting) {
        let comparisons = |rows: usize| rows * rows.max(1).ilog2() as usize;
        let direct: usize = sorting.tie_sizes().map(comparisons).sum();
        if direct <= values.len {
            return sorting.by_comparison(|left, right| self.compare_rows(values, left, right));
        }
        let mut index =
            GroupIndex::new(&[KeyColumn { kind: Kind::Bytes, equality: Some(KeyKind::Bytes) }], values.len * 32);
        let number = |first: usize| {
            let part = values.slice(first..values.len.min(first + BATCH_ROWS));
            index.insert(&Batch { len: part.len, columns: vec![part] }).of_each_row()
        };
        let numbers: Vec<_> = (0..values.len).step_by(BATCH_ROWS).flat_map(number).collect();
        if comparisons(index.len()) > direct / 2 {
            return self.sort_abbreviated(values, sorting);
        }
        let distinct = index.keys(&(0..index.len() as u32).collect::<Vec<_>>()).remove(0);
        let mut order = Sorting::new(distinct.len);
        self.sort_abbreviated(&distinct, &mut order);
        let ranks = order.into_ranks();
        sorting.by_ranks(&numbers.into_iter().map(|number| ranks[number as usize]).collect::<Vec<_>>());
    }

    fn sort_abbreviated(&self, values: &Vector, sorting: &mut Sorting) {
        let values = values.flatten();
        let compare = |left, right| self.compare_rows(&values, left, right);
        if let (Some(alphabet), Some(text), Data::Bytes(strings)) = (&self.alphabet, self.text_order(), &values.data) {
            let keys = alphabet.borrow_mut().keys(strings.iter().map(|string| text.trimmed(string)));
            let guess = |sorting: &mut _| self.sort_strings(&values, |row| keys.get(row), text.is_descending, sorting);
            return sorting.by_guess(guess, compare);
        }
        if let Some(mut ranks) = self.comparator.abbreviations(&values) {
            self.rank_nulls(&values, &mut ranks, [i64::MIN, i64::MAX]);
            sorting.by_ranks(&ranks);
        }
        sorting.by_comparison(compare);
    }

    /// By the bytes that `string` gives for each row of `values` that is not NULL.
    fn sort_strings<'a>(
        &self,
        values: &Vector,
        string: impl Fn(usize) -> &'a [u8],
        is_descending: bool,
        sorting: &mut Sorting,
    ) {
        let Some(nulls) = &values.nulls else { return sorting.by_strings(|row| string(row as usize), is_descending) };
        sorting.by_ranks(&nulls.iter().map(|&is_null| i64::from(is_null != self.nulls_first)).collect::<Vec<_>>());
        sorting.by_strings(|row| if nulls[row as usize] { &[] } else { string(row as usize) }, is_descending);
    }

    /// Orders the rows that are tied so far.
    fn sort(&self, values: &Vector, sorting: &mut Sorting) {
        if self.kernel.is_none() && values.kind() == Some(Kind::Bytes) {
            return self.sort_foreign(values, sorting);
        }
        if let Data::Dictionary { codes, dictionary } = &values.data
            && dictionary.values.len < values.len / 2
            && values.nulls.is_none()
            && self.kernel.is_some_and(|kernel| kernel.order == Order::Bytes)
        {
            let mut order = Sorting::new(dictionary.values.len);
            self.sort(&dictionary.values, &mut order);
            let ranks = order.into_ranks();
            return sorting.by_ranks(&codes.iter().map(|&code| ranks[code as usize]).collect::<Vec<_>>());
        }
        let values = values.flatten();
        if let (Some(Comparison { order: order @ (Order::Bytes | Order::Padded), relation }), Data::Bytes(strings)) =
            (self.kernel, &values.data)
        {
            let string =
                |row| if order == Order::Padded { without_padding(strings.get(row)) } else { strings.get(row) };
            return self.sort_strings(&values, string, relation == Relation::Greater, sorting);
        }
        let (ranks, is_exact) = self.ranks(&values);
        sorting.by_ranks(&ranks);
        if !is_exact {
            sorting.by_comparison(|left, right| self.compare_rows(&values, left, right));
        }
    }

    #[inline]
    fn compare_rows(&self, values: &Vector, left: u32, right: u32) -> Ordering {
        self.compare(values.get(left as usize), values.get(right as usize))
    }

    #[inline]
    pub fn compare(&self, left: Scalar<'_>, right: Scalar<'_>) -> Ordering {
        crate::pg::check_for_interrupts();
        let (is_left_null, is_right_null) = (matches!(left, Scalar::Null), matches!(right, Scalar::Null));
        if is_left_null || is_right_null {
            return if self.nulls_first { is_right_null.cmp(&is_left_null) } else { is_left_null.cmp(&is_right_null) };
        }
        if self.kernel.is_none()
            && matches!((left, right), (Scalar::Bytes(left), Scalar::Bytes(right)) if left == right)
        {
            return Ordering::Equal;
        }
        let by_kernel = |kernel: Comparison| {
            kernel
                .order
                .compare(left, right)
                .map(|ordering| if kernel.relation == Relation::Less { ordering } else { ordering.reverse() })
        };
        self.kernel.and_then(by_kernel).unwrap_or_else(|| self.comparator.compare(left, right))
    }
}

/// By the first bytes after those that all the values of `column` start with.
fn string_ranks<'a, I: Iterator<Item = &'a [u8]>>(column: &Vector, strings: impl Fn() -> I) -> Vec<i64> {
    let is_present = |(row, _): &(usize, _)| column.nulls.as_ref().is_none_or(|nulls| !nulls[*row]);
    let shared = strings().enumerate().filter(is_present).map(|(_, string)| string).reduce(shared_start);
    let skipped = shared.map_or(0, <[u8]>::len);
    strings().map(|string| Order::prefix_rank(string.get(skipped..).unwrap_or_default())).collect()
}

pub struct RowOrder {
    pub keys: Vec<OrderKey>,
}

impl RowOrder {
    /// It lasts as long as the current memory context.
    pub fn new(keys: &[SortKey], columns: &[Expr]) -> Self {
        let key = |key: &SortKey| {
            let column = columns[key.column];
            let comparator = Comparator::new(key.operator, expr::collation_of(column), expr::value_type(column));
            let collation =
                comparator.text.as_ref().map(|text| text.collation).filter(|own| own.encoding() != Encoding::Other);
            OrderKey {
                column: key.column,
                nulls_first: key.nulls_first,
                kernel: key.kernel(column),
                alphabet: collation.map(|own| Alphabet::new(own.collation(), own.encoding() == Encoding::Utf8).into()),
                comparator,
            }
        };
        Self { keys: keys.iter().map(key).collect() }
    }

    /// The order of a table's sort key, in which values compare as they are stored. `types` are the table's.
    pub fn of_stored(key_columns: &[ao_format::KeyColumn], types: &[ValueType]) -> Self {
        let key = |column: &ao_format::KeyColumn| {
            let stored_as = match types[column.attribute].kind() {
                Kind::Int => pg_sys::INT8OID,
                Kind::Float => pg_sys::FLOAT8OID,
                Kind::Numeric => pg_sys::NUMERICOID,
                Kind::Bytes => pg_sys::BYTEAOID,
            };
            let operator = default_operators(stored_as)[usize::from(column.is_descending)];
            OrderKey {
                column: column.attribute,
                nulls_first: column.nulls_first,
                kernel: builtins::comparison(operator, Oid::INVALID),
                comparator: Comparator::new(operator, Oid::INVALID, ValueType::of(stored_as)),
                alphabet: None,
            }
        };
        Self { keys: key_columns.iter().map(key).collect() }
    }

    #[inline]
    pub fn compare(&self, (left, left_row): (&Batch, u32), (right, right_row): (&Batch, u32)) -> Ordering {
        let by = |key: &OrderKey| {
            key.compare(
                left.columns[key.column].get(left_row as usize),
                right.columns[key.column].get(right_row as usize),
            )
        };
        self.keys.iter().map(by).find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
    }

    /// For each row, in how many of the first keys it equals the row before. The very first row does so in all.
    pub fn keys_shared_with_previous(&self, previous: Option<&Batch>, batch: &Batch) -> Vec<usize> {
        let mut shared = vec![0; batch.len];
        for (position, key) in self.keys.iter().enumerate() {
            let values = &batch.columns[key.column];
            let is_equal = |left: Scalar<'_>, right| left == right || key.compare(left, right).is_eq();
            let continues = |previous: &Batch| is_equal(previous.columns[key.column].get(0), values.get(0));
            shared[0] += usize::from(shared[0] == position && previous.is_none_or(continues));
            let rows = shared.iter_mut().enumerate().skip(1);
            match (key.kernel.map(|kernel| kernel.order), &values.data, &values.nulls) {
                (Some(Order::Int), Data::Int(values), None) => {
                    rows.for_each(|(row, shared)| {
                        *shared += usize::from((*shared == position) & (values[row - 1] == values[row]))
                    });
                }
                _ => rows.for_each(|(row, shared)| {
                    *shared += usize::from(*shared == position && is_equal(values.get(row - 1), values.get(row)));
                }),
            }
        }
        shared
    }

    /// The batch's rows in order. Ties keep the order that they have.
    pub fn sorted(&self, batch: &Batch) -> Vec<u32> {
        let mut sorting = Sorting::new(batch.len);
        for key in &self.keys {
            if sorting.has_ties() {
                key.sort(&batch.columns[key.column], &mut sorting);
            }
        }
        sorting.into_rows()
    }
}
