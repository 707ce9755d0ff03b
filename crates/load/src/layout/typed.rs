//! Casts the values of a typed source for their columns, and gathers them into pieces of binary rows.

use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{Layout, Target};
use crate::parse::{COPY_NULL, MAX_BINARY_FIELD, PIECE_BYTES, Piece, Spelling, escape_copy_text, put_text_field};
use crate::source::RowSink;
use crate::typed::{Value, Zone, read_binary, write_binary_array};
use crate::value::Kind;

pub struct Typed {
    /// For each of the source's fields, its place among the targets. A row holds only the fields that have one.
    pub targets: Vec<Option<usize>>,
    /// Whether any cast depends on `zone`.
    pub needs_zone: bool,
    pub zone: Arc<Zone>,
}

/// Where a field's values go.
struct Destination<'a> {
    target: &'a Target,
    /// Whether strings are left for `Rows::cell` to read, as any text that a person wrote is.
    keeps_strings: bool,
}

/// Gets each piece, with how much of the input's stored size is consumed by its end.
type Take<'a> = dyn FnMut(Piece, u64) -> Result<ControlFlow<()>> + 'a;

pub struct Encoder<'a> {
    outlets: Vec<Option<Destination<'a>>>,
    zone: &'a Zone,
    width: u16,
    max_row_bytes: usize,
    /// The lines before which a piece must end, in order.
    stops: &'a [u64],
    take: &'a mut Take<'a>,
    bytes: Vec<u8>,
    row_start: usize,
    lines: std::ops::Range<u64>,
    consumed: u64,
}

impl<'a> Encoder<'a> {
    pub fn new(layout: &'a Layout, typed: &'a Typed, stops: &'a [u64], take: &'a mut Take<'a>) -> Self {
        let outlet = |index: usize| {
            let target = &layout.targets[index];
            Destination { target, keeps_strings: layout.trims || !target.nulls.is_empty() }
        };
        let width = layout.width as u16;
        Self {
            outlets: typed.targets.iter().map(|index| index.map(outlet)).collect(),
            zone: &typed.zone,
            width,
            max_row_bytes: layout.max_record_bytes.min(MAX_BINARY_FIELD),
            stops: &stops[stops.partition_point(|&line| line <= 1)..],
            take,
            bytes: width.to_be_bytes().to_vec(),
            row_start: 0,
            lines: 1..1,
            consumed: 0,
        }
    }

    /// Passes on the rows that are waiting.
    pub fn flush(&mut self) -> Result<ControlFlow<()>> {
        if self.lines.is_empty() {
            return Ok(ControlFlow::Continue(()));
        }
        let flow =
            (self.take)(Piece { bytes: &self.bytes[..self.row_start], lines: self.lines.clone() }, self.consumed);
        self.bytes.drain(..self.row_start);
        self.bytes.shrink_to(2 * PIECE_BYTES);
        (self.row_start, self.lines.start) = (0, self.lines.end);
        self.stops = &self.stops[self.stops.partition_point(|&line| line <= self.lines.end)..];
        flow
    }
}

impl Destination<'_> {
    #[inline(never)]
    fn cast_and_put(&self, value: Value, zone: &Zone, out: &mut Vec<u8>) {
        let Target { kind, element, .. } = *self.target;
        let value = match element {
            Some(element) => value.cast_elements(element.kind, zone),
            None => value.cast(kind, zone),
        };
        let written = match (&value, element) {
            (Value::Text(text), _) => return put_text_field(Spelling::String, out, |out| out.extend_from_slice(text)),
            (Value::List(elements), Some(element)) => write_binary_array(elements, element, out),
            _ => value.write_binary(kind, out),
        };
        if written.is_none() {
            put_text_field(Spelling::Spelled, out, |out| value.spell(out));
        }
    }
}

impl RowSink for Encoder<'_> {
    #[inline(always)]
    fn put(&mut self, field: usize, value: Value) {
        let Some(outlet) = &self.outlets[field] else { return };
        if outlet.keeps_strings || value.write_binary(outlet.target.kind, &mut self.bytes).is_none() {
            outlet.cast_and_put(value, self.zone, &mut self.bytes);
        } else if !value.owns_memory() {
            // Dropping it would cost a call.
            std::mem::forget(value);
        }
    }

    #[inline]
    fn end_row(&mut self, consumed: u64) -> Result<ControlFlow<()>> {
        let (length, limit) = (self.bytes.len() - self.row_start, self.max_row_bytes);
        ensure!(
            length <= limit,
            "row {} is longer than {limit} bytes; --max-record-size raises the limit",
            self.lines.end
        );
        if length == size_of_val(&self.width) {
            self.bytes[self.row_start..].fill(0);
        }
        (self.row_start, self.consumed) = (self.bytes.len(), consumed);
        self.lines.end += 1;
        self.bytes.extend_from_slice(&self.width.to_be_bytes());
        if self.row_start >= PIECE_BYTES || self.stops.first() == Some(&self.lines.end) {
            return self.flush();
        }
        Ok(ControlFlow::Continue(()))
    }
}

impl Typed {
    /// A row as a line of COPY text, with a NULL for each field that is left out.
    pub(super) fn as_copy_text(&self, layout: &Layout, row: &[u8]) -> Vec<u8> {
        let (mut records, mut line, mut spelled) = (layout.dialect.records(row, true), Vec::new(), Vec::new());
        records.next();
        for (position, index) in self.targets.iter().enumerate() {
            match index.map(|index| (records.fields[index], &layout.targets[index])) {
                Some((field, target)) if field.form == Spelling::Binary => {
                    escape_copy_text(spell(field.text, target, &mut spelled), &mut line);
                }
                Some((field, _)) if field.form != Spelling::Null => escape_copy_text(field.text, &mut line),
                _ => line.extend_from_slice(COPY_NULL),
            }
            line.push(if position + 1 < self.targets.len() { b'\t' } else { b'\n' });
        }
        line
    }
}

/// The text of a field that is in binary form.
pub(super) fn spell<'a>(field: &'a [u8], target: &Target, out: &'a mut Vec<u8>) -> &'a [u8] {
    if matches!(target.kind, Kind::Text { .. }) {
        return field;
    }
    out.clear();
    read_binary(field, target.kind, target.element).spell(out);
    out
}
