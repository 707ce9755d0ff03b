//! Tells a header from a row when there is no table yet whose columns could be a guide.

use anyhow::{Result, bail};

use super::sample::{Sample, SampleRecord};
use super::shape::{looks_like, widest};
use crate::cli::Format;
use crate::job::Reading;
use crate::names::identifier;
use crate::value::Kind;

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Blank,
    Word,
    Year,
    Number,
    Date,
    /// A time or a UUID.
    Other,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Row,
    /// It has different words, over columns of words.
    Likely,
    Certain,
    Unclear,
}

/// The first record of a file that could be its header.
pub struct FirstRecord {
    pub cells: Vec<String>,
    pub verdict: Verdict,
    line: u64,
}

impl Class {
    fn of(cell: &str, reading: &Reading) -> Self {
        let is = |kind| looks_like(kind, cell) == Some(true);
        match cell.trim() {
            text if text.is_empty() || reading.nulls.iter().any(|null| null == text) => Self::Blank,
            text if text.parse().is_ok_and(|year: u16| (1800..=2100).contains(&year)) => Self::Year,
            _ if is(Kind::Float64) => Self::Number,
            _ if is(Kind::Date) => Self::Date,
            _ if is(Kind::Time) || is(Kind::Uuid) => Self::Other,
            _ => Self::Word,
        }
    }
}

/// Whether the cells are whole numbers that count up from where labels would.
fn counts_up<'a>(cells: impl Iterator<Item = &'a String>) -> bool {
    let Ok(numbers) = cells.map(|cell| cell.trim().parse()).collect::<Result<Vec<u32>, _>>() else { return false };
    matches!(numbers[..], [0 | 1800..=2100, _, ..] | [1, _, _, ..])
        && numbers.windows(2).all(|pair| pair[0].checked_add(1) == Some(pair[1]))
}

impl FirstRecord {
    /// Gives `None` if the file has no rows.
    pub fn of(sample: &Sample, format: Format, reading: &Reading) -> Option<Self> {
        let splits = sample.splits(format, reading);
        let split = widest(&splits);
        let is_used = |field: &usize| split.records.iter().any(|record| !record.is_blank_from(*field));
        let width = (0..split.usual_width(0)?).take_while(is_used).count();
        // What comes before it is a title. pandas and R leave the first name empty.
        let is_full = |record: &SampleRecord| {
            let has_index = record.filled() > 0 && record.cells[0].is_empty();
            2 * (record.filled() + usize::from(has_index)) > width
        };
        let is_asked_for =
            |record: &SampleRecord| reading.header == Some(true) && record.cells.len() >= width && record.filled() > 1;
        let index = split.records.iter().position(|record| is_full(record) || is_asked_for(record)).unwrap_or(0);
        let (record, below) = split.records[index..].split_first()?;
        let mut cells = record.cells.clone();
        cells.resize((width..).find(|&field| record.is_blank_from(field))?, String::new());
        let verdict = match reading.header {
            Some(true) => Verdict::Certain,
            None if format == Format::Csv => judge(&cells, below, reading),
            _ => Verdict::Row,
        };
        if verdict == Verdict::Row {
            cells = vec![String::new(); width];
        }
        Some(Self { cells, verdict, line: sample.preamble(&split.records[..index]).lines + 1 })
    }

    pub fn ask_about_it<T>(&self) -> Result<T> {
        bail!("line {} could be a header or a row; add --header or --header=false", self.line)
    }
}

fn judge(cells: &[String], below: &[SampleRecord], reading: &Reading) -> Verdict {
    let column = |field: usize| below.iter().filter_map(move |record| record.cells.get(field));
    let classes: Vec<Class> = cells.iter().map(|cell| Class::of(cell, reading)).collect();
    let stands_out = |field: &usize| {
        let mut others =
            column(*field).map(|cell| Class::of(cell, reading)).filter(|&class| class != Class::Blank).peekable();
        let own = classes[*field];
        let is_like =
            |other: Class| other == own || other == Class::Word || (own, other) == (Class::Number, Class::Year);
        own != Class::Blank && others.peek().is_some() && !others.any(is_like)
    };
    let fields = |test: fn(Class) -> bool| (0..cells.len()).filter(|&field| test(classes[field])).collect::<Vec<_>>();
    let (words, values) =
        (fields(|class| class == Class::Word), fields(|class| !matches!(class, Class::Word | Class::Blank)));
    let has_label = words.iter().any(stands_out);
    let has_index = cells[0].is_empty() && (counts_up(column(0)) || column(0).eq(["0"]) || column(0).eq(["1", "2"]));
    if values.is_empty() {
        let names: Vec<String> = cells.iter().map(|cell| identifier(cell)).collect();
        let are_distinct =
            names.iter().enumerate().all(|(field, name)| !name.is_empty() && !names[..field].contains(name));
        return match () {
            _ if has_label || has_index => Verdict::Certain,
            _ if are_distinct => Verdict::Likely,
            _ => Verdict::Unclear,
        };
    }
    let counts = |cells: &[String]| counts_up(values.iter().filter_map(|&field| cells.get(field)));
    let is_series = counts(cells) && !below.first().is_some_and(|record| counts(&record.cells));
    let are_labels = is_series || values.iter().all(stands_out) || has_index && cells[1..] == ["0"];
    match () {
        _ if are_labels && (has_label || has_index) => Verdict::Certain,
        _ if are_labels || has_label || has_index || values.iter().any(stands_out) => Verdict::Unclear,
        _ => Verdict::Row,
    }
}
