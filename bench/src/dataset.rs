//! The workloads' tables and queries, and their data as CSV files.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use ao_tests::{Database, Run, project_root};

use crate::{output_directory, tpcds, tpch};

#[derive(Clone, Copy)]
pub enum Dataset {
    Tpch {
        scale: f64,
    },
    Tpcds {
        scale: f64,
    },
    /// TPC-H's tables, with views and queries of our own.
    Models {
        scale: f64,
    },
    /// One table, whose rows `workloads/NAME.sql` makes.
    Scripted {
        name: &'static str,
        rows: u64,
    },
}

impl Dataset {
    pub fn title(self) -> &'static str {
        match self {
            Dataset::Tpch { .. } => "TPC-H",
            Dataset::Tpcds { .. } => "TPC-DS",
            Dataset::Models { .. } => "models",
            Dataset::Scripted { name, .. } => name,
        }
    }

    pub fn directory(self) -> PathBuf {
        let directory = output_directory().join(match self {
            Dataset::Tpch { scale } | Dataset::Models { scale } => format!("tpch-{scale}"),
            Dataset::Tpcds { scale } => format!("tpcds-{scale}"),
            Dataset::Scripted { name, rows } => format!("{name}-{rows}"),
        });
        fs::create_dir_all(&directory).expect("the target directory is writable");
        directory
    }

    /// Each table's name and `CREATE TABLE` statement.
    pub fn tables(self) -> Vec<(&'static str, &'static str)> {
        let schema: Vec<_> = match self {
            Dataset::Tpch { .. } | Dataset::Models { .. } => statements("tpch-schema".to_owned()).collect(),
            Dataset::Tpcds { .. } => tpcds::schema().collect(),
            Dataset::Scripted { name, .. } => statements(format!("{name}-schema")).collect(),
        };
        schema.into_iter().map(|create| (create.split(' ').nth(2).expect("a table has a name"), create)).collect()
    }

    pub fn create_statement(self, table: &str) -> &'static str {
        self.tables().into_iter().find(|&(name, _)| name == table).expect("the table is in the schema").1
    }

    /// The statements that make its keys and indexes.
    pub fn indexes(self) -> Vec<String> {
        match self {
            Dataset::Tpch { .. } => statements("tpch-indexes".to_owned()).map(Into::into).collect(),
            Dataset::Models { scale } => {
                let foreign_keys = ["orders (o_custkey)", "lineitem (l_suppkey)", "partsupp (ps_suppkey)"];
                [Dataset::Tpch { scale }.indexes(), foreign_keys.map(|key| format!("CREATE INDEX ON {key}")).into()]
                    .concat()
            }
            Dataset::Tpcds { .. } => tpcds::primary_keys(),
            Dataset::Scripted { .. } => Vec::new(),
        }
    }

    /// What DuckDB runs before the queries.
    pub fn duckdb_macros(self) -> impl Iterator<Item = &'static str> {
        self.script("duckdb")
    }

    /// What both engines run before the queries.
    pub fn views<'a>(self) -> impl Iterator<Item = &'a str> {
        self.script("views").map(|statement| statement as &'a str)
    }

    fn script(self, kind: &str) -> impl Iterator<Item = &'static str> + use<> {
        let name = format!("{}-{kind}", self.title());
        workload_file(&name).exists().then(|| statements(name)).into_iter().flatten()
    }

    /// `parameters` seeds TPC-H's substitution parameters.
    pub fn queries(self, parameters: Option<u64>) -> Vec<String> {
        match self {
            Dataset::Tpch { scale } => tpch::queries(scale, parameters),
            Dataset::Tpcds { .. } => tpcds::queries(),
            Dataset::Models { .. } | Dataset::Scripted { .. } => self.script("queries").map(Into::into).collect(),
        }
    }

    /// A table's rows, with a header. A script runs in `database`.
    pub fn csv(self, table: &str, database: &Database) -> PathBuf {
        cached(self.directory().join(format!("{table}.csv")), |path| {
            let file = File::create(path).expect("the target directory is writable");
            let mut out = BufWriter::with_capacity(1 << 20, file);
            match self {
                Dataset::Tpch { scale } | Dataset::Models { scale } => {
                    tpch::write_csv(table, scale, &mut out).expect("the disk has room")
                }
                Dataset::Tpcds { scale } => tpcds::write_csv(table, scale, &mut out).expect("the disk has room"),
                Dataset::Scripted { name, rows } => {
                    let mut psql = database.client("psql");
                    psql.args(["-Xq", "-v", "ON_ERROR_STOP=1", "-v", &format!("rows={rows}"), "-o"]).arg(path);
                    psql.arg("-f").arg(workload_file(name));
                    psql.args([
                        "-c",
                        &format!("COPY {name}_source TO STDOUT CSV HEADER"),
                        "-c",
                        &format!("DROP TABLE {name}_source"),
                    ])
                    .run();
                }
            }
            out.flush().expect("the disk has room");
        })
    }
}

/// Makes a file unless it exists. One that was cut short never gets its name.
pub fn cached(path: PathBuf, make: impl FnOnce(&Path)) -> PathBuf {
    if !path.exists() {
        eprintln!("Generating {}", path.display());
        let partial = path.with_extension("partial");
        fs::remove_file(&partial).ok();
        make(&partial);
        fs::rename(partial, &path).expect("the file was made");
    }
    path
}

fn workload_file(name: &str) -> PathBuf {
    project_root().join(format!("bench/workloads/{name}.sql"))
}

/// The statements of a file that has one a line. They are kept until the program ends.
pub fn statements(name: String) -> impl Iterator<Item = &'static str> {
    let text = fs::read_to_string(workload_file(&name)).expect("the workload exists").leak();
    text.lines().filter(|line| !line.starts_with("--")).filter_map(|line| line.strip_suffix(';'))
}
