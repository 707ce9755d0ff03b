//! The best rows so far, and the row that others must beat.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::rc::Rc;

use ao_vector::functions::{Comparison, Relation};
use ao_vector::{Batch, Data, Scalar, Vector, mask};

use crate::executor::expression::{Outcomes, Question, RuntimeFilter, ValueRange};
use crate::executor::request::Request;
use crate::executor::sort::order::RowOrder;

pub struct Ranking {
    pub rows: RowOrder,
    pub keeps_ties: bool,
}

impl Ranking {
    /// The first `wanted` of `rows`, in the order that they came in, and the one of them that sorts last.
    pub fn best(&self, batch: &Batch, rows: &[u32], wanted: usize) -> (Vec<u32>, usize) {
        let (key, values) = (&self.rows.keys[0], &batch.columns[self.rows.keys[0].column]);
        let mut rows: Vec<_> = key.ranks(&values.take(rows)).0.into_iter().zip(rows.iter().copied()).collect();
        let compare = |left: (i64, u32), right: (i64, u32)| {
            left.0.cmp(&right.0).then_with(|| self.rows.compare((batch, left.1), (batch, right.1)))
        };
        let (before, &mut last, after) =
            rows.select_nth_unstable_by(wanted - 1, |&a, &b| compare(a, b).then(a.1.cmp(&b.1)));
        let ties = after.iter().filter(|&&row| self.keeps_ties && compare(row, last).is_eq());
        let mut best: Vec<_> = before.iter().chain([&last]).chain(ties).map(|&(_, row)| row).collect();
        best.sort_unstable();
        (best, last.1 as usize)
    }
}

/// A row that enough others come before, so that none after it is wanted.
pub struct Bound {
    order: Rc<Ranking>,
    row: RefCell<Option<Batch>>,
    /// A dictionary of the first key, and which of its entries are known to come after the bound.
    beaten: RefCell<(u64, Vec<bool>)>,
}

impl Bound {
    pub fn new(order: Rc<Ranking>) -> Self {
        Self { order, row: RefCell::new(None), beaten: RefCell::default() }
    }

    /// What the nodes below can do with the first key.
    pub fn requests(self: &Rc<Self>) -> impl Iterator<Item = Request> {
        let column = self.order.rows.keys[0].column;
        let requests = move |kernel: Comparison| {
            [
                Request::Filter { column, filter: self.clone() },
                Request::Order { column, is_descending: kernel.relation == Relation::Greater },
            ]
        };
        self.order.rows.keys[0].kernel.into_iter().flat_map(requests)
    }

    /// `row` is a batch of one row, which does not come after the present bound.
    pub fn tighten(&self, row: Batch) {
        self.row.replace(Some(row));
    }

    /// The rows that come before the bound, or tie with it if ties are kept.
    pub fn select_rows(&self, batch: &Batch) -> Vec<u32> {
        let by_first_key = self.select(&batch.columns[self.order.rows.keys[0].column]);
        let mut rows = by_first_key.map_or_else(|| (0..batch.len as u32).collect(), |kept| mask::selection(&kept));
        if let Some(bound) = &*self.row.borrow() {
            self.drop_beaten_strings(batch, bound, &mut rows);
            let limit = if self.order.keeps_ties { Ordering::Equal } else { Ordering::Less };
            rows.retain(|&row| self.order.rows.compare((batch, row), (bound, 0)) <= limit);
        }
        rows
    }

    /// For a first key that has no kernel. A dictionary's entry that has lost once is not compared again.
    fn drop_beaten_strings(&self, batch: &Batch, bound: &Batch, rows: &mut Vec<u32>) {
        let key = &self.order.rows.keys[0];
        let values = &batch.columns[key.column];
        if let (Some(text), Data::Bytes(strings), None, Scalar::Bytes(limit)) =
            (key.text_order(), &values.data, &values.nulls, bound.columns[key.column].get(0))
        {
            return rows.retain(|&row| text.compare(strings.get(row as usize), limit).is_le());
        }
        let (None, Data::Dictionary { codes, dictionary }) = (key.kernel, &values.data) else { return };
        let (id, beaten) = &mut *self.beaten.borrow_mut();
        if std::mem::replace(id, dictionary.id) != dictionary.id {
            *beaten = vec![false; dictionary.values.len];
        }
        rows.retain(|&row| {
            let value = values.get(row as usize);
            value == Scalar::Null || {
                let is_beaten = &mut beaten[codes[row as usize] as usize];
                *is_beaten = *is_beaten || key.compare(value, bound.columns[key.column].get(0)).is_gt();
                !*is_beaten
            }
        });
    }

    fn test(&self) -> Option<FirstKeyTest> {
        let (key, row) = (&self.order.rows.keys[0], self.row.borrow());
        let (kernel, limit) = (key.kernel?, row.as_ref()?.columns[key.column].clone());
        let ties_pass = self.order.keeps_ties || self.order.rows.keys.len() > 1;
        let relation = match kernel.relation {
            Relation::Less if ties_pass => Relation::LessOrEqual,
            Relation::Greater if ties_pass => Relation::GreaterOrEqual,
            strict => strict,
        };
        let nulls_pass = match limit.get(0) {
            // Every value comes before it.
            Scalar::Null if !key.nulls_first => return None,
            Scalar::Null => ties_pass,
            _ => key.nulls_first,
        };
        Some(FirstKeyTest { comparison: Comparison { relation, ..kernel }, limit, nulls_pass })
    }
}

/// What the bound asks of the first key. With a NULL `limit`, no value passes.
struct FirstKeyTest {
    comparison: Comparison,
    limit: Vector,
    nulls_pass: bool,
}

impl RuntimeFilter for Bound {
    fn may_match(&self, ask: &mut dyn FnMut(&Question<'_>) -> Outcomes) -> bool {
        self.test().is_none_or(|test| {
            let outcomes = ask(&Question::Compares(test.comparison, &ValueRange::of_value(&test.limit)));
            outcomes.can_be_true || (test.nulls_pass && ask(&Question::IsNull).can_be_true)
        })
    }

    fn is_active(&self) -> bool {
        self.test().is_some()
    }

    fn select(&self, values: &Vector) -> Option<Vec<bool>> {
        let test = self.test()?;
        let mut passes = test.comparison.function().truth(&[values.clone(), test.limit.repeat(values.len)])?.is_true;
        if let Some(nulls) = values.null_mask().filter(|_| test.nulls_pass) {
            mask::or(&mut passes, &nulls);
        }
        Some(passes)
    }
}
