//! Works out how to read an input, before anything is loaded. What cannot be settled is refused, never guessed.

mod guess;
mod header;
mod notation;
mod objects;
mod sample;
mod shape;
mod types;

use std::ops::ControlFlow;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, bail, ensure};
use sample::Sample;
use shape::Shape;
pub use types::infer_columns;

use crate::cli::Format;
use crate::db::{Column, NewColumn};
use crate::job::Reading;
use crate::layout::{Content, Encoder, Layout, Preamble, Rows, Target, Typed};
use crate::names::{self, Names, Slot, is_same_name};
use crate::parse::{Dialect, Syntax, escape_copy_text};
use crate::source::{Charset, Description, Input, Pass, Stream};
use crate::typed::DataType;
use crate::value::dates::DateFormat;

pub struct Inspection {
    pub layout: Layout,
    /// Each choice that was made, to print.
    pub choices: Vec<String>,
    /// The names in the input's folders that no column has.
    pub unused_folders: Vec<String>,
    pub estimate: Estimate,
}

/// The size of an input's text, from its first part. Unknown sizes count as zero.
#[derive(Clone, Copy, Default)]
pub struct Estimate {
    pub bytes: u64,
    pub lines: u64,
}

pub fn inspect(input: &Input, reading: &Reading, columns: &[Column]) -> Result<Inspection> {
    let formats = reading.column_date_formats.iter().map(|(name, _)| name);
    for name in reading.column_nulls.iter().map(|(name, _)| name).chain(formats) {
        ensure!(columns.iter().any(|column| is_same_name(name, &column.name)), "the table has no column \"{name}\"");
    }
    let mut inspection = inspect_shape(input, reading, columns)?;
    inspection.choices.extend(notation::settle(input, reading, &mut inspection.layout)?);
    Ok(inspection)
}

fn inspect_shape(input: &Input, reading: &Reading, columns: &[Column]) -> Result<Inspection> {
    let known = Names::new(columns);
    let folders: Vec<_> = input.folders.iter().map(|folder| (folder, known.find(&folder.column))).collect();
    let from_folders: Vec<usize> = folders.iter().filter_map(|(_, slot)| slot.and_then(Slot::column)).collect();
    let description = input.describe(reading)?;
    let (mut shape, charset, estimate) = match &description {
        Some(Description { columns: fields, rows, bytes }) => {
            let shape = described_shape(input, fields, reading, columns).with_context(|| input.name.clone())?;
            (shape, input.described_charset(reading), Estimate { bytes: *bytes, lines: rows.unwrap_or(0) })
        }
        None => text_shape(input, reading, columns, &from_folders)?,
    };
    let fields = description.as_ref().map(|description| &description.columns);

    let mut targets = Vec::new();
    for (field, index) in shape.slots.iter().enumerate().filter_map(|(field, slot)| Some((field, slot.column()?))) {
        let position = if input.format.is_typed() { targets.len() } else { field };
        let target = Target::new(position, index, &columns[index]);
        let is_written = fields.is_none_or(|fields| fields[field].data_type.is_string());
        targets.push(if is_written { written(target, &shape.dialect.syntax, reading) } else { target });
    }
    ensure!(!targets.is_empty(), "{}: no field fills a column", input.name);
    let width = if input.format.is_typed() { targets.len() } else { shape.slots.len() };
    let mut constants = Vec::new();
    for (folder, index) in folders.iter().filter_map(|(folder, slot)| Some((folder, (*slot)?.column()?))) {
        // Some writers keep the column in the files too.
        if targets.iter().all(|target| target.column != index) {
            let target = Target::new(width + constants.len(), index, &columns[index]);
            constants.push(folder.value.clone().filter(|value| !value.is_empty() || target.kind.is_text()));
            targets.push(written(target, &Syntax::Lines, reading));
        }
    }

    let is_defaulted = |&(index, column): &(usize, &Column)| {
        !column.is_generated && targets.iter().all(|target| target.column != index)
    };
    let defaulted: Vec<_> =
        columns.iter().enumerate().filter(is_defaulted).map(|(_, column)| column.name.as_str()).collect();
    if !defaulted.is_empty() {
        shape.choices.push(format!("defaults for {}", defaulted.join(", ")));
    }
    let layout = Layout {
        charset,
        preamble: shape.preamble,
        content: shape.content,
        width,
        constants,
        spare_fields: (0..shape.slots.len()).filter(|&field| shape.slots[field] == Slot::Spare).collect(),
        targets,
        dialect: Dialect { max_fields: 2 * shape.slots.len() + 8, ..shape.dialect },
        is_padded: shape.is_padded,
        trims: reading.trims,
        max_record_bytes: reading.max_record_bytes,
    };
    let unused_folders =
        folders.iter().filter(|(_, slot)| slot.is_none()).map(|(folder, _)| folder.column.clone()).collect();
    Ok(Inspection { layout, choices: shape.choices, unused_folders, estimate })
}

/// Gives the options for text to a target whose field a person may have written.
fn written(target: Target, syntax: &Syntax, reading: &Reading) -> Target {
    let empty_is_null = match syntax {
        // Once NULL has another spelling, an empty field is an empty value, for types that have one.
        Syntax::Csv(_) => reading.nulls.is_empty() || target.kind.is_checked_here() && !target.kind.is_text(),
        syntax => matches!(syntax, Syntax::Fixed(_)),
    };
    let (nulls, date_format) = (nulls_for(&target.name, reading), date_format_for(&target.name, reading));
    Target { is_written: true, nulls, date_format, empty_is_null, ..target }
}

fn nulls_for(column: &str, reading: &Reading) -> Vec<String> {
    let own = reading.column_nulls.iter().filter(|(name, _)| is_same_name(name, column)).map(|(_, null)| null);
    own.chain(&reading.nulls).cloned().collect()
}

fn date_format_for(column: &str, reading: &Reading) -> Option<DateFormat> {
    let own = reading.column_date_formats.iter().rfind(|(name, _)| is_same_name(name, column));
    own.map(|(_, format)| format).or(reading.date_format.as_ref()).cloned()
}

fn text_shape(
    input: &Input,
    reading: &Reading,
    columns: &[Column],
    from_folders: &[usize],
) -> Result<(Shape, Charset, Estimate)> {
    let (sample, charset, consumed) =
        input.read(reading, Pass::Look, |Stream { mut text, charset, consumed, .. }| {
            Ok((Sample::take(&mut text, input.format, reading)?, charset, consumed.load(Ordering::Relaxed)))
        })?;
    let shape = match input.format {
        Format::Jsonl => objects::require_lines(&sample)
            .and_then(|()| objects::shape(input, &sample, reading, columns, from_folders)),
        format => shape::recognise(&sample, format, reading, columns, from_folders),
    };
    let mut shape = shape.with_context(|| input.name.clone())?;
    if !charset.encoding.is_utf8() {
        shape.choices.insert(0, charset.encoding.name().to_owned());
    }
    Ok((shape, charset, sample.estimate(consumed, input.size())))
}

fn require_supported(field: &NewColumn) -> Result<()> {
    if let DataType::Unsupported(what) = &field.data_type {
        bail!("field \"{}\" holds {what}, which is not supported; leave it out with - in --columns", field.name);
    }
    Ok(())
}

/// The shape of a source that names its columns itself, and so has no header among its rows.
fn described_shape(input: &Input, fields: &[NewColumn], reading: &Reading, columns: &[Column]) -> Result<Shape> {
    ensure!(reading.skip == 0, "--skip applies only to text files");
    let names: Vec<String> = fields.iter().map(|field| field.name.clone()).collect();
    let slots = if reading.columns.is_empty() {
        let slots = Names::new(columns).find_all(&names, str::to_owned);
        let slots: Vec<_> = slots.into_iter().map(|slot| slot.filter(|&slot| slot != Slot::Spare)).collect();
        names::require_known(&names, &slots, columns)?
    } else {
        ensure!(
            reading.columns.len() == names.len(),
            "--columns must list one entry for each of: {}",
            names.join(", ")
        );
        names::listed(&reading.columns, columns)?
    };
    let (mut header, mut targets, mut count, mut needs_zone) = (Vec::new(), Vec::new(), 0.., false);
    for (field, slot) in fields.iter().zip(&slots) {
        let column = slot.column().map(|index| &columns[index]);
        if let Some(column) = column {
            require_supported(field)?;
            let kind = column.element.map_or(column.kind, |element| element.kind);
            needs_zone |= *field.data_type.scalar() == DataType::TimestampTz && kind.shows_local_time();
        }
        targets.push(column.and_then(|_| count.next()));
        // A name that no column has would keep the header from being recognised.
        let left_out = if reading.columns.is_empty() { &field.name } else { "" };
        escape_copy_text(column.map_or(left_out, |column| &column.name).as_bytes(), &mut header);
        header.push(if targets.len() < fields.len() { b'\t' } else { b'\n' });
    }
    let (syntax, content) = match input.format.is_typed() {
        true => (Syntax::Binary, Content::Typed(Typed { targets, needs_zone, zone: Default::default() })),
        false => (Syntax::CopyText, Content::Text),
    };
    Ok(Shape {
        dialect: Dialect::new(syntax, b'\t', b'\n'),
        preamble: Preamble { text: header, ..Preamble::default() },
        content,
        slots,
        is_padded: false,
        choices: Vec::new(),
    })
}

/// Shows `visit` the input's rows piece by piece, until it has seen enough.
fn scan(
    input: &Input,
    reading: &Reading,
    layout: &Layout,
    mut visit: impl FnMut(&mut Rows) -> ControlFlow<()>,
) -> Result<()> {
    if let Some(typed) = layout.typed() {
        let mut take = |piece: crate::parse::Piece, _| Ok(visit(&mut layout.rows(piece.bytes, piece.lines.start)));
        let mut encoder = Encoder::new(layout, typed, &[], &mut take);
        input.read_values(reading, Pass::Look, &mut encoder)?;
        return encoder.flush().map(drop);
    }
    input.read(reading, Pass::Look, |mut stream| {
        let mut pieces = layout.pieces(&mut stream.text)?;
        while let Some(piece) = pieces.next_piece()?
            && visit(&mut layout.rows(piece.bytes, piece.lines.start)).is_continue()
        {}
        Ok(())
    })
}
