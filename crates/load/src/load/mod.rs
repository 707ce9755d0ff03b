//! The pipeline that fills one table.
//!
//! Readers cut the inputs into pieces at record boundaries and queue them in batches. Each connection's writer takes a
//! batch, and has a formatter turn its pieces into COPY data as it sends them. A batch holds only the places of its
//! pieces, in the input or in a temporary file, so it can be large and can be read again after a bad row.

mod format;
mod judge;
mod ledger;
mod reader;
mod rejects;
mod screen;
mod shelf;
mod sift;
mod stage;
mod survey;
mod writer;

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};
use rejects::RejectFile;
use writer::Writers;

use crate::db::journal::Journal;
use crate::db::{Crew, Failure, Table};
use crate::inspect::Estimate;
use crate::job::{Job, Load};
use crate::layout::Layout;
use crate::memory::{Budget, LONG_RECORD_READING};
use crate::report::{Report, TableId};
use crate::source::Input;

/// The rows of one segment file of an append-optimized table.
const MAX_BATCH_LINES: u64 = 1 << 20;
/// Smaller batches would make poor segment files, and gain little from running in parallel.
const MIN_BATCH: Estimate = Estimate { bytes: 8 << 20, lines: 1 << 17 };

/// An input that is ready to load.
pub struct Source {
    pub input: Input,
    pub layout: Layout,
    /// Lines that an earlier run has dealt with, in order.
    pub done: Vec<Range<u64>>,
    rejects: RejectFile,
}

impl Source {
    pub fn new(input: Input, layout: Layout) -> Self {
        Self { input, layout, done: Vec::new(), rejects: RejectFile::default() }
    }
}

/// A table with all that is to go into it.
pub struct TableLoad {
    pub load: Load,
    pub table: Table,
    pub sources: Vec<Source>,
    pub estimate: Estimate,
    pub id: TableId,
}

#[derive(Clone, Copy)]
pub enum Commit<'a> {
    /// Each batch is a transaction, which records itself.
    EachBatch(&'a Journal),
    /// The caller has begun a transaction, and will end it.
    ByCaller,
}

/// What every stage of the pipeline works within.
#[derive(Clone, Copy)]
struct Scope<'a> {
    load: &'a TableLoad,
    job: &'a Job,
    report: &'a Report,
    commit: Commit<'a>,
    failure: &'a Failure,
}

/// Whole records of one source.
struct Piece {
    source: usize,
    lines: Range<u64>,
    file: Arc<File>,
    offset: u64,
    length: usize,
    /// Its share of the input's stored size.
    stored_bytes: u64,
}

type Batch = Vec<Piece>;

impl Piece {
    fn read<'a>(&self, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        buffer.resize(self.length, 0);
        self.file.read_exact_at(buffer, self.offset).context("cannot read the input again")?;
        Ok(buffer)
    }
}

impl TableLoad {
    pub fn locations(&self) -> Vec<&str> {
        self.sources.iter().map(|source| source.input.location.as_str()).collect()
    }

    /// Whether it is likely to make a single batch, however many connections there are.
    pub fn is_small(&self, job: &Job) -> bool {
        self.estimate.bytes < MIN_BATCH.bytes.min(job.batch_bytes) && self.estimate.lines < MIN_BATCH.lines
    }

    /// The size at which a batch is closed: such that the connections get equally many, of equal size.
    fn batch_size(&self, job: &Job, jobs: usize) -> Estimate {
        // A row may refer to a later one, which only one statement for all of them allows.
        if self.table.refers_to_itself() {
            return Estimate { bytes: u64::MAX, lines: u64::MAX };
        }
        let Estimate { bytes, lines } = self.estimate;
        let largest = Estimate { bytes: job.batch_bytes, lines: MAX_BATCH_LINES };
        if self.is_small(job) || jobs == 1 {
            return largest;
        }
        let batches = bytes.div_ceil(largest.bytes).max(lines.div_ceil(largest.lines)).next_multiple_of(jobs as u64);
        let worthwhile = (bytes / MIN_BATCH.bytes).max(lines / MIN_BATCH.lines).max(1);
        // The slack keeps a low estimate from leaving a tiny last batch.
        let share = |total: u64| total / batches.min(worthwhile) * 17 / 16;
        // Typed sources know their rows better than their size.
        if lines >= MIN_BATCH.lines && self.sources.iter().all(|source| source.layout.typed().is_some()) {
            return Estimate { lines: largest.lines.min(share(lines)), ..largest };
        }
        Estimate { bytes: largest.bytes.min(share(bytes)), ..largest }
    }

    pub fn run(&self, job: &Job, report: &Report, commit: Commit, crew: &mut Crew) -> Result<()> {
        let started = Instant::now();
        report.show_activity(&self.table.name);
        let size = self.batch_size(job, crew.jobs);
        let readers =
            if self.is_small(job) || self.table.refers_to_itself() { 1 } else { crew.jobs.min(self.sources.len()) };
        let (failure, next_source) = (Failure::default(), AtomicUsize::new(0));
        let scope = Scope { load: self, job, report, commit, failure: &failure };
        let writers = Writers::new(scope);
        let long_records = &Budget::new(LONG_RECORD_READING);
        let (sender, batches) = crossbeam_channel::bounded(0);
        thread::scope(|threads| {
            let next_source = &next_source;
            for sender in std::iter::repeat_n(sender, readers) {
                threads
                    .spawn(move || scope.failure.record(reader::read(scope, size, next_source, long_records, &sender)));
            }
            crew.share(batches, &failure, |connection, batch| writers.write(connection, &batch));
        });
        report.update(self.id, |table| table.seconds = started.elapsed().as_secs_f64());
        failure.into_result()
    }
}
