//! Turns a piece into COPY data.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::shelf::Shelved;
use crate::layout::{Cell, Layout, Rows, Target};
use crate::parse::{COPY_NULL, escape_copy_text};
use crate::value::{BINARY_NULL, put_parts};

/// A reject, and what the allocator adds to its parts.
const REJECT_OVERHEAD: usize = 2 * size_of::<Reject>();

#[derive(Clone, Copy, PartialEq)]
pub enum Wire {
    Binary,
    Text,
}

impl Wire {
    pub fn option(self) -> &'static str {
        if self == Self::Binary { " (FORMAT binary)" } else { "" }
    }

    /// The signature, no flags and no header extension.
    pub fn header(self) -> &'static [u8] {
        if self == Self::Binary { b"PGCOPY\n\xFF\r\n\0\0\0\0\0\0\0\0\0" } else { b"" }
    }

    pub fn trailer(self) -> &'static [u8] {
        if self == Self::Binary { b"\xFF\xFF" } else { b"" }
    }
}

/// The rows of one piece that are known to be bad, by line, with the reasons.
pub type Verdicts = BTreeMap<u64, String>;

#[derive(Deserialize, Serialize)]
pub struct Reject {
    pub line: u64,
    pub reason: String,
    /// The row as it was read.
    pub text: Vec<u8>,
}

/// What became of one piece's lines.
#[derive(Default)]
pub struct Outcome {
    pub loaded: u64,
    pub first_loaded_line: Option<u64>,
    pub skipped: u64,
    pub rejects: Vec<Reject>,
    /// Has the rejects instead, if they take too much memory.
    pub shelved: Option<Shelved<Vec<Reject>>>,
}

impl Outcome {
    /// The reasons and the rows are copied once more on their way out.
    pub fn memory(&self) -> usize {
        self.rejects.iter().map(|reject| REJECT_OVERHEAD + 2 * (reject.reason.len() + reject.text.len())).sum()
    }
}

/// Where a row is in the piece and in the COPY data.
pub struct Place {
    pub line: u64,
    pub text: Range<usize>,
    pub data: Range<usize>,
}

pub struct Formatted {
    pub data: Vec<u8>,
    pub outcome: Outcome,
}

enum Stop {
    Bad(String),
    /// Binary COPY cannot carry the value, or not for certain.
    Doubtful,
}

/// Calls `placed` for each row in the data. Gives `None` if a value keeps the piece from being sent in binary.
pub fn format(
    layout: &Layout,
    bytes: &[u8],
    first_line: u64,
    wire: Wire,
    verdicts: &Verdicts,
    mut placed: impl FnMut(Place),
) -> Option<Formatted> {
    let mut data = Vec::with_capacity(bytes.len() * 3 / 2);
    let mut outcome = Outcome::default();
    let mut verdicts = verdicts.iter().peekable();
    let (mut rows, is_typed) = (layout.rows(bytes, first_line), layout.typed().is_some());
    while let Some(row) = rows.next_row() {
        let start = data.len();
        let verdict = verdicts.next_if(|&(&line, _)| line == row.line).map(|(_, reason)| reason.clone());
        let written = match (row.problem.or(verdict), wire) {
            (Some(reason), _) => Err(Stop::Bad(reason)),
            (None, Wire::Binary) if is_typed => write_typed(layout, &mut rows, &bytes[row.span.clone()], &mut data),
            (None, Wire::Binary) => write_binary(layout, &mut rows, &mut data),
            (None, Wire::Text) => write_text(layout, &mut rows, &mut data),
        };
        match written {
            Ok(()) => {
                outcome.loaded += 1;
                outcome.first_loaded_line.get_or_insert(row.line);
                placed(Place { line: row.line, text: row.span, data: start..data.len() });
            }
            Err(Stop::Bad(reason)) => {
                data.truncate(start);
                outcome.rejects.push(Reject { line: row.line, reason, text: layout.as_written(&bytes[row.span]) });
            }
            Err(Stop::Doubtful) => return None,
        }
    }
    outcome.skipped = rows.skipped;
    Some(Formatted { data, outcome })
}

#[inline]
fn write_binary(layout: &Layout, rows: &mut Rows, out: &mut Vec<u8>) -> Result<(), Stop> {
    out.extend_from_slice(&(layout.targets.len() as u16).to_be_bytes());
    for target in &layout.targets {
        write_field(target, rows, out)?;
    }
    Ok(())
}

/// `record` is the row as the piece has it.
#[inline]
fn write_typed(layout: &Layout, rows: &mut Rows, record: &[u8], out: &mut Vec<u8>) -> Result<(), Stop> {
    out.extend_from_slice(&(layout.targets.len() as u16).to_be_bytes());
    let ready = if rows.is_all_binary() { layout.width } else { 0 };
    if ready > 0 {
        out.extend_from_slice(&record[size_of::<u16>()..]);
    }
    for target in &layout.targets[ready..] {
        match rows.binary(target) {
            Some(field) => put_parts(out, &[], field),
            None => write_field(target, rows, out)?,
        }
    }
    Ok(())
}

#[inline(always)]
fn write_field(target: &Target, rows: &mut Rows, out: &mut Vec<u8>) -> Result<(), Stop> {
    let start = out.len();
    match rows.quick_cell(target).map_err(Stop::Bad)? {
        Cell::Null => out.extend_from_slice(&BINARY_NULL),
        Cell::Text(text) if target.kind.write_binary(text, out).is_some() => {}
        _ => {
            out.truncate(start);
            write_unusual_field(target, rows, out)?;
        }
    }
    Ok(())
}

#[cold]
fn write_unusual_field(target: &Target, rows: &mut Rows, out: &mut Vec<u8>) -> Result<(), Stop> {
    let Cell::Text(text) = rows.cell(target).map_err(Stop::Bad)? else { return Err(Stop::Doubtful) };
    let refusal = || target.kind.refusal(&target.name, text).map_or(Stop::Doubtful, Stop::Bad);
    target.kind.write_binary(text, out).ok_or_else(refusal)
}

fn write_text(layout: &Layout, rows: &mut Rows, out: &mut Vec<u8>) -> Result<(), Stop> {
    for (index, target) in layout.targets.iter().enumerate() {
        out.extend((index > 0).then_some(b'\t'));
        match rows.cell(target).map_err(Stop::Bad)? {
            Cell::Null => out.extend_from_slice(COPY_NULL),
            Cell::Text(text) => escape_copy_text(text, out),
            Cell::Escaped(text) => write_escaped(text, out),
        }
    }
    out.push(b'\n');
    Ok(())
}

/// Passes COPY text on. Only what would end the field, the row or the COPY itself is spelled another way.
fn write_escaped(text: &[u8], out: &mut Vec<u8>) {
    let mut bytes = text.iter();
    while let Some(byte) = bytes.next() {
        match (byte, bytes.as_slice().first()) {
            (b'\\', Some(b'.' | b'\t' | b'\n' | b'\r')) => {}
            (b'\\', Some(&escaped)) => {
                out.extend([b'\\', escaped]);
                bytes.next();
            }
            (b'\t' | b'\n' | b'\r', _) => escape_copy_text(&[*byte], out),
            _ => out.push(*byte),
        }
    }
}
