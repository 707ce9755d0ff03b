//! `numeric` that takes more than 64 bits at its block's scale, as quotients and their products do.
//!
//! The zeros that all values end in are left out, so `cents / 100.0` takes no more than the cents.

use std::rc::Rc;

use ao_vector::numeric::{MAX_SCALE, POWERS_OF_TEN, Rounding, upscale};
use ao_vector::{Decimal, Scalar};

use super::decimals::{self, Decimals};
use super::ints::Ints;
use super::layout::{Layout, Output};
use super::numbers::NumbersWriter;
use super::plan::{IntsPlan, fill_nulls};
use crate::payload::Payload;
use crate::selection::Selection;
use crate::{Bounds, Damage};

/// Bounds that must be rounded keep this many digits, which leaves room to join them with those of other blocks.
const BOUND_DIGITS: usize = 12;

/// A block's values, ready to be written.
pub struct WidePlan {
    scale: u8,
    zeros: u8,
    /// At `scale - zeros`.
    units: Vec<i128>,
    shown: Vec<i64>,
}

impl WidePlan {
    /// Of the values that are not NULL, each with its row. `None` if one does not fit 128 bits at the greatest scale.
    pub fn new(rows: usize, values: &[(u32, (i128, u8))]) -> Option<Self> {
        let scale = values.iter().map(|(_, (_, shown))| *shown).max()?;
        let mut plan = Self { scale, zeros: scale, units: vec![0; rows], shown: vec![0; rows] };
        for &(row, (units, shown)) in values {
            let units = upscale(units, scale - shown)?;
            while plan.zeros > scale - shown && units % POWERS_OF_TEN[usize::from(plan.zeros)] != 0 {
                plan.zeros -= 1;
            }
            (plan.units[row as usize], plan.shown[row as usize]) = (units, shown.into());
        }
        if plan.zeros > 0 {
            plan.units.iter_mut().for_each(|units| *units /= POWERS_OF_TEN[usize::from(plan.zeros)]);
        }
        Some(plan)
    }

    /// Of these rows, rounded outward where they do not fit 64 bits.
    pub fn bounds(&self, rows: &[u32]) -> Option<Bounds> {
        let units = || rows.iter().map(|&row| self.units[row as usize]);
        let (min, max, scale) = (units().min()?, units().max()?, self.scale - self.zeros);
        let digits = min.unsigned_abs().max(max.unsigned_abs()).checked_ilog10().map_or(0, |log| log as usize + 1);
        let dropped = if digits > 18 { (digits - BOUND_DIGITS).min(scale.into()) } else { 0 };
        let round = |rounding: Rounding, units| rounding.divide(units, POWERS_OF_TEN[dropped])?.try_into().ok();
        let (min, max) = (round(Rounding::Down, min)?, round(Rounding::Up, max)?);
        Some(Bounds::Decimal { min, max, scale: scale - dropped as u8, uniform: false })
    }

    pub fn write(mut self, nulls: &[u32], numbers: &mut NumbersWriter, out: &mut Output) {
        let halves = |&units: &i128| (units as i64, (units.wrapping_sub((units as i64).into()) >> 64) as i64);
        let (mut low, mut high): (Vec<_>, Vec<_>) = self.units.iter().map(halves).unzip();
        [&mut low, &mut high, &mut self.shown].into_iter().for_each(|values| fill_nulls(values, nulls));
        let differ = self.shown.iter().any(|&shown| shown != self.scale.into());
        decimals::write(&low, self.scale, differ.then_some(&self.shown), numbers, out);
        out.header.push(self.zeros);
        IntsPlan::new(&high).write(out);
    }
}

#[derive(Clone, Copy, Debug)]
pub struct WideDecimals {
    pub low: Decimals,
    zeros: u8,
    high: Ints,
}

impl WideDecimals {
    pub fn parse(layout: &mut Layout<'_>, rows: usize) -> Result<Self, Damage> {
        let (low, zeros) = (Decimals::parse(layout, rows)?, layout.header.count(MAX_SCALE.into())? as u8);
        Ok(Self { low, zeros, high: Ints::parse(layout, rows)? })
    }

    #[inline]
    fn join(&self, low: i64, high: i64) -> i128 {
        (i128::from(high) << 64).wrapping_add(low.into()).wrapping_mul(POWERS_OF_TEN[usize::from(self.zeros)])
    }

    pub fn get(&self, payload: &mut Payload, dictionary: &[i64], row: usize) -> Result<Scalar<'static>, Damage> {
        let high = self.high.get(payload, row)?;
        self.low.get_with(payload, dictionary, row, |low| self.join(low, high))
    }

    pub fn read(
        &self,
        payload: &mut Payload,
        dictionary: &[i64],
        rows: &Selection<'_>,
    ) -> Result<Decimal<i128>, Damage> {
        let Decimal { units: low, scale, shown } = self.low.read(payload, dictionary, rows)?;
        let units = match i64::try_from(POWERS_OF_TEN[usize::from(self.zeros)]) {
            Ok(factor) if self.high.is_constant() && self.high.get(payload, 0)? == 0 => {
                low.iter().map(|&low| i128::from(low) * i128::from(factor)).collect()
            }
            _ => low.iter().zip(self.high.read(payload, rows)?).map(|(&low, high)| self.join(low, high)).collect(),
        };
        Ok(Decimal { units: Rc::new(units), scale, shown })
    }
}
