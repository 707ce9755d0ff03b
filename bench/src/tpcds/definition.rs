//! Asks DuckDB's `tpcds` extension for the schema and the queries. It loads only into a DuckDB of its own version.

use std::env;
use std::sync::LazyLock;

use ao_tests::Run;

use crate::duckdb;

const PROGRAM: &str = "TPCDS_DUCKDB";
const EXTENSION: &str = "TPCDS_EXTENSION";

pub fn is_installed() -> bool {
    [PROGRAM, EXTENSION].into_iter().all(|variable| env::var_os(variable).is_some())
}

/// One `CREATE TABLE` statement for each table, without keys.
pub fn schema() -> impl Iterator<Item = &'static str> {
    static SCHEMA: LazyLock<Vec<String>> = LazyLock::new(|| {
        ask("SELECT format('CREATE TABLE {} ({})', table_name,
                 string_agg(column_name || ' ' || data_type, ', ' ORDER BY column_index))
             FROM duckdb_columns() WHERE NOT internal GROUP BY table_name ORDER BY table_name")
    });
    SCHEMA.iter().map(String::as_str)
}

pub fn primary_keys() -> Vec<String> {
    ask("SELECT format('ALTER TABLE {} ADD {}', table_name, constraint_text)
         FROM duckdb_constraints() WHERE constraint_type = 'PRIMARY KEY'")
}

pub fn queries() -> Vec<String> {
    ask("SELECT regexp_replace(query, ';\\s*$', '') FROM tpcds_queries() ORDER BY query_nr")
}

/// The one column of a query on the empty tables. Its values may have several lines.
fn ask(query: &str) -> Vec<String> {
    const SEPARATOR: &str = "end-of-value";
    let extension = env::var(EXTENSION).expect("the extension is installed").replace('\'', "''");
    let script = format!("LOAD '{extension}'; CALL dsdgen(sf = 0, keys = true); {query}");
    let output = duckdb::command(PROGRAM).args(["-newline", SEPARATOR, "-c", &script]).run();
    output.split_terminator(SEPARATOR).map(Into::into).collect()
}
