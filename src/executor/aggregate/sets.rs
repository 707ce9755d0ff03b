//! Builds the groupings of an aggregate node, and arranges the input's columns for them.
//!
//! Each grouping set has one grouping for its aggregates. Each `DISTINCT` argument adds another, keyed by the set's
//! keys and that argument, whose finished groups are then the rows of those aggregates. A set with a source
//! takes the groups of that set's groupings in place of rows.

use std::cmp::Reverse;

use ao_vector::accumulate::Output;
use ao_vector::group::KeyColumn;
use ao_vector::grouping::{Aggregate, Grouping, rows_where};
use ao_vector::{Batch, Scalar, Vector};

use super::kernels::kernel_of;
use super::layout::{Feed, GroupKey, Layout};
use super::ordered_set::OrderedSet;
use super::pass::{Heir, Member};
use super::sorted::SortedAggregate;
use crate::pg::aggregate::ForeignAggregate;
use crate::pg::datum::ValueType;
use crate::pg::keys;
use crate::pg::plan::PlanState;
use crate::pg::plan::environment::Collation;
use crate::pg::plan::grouping::Aggref;

/// What the groupings are built from.
pub(super) struct Blueprint<'a> {
    pub(super) layout: &'a Layout,
    pub(super) calls: &'a [Aggref],
    pub(super) node: PlanState,
    /// For each grouping.
    pub(super) memory: usize,
}

impl Blueprint<'_> {
    fn key_column(&self, key: GroupKey) -> KeyColumn {
        let equality = key.operator.map(|operator| keys::key_kind(operator, key.collation, key.type_oid));
        KeyColumn { kind: ValueType::of(key.type_oid).kind(), equality }
    }

    pub(super) fn key_columns(&self, set: &[usize]) -> Vec<KeyColumn> {
        set.iter().map(|&key| self.key_column(self.layout.keys[key])).collect()
    }

    pub(super) fn main_member(&self, set: &[usize]) -> Member {
        let mut outputs = vec![(0, Output::Value); self.calls.len()];
        let aggregates = self.layout.feeds.iter().enumerate().map(|(position, feed)| {
            let sharers: Vec<usize> =
                (0..self.calls.len()).filter(|&call| self.layout.calls[call] == position).collect();
            let calls: Vec<Aggref> = sharers.iter().map(|&call| self.calls[call]).collect();
            for (index, &call) in sharers.iter().enumerate() {
                outputs[call] =
                    (position, kernel_of(self.calls[call]).map_or(Output::Foreign(index), |known| known.entry.output));
            }
            let accumulator = match kernel_of(calls[0]) {
                Some(kernel) => kernel.accumulator(&Collation(calls[0].inputcollid)),
                None if let Some(set) = OrderedSet::new(&calls, self.memory) => Box::new(set),
                None if calls[0].is_sorted() => Box::new(SortedAggregate::new(&calls, self.memory, self.node)),
                None => Box::new(ForeignAggregate::new(&calls, self.node.plan().parallel_aware, self.node)),
            };
            Aggregate { accumulator, arguments: feed.arguments.len() }
        });
        Member::new(Grouping::new(&self.key_columns(set), aggregates.collect(), self.memory), outputs)
    }

    pub(super) fn distinct_member(&self, set: &[usize], feed: &Feed) -> Member {
        let mut keys = self.key_columns(set);
        keys.extend(feed.distinct.iter().map(|&key| self.key_column(key)));
        Member::new(Grouping::new(&keys, Vec::new(), self.memory), Vec::new())
    }
}

impl Layout {
    /// The feeds with `DISTINCT`, each once.
    pub(super) fn distinct_feeds(&self) -> Vec<Feed> {
        let is_first =
            |(position, feed): &(usize, &Feed)| !feed.distinct.is_empty() && !self.feeds[..*position].contains(feed);
        self.feeds.iter().enumerate().filter(is_first).map(|(_, feed)| feed.clone()).collect()
    }

    /// Who takes whose groups in a pass that has `per_set` members for each set. The finest sets come first.
    pub(super) fn heirs(&self, per_set: usize) -> Vec<Heir> {
        let mut derived: Vec<_> =
            self.sources.iter().enumerate().filter_map(|(set, source)| Some((set, (*source)?))).collect();
        derived.sort_by_key(|&(_, source)| Reverse((self.sets[source].len(), source)));
        let heirs_of = |(set, source): (usize, usize)| {
            let finer = &self.sets[source];
            let position = move |key| finer.iter().position(|other| other == key).expect("a source has all the keys");
            (0..per_set).map(move |offset| Heir {
                member: set * per_set + offset,
                source: source * per_set + offset,
                keys: self.sets[set].iter().map(position).collect(),
                source_keys: finer.len(),
            })
        };
        derived.into_iter().flat_map(heirs_of).collect()
    }

    fn keys_in(&self, set: usize, input: &Batch) -> Vec<Vector> {
        self.sets[set].iter().map(|&key| input.columns[self.keys[key].column].clone()).collect()
    }

    /// Rows for a set's main grouping. `columns_of` gives a feed's filter and arguments, if it takes any of them.
    pub(super) fn main_rows(
        &self,
        len: usize,
        mut columns: Vec<Vector>,
        columns_of: impl Fn(usize, &Feed) -> Option<(Option<Vector>, Vec<Vector>)>,
    ) -> Batch {
        let all = Vector::constant(Scalar::Int(1), len);
        for (position, feed) in self.feeds.iter().enumerate() {
            match columns_of(position, feed) {
                Some((filter, arguments)) => {
                    columns.extend([filter.unwrap_or_else(|| all.clone())].into_iter().chain(arguments))
                }
                None => columns.extend(vec![Vector::null(len); 1 + feed.arguments.len()]),
            }
        }
        Batch { len, columns }
    }

    /// The input's rows, for the aggregates without `DISTINCT`.
    pub(super) fn plain_rows(&self, set: usize, input: &Batch) -> Batch {
        let column = |&column: &usize| input.columns[column].clone();
        self.main_rows(input.len, self.keys_in(set, input), |_, feed| {
            feed.distinct
                .is_empty()
                .then(|| (feed.filter.as_ref().map(column), feed.arguments.iter().map(column).collect()))
        })
    }

    /// The input's rows, for the grouping that finds a feed's distinct arguments.
    pub(super) fn distinct_rows(&self, set: usize, feed: &Feed, input: &Batch) -> Batch {
        let mut rows = Batch { len: input.len, columns: self.keys_in(set, input) };
        rows.columns.extend(feed.distinct.iter().map(|key| input.columns[key.column].clone()));
        feed.filter
            .and_then(|filter| rows_where(&input.columns[filter], &[]))
            .map(|kept| rows.take(&kept))
            .unwrap_or(rows)
    }

    /// That grouping's finished groups, for the aggregates that wanted them.
    pub(super) fn deduplicated_rows(&self, feed: &Feed, mut groups: Batch) -> Batch {
        let mut arguments = groups.columns.split_off(groups.columns.len() - feed.distinct.len());
        arguments.truncate(feed.arguments.len());
        self.main_rows(groups.len, groups.columns, |_, other| (other == feed).then(|| (None, arguments.clone())))
    }

    /// A set's finished groups, as the node's columns.
    pub(super) fn result_rows(&self, set: usize, mut groups: Batch) -> Batch {
        let (set, len) = (&self.sets[set], groups.len);
        let results = groups.columns.split_off(set.len());
        let key =
            |key| set.iter().position(|&own| own == key).map_or(Vector::null(len), |at| groups.columns[at].clone());
        let absent = |keys: &Vec<usize>| keys.iter().fold(0, |bits, key| bits << 1 | i64::from(!set.contains(key)));
        let groupings = self.groupings.iter().map(|keys| Vector::constant(Scalar::Int(absent(keys)), len));
        Batch { len, columns: (0..self.keys.len()).map(key).chain(results).chain(groupings).collect() }
    }
}
