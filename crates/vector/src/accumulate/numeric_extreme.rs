//! `min` and `max` of `numeric`.

use hashbrown::HashMap;

use super::big::Big;
use super::extreme::offer_extremes;
use super::{Accumulator, End, Output, Overflow, Summary};
use crate::group::Groups;
use crate::{Data, Decimal, Kind, Scalar, Vector, VectorBuilder, interrupts, numeric};

type Scaled = (i128, u8);

pub(super) struct NumericExtreme {
    end: End,
    /// The best of each group's scaled integers.
    scaled: Vec<Option<Scaled>>,
    /// The best of the other values, for the groups that have any.
    others: HashMap<usize, Big, foldhash::fast::FixedState>,
    other_bytes: usize,
}

#[inline(always)]
fn offer_scaled(end: End, best: &mut Option<Scaled>, value: Scaled) {
    let order = |best: Scaled| if best.1 == value.1 { value.0.cmp(&best.0) } else { numeric::compare(value, best) };
    if best.is_none_or(|best| end.prefers(order(best))) {
        *best = Some(value);
    }
}

impl NumericExtreme {
    pub(super) fn new(end: End) -> Self {
        Self { end, scaled: Vec::new(), others: HashMap::default(), other_bytes: 0 }
    }

    fn offer(&mut self, group: usize, value: Scalar<'_>) {
        if value == Scalar::Null {
            return;
        }
        if let Some(scaled) = numeric::of_scalar(value) {
            return offer_scaled(self.end, &mut self.scaled[group], scaled);
        }
        interrupts::check();
        let value = Big::of(value);
        if self.others.get(&group).is_none_or(|best| self.end.prefers(value.compare(best))) {
            self.other_bytes += value.memory();
            self.other_bytes -= self.others.insert(group, value).map_or(0, |old| old.memory());
        }
    }
}

impl Accumulator for NumericExtreme {
    fn grow(&mut self, groups: usize) {
        self.scaled.resize(groups, None);
    }

    fn clear(&mut self) {
        self.scaled.clear();
        self.others.clear();
        self.other_bytes = 0;
    }

    fn memory(&self) -> usize {
        size_of_val(self.scaled.as_slice()) + self.other_bytes
    }

    fn update(&mut self, groups: &Groups, arguments: &[Vector]) -> Result<(), Overflow> {
        let (end, values) = (self.end, arguments[0].flatten());
        let &Data::Decimal(Decimal { ref units, scale, shown: None }) = &values.data else {
            return self.merge(groups, &[values]);
        };
        let offer = |best: &mut Option<Scaled>, units: i64| offer_scaled(end, best, (units.into(), scale));
        offer_extremes(end, &mut self.scaled, groups, units, offer);
        Ok(())
    }

    fn accepts(&self, summary: &Summary<'_>) -> bool {
        self.end.of(summary) != Scalar::Null
    }

    fn add_summary(&mut self, summary: &Summary<'_>) {
        self.offer(0, self.end.of(summary));
    }

    fn state_width(&self) -> Option<usize> {
        Some(1)
    }

    fn export(&mut self, groups: &[u32]) -> Vec<Vector> {
        vec![self.finish(Output::Value, groups).expect("a value that came as a numeric fits one")]
    }

    fn merge(&mut self, groups: &Groups, states: &[Vector]) -> Result<(), Overflow> {
        groups.for_each(|group, row| self.offer(group, states[0].get(row)));
        Ok(())
    }

    fn merge_within(&mut self, steps: &[(u32, u32)]) -> Result<(), Overflow> {
        for &(into, from) in steps {
            if !self.others.is_empty() && self.others.contains_key(&(from as usize)) {
                let best = self.finish(Output::Value, &[from])?;
                self.offer(into as usize, best.get(0));
            } else if let Some(best) = self.scaled[from as usize] {
                offer_scaled(self.end, &mut self.scaled[into as usize], best);
            }
        }
        Ok(())
    }

    fn finish(&mut self, _: Output, groups: &[u32]) -> Result<Vector, Overflow> {
        let mut values = VectorBuilder::with_capacity(Kind::Numeric, groups.len());
        for group in groups.iter().map(|&group| group as usize) {
            let scaled = self.scaled[group].map_or(Scalar::Null, |(units, scale)| Scalar::Decimal { units, scale });
            match self.others.get(&group) {
                Some(other) if scaled == Scalar::Null || self.end.prefers(other.compare(&Big::of(scaled))) => {
                    interrupts::check();
                    other.push_to(&mut values)?;
                }
                _ => values.push(scaled),
            }
        }
        Ok(values.finish())
    }
}
