//! Recognises a text file's separator, title and header, with the table's columns as a guide.

use std::cmp::Reverse;

use anyhow::{Result, bail, ensure};

use super::sample::{Sample, SampleRecord, Split};
use crate::cli::Format;
use crate::db::Column;
use crate::job::Reading;
use crate::layout::{Content, Preamble};
use crate::names::{self, Names, Slot, identifier};
use crate::parse::Dialect;
use crate::value::Kind;
use crate::value::dates::ShortDate;
use crate::value::decimals::DecimalMark;

/// How far down a header is looked for.
const MAX_TITLE_RECORDS: usize = 30;
/// Further down than this, a single name below rows of data is just a value.
const SHORT_TITLE_RECORDS: usize = 5;

pub struct Shape {
    pub dialect: Dialect,
    pub preamble: Preamble,
    pub content: Content,
    pub slots: Vec<Slot>,
    pub is_padded: bool,
    pub choices: Vec<String>,
}

/// A record that holds names of columns.
struct Header<'a> {
    split: &'a Split,
    index: usize,
    slots: Vec<Option<Slot>>,
    matches: usize,
}

struct Guide<'a> {
    columns: &'a [Column],
    reading: &'a Reading,
    format: Format,
    /// What the fields are for when no header says so.
    positional: Vec<Slot>,
}

/// `from_folders` are the columns that the input's folders can fill.
pub fn recognise(
    sample: &Sample,
    format: Format,
    reading: &Reading,
    columns: &[Column],
    from_folders: &[usize],
) -> Result<Shape> {
    let splits = sample.splits(format, reading);
    let positional = if reading.columns.is_empty() {
        let mut all: Vec<_> = (0..columns.len()).filter(|&index| !columns[index].is_generated).collect();
        if !splits.iter().any(|split| split.usual_width(0) == Some(all.len())) {
            all.retain(|index| !from_folders.contains(index));
        }
        all.into_iter().map(Slot::Column).collect()
    } else {
        names::listed(&reading.columns, columns)?
    };
    let guide = Guide { columns, reading, format, positional };
    let header = if reading.header == Some(false) { None } else { guide.header(&splits)? };
    let split = header.as_ref().map_or_else(|| guide.best_split(&splits), |header| Ok(header.split))?;
    let first_row = match &header {
        Some(header) => header.index + 1,
        None => usize::from(reading.header == Some(true)).min(split.records.len()),
    };
    let preamble = sample.preamble(&split.records[..first_row]);

    let mut choices = Vec::new();
    if format == Format::Csv {
        choices.push(format!("separator {}", describe(split.dialect.delimiter)));
    }
    let by_name = header.as_ref().filter(|_| reading.columns.is_empty());
    choices.push(match (first_row, by_name) {
        (0, _) => "no header".to_owned(),
        (_, Some(_)) => format!("header on line {}", preamble.lines),
        (_, None) => format!("header on line {} skipped, columns by position", preamble.lines),
    });
    let mut slots = by_name.map_or_else(|| Ok(guide.positional.clone()), |header| header.named_slots(columns))?;
    if format != Format::Fixed && fit_spare_fields(&mut slots, split, first_row) {
        choices.push("a separator ends each row".to_owned());
    }
    let is_padded = first_row > 1;
    if split.records[first_row..].iter().any(|record| record.cells.len() > 1 && record.filled() == 0) {
        choices.push(format!("a row of bare separators is {}", if is_padded { "padding" } else { "a row of NULLs" }));
    }
    Ok(Shape { dialect: split.dialect.clone(), preamble, content: Content::Text, slots, is_padded, choices })
}

fn describe(delimiter: u8) -> String {
    if delimiter == b'\t' { "tab".to_owned() } else { format!("{:?}", char::from(delimiter)) }
}

/// Makes the slots end in as many spare fields as most rows do. Returns whether there are any.
fn fit_spare_fields(slots: &mut Vec<Slot>, split: &Split, first_row: usize) -> bool {
    let named = slots.iter().rposition(|&slot| slot != Slot::Spare).map_or(0, |last| last + 1);
    slots.truncate(named);
    let width = split.usual_width(first_row).unwrap_or(0);
    let usual = || split.records[first_row..].iter().filter(|record| record.cells.len() == width);
    if width > named && 2 * usual().filter(|record| record.is_blank_from(named)).count() > usual().count() {
        slots.resize(width, Slot::Spare);
    }
    slots.len() > named
}

impl Header<'_> {
    fn named_slots(&self, columns: &[Column]) -> Result<Vec<Slot>> {
        let rows = &self.split.records[self.index + 1..];
        let mut names = self.split.records[self.index].cells.clone();
        let mut slots = self.slots.clone();
        for (field, (name, slot)) in names.iter_mut().zip(&mut slots).enumerate() {
            let has_value = |row: &&SampleRecord| row.cells.get(field).is_some_and(|cell| !cell.trim().is_empty());
            if *slot == Some(Slot::Spare) && 2 * rows.iter().filter(has_value).count() > rows.len() {
                (*name, *slot) = (format!("field {}, which has no name", field + 1), None);
            }
        }
        names::require_known(&names, &slots, columns)
    }
}

/// Whether text looks like a value of the kind; `None` if any text would.
pub fn looks_like(kind: Kind, text: &str) -> Option<bool> {
    let (text, scratch) = (text.trim().as_bytes(), &mut Vec::new());
    if text.is_empty() || kind.is_text() || !kind.is_checked_here() {
        return None;
    }
    let is_number = |scratch: &mut Vec<u8>| {
        [DecimalMark::Point, DecimalMark::Comma]
            .iter()
            .any(|mark| mark.read(text, scratch).is_some() && (kind.is_fractional() || !scratch.contains(&b'.')))
    };
    Some(match kind {
        _ if kind.is_integer() || kind.is_fractional() => is_number(scratch),
        _ if kind.has_date() => {
            Kind::Timestamp.reads(text, scratch)
                || ShortDate::parse(text).is_some_and(|date| matches!(date.rest, [] | [b' ' | b'T', ..]))
        }
        _ => kind.reads(text, scratch),
    })
}

impl Guide<'_> {
    /// For each cell that fills a column of a telling type, whether it looks right.
    fn verdicts(&self, record: &SampleRecord, slots: impl Iterator<Item = Option<Slot>>) -> Vec<bool> {
        let verdict = |(cell, slot): (&String, Option<Slot>)| looks_like(self.columns[slot?.column()?].kind, cell);
        record.cells.iter().zip(slots).filter_map(verdict).collect()
    }

    fn positional_verdicts(&self, record: &SampleRecord) -> Option<Vec<bool>> {
        let width = self.positional.len();
        (record.cells.len() >= width && record.is_blank_from(width) && record.filled() > 0)
            .then(|| self.verdicts(record, self.positional.iter().copied().map(Some)))
    }

    fn looks_like_row(&self, record: &SampleRecord) -> bool {
        self.positional_verdicts(record).is_some_and(|verdicts| match verdicts.as_slice() {
            [] => record.filled() == self.positional.len(),
            verdicts => !verdicts.contains(&false),
        })
    }

    /// The record that names the most columns, if it is a header.
    fn header<'a>(&self, splits: &'a [Split]) -> Result<Option<Header<'a>>> {
        let names = Names::new(self.columns);
        let depth = if self.format == Format::Text { 1 } else { MAX_TITLE_RECORDS };
        let candidates = splits.iter().flat_map(|split| {
            split.records.iter().take(depth).enumerate().map(|(index, record)| {
                let is_name = |cell: &String| names.find(cell).is_some_and(|slot| slot != Slot::Spare);
                let has_name = record.cells.iter().any(is_name)
                    || index == 0 && record.cells.iter().any(|cell| names.has(&identifier(cell)));
                let slots = if has_name { names.find_all(&record.cells, identifier) } else { Vec::new() };
                let matches = record
                    .cells
                    .iter()
                    .zip(&slots)
                    .filter(|(cell, slot)| slot.is_some() && !cell.trim().is_empty())
                    .count();
                Header { split, index, slots, matches }
            })
        });
        let best = candidates
            .filter(|header| self.could_be_header(header))
            .min_by_key(|header| (Reverse(header.matches), header.index));
        let Some(header) = best else { return Ok(None) };

        let record = &header.split.records[header.index];
        let above = || header.split.records[..header.index].iter().filter(|record| record.filled() > 0);
        let rows_above = above().filter(|record| self.looks_like_row(record)).count();
        if rows_above == 0 {
            return Ok(Some(header));
        }
        let is_bad_row_among_rows = rows_above == above().count() && !self.looks_like_row(record);
        let is_just_a_value = header.matches == 1 && header.index > SHORT_TITLE_RECORDS;
        ensure!(
            is_bad_row_among_rows || is_just_a_value,
            "line {} looks like a header, but lines above it look like rows; add --skip {} or --header=false",
            self.reading.skip + header.index as u64 + 1,
            self.reading.skip + header.index as u64
        );
        Ok(None)
    }

    fn could_be_header(&self, header: &Header) -> bool {
        let record = &header.split.records[header.index];
        let is_asked_for = self.reading.header == Some(true) && header.index == 0;
        // A name in a column of numbers or dates cannot be a value.
        let names_typed_column = || self.verdicts(record, header.slots.iter().copied()).contains(&false);
        let names_all_fields =
            || header.slots.len() > 1 && header.slots.iter().all(|slot| slot.and_then(Slot::column).is_some());
        let is_complete = header.matches == record.filled();
        match header.matches {
            0 => false,
            _ if is_asked_for => true,
            _ if self.format == Format::Text => is_complete && names_typed_column(),
            1 if is_complete => {
                record.cells.len() == 1 && header.split.usual_width(header.index) == Some(1)
                    || (names_typed_column() || names_all_fields()) && header.index == 0
            }
            _ if is_complete => true,
            1 => header.index == 0 && names_typed_column() && !self.has_a_good_value(record),
            matches => (2 * matches >= record.filled() || header.index == 0) && !self.has_a_good_value(record),
        }
    }

    fn has_a_good_value(&self, record: &SampleRecord) -> bool {
        self.verdicts(record, self.positional.iter().copied().map(Some)).contains(&true)
    }

    /// The split under which the most rows fit the columns.
    fn best_split<'a>(&self, splits: &'a [Split]) -> Result<&'a Split> {
        // One column fits under any separator that the file lacks, and that would hide rows with too many fields.
        if self.positional.len() == 1 {
            return Ok(&splits[0]);
        }
        let score = |split: &Split| {
            let rows: Vec<_> = split.records.iter().filter_map(|record| self.positional_verdicts(record)).collect();
            (rows.iter().flatten().filter(|&&verdict| verdict).count(), rows.len())
        };
        let scores: Vec<_> = splits.iter().map(score).collect();
        let best = scores.iter().max().copied().unwrap_or_default();
        let winners: Vec<_> =
            splits.iter().zip(&scores).filter(|(_, score)| **score == best).map(|(split, _)| split).collect();
        // Values hold commas far more often than tabs.
        let tab = winners.iter().find(|split| split.dialect.delimiter == b'\t');
        match (winners.as_slice(), tab) {
            _ if best == (0, 0) => Ok(widest(splits)),
            ([only], _) | (_, Some(only)) => Ok(only),
            (tied, None) => {
                let tied: Vec<_> = tied.iter().map(|split| describe(split.dialect.delimiter)).collect();
                bail!("the separator could be {}; choose with --delimiter", tied.join(" or "))
            }
        }
    }
}

/// The split that gives the most rows the same number of fields, and more than one: all there is to go by without
/// columns that fit.
pub fn widest(splits: &[Split]) -> &Split {
    let score = |split: &&Split| {
        let width = split.usual_width(0).filter(|&width| width > 1);
        Reverse((split.records.iter().filter(|record| Some(record.cells.len()) == width).count(), width))
    };
    splits.iter().min_by_key(score).expect("there is at least one separator to try")
}
