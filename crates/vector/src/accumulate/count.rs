//! `count`.

use super::entry::{Entry, Growth, State, entry};
use super::states::{Fold, boxed};
use super::{Output, Overflow, Summary};
use crate::Vector;
use crate::group::Groups;

static COUNT: State = State::new(|_, _| boxed(Count)).taking_summaries(|_| true);

pub const ENTRIES: &[Entry] = &[entry("count; regr_count", &COUNT, Output::Value, Growth::Count)];

pub(super) struct Count;

impl Fold for Count {
    type State = i64;
    const EMPTY: i64 = 0;

    fn update(&mut self, counts: &mut [i64], groups: &Groups, _: &[Vector]) -> Result<(), Overflow> {
        match groups {
            Groups::Each(groups) => groups.iter().for_each(|&group| counts[group as usize] += 1),
            Groups::Few(few) => few.counts().for_each(|(group, count)| counts[group] += count),
            Groups::Runs(runs) => runs.iter().for_each(|(group, run)| counts[*group as usize] += run.len() as i64),
        }
        Ok(())
    }

    fn summarize(&self, summary: &Summary<'_>) -> Option<i64> {
        Some(summary.count.into())
    }

    fn merge(&self, count: &mut i64, other: i64) -> Result<(), Overflow> {
        *count += other;
        Ok(())
    }

    fn finish(&self, _: Output, counts: impl ExactSizeIterator<Item = i64>) -> Result<Vector, Overflow> {
        Ok(Vector::of_integers(counts.collect()))
    }
}
