//! Settles the order of each date column and the decimal mark of each number column, reading as far as that takes.

use std::ops::ControlFlow;

use anyhow::{Result, anyhow};

use super::scan;
use crate::cli::Format;
use crate::job::Reading;
use crate::layout::{Cell, Layout, Notation, Target};
use crate::source::Input;
use crate::value::dates::{DateEvidence, DateFormat, DateOrder, ShortDate};
use crate::value::decimals::{DecimalClue, DecimalMark};

/// A value to show in a message, with its line.
#[derive(Clone)]
struct Example(u64, String);

impl Example {
    fn keep_first(slot: &mut Option<Self>, line: u64, text: &[u8]) {
        slot.get_or_insert_with(|| Self(line, String::from_utf8_lossy(text).into_owned()));
    }

    fn refusal(&self, input: &Input, target: &Target, problem: &str) -> anyhow::Error {
        anyhow!("{}:{}: \"{}\" in column \"{}\" {problem}", input.name, self.0, self.1, target.name)
    }
}

#[derive(Clone, Default)]
struct Dates {
    has_values: bool,
    evidence: DateEvidence,
    first: Option<Example>,
    first_ambiguous: Option<Example>,
}

#[derive(Clone, Default)]
struct Numbers {
    /// Values that are numbers only with a decimal point, and only with a decimal comma.
    certain: [u64; 2],
    is_grouped: bool,
    /// Values like `1.234`, and like `1,234`.
    ambiguous: [Option<Example>; 2],
}

/// Sets each target's notation, and returns the choices that were made.
pub fn settle(input: &Input, reading: &Reading, layout: &mut Layout) -> Result<Vec<String>> {
    // COPY text is the server's own notation, and binary formats have numbers as numbers.
    let finds_dates = input.format != Format::Text;
    let finds_numbers = reading.decimal.is_none() && matches!(input.format, Format::Csv | Format::Fixed);
    // Programs write the numbers in folders' names, always with a point.
    let width = layout.width;
    let is_number = |target: &Target| (target.kind.is_fractional() || target.kind.is_integer()) && target.field < width;
    let written = |test: &dyn Fn(&Target) -> bool| -> Vec<usize> {
        (0..layout.targets.len())
            .filter(|&index| layout.targets[index].is_written && test(&layout.targets[index]))
            .collect()
    };
    let date_targets = written(&|target| finds_dates && target.kind.has_date() && target.date_format.is_none());
    let number_targets = written(&|target| finds_numbers && is_number(target));
    let (dates, numbers) = gather(input, reading, layout, &date_targets, &number_targets)?;

    let mut choices = Vec::new();
    for target in layout.targets.iter_mut().filter(|target| target.is_written) {
        if target.kind.has_date() && (finds_dates || target.date_format.is_some()) {
            target.notation = Notation::Dates(target.date_format.clone());
        } else if let Some(mark) = reading.decimal.filter(|_| is_number(target)) {
            target.notation = Notation::Numbers(mark);
        }
    }
    let file_dates = dates.iter().fold(DateEvidence::default(), |all, column| all.merge(column.evidence));
    for (&index, column) in date_targets.iter().zip(&dates) {
        let target = &mut layout.targets[index];
        if let Some(order) = column.order(file_dates, input, target)? {
            choices.push(format!("{} has the {order}", target.name));
            target.notation = Notation::Dates(Some(DateFormat::Order(order)));
        }
    }
    let file_numbers = Numbers::pooled(&numbers);
    let comma_is_likely = layout.dialect.delimiter == b';';
    for (&index, column) in number_targets.iter().zip(&numbers) {
        let target = &mut layout.targets[index];
        let Some(mark) = column.mark(&file_numbers, comma_is_likely, input, target)? else { continue };
        target.decimal_mark = (file_numbers.certain != [0, 0]).then_some(mark);
        // A lone `1,213` among plain numbers is a bad value more likely than a thousand.
        if mark == DecimalMark::Comma || file_numbers.is_grouped {
            target.notation = Notation::Numbers(mark);
            if target.kind.is_fractional() || column.is_grouped || column.ambiguous.iter().any(Option::is_some) {
                let thousands = if file_numbers.is_grouped { " and separated thousands" } else { "" };
                choices.push(format!("{} has a {mark}{thousands}", target.name));
            }
        }
    }
    Ok(choices)
}

fn gather(
    input: &Input,
    reading: &Reading,
    layout: &Layout,
    date_targets: &[usize],
    number_targets: &[usize],
) -> Result<(Vec<Dates>, Vec<Numbers>)> {
    let mut dates = vec![Dates::default(); date_targets.len()];
    let mut numbers = vec![Numbers::default(); number_targets.len()];
    if dates.is_empty() && numbers.is_empty() {
        return Ok((dates, numbers));
    }
    let has_fractions = number_targets.iter().any(|&index| layout.targets[index].kind.is_fractional());
    let (mut scratch, mut numbers_are_open) = (Vec::new(), true);
    scan(input, reading, layout, |rows| {
        while let Some(row) = rows.next_row() {
            if row.problem.is_some() {
                continue;
            }
            for (&index, column) in date_targets.iter().zip(&mut dates) {
                if let Ok(Cell::Text(text)) = rows.cell(&layout.targets[index]) {
                    column.add(row.line, text);
                }
            }
            for (&index, column) in number_targets.iter().zip(&mut numbers).filter(|_| numbers_are_open) {
                let target = &layout.targets[index];
                if let Ok(Cell::Text(text)) = rows.quick_cell(target) {
                    column.add(row.line, text, target.kind.is_fractional(), &mut scratch);
                }
            }
        }
        // Once a column has short dates, all of it is read: a file that changes order half way must be refused.
        let dates_are_open = dates.iter().any(|column| !column.has_values || column.first.is_some());
        let file = Numbers::pooled(&numbers);
        let may_have_commas = layout.dialect.delimiter != b',' || file.ambiguous.iter().any(Option::is_some);
        numbers_are_open = has_fractions && file.certain == [0, 0] && may_have_commas;
        if dates_are_open || numbers_are_open { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    Ok((dates, numbers))
}

impl Dates {
    fn add(&mut self, line: u64, text: &[u8]) {
        self.has_values = true;
        if let Some(date) = ShortDate::parse(text) {
            Example::keep_first(&mut self.first, line, text);
            if self.evidence.add(&date) {
                Example::keep_first(&mut self.first_ambiguous, line, text);
            }
        }
    }

    /// A column that does not settle its own order follows the file's other columns.
    fn order(&self, file: DateEvidence, input: &Input, target: &Target) -> Result<Option<DateOrder>> {
        let Some(example) = self.first_ambiguous.as_ref().or(self.first.as_ref()) else { return Ok(None) };
        let order = self.evidence.order().or(file.order());
        let problem = "could have the day or the month first, and the other values do not settle it; \
                       add --date-format dmy, mdy or ymd";
        order.map(Some).ok_or_else(|| example.refusal(input, target, problem))
    }
}

impl Numbers {
    fn add(&mut self, line: u64, text: &[u8], is_fractional: bool, scratch: &mut Vec<u8>) {
        match DecimalClue::of(text, scratch) {
            // A fraction in a column of integers is a bad row.
            DecimalClue::Certain { mark, grouped } if is_fractional || grouped => {
                self.certain[mark as usize] += 1;
                self.is_grouped |= grouped;
            }
            DecimalClue::Ambiguous(mark) => Example::keep_first(&mut self.ambiguous[mark as usize], line, text),
            DecimalClue::Grouped => self.is_grouped = true,
            DecimalClue::Certain { .. } | DecimalClue::None => {}
        }
    }

    fn pooled(columns: &[Self]) -> Self {
        Self {
            certain: [0, 1].map(|mark| columns.iter().map(|column| column.certain[mark]).sum()),
            is_grouped: columns.iter().any(|column| column.is_grouped),
            ambiguous: [0, 1].map(|mark| columns.iter().find_map(|column| column.ambiguous[mark].clone())),
        }
    }

    /// A column that shows no mark of its own follows the file's other columns.
    fn mark(&self, file: &Self, comma_is_likely: bool, input: &Input, target: &Target) -> Result<Option<DecimalMark>> {
        let [with_point, with_comma] = &self.ambiguous;
        let [points, commas] = if self.certain == [0, 0] { file.certain } else { self.certain };
        let (mark, doubt) = match (points, commas) {
            (0, 0) => (DecimalMark::Point, with_comma.as_ref().or(with_point.as_ref().filter(|_| comma_is_likely))),
            (0, _) => (DecimalMark::Comma, None),
            _ if points >= commas => {
                (DecimalMark::Point, with_comma.as_ref().filter(|_| commas > 0 && file.is_grouped))
            }
            _ => (DecimalMark::Comma, with_point.as_ref().or(with_comma.as_ref())),
        };
        match doubt {
            None => Ok(Some(mark)),
            // Read as it stands, such a value is refused by a column of integers.
            Some(_) if target.kind.is_integer() => Ok(None),
            Some(example) => Err(example.refusal(
                input,
                target,
                "could have a decimal mark or a thousands separator, and the other values do not settle it; \
                 add --decimal point or --decimal comma",
            )),
        }
    }
}
