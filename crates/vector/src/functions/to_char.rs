//! `to_char` of timestamps, with a format that is the same in every row and needs no locale or zone name.

use super::calendar::{self, Civil, MICROS, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND};
use super::entry::{Entry, Site, partial};
use super::operand::{each_int, map};
use super::output::write_number;
use super::periods::ByPeriod;
use super::{Kernel, Output, Prepared};

pub const ENTRIES: &[Entry] = &[partial("to_char(timestamp{|tz}, text)", to_char)
    .only_where(|site| site.knows_characters() && site.operands.literal(1).is_none_or(|format| parse(&format).is_some()))
    .fixing(&[(
        1,
        r#"YYYY-MM|IYYY-"W"IW-ID|FMMonth FMDD, yy HH12:MI am|Day Dy DAY mon MONTH Q W WW DDD D|YYYY-MM-DD"T"HH24:MI:SS.MS US|FMHH24 é\"PM|DDth|"#,
    )])
    .costing(10)];

/// This bounds a batch's results.
const MOST_FORMAT_BYTES: usize = 100;

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

struct Moment {
    days: i64,
    date: Civil,
    micros: i64,
}

impl Moment {
    fn day_of_year(&self) -> i64 {
        self.days - Civil::first_of(self.date.year, 1) + 1
    }

    fn hour(&self) -> i64 {
        self.micros / MICROS_PER_HOUR
    }
}

#[derive(Clone, Copy)]
enum Field {
    /// With its usual number of digits.
    Number(fn(&Moment) -> i64, usize),
    /// The first digits of the second's fraction.
    Fraction(u32),
    /// Cut or padded to so many letters.
    Name(fn(&Moment) -> &'static str, usize),
}

const DAY: i64 = MICROS_PER_DAY;
const MONTH: fn(&Moment) -> &'static str = |moment| MONTHS[moment.date.month as usize - 1];
const WEEKDAY: fn(&Moment) -> &'static str = |moment| WEEKDAYS[calendar::since_monday(moment.days) as usize];
const TWELVE_HOURS: Field = Field::Number(|moment| (moment.hour() + 11) % 12 + 1, 2);
const NOON: Field = Field::Name(|moment| if moment.hour() < 12 { "AM" } else { "PM" }, 2);

/// Each keyword with the microseconds for which it stays the same. A keyword comes before any that it starts with.
const KEYWORDS: &[(&str, Field, i64)] = &[
    ("AM", NOON, MICROS_PER_HOUR),
    ("PM", NOON, MICROS_PER_HOUR),
    ("DAY", Field::Name(WEEKDAY, 9), DAY),
    ("DY", Field::Name(WEEKDAY, 3), DAY),
    ("DDD", Field::Number(Moment::day_of_year, 3), DAY),
    ("DD", Field::Number(|moment| moment.date.day.into(), 2), DAY),
    ("D", Field::Number(|moment| calendar::since_monday(moment.days + 1) + 1, 1), DAY),
    ("HH24", Field::Number(Moment::hour, 2), MICROS_PER_HOUR),
    ("HH12", TWELVE_HOURS, MICROS_PER_HOUR),
    ("HH", TWELVE_HOURS, MICROS_PER_HOUR),
    ("ID", Field::Number(|moment| calendar::since_monday(moment.days) + 1, 1), DAY),
    ("IW", Field::Number(|moment| calendar::iso_week(moment.days).1, 2), DAY),
    ("IYYY", Field::Number(|moment| calendar::iso_week(moment.days).0, 4), DAY),
    ("MI", Field::Number(|moment| moment.micros / MICROS_PER_MINUTE % 60, 2), MICROS_PER_MINUTE),
    ("MM", Field::Number(|moment| moment.date.month.into(), 2), DAY),
    ("MONTH", Field::Name(MONTH, 9), DAY),
    ("MON", Field::Name(MONTH, 3), DAY),
    ("MS", Field::Fraction(3), 1),
    ("Q", Field::Number(|moment| moment.date.month.div_ceil(3).into(), 1), DAY),
    ("SS", Field::Number(|moment| moment.micros / MICROS_PER_SECOND % 60, 2), MICROS_PER_SECOND),
    ("US", Field::Fraction(6), 1),
    ("WW", Field::Number(|moment| (moment.day_of_year() + 6) / 7, 2), DAY),
    ("W", Field::Number(|moment| moment.date.day.div_ceil(7).into(), 1), DAY),
    ("YYYY", Field::Number(|moment| moment.date.year.into(), 4), DAY),
    ("YY", Field::Number(|moment| (moment.date.year % 100).into(), 2), DAY),
];

/// Keywords that are not handled here, but start with one that is.
const LONGER_KEYWORDS: [&str; 2] = ["IDDD", "SSSS"];

#[derive(Clone, Copy)]
enum Letters {
    Upper,
    Lower,
    Capitalized,
}

enum Item {
    Byte(u8),
    Field { field: Field, letters: Letters, is_padded: bool },
}

struct Format {
    items: Vec<Item>,
    /// The microseconds for which the text stays the same.
    period: i64,
    known: ByPeriod,
}

/// How `format` spells the keyword, if it starts with it.
fn spelling(format: &[u8], keyword: &str, may_be_capitalized: bool) -> Option<Letters> {
    let written = format.get(..keyword.len()).filter(|written| written.eq_ignore_ascii_case(keyword.as_bytes()))?;
    match written.iter().rposition(u8::is_ascii_uppercase) {
        _ if written == keyword.as_bytes() => Some(Letters::Upper),
        None => Some(Letters::Lower),
        Some(0) if may_be_capitalized => Some(Letters::Capitalized),
        Some(_) => None,
    }
}

fn parse(mut format: &[u8]) -> Option<Format> {
    (1..=MOST_FORMAT_BYTES).contains(&format.len()).then_some(())?;
    let (mut items, mut period, mut is_quoted) = (Vec::new(), DAY, false);
    while let Some(&byte) = format.first().filter(|_| !format.contains(&0)) {
        if byte == b'"' {
            (is_quoted, format) = (!is_quoted, &format[1..]);
        } else if is_quoted || !byte.is_ascii_alphabetic() {
            let is_escape = byte == b'\\' && format.get(1).is_some_and(|&next| is_quoted || next == b'"');
            items.push(Item::Byte(format[usize::from(is_escape)]));
            format = &format[1 + usize::from(is_escape)..];
        } else {
            let is_padded = spelling(format, "FM", false).is_none();
            format = &format[if is_padded { 0 } else { 2 }..];
            LONGER_KEYWORDS.iter().all(|keyword| spelling(format, keyword, false).is_none()).then_some(())?;
            let (&(keyword, field, constant_for), letters) = KEYWORDS.iter().find_map(|keyword| {
                Some((keyword, spelling(format, keyword.0, matches!(keyword.1, Field::Name(_, 3..)))?))
            })?;
            items.push(Item::Field { field, letters, is_padded });
            (format, period) = (&format[keyword.len()..], period.min(constant_for));
        }
    }
    format.is_empty().then(|| Format { items, period, known: ByPeriod::default() })
}

fn write(items: &[Item], time: i64, out: &mut Vec<u8>) {
    let days = time.div_euclid(DAY);
    let moment = Moment { days, date: Civil::of(days), micros: time - days * DAY };
    for item in items {
        match *item {
            Item::Byte(byte) => out.push(byte),
            Item::Field { field: Field::Number(of, width), is_padded, .. } => {
                write_number(of(&moment), if is_padded { width } else { 0 }, out);
            }
            Item::Field { field: Field::Fraction(digits), .. } => {
                write_number(moment.micros % MICROS_PER_SECOND / 10i64.pow(6 - digits), digits as usize, out);
            }
            Item::Field { field: Field::Name(of, width), letters, is_padded } => {
                let start = out.len();
                out.extend(of(&moment).bytes().take(width).map(|letter| match letters {
                    Letters::Upper => letter.to_ascii_uppercase(),
                    Letters::Lower => letter.to_ascii_lowercase(),
                    Letters::Capitalized => letter,
                }));
                out.resize(if is_padded { start + width } else { out.len() }, b' ');
            }
        }
    }
}

fn to_char(site: &Site) -> Kernel {
    let (clock, mut prepared) = (site.clock(0), Prepared(None));
    Kernel::new(move |arguments| {
        let &mut Format { ref items, period, ref mut known } = prepared.get(&arguments[1], parse)?;
        let local = clock.to_local(each_int(&arguments[0])?)?;
        // Division by a constant is a multiplication.
        let periods = match period {
            DAY => map(&local, |time| time.div_euclid(DAY)),
            MICROS_PER_HOUR => map(&local, |time| time.div_euclid(MICROS_PER_HOUR)),
            _ => map(&local, |time| time.div_euclid(period)),
        };
        let usual = MICROS.start / period..MICROS.end / period;
        known.texts(&periods, usual, |number, out| write(items, number * period, out)).map(Output::Values)
    })
}
