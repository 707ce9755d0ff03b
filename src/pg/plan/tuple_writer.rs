//! Turns the rows of a batch into tuples.

use std::ops::Range;

use ao_vector::{Data, Scalar, Vector};
use pgrx::pg_sys::{self, NullableDatum};

use super::tuples::{Slot, types};
use super::{Node, Raw};
use crate::pg::datum::{Arena, ValueType};

/// While rows are asked for in order, up to this many values are converted ahead, a column at a time.
const VALUES_AHEAD: usize = 1024;
/// No more rows are converted ahead once their strings take this much.
const BYTES_AHEAD: usize = 64 << 10;

const NULL: NullableDatum = NullableDatum { value: pg_sys::Datum::null(), isnull: true };

/// Fills columns of a virtual slot.
pub struct TupleWriter {
    slot: Slot,
    /// Each column's position, in the batch and in the slot, and its type.
    columns: Vec<(usize, ValueType)>,
    arena: Arena,
    /// The rows that `ready` holds, one after the other.
    rows: Range<usize>,
    ready: Vec<NullableDatum>,
}

impl TupleWriter {
    /// # Safety
    /// The slot is virtual, and its columns at these positions have these types.
    pub(super) unsafe fn new(
        slot: *mut pg_sys::TupleTableSlot,
        columns: impl Iterator<Item = (usize, ValueType)>,
    ) -> Self {
        // SAFETY: the caller vouches for the slot, whose memory lasts as long as it does.
        let (slot, arena) = unsafe { (Slot::wrap(slot), Arena::new((*slot).tts_mcxt)) };
        Self { slot, columns: columns.collect(), arena, rows: 0..0, ready: Vec::new() }
    }

    /// For the rows that a node returns.
    pub fn of_results(node: Node<pg_sys::CustomScanState>) -> Self {
        // SAFETY: a custom scan's result slot is virtual, and made from its target list.
        unsafe {
            Self::new(node.ss.ps.ps_ResultTupleSlot, types(node.base().plan().targetlist()).into_iter().enumerate())
        }
    }

    /// For some of a node's own columns.
    pub fn of_columns(
        node: Node<pg_sys::CustomScanState>,
        plan: Node<pg_sys::CustomScan>,
        is_wanted: impl Fn(usize) -> bool,
    ) -> Self {
        let columns = types(plan.custom_scan_tlist()).into_iter().enumerate().filter(|(column, _)| is_wanted(*column));
        // SAFETY: a custom scan's scan slot is virtual, and made from this list unless that is empty.
        unsafe { Self::new(node.ss.ss_ScanTupleSlot, columns) }
    }

    /// To be called before the rows of another batch are written.
    pub fn start_batch(&mut self) {
        self.rows = 0..0;
    }

    /// The values last until the next call.
    #[inline]
    pub fn write(&mut self, batch: &[Vector], row: usize) -> Slot {
        if !self.rows.contains(&row) {
            self.convert(batch, row);
        }
        let values = &self.ready[(row - self.rows.start) * self.columns.len()..];
        let slot = self.slot.raw();
        // SAFETY: the slot is virtual, and has these columns.
        unsafe {
            if u32::from((*slot).tts_flags) & pg_sys::TTS_FLAG_SHOULDFREE != 0 {
                pg_sys::ExecClearTuple(slot);
            }
            let (datums, nulls) = ((*slot).tts_values, (*slot).tts_isnull);
            for (&(column, _), value) in self.columns.iter().zip(values) {
                datums.add(column).write(value.value);
                nulls.add(column).write(value.isnull);
            }
            (*slot).tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
            (*slot).tts_nvalid = (*(*slot).tts_tupleDescriptor).natts as i16;
        }
        self.slot
    }

    #[inline(never)]
    fn convert(&mut self, batch: &[Vector], first: usize) {
        let width = self.columns.len();
        let ahead = if first == self.rows.end { (self.rows.len() * 4).min(VALUES_AHEAD / width.max(1)) } else { 0 };
        let mut rows = first..first + ahead.max(1);
        rows.end = self.columns.first().map_or(usize::MAX, |&(column, _)| rows.end.min(batch[column].len));
        self.arena.reset();
        self.rows = 0..0;
        if width > 0 && self.ready.len() < rows.len() * width {
            self.ready.resize(rows.len() * width, NULL);
        }
        for (position, &(column, value_type)) in self.columns.iter().enumerate() {
            let mut output = Output { places: &mut self.ready[position..], width, value_type, arena: &mut self.arena };
            let values = &batch[column];
            let nulls = values.nulls.as_deref().map(Vec::as_slice);
            rows.end = match &values.data {
                Data::Dictionary { codes, dictionary } => {
                    output.fill(&dictionary.values, rows.clone(), nulls, |row| codes[row] as usize)
                }
                _ => output.fill(values, rows.clone(), nulls, |row| row),
            };
        }
        self.rows = rows;
    }
}

/// Where one column's datums go: to every `width`th place.
struct Output<'a> {
    places: &'a mut [NullableDatum],
    width: usize,
    value_type: ValueType,
    arena: &'a mut Arena,
}

impl Output<'_> {
    /// `source` gives each row's position in `values`. Returns the end of the rows that were converted.
    #[inline(always)]
    fn fill(
        &mut self,
        values: &Vector,
        rows: Range<usize>,
        nulls: Option<&[bool]>,
        source: impl Fn(usize) -> usize,
    ) -> usize {
        let is_simple =
            values.nulls.as_deref().is_none_or(|own| nulls.is_some_and(|nulls| std::ptr::eq(nulls, own.as_slice())));
        // Each arm is a loop that is compiled for one type and one form.
        match (self.value_type, &values.data) {
            (ValueType::ByValue { bytes }, Data::Int(values)) if is_simple => {
                let values = values.as_slice();
                self.each(ValueType::ByValue { bytes }, rows, nulls, move |row| Scalar::Int(values[source(row)]))
            }
            (ValueType::Float8, Data::Float(values)) if is_simple => {
                self.each(ValueType::Float8, rows, nulls, |row| Scalar::Float(values[source(row)]))
            }
            (ValueType::Varlena, Data::Bytes(values)) if is_simple => {
                self.each(ValueType::Varlena, rows, nulls, |row| Scalar::Bytes(values.get(source(row))))
            }
            (value_type, _) => self.each(value_type, rows, nulls, |row| values.get(source(row))),
        }
    }

    #[inline(always)]
    fn each<'v>(
        &mut self,
        value_type: ValueType,
        rows: Range<usize>,
        nulls: Option<&[bool]>,
        value: impl Fn(usize) -> Scalar<'v>,
    ) -> usize {
        let mut bytes = 0;
        for (index, row) in rows.clone().enumerate() {
            let place = &mut self.places[index * self.width];
            if nulls.is_some_and(|nulls| nulls[row]) {
                *place = NULL;
                continue;
            }
            let value = value(row);
            *place = value_type.datum(value, self.arena);
            if let Scalar::Bytes(content) = value {
                bytes += content.len();
                if bytes > BYTES_AHEAD {
                    return row + 1;
                }
            }
        }
        rows.end
    }
}
