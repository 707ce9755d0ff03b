//! A run-time filter: lets the nodes under a join drop rows that cannot find a match in it.

use std::cell::Cell;
use std::rc::Rc;

use super::{Codes, KeySet};
use crate::Vector;

/// How many rows are tested before the filter judges whether it pays.
const TRIAL_ROWS: u64 = 8192;
/// Above this share of passing rows, testing costs more than it saves.
const USEFUL_PASS_RATE: f64 = 0.7;
const MAX_REST_BATCHES: u32 = 1024;

/// Tests one column of `Kind::Int` against a join's keys. Using it is optional: the join tests every row again.
///
/// While nearly all rows pass it rests, for longer each time, because later rows may differ from the first.
pub struct KeyFilter {
    keys: Rc<KeySet>,
    /// Rows tested and rows passed in this trial.
    trial: Cell<(u64, u64)>,
    pass_rate: Cell<f64>,
    resting: Cell<u32>,
    next_rest: Cell<u32>,
    removed: Cell<u64>,
}

impl KeyFilter {
    pub fn new(keys: Rc<KeySet>) -> Self {
        let (trial, pass_rate, resting, removed) = Default::default();
        Self { keys, trial, pass_rate, resting, next_rest: Cell::new(16), removed }
    }

    /// A filter with the same keys, for another column.
    pub fn fork(&self) -> Self {
        Self::new(self.keys.clone())
    }

    /// False if no value from `min` to `max` can match.
    pub fn may_match_range(&self, min: i64, max: i64) -> bool {
        self.keys.overlaps(min, max)
    }

    /// Whether the next batch is worth testing. Ask once a batch, before its column is decoded.
    pub fn wants_batch(&self) -> bool {
        self.resting.replace(self.resting.get().saturating_sub(1)) == 0
    }

    /// The share of rows that passed of late, by which several filters are ordered.
    pub fn pass_rate(&self) -> f64 {
        self.pass_rate.get()
    }

    pub fn removed_rows(&self) -> u64 {
        self.removed.get()
    }

    /// The rows that may match. NULL never does.
    pub fn select(&self, values: &Vector) -> Vec<u32> {
        let rows = self.keys.select(&Codes::of(values));
        self.removed.update(|removed| removed + (values.len - rows.len()) as u64);
        self.trial.update(|(tested, passed)| (tested + values.len as u64, passed + rows.len() as u64));
        if self.trial.get().0 >= TRIAL_ROWS {
            let (tested, passed) = self.trial.take();
            self.pass_rate.set(passed as f64 / tested as f64);
            if self.pass_rate.get() > USEFUL_PASS_RATE {
                self.resting.set(self.next_rest.replace((self.next_rest.get() * 2).min(MAX_REST_BATCHES)));
            }
        }
        rows
    }
}
