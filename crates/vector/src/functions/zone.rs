//! Converts between instants and a time zone's local times.

use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;

use super::calendar::{MICROS_PER_DAY, MICROS_PER_SECOND, UNIX_EPOCH_DAY};
use super::operand::{map, min_max};

/// Beyond this many changes of offset, the rows are left to PostgreSQL.
const MOST_PERIODS: usize = 4096;
const UNIX_EPOCH_SECONDS: i64 = UNIX_EPOCH_DAY * MICROS_PER_DAY / MICROS_PER_SECOND;

/// A stretch of time with one offset from UTC.
#[derive(Clone, Copy)]
pub struct Period {
    /// Seconds east of Greenwich.
    pub offset: i64,
    /// The Unix time at which the next period starts, if one does.
    pub end: Option<i64>,
}

pub trait ZoneRules {
    /// Changes when the rules do, as the session's may between two fetches from a cursor.
    fn identity(&self) -> usize;

    /// The period that holds a Unix time.
    fn period(&self, time: i64) -> Option<Period>;

    /// The rules that `AT TIME ZONE` takes a name to mean. `None` for an abbreviation or an unknown name.
    fn named(&self, name: &[u8]) -> Option<Rc<dyn ZoneRules>>;
}

pub struct Zone {
    pub rules: Rc<dyn ZoneRules>,
    known: RefCell<Periods>,
}

/// Consecutive periods, in microseconds.
#[derive(Default)]
struct Periods {
    identity: usize,
    start: i64,
    ends: Vec<i64>,
    offsets: Vec<i64>,
}

impl Periods {
    #[inline]
    fn index(&self, instant: i64) -> usize {
        self.ends.partition_point(|&end| end <= instant)
    }

    /// A local time that was skipped or repeated is taken as the later of its two readings.
    #[inline]
    fn instant(&self, local: i64) -> i64 {
        let index = self.index(local - MICROS_PER_DAY);
        let (change, early) = (self.ends[index], local - self.offsets[index]);
        let late = self.offsets.get(index + 1).map_or(early, |offset| local - offset);
        if late < change { early } else { late }
    }
}

impl Zone {
    pub fn new(rules: Rc<dyn ZoneRules>) -> Self {
        Self { rules, known: RefCell::default() }
    }

    /// Calls `work` with periods that cover the given times and two days more at each end.
    fn covering<R>(&self, (least, greatest): (i64, i64), work: impl FnOnce(&Periods) -> R) -> Option<R> {
        let (from, to) = (least - 2 * MICROS_PER_DAY, greatest + 2 * MICROS_PER_DAY);
        let mut known = self.known.borrow_mut();
        let identity = self.rules.identity();
        if known.identity != identity || from < known.start {
            // Starting early spares a new start for each batch of times that descend.
            *known = Periods { identity, start: from - 1000 * MICROS_PER_DAY, ..Periods::default() };
        }
        loop {
            let covered = known.ends.last().copied().unwrap_or(known.start);
            if covered > to {
                return Some(work(&known));
            }
            let period = self.rules.period(covered.div_euclid(MICROS_PER_SECOND) - UNIX_EPOCH_SECONDS);
            let period = period.filter(|_| known.ends.len() < MOST_PERIODS)?;
            known
                .ends
                .push(period.end.map_or(i64::MAX, |end| (end + UNIX_EPOCH_SECONDS).saturating_mul(MICROS_PER_SECOND)));
            known.offsets.push(period.offset * MICROS_PER_SECOND);
        }
    }

    /// The offset, if it is the same from two days before these times to two days after.
    pub fn steady_offset(&self, extent: (i64, i64)) -> Option<i64> {
        self.covering(extent, |periods| {
            let index = periods.index(extent.0 - 2 * MICROS_PER_DAY);
            (periods.ends[index] > extent.1 + 2 * MICROS_PER_DAY).then(|| periods.offsets[index])
        })?
    }

    pub fn local_times<'a>(&self, instants: &'a [i64]) -> Option<Cow<'a, [i64]>> {
        self.convert(instants, 1, |periods, instant| instant + periods.offsets[periods.index(instant)])
    }

    pub fn instants<'a>(&self, local_times: &'a [i64]) -> Option<Cow<'a, [i64]>> {
        self.convert(local_times, -1, Periods::instant)
    }

    fn convert<'a>(
        &self,
        times: &'a [i64],
        sign: i64,
        convert: impl Fn(&Periods, i64) -> i64,
    ) -> Option<Cow<'a, [i64]>> {
        let extent = super::datetime::usual_extent(min_max(times), super::calendar::MICROS)?;
        match self.steady_offset(extent) {
            Some(0) => Some(Cow::Borrowed(times)),
            Some(offset) => Some(Cow::Owned(map(times, move |time| time + sign * offset))),
            None => self.covering(extent, |periods| Cow::Owned(map(times, |time| convert(periods, time)))),
        }
    }
}
