//! `pg_aoload` beside psql's `\copy` and pgloader: on clean files, on files with bad rows, and on a tiny one.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use ao_tests::{Run, process_kilobytes, release_directory};

use crate::dataset::{Dataset, cached};
use crate::lab::{AO_COLUMN, HEAP, Lab, Layout};
use crate::report::{Bound, figure, row};
use crate::{Options, output_directory, timing};

const RUNS: usize = 2;
/// pgloader is timed on the start of a file, and its time is scaled up.
const PGLOADER_ROWS: usize = 300_000;
const DIRTY_ROWS: usize = 1_000_000;
const SMALL_ROWS: usize = 100;

/// Spoils a row, given the row before it.
type Fault = fn(&str, &str) -> String;

/// A table named `loaded`, made anew for each run.
struct Target<'a> {
    lab: &'a Lab<'a>,
    layout: Layout,
    create: String,
}

impl Target<'_> {
    fn new<'a>(lab: &'a Lab, layout: Layout, dataset: Dataset, table: &str, constraint: &str) -> Target<'a> {
        let create = dataset.create_statement(table).replacen(table, "loaded", 1);
        let add = if constraint.is_empty() { String::new() } else { format!("ALTER TABLE loaded ADD {constraint}") };
        Target { lab, layout, create: format!("DROP TABLE IF EXISTS loaded; {create}; {add}") }
    }

    fn name(&self) -> String {
        format!("{}.loaded", self.layout.name)
    }

    /// The best time of `runs`, each of which must leave `rows` rows.
    fn time(&self, runs: usize, rows: usize, mut load: impl FnMut()) -> f64 {
        let mut session = self.lab.session(self.layout);
        let run = |_| {
            session.run(&self.create);
            session.run("CHECKPOINT");
            let (time, ()) = timing::time(&mut load);
            assert_eq!(session.number("SELECT count(*) FROM loaded"), rows as i64);
            session.run("DROP TABLE loaded");
            time
        };
        (0..runs).map(run).fold(f64::INFINITY, f64::min)
    }

    fn psql(&self, file: &Path, rows: usize) -> f64 {
        let copy =
            format!("\\copy {} FROM '{}' CSV HEADER", self.name(), file.display().to_string().replace('\'', "''"));
        self.time(RUNS, rows, || drop(self.lab.database.psql(&copy)))
    }

    /// Also gives the most memory that a run held, in MB.
    fn pg_aoload(&self, file: &Path, rows: usize) -> (f64, f64) {
        let (rejects, mut memory) = (output_directory().join("rejects"), 0.0);
        let time = self.time(RUNS, rows, || {
            let mut command = self.lab.database.client(release_directory().join("pg_aoload"));
            command.args(["--quiet", "--jobs", "2", "--table", &self.name(), "--reject-dir"]).arg(&rejects).arg(file);
            memory = peak_memory(command.stderr(Stdio::null())).max(memory);
        });
        fs::remove_dir_all(rejects).ok();
        (time, memory)
    }

    fn pgloader(&self, file: &Path, rows: usize) -> Option<f64> {
        Command::new("pgloader").arg("--version").output().ok()?;
        let database = &self.lab.database;
        let script = output_directory().join("pgloader.load");
        let text = format!(
            "LOAD CSV FROM '{}' INTO postgresql://postgres@unix:{}:5432/{} TARGET TABLE {}
             WITH skip header = 1, fields optionally enclosed by '\"', fields escaped by double-quote,
                  fields terminated by ',', workers = 4, concurrency = 2;",
            file.display(),
            database.server().directory().display(),
            database.name(),
            self.name()
        );
        fs::write(&script, text).expect("the target directory is writable");
        let mut command = Command::new("pgloader");
        command.arg("--root-dir").arg(output_directory().join("pgloader")).arg(script);
        Some(self.time(1, rows, || drop(command.run())))
    }
}

/// Runs a program to its end, watching the kernel's record of its largest resident size.
fn peak_memory(command: &mut Command) -> f64 {
    let mut child = command.spawn().expect("make builds the loader");
    let (pid, has_ended) = (child.id(), AtomicBool::new(false));
    thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut kilobytes = 0;
            while !has_ended.load(Ordering::Relaxed) {
                kilobytes = process_kilobytes(pid, "VmHWM").unwrap_or(kilobytes);
                thread::park_timeout(Duration::from_millis(20));
            }
            kilobytes as f64 / 1024.0
        });
        child.wait().expect("it was started");
        has_ended.store(true, Ordering::Relaxed);
        watcher.thread().unpark();
        watcher.join().expect("the watcher does not panic")
    })
}

fn lines_of(file: &Path) -> impl Iterator<Item = String> {
    BufReader::new(File::open(file).expect("the file was made")).lines().map(|line| line.expect("it is text"))
}

/// The header and the first rows of a file, with every hundredth row spoilt.
fn excerpt(file: &Path, name: &str, rows: usize, spoil: Fault) -> PathBuf {
    cached(file.with_extension(format!("{name}-{rows}.csv")), |path| {
        let mut out = BufWriter::new(File::create(path).expect("the target directory is writable"));
        let mut previous = String::new();
        for (index, line) in lines_of(file).take(rows + 1).enumerate() {
            let is_spoilt = index > 0 && index.is_multiple_of(100);
            writeln!(out, "{}", if is_spoilt { spoil(&line, &previous) } else { line.clone() })
                .expect("the disk has room");
            previous = line;
        }
        out.flush().expect("the disk has room");
    })
}

fn clean_excerpt(file: &Path, rows: usize) -> PathBuf {
    excerpt(file, "clean", rows, |line, _| line.to_owned())
}

pub fn run(lab: &mut Lab, options: &Options) {
    lab.report.heading("The loader");
    let memory = large_files(lab, options).max(bad_rows(lab, options.tpch()));
    lab.report.target("Loader: memory, MB", memory, Bound::AtMost(200.0));

    let small = clean_excerpt(&options.tpch().csv("lineitem", &lab.database), SMALL_ROWS);
    let (time, _) = Target::new(lab, AO_COLUMN, options.tpch(), "lineitem", "").pg_aoload(&small, SMALL_ROWS);
    lab.report.paragraph(&format!("A load of {SMALL_ROWS} rows takes {} ms from start to exit.", figure(time)));
    lab.report.target("Loader: a small load, ms", time, Bound::AtMost(50.0));
}

fn large_files(lab: &mut Lab, options: &Options) -> f64 {
    let (mut table_rows, mut most_memory) = (Vec::new(), 0.0);
    for (dataset, table) in [(options.tpch(), "lineitem"), (options.events(), "events")] {
        let file = dataset.csv(table, &lab.database);
        let rows = lines_of(&file).count() - 1;
        let [heap, ao_column] = [HEAP, AO_COLUMN].map(|layout| Target::new(lab, layout, dataset, table, ""));
        let psql = heap.psql(&file, rows);
        let part = rows.min(PGLOADER_ROWS);
        let pgloader = heap.pgloader(&clean_excerpt(&file, part), part).map(|time| time * rows as f64 / part as f64);
        let (into_heap, _) = heap.pg_aoload(&file, rows);
        let (into_ao, memory) = ao_column.pg_aoload(&file, rows);

        let mut cells = row(table, [psql / 1000.0, into_heap / 1000.0, into_ao / 1000.0, memory]);
        cells.insert(2, pgloader.map_or("not installed".to_owned(), |time| figure(time / 1000.0)));
        table_rows.push(cells);
        lab.report.target(
            &format!("Loader: {table} into ao_column, speed against \\copy"),
            psql / into_ao,
            Bound::AtLeast(4.0),
        );
        most_memory = memory.max(most_memory);
    }
    lab.report.paragraph(&format!(
        "Seconds for one CSV file, the best of {RUNS} runs. pgloader's are scaled up from one run on {PGLOADER_ROWS} rows."
    ));
    let header = ["File", "\\copy, heap", "pgloader, heap", "pg_aoload, heap", "pg_aoload, ao_column", "Memory, MB"];
    lab.report.table(&header, &table_rows);
    most_memory
}

fn bad_rows(lab: &mut Lab, tpch: Dataset) -> f64 {
    let file = tpch.csv("lineitem", &lab.database);
    let rows = (lines_of(&file).count() - 1).min(DIRTY_ROWS);
    let negate: Fault = |line, _| format!("-{line}");
    let cases: [(&str, &str, &str, Fault, f64); 5] = [
        ("a field too many", "field", "", |line, _| format!("{line},x"), 2.0),
        ("not a number", "word", "", |line, _| format!("x{line}"), 2.0),
        ("check constraint", "negative", "CHECK (l_orderkey > 0)", negate, 5.0),
        ("foreign key", "negative", "FOREIGN KEY (l_orderkey) REFERENCES public.order_keys", negate, 5.0),
        ("primary key", "repeat", "PRIMARY KEY (l_orderkey, l_linenumber)", |_, previous| previous.to_owned(), 5.0),
    ];
    lab.database.session().run(&format!(
        "CREATE TABLE order_keys AS SELECT generate_series(1, {rows} * 2); ALTER TABLE order_keys ADD PRIMARY KEY (generate_series);
         ANALYZE order_keys"
    ));
    let (mut table_rows, mut most_memory) = (Vec::new(), 0.0);
    for (fault, name, constraint, spoil, limit) in cases {
        let target = Target::new(lab, AO_COLUMN, tpch, "lineitem", constraint);
        let (clean, _) = target.pg_aoload(&clean_excerpt(&file, rows), rows);
        let (dirty, memory) = target.pg_aoload(&excerpt(&file, name, rows, spoil), rows - rows / 100);
        table_rows.push(row(fault, [clean / 1000.0, dirty / 1000.0, dirty / clean, memory]));
        lab.report.target(
            &format!("Loader: 1% bad rows ({fault}), time against none"),
            dirty / clean,
            Bound::AtMost(limit),
        );
        most_memory = memory.max(most_memory);
    }
    lab.database.session().run("DROP TABLE order_keys");
    lab.report.paragraph(&format!("Seconds for {rows} rows of lineitem into ao_column, when one in a hundred is bad."));
    lab.report.table(&["Fault", "Clean", "1% bad", "Ratio", "Memory, MB"], &table_rows);
    most_memory
}
