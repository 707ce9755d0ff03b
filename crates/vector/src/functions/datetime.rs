//! Functions of dates and timestamps. Infinities and distant years are declined.

use std::borrow::Cow;
use std::ops::Range;
use std::rc::Rc;

use super::calendar::{
    self, Civil, DAYS, MICROS, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND,
};
use super::entry::{Entry, Site, partial};
use super::interval::Interval;
use super::operand::{each_float, each_int, fixed_bytes, ints, map, min_max, try_map, try_zip};
use super::{Kernel, Output, Prepared, Zone};
use crate::catalog::Type;
use crate::{Data, Decimal, Vector};

/// How a type tells the time.
#[derive(Clone)]
pub enum Clock {
    Date,
    Local,
    Zoned(Rc<Zone>),
}

pub const ENTRIES: &[Entry] = &[
    entry("date_pli", |_| day_arithmetic(|date, days| (date + days, !DAYS.contains(&(date + days)))).monotone()),
    entry("date_mii", |_| day_arithmetic(|date, days| (date - days, !DAYS.contains(&(date - days))))),
    entry("date_mi", |_| day_arithmetic(|date, other| (date - other, !DAYS.contains(&other)))),
    entry("make_date", |_| Kernel::new(make_date)),
    entry("to_timestamp(float8)", |_| Kernel::new(from_epoch).monotone()),
    entry("date(timestamp{|tz}); timestamp({date|timestamptz}); timestamptz({date|timestamp})", |site| {
        cast(site.clock(0), Clock::of(site.result, site))
    }),
    entry("time(timestamp{|tz})", |site| time_of_day(site.clock(0))),
    entry("timezone(text, timestamptz)", |site| at_time_zone(site.zone(), Zone::local_times)).fixing(&[(0, ZONES)]),
    entry("timezone(text, timestamp)", |site| at_time_zone(site.zone(), Zone::instants)).fixing(&[(0, ZONES)]),
    entry("{date|timestamp|timestamptz}_pl_interval; date_add(timestamptz, interval)", |site| shift(site.clock(0), 1)),
    entry("{date|timestamp|timestamptz}_mi_interval; date_subtract(timestamptz, interval)", |site| {
        shift(site.clock(0), -1)
    }),
    entry("date_bin", |_| Kernel::new(bin).monotone())
        .fixing(&[(0, "15 min|1 day 1 s|0"), (2, "2001-01-01 00:05|2030-06-01")]),
    entry("date_trunc(text, timestamp{|tz})", |site| truncation(site.clock(1))).fixing(&[(0, PERIODS)]),
    entry("date_trunc(text, timestamptz, text)", |site| truncation_in_named_zone(site.zone()))
        .fixing(&[(0, PERIODS), (2, ZONES)]),
    entry("extract(text, date); {extract|date_part}(text, timestamp{|tz})", |site| {
        extraction(site.clock(1), site.result == Type::Numeric)
    })
    .fixing(&[(0, "year|quarter|month|week|day|hour|minute|second|dow|isodow|doy|isoyear|epoch|decade")]),
];

const ZONES: &str = "UTC|Asia/Kathmandu|America/New_York";
const PERIODS: &str = "second|minute|hour|day|week|month|quarter|year|decade";

const fn entry(patterns: &'static str, make: fn(&Site) -> Kernel) -> Entry {
    partial(patterns, make).costing(3)
}

impl Site<'_> {
    /// The session's.
    fn zone(&self) -> Rc<Zone> {
        Rc::new(Zone::new(self.environment.zone_rules()))
    }

    pub fn clock(&self, argument: usize) -> Clock {
        Clock::of(self.arguments[argument], self)
    }
}

pub fn usual_extent((least, greatest): (i64, i64), usual: Range<i64>) -> Option<(i64, i64)> {
    (usual.contains(&least) && usual.contains(&greatest)).then_some((least, greatest))
}

fn usual(values: &[i64], range: Range<i64>) -> Option<&[i64]> {
    usual_extent(min_max(values), range).map(|_| values)
}

#[inline(always)]
fn day_of(time: i64) -> i64 {
    // Unsigned division is the faster.
    ((time - MICROS.start) as u64 / MICROS_PER_DAY as u64) as i64 + DAYS.start
}

/// The microseconds since the last whole `unit`, which divides a day.
#[inline(always)]
fn since(time: i64, unit: i64) -> i64 {
    ((time - MICROS.start) as u64 % unit as u64) as i64
}

impl Clock {
    pub fn of(values: Type, site: &Site) -> Self {
        match values {
            Type::Date => Self::Date,
            Type::Timestamptz => Self::Zoned(site.zone()),
            _ => Self::Local,
        }
    }

    pub fn to_local<'a>(&self, values: &'a [i64]) -> Option<Cow<'a, [i64]>> {
        match self {
            Self::Date => Some(Cow::Owned(map(usual(values, DAYS)?, |date| date * MICROS_PER_DAY))),
            Self::Local => usual(values, MICROS).map(Cow::Borrowed),
            Self::Zoned(zone) => zone.local_times(values),
        }
    }

    pub fn show(&self, local_times: Vec<i64>) -> Option<Vec<i64>> {
        match self {
            Self::Date => Some(map(usual(&local_times, MICROS)?, day_of)),
            Self::Local => Some(local_times),
            Self::Zoned(zone) => zone.instants(&local_times).map(Cow::into_owned),
        }
    }

    /// Whether local time only moves forwards between these values.
    fn is_steady(&self, values: &Vector, to_micros: i64) -> bool {
        let Self::Zoned(zone) = self else { return true };
        let times = each_int(values).map(|values| map(values, |value| value.saturating_mul(to_micros)));
        times.and_then(|times| zone.steady_offset(usual_extent(min_max(&times), MICROS)?)).is_some()
    }
}

fn day_arithmetic(operation: impl Fn(i64, i64) -> (i64, bool) + Copy + 'static) -> Kernel {
    Kernel::new(move |arguments| {
        let step = |date: i64, other: i64| {
            let (result, is_odd) = operation(i64::from(date as i32), i64::from(other as i32));
            (result, is_odd | !DAYS.contains(&date))
        };
        try_zip(ints(&arguments[0])?, ints(&arguments[1])?, step).map(Output::from)
    })
}

fn cast(from: Clock, to: Clock) -> Kernel {
    let (source, target) = (from.clone(), to.clone());
    let to_micros = if matches!(from, Clock::Date) { MICROS_PER_DAY } else { 1 };
    Kernel::new(move |arguments| to.show(from.to_local(each_int(&arguments[0])?)?.into_owned()).map(Output::from))
        .monotone_where(move |arguments| {
            source.is_steady(&arguments[0], 1) && target.is_steady(&arguments[0], to_micros)
        })
}

fn time_of_day(clock: Clock) -> Kernel {
    Kernel::new(move |arguments| {
        let local = clock.to_local(each_int(&arguments[0])?)?;
        Some(map(usual(&local, MICROS)?, |time| since(time, MICROS_PER_DAY)).into())
    })
}

fn make_date(arguments: &[Vector]) -> Option<Output> {
    let [years, months, days] = [ints(&arguments[0])?, ints(&arguments[1])?, ints(&arguments[2])?];
    let date = |row| Civil::checked(years.get(row), months.get(row), days.get(row));
    (0..arguments[0].len).map(date).collect::<Option<Vec<_>>>().map(Output::from)
}

fn from_epoch(arguments: &[Vector]) -> Option<Output> {
    const UNIX_EPOCH: f64 = (calendar::UNIX_EPOCH_DAY * MICROS_PER_DAY / MICROS_PER_SECOND) as f64;
    let instant = |seconds: f64| {
        let micros = ((seconds + UNIX_EPOCH) * 1e6).round_ties_even();
        (micros as i64, !(MICROS.start as f64..MICROS.end as f64).contains(&micros))
    };
    try_map(each_float(&arguments[0])?, instant).map(Output::from)
}

type Conversion = for<'a> fn(&Zone, &'a [i64]) -> Option<Cow<'a, [i64]>>;

fn at_time_zone(session: Rc<Zone>, convert: Conversion) -> Kernel {
    let mut named = Prepared(None);
    let kernel = move |arguments: &[Vector]| {
        let zone = named.get(&arguments[0], |name| session.rules.named(name).map(Zone::new))?;
        Some(convert(zone, each_int(&arguments[1])?)?.into_owned().into())
    };
    Kernel::new(kernel)
}

/// Adds an interval's months and days on the calendar, one after the other, and then its time.
fn shift(clock: Clock, sign: i32) -> Kernel {
    let kernel = move |arguments: &[Vector]| {
        let intervals =
            Interval::fixed(&arguments[1]).map(|only| vec![only]).or_else(|| Interval::each(&arguments[1]))?;
        let of = |row: usize| intervals[row.min(intervals.len() - 1)];
        let (mut times, clock) = match &clock {
            Clock::Date => (clock.to_local(each_int(&arguments[0])?)?.into_owned(), &Clock::Local),
            clock => (usual(each_int(&arguments[0])?, MICROS)?.to_vec(), clock),
        };
        if intervals.iter().any(|interval| interval.months != 0) {
            let later = |time, months| {
                Some(Civil::of(day_of(time)).plus_months(months)? * MICROS_PER_DAY + since(time, MICROS_PER_DAY))
            };
            move_on_calendar(&mut times, clock, |row| sign * of(row).months, later)?;
        }
        if intervals.iter().any(|interval| interval.days != 0) {
            let later = |time, days| Some(time + i64::from(days) * MICROS_PER_DAY);
            move_on_calendar(&mut times, clock, |row| sign * of(row).days, later)?;
        }
        times.iter_mut().enumerate().for_each(|(row, time)| *time += i64::from(sign) * of(row).micros);
        usual(&times, MICROS).is_some().then(|| times.into())
    };
    Kernel::new(kernel).flattening_first()
}

/// A time that moves by no step stays as it is, though its local time may have two readings.
fn move_on_calendar(
    times: &mut [i64],
    clock: &Clock,
    steps: impl Fn(usize) -> i32,
    later: impl Fn(i64, i32) -> Option<i64>,
) -> Option<()> {
    let mut local = clock.to_local(times)?.into_owned();
    usual(&local, MICROS)?;
    for (row, time) in local.iter_mut().enumerate() {
        *time = later(*time, steps(row))?;
    }
    for (row, (time, moved)) in times.iter_mut().zip(clock.show(local)?).enumerate() {
        *time = if steps(row) == 0 { *time } else { moved };
    }
    Some(())
}

fn bin(arguments: &[Vector]) -> Option<Output> {
    let interval = Interval::fixed(&arguments[0]).filter(|interval| interval.months == 0)?;
    let stride = Some(i64::from(interval.days) * MICROS_PER_DAY + interval.micros).filter(|&stride| stride > 0)?;
    let origin = super::operand::fixed_int(&arguments[2]).filter(|origin| MICROS.contains(origin))?;
    let starts = map(usual(each_int(&arguments[1])?, MICROS)?, |time| time - (time - origin).rem_euclid(stride));
    usual(&starts, MICROS).is_some().then(|| starts.into())
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Field {
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    Epoch,
}

impl Field {
    pub fn named(argument: &Vector) -> Option<Self> {
        Some(match fixed_bytes(argument)?.to_ascii_lowercase().as_slice() {
            b"second" | b"seconds" => Self::Second,
            b"minute" | b"minutes" => Self::Minute,
            b"hour" | b"hours" => Self::Hour,
            b"day" | b"days" => Self::Day,
            b"week" | b"weeks" => Self::Week,
            b"month" | b"months" => Self::Month,
            b"quarter" => Self::Quarter,
            b"year" | b"years" => Self::Year,
            b"dow" => Self::DayOfWeek,
            b"isodow" => Self::IsoDayOfWeek,
            b"doy" => Self::DayOfYear,
            b"isoyear" => Self::IsoYear,
            b"epoch" => Self::Epoch,
            _ => return None,
        })
    }

    /// What `date_part` makes of the field's units.
    pub fn as_floats(self, units: &[i64]) -> Vec<f64> {
        match self {
            Self::Second => {
                map(units, |micros| (micros / MICROS_PER_SECOND) as f64 + (micros % MICROS_PER_SECOND) as f64 / 1e6)
            }
            Self::Epoch => map(units, |micros| micros as f64 / 1e6),
            _ => map(units, |units| f64::from(units as i32)),
        }
    }

    /// The local times at which the field last began anew.
    fn starts(self, times: &[i64]) -> Option<Vec<i64>> {
        fn by_date(times: &[i64], first_month: impl Fn(u32) -> u32) -> Vec<i64> {
            map(times, |time| {
                let date = Civil::of(day_of(time));
                Civil::first_of(date.year, first_month(date.month)) * MICROS_PER_DAY
            })
        }
        Some(match self {
            Self::Second => map(times, |time| time - since(time, MICROS_PER_SECOND)),
            Self::Minute => map(times, |time| time - since(time, MICROS_PER_MINUTE)),
            Self::Hour => map(times, |time| time - since(time, MICROS_PER_HOUR)),
            Self::Day => map(times, |time| time - since(time, MICROS_PER_DAY)),
            Self::Week => map(times, |time| (day_of(time) - calendar::since_monday(day_of(time))) * MICROS_PER_DAY),
            Self::Month => by_date(times, |month| month),
            Self::Quarter => by_date(times, |month| month - (month - 1) % 3),
            Self::Year => by_date(times, |_| 1),
            _ => return None,
        })
    }

    /// `None` for a field of the time of day.
    fn of_days(self, days: &[i64]) -> Option<Vec<i64>> {
        Some(match self {
            Self::Day => map(days, |day| Civil::of(day).day.into()),
            Self::Week => map(days, |day| calendar::iso_week(day).1),
            Self::Month => map(days, |day| Civil::of(day).month.into()),
            Self::Quarter => map(days, |day| Civil::of(day).month.div_ceil(3).into()),
            Self::Year => map(days, |day| Civil::of(day).year.into()),
            Self::DayOfWeek => map(days, |day| calendar::since_monday(day + 1)),
            Self::IsoDayOfWeek => map(days, |day| calendar::since_monday(day) + 1),
            Self::DayOfYear => map(days, |day| day - Civil::first_of(Civil::of(day).year, 1) + 1),
            Self::IsoYear => map(days, |day| calendar::iso_week(day).0),
            Self::Second | Self::Minute | Self::Hour | Self::Epoch => return None,
        })
    }

    /// The units of the field's values, and their scale.
    fn of_values(self, clock: &Clock, values: &[i64]) -> Option<(Vec<i64>, u8)> {
        const UNIX_EPOCH: i64 = calendar::UNIX_EPOCH_DAY * MICROS_PER_DAY;
        match (self, clock) {
            (Self::Epoch, Clock::Date) => {
                return Some((map(&clock.to_local(values)?, |time| (time - UNIX_EPOCH) / MICROS_PER_SECOND), 0));
            }
            (Self::Epoch, _) => return Some((map(usual(values, MICROS)?, |time| time - UNIX_EPOCH), 6)),
            (_, Clock::Date) => return Some((self.of_days(usual(values, DAYS)?)?, 0)),
            _ => {}
        }
        let local = clock.to_local(values)?;
        let times = usual(&local, MICROS)?;
        Some(match self {
            Self::Second => (map(times, |time| since(time, MICROS_PER_MINUTE)), 6),
            Self::Minute => (map(times, |time| since(time, MICROS_PER_HOUR) / MICROS_PER_MINUTE), 0),
            Self::Hour => (map(times, |time| since(time, MICROS_PER_DAY) / MICROS_PER_HOUR), 0),
            _ => (self.of_days(&map(times, day_of))?, 0),
        })
    }
}

fn truncate(field: Field, clock: &Clock, values: &[i64]) -> Option<Vec<i64>> {
    let local = clock.to_local(values)?;
    let mut starts = field.starts(usual(&local, MICROS)?)?;
    if field >= Field::Day {
        return clock.show(starts);
    }
    // Within a day, each value keeps the offset that it had.
    for ((start, local), value) in starts.iter_mut().zip(&*local).zip(values) {
        *start += value - local;
    }
    Some(starts)
}

/// Applies a function that is constant within each `field`. Rows in time order mostly lie within one, and are then
/// answered from the first and the last alone.
fn by_period(field: Field, clock: &Clock, argument: &Vector, work: impl Fn(&[i64]) -> Option<Data>) -> Option<Output> {
    let values = each_int(argument)?;
    let (least, greatest) = min_max(values);
    let ends = Vector { len: 2, data: Data::Int(Rc::new(vec![least, greatest])), nulls: None };
    let is_one_period = !matches!(clock, Clock::Date)
        && clock.is_steady(&ends, 1)
        && truncate(field, clock, &[least, greatest]).is_some_and(|starts| starts[0] == starts[1]);
    let data = if is_one_period {
        Data::Constant(Rc::new(Vector { len: 1, data: work(&[least])?, nulls: None }))
    } else {
        work(values)?
    };
    Some(Output::Values(data))
}

fn truncate_argument(clock: &Clock, arguments: &[Vector]) -> Option<Output> {
    let field = Field::named(&arguments[0])?;
    by_period(field, clock, &arguments[1], |values| Some(Data::Int(Rc::new(truncate(field, clock, values)?))))
}

fn truncation(clock: Clock) -> Kernel {
    let steady = clock.clone();
    Kernel::new(move |arguments| truncate_argument(&clock, arguments))
        .monotone_where(move |arguments| steady.is_steady(&arguments[1], 1))
}

fn truncation_in_named_zone(session: Rc<Zone>) -> Kernel {
    let mut named = Prepared(None);
    let kernel = move |arguments: &[Vector]| {
        let clock =
            named.get(&arguments[2], |name| Some(Clock::Zoned(Rc::new(Zone::new(session.rules.named(name)?)))))?;
        truncate_argument(clock, arguments)
    };
    Kernel::new(kernel)
}

/// `extract`, whose results are `numeric`, or `date_part`.
fn extraction(clock: Clock, is_numeric: bool) -> Kernel {
    let steady = clock.clone();
    let kernel = move |arguments: &[Vector]| {
        let field = Field::named(&arguments[0])?;
        let work = |values: &[i64]| {
            let (units, scale) = field.of_values(&clock, values)?;
            if is_numeric {
                return Some(Data::Decimal(Decimal { units: Rc::new(units), scale, shown: None }));
            }
            Some(Data::Float(Rc::new(field.as_floats(&units))))
        };
        match field {
            Field::Second | Field::Epoch => work(each_int(&arguments[1])?).map(Output::Values),
            Field::Minute | Field::Hour => by_period(field, &clock, &arguments[1], work),
            _ => by_period(Field::Day, &clock, &arguments[1], work),
        }
    };
    Kernel::new(kernel).monotone_where(move |arguments| {
        matches!(Field::named(&arguments[0]), Some(Field::Year | Field::Epoch)) && steady.is_steady(&arguments[1], 1)
    })
}
