//! The columns of a table to create: as the source describes them, or the narrowest types that hold all of its text.

use std::collections::HashSet;
use std::ops::ControlFlow;

use anyhow::{Result, ensure};

use super::names::identifier;
use super::sample::{Sample, SampleRecord};
use super::shape::{looks_like, widest};
use super::{inspect_shape, scan};
use crate::cli::Format;
use crate::db::{Column, NewColumn};
use crate::job::Reading;
use crate::layout::Cell;
use crate::source::{Input, Pass};
use crate::value::Kind;
use crate::value::dates::{DateFormat, ShortDate};
use crate::value::decimals::DecimalMark;

/// What a value is. A column takes the one type that all its values fit.
#[derive(Clone, Copy, PartialEq)]
enum Type {
    Boolean,
    Bigint,
    Numeric,
    Date,
    Timestamp,
    TimestampTz,
    Time,
    Uuid,
    Text,
}

enum Found {
    Described(Vec<NewColumn>),
    Named(Vec<String>),
}

pub fn infer_columns(inputs: &[Input], reading: &Reading) -> Result<Vec<NewColumn>> {
    let found = inputs[0].read(reading, Pass::Look, |mut stream| match stream.columns {
        Some(columns) => Ok(Found::Described(columns)),
        None => field_names(&Sample::take(&mut stream.text, inputs[0].format, reading)?, &inputs[0], reading)
            .map(Found::Named),
    })?;
    let listed = |names: Vec<String>| if reading.columns.is_empty() { names } else { reading.columns.clone() };
    match found {
        Found::Described(columns) => {
            let names = listed(columns.iter().map(|column| column.name.clone()).collect());
            let renamed = names.into_iter().zip(columns).map(|(name, column)| NewColumn { name, ..column });
            Ok(renamed.filter(|column| column.name != "-").collect())
        }
        Found::Named(names) => {
            let columns: Vec<_> = listed(names).into_iter().filter(|name| name != "-").map(Column::text).collect();
            infer_types(inputs, reading, columns)
        }
    }
}

/// The names in the header, or `column1` and so on if the first row of full width does not look like one.
fn field_names(sample: &Sample, input: &Input, reading: &Reading) -> Result<Vec<String>> {
    let splits = sample.splits(input.format, reading);
    let split = widest(&splits);
    let is_used = |field: &usize| split.records.iter().any(|record| !record.is_blank_from(*field));
    let width = (0..split.usual_width(0).unwrap_or(0)).take_while(is_used).count();
    ensure!(width > 0, "there are no rows from which to create the table");

    let names_in = |record: &SampleRecord| {
        let cells = record.cells.get(..width)?;
        let names: Vec<String> = cells.iter().map(|cell| identifier(cell)).collect();
        let is_value =
            |cell: &String| [Kind::Float64, Kind::Date].iter().any(|&kind| looks_like(kind, cell) == Some(true));
        let are_names = !names.contains(&String::new())
            && names.iter().collect::<HashSet<_>>().len() == width
            && (reading.header == Some(true) || !cells.iter().any(is_value));
        are_names.then_some(names)
    };
    let first_full = split.records.iter().find(|record| 2 * record.filled() > width);
    let may_have_header = reading.header.unwrap_or(input.format == Format::Csv);
    let names = first_full.filter(|_| may_have_header).and_then(names_in);
    ensure!(
        names.is_some() || reading.header != Some(true) || !reading.columns.is_empty(),
        "the header has an empty or repeated name; name the columns with --columns"
    );
    Ok(names.unwrap_or_else(|| (1..=width).map(|number| format!("column{number}")).collect()))
}

/// Reads all the inputs, so that no later row is rejected for a type chosen too soon.
fn infer_types(inputs: &[Input], reading: &Reading, columns: Vec<Column>) -> Result<Vec<NewColumn>> {
    let mut types: Vec<Option<Type>> = vec![None; columns.len()];
    let mut scratch = [Vec::new(), Vec::new()];
    for input in inputs {
        let layout = inspect_shape(input, reading, &columns)?.layout;
        scan(input, reading, &layout, |rows| {
            while let Some(row) = rows.next_row() {
                for target in layout.targets.iter().filter(|_| row.problem.is_none()) {
                    let so_far = &mut types[target.column];
                    let next = match rows.cell(target) {
                        Ok(Cell::Null) => continue,
                        Ok(Cell::Text(text)) if *so_far != Some(Type::Text) => Type::of(text, reading, &mut scratch),
                        _ => Type::Text,
                    };
                    *so_far = Some(so_far.map_or(next, |so_far| so_far.joined(next)));
                }
            }
            ControlFlow::Continue(())
        })?;
    }
    let column = |(column, found): (Column, Option<Type>)| NewColumn {
        name: column.name,
        sql_type: found.unwrap_or(Type::Text).sql().to_owned(),
    };
    Ok(columns.into_iter().zip(types).map(column).collect())
}

impl Type {
    fn of(text: &[u8], reading: &Reading, [scratch, rewritten]: &mut [Vec<u8>; 2]) -> Self {
        let text = text.trim_ascii();
        let iso = match (&reading.date_format, ShortDate::parse(text)) {
            // Which date it is gets settled when the table is loaded.
            (None, Some(date)) if date.has_full_year() => {
                rewritten.clear();
                rewritten.extend([b"2000-01-01", date.rest].concat());
                rewritten.as_slice()
            }
            (format, _) => DateFormat::rewrite(format.as_ref(), text, rewritten).unwrap_or(text),
        };
        let kinds = [
            (Kind::Date, Self::Date),
            (Kind::TimestampTz { session_is_utc: false }, Self::TimestampTz),
            (Kind::Timestamp, Self::Timestamp),
            (Kind::Time, Self::Time),
            (Kind::Uuid, Self::Uuid),
        ];
        let is_boolean = ["true", "false", "t", "f"].iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
        let found = kinds.into_iter().find(|(kind, _)| kind.reads(iso, scratch)).map(|(_, found)| found);
        found.or_else(|| Self::of_number(text, reading, scratch)).unwrap_or(if is_boolean {
            Self::Boolean
        } else {
            Self::Text
        })
    }

    fn of_number(text: &[u8], reading: &Reading, scratch: &mut Vec<u8>) -> Option<Self> {
        // Postal codes and telephone numbers would lose their first character.
        if matches!(text, [b'0', b'0'..=b'9', ..] | [b'+', ..]) {
            return None;
        }
        if Kind::Int64.reads(text, scratch) {
            return Some(Self::Bigint);
        }
        let marks = [DecimalMark::Point, DecimalMark::Comma];
        let mut marks = marks.into_iter().filter(|&mark| reading.decimal.is_none_or(|given| given == mark));
        marks.any(|mark| mark.read(text, scratch).is_some()).then_some(Self::Numeric)
    }

    fn joined(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::Bigint, Self::Numeric) | (Self::Numeric, Self::Bigint) => Self::Numeric,
            (Self::Date, moment @ (Self::Timestamp | Self::TimestampTz))
            | (moment @ (Self::Timestamp | Self::TimestampTz), Self::Date) => moment,
            _ => Self::Text,
        }
    }

    fn sql(self) -> &'static str {
        match self {
            Self::Boolean => "boolean",
            Self::Bigint => "bigint",
            Self::Numeric => "numeric",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::TimestampTz => "timestamptz",
            Self::Time => "time",
            Self::Uuid => "uuid",
            Self::Text => "text",
        }
    }
}
