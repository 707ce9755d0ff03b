//! The command line. A job file's tables take the same options, under the same names.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgAction, Args, CommandFactory, Parser, ValueEnum};
use clap_complete::Shell;
use serde::{Deserialize, Deserializer};

use crate::db::Login;

const AFTER_HELP: &str = "\
Exit status: 0 all rows loaded, 3 finished with rejected rows, 1 failed, 2 wrong usage.
After a failure, the same command loads the rest.

Example: pg_aoload --dbname sales --table events 'exports/*.csv.gz'";

/// Load files into PostgreSQL tables in parallel, exactly once, setting bad rows aside
#[derive(Parser)]
#[command(name = "pg_aoload", version, disable_help_flag = true, arg_required_else_help = true)]
#[command(after_help = AFTER_HELP)]
pub struct Cli {
    /// The table to load, named as in SQL. With --from it may be repeated
    #[arg(short, long, value_name = "NAME", conflicts_with = "job")]
    pub table: Vec<String>,

    /// Run the loads that a TOML file describes
    #[arg(long, value_name = "FILE", conflicts_with_all = ["TableOptions", "from"])]
    pub job: Option<PathBuf>,

    /// Copy tables from another server: those that --table names, or all. SOURCE names one to read instead
    #[arg(long, value_name = "URI")]
    pub from: Option<String>,

    /// Print help
    #[arg(short = '?', long, action = ArgAction::Help)]
    help: Option<bool>,

    /// Print the man page, or a shell's completions
    #[arg(long, value_name = "WHAT", exclusive = true)]
    pub generate: Option<Generated>,

    #[command(flatten)]
    pub table_options: TableOptions,

    #[command(flatten)]
    pub run: RunOptions,
}

#[derive(Args, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct TableOptions {
    /// The table, in a job file.
    #[arg(skip)]
    pub name: String,

    /// Files, globs, directories or zip archives; - or nothing for standard input
    #[arg(value_name = "SOURCE", value_hint = clap::ValueHint::AnyPath)]
    #[serde(deserialize_with = "one_or_many")]
    pub files: Vec<String>,

    /// Load only the files of a directory or archive whose names match
    #[arg(long, value_name = "GLOB", help_heading = "Reading")]
    pub pattern: Option<String>,

    /// The files' format [default: from the content or the name, or csv]
    #[arg(long, help_heading = "Reading")]
    pub format: Option<Format>,

    /// The columns that the fields fill, in order; - leaves a field out. For JSON Lines, the keys to load
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', allow_hyphen_values = true, help_heading = "Reading")]
    pub columns: Vec<String>,

    /// Put each whole object of JSON Lines into this column
    #[arg(long, value_name = "NAME", conflicts_with_all = ["columns", "fields"], help_heading = "Reading")]
    pub json_column: Option<String>,

    /// Take no columns from folders named column=value
    #[arg(long, help_heading = "Reading")]
    pub ignore_folders: bool,

    /// The fields of fixed-width text, each name:width or name:first-last
    #[arg(long, value_name = "FIELD,...", value_delimiter = ',', allow_hyphen_values = true, help_heading = "Reading")]
    pub fields: Vec<String>,

    /// The separator: one character, or tab [default: recognised]
    #[arg(long, value_name = "CHAR", help_heading = "Reading")]
    pub delimiter: Option<String>,

    /// The quote, or none [default: "]
    #[arg(long, value_name = "CHAR", help_heading = "Reading")]
    pub quote: Option<String>,

    /// What makes a quote inside quotes literal [default: the quote]
    #[arg(long, value_name = "CHAR", help_heading = "Reading")]
    pub escape: Option<String>,

    /// Whether there is a header [default: recognised]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true, help_heading = "Reading")]
    pub header: Option<bool>,

    /// Skip this many lines at the start of each file
    #[arg(long, value_name = "LINES", help_heading = "Reading")]
    pub skip: Option<u64>,

    /// Text that stands for NULL; may be repeated [default: an empty field without quotes]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = "Reading")]
    #[serde(deserialize_with = "one_or_many")]
    pub null: Vec<String>,

    /// Text that stands for NULL in one column; may be repeated
    #[arg(long, value_name = "COLUMN=TEXT", help_heading = "Reading")]
    #[serde(deserialize_with = "one_or_many")]
    pub column_null: Vec<String>,

    /// Remove the blanks around fields; those inside quotes stay
    #[arg(long, help_heading = "Reading")]
    pub trim: bool,

    /// The encoding of files without a byte-order mark [default: UTF-8]
    #[arg(long, value_name = "NAME", help_heading = "Reading")]
    pub encoding: Option<String>,

    /// dmy, mdy, ymd, or a pattern such as DD/MM/YYYY or %d/%m/%Y [default: from the values]
    #[arg(long, value_name = "FORMAT", help_heading = "Reading")]
    pub date_format: Option<String>,

    /// The same for one column; may be repeated
    #[arg(long, value_name = "COLUMN=FORMAT", help_heading = "Reading")]
    #[serde(deserialize_with = "one_or_many")]
    pub column_date_format: Vec<String>,

    /// The decimal mark, point or comma; the other one separates thousands [default: from the values]
    #[arg(long, value_name = "MARK", help_heading = "Reading")]
    pub decimal: Option<String>,

    /// Refuse longer records [default: 16MB]
    #[arg(long, value_name = "SIZE", help_heading = "Reading")]
    pub max_record_size: Option<String>,

    /// Create the table if it is missing, with types from the source
    #[arg(long, help_heading = "Table")]
    pub create: bool,

    /// The access method for --create [default: ao_column]
    #[arg(long, value_name = "METHOD", help_heading = "Table")]
    pub using: Option<String>,

    /// With --from --create, copy only columns and their types, which needs no pg_dump
    #[arg(long, requires_all = ["from", "create"], help_heading = "Table")]
    #[serde(skip)]
    pub columns_only: bool,

    /// Replace the table's rows, in one transaction
    #[arg(long, help_heading = "Table")]
    pub truncate: bool,

    /// Drop indexes, load, and rebuild them; =all includes unique and exclusion indexes
    #[arg(long, value_name = "WHICH", num_args = 0..=1, require_equals = true, default_missing_value = "plain")]
    #[arg(help_heading = "Table")]
    pub drop_indexes: Option<DropIndexes>,

    /// Fire no triggers and check no foreign keys, on the loader's connections only
    #[arg(long, help_heading = "Table")]
    pub disable_triggers: bool,
}

#[derive(Args, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct RunOptions {
    /// The tables, in a job file.
    #[arg(skip)]
    pub table: Vec<TableOptions>,

    /// The number of connections [default: the cores, up to 8]
    #[arg(short, long, value_name = "N", help_heading = "Loading")]
    pub jobs: Option<usize>,

    /// Load everything in one transaction, on one connection
    #[arg(short = '1', long, help_heading = "Loading")]
    pub single_transaction: bool,

    /// The most text to load in one transaction [default: 128MB]
    #[arg(long, value_name = "SIZE", help_heading = "Loading")]
    pub batch_size: Option<String>,

    /// Stop when more rows than this are rejected [default: no limit]
    #[arg(long, value_name = "N", help_heading = "Loading")]
    pub max_rejects: Option<u64>,

    /// Where reject files go [default: pg_aoload-rejects]
    #[arg(long, value_name = "DIR", help_heading = "Loading")]
    pub reject_dir: Option<PathBuf>,

    /// SQL to run before the load, once; may be repeated
    #[arg(long, value_name = "SQL", allow_hyphen_values = true, help_heading = "Loading")]
    #[serde(deserialize_with = "one_or_many")]
    pub before: Vec<String>,

    /// SQL to run after the load; may be repeated
    #[arg(long, value_name = "SQL", allow_hyphen_values = true, help_heading = "Loading")]
    #[serde(deserialize_with = "one_or_many")]
    pub after: Vec<String>,

    /// A server setting for all the loader's connections; may be repeated
    #[arg(long, value_name = "NAME=VALUE", help_heading = "Loading")]
    #[serde(deserialize_with = "one_or_many")]
    pub set: Vec<String>,

    /// Forget an unfinished load of these sources and start over; the rows it loaded stay
    #[arg(long, help_heading = "Loading")]
    #[serde(skip)]
    pub restart: bool,

    /// Read and check all rows, but change nothing
    #[arg(long, help_heading = "Loading")]
    #[serde(skip)]
    pub dry_run: bool,

    /// Print the summary as JSON
    #[arg(long, help_heading = "Output")]
    #[serde(skip)]
    pub json: bool,

    /// Print only warnings, rejected rows and errors
    #[arg(short, long, help_heading = "Output")]
    #[serde(skip)]
    pub quiet: bool,

    /// A database name, connection string or URI
    #[arg(short, long, value_name = "DATABASE", help_heading = "Connection")]
    pub dbname: Option<String>,

    #[command(flatten)]
    #[serde(skip)]
    pub connection: ConnectionOptions,
}

#[derive(Args, Default)]
pub struct ConnectionOptions {
    /// The server's host or socket directory
    #[arg(short, long, help_heading = "Connection")]
    host: Option<String>,

    /// The server's port
    #[arg(short, long, help_heading = "Connection")]
    port: Option<String>,

    /// The role to connect as
    #[arg(short = 'U', long, value_name = "ROLE", help_heading = "Connection")]
    username: Option<String>,

    /// Never ask for a password
    #[arg(short = 'w', long, help_heading = "Connection")]
    pub no_password: bool,
}

impl ConnectionOptions {
    pub fn login(&self, dbname: Option<&str>) -> Login {
        Login::default()
            .with("host", self.host.as_deref())
            .with("port", self.port.as_deref())
            .with("user", self.username.as_deref())
            .with("dbname", dbname)
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Csv,
    Text,
    Fixed,
    #[value(alias = "json", alias = "ndjson")]
    #[serde(alias = "json", alias = "ndjson")]
    Jsonl,
    Dbf,
    Parquet,
    #[value(alias = "feather", alias = "ipc")]
    #[serde(alias = "feather", alias = "ipc")]
    Arrow,
}

impl Format {
    /// Whether its files hold values rather than text.
    pub fn is_typed(self) -> bool {
        matches!(self, Self::Dbf | Self::Parquet | Self::Arrow)
    }
}

#[derive(Clone, Copy, Deserialize, PartialEq, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum DropIndexes {
    Plain,
    All,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Generated {
    Man,
    Bash,
    Zsh,
    Fish,
}

impl Generated {
    pub fn print<C: CommandFactory>(self) -> Result<()> {
        let (mut text, name) = (Vec::new(), C::command().get_name().to_owned());
        let mut complete = |shell| clap_complete::generate(shell, &mut C::command(), &name, &mut text);
        match self {
            Self::Bash => complete(Shell::Bash),
            Self::Zsh => complete(Shell::Zsh),
            Self::Fish => complete(Shell::Fish),
            Self::Man => clap_mangen::Man::new(C::command()).render(&mut text)?,
        }
        Ok(std::io::stdout().write_all(&text)?)
    }
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum Strings {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Strings::deserialize(deserializer)? {
        Strings::One(string) => vec![string],
        Strings::Many(strings) => strings,
    })
}
