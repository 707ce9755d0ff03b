//! The arguments of a call. They are evaluated only for rows for which PostgreSQL would evaluate them.

use ao_vector::grouping::rows_where;
use ao_vector::{Batch, Scalar, Vector};

use super::places::Rows;
use crate::executor::expression::{Expression, Mode, Scope};
use crate::pg::plan::Expr;

pub struct Arguments {
    pub values: Vec<Expression>,
    filter: Option<Expression>,
    /// Whether an aggregate leaves out the rows that have a NULL argument.
    pub skips_nulls: bool,
    /// The columns that they read, in order.
    columns: Vec<usize>,
}

impl Arguments {
    pub fn new(sources: &[Expr], has_filter: bool, scope: &Scope) -> Self {
        let mut values: Vec<_> = sources.iter().map(|&source| Expression::new(source, scope)).collect();
        let mut columns: Vec<_> = values.iter().flat_map(Expression::columns).copied().collect();
        columns.sort_unstable();
        columns.dedup();
        Self { filter: values.pop_if(|_| has_filter), skips_nulls: true, values, columns }
    }

    /// What `evaluate` makes of the rows at the first of these positions, and how many those are.
    pub fn at<T>(
        &mut self,
        mut positions: &[i64],
        rows: &mut Rows<'_>,
        mode: Mode,
        evaluate: impl Fn(&mut Self, &Batch) -> Option<T>,
    ) -> Option<(usize, T)> {
        loop {
            let batch = rows.gather(positions, &self.columns);
            match evaluate(self, &batch) {
                // The results are too large, which those of one row never are.
                None if mode == Mode::Raise => positions = &positions[..batch.len / 2],
                results => return Some((batch.len, results?)),
            }
        }
    }

    /// For an aggregate: which rows it takes, unless it takes all, and their arguments.
    pub fn aggregated(&mut self, rows: &Batch, mode: Mode) -> Option<(Option<Vec<u32>>, Vec<Vector>)> {
        let passed = match &mut self.filter {
            Some(filter) => rows_where(&filter.evaluate_in(rows, mode)?, &[]),
            None => None,
        };
        let narrowed = passed.as_ref().map(|passed| rows.take(passed));
        let rows = narrowed.as_ref().unwrap_or(rows);
        if rows.len == 0 {
            return Some((passed, vec![Vector::null(0); self.values.len()]));
        }
        let values: Vec<_> =
            self.values.iter_mut().map(|value| value.evaluate_in(rows, mode)).collect::<Option<_>>()?;
        let strict = if self.skips_nulls { &values[..] } else { &[] };
        let Some(present) = rows_where(&Vector::constant(Scalar::Int(1), rows.len), strict) else {
            return Some((passed, values));
        };
        let values = values.iter().map(|values| values.take(&present)).collect();
        let among = |passed: Vec<u32>| present.iter().map(|&row| passed[row as usize]).collect();
        Some((Some(passed.map(among).unwrap_or(present)), values))
    }
}
