//! Arrow IPC files and streams. Feather files of version 2 are the former.

use std::io::BufReader;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use arrow_array::RecordBatchReader;
use arrow_ipc::reader::{FileReader, StreamReader};

use super::content::ARROW_FILE;
use super::stored::{Counted, Stored};
use super::{Description, Pass, RowSink, arrow};

pub fn describe(data: &Stored) -> Result<Description> {
    open(data, Pass::Look, &AtomicU64::new(0), |batches| {
        Ok(Description { columns: arrow::columns_of(&batches.schema()), rows: None, bytes: data.size() })
    })
}

pub fn read(data: &Stored, pass: Pass, sink: &mut impl RowSink) -> Result<()> {
    let consumed = AtomicU64::new(0);
    open(data, pass, &consumed, |batches| {
        let mut start = 0;
        for batch in batches {
            let end = consumed.load(Ordering::Relaxed).min(data.size());
            if arrow::send(&batch?, start..end, sink)?.is_break() {
                break;
            }
            start = end;
        }
        Ok(())
    })
}

fn open<T>(
    data: &Stored,
    pass: Pass,
    consumed: &AtomicU64,
    work: impl FnOnce(&mut dyn RecordBatchReader) -> Result<T>,
) -> Result<T> {
    if data.head()?.starts_with(ARROW_FILE) {
        return work(&mut FileReader::try_new(Counted(data.as_file()?, consumed), None)?);
    }
    data.read(pass, consumed, |bytes, _| work(&mut StreamReader::try_new(BufReader::new(bytes), None)?))
}
