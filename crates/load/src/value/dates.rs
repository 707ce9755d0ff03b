//! Dates written as three numbers in an order that the text does not give away, such as `01/02/2024`.

use std::fmt;
use std::io::Write;
use std::str::FromStr;

use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{Datelike, NaiveDate};

use super::{digits, split_digits};

/// Named for the part that comes first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DateOrder {
    Day,
    Month,
    Year,
}

const ORDERS: [DateOrder; 3] = [DateOrder::Day, DateOrder::Month, DateOrder::Year];

#[derive(Clone, Debug, PartialEq)]
pub enum DateFormat {
    Order(DateOrder),
    Pattern(Vec<Item<'static>>),
}

/// Three numbers, of which the first is too short to be a full year, and whatever follows them.
pub struct ShortDate<'a> {
    parts: [&'a [u8]; 3],
    pub rest: &'a [u8],
}

impl<'a> ShortDate<'a> {
    #[inline]
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let (first, rest) = split_digits(text.trim_ascii_start());
        if !matches!(first.len(), 1 | 2) {
            return None;
        }
        let after_separator = |text: &'a [u8]| match text {
            [b'/' | b'-' | b'.' | b' ', rest @ ..] => Some(split_digits(rest.trim_ascii_start())),
            _ => None,
        };
        let (second, rest) = after_separator(rest)?;
        let (third, rest) = after_separator(rest)?;
        (matches!(second.len(), 1 | 2) && matches!(third.len(), 1..=4))
            .then_some(Self { parts: [first, second, third], rest })
    }

    pub fn has_full_year(&self) -> bool {
        self.parts[2].len() == 4
    }

    fn read(&self, order: DateOrder) -> Option<NaiveDate> {
        let [first, second, third] = self.parts;
        let (year, month, day) = match order {
            DateOrder::Day => (third, second, first),
            DateOrder::Month => (third, first, second),
            DateOrder::Year => (first, second, third),
        };
        // Two-digit years fall in 1970 to 2069, as they do for the server.
        let year = match (year.len(), digits(year)?) {
            (2, year @ ..70) => year + 2000,
            (2, year) => year + 1900,
            (4, year) => year,
            _ => return None,
        };
        let day = digits(day).filter(|_| day.len() <= 2)?;
        NaiveDate::from_ymd_opt(year as i32, digits(month)? as u32, day as u32)
    }
}

/// What a column's values show about their order.
#[derive(Clone, Copy, Default)]
pub struct DateEvidence {
    ruled_out: [bool; 3],
    /// `disagree[i]`: some value reads differently in the two orders other than `ORDERS[i]`.
    disagree: [bool; 3],
}

impl DateEvidence {
    /// Takes a value into account, and returns whether it has more than one reading.
    pub fn add(&mut self, date: &ShortDate) -> bool {
        let readings = ORDERS.map(|order| date.read(order));
        // A value that is no date in any order is a bad row, and shows nothing.
        if readings == [None; 3] {
            return false;
        }
        let mut ambiguous = false;
        for index in 0..3 {
            let (one, other) = (readings[(index + 1) % 3], readings[(index + 2) % 3]);
            self.ruled_out[index] |= readings[index].is_none();
            self.disagree[index] |= one != other;
            ambiguous |= one.is_some() && other.is_some() && one != other;
        }
        ambiguous
    }

    pub fn merge(self, other: Self) -> Self {
        let either = |one: [bool; 3], other: [bool; 3]| std::array::from_fn(|index| one[index] || other[index]);
        Self { ruled_out: either(self.ruled_out, other.ruled_out), disagree: either(self.disagree, other.disagree) }
    }

    /// An order that fits every value, if all the orders that do so give the same dates.
    pub fn order(&self) -> Option<DateOrder> {
        let is_open = |index: usize| !self.ruled_out[index % 3];
        let contested = (0..3).any(|index| self.disagree[index] && is_open(index + 1) && is_open(index + 2));
        (0..3).find(|&index| is_open(index) && !contested).map(|index| ORDERS[index])
    }
}

impl DateFormat {
    /// The value in ISO 8601 order, or `None` if it does not fit. Spellings that need no format pass unchanged.
    #[inline]
    pub fn rewrite<'a>(format: Option<&Self>, text: &'a [u8], out: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        if let (None, [b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', ..]) = (format, text) {
            return Some(text);
        }
        if let Some(Self::Pattern(items)) = format
            && write_by_pattern(items, text, out).is_some()
        {
            return Some(out);
        }
        let Some(date) = ShortDate::parse(text) else { return Some(text) };
        let Some(&Self::Order(order)) = format else { return None };
        write_date(date.read(order)?, out);
        out.extend_from_slice(date.rest);
        Some(out)
    }
}

fn write_date(date: NaiveDate, out: &mut Vec<u8>) {
    let digit = |number: u32, unit: u32| b'0' + (number / unit % 10) as u8;
    let (year, month, day) = (date.year() as u32, date.month(), date.day());
    out.clear();
    out.extend([digit(year, 1000), digit(year, 100), digit(year, 10), digit(year, 1), b'-']);
    out.extend([digit(month, 10), digit(month, 1), b'-', digit(day, 10), digit(day, 1)]);
}

fn write_by_pattern(items: &[Item], text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut parsed = Parsed::new();
    let text = str::from_utf8(text).ok()?.trim();
    let rest = chrono::format::parse_and_remainder(&mut parsed, text, items.iter()).ok()?;
    let offset = parsed.offset().or(parsed.timestamp().map(|_| 0));
    let has_time = parsed.hour_mod_12().is_some() || parsed.timestamp().is_some();
    let moment = if has_time { Some(parsed.to_naive_datetime_with_offset(offset.unwrap_or(0)).ok()?) } else { None };
    let date = moment.map(|moment| moment.date()).or(parsed.to_naive_date().ok())?;
    // A short year under a pattern that asks for a full one would land in antiquity.
    if !(1000..=9999).contains(&date.year()) || rest.starts_with(|next: char| next.is_ascii_digit()) {
        return None;
    }
    write_date(date, out);
    if let Some(moment) = moment {
        write!(out, " {}", moment.time()).ok()?;
    }
    if let Some(offset) = offset {
        write!(out, "{}", chrono::FixedOffset::east_opt(offset)?).ok()?;
    }
    out.extend_from_slice(rest.as_bytes());
    Some(())
}

/// The words of SQL's date templates, longest first, with the `strftime` codes that do the same.
const TEMPLATE_WORDS: [(&str, &str); 13] = [
    ("YYYY", "%Y"),
    ("YY", "%y"),
    ("MONTH", "%B"),
    ("MON", "%b"),
    ("HH:MM", "%H:%M"),
    ("MM", "%m"),
    ("DD", "%d"),
    ("HH24", "%H"),
    ("HH12", "%I"),
    ("HH", "%H"),
    ("MI", "%M"),
    ("SS", "%S%.f"),
    ("AM", "%p"),
];

fn template_to_strftime(template: &str) -> String {
    let upper = template.to_ascii_uppercase();
    let (mut rest, mut pattern) = (upper.as_str(), String::new());
    while let Some(next) = rest.chars().next() {
        let literal = &rest[..next.len_utf8()];
        let (word, code) =
            TEMPLATE_WORDS.into_iter().find(|(word, _)| rest.starts_with(word)).unwrap_or((literal, literal));
        pattern.push_str(code);
        rest = &rest[word.len()..];
    }
    pattern
}

impl FromStr for DateFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pattern = match text.to_ascii_lowercase().as_str() {
            "dmy" => return Ok(Self::Order(DateOrder::Day)),
            "mdy" => return Ok(Self::Order(DateOrder::Month)),
            "ymd" => return Ok(Self::Order(DateOrder::Year)),
            _ if text.contains('%') => text.to_owned(),
            _ => template_to_strftime(text),
        };
        let items = StrftimeItems::new(&pattern).parse_to_owned().ok();
        items
            .filter(|items| items.iter().any(|item| matches!(item, Item::Numeric(..))))
            .map(Self::Pattern)
            .ok_or_else(|| "expected dmy, mdy, ymd, or a pattern such as DD/MM/YYYY or %d/%m/%Y".to_owned())
    }
}

impl fmt::Display for DateOrder {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Day => "day first",
            Self::Month => "month first",
            Self::Year => "year first",
        })
    }
}
