//! Delta: each value as its step from the one before. Anchors let a reader start anywhere.

use std::ops::Range;

use super::layout::{Layout, Output};
use super::packed::{Frame, Packed};
use super::unpack::Lane;
use crate::Damage;
use crate::payload::Payload;

/// The rows from one anchor to the next.
const ANCHOR_ROWS: usize = 64;

/// Even steps need no anchor but the first.
fn anchor_rows(steps: &Frame) -> usize {
    if steps.width == 0 { usize::MAX } else { ANCHOR_ROWS }
}

pub struct DeltaPlan {
    steps: (Frame, Vec<i64>),
    anchors: (Frame, Vec<i64>),
}

impl DeltaPlan {
    /// There is at least one value.
    pub fn new(values: &[i64]) -> Self {
        let steps: Vec<i64> = values[1..].iter().zip(values).map(|(next, value)| next.wrapping_sub(*value)).collect();
        let frame = Frame::fit(&steps);
        let anchors: Vec<i64> = values.iter().step_by(anchor_rows(&frame)).copied().collect();
        Self { steps: (frame, steps), anchors: (Frame::fit(&anchors), anchors) }
    }

    pub fn bits(&self) -> usize {
        [&self.steps, &self.anchors].iter().map(|(frame, values)| frame.bits(values.len())).sum()
    }

    pub fn write(&self, out: &mut Output) {
        [&self.steps, &self.anchors].iter().for_each(|(frame, values)| frame.write(values, out));
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Delta {
    /// From each row to the next.
    pub steps: Packed,
    anchors: Packed,
}

impl Delta {
    pub fn parse(layout: &mut Layout<'_>, count: usize) -> Result<Self, Damage> {
        let steps = Packed::parse(layout, count.saturating_sub(1))?;
        Ok(Self { steps, anchors: Packed::parse(layout, count.div_ceil(anchor_rows(&steps.frame())))? })
    }

    pub fn get(&self, payload: &mut Payload, row: usize) -> i64 {
        let anchor = if self.steps.width == 0 { 0 } else { row / ANCHOR_ROWS };
        self.anchors.get(payload, anchor).wrapping_add(self.steps.sum(payload, anchor * ANCHOR_ROWS..row))
    }

    pub fn decode<T: Lane>(&self, payload: &mut Payload, rows: Range<usize>) -> Vec<T> {
        if rows.is_empty() {
            return Vec::new();
        }
        let mut value = T::narrow(self.get(payload, rows.start));
        let mut values = self.steps.decode::<T>(payload, rows.start..rows.end - 1);
        for slot in &mut values {
            (*slot, value) = (value, value.plus(*slot));
        }
        values.push(value);
        values
    }
}
