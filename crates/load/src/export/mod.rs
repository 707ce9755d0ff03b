//! `pg_aoexport`, which writes a query's rows to a file. `docs/export.md` is its manual.

mod cli;
mod parquet;
mod stream;

use std::fs::{self, File, Permissions};
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use arrow_ipc::writer::FileWriter;
use indicatif::{DecimalBytes, HumanCount};
use tempfile::NamedTempFile;

pub use self::cli::Cli;
use self::cli::Format;
use self::stream::Batches;
use crate::db::{Connection, ServerError};
use crate::report::{Report, printable};

/// Values that go as text must read back the same under any settings.
const SETTINGS: &str = "SET DateStyle = ISO; SET IntervalStyle = postgres; SET extra_float_digits = 3;
    SET bytea_output = hex; SET client_connection_check_interval = '1s'";
const BUFFER_BYTES: usize = 1 << 18;
const MAX_NAME_CHARACTERS: usize = 64;

enum Outcome {
    Written {
        rows: u64,
    },
    /// The format's types do not hold these columns' values.
    NeedsText(Vec<String>),
}

pub fn run(cli: &Cli, (target, format): (&Path, Format), report: &Report) -> Result<()> {
    let (started, mut login) = (Instant::now(), cli.connection.login(cli.dbname.as_deref()));
    login = login.with("fallback_application_name", Some("pg_aoexport"));
    let target = fs::canonicalize(target).unwrap_or_else(|_| target.to_owned());
    ensure!(!target.exists() || target.is_file(), "{} is not a regular file", target.display());
    let cannot_write = || format!("cannot write {}", target.display());
    let mut as_text = Vec::new();
    loop {
        let file = partial_file(&target).with_context(cannot_write)?;
        let mut connection = Connection::open_asking(&mut login, !cli.connection.no_password)?;
        let query = prepare(&mut connection, cli, format)?;
        report.start_bar(None);
        let outcome = match format {
            Format::Csv => write_csv(&mut connection, &query, file.as_file(), report),
            _ => write_typed(&mut connection, (&query, &as_text), (file.as_file(), format), report),
        };
        match outcome.or_else(|error| misfit(&error).map(|column| Outcome::NeedsText(vec![column])).ok_or(error))? {
            Outcome::Written { rows } => {
                file.as_file().sync_all().with_context(cannot_write)?;
                let bytes = file
                    .persist(&target)
                    .map_err(|failure| failure.error)
                    .with_context(cannot_write)?
                    .metadata()?
                    .len();
                let (rows, bytes, seconds) = (HumanCount(rows), DecimalBytes(bytes), started.elapsed().as_secs_f64());
                report.note(format!("wrote {rows} rows, {bytes}, in {seconds:.3} s"));
                return Ok(());
            }
            Outcome::NeedsText(columns) => {
                for column in &columns {
                    let name = printable(column, MAX_NAME_CHARACTERS);
                    ensure!(!as_text.contains(column), "column \"{name}\" cannot be written, even as text");
                    report.warn(format!("column \"{name}\" goes as text, since the format has no type for its values"));
                }
                as_text.extend(columns);
            }
        }
    }
}

/// It lies beside the target, so that it can be renamed, and goes when it is dropped.
fn partial_file(target: &Path) -> std::io::Result<NamedTempFile> {
    let directory = target.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let permissions = fs::metadata(target).map_or(Permissions::from_mode(0o666), |old| old.permissions());
    tempfile::Builder::new().prefix(".pg_aoexport-").suffix(".partial").permissions(permissions).tempfile_in(directory)
}

/// Returns the query.
fn prepare(connection: &mut Connection, cli: &Cli, format: Format) -> Result<String> {
    connection.execute(SETTINGS)?;
    // This also loads the library, which must be there before a `COPY` starts.
    match connection.execute("SELECT ao.export('SELECT')") {
        Err(error) if !error.is_recoverable() => return Err(error.into()),
        Err(error) if format != Format::Csv => {
            bail!("Parquet and Arrow need pg_ao 0.2.0 or later in the database: {}", error.message)
        }
        _ => {}
    }
    Ok(match (&cli.table, &cli.query) {
        (Some(table), _) => format!("TABLE {}", connection.query_one("SELECT $1::regclass", &[table])?.text(0)),
        (_, query) => query.as_deref().unwrap_or_default().trim_end().trim_end_matches(';').to_owned(),
    })
}

/// The column that `ao.export` has refused a value of.
fn misfit(error: &anyhow::Error) -> Option<String> {
    let message = &error.downcast_ref::<ServerError>()?.message;
    Some(message.strip_prefix("Arrow cannot hold a value of column \"")?.strip_suffix('"')?.to_owned())
}

fn write_csv(connection: &mut Connection, query: &str, mut file: &File, report: &Report) -> Result<Outcome> {
    connection.execute(&format!("COPY ({query}\n) TO STDOUT (FORMAT csv, HEADER)"))?;
    let (mut lines, mut rows) = (Vec::new(), 0);
    let mut has_more = connection.copy_read(&mut lines)?;
    while has_more {
        has_more = connection.copy_read(&mut lines)?;
        rows += u64::from(has_more);
        if lines.len() >= BUFFER_BYTES || !has_more {
            file.write_all(&lines).context("cannot write the file")?;
            lines.clear();
            report.show_rows(rows);
        }
    }
    Ok(Outcome::Written { rows })
}

fn write_typed(
    connection: &mut Connection,
    (query, as_text): (&str, &[String]),
    (file, format): (&File, Format),
    report: &Report,
) -> Result<Outcome> {
    let batches = Batches::start(connection, query, as_text)?;
    let (schema, file) = (batches.schema(), BufWriter::with_capacity(BUFFER_BYTES, file));
    if format == Format::Arrow {
        let mut writer = FileWriter::try_new(file, &schema)?;
        let rows = batches.drain(report, |batch| Ok(writer.write(batch)?))?;
        writer.into_inner()?.flush()?;
        return Ok(Outcome::Written { rows });
    }
    if let columns @ [_, ..] = &parquet::unsupported(&schema)[..] {
        return Ok(Outcome::NeedsText(columns.to_vec()));
    }
    let mut writer = parquet::writer(file, schema)?;
    let rows = batches.drain(report, |batch| parquet::write(&mut writer, batch))?;
    writer.into_inner()?.flush()?;
    Ok(Outcome::Written { rows })
}
