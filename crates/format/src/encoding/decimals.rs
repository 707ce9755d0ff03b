//! `numeric` as integers at one scale, with the decimal places that each value shows if those differ.

use std::rc::Rc;

use ao_vector::numeric::{MAX_SCALE, POWERS_OF_TEN, upscale};
use ao_vector::{Decimal, Scalar};

use super::ints::Ints;
use super::layout::{Layout, Output};
use super::numbers::{Numbers, NumbersWriter};
use super::plan::IntsPlan;
use crate::Damage;
use crate::payload::Payload;
use crate::selection::Selection;
use crate::wire::ensure;

const TOO_MANY_PLACES: &str = "a numeric shows more decimal places than it has";

/// The same value with `more` decimal places, if it fits.
pub fn rescale(units: i64, more: u8) -> Option<i64> {
    upscale(units.into(), more)?.try_into().ok()
}

pub fn write(units: &[i64], scale: u8, shown: Option<&[i64]>, numbers: &mut NumbersWriter, out: &mut Output) {
    out.header.push(scale);
    numbers.write(units, out);
    out.header.push(shown.is_some().into());
    if let Some(shown) = shown {
        IntsPlan::new(shown).write(out);
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Decimals {
    pub scale: u8,
    pub units: Numbers,
    shown: Option<Ints>,
}

impl Decimals {
    #[inline(always)]
    pub fn parse(layout: &mut Layout<'_>, rows: usize) -> Result<Self, Damage> {
        let (scale, units) = (layout.header.count(MAX_SCALE.into())? as u8, Numbers::parse(layout, rows)?);
        let shown = if layout.header.flag()? { Some(Ints::parse(layout, rows)?) } else { None };
        Ok(Self { scale, units, shown })
    }

    pub fn is_constant(&self) -> bool {
        self.units.ints.is_constant() && self.shown.is_none()
    }

    pub fn get(&self, payload: &mut Payload, dictionary: &[i64], row: usize) -> Result<Scalar<'static>, Damage> {
        self.get_with(payload, dictionary, row, i128::from)
    }

    /// `widen` gives the units that a stored number stands for.
    #[inline]
    pub fn get_with(
        &self,
        payload: &mut Payload,
        dictionary: &[i64],
        row: usize,
        widen: impl FnOnce(i64) -> i128,
    ) -> Result<Scalar<'static>, Damage> {
        // The units come last, because a prefetcher has no dictionary and stops at them.
        let shown = self.shown.map(|shown| shown.get(payload, row)).transpose()?;
        let units = widen(self.units.get(payload, dictionary, row)?);
        let Some(shown) = shown.map(|shown| shown as u32) else {
            return Ok(Scalar::Decimal { units, scale: self.scale });
        };
        ensure(shown <= self.scale.into(), TOO_MANY_PLACES)?;
        Ok(Scalar::Decimal { units: units / POWERS_OF_TEN[usize::from(self.scale - shown as u8)], scale: shown as u8 })
    }

    pub fn read(
        &self,
        payload: &mut Payload,
        dictionary: &[i64],
        rows: &Selection<'_>,
    ) -> Result<Decimal<i64>, Damage> {
        let units = Rc::new(self.units.read(payload, dictionary, rows)?);
        let Some(shown) = &self.shown else { return Ok(Decimal { units, scale: self.scale, shown: None }) };
        let shown = shown.read::<u32>(payload, rows)?;
        ensure(shown.iter().copied().max() <= Some(self.scale.into()), TOO_MANY_PLACES)?;
        Ok(Decimal {
            units,
            scale: self.scale,
            shown: Some(Rc::new(shown.iter().map(|&places| places as u8).collect())),
        })
    }
}
