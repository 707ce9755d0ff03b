//! Arrow IPC files and streams. Feather files of version 2 are the former.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::{ControlFlow, Range};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use arrow_array::RecordBatchReader;
use arrow_ipc::reader::{FileReader, StreamReader, read_footer_length};

use super::content::{ARROW_FILE, require_one_file};
use super::stored::{Counted, Stored};
use super::{Description, Pass, RowSink, arrow};

const SIGNATURE: &[u8] = b"ARROW1";

pub fn describe(data: &Stored) -> Result<Description> {
    let mut columns = Vec::new();
    each_stream(data, Pass::Look, &AtomicU64::new(0), |batches| {
        columns = arrow::columns_of(&batches.schema());
        Ok(ControlFlow::Break(()))
    })?;
    Ok(Description { columns, rows: None, bytes: data.size() })
}

pub fn read(data: &Stored, pass: Pass, sink: &mut impl RowSink) -> Result<()> {
    let (consumed, mut start, mut first) = (AtomicU64::new(0), 0, None);
    each_stream(data, pass, &consumed, |batches| {
        let schema = batches.schema();
        let first = first.get_or_insert_with(|| schema.clone());
        ensure!(first.fields() == schema.fields(), "a stream with other columns follows the first");
        for batch in batches {
            let end = consumed.load(Ordering::Relaxed).min(data.size());
            if arrow::send(&batch?, start..end, sink)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            start = end;
        }
        Ok(ControlFlow::Continue(()))
    })
}

/// Streams may follow each other, as `cat` leaves them.
fn each_stream(
    data: &Stored,
    pass: Pass,
    consumed: &AtomicU64,
    mut work: impl FnMut(&mut dyn RecordBatchReader) -> Result<ControlFlow<()>>,
) -> Result<()> {
    if data.head()?.starts_with(ARROW_FILE) {
        let file = data.as_file()?;
        let mut batches = FileReader::try_new(Counted(&file, consumed), None)?;
        require_one_file(&file, after_batches(&file)?, SIGNATURE)?;
        return work(&mut batches).map(drop);
    }
    data.read(pass, consumed, |bytes, _| {
        let mut bytes = BufReader::new(bytes);
        while work(&mut StreamReader::try_new(&mut bytes, None)?)?.is_continue() && !bytes.fill_buf()?.is_empty() {}
        Ok(())
    })
}

/// The bytes between a file's last record batch and its footer, which the library has accepted.
fn after_batches(file: &File) -> Result<Range<u64>> {
    let mut tail = [0; size_of::<u32>() + SIGNATURE.len()];
    let footer_end = file.metadata()?.len() - tail.len() as u64;
    file.read_exact_at(&mut tail, footer_end)?;
    let mut footer = vec![0; read_footer_length(tail)?];
    let footer_start = footer_end - footer.len() as u64;
    file.read_exact_at(&mut footer, footer_start)?;
    let blocks = arrow_ipc::root_as_footer(&footer).ok().context("the footer is damaged")?.recordBatches();
    let ends = blocks.into_iter().flatten().map(|block| block.offset().saturating_add(block.bodyLength()));
    Ok(ends.max().unwrap_or(0) as u64..footer_start)
}
