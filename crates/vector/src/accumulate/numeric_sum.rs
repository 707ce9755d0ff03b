//! `sum` and `avg` of `bigint` and `numeric`: in 128 bits, with whatever does not fit there added up on the side.

use std::ops::Add;

use bytemuck::{Pod, Zeroable};
use hashbrown::HashMap;

use super::big::Big;
use super::entry::{Entry, Growth, State, entry};
use super::states::{from_words, prefetching, to_words, words_in};
use super::{Accumulator, Output, Overflow, Summary};
use crate::group::Groups;
use crate::numeric::{self, POWERS_OF_TEN};
use crate::{Data, Decimal, Kind, Scalar, Vector, VectorBuilder, interrupts, kernel};

static SUM: State = State::new(|_, _| Box::new(NumericSum::default())).taking_summaries(|_| true);

pub const ENTRIES: &[Entry] = &[
    entry("sum({int8|numeric})", &SUM, Output::Value, Growth::ExactSum),
    entry("avg({int8|numeric})", &SUM, Output::Average, Growth::ExactSum),
];

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Total {
    units: i128,
    count: i64,
    places: Places,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Places {
    scale: u8,
    /// The most that any value showed. Never above `scale`.
    shown: u8,
    padding: [u8; 6],
}

impl Places {
    fn new(scale: u8, shown: u8) -> Self {
        Self { scale, shown, padding: [0; 6] }
    }
}

impl Total {
    /// False, and nothing is added, if the scales differ or the sum overflows.
    #[inline(always)]
    fn add_aligned(&mut self, units: i128, count: i64, scale: u8, shown: u8) -> bool {
        let Some(sum) = self.units.checked_add(units).filter(|_| self.places.scale == scale) else { return false };
        (self.units, self.count, self.places.shown) = (sum, self.count + count, self.places.shown.max(shown));
        true
    }

    #[inline]
    fn checked_add(self, other: Self) -> Option<Self> {
        let own = if self.count == 0 { other.places } else { self.places };
        let scale = own.scale.max(other.places.scale);
        let aligned = |units, from| if from == scale { Some(units) } else { numeric::upscale(units, scale - from) };
        let units = aligned(self.units, own.scale)?.checked_add(aligned(other.units, other.places.scale)?)?;
        let places = Places::new(scale, own.shown.max(other.places.shown));
        Some(Self { units, count: self.count + other.count, places })
    }

    /// The units at the scale that is shown.
    fn shown_units(self) -> i128 {
        match self.places.scale - self.places.shown {
            0 => self.units,
            hidden => self.units / POWERS_OF_TEN[usize::from(hidden)],
        }
    }

    fn to_big(self) -> Big {
        Big::scaled(self.shown_units(), self.places.shown)
    }
}

#[derive(Default)]
pub(super) struct NumericSum {
    totals: Vec<Total>,
    /// What new totals start with: that of the last values, so that the next ones need no alignment.
    scale: u8,
    excess: HashMap<usize, Big, foldhash::fast::FixedState>,
    excess_bytes: usize,
}

impl NumericSum {
    pub(super) const STATE_WIDTH: usize = words_in::<Total>() + 1;

    pub(super) fn count(&self, group: usize) -> i64 {
        self.totals[group].count
    }

    pub(super) fn total(&self, group: usize) -> Big {
        interrupts::check();
        let total = self.totals[group].to_big();
        self.excess.get(&group).map(|excess| excess.plus(&total)).unwrap_or(total)
    }

    /// The total, if it has stayed within 128 bits.
    pub(super) fn small_total(&self, group: usize) -> Option<(i128, u8)> {
        let total = self.totals[group];
        (self.excess.is_empty() || !self.excess.contains_key(&group)).then(|| (total.shown_units(), total.places.shown))
    }

    /// Adds the sum of `count` values.
    pub(super) fn add_big(&mut self, group: usize, value: &Big, count: i64) {
        interrupts::check();
        self.totals[group].count += count;
        let sum = self.excess.get(&group).map_or_else(|| value.clone(), |excess| excess.plus(value));
        self.excess_bytes += sum.memory();
        self.excess_bytes -= self.excess.insert(group, sum).map_or(0, |old| old.memory());
    }

    #[inline(always)]
    fn add(&mut self, group: usize, other: Total) {
        if !self.totals[group].add_aligned(other.units, other.count, other.places.scale, other.places.shown) {
            self.add_unaligned(group, other);
        }
    }

    fn add_unaligned(&mut self, group: usize, other: Total) {
        match self.totals[group].checked_add(other) {
            Some(sum) => self.totals[group] = sum,
            None => self.add_big(group, &other.to_big(), other.count),
        }
    }

    fn add_scaled<T: Units>(&mut self, groups: &Groups, units: &[T], scale: u8, shown: Option<&[u8]>) {
        self.scale = scale;
        if let Groups::Few(few) = groups
            && T::are_summable(units)
        {
            let mut most_shown = shown.map(|shown| few.reduce(shown, 0, u8::max));
            for ((group, count), sum) in few.counts().zip(few.reduce(units, T::default(), T::add)) {
                let places = Places::new(scale, most_shown.as_mut().and_then(Iterator::next).unwrap_or(scale));
                self.add(group, Total { units: sum.into(), count, places });
            }
            return;
        }
        let (each, runs) = groups.split();
        for (group, run) in runs {
            let most_shown = shown.and_then(|shown| shown[run.clone()].iter().copied().max());
            let places = Places::new(scale, most_shown.unwrap_or(scale));
            let mut add = |units, count| self.add(*group as usize, Total { units, count, places });
            match T::sum(&units[run.clone()]) {
                Some(sum) => add(sum, run.len() as i64),
                None => units[run.clone()].iter().for_each(|&units| add(units.into(), 1)),
            }
        }
        let mut row = 0;
        while row < each.len() {
            let (groups, rest) = (&each[row..], &units[row..]);
            row += match shown {
                None => add_aligned(&mut self.totals, groups, rest, scale, std::iter::repeat(scale)),
                Some(shown) => add_aligned(&mut self.totals, groups, rest, scale, shown[row..].iter().copied()),
            };
            if let Some(&group) = each.get(row) {
                let places = Places::new(scale, shown.map_or(scale, |shown| shown[row]));
                self.add(group as usize, Total { units: units[row].into(), count: 1, places });
                row += 1;
            }
        }
    }

    fn add_payload(&mut self, group: usize, payload: &[u8]) {
        match numeric::to_decimal(payload) {
            Some((units, scale)) => self.add(group, Total { units, count: 1, places: Places::new(scale, scale) }),
            None => self.add_big(group, &Big::of(Scalar::Bytes(payload)), 1),
        }
    }
}

/// Adds values until one meets a total of another scale or overflows it, and returns how many it added.
fn add_aligned<T: Units>(
    totals: &mut [Total],
    groups: &[u32],
    units: &[T],
    scale: u8,
    shown: impl Iterator<Item = u8>,
) -> usize {
    let mut rows = prefetching(totals, groups).zip(units).zip(shown);
    rows.position(|((group, &units), shown)| !totals[group].add_aligned(units.into(), 1, scale, shown))
        .unwrap_or(groups.len())
}

/// The integers of a vector of decimals.
trait Units: Copy + Default + Add<Output = Self> + Into<i128> {
    /// Whether the sum of any of them fits their own type.
    fn are_summable(values: &[Self]) -> bool;

    fn sum(values: &[Self]) -> Option<i128>;
}

impl Units for i64 {
    fn are_summable(values: &[i64]) -> bool {
        are_summable(values)
    }

    fn sum(values: &[i64]) -> Option<i128> {
        Some(sum(values))
    }
}

impl Units for i128 {
    fn are_summable(values: &[i128]) -> bool {
        let high_halves = values.iter().map(|value| (value >> 64) as i64);
        high_halves.fold(1, |bits, high| bits | (high ^ (high << 1))).leading_zeros() > values.len().ilog2() + 1
    }

    fn sum(values: &[i128]) -> Option<i128> {
        values.iter().try_fold(0i128, |sum, &value| sum.checked_add(value))
    }
}

impl Accumulator for NumericSum {
    fn grow(&mut self, groups: usize) {
        self.totals.resize(groups, Total { units: 0, count: 0, places: Places::new(self.scale, 0) });
    }

    fn clear(&mut self) {
        self.totals.clear();
        self.excess.clear();
        self.excess_bytes = 0;
    }

    fn memory(&self) -> usize {
        size_of_val(self.totals.as_slice()) + self.excess_bytes
    }

    fn update(&mut self, groups: &Groups, arguments: &[Vector]) -> Result<(), Overflow> {
        match &arguments[0].flatten().data {
            Data::Int(units) => self.add_scaled(groups, units, 0, None),
            Data::Decimal(Decimal { units, scale, shown }) => {
                self.add_scaled(groups, units, *scale, shown.as_deref().map(Vec::as_slice));
            }
            Data::WideDecimal(Decimal { units, scale, shown }) => {
                self.add_scaled(groups, units, *scale, shown.as_deref().map(Vec::as_slice));
            }
            Data::Bytes(payloads) => groups.for_each(|group, row| self.add_payload(group, payloads.get(row))),
            _ => unreachable!("an aggregate of numbers got other values"),
        }
        Ok(())
    }

    fn accepts(&self, summary: &Summary<'_>) -> bool {
        summary.total != Scalar::Null
    }

    fn add_summary(&mut self, summary: &Summary<'_>) {
        if let Scalar::Decimal { units, scale } = summary.total {
            self.add(0, Total { units, count: summary.count.into(), places: Places::new(scale, scale) });
        }
    }

    fn state_width(&self) -> Option<usize> {
        Some(Self::STATE_WIDTH)
    }

    fn export(&mut self, groups: &[u32]) -> Vec<Vector> {
        let mut states = to_words(&self.totals, groups);
        if self.excess.is_empty() {
            states.push(Vector::null(groups.len()));
            return states;
        }
        let mut excess = VectorBuilder::with_capacity(Kind::Bytes, groups.len());
        for &group in groups {
            let bytes = self.excess.get(&(group as usize)).map(Big::to_bytes);
            excess.push(bytes.as_deref().map_or(Scalar::Null, Scalar::Bytes));
        }
        states.push(excess.finish());
        states
    }

    fn merge(&mut self, groups: &Groups, states: &[Vector]) -> Result<(), Overflow> {
        let others: Vec<Total> = from_words(states);
        groups.for_each(|group, row| {
            if others[row].count != 0 {
                self.add(group, others[row]);
            }
        });
        let excess = &states[words_in::<Total>()];
        if !matches!(excess.data, Data::Null) {
            groups.for_each(|group, row| {
                if let Scalar::Bytes(bytes) = excess.get(row) {
                    self.add_big(group, &Big::from_bytes(bytes), 0);
                }
            });
        }
        Ok(())
    }

    fn merge_within(&mut self, steps: &[(u32, u32)]) -> Result<(), Overflow> {
        for (into, from) in steps.iter().map(|&(into, from)| (into as usize, from as usize)) {
            if self.totals[from].count != 0 {
                self.add(into, self.totals[from]);
            }
            if !self.excess.is_empty()
                && let Some(excess) = self.excess.get(&from).cloned()
            {
                self.add_big(into, &excess, 0);
            }
        }
        Ok(())
    }

    fn finish(&mut self, output: Output, groups: &[u32]) -> Result<Vector, Overflow> {
        let mut results = VectorBuilder::with_capacity(Kind::Numeric, groups.len());
        for group in groups.iter().map(|&group| group as usize) {
            let count = self.count(group);
            match (output, self.small_total(group)) {
                _ if count == 0 => results.push(Scalar::Null),
                (Output::Average, Some((units, scale))) => push_average(units, scale, count, &mut results)?,
                (Output::Average, None) => self.total(group).divided_by(count.into()).push_to(&mut results)?,
                (_, Some((units, scale))) => results.push(Scalar::Decimal { units, scale }),
                (_, None) => self.total(group).push_to(&mut results)?,
            }
        }
        Ok(results.finish())
    }
}

/// Pushes the average of `count` values whose sum is `units / 10^scale`.
pub(super) fn push_average(units: i128, scale: u8, count: i64, out: &mut VectorBuilder) -> Result<(), Overflow> {
    match numeric::divide((units, scale), (count.into(), 0)) {
        _ if count == 0 => out.push(Scalar::Null),
        Some((units, scale)) => out.push(Scalar::Decimal { units, scale }),
        None => Big::scaled(units, scale).divided_by(count.into()).push_to(out)?,
    }
    Ok(())
}

kernel! {
    fn are_summable(values: &[i64]) -> bool {
        let magnitudes = values.iter().fold(0, |bits, &value| bits | (value ^ (value << 1)));
        magnitudes.leading_zeros() > values.len().ilog2()
    }

    /// Adds the halves of the values apart, which needs no carry and so vectorizes.
    fn sum(values: &[i64]) -> i128 {
        let (mut high, mut low) = (0u64, 0u64);
        for &value in values {
            let biased = (value ^ i64::MIN) as u64;
            high += biased >> 32;
            low += biased & u64::from(u32::MAX);
        }
        (i128::from(high) << 32) + i128::from(low) + values.len() as i128 * i128::from(i64::MIN)
    }
}
