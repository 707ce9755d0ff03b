//! A run-time filter: lets the nodes under a join drop rows that cannot find a match in it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::{Encoder, KeySet};
use crate::{Vector, mask};

/// How many rows are tested before the filter judges whether it pays.
const TRIAL_ROWS: u64 = 8192;
/// Above this share of passing rows, testing costs more than it saves.
const USEFUL_PASS_RATE: f64 = 0.7;
const MAX_REST_BATCHES: u32 = 1024;

/// Tests one column against a join's keys. Using it is optional: the join tests every row again.
///
/// While nearly all rows pass it rests, for longer each time, because later rows may differ from the first.
pub struct KeyFilter {
    keys: Rc<KeySet>,
    encoder: RefCell<Encoder>,
    /// Rows tested and rows passed in this trial.
    trial: Cell<(u64, u64)>,
    resting: Cell<u32>,
    next_rest: Cell<u32>,
    removed: Cell<u64>,
}

impl KeyFilter {
    /// `keys` holds codes that `encoder` made.
    pub fn new(keys: Rc<KeySet>, encoder: Encoder) -> Self {
        let (trial, resting, removed) = Default::default();
        Self { keys, encoder: RefCell::new(encoder), trial, resting, next_rest: Cell::new(16), removed }
    }

    /// False if no integer from `min` to `max` can match.
    pub fn may_match_range(&self, min: i64, max: i64) -> bool {
        self.keys.overlaps(min, max)
    }

    /// Whether the next batch is worth testing. Ask once a batch, before its column is decoded.
    pub fn wants_batch(&self) -> bool {
        self.resting.replace(self.resting.get().saturating_sub(1)) == 0
    }

    /// How many rows it has removed since this was last asked.
    pub fn take_removed(&self) -> u64 {
        self.removed.take()
    }

    /// For each row, whether it may match. NULL never does.
    pub fn test(&self, values: &Vector) -> Vec<bool> {
        let passes = self.keys.test(&self.encoder.borrow_mut().encode_key(values));
        self.count(&passes);
        passes
    }

    /// The set, if it holds a column's integers themselves. Whoever tests it calls [`Self::count`].
    pub fn integers(&self) -> Option<Rc<KeySet>> {
        self.encoder.borrow().is_integer(0).then(|| self.keys.clone())
    }

    pub fn count(&self, passes: &[bool]) {
        let passing = mask::count(passes);
        self.removed.update(|removed| removed + (passes.len() - passing) as u64);
        self.trial.update(|(tested, passed)| (tested + passes.len() as u64, passed + passing as u64));
        if self.trial.get().0 >= TRIAL_ROWS {
            let (tested, passed) = self.trial.take();
            if passed as f64 / tested as f64 > USEFUL_PASS_RATE {
                self.resting.set(self.next_rest.replace((self.next_rest.get() * 2).min(MAX_REST_BATCHES)));
            }
        }
    }
}
