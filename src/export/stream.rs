//! A plan's rows as an Arrow IPC stream.

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, Schema, SchemaRef};
use pgrx::PgSqlErrorCode::{ERRCODE_DATA_EXCEPTION, ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE, ERRCODE_UNDEFINED_COLUMN};

use super::arrays::{ArrayBuilder, Misfit};
use crate::executor::Results;
use crate::pg::Error;
use crate::pg::export::pieces::Encoder;
use crate::pg::export::types::ResultColumn;
use crate::pg::plan::PlanState;

/// A record batch is closed once it has this many bytes or rows.
const RECORD_BATCH_BYTES: usize = 1 << 20;
const RECORD_BATCH_ROWS: usize = 1 << 17;

pub struct Stream {
    results: Results,
    schema: SchemaRef,
    arrays: Vec<ArrayBuilder>,
    writer: StreamWriter<Vec<u8>>,
}

impl Encoder for Stream {
    fn new(top: PlanState, as_text: &[String]) -> Self {
        let columns = ResultColumn::all_of(top);
        let names: Vec<_> = columns.iter().map(ResultColumn::name).collect();
        if let Some(unknown) = as_text.iter().find(|name| !names.contains(name)) {
            Error::new(ERRCODE_UNDEFINED_COLUMN, format!("the query has no column \"{unknown}\"")).raise();
        }
        let start = |(column, name): (&ResultColumn, &String)| match ArrayBuilder::of_values(column.base_type())
            .filter(|_| !as_text.contains(name))
        {
            Some(array) => (array, column.value),
            None => (ArrayBuilder::of_texts(column.base_type().0), column.utf8_text()),
        };
        let (arrays, outputs): (Vec<_>, Vec<_>) = columns.iter().zip(&names).map(start).unzip();
        let fields: Vec<_> = arrays.iter().zip(&names).map(|(array, name)| array.field(name)).collect();
        let schema = Arc::new(Schema::new(fields));
        let writer = checked(StreamWriter::try_new(Vec::new(), &schema));
        Self { results: Results::new(top, outputs.into_iter().collect()), schema, arrays, writer }
    }

    fn encode(&mut self, out: &mut Vec<u8>) -> Option<u64> {
        let rows = self.fill_arrays();
        out.append(self.writer.get_mut());
        std::mem::swap(out, self.writer.get_mut());
        checked(if rows == 0 { self.writer.finish() } else { self.write_record_batch(rows) });
        std::mem::swap(out, self.writer.get_mut());
        (rows > 0).then_some(rows as u64)
    }
}

impl Stream {
    /// Returns the number of rows.
    fn fill_arrays(&mut self) -> usize {
        let mut rows = 0;
        while rows < RECORD_BATCH_ROWS
            && self.arrays.iter().map(ArrayBuilder::bytes).sum::<usize>() < RECORD_BATCH_BYTES
            && let Some(batch) = self.results.next_batch()
        {
            for ((array, values), field) in self.arrays.iter_mut().zip(&batch.columns).zip(self.schema.fields()) {
                array.append(values).unwrap_or_else(|misfit| refuse(field.name(), misfit));
            }
            rows += batch.len;
        }
        rows
    }

    fn write_record_batch(&mut self, rows: usize) -> Result<(), ArrowError> {
        let arrays = self.arrays.iter_mut().map(|array| array.finish().map(arrow_array::make_array));
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        self.writer.write(&RecordBatch::try_new_with_options(
            self.schema.clone(),
            arrays.collect::<Result<_, _>>()?,
            &options,
        )?)
    }
}

/// `pg_aoexport` finds the column's name in this message.
fn refuse(column: &str, Misfit(why): Misfit) -> ! {
    Error::new(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE, format!("Arrow cannot hold a value of column \"{column}\""))
        .detail(why)
        .hint("Cast the column to text, or name it in the argument as_text.")
        .raise()
}

/// The library refuses only damaged text.
fn checked<T>(result: Result<T, ArrowError>) -> T {
    result.unwrap_or_else(|error| Error::new(ERRCODE_DATA_EXCEPTION, format!("cannot write Arrow: {error}")).raise())
}
