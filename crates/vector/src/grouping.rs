//! Groups with the states of their aggregates.
//!
//! Batches here start with the key columns. Rows to aggregate go on, for each aggregate, with a Boolean column that
//! marks the rows it takes, and its arguments. Partial groups go on with each aggregate's state.

use std::rc::Rc;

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
        let groups = self.index.insert(&self.keys_of(rows));
        self.grow();
        self.update(&groups, rows)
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
            match rows_marked(filter, required) {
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

    /// Adds rows to the group of a grouping with no keys, by one summary for each aggregate. False, and nothing is
    /// added, unless they all tell enough.
    pub fn add_summaries(&mut self, summaries: &[Summary<'_>]) -> bool {
        let mut offers: Vec<_> = self.aggregates.iter_mut().zip(summaries).collect();
        offers.retain(|(aggregate, summary)| summary.count > 0 || !aggregate.accumulator.skips_nulls());
        let suffice = offers.iter().all(|(aggregate, summary)| aggregate.accumulator.accepts(summary));
        if suffice {
            offers.into_iter().for_each(|(aggregate, summary)| aggregate.accumulator.add_summary(summary));
        }
        suffice
    }

    /// Partial groups, for `merge`. The grouping is cleared before they are used again.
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
pub fn rows_marked(condition: &Vector, required: &[Vector]) -> Option<Vec<u32>> {
    let left_out = required.iter().map(Vector::null_mask).fold(not_true(condition), mask::union)?;
    Some(mask::selection(&left_out.iter().map(|out| !out).collect::<Vec<_>>()))
        .filter(|rows| rows.len() < condition.len)
}

/// The rows in which a Boolean is false or NULL.
fn not_true(condition: &Vector) -> Option<Rc<Vec<bool>>> {
    if matches!(&condition.data, Data::Constant(value) if value.get(0) != Scalar::Int(0)) {
        return condition.nulls.clone();
    }
    let flat = condition.flatten();
    let Data::Int(values) = &flat.data else { return flat.null_mask() };
    mask::union(Some(Rc::new(values.iter().map(|&value| value == 0).collect())), flat.nulls)
}

/// The positions of `hashes`, from `first` on, in `1 << bits` lists by the bits from `shift` up.
pub fn partition(hashes: &[u32], first: u32, shift: u32, bits: u32) -> Vec<Vec<u32>> {
    let expected = hashes.len() >> bits;
    let mut lists: Vec<_> = (0..1 << bits).map(|_| Vec::with_capacity(expected + expected / 4)).collect();
    for (position, hash) in (first..).zip(hashes) {
        lists[(hash >> shift) as usize & ((1 << bits) - 1)].push(position);
    }
    lists
}
