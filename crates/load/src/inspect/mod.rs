//! Works out how to read an input, before anything is loaded. What cannot be settled is refused, never guessed.

mod names;
mod notation;
mod sample;
mod shape;
mod types;

use std::ops::ControlFlow;
use std::sync::atomic::Ordering;

use anyhow::{Result, ensure};
use names::Slot;
use sample::Sample;
pub use types::infer_columns;

use crate::db::{Column, NewColumn};
use crate::job::Reading;
use crate::layout::{Layout, Notation, Preamble, Rows, Target};
use crate::parse::{Dialect, Syntax, escape_copy_text};
use crate::source::{Input, Pass, Stream};

pub struct Inspection {
    pub layout: Layout,
    /// Each choice that was made, to print.
    pub choices: Vec<String>,
    pub estimate: Estimate,
}

/// The size of an input's text, from its first part. Unknown sizes count as zero.
#[derive(Clone, Copy, Default)]
pub struct Estimate {
    pub bytes: u64,
    pub lines: u64,
}

pub fn inspect(input: &Input, reading: &Reading, columns: &[Column]) -> Result<Inspection> {
    let mut inspection = inspect_shape(input, reading, columns)?;
    inspection.choices.extend(notation::settle(input, reading, &mut inspection.layout)?);
    Ok(inspection)
}

fn inspect_shape(input: &Input, reading: &Reading, columns: &[Column]) -> Result<Inspection> {
    input.read(reading, Pass::Look, |Stream { mut text, charset, columns: described, consumed, .. }| {
        let sample =
            if input.is_remote() { Sample::default() } else { Sample::take(&mut text, input.format, reading)? };
        let estimate = sample.estimate(consumed.load(Ordering::Relaxed), input.size());
        let mut shape = match &described {
            Some(described) => described_shape(described, reading, columns)?,
            None => shape::recognise(&sample, input.format, reading, columns)?,
        };
        if charset.encoding != encoding_rs::UTF_8 {
            shape.choices.insert(0, charset.encoding.name().to_owned());
        }
        let target = |(field, slot): (usize, &Slot)| {
            let index = slot.column()?;
            let mut target = Target::new(field, index, &columns[index], &shape.dialect, reading);
            let has_bytes = described.as_ref().is_some_and(|described| described[field].sql_type == "bytea");
            if has_bytes && target.kind.is_text() && !input.is_remote() {
                target.notation = Notation::Bytes;
            }
            Some(target)
        };
        let targets: Vec<_> = shape.slots.iter().enumerate().filter_map(target).collect();
        ensure!(!targets.is_empty(), "no field fills a column");
        let defaulted =
            |&(index, column): &(usize, &Column)| !column.is_generated && !shape.slots.contains(&Slot::Column(index));
        let defaulted: Vec<_> =
            columns.iter().enumerate().filter(defaulted).map(|(_, column)| column.name.as_str()).collect();
        if !defaulted.is_empty() {
            shape.choices.push(format!("defaults for {}", defaulted.join(", ")));
        }
        let layout = Layout {
            charset,
            preamble: shape.preamble,
            width: shape.slots.len(),
            spare_fields: (0..shape.slots.len()).filter(|&field| shape.slots[field] == Slot::Spare).collect(),
            targets,
            dialect: Dialect { max_fields: 2 * shape.slots.len() + 8, ..shape.dialect },
            is_padded: shape.is_padded,
            nulls: reading.nulls.clone(),
            max_record_bytes: reading.max_record_bytes,
        };
        Ok(Inspection { layout, choices: shape.choices, estimate })
    })
}

/// The shape of a source that names its columns itself, and so has no header among its rows.
fn described_shape(described: &[NewColumn], reading: &Reading, columns: &[Column]) -> Result<shape::Shape> {
    ensure!(reading.skip == 0, "--skip applies only to text files");
    let names: Vec<String> = described.iter().map(|column| column.name.clone()).collect();
    let slots = if reading.columns.is_empty() {
        names::require_known(&names, &names::match_all(&names, columns), columns)?
    } else {
        ensure!(
            reading.columns.len() == names.len(),
            "--columns must list one entry for each of: {}",
            names.join(", ")
        );
        names::listed(&reading.columns, columns)?
    };
    let mut header = Vec::new();
    for (index, name) in names.iter().enumerate() {
        escape_copy_text(name.as_bytes(), &mut header);
        header.push(if index + 1 < names.len() { b'\t' } else { b'\n' });
    }
    Ok(shape::Shape {
        dialect: Dialect::new(Syntax::CopyText, b'\t', b'\n'),
        preamble: Preamble { text: header, ..Preamble::default() },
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
    input.read(reading, Pass::Look, |mut stream| {
        let mut pieces = layout.pieces(&mut stream.text)?;
        while let Some(piece) = pieces.next_piece()?
            && visit(&mut layout.rows(piece.bytes, piece.lines.start)).is_continue()
        {}
        Ok(())
    })
}
