//! Everything that the user is told: notes, rejected rows, progress, and the statistics behind the summary.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::{DecimalBytes, HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};
use parking_lot::Mutex;
use serde::Serialize;

const SIZED_BAR: &str = "{prefix} [{wide_bar}] {percent}%, {decimal_bytes_per_sec}, {eta} left, {msg} rows stored";
const UNSIZED_BAR: &str = "{prefix} {spinner} {elapsed}, {msg} rows stored";
const MAX_STEP_CHARACTERS: usize = 60;

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Loaded,
    Rejects,
    Failed,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Counts {
    pub read: u64,
    pub loaded: u64,
    pub rejected: u64,
    /// Lines that are not rows: titles, headers, blank lines, padding and deleted records.
    pub skipped: u64,
    pub bytes: u64,
}

#[derive(Default, Serialize)]
pub struct TableSummary {
    pub table: String,
    pub files: usize,
    #[serde(flatten)]
    pub counts: Counts,
    /// By unfinished runs that this one continues.
    pub loaded_earlier: u64,
    pub rejected_earlier: u64,
    pub reject_files: Vec<String>,
    pub seconds: f64,
}

#[derive(Serialize)]
struct Step {
    step: &'static str,
    subject: String,
    seconds: f64,
}

#[derive(Default, Serialize)]
struct Summary {
    status: Status,
    error: Option<String>,
    dry_run: bool,
    tables: Vec<TableSummary>,
    steps: Vec<Step>,
    seconds: f64,
}

/// Identifies a table's statistics.
#[derive(Clone, Copy)]
pub struct TableId(usize);

pub struct Report {
    summary: Mutex<Summary>,
    bar: ProgressBar,
    quiet: bool,
    started: Instant,
}

impl Counts {
    pub fn add(&mut self, other: Self) {
        self.read += other.read;
        self.loaded += other.loaded;
        self.rejected += other.rejected;
        self.skipped += other.skipped;
        self.bytes += other.bytes;
    }
}

/// Text from files goes to terminals and logs, where control characters would do harm.
pub fn printable(text: &str, max_characters: usize) -> String {
    let mut shown = String::new();
    for (index, character) in text.chars().enumerate() {
        match character {
            _ if index == max_characters => return shown + "...",
            _ if character.is_control() => shown.extend(character.escape_default()),
            _ => shown.push(character),
        }
    }
    shown
}

impl Report {
    pub fn new(quiet: bool, dry_run: bool) -> Self {
        let summary = Mutex::new(Summary { dry_run, ..Summary::default() });
        Self { summary, bar: ProgressBar::hidden(), quiet, started: Instant::now() }
    }

    pub fn note(&self, note: impl Display) {
        if !self.quiet {
            self.print(&format!("{note}\n"));
        }
    }

    pub fn warn(&self, warning: impl Display) {
        self.print(&format!("warning: {warning}\n"));
    }

    /// A closed standard error is no reason to give up a load.
    pub fn print(&self, lines: &str) {
        self.bar.suspend(|| io::stderr().write_all(lines.as_bytes())).ok();
    }

    pub fn add_table(&self, summary: TableSummary) -> TableId {
        let tables = &mut self.summary.lock().tables;
        tables.push(summary);
        TableId(tables.len() - 1)
    }

    pub fn update(&self, table: TableId, change: impl FnOnce(&mut TableSummary)) {
        change(&mut self.summary.lock().tables[table.0]);
    }

    /// Shows progress from now on, if standard error is a terminal. `bytes` is the size of all inputs, if known.
    pub fn start_bar(&self, bytes: Option<u64>) {
        let target = ProgressDrawTarget::stderr();
        if self.quiet || target.is_hidden() {
            return;
        }
        let style = ProgressStyle::with_template(if bytes.is_some() { SIZED_BAR } else { UNSIZED_BAR });
        self.bar.set_style(style.expect("the template is valid").progress_chars("=> "));
        self.bar.set_length(bytes.unwrap_or(0));
        self.bar.set_message("0");
        self.bar.set_draw_target(target);
        self.bar.enable_steady_tick(Duration::from_millis(200));
    }

    pub fn show_activity(&self, activity: &str) {
        self.bar.set_prefix(printable(activity, MAX_STEP_CHARACTERS));
    }

    /// Moves the bar by stored bytes: forward as they are sent, and back when they will be sent again.
    pub fn advance(&self, bytes: i64) {
        if bytes < 0 { self.bar.dec(bytes.unsigned_abs()) } else { self.bar.inc(bytes.unsigned_abs()) }
    }

    /// Counts what a transaction has loaded. Its rejected rows are counted before that.
    pub fn count(&self, table: TableId, counts: Counts) {
        let tables = &mut self.summary.lock().tables;
        tables[table.0].counts.add(counts);
        self.show_rows(tables.iter().map(|table| table.counts.loaded).sum());
    }

    pub fn show_rows(&self, rows: u64) {
        self.bar.set_message(HumanCount(rows).to_string());
    }

    pub fn end_bar(&self) {
        self.bar.finish_and_clear();
    }

    /// Adds to a table's rejected rows, and returns their number in all tables, earlier runs included.
    pub fn count_rejects(&self, table: TableId, rejected: u64) -> u64 {
        let tables = &mut self.summary.lock().tables;
        tables[table.0].counts.add(Counts { read: rejected, rejected, ..Counts::default() });
        tables.iter().map(|table| table.counts.rejected + table.rejected_earlier).sum()
    }

    /// After the rollback of a transaction that held the table's whole load.
    pub fn unload(&self, table: TableId) {
        self.update(table, |table| table.counts.loaded = 0);
    }

    pub fn timed<T>(&self, step: &'static str, subject: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.show_activity(step);
        let started = Instant::now();
        let value = work()?;
        self.summary.lock().steps.push(Step {
            step,
            subject: subject.to_owned(),
            seconds: started.elapsed().as_secs_f64(),
        });
        Ok(value)
    }

    pub fn finish(self, result: Result<()>, json: bool) -> Status {
        self.end_bar();
        let mut summary = std::mem::take(&mut *self.summary.lock());
        summary.seconds = self.started.elapsed().as_secs_f64();
        summary.error = result.err().map(|error| format!("{error:#}"));
        if summary.error.is_some() {
            summary.status = Status::Failed;
        } else if summary.tables.iter().any(|table| table.counts.rejected + table.rejected_earlier > 0) {
            summary.status = Status::Rejects;
        }
        let text = match json {
            true => serde_json::to_string_pretty(&summary).expect("the summary is plain data") + "\n",
            false if self.quiet || summary.tables.is_empty() => String::new(),
            false => summary.to_text(),
        };
        // The exit status must tell what happened to the rows, even if nobody reads the summary.
        io::stdout().write_all(text.as_bytes()).ok();
        for file in summary.tables.iter().flat_map(|table| &table.reject_files) {
            self.print(&format!("rejected rows are in {file}\n"));
        }
        if let Some(error) = &summary.error {
            self.print(&format!("pg_aoload: error: {error}\n"));
        }
        summary.status
    }
}

impl Summary {
    fn to_text(&self) -> String {
        let time = |seconds: f64| format!("{seconds:.3} s");
        let counted = |label: &str, counts: Counts, seconds| {
            let numbers = [counts.read, counts.loaded, counts.rejected, counts.skipped].map(|count| count.to_string());
            [&[label.to_owned()], &numbers[..], &[DecimalBytes(counts.bytes).to_string(), time(seconds)]].concat()
        };
        let loaded = if self.dry_run { "would load" } else { "loaded" };
        let mut rows = vec![["", "read", loaded, "rejected", "skipped", "bytes", "time"].map(str::to_owned).to_vec()];
        let mut total = Counts::default();
        for table in &self.tables {
            total.add(table.counts);
            rows.push(counted(&table.table, table.counts, table.seconds));
        }
        for step in &self.steps {
            let subject = step.subject.split_whitespace().collect::<Vec<_>>().join(" ");
            let label = printable(&format!("{}: {subject}", step.step), MAX_STEP_CHARACTERS);
            rows.push([vec![label], vec![String::new(); 5], vec![time(step.seconds)]].concat());
        }
        rows.push(counted("total", total, self.seconds));

        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
        let line = |row: &Vec<String>| {
            let numbers = row.iter().zip(&widths).skip(1).map(|(cell, width)| format!("  {cell:>width$}"));
            format!("{:<width$}{}\n", row[0], numbers.collect::<String>(), width = widths[0])
        };
        rows.iter().map(line).collect()
    }
}
