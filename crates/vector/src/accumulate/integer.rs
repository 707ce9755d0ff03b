//! `sum` and `avg` of `smallint` and `integer`. As in PostgreSQL, the sum has 64 bits and is not checked.

use bytemuck::{Pod, Zeroable};

use super::entry::{Entry, Growth, State, entry};
use super::numeric_sum::push_average;
use super::states::{Fold, boxed, collect, fold, integers_of};
use super::{Output, Overflow, Summary};
use crate::group::Groups;
use crate::{Kind, Scalar, Vector, VectorBuilder, kernel};

static SUM: State = State::new(|_, _| boxed(IntegerSum)).taking_summaries(|_| true);

pub const ENTRIES: &[Entry] = &[
    entry("sum(int{2|4})", &SUM, Output::Value, Growth::ExactSum),
    entry("avg(int{2|4})", &SUM, Output::Average, Growth::ExactSum),
];

pub(super) struct IntegerSum;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Total {
    sum: i64,
    count: i64,
}

impl Total {
    #[inline(always)]
    fn add(&mut self, sum: i64, count: i64) {
        *self = Self { sum: self.sum.wrapping_add(sum), count: self.count + count };
    }
}

impl Fold for IntegerSum {
    type State = Total;
    const EMPTY: Total = Total { sum: 0, count: 0 };

    fn update(&mut self, totals: &mut [Total], groups: &Groups, values: &[Vector]) -> Result<(), Overflow> {
        let values = integers_of(&values[0]);
        if let Groups::Few(few) = groups {
            let sums = few.counts().zip(few.reduce(&values, 0, i64::wrapping_add));
            sums.for_each(|((group, count), sum)| totals[group].add(sum, count));
            return Ok(());
        }
        let add_run = |total: &mut Total, run: &[i64]| total.add(sum(run), run.len() as i64);
        fold(totals, groups, &values, |total, value| total.add(value, 1), add_run);
        Ok(())
    }

    fn summarize(&self, summary: &Summary<'_>) -> Option<Total> {
        let Scalar::Decimal { units, scale: 0 } = summary.total else { return None };
        Some(Total { sum: units as i64, count: summary.count.into() })
    }

    fn merge(&self, total: &mut Total, other: Total) -> Result<(), Overflow> {
        total.add(other.sum, other.count);
        Ok(())
    }

    fn finish(&self, output: Output, totals: impl ExactSizeIterator<Item = Total>) -> Result<Vector, Overflow> {
        if output == Output::Value {
            let sums = totals.map(|total| if total.count == 0 { Scalar::Null } else { Scalar::Int(total.sum) });
            return Ok(collect(Kind::Int, sums));
        }
        let mut averages = VectorBuilder::with_capacity(Kind::Numeric, totals.len());
        for total in totals {
            push_average(total.sum.into(), 0, total.count, &mut averages)?;
        }
        Ok(averages.finish())
    }
}

kernel! {
    fn sum(values: &[i64]) -> i64 {
        values.iter().fold(0, |sum, &value| sum.wrapping_add(value))
    }
}
