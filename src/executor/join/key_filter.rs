//! The run-time filter that a join makes of one key of its build side.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use ao_format::{Probe, Sought};
use ao_vector::join::KeyFilter;
use ao_vector::key::KeyKind;
use ao_vector::{Scalar, Vector};

use crate::executor::expression::{Members, Outcomes, Question, RuntimeFilter, ValueRange};
use crate::pg::team::shareable;

/// A build side with more rows is not searched for its few distinct keys.
const MOST_ROWS: u64 = 8192;

shareable! {
    /// The values of a key that the processes have met, for as long as they are few.
    pub(super) struct FewKeys {
        /// Beyond the array's length, once there are too many. Each process may add the same value.
        count: AtomicU32,
        rows: AtomicU64,
        fingerprints: [AtomicU64; Sought::MOST],
    }
}

impl FewKeys {
    fn known(&self) -> Option<impl Iterator<Item = u64>> {
        Some(self.fingerprints.get(..self.count.load(Relaxed) as usize)?.iter().map(|known| known.load(Relaxed)))
    }

    pub fn include(&self, equality: &KeyKind, values: &Vector) {
        let is_small = self.rows.fetch_add(values.len as u64, Relaxed) < MOST_ROWS && self.known().is_some();
        let added = is_small.then(|| Sought::new(equality, (0..values.len).map(|row| values.get(row)))).flatten();
        let Some(added) = added else {
            self.count.fetch_max(Sought::MOST as u32 + 1, Relaxed);
            return;
        };
        // A place that another process has yet to fill reads as zero, which therefore proves nothing.
        let is_new = |&new: &u64| self.known().is_some_and(|mut known| new == 0 || known.all(|known| known != new));
        for new in added.fingerprints.into_iter().filter(is_new) {
            self.fingerprints.get(self.count.fetch_add(1, Relaxed) as usize).inspect(|place| place.store(new, Relaxed));
        }
    }

    /// Call once every process has included its values.
    pub fn sought(&self, equality: &KeyKind) -> Option<Sought> {
        Some(Sought { kind: Sought::kind_of(equality)?, fingerprints: self.known()?.collect() })
    }
}

pub(super) struct JoinFilter {
    pub keys: KeyFilter,
    pub few: Option<Sought>,
}

impl Members for JoinFilter {
    fn outcomes_within(&self, range: &ValueRange) -> Outcomes {
        let can_be_true = match range.ends.as_ref().map(|ends| (ends.get(0), ends.get(1))) {
            Some((Scalar::Int(least), Scalar::Int(greatest))) => self.keys.may_match_range(least, greatest),
            _ => !range.is_all_null(),
        };
        Outcomes { can_be_true, ..Outcomes::ANY }
    }

    fn few(&self) -> Option<&Sought> {
        self.few.as_ref()
    }
}

impl RuntimeFilter for JoinFilter {
    fn may_match(&self, ask: &mut dyn FnMut(&Question<'_>) -> Outcomes) -> bool {
        ask(&Question::IsAmong(self)).can_be_true
    }

    fn is_active(&self) -> bool {
        self.keys.wants_batch()
    }

    fn select(&self, values: &Vector) -> Option<Vec<bool>> {
        Some(self.keys.test(values))
    }

    fn select_encoded(&self, test: &mut dyn FnMut(&Probe) -> Option<Vec<bool>>) -> Option<Vec<bool>> {
        test(&Probe::Among(self.keys.integers()?)).inspect(|passes| self.keys.count(passes))
    }

    fn is_of_join(&self) -> bool {
        true
    }
}
