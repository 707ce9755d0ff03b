//! The state of a running `COPY … FROM`: its options, its input, its functions, and what its errors say of the line.

use std::ffi::CStr;
use std::ptr::{null, null_mut};

use ao_vector::functions::{FieldReader, Form};
use ao_vector::records::{Delimited, Forced, Quotes, Splitter, Stop, Syntax};
use ao_vector::{Scalar, VectorBuilder};
use pgrx::PgSqlErrorCode;
use pgrx::pg_sys::{self, Oid};

use super::Destination;
use crate::pg::Error;
use crate::pg::plan::environment::Collation;
use crate::pg::plan::{List, Raw, builtins};
use crate::pg::storage::relation::{Descriptor, Relation};
use crate::pg::storage::slot::Slot;
use crate::pg::sys::{CopyFromStateData, CopySource, EolType};

#[derive(Clone, Copy)]
pub struct Source(*mut CopyFromStateData);

impl Source {
    /// # Safety
    /// The statement must run for as long as the result is used.
    pub(super) unsafe fn new(state: *mut CopyFromStateData) -> Self {
        Self(state)
    }

    #[inline]
    fn state<'a>(self) -> &'a mut CopyFromStateData {
        // SAFETY: the statement is running, and no reference to its state is used after a call that changes it.
        unsafe { &mut *self.0 }
    }

    fn descriptor(self) -> Descriptor {
        // SAFETY: the statement keeps its table open.
        unsafe { Relation::new(self.state().rel) }.descriptor()
    }

    /// Whether much input may be left, and every option is one that batches follow.
    pub(super) fn suits_batches(self) -> bool {
        let state = self.state();
        #[cfg(from_pg16)]
        if !state.opts.default_print.is_null() {
            return false;
        }
        #[cfg(from_pg17)]
        if state.opts.on_error != pg_sys::CopyOnErrorChoice::COPY_ON_ERROR_STOP {
            return false;
        }
        state.copy_src != CopySource::COPY_CALLBACK
            && !(state.raw_reached_eof || state.input_reached_error || state.opts.convert_selectively)
            && state.whereClause.is_null()
            && !self.columns().is_empty()
            && self.syntax().is_some()
    }

    /// The column of each field.
    pub fn columns(self) -> Vec<usize> {
        // SAFETY: it is a list of attribute numbers.
        unsafe { List::<i32>::wrap(self.state().attnumlist) }.iter().map(|number| number as usize - 1).collect()
    }

    fn syntax(self) -> Option<Syntax> {
        let (options, newline) = (&self.state().opts, self.state().eol_type);
        if options.binary {
            return Some(Syntax::Binary);
        }
        // SAFETY: PostgreSQL has filled in the format's defaults and a flag for each column. The marks are single bytes.
        let syntax = unsafe {
            let forced = |column| Forced {
                not_null: *options.force_notnull_flags.add(column),
                null: *options.force_null_flags.add(column),
            };
            Delimited {
                delimiter: *options.delim as u8,
                null: CStr::from_ptr(options.null_print).to_bytes().to_vec(),
                has_returns: newline == EolType::EOL_CRNL,
                quotes: options.csv_mode.then(|| Quotes { quote: *options.quote as u8, escape: *options.escape as u8 }),
                forced: self.columns().into_iter().map(forced).collect(),
            }
        };
        let is_distinct = |mark| ![syntax.delimiter, b'\n', b'\r'].contains(&mark);
        let is_plain = syntax.quotes.is_none_or(|it| is_distinct(it.quote) && is_distinct(it.escape));
        (is_plain && matches!(newline, EolType::EOL_NL | EolType::EOL_CRNL)).then_some(Syntax::Delimited(syntax))
    }

    pub fn splitter(self) -> Splitter {
        Splitter::new(self.syntax().expect("the source suits batches"), self.columns().len())
    }

    pub fn reader(self, column: usize) -> Option<FieldReader> {
        // SAFETY: it only reads a setting.
        let is_utf8 = unsafe { pg_sys::pg_get_client_encoding() } == pg_sys::pg_enc::PG_UTF8 as i32;
        let form = if self.state().opts.binary { Form::Binary { is_utf8 } } else { Form::Text };
        let attribute = &self.descriptor().attributes()[column];
        // A column is converted ahead of the others, and a user's type could change the time zone in between.
        let is_foreign = |other: usize| !builtins::is_builtin(self.descriptor().attributes()[other].atttypid);
        if attribute.atttypid == pg_sys::TIMESTAMPTZOID
            && form == Form::Text
            && self.columns().into_iter().any(is_foreign)
        {
            return None;
        }
        Some(FieldReader::new(
            builtins::known_type(attribute.atttypid)?,
            attribute.atttypmod,
            form,
            &Collation(Oid::INVALID),
        ))
    }

    /// Gives the splitter records, until it is full or the next is one for [`Self::read_row`]. Says whether it is full.
    pub fn fill(self, splitter: &mut Splitter) -> bool {
        let state = self.state();
        state.line_buf_valid = false;
        loop {
            crate::pg::check_for_interrupts();
            let mut line = state.cur_lineno;
            let (bytes, stop) = splitter.take(state.unread(), &mut line);
            state.consume(bytes);
            state.cur_lineno = line;
            if stop != Stop::Incomplete || !state.refill() {
                return stop == Stop::Full;
            }
        }
    }

    /// Has PostgreSQL read and convert the next record, unless the data ends. The row lasts until the next is begun.
    pub fn read_row(self, destination: &Destination) -> Option<Slot> {
        let (slot, context) = (destination.slot(), destination.begin_row());
        slot.clear();
        // SAFETY: the slot is a virtual one of the statement's table.
        unsafe {
            let (values, nulls) = ((*slot.raw()).tts_values, (*slot.raw()).tts_isnull);
            in_memory_of(context, || pg_sys::NextCopyFrom(self.0.cast(), context, values, nulls)).then(|| {
                pg_sys::ExecStoreVirtualTuple(slot.raw());
                slot
            })
        }
    }

    /// The number of the line that errors name, which is the last one read unless it is changed.
    pub fn line(self) -> u64 {
        self.state().cur_lineno
    }

    #[inline]
    pub fn blame(self, line: u64, text: Option<&[u8]>) {
        let state = self.state();
        let text = text.filter(|_| !state.opts.binary);
        (state.cur_lineno, state.line_buf_valid) = (line, text.is_some());
        text.into_iter().for_each(|text| replace(&mut state.line_buf, text));
    }

    /// Has the column's own function convert a field, and adds the value to `values`.
    pub fn convert(self, destination: &Destination, column: usize, field: Scalar<'_>, values: &mut VectorBuilder) {
        let (state, attribute) = (self.state(), &self.descriptor().attributes()[column]);
        let mut buffer = null_mut::<pg_sys::StringInfoData>();
        if let Scalar::Bytes(field) = field {
            replace(&mut state.attribute_buf, field);
            buffer = &raw mut state.attribute_buf;
        }
        // SAFETY: there is a function and a parameter for each column, and the result has the column's type.
        unsafe {
            let (function, parameter) = (state.in_functions.add(column), *state.typioparams.add(column));
            let (is_binary, text) = (state.opts.binary, buffer.as_ref().map_or(null_mut(), |buffer| buffer.data));
            (state.cur_attname, state.cur_attval) = (attribute.attname.data.as_ptr(), text);
            let datum = in_memory_of(destination.row_context(), || match is_binary {
                true => pg_sys::ReceiveFunctionCall(function, buffer, parameter, attribute.atttypmod),
                false => pg_sys::InputFunctionCall(function, text, parameter, attribute.atttypmod),
            });
            if is_binary && buffer.as_ref().is_some_and(|buffer| buffer.cursor != buffer.len) {
                Error::new(PgSqlErrorCode::ERRCODE_INVALID_BINARY_REPRESENTATION, "incorrect binary data format")
                    .raise()
            }
            (state.cur_attname, state.cur_attval) = (null(), null());
            self.descriptor().value_type(column).push(datum, buffer.is_null(), values);
        }
    }

    /// The columns that have no field but a default, in the order in which those are evaluated.
    pub fn defaulted_columns(self) -> Vec<usize> {
        let state = self.state();
        // SAFETY: the map has that many entries.
        (0..state.num_defaults as usize).map(|index| unsafe { *state.defmap.add(index) } as usize).collect()
    }

    /// Adds the default of one of [`Self::defaulted_columns`] to `values`.
    pub fn add_default(self, destination: &Destination, index: usize, values: &mut VectorBuilder) {
        let (state, mut is_null) = (self.state(), false);
        assert!(index < state.num_defaults as usize);
        // SAFETY: the expression has the column's type. Since 16, each column has a place for one.
        unsafe {
            let column = *state.defmap.add(index) as usize;
            let default = *state.defexprs.add(if cfg!(from_pg16) { column } else { index });
            let datum = pg_sys::ExecEvalExprSwitchContext(default, destination.row_context(), &raw mut is_null);
            self.descriptor().value_type(column).push(datum, is_null, values);
        }
    }

    /// Adds to the rows of `pg_stat_progress_copy`.
    pub fn report_rows(self, rows: u64) {
        const ROWS: usize = pg_sys::PROGRESS_COPY_TUPLES_PROCESSED as usize;
        // SAFETY: only this backend writes its entry.
        unsafe {
            if let Some(before) = pg_sys::MyBEEntry.as_ref().map(|entry| entry.st_progress_param[ROWS]) {
                pg_sys::pgstat_progress_update_param(ROWS as i32, before + rows as i64);
            }
        }
    }
}

#[inline]
fn replace(buffer: &mut pg_sys::StringInfoData, bytes: &[u8]) {
    (buffer.len, buffer.cursor) = (0, 0);
    // SAFETY: the buffer is one of PostgreSQL's, and is made large enough for the bytes and a zero.
    unsafe {
        if bytes.len() >= buffer.maxlen as usize {
            pg_sys::enlargeStringInfo(buffer, bytes.len() as i32);
        }
        buffer.data.copy_from_nonoverlapping(bytes.as_ptr().cast(), bytes.len());
        buffer.data.add(bytes.len()).write(0);
    }
    buffer.len = bytes.len() as i32;
}

/// # Safety
/// The context is live.
#[inline]
unsafe fn in_memory_of<R>(context: *mut pg_sys::ExprContext, work: impl FnOnce() -> R) -> R {
    // SAFETY: by the caller's promise. After an error, PostgreSQL's recovery chooses the current memory.
    unsafe {
        let previous = pg_sys::MemoryContextSwitchTo((*context).ecxt_per_tuple_memory);
        let result = work();
        pg_sys::MemoryContextSwitchTo(previous);
        result
    }
}
