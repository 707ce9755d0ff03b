//! The record batches of `ao.export`, which arrive as the rows of a binary `COPY`.

use std::io::{self, Cursor, Read};
use std::thread;

use anyhow::{Result, bail};
use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_schema::{ArrowError, SchemaRef};

use crate::db::{Connection, ServerError, array_literal, quote_literal};
use crate::report::Report;

/// Before the first row of a binary `COPY`.
const HEADER_BYTES: u64 = 19;
/// Before each row's one value: the number of values, and its length.
const ROW_PREFIX_BYTES: u64 = 2 + 4;
const BATCHES_AHEAD: usize = 4;

struct Pieces<'a> {
    connection: &'a mut Connection,
    message: Cursor<Vec<u8>>,
    header_bytes: u64,
}

impl Read for Pieces<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.message.position() >= self.message.get_ref().len() as u64 {
            self.message.get_mut().clear();
            if !self.connection.copy_read(self.message.get_mut()).map_err(io::Error::other)? {
                return Ok(0);
            }
            self.message.set_position(std::mem::take(&mut self.header_bytes) + ROW_PREFIX_BYTES);
        }
        self.message.read(out)
    }
}

pub struct Batches<'a>(StreamReader<Pieces<'a>>);

impl<'a> Batches<'a> {
    pub fn start(connection: &'a mut Connection, query: &str, as_text: &[String]) -> Result<Self> {
        let names = String::from_utf8(array_literal(as_text.iter().map(Some)))?;
        let [query, names] = [query, &names].map(quote_literal);
        connection.execute(&format!("COPY (SELECT ao.export({query}, {names})) TO STDOUT (FORMAT binary)"))?;
        let pieces = Pieces { connection, message: Cursor::default(), header_bytes: HEADER_BYTES };
        Ok(Self(StreamReader::try_new(pieces, None).map_err(cause)?))
    }

    pub fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    /// Reads ahead while `write` works. Returns the number of rows, once the server has reported success.
    pub fn drain(mut self, report: &Report, mut write: impl FnMut(&RecordBatch) -> Result<()>) -> Result<u64> {
        let (mut rows, (sender, receiver)) = (0, crossbeam_channel::bounded(BATCHES_AHEAD));
        thread::scope(|scope| {
            let reader = &mut self.0;
            scope.spawn(move || {
                for batch in reader {
                    let has_failed = batch.is_err();
                    if sender.send(batch).is_err() || has_failed {
                        break;
                    }
                }
            });
            receiver.into_iter().try_for_each(|batch| {
                let batch = batch.map_err(cause)?;
                rows += batch.num_rows() as u64;
                report.show_rows(rows);
                write(&batch)
            })
        })?;
        match self.0.get_mut().read(&mut [0]).map_err(|error| cause(error.into()))? {
            0 => Ok(rows),
            _ => bail!("the server's data goes on after its end"),
        }
    }
}

/// The server's error, if that is what ended the stream.
fn cause(error: ArrowError) -> anyhow::Error {
    match error {
        ArrowError::IoError(_, error) => error.downcast::<ServerError>().map_or_else(Into::into, Into::into),
        other => other.into(),
    }
}
