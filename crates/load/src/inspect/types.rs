//! The columns of a table to create: those of all the inputs, with types that hold all their values.

use std::collections::HashMap;
use std::ops::ControlFlow;

use anyhow::{Context, Result, bail, ensure};

use super::guess::{Guess, Spelling};
use super::header::{FirstRecord, Verdict};
use super::objects::{MAX_KEYS, require_lines, scan_objects};
use super::sample::Sample;
use super::{inspect_shape, scan};
use crate::cli::Format;
use crate::db::{Column, NewColumn};
use crate::job::Reading;
use crate::layout::Cell;
use crate::names::{self, Names, identifier};
use crate::source::{Input, Pass, RowSink};
use crate::typed::{DataType, Value};

/// A column of the new table.
struct Draft {
    name: String,
    /// What the sources that have types say.
    described: DataType,
    guess: Guess,
}

struct Drafts<'a> {
    reading: &'a Reading,
    columns: Vec<Draft>,
    /// What to tell the user.
    notes: Vec<String>,
    scratch: [Vec<u8>; 2],
}

/// Reads all of the inputs that have no types, so that no later row is rejected for a type chosen too soon. Also gives a
/// note on each name that had to change.
pub fn infer_columns(inputs: &[Input], reading: &Reading) -> Result<(Vec<NewColumn>, Vec<String>)> {
    let mut drafts = Drafts { reading, columns: Vec::new(), notes: Vec::new(), scratch: Default::default() };
    let (mut texts, mut long_integers) = (Vec::new(), Vec::new());
    for input in inputs {
        match input.describe(reading)? {
            Some(description) => {
                let fields = drafts.add_described(&description.columns).with_context(|| input.name.clone())?;
                long_integers.extend(fields.into_iter().map(|(field, column)| (input, field, column)));
            }
            None if input.format == Format::Jsonl => drafts.add_objects(input)?,
            None => {
                drafts.add_header(input)?;
                texts.push(input);
            }
        }
    }
    ensure!(!drafts.columns.is_empty(), "there are no rows from which to create the table");
    let own = drafts.as_text();
    texts.into_iter().try_for_each(|input| drafts.add_text(input, &own))?;
    inputs.iter().for_each(|input| drafts.add_folders(input, &Names::new(&own)));

    let columns = drafts.columns.iter().map(Draft::finish).collect::<Result<Vec<_>>>()?;
    for (input, field, column) in long_integers {
        if *columns[column].data_type.scalar() == DataType::Double {
            let mut check = FitsDouble { field, fits: true };
            input.read_values(reading, Pass::Look, &mut check)?;
            ensure!(
                check.fits,
                "{}: column \"{}\" has integers that the other files' floats cannot hold; create the table first",
                input.name,
                columns[column].name
            );
        }
    }
    Ok((columns, drafts.notes))
}

impl Draft {
    fn finish(&self) -> Result<NewColumn> {
        Ok(NewColumn { name: self.name.clone(), data_type: self.joined(&self.guess.data_type())? })
    }

    fn joined(&self, other: &DataType) -> Result<DataType> {
        let Self { name, described, .. } = self;
        described.joined(other).with_context(|| {
            format!("column \"{name}\" is {described} in one file and {other} in another; create the table first")
        })
    }
}

impl Drafts<'_> {
    fn as_text(&self) -> Vec<Column> {
        self.columns.iter().map(|draft| Column::text(draft.name.clone())).collect()
    }

    /// The column for each of an input's names, which is added if it is new. `spell` makes a column's name of one.
    fn columns_for(&mut self, names: &[String], spell: fn(&str) -> String) -> Vec<usize> {
        let slots = Names::new(&self.as_text()).find_all(names, spell);
        let mut columns = Vec::new();
        for ((name, mut usable), slot) in names.iter().zip(names::usable(names, spell)).zip(slots) {
            let known = slot.and_then(names::Slot::column).filter(|column| !columns.contains(column));
            columns.push(known.unwrap_or_else(|| {
                usable = names::unused(&usable, |name| self.columns.iter().any(|draft| draft.name == name));
                if usable != spell(name) && names.iter().any(|name| !name.is_empty()) {
                    self.notes.push(format!("field {} ({name:?}) becomes column \"{usable}\"", columns.len() + 1));
                }
                self.columns.push(Draft { name: usable, described: DataType::Unknown, guess: Guess::default() });
                self.columns.len() - 1
            }));
        }
        columns
    }

    /// The columns that `--columns` lists.
    fn listed(&mut self) -> Vec<usize> {
        let names: Vec<_> = self.reading.columns.iter().filter(|name| *name != "-").cloned().collect();
        self.columns_for(&names, str::to_owned)
    }

    /// Returns the fields of `bigint`, each with its column.
    fn add_described(&mut self, fields: &[NewColumn]) -> Result<Vec<(usize, usize)>> {
        let listed = &self.reading.columns;
        let kept = (0..fields.len()).filter(|&field| listed.get(field).is_none_or(|name| name != "-"));
        let names: Vec<_> = fields.iter().map(|field| field.name.clone()).collect();
        let columns = if listed.is_empty() { self.columns_for(&names, str::to_owned) } else { self.listed() };
        let mut long_integers = Vec::new();
        for (field, column) in kept.zip(columns) {
            super::require_supported(&fields[field])?;
            self.columns[column].described = self.columns[column].joined(&fields[field].data_type)?;
            long_integers.extend((*fields[field].data_type.scalar() == DataType::Bigint).then_some((field, column)));
        }
        Ok(long_integers)
    }

    /// A file without a header has the columns of those before it.
    fn add_header(&mut self, input: &Input) -> Result<()> {
        let reading = self.reading;
        input.read(reading, Pass::Look, |mut stream| {
            let sample = Sample::take(&mut stream.text, input.format, reading)?;
            let Some(first) = FirstRecord::of(&sample, input.format, reading) else { return Ok(()) };
            if !reading.columns.is_empty() {
                self.listed();
            }
            let known = Names::new(&self.as_text());
            let is_known = first.cells.iter().any(|cell| known.find(cell).and_then(names::Slot::column).is_some());
            match first.verdict {
                Verdict::Unclear if self.columns.is_empty() => return first.ask_about_it(),
                Verdict::Certain if !self.columns.is_empty() && !is_known && reading.header.is_none() => {
                    return first.ask_about_it();
                }
                Verdict::Certain | Verdict::Likely if is_known && reading.columns.is_empty() => {}
                _ if !self.columns.is_empty() => return Ok(()),
                _ => {}
            }
            self.columns_for(&first.cells, identifier);
            Ok(())
        })
    }

    fn add_text(&mut self, input: &Input, columns: &[Column]) -> Result<()> {
        let layout = inspect_shape(input, self.reading, columns)?.layout;
        let targets = || layout.targets.iter().filter(|target| target.field < layout.width);
        scan(input, self.reading, &layout, |rows| {
            while let Some(row) = rows.next_row() {
                for target in targets().filter(|_| row.problem.is_none()) {
                    let (date_format, scratch) = (target.date_format.as_ref(), &mut self.scratch);
                    let guess = &mut self.columns[target.column].guess;
                    match rows.cell(target) {
                        Ok(Cell::Null) => {}
                        Ok(Cell::Text(text)) => {
                            guess.add_text(text, &mut Spelling { date_format, decimal: self.reading.decimal, scratch });
                        }
                        _ => guess.add(&DataType::Text),
                    }
                }
            }
            ControlFlow::Continue(())
        })
    }

    fn add_objects(&mut self, input: &Input) -> Result<()> {
        let reading = self.reading;
        input.read(reading, Pass::Look, |mut stream| {
            require_lines(&Sample::take(&mut stream.text, input.format, reading)?)
        })?;
        if let Some(name) = &reading.json_column {
            let column = self.columns_for(std::slice::from_ref(name), str::to_owned)[0];
            self.columns[column].guess.add(&DataType::Jsonb);
            return Ok(());
        }
        let listed = self.listed();
        let (mut keys, mut columns) = (Vec::new(), HashMap::new());
        let known = Names::new(&self.as_text());
        scan_objects(input, reading, |members| {
            for (key, value) in members {
                if !columns.contains_key(key) {
                    let column = if listed.is_empty() {
                        keys.push(key.clone());
                        self.columns_for(&keys, str::to_owned).pop()
                    } else {
                        known.find(key).and_then(names::Slot::column)
                    };
                    let Some(column) = column else { continue };
                    let name = &self.columns[column].name;
                    columns.insert(
                        key.clone(),
                        (column, super::nulls_for(name, reading), super::date_format_for(name, reading)),
                    );
                }
                let (column, nulls, date_format) = &columns[key];
                let mut spelling =
                    Spelling { date_format: date_format.as_ref(), decimal: None, scratch: &mut self.scratch };
                self.columns[*column].guess.add_json(value, nulls, &mut spelling);
            }
            if keys.len() < MAX_KEYS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        if keys.len() >= MAX_KEYS {
            bail!("{}: there are more keys than a table can have columns; see --columns and --json-column", input.name);
        }
        Ok(())
    }

    /// `own` are the columns that the files have themselves.
    fn add_folders(&mut self, input: &Input, own: &Names) {
        for folder in input.folders.iter().filter(|folder| own.find(&folder.column).is_none()) {
            let column = self.columns_for(std::slice::from_ref(&folder.column), str::to_owned)[0];
            let Draft { name, guess, .. } = &mut self.columns[column];
            let (nulls, date_format) =
                (super::nulls_for(name, self.reading), super::date_format_for(name, self.reading));
            if let Some(value) = folder.value.as_ref().filter(|value| !value.is_empty() && !nulls.contains(value)) {
                let decimal = Some(crate::value::decimals::DecimalMark::Point);
                guess.add_text(
                    value.as_bytes(),
                    &mut Spelling { date_format: date_format.as_ref(), decimal, scratch: &mut self.scratch },
                );
            }
        }
    }
}

/// Sees whether a double holds all the integers of a field exactly.
struct FitsDouble {
    field: usize,
    fits: bool,
}

impl RowSink for FitsDouble {
    fn put(&mut self, field: usize, value: Value) {
        match value {
            _ if field != self.field => {}
            Value::Integer(whole) => self.fits &= whole.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS,
            Value::List(elements) => elements.into_iter().for_each(|element| self.put(field, element)),
            _ => {}
        }
    }

    fn end_row(&mut self, _: u64) -> Result<ControlFlow<()>> {
        Ok(if self.fits { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    }
}
