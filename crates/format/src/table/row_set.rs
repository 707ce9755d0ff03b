//! Which row numbers a segment file holds, in the order of its positions.

use std::ops::Range;

use super::RowNumber;
use crate::Damage;
use crate::wire::{Put, Wire};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct RowRange {
    first: RowNumber,
    position: u32,
    rows: u32,
}

/// Ascending row numbers, as runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RowSet(Vec<RowRange>);

impl RowSet {
    pub fn whole(span: Range<RowNumber>) -> Self {
        Self(vec![RowRange { first: span.start, position: 0, rows: (span.end.0 - span.start.0) as u32 }])
    }

    /// Adds a row above all the others.
    #[inline]
    pub fn push(&mut self, row: RowNumber) {
        match self.0.last_mut() {
            Some(last) if last.first.plus(last.rows) == row => last.rows += 1,
            _ => {
                assert!(self.span().end <= row, "row numbers must ascend");
                self.0.push(RowRange { first: row, position: self.rows(), rows: 1 });
            }
        }
    }

    pub fn rows(&self) -> u32 {
        self.0.last().map_or(0, |last| last.position + last.rows)
    }

    pub fn span(&self) -> Range<RowNumber> {
        self.0
            .first()
            .zip(self.0.last())
            .map_or_else(Range::default, |(first, last)| first.first..last.first.plus(last.rows))
    }

    pub fn memory(&self) -> usize {
        self.0.capacity() * size_of::<RowRange>()
    }

    #[inline]
    pub fn row_at(&self, position: u32) -> RowNumber {
        let run = self.0[self.0.partition_point(|run| run.position <= position) - 1];
        run.first.plus(position - run.position)
    }

    #[inline]
    pub fn position_of(&self, row: RowNumber) -> Option<u32> {
        let run = self.0[..self.0.partition_point(|run| run.first <= row)].last()?;
        (row < run.first.plus(run.rows)).then(|| run.position + (row.0 - run.first.0) as u32)
    }

    /// How many rows lie below `row`.
    pub fn rank(&self, row: RowNumber) -> u32 {
        let before = self.0[..self.0.partition_point(|run| run.first <= row)].last();
        before.map_or(0, |run| run.position + (row.0 - run.first.0).min(run.rows.into()) as u32)
    }

    /// The runs of row numbers at these positions, each with its first position.
    pub fn runs(&self, positions: Range<u32>) -> impl Iterator<Item = (u32, Range<RowNumber>)> {
        let Range { start, end } = positions;
        let from = self.0.partition_point(|run| run.position + run.rows <= start);
        self.0[from..].iter().take_while(move |run| run.position < end && start < end).map(move |run| {
            let (low, high) = (start.max(run.position), end.min(run.position + run.rows));
            (low, run.first.plus(low - run.position)..run.first.plus(high - run.position))
        })
    }

    /// Each run's length and the gap after it. A set with no gaps needs no bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for pair in self.0.windows(2) {
            out.put(pair[0].rows.into());
            out.put(pair[1].first.0 - pair[0].first.plus(pair[0].rows).0);
        }
        out
    }

    pub fn from_bytes(bytes: &[u8], span: Range<RowNumber>, rows: u32) -> Result<Self, Damage> {
        let damage = || Damage("the row numbers of a segment file do not add up".into());
        let mut bytes = Wire(bytes);
        let (mut runs, mut first, mut position) = (Vec::new(), span.start, 0u32);
        while !bytes.0.is_empty() {
            let (len, gap): (u32, u64) = (bytes.narrow()?, bytes.narrow()?);
            runs.push(RowRange { first, position, rows: len });
            position = position.checked_add(len).filter(|position| len > 0 && *position < rows).ok_or_else(damage)?;
            first =
                RowNumber(first.plus(len).0.checked_add(gap).filter(|first| *first < span.end.0).ok_or_else(damage)?);
        }
        runs.push(RowRange { first, position, rows: rows - position });
        if rows == 0 || first.plus(rows - position) != span.end { Err(damage()) } else { Ok(Self(runs)) }
    }
}
