//! `percentile_cont`, `percentile_disc` and `mode`.
//!
//! Integers, floats and times are held in a list for each group, and a percentile is found there by selection. Other
//! values, and those that outgrow their memory, are sorted, and the wanted ones are picked as they pass. Strings are
//! first counted, so that each is sorted once.

use ao_vector::accumulate::{Accumulator, Output, Overflow, float_of_order, float_order};
use ao_vector::functions::{Comparison, Order, Relation};
use ao_vector::group::Groups;
use ao_vector::{BATCH_ROWS, Batch, Data, Kind, Scalar, Vector, VectorBuilder};
use pgrx::pg_sys;

use super::sorted::SortedGroups;
use super::tally::Tally;
use crate::pg::check_for_interrupts;
use crate::pg::plan::environment::ArrayReader;
use crate::pg::plan::expr;
use crate::pg::plan::grouping::Aggref;

/// A longer list would keep a cancel waiting.
const MOST_VALUES: usize = 1 << 24;

enum Question {
    Discrete(f64),
    Continuous(f64),
    /// With the start of the array of fractions, which is that of the result too.
    SeveralContinuous(Vec<f64>, Vec<u8>),
    Mode,
}

impl Question {
    /// `None` for another aggregate, or a fraction that PostgreSQL treats apart.
    fn of(call: Aggref) -> Option<Self> {
        let valid = |fraction: Scalar<'_>| match fraction {
            Scalar::Float(fraction @ 0.0..=1.0) => Some(fraction),
            _ => None,
        };
        let direct = || call.aggdirectargs().get(0)?.cast().map(expr::constant_value);
        Some(match call.aggfnoid.to_u32() {
            pg_sys::F_MODE => Self::Mode,
            pg_sys::F_PERCENTILE_DISC_FLOAT8_ANYELEMENT => Self::Discrete(valid(direct()?.get(0))?),
            pg_sys::F_PERCENTILE_CONT_FLOAT8_FLOAT8 => Self::Continuous(valid(direct()?.get(0))?),
            pg_sys::F_PERCENTILE_CONT__FLOAT8_FLOAT8 => {
                let direct = direct()?;
                let Scalar::Bytes(array) = direct.get(0) else { return None };
                let elements = ArrayReader::new().elements(array);
                let fractions: Vec<_> = (0..elements.len).map(|row| valid(elements.get(row))).collect::<Option<_>>()?;
                let header = array[..array.len() - size_of_val(&fractions[..])].to_vec();
                Self::SeveralContinuous(fractions, header)
            }
            _ => return None,
        })
    }

    /// The places, in the order of `count` values, of those that it needs.
    fn places(&self, count: usize) -> Vec<usize> {
        let around = |fraction: &f64| {
            let place = fraction * (count - 1) as f64;
            [place.floor() as usize, place.ceil() as usize]
        };
        match self {
            Self::Discrete(fraction) => vec![((fraction * count as f64).ceil() as usize).saturating_sub(1)],
            Self::Continuous(fraction) => around(fraction).to_vec(),
            Self::SeveralContinuous(fractions, _) => fractions.iter().flat_map(around).collect(),
            Self::Mode => Vec::new(),
        }
    }

    fn answer<'a>(
        &self,
        count: usize,
        at: impl Fn(usize) -> Scalar<'a>,
        mode: Scalar<'_>,
        results: &mut VectorBuilder,
    ) {
        let between = |fraction: f64| {
            let place = fraction * (count - 1) as f64;
            let (Scalar::Float(low), Scalar::Float(high)) = (at(place.floor() as usize), at(place.ceil() as usize))
            else {
                unreachable!("a continuous percentile is of floats")
            };
            if place.fract() == 0.0 { low } else { low + place.fract() * (high - low) }
        };
        match self {
            Self::Discrete(_) => results.push(at(self.places(count)[0])),
            Self::Continuous(fraction) => results.push(Scalar::Float(between(*fraction))),
            Self::SeveralContinuous(fractions, header) => {
                let values = fractions.iter().flat_map(|&fraction| between(fraction).to_ne_bytes());
                results.push(Scalar::Bytes(&header.iter().copied().chain(values).collect::<Vec<_>>()));
            }
            Self::Mode => results.push(mode),
        }
    }
}

/// Turns values into integers in the wanted order, and back.
#[derive(Clone, Copy)]
struct Coding {
    is_float: bool,
    flip: i64,
}

impl Coding {
    fn new(Comparison { order, relation, .. }: Comparison) -> Option<Self> {
        let flip = if relation == Relation::Less { 0 } else { !0 };
        matches!(order, Order::Int | Order::Float).then_some(Self { is_float: order == Order::Float, flip })
    }

    fn value(self, code: i64) -> Scalar<'static> {
        if self.is_float { Scalar::Float(float_of_order(code ^ self.flip)) } else { Scalar::Int(code ^ self.flip) }
    }
}

pub struct OrderedSet {
    questions: Vec<(Question, Kind)>,
    /// Of the values.
    kind: Kind,
    coding: Option<Coding>,
    counts: Vec<usize>,
    /// Each group's values as codes, until they go to `sorted`.
    lists: Option<Vec<Vec<i64>>>,
    listed: usize,
    most_listed: usize,
    tally: Option<Tally>,
    /// Each row has a value, and how many rows it stands for.
    sorted: SortedGroups,
    /// The first of the groups last finished, and their results for each question.
    finished: Option<(u32, Vec<Vector>)>,
}

impl OrderedSet {
    /// For calls that share a state, if it takes them all. `Output::Foreign(n)` is the result of `calls[n]`.
    pub fn new(calls: &[Aggref], memory_limit: usize) -> Option<Self> {
        let question = |&call: &Aggref| Some((Question::of(call)?, expr::value_type(call.base()).kind()));
        let questions = calls.iter().map(question).collect::<Option<_>>()?;
        let sorted = SortedGroups::new(calls[0], memory_limit);
        let coding = sorted.order.keys[1].kernel.and_then(Coding::new);
        let kind = expr::value_type(calls[0].args().get(0)?.expr()).kind();
        Some(Self {
            questions,
            kind,
            tally: (kind == Kind::Bytes).then(|| Tally::new(memory_limit / 2)),
            coding,
            counts: Vec::new(),
            lists: coding.map(|_| Vec::new()),
            listed: 0,
            most_listed: (memory_limit / size_of::<i64>()).min(MOST_VALUES),
            sorted,
            finished: None,
        })
    }

    fn sort_lists(&mut self, coding: Coding) {
        let lists = (0..).zip(self.lists.take().into_iter().flatten());
        let mut rows = lists.flat_map(|(group, list)| list.into_iter().map(move |code| (group, code))).peekable();
        while rows.peek().is_some() {
            let (mut groups, mut values) = (Vec::new(), VectorBuilder::new(self.kind));
            for (group, code) in rows.by_ref().take(BATCH_ROWS) {
                groups.push(group);
                values.push(coding.value(code));
            }
            self.sort_each(&Groups::Each(groups), values.finish());
        }
    }

    fn sort_each(&mut self, groups: &Groups, values: Vector) {
        let once = Vector::constant(Scalar::Int(1), values.len);
        self.sorted.push(groups, &[values, once]);
    }

    /// The values at these places, which ascend, and the mode if that is wanted.
    fn pick_sorted(&mut self, group: u32, mut places: &[usize], wants_mode: bool) -> (VectorBuilder, Vector) {
        let (mut picked, mut first) = (VectorBuilder::new(self.kind), 0);
        let (mut mode, mut most, mut run, mut last) = (Vector::null(1), 0, 0, None::<Batch>);
        while let Some(rows) = self.sorted.next_of(group) {
            let Data::Int(counts) = rows.columns[2].flatten().data else { unreachable!("counts are integers") };
            for (row, &count) in counts.iter().enumerate() {
                first += count as usize;
                while places.first().is_some_and(|&place| place < first) {
                    picked.push(rows.columns[1].get(row));
                    places = &places[1..];
                }
            }
            if wants_mode {
                let mut best = None;
                for (row, shared) in
                    self.sorted.order.keys_shared_with_previous(last.as_ref(), &rows).into_iter().enumerate()
                {
                    run = counts[row] + if shared == self.sorted.order.keys.len() { run } else { 0 };
                    if run > most {
                        (most, best) = (run, Some(row));
                    }
                }
                mode = best.map_or(mode, |row| rows.columns[1].slice(row..row + 1));
                last = Some(rows.slice(rows.len - 1..rows.len));
            }
        }
        (picked, mode)
    }

    fn finish_group(&mut self, group: u32, results: &mut [VectorBuilder]) {
        check_for_interrupts();
        let count = self.counts[group as usize];
        if count == 0 {
            return results.iter_mut().for_each(|results| results.push(Scalar::Null));
        }
        let mut places: Vec<_> = self.questions.iter().flat_map(|(question, _)| question.places(count)).collect();
        places.sort_unstable();
        places.dedup();
        let wants_mode = self.questions.iter().any(|(question, _)| matches!(question, Question::Mode));
        if let Some((lists, coding)) = self.lists.as_mut().zip(self.coding) {
            let list = &mut lists[group as usize];
            let mut mode = Scalar::Null;
            if wants_mode {
                list.sort_unstable();
                let runs = list.chunk_by(|&left, &right| left == right || coding.value(left) == coding.value(right));
                mode = runs.rev().max_by_key(|run| run.len()).map_or(mode, |run| coding.value(run[0]));
            } else {
                select(list, 0, &places);
            }
            for ((question, _), results) in self.questions.iter().zip(results) {
                question.answer(count, |place| coding.value(list[place]), mode, results);
            }
            return;
        }
        let (picked, mode) = self.pick_sorted(group, &places, wants_mode);
        let at = |place| picked.get(places.partition_point(|&other| other < place));
        self.questions
            .iter()
            .zip(results)
            .for_each(|((question, _), results)| question.answer(count, at, mode.get(0), results));
    }
}

/// Puts at each of the places, which ascend and count from `first`, the value that a sort would put there.
fn select(values: &mut [i64], first: usize, places: &[usize]) {
    let (earlier, rest) = places.split_at(places.len() / 2);
    let Some((&middle, later)) = rest.split_first() else { return };
    check_for_interrupts();
    let (before, _, after) = values.select_nth_unstable(middle - first);
    select(before, first, earlier);
    select(after, middle + 1, later);
}

impl Accumulator for OrderedSet {
    fn grow(&mut self, groups: usize) {
        self.counts.resize(groups, 0);
        self.lists.iter_mut().for_each(|lists| lists.resize(groups, Vec::new()));
    }

    fn clear(&mut self) {
        self.counts.clear();
        self.sorted.clear();
        self.tally.iter_mut().for_each(Tally::clear);
        (self.lists, self.listed, self.finished) = (self.coding.map(|_| Vec::new()), 0, None);
    }

    /// The values keep to a limit of their own.
    fn memory(&self) -> usize {
        self.counts.len() * (size_of::<usize>() + size_of::<Vec<i64>>())
    }

    fn update(&mut self, groups: &Groups, arguments: &[Vector]) -> Result<(), Overflow> {
        groups.for_each(|group, _| self.counts[group] += 1);
        let Some((lists, coding)) = self.lists.as_mut().zip(self.coding) else {
            match &mut self.tally {
                Some(tally) if tally.pays => {
                    if tally.add(groups, &arguments[0]) {
                        tally.empty_into(&mut self.sorted);
                    }
                }
                _ => self.sort_each(groups, arguments[0].clone()),
            }
            return Ok(());
        };
        match arguments[0].flatten().data {
            Data::Int(values) => groups.for_each(|group, row| lists[group].push(values[row] ^ coding.flip)),
            Data::Float(values) => {
                groups.for_each(|group, row| lists[group].push(float_order(values[row]) ^ coding.flip))
            }
            _ => unreachable!("the values are of their order's kind"),
        }
        self.listed += arguments[0].len;
        if self.listed > self.most_listed {
            self.sort_lists(coding);
        }
        Ok(())
    }

    /// Groups are finished in the order of their numbers.
    fn finish(&mut self, output: Output, groups: &[u32]) -> Result<Vector, Overflow> {
        let Output::Foreign(call) = output else { unreachable!("results are asked for by their call") };
        if self.finished.as_ref().is_none_or(|(first, _)| *first != groups[0]) {
            self.tally.iter_mut().for_each(|tally| tally.empty_into(&mut self.sorted));
            let mut results: Vec<_> = self.questions.iter().map(|(_, kind)| VectorBuilder::new(*kind)).collect();
            groups.iter().for_each(|&group| self.finish_group(group, &mut results));
            self.finished = Some((groups[0], results.into_iter().map(VectorBuilder::finish).collect()));
        }
        Ok(self.finished.as_ref().expect("the groups are finished").1[call].clone())
    }
}
