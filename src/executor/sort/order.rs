//! The order of rows under sort keys.

use std::cmp::Ordering;

use ao_vector::functions::{Comparison, Order, Relation};
use ao_vector::{Batch, Data, Decimal, Scalar, Sorting, Vector, mask, without_padding};
use pgrx::pg_sys::Oid;
use serde::{Deserialize, Serialize};

use crate::pg::keys;
use crate::pg::plan::grouping::{self, GroupClause};
use crate::pg::plan::sorting::Comparator;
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
        Self { column, operator: pgrx::pg_sys::Int8LessOperator.into(), nulls_first: false, equality: None }
    }

    /// For the column of `target` that the clause refers to.
    pub fn of_target(target: Target, clause: GroupClause) -> Option<Self> {
        let key = grouping::target_column(target, clause)?;
        Some(Self::new(target.exprs().iter().position(|column| column == key)?, clause))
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
}

impl OrderKey {
    /// An integer for each value, such that a lesser one comes first, and whether equal ones mean equal values.
    pub fn ranks(&self, values: &Vector) -> (Vec<i64>, bool) {
        let values = values.flatten();
        let nulls = values.nulls.as_ref().map(|nulls| mask::selection(nulls)).unwrap_or_default();
        let (mut ranks, mut is_exact) = match (self.kernel.map(|kernel| kernel.order), &values.data) {
            (Some(Order::Int), Data::Int(units)) | (Some(Order::Decimal), Data::Decimal(Decimal { units, .. })) => {
                (units.to_vec(), true)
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

    #[inline]
    fn compare(&self, left: Scalar<'_>, right: Scalar<'_>) -> Ordering {
        crate::pg::check_for_interrupts();
        let (is_left_null, is_right_null) = (matches!(left, Scalar::Null), matches!(right, Scalar::Null));
        if is_left_null || is_right_null {
            return if self.nulls_first { is_right_null.cmp(&is_left_null) } else { is_left_null.cmp(&is_right_null) };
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
    let shared = strings().enumerate().filter(is_present).map(|(_, string)| string).reduce(|shared, string| {
        &shared[..shared.iter().zip(string).take_while(|(left, right)| left == right).count()]
    });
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
            OrderKey {
                column: key.column,
                nulls_first: key.nulls_first,
                kernel: key.kernel(column),
                comparator: Comparator::new(key.operator, expr::collation_of(column), expr::value_type(column)),
            }
        };
        Self { keys: keys.iter().map(key).collect() }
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

    /// The batch's rows in order. Ties keep the order that they have.
    pub fn sorted(&self, batch: &Batch) -> Vec<u32> {
        let mut sorting = Sorting::new(batch.len);
        for key in &self.keys {
            if !sorting.has_ties() {
                break;
            }
            let values = &batch.columns[key.column];
            let (ranks, is_exact) = key.ranks(values);
            sorting.by_ranks(&ranks);
            if !is_exact {
                sorting.by_comparison(|left, right| key.compare(values.get(left as usize), values.get(right as usize)));
            }
        }
        sorting.into_rows()
    }
}
