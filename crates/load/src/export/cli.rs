//! The exporter's command line.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{ArgAction, ArgGroup, Parser, ValueEnum};

use crate::cli::{ConnectionOptions, Generated};

const AFTER_HELP: &str = "\
Exit status: 0 the file is whole, 1 failed, 2 wrong usage.

Example: pg_aoexport --dbname shop --table sales sales.parquet";

/// Write a PostgreSQL table or a query's rows to a Parquet, Arrow or CSV file
#[derive(Parser)]
#[command(name = "pg_aoexport", version, disable_help_flag = true, arg_required_else_help = true)]
#[command(after_help = AFTER_HELP, group = ArgGroup::new("rows").args(["table", "query", "generate"]).required(true))]
pub struct Cli {
    /// The table or view to write, named as in SQL
    #[arg(short, long, value_name = "NAME")]
    pub table: Option<String>,

    /// The query whose rows to write
    #[arg(long, value_name = "SQL", allow_hyphen_values = true)]
    pub query: Option<String>,

    /// The file to write. One that exists is replaced once the new one is whole
    #[arg(value_hint = clap::ValueHint::FilePath, required_unless_present = "generate")]
    file: Option<PathBuf>,

    /// The file's format [default: by its name]
    #[arg(long)]
    format: Option<Format>,

    /// Print only warnings and errors
    #[arg(short, long)]
    pub quiet: bool,

    /// Print help
    #[arg(short = '?', long, action = ArgAction::Help)]
    help: Option<bool>,

    /// Print the man page, or a shell's completions
    #[arg(long, value_name = "WHAT", exclusive = true)]
    pub generate: Option<Generated>,

    /// A database name, connection string or URI
    #[arg(short, long, value_name = "DATABASE", help_heading = "Connection")]
    pub dbname: Option<String>,

    #[command(flatten)]
    pub connection: ConnectionOptions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Parquet,
    #[value(alias = "feather", alias = "ipc")]
    Arrow,
    Csv,
}

impl Cli {
    pub fn target(&self) -> Result<(&Path, Format)> {
        let file = self.file.as_deref().context("no file is named")?;
        let by_name = || Format::from_str(file.extension()?.to_str()?, true).ok();
        let unknown = || format!("{} does not end in .parquet, .arrow or .csv: give --format", file.display());
        Ok((file, self.format.or_else(by_name).with_context(unknown)?))
    }
}
