//! What all accumulators with a state of fixed size share.

use std::rc::Rc;

use bytemuck::Pod;

use super::{Accumulator, Output, Overflow, Summary};
use crate::cpu::prefetch;
use crate::group::Groups;
use crate::{Data, Kind, Scalar, Vector, VectorBuilder};

const PREFETCH_DISTANCE: usize = 24;

/// An aggregate whose state is a few 64-bit words.
pub(super) trait Fold {
    type State: Pod;
    const EMPTY: Self::State;

    /// `values` is flat, and absent for `count(*)`.
    fn update(&mut self, states: &mut [Self::State], groups: &Groups, values: &[Vector]) -> Result<(), Overflow>;

    fn summarize(&self, _summary: &Summary<'_>) -> Option<Self::State> {
        None
    }

    fn merge(&self, state: &mut Self::State, other: Self::State) -> Result<(), Overflow>;

    fn finish(&self, output: Output, states: impl ExactSizeIterator<Item = Self::State>) -> Result<Vector, Overflow>;
}

pub(super) fn boxed<F: Fold + 'static>(fold: F) -> Box<dyn Accumulator> {
    Box::new(States { fold, states: Vec::new() })
}

struct States<F: Fold> {
    fold: F,
    states: Vec<F::State>,
}

impl<F: Fold> Accumulator for States<F> {
    fn grow(&mut self, groups: usize) {
        self.states.resize(groups, F::EMPTY);
    }

    fn clear(&mut self) {
        self.states.clear();
    }

    fn memory(&self) -> usize {
        size_of_val(self.states.as_slice())
    }

    fn update(&mut self, groups: &Groups, arguments: &[Vector]) -> Result<(), Overflow> {
        self.fold.update(&mut self.states, groups, arguments)
    }

    fn accepts(&self, summary: &Summary<'_>) -> bool {
        self.fold.summarize(summary).is_some()
    }

    fn add_summary(&mut self, summary: &Summary<'_>) {
        let other = self.fold.summarize(summary).expect("the summary was accepted");
        self.fold.merge(&mut self.states[0], other).expect("what has summaries cannot overflow");
    }

    fn state_width(&self) -> Option<usize> {
        Some(words_in::<F::State>())
    }

    fn export(&mut self, groups: &[u32]) -> Vec<Vector> {
        to_words(&self.states, groups)
    }

    fn merge(&mut self, groups: &Groups, states: &[Vector]) -> Result<(), Overflow> {
        try_fold(&mut self.states, groups, &from_words(states), |state, other| self.fold.merge(state, other))
    }

    fn merge_within(&mut self, steps: &[(u32, u32)]) -> Result<(), Overflow> {
        steps.iter().try_for_each(|&(into, from)| {
            let other = self.states[from as usize];
            self.fold.merge(&mut self.states[into as usize], other)
        })
    }

    fn finish(&mut self, output: Output, groups: &[u32]) -> Result<Vector, Overflow> {
        self.fold.finish(output, groups.iter().map(|&group| self.states[group as usize]))
    }
}

pub(super) const fn words_in<S>() -> usize {
    size_of::<S>() / size_of::<i64>()
}

/// The states of the given groups, as one vector of integers for each of their words.
pub(super) fn to_words<S: Pod>(states: &[S], groups: &[u32]) -> Vec<Vector> {
    let words: &[i64] = bytemuck::cast_slice(states);
    let column = |word| {
        Vector::of_integers(groups.iter().map(|&group| words[group as usize * words_in::<S>() + word]).collect())
    };
    (0..words_in::<S>()).map(column).collect()
}

pub(super) fn from_words<S: Pod>(columns: &[Vector]) -> Vec<S> {
    let mut states = vec![S::zeroed(); columns[0].len];
    let words: &mut [i64] = bytemuck::cast_slice_mut(&mut states);
    for (word, column) in columns[..words_in::<S>()].iter().enumerate() {
        let values = integers_of(column);
        words.chunks_exact_mut(words_in::<S>()).zip(values.iter()).for_each(|(state, &value)| state[word] = value);
    }
    states
}

pub(super) fn integers_of(vector: &Vector) -> Rc<Vec<i64>> {
    match vector.flatten().data {
        Data::Int(values) => values,
        _ => unreachable!("an aggregate of integers got other values"),
    }
}

pub(super) fn floats_of(vector: &Vector) -> Rc<Vec<f64>> {
    match vector.flatten().data {
        Data::Float(values) => values,
        _ => unreachable!("an aggregate of floats got other values"),
    }
}

pub(super) fn collect<'a>(kind: Kind, values: impl ExactSizeIterator<Item = Scalar<'a>>) -> Vector {
    let mut builder = VectorBuilder::with_capacity(kind, values.len());
    values.for_each(|value| builder.push(value));
    builder.finish()
}

/// The groups, each of which comes once the state of a later one has been asked into the cache.
#[inline(always)]
pub(super) fn prefetching<'a, S>(states: &[S], groups: &'a [u32]) -> impl Iterator<Item = usize> + use<'a, S> {
    let states = states.as_ptr();
    groups.iter().enumerate().map(move |(row, &group)| {
        if let Some(&ahead) = groups.get(row + PREFETCH_DISTANCE) {
            prefetch(states.wrapping_add(ahead as usize));
        }
        group as usize
    })
}

/// Adds each value to its group's state, in order.
#[inline(always)]
pub(super) fn try_fold<S: Copy, V: Copy>(
    states: &mut [S],
    groups: &Groups,
    values: &[V],
    mut add: impl FnMut(&mut S, V) -> Result<(), Overflow>,
) -> Result<(), Overflow> {
    let (each, runs) = groups.split();
    prefetching(states, each).zip(values).try_for_each(|(group, &value)| add(&mut states[group], value))?;
    runs.iter().try_for_each(|(group, run)| {
        // A copy can stay in registers.
        let mut state = states[*group as usize];
        values[run.clone()].iter().try_for_each(|&value| add(&mut state, value))?;
        states[*group as usize] = state;
        Ok(())
    })
}

/// Adds each value to its group's state, and each run of values at once.
#[inline(always)]
pub(super) fn fold<S, V: Copy>(
    states: &mut [S],
    groups: &Groups,
    values: &[V],
    mut add: impl FnMut(&mut S, V),
    mut add_run: impl FnMut(&mut S, &[V]),
) {
    let (each, runs) = groups.split();
    prefetching(states, each).zip(values).for_each(|(group, &value)| add(&mut states[group], value));
    runs.iter().for_each(|(group, run)| add_run(&mut states[*group as usize], &values[run.clone()]));
}
