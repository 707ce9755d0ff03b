//! Finds runs of neighbouring rows with identical keys.

use super::column::same_bytes;
use crate::{Data, Decimal, Vector, kernel, mask};

/// How many batches are let pass after one that had too few runs.
const PAUSE: u32 = 31;

#[derive(Default)]
pub(super) struct RunFinder {
    /// True for each row of the last batch that starts a run.
    starts: Vec<bool>,
    paused: u32,
}

impl RunFinder {
    /// The first row of each run, if there are at most `most` runs.
    pub(super) fn find(&mut self, keys: &[&Vector], most: usize) -> Option<Vec<u32>> {
        if self.paused > 0 {
            self.paused -= 1;
            return None;
        }
        self.starts.clear();
        self.starts.resize(keys.first()?.len, false);
        self.starts[0] = true;
        if keys.iter().all(|key| flag_key(key, &mut self.starts[1..]) && mask::count(&self.starts) <= most) {
            return Some(mask::selection(&self.starts));
        }
        self.paused = PAUSE;
        None
    }

    /// Gives each row of the last batch its run's group.
    pub(super) fn spread(&self, groups: &[u32]) -> Vec<u32> {
        let mut run = usize::MAX;
        let each = self.starts.iter().map(move |&starts| {
            run = run.wrapping_add(starts.into());
            groups[run]
        });
        each.collect()
    }
}

/// Marks the rows, from the second on, that may differ from the one before. False if the form does not tell.
fn flag_key(key: &Vector, changes: &mut [bool]) -> bool {
    match &key.data {
        Data::Int(values) => flag_changes(values, changes),
        Data::Dictionary { codes, .. } => flag_changes(codes, changes),
        Data::Bytes(values) => {
            for (changed, (before, value)) in changes.iter_mut().zip(values.iter().zip(values.iter().skip(1))) {
                *changed |= !same_bytes(before, value);
            }
        }
        Data::Constant(_) | Data::Null => {}
        Data::Decimal(Decimal { units, shown: None, .. }) => flag_changes(units, changes),
        Data::Float(values) => flag_changes(bytemuck::cast_slice::<f64, u64>(values), changes),
        Data::Decimal(_) | Data::WideDecimal(_) => return false,
    }
    if let Some(nulls) = &key.nulls {
        flag_changes(nulls, changes);
    }
    true
}

kernel! {
    fn flag_changes<T: PartialEq>(values: &[T], changes: &mut [bool]) {
        for (changed, (before, value)) in changes.iter_mut().zip(values.iter().zip(&values[1..])) {
            *changed |= before != value;
        }
    }
}
