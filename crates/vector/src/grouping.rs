//! Groups with the states of their aggregates.
//!
//! Batches here start with the key columns. Rows to aggregate go on, for each aggregate, with a Boolean column that
//! selects the rows it takes, and its arguments. Partial groups go on with each aggregate's state.

use std::rc::Rc;

use hashbrown::HashSet;

use crate::accumulate::{Accumulator, Output, Overflow, Summary};
use crate::group::{GroupIndex, Groups, KeyColumn, NO_GROUP};
use crate::{Batch, Data, Scalar, Vector, mask};

/// One state for each group, and how many arguments feed it.
pub struct Aggregate {
    pub accumulator: Box<dyn Accumulator>,
    pub arguments: usize,
}

pub struct Grouping {
    index: GroupIndex,
    key_count: usize,
    aggregates: Vec<Aggregate>,
}

impl Grouping {
    pub fn new(keys: &[KeyColumn], aggregates: Vec<Aggregate>, memory_limit: usize) -> Self {
        Self { index: GroupIndex::new(keys, memory_limit), key_count: keys.len(), aggregates }
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    pub fn memory(&self) -> usize {
        self.index.memory() + self.aggregates.iter().map(|aggregate| aggregate.accumulator.memory()).sum::<usize>()
    }

    /// Whether `export` and `merge` may be used.
    pub fn is_mergeable(&self) -> bool {
        self.aggregates.iter().all(|aggregate| aggregate.accumulator.state_width().is_some())
    }

    pub fn clear(&mut self) {
        self.index.clear();
        self.aggregates.iter_mut().for_each(|aggregate| aggregate.accumulator.clear());
    }

    fn keys_of(&self, batch: &Batch) -> Batch {
        Batch { len: batch.len, columns: batch.columns[..self.key_count].to_vec() }
    }

    fn grow(&mut self) {
        self.aggregates.iter_mut().for_each(|aggregate| aggregate.accumulator.grow(self.index.len()));
    }

    /// Aggregates rows, of which there is at least one.
    pub fn add(&mut self, rows: &Batch) -> Result<(), Overflow> {
        if self.aggregates.is_empty() {
            self.index.add(rows);
            return Ok(());
        }
        let groups = self.index.insert(&self.keys_of(rows));
        self.grow();
        self.update(&groups, rows)
    }

    /// The group of each of these keys, all of which have one.
    pub fn groups_of(&mut self, keys: &Batch) -> Vec<u32> {
        self.index.insert(keys).of_each_row()
    }

    /// Aggregates the rows whose group exists, and returns the others.
    pub fn add_to_existing(&mut self, rows: &Batch) -> Result<Batch, Overflow> {
        let groups = self.index.find(&self.keys_of(rows));
        let (new, known): (Vec<u32>, Vec<u32>) =
            (0..rows.len as u32).partition(|&row| groups[row as usize] == NO_GROUP);
        if !known.is_empty() {
            self.update(&Groups::Each(groups).take(&known), &rows.take(&known))?;
        }
        Ok(rows.take(&new))
    }

    fn update(&mut self, groups: &Groups, rows: &Batch) -> Result<(), Overflow> {
        let mut columns = &rows.columns[self.key_count..];
        for Aggregate { accumulator, arguments } in &mut self.aggregates {
            let (filter, arguments, rest) = (&columns[0], &columns[1..=*arguments], &columns[1 + *arguments..]);
            columns = rest;
            if matches!(filter.data, Data::Null) {
                continue;
            }
            let required = if accumulator.skips_nulls() { arguments } else { &[] };
            match rows_where(filter, required) {
                Some(taken) if taken.is_empty() => {}
                Some(taken) => {
                    let arguments: Vec<_> = arguments.iter().map(|argument| argument.take(&taken)).collect();
                    accumulator.update(&groups.take(&taken), &arguments)?;
                }
                None => accumulator.update(groups, arguments)?,
            }
        }
        Ok(())
    }

    /// Whether every aggregate leaves NULL arguments out, as summaries do.
    pub fn skips_nulls(&self) -> bool {
        self.aggregates.iter().all(|aggregate| aggregate.accumulator.skips_nulls())
    }

    /// Whether a summary tells one aggregate enough to stand for its rows.
    pub fn accepts(&self, aggregate: usize, summary: &Summary<'_>) -> bool {
        summary.count == 0 || self.aggregates[aggregate].accumulator.accepts(summary)
    }

    /// Adds the rows of an accepted summary to the group of a grouping with no keys.
    pub fn add_summary(&mut self, aggregate: usize, summary: &Summary<'_>) {
        if summary.count > 0 {
            self.aggregates[aggregate].accumulator.add_summary(summary);
        }
    }

    /// Partial groups, for `merge`. They are not used again, unless all aggregates are kernels.
    pub fn export(&mut self, groups: &[u32]) -> Batch {
        let mut columns = self.index.keys(groups);
        columns.extend(self.aggregates.iter_mut().flat_map(|aggregate| aggregate.accumulator.export(groups)));
        Batch { len: groups.len(), columns }
    }

    pub fn merge(&mut self, partial: &Batch) -> Result<(), Overflow> {
        let groups = self.index.insert_scattered(&self.keys_of(partial));
        self.grow();
        let mut columns = &partial.columns[self.key_count..];
        for Aggregate { accumulator, .. } in &mut self.aggregates {
            let (states, rest) = columns.split_at(accumulator.state_width().expect("the states can be merged"));
            accumulator.merge(&groups, states)?;
            columns = rest;
        }
        Ok(())
    }

    /// The keys of the given groups, then one column for each output of an aggregate.
    pub fn finish(&mut self, groups: &[u32], outputs: &[(usize, Output)]) -> Result<Batch, Overflow> {
        let mut columns = self.index.keys(groups);
        for &(aggregate, output) in outputs {
            columns.push(self.aggregates[aggregate].accumulator.finish(output, groups)?);
        }
        Ok(Batch { len: groups.len(), columns })
    }

    /// For each group, hash bits that every process agrees on and that are free for partitioning.
    pub fn group_hashes(&self) -> &[u32] {
        self.index.spare_bits()
    }

    /// The same bits, for rows or partial groups.
    pub fn row_hashes(&mut self, batch: &Batch) -> Vec<u32> {
        self.index.spare_bits_of(&self.keys_of(batch))
    }
}

/// The rows in which `condition` is true and none of `required` is NULL. `None` if that is all of them.
pub fn rows_where(condition: &Vector, required: &[Vector]) -> Option<Vec<u32>> {
    let left_out = required.iter().map(Vector::null_mask).fold(not_true(condition), mask::union)?;
    Some(mask::selection(&mask::not(&left_out))).filter(|rows| rows.len() < condition.len)
}

/// The rows in which a Boolean is false or NULL.
fn not_true(condition: &Vector) -> Option<Rc<Vec<bool>>> {
    if matches!(&condition.data, Data::Constant(value) if value.get(0) != Scalar::Int(0)) {
        return condition.nulls.clone();
    }
    let flat = condition.flatten();
    let Data::Int(values) = &flat.data else { return flat.null_mask() };
    mask::union(Some(Rc::new(mask::within(values, 0..=0, false))), flat.nulls)
}

/// The positions of hashes, in lists by some of their bits.
pub struct Partitions {
    positions: Vec<u32>,
    /// Where each list ends.
    ends: Vec<u32>,
}

impl Partitions {
    /// Positions count from `first`. There are `1 << bits` lists, chosen by the bits from `shift` up.
    pub fn new(hashes: &[u32], first: u32, shift: u32, bits: u32) -> Self {
        let list_of = |hash: u32| (hash >> shift) as usize & ((1 << bits) - 1);
        let mut ends = vec![0; 1 << bits];
        hashes.iter().for_each(|&hash| ends[list_of(hash)] += 1);
        let mut start = 0;
        for end in &mut ends {
            start += std::mem::replace(end, start);
        }
        let mut positions = vec![0; hashes.len()];
        for (position, &hash) in (first..).zip(hashes) {
            let end = &mut ends[list_of(hash)];
            positions[*end as usize] = position;
            *end += 1;
        }
        Self { positions, ends }
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u32]> {
        let starts = std::iter::once(&0).chain(&self.ends);
        starts.zip(&self.ends).map(|(&start, &end)| &self.positions[start as usize..end as usize])
    }
}

/// A sample of the groups that have been exported, which tells whether the same ones keep coming back.
#[derive(Default)]
pub struct Exported(HashSet<u32, foldhash::fast::FixedState>);

impl Exported {
    const SAMPLED_BELOW: u32 = u32::MAX / 256;
    const MOST_SAMPLES: usize = 1 << 15;

    /// Takes the groups' hashes.
    pub fn record(&mut self, hashes: &[u32]) {
        if self.0.len() < Self::MOST_SAMPLES {
            self.0.extend(hashes.iter().filter(|&&hash| hash < Self::SAMPLED_BELOW));
        }
    }

    /// About what share of these groups has been exported before.
    pub fn share_of(&self, hashes: &[u32]) -> f64 {
        let sample: Vec<_> = hashes.iter().filter(|&&hash| hash < Self::SAMPLED_BELOW).collect();
        sample.iter().filter(|&&hash| self.0.contains(hash)).count() as f64 / sample.len().max(1) as f64
    }
}
