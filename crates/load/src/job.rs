//! Turns the command line or a job file into a validated description of the work. Errors here are wrong usage.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::cli::{Cli, DropIndexes, Format, RunOptions, TableOptions};
use crate::db::Login;
use crate::encoding::Encoding;
use crate::parse::{FixedField, Quoting};
use crate::value::dates::DateFormat;
use crate::value::decimals::DecimalMark;

const DEFAULT_BATCH_BYTES: usize = 128 << 20;
const DEFAULT_MAX_RECORD_BYTES: usize = 16 << 20;
const DEFAULT_MAX_JOBS: usize = 8;
const MAX_JOBS: usize = 256;

pub struct Job {
    pub login: Login,
    pub may_ask_password: bool,
    pub settings: Vec<(String, String)>,
    pub from: Option<String>,
    /// With `from`, a load without a table stands for all the tables there.
    pub loads: Vec<Load>,
    pub before: Vec<String>,
    pub after: Vec<String>,
    pub jobs: usize,
    pub batch_bytes: u64,
    pub max_rejects: Option<u64>,
    pub reject_dir: Option<PathBuf>,
    pub single_transaction: bool,
    pub restart: bool,
    pub dry_run: bool,
    pub json: bool,
    pub quiet: bool,
}

/// What to put in one table.
#[derive(Clone)]
pub struct Load {
    pub table: String,
    pub sources: Vec<String>,
    pub pattern: Option<glob::Pattern>,
    pub reading: Reading,
    /// The access method with which to create the table if it is missing.
    pub create: Option<String>,
    pub columns_only: bool,
    pub truncate: bool,
    pub drop_indexes: Option<DropIndexes>,
    pub disable_triggers: bool,
}

/// What the user has said about reading the sources. The rest is recognised.
#[derive(Clone)]
pub struct Reading {
    pub format: Option<Format>,
    pub columns: Vec<String>,
    pub json_column: Option<String>,
    pub ignores_folders: bool,
    pub fields: Vec<FixedField>,
    pub delimiter: Option<u8>,
    pub quoting: Quoting,
    pub header: Option<bool>,
    pub skip: u64,
    pub nulls: Vec<String>,
    pub column_nulls: Vec<(String, String)>,
    pub trims: bool,
    pub encoding: Option<Encoding>,
    pub date_format: Option<DateFormat>,
    pub column_date_formats: Vec<(String, DateFormat)>,
    pub decimal: Option<DecimalMark>,
    pub max_record_bytes: usize,
}

impl Job {
    pub fn new(cli: Cli) -> Result<Self> {
        let Cli { table: mut tables, job, from, table_options, mut run, .. } = cli;
        if let Some(path) = &job {
            add_job_file(&mut run, path).with_context(|| format!("job file {}", path.display()))?;
        } else {
            if from.is_some() {
                let sources = table_options.files.len();
                ensure!(sources == 0 || tables.len() == 1, "with --from, a source table takes exactly one --table");
                ensure!(table_options.format.is_none(), "--format does not apply to --from");
            } else {
                ensure!(tables.len() == 1, "name one table with --table, or several in a file with --job");
            }
            tables.resize(tables.len().max(1), String::new());
            run.table = tables.into_iter().map(|name| TableOptions { name, ..table_options.clone() }).collect();
        }
        let jobs = run
            .jobs
            .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from).min(DEFAULT_MAX_JOBS));
        ensure!((1..=MAX_JOBS).contains(&jobs), "--jobs must be from 1 to {MAX_JOBS}");
        let setting = |text: &String| match text.split_once('=') {
            // The server would decode text that is UTF-8 by then.
            Some((name, _)) if name.trim().eq_ignore_ascii_case("client_encoding") => {
                bail!("--set {text}: name the files' encoding with --encoding")
            }
            Some((name, value)) => Ok((name.trim().to_owned(), value.trim().to_owned())),
            None => bail!("--set {text}: expected NAME=VALUE"),
        };
        Ok(Self {
            login: run.connection.login(run.dbname.as_deref()),
            may_ask_password: !run.connection.no_password,
            settings: run.set.iter().map(setting).collect::<Result<_>>()?,
            from,
            loads: run.table.into_iter().map(Load::new).collect::<Result<_>>()?,
            before: run.before,
            after: run.after,
            jobs,
            batch_bytes: parse("batch-size", &run.batch_size, size)?.unwrap_or(DEFAULT_BATCH_BYTES) as u64,
            max_rejects: run.max_rejects,
            reject_dir: run.reject_dir,
            single_transaction: run.single_transaction,
            restart: run.restart,
            dry_run: run.dry_run,
            json: run.json,
            quiet: run.quiet,
        })
    }
}

/// Options on the command line win over the file's. Paths in the file are relative to it.
fn add_job_file(run: &mut RunOptions, path: &Path) -> Result<()> {
    let mut file: RunOptions = toml::from_str(&std::fs::read_to_string(path)?)?;
    let directory = path.parent().unwrap_or(Path::new(""));
    ensure!(!file.table.is_empty(), "there is no [[table]]");
    for table in &mut file.table {
        ensure!(!table.name.is_empty() && !table.files.is_empty(), "each [[table]] needs a name and files");
        for source in table.files.iter_mut().filter(|source| *source != "-") {
            *source = directory.join(&source).to_string_lossy().into_owned();
        }
    }
    run.table = file.table;
    run.dbname = run.dbname.take().or(file.dbname);
    run.jobs = run.jobs.or(file.jobs);
    run.batch_size = run.batch_size.take().or(file.batch_size);
    run.max_rejects = run.max_rejects.or(file.max_rejects);
    run.reject_dir = run.reject_dir.take().or(file.reject_dir.map(|rejects| directory.join(rejects)));
    run.single_transaction |= file.single_transaction;
    run.before.splice(..0, file.before);
    run.after.splice(..0, file.after);
    run.set.splice(..0, file.set);
    Ok(())
}

impl Load {
    fn new(options: TableOptions) -> Result<Self> {
        ensure!(options.create || options.using.is_none(), "--using applies only with --create");
        Ok(Self {
            reading: Reading::new(&options)?,
            pattern: parse("pattern", &options.pattern, glob::Pattern::new)?,
            create: options.create.then(|| options.using.unwrap_or_else(|| "ao_column".to_owned())),
            table: options.name,
            sources: options.files,
            columns_only: options.columns_only,
            truncate: options.truncate,
            drop_indexes: options.drop_indexes,
            disable_triggers: options.disable_triggers,
        })
    }
}

impl Reading {
    pub fn new(options: &TableOptions) -> Result<Self> {
        let fields = FixedField::parse_list(&options.fields).map_err(|problem| anyhow!("--fields: {problem}"))?;
        let format = options.format.or((!fields.is_empty()).then_some(Format::Fixed));
        let format = format.or(options.json_column.as_ref().map(|_| Format::Jsonl));
        ensure!(
            options.json_column.is_none() || format == Some(Format::Jsonl) && options.columns.is_empty(),
            "--json-column applies only to JSON Lines, without --columns"
        );
        ensure!((format == Some(Format::Fixed)) != fields.is_empty(), "--format fixed and --fields go together");
        ensure!(fields.is_empty() || options.columns.is_empty(), "--fields names the columns, so --columns cannot");
        let quote = match options.quote.as_deref() {
            Some("" | "none") => None,
            _ => parse("quote", &options.quote, character)?.or(Some(b'"')),
        };
        let escape = parse("escape", &options.escape, character)?.or(quote).unwrap_or(b'"');
        let delimiter = parse("delimiter", &options.delimiter, character)?;
        ensure!(delimiter.is_none() || delimiter != quote, "the delimiter and the quote must differ");
        let columns = match fields.as_slice() {
            [] => options.columns.iter().map(|name| name.trim().to_owned()).collect(),
            fields => fields.iter().map(|field| field.name.clone()).collect(),
        };
        Ok(Self {
            format,
            columns,
            json_column: options.json_column.clone(),
            ignores_folders: options.ignore_folders,
            fields,
            delimiter,
            quoting: Quoting { quote, escape, allows_blanks: options.trim },
            header: options.header,
            skip: options.skip.unwrap_or(0),
            nulls: options.null.clone(),
            column_nulls: by_column("column-null", &options.column_null, String::from_str)?,
            trims: options.trim,
            column_date_formats: by_column("column-date-format", &options.column_date_format, DateFormat::from_str)?,
            encoding: parse("encoding", &options.encoding, Encoding::from_str)?,
            date_format: parse("date-format", &options.date_format, DateFormat::from_str)?,
            decimal: parse("decimal", &options.decimal, DecimalMark::from_str)?,
            max_record_bytes: parse("max-record-size", &options.max_record_size, size)?
                .unwrap_or(DEFAULT_MAX_RECORD_BYTES),
        })
    }
}

fn parse<T, E: std::fmt::Display>(
    option: &str,
    text: &Option<String>,
    parser: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<T>> {
    text.as_deref().map(|text| parser(text).map_err(|problem| anyhow!("--{option} '{text}': {problem}"))).transpose()
}

fn by_column<T, E: std::fmt::Display>(
    option: &str,
    entries: &[String],
    parser: impl Fn(&str) -> Result<T, E>,
) -> Result<Vec<(String, T)>> {
    let parse = |entry: &String| {
        let (column, text) =
            entry.split_once('=').with_context(|| format!("--{option} '{entry}': expected COLUMN=..."))?;
        Ok((column.trim().to_owned(), parser(text).map_err(|problem| anyhow!("--{option} '{entry}': {problem}"))?))
    };
    entries.iter().map(parse).collect()
}

fn character(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !matches!(byte, b'\n' | b'\r' | 0) => Ok(byte),
        _ => Err("expected one ASCII character other than a line end, or tab"),
    }
}

fn size(text: &str) -> Result<usize, &'static str> {
    let (number, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let shift = match unit.trim().to_ascii_lowercase().trim_end_matches('b') {
        "" => Some(0),
        "k" => Some(10),
        "m" => Some(20),
        "g" => Some(30),
        _ => None,
    };
    let bytes = shift.and_then(|shift| number.parse::<usize>().ok()?.checked_mul(1 << shift));
    bytes.filter(|bytes| (1 << 10..=1 << 30).contains(bytes)).ok_or("expected a size from 1kB to 1GB, such as 64MB")
}
