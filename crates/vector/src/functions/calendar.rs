//! The Gregorian calendar. Days and microseconds count from the start of 2000, as in PostgreSQL.

use std::ops::Range;

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_MINUTE: i64 = 60 * MICROS_PER_SECOND;
pub const MICROS_PER_HOUR: i64 = 60 * MICROS_PER_MINUTE;
pub const MICROS_PER_DAY: i64 = 24 * MICROS_PER_HOUR;

pub const DATE_INFINITY: i64 = i32::MAX as i64;
pub const DATE_MINUS_INFINITY: i64 = i32::MIN as i64;

pub const UNIX_EPOCH_DAY: i64 = Civil { year: 1970, month: 1, day: 1 }.days();

/// The days that kernels handle: far enough from both the era's start and the types' limits to need no special case.
pub const DAYS: Range<i64> =
    Civil { year: 20, month: 1, day: 1 }.days()..Civil { year: 20_000, month: 1, day: 1 }.days();
pub const MICROS: Range<i64> = DAYS.start * MICROS_PER_DAY..DAYS.end * MICROS_PER_DAY;

const DAYS_PER_400_YEARS: u32 = 146_097;
const DAYS_PER_4_YEARS: u32 = 1461;
/// From the first of March of year 0. Years that start in March have their leap day last.
const DAYS_BEFORE_2000: i64 = 5 * DAYS_PER_400_YEARS as i64 - 60;

/// A date after the year 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Civil {
    pub year: u32,
    pub month: u32,
    pub day: u32,
}

impl Civil {
    #[inline(always)]
    pub fn of(days: i64) -> Self {
        let quarters = 4 * (days + DAYS_BEFORE_2000) as u32 + 3;
        let (century, in_century) = (quarters / DAYS_PER_400_YEARS, (quarters % DAYS_PER_400_YEARS) | 3);
        let (year, in_year) = (100 * century + in_century / DAYS_PER_4_YEARS, in_century % DAYS_PER_4_YEARS / 4);
        // From March on, each five months have 153 days.
        let since_march = (5 * in_year + 2) / 153;
        let day = in_year - (153 * since_march + 2) / 5 + 1;
        if since_march < 10 {
            Self { year, month: since_march + 3, day }
        } else {
            Self { year: year + 1, month: since_march - 9, day }
        }
    }

    #[inline(always)]
    pub const fn days(self) -> i64 {
        let (year, since_march) =
            if self.month > 2 { (self.year, self.month - 3) } else { (self.year - 1, self.month + 9) };
        let leap_days = year / 4 - year / 100 + year / 400;
        (365 * year + leap_days + (153 * since_march + 2) / 5 + self.day - 1) as i64 - DAYS_BEFORE_2000
    }

    #[inline(always)]
    pub fn first_of(year: u32, month: u32) -> i64 {
        Self { year, month, day: 1 }.days()
    }

    /// `None` unless there is such a day among [`DAYS`].
    #[inline]
    pub fn checked(year: i64, month: i64, day: i64) -> Option<i64> {
        ((20..20_000).contains(&year) && (1..=12).contains(&month) && (1..=31).contains(&day)).then_some(())?;
        let date = Self { year: year as u32, month: month as u32, day: day as u32 };
        (day <= 28 || day <= date.days_in_month().into()).then(|| date.days())
    }

    pub fn days_in_month(self) -> i32 {
        (Self::first_of(self.year + self.month / 12, self.month % 12 + 1) - Self::first_of(self.year, self.month))
            as i32
    }

    /// The same day of another month, or that month's last.
    pub fn plus_months(self, months: i32) -> Option<i64> {
        let target = u32::try_from(i64::from(12 * self.year + self.month - 1) + i64::from(months)).ok();
        let target = target.filter(|target| (12..12 * 30_000).contains(target))?;
        let start = |months: u32| Self::first_of(months / 12, months % 12 + 1);
        Some((start(target) + i64::from(self.day) - 1).min(start(target + 1) - 1))
    }
}

/// 0 for Monday to 6 for Sunday.
#[inline(always)]
pub fn since_monday(days: i64) -> i64 {
    // The first of March of year 0 was a Wednesday.
    ((days + DAYS_BEFORE_2000 + 2) as u32 % 7).into()
}

/// The ISO year and week: those of the week's Thursday.
#[inline(always)]
pub fn iso_week(days: i64) -> (i64, i64) {
    let thursday = days - since_monday(days) + 3;
    let year = Civil::of(thursday).year;
    (year.into(), (thursday - Civil::first_of(year, 1)) / 7 + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_day_follows_the_one_before() {
        let mut expected = Civil { year: 20, month: 1, day: 1 };
        for days in DAYS.take(900_000) {
            assert_eq!((Civil::of(days), expected.days()), (expected, days));
            let Civil { year, month, day } = expected;
            let february = if year % 4 == 0 && (year % 100 != 0 || year % 400 == 0) { 29 } else { 28 };
            expected = match [31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month as usize - 1] {
                length if day < length => Civil { day: day + 1, ..expected },
                _ => Civil { year: year + month / 12, month: month % 12 + 1, day: 1 },
            };
        }
    }

    #[test]
    fn the_first_day_is_a_saturday_in_the_last_week_of_1999() {
        assert_eq!(
            (Civil::of(0), since_monday(0), iso_week(0)),
            (Civil { year: 2000, month: 1, day: 1 }, 5, (1999, 52))
        );
    }
}
