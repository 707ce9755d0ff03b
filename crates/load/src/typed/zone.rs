//! A time zone, as the server that is being loaded knows it.

use super::SECONDS_A_DAY;

/// The calendar repeats after 400 years, and so do the rules for summer time.
const CYCLE: i64 = 146_097 * SECONDS_A_DAY;

/// The default is UTC.
#[derive(Default)]
pub struct Zone {
    /// In order: seconds from 1970, and the offset from then on. The first one also holds for all earlier times.
    pub changes: Vec<(i64, i32)>,
}

impl Zone {
    /// The seconds for which the changes must be known: from 1800, before any zone's first, to a whole cycle past 2100,
    /// by when only yearly rules are left.
    pub const KNOWN: std::ops::Range<i64> = -5_364_662_400..4_102_444_800 + CYCLE;

    pub fn offset_at(&self, mut seconds: i64) -> i32 {
        if seconds >= Self::KNOWN.end {
            seconds = Self::KNOWN.end - CYCLE + (seconds - Self::KNOWN.end) % CYCLE;
        }
        let passed = self.changes.partition_point(|&(since, _)| since <= seconds);
        self.changes.get(passed.saturating_sub(1)).map_or(0, |&(_, offset)| offset)
    }
}
