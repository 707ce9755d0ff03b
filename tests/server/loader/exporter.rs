//! `pg_aoexport`, and the way back through the loader.

use std::fs;
use std::os::unix::process::CommandExt;

use ao_tests::{Database, Run, Server};
use parquet::basic::LogicalType;
use parquet::file::reader::{FileReader, SerializedFileReader};

use super::{Place, Ran};
use crate::export::EVERY_TYPE;

impl Place<'_> {
    fn export(&self, words: &str, more: &[&str]) -> Ran {
        self.command(words, more).arg0("pg_aoexport").try_run(b"").into()
    }

    fn files(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.directory).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    #[track_caller]
    fn assert_round_trip(&mut self, file: &str) -> Ran {
        self.sql.run("DROP TABLE IF EXISTS back; CREATE TABLE back (LIKE t) USING heap");
        let ran = self.export("--table t", &[file]).exits(0);
        self.load_with("--table back", &[file]).exits(0);
        let [there, back] =
            ["t", "back"].map(|table| self.sql.lines(&format!("SELECT r::text FROM {table} r ORDER BY id")));
        assert_eq!(there.iter().zip(&back).find(|(there, back)| there != back), None, "{file}");
        assert_eq!(there.len(), back.len());
        ran
    }
}

#[test]
fn every_type_comes_back_the_same() {
    let mut place = Place::on(Database::create_using("ao_column"), EVERY_TYPE);
    let name = place.database.name().to_owned();
    place.sql.run(&format!(
        "ALTER DATABASE {name} SET DateStyle = 'SQL, DMY'; ALTER DATABASE {name} SET extra_float_digits = 0"
    ));
    place.assert_round_trip("t.csv").says("wrote 3,003 rows");
    place.assert_round_trip("t.arrow").says("wrote 3,003 rows");
    place.assert_round_trip("t.parquet").says("column \"span\" goes as text");
    let reader = SerializedFileReader::new(fs::File::open(place.path("t.parquet")).unwrap()).unwrap();
    let columns = reader.metadata().file_metadata().schema_descr().columns();
    let count = |logical| columns.iter().filter(|column| column.logical_type_ref() == Some(&logical)).count();
    assert_eq!([LogicalType::Uuid, LogicalType::Json].map(count), [2, 2]);
}

#[test]
fn a_column_with_a_value_that_arrow_lacks_goes_as_text() {
    let mut place = Place::new(
        "CREATE TABLE t (id int, \"a \"\"cost\"\"\" numeric(5, 2), grid int[], spans interval[]) USING ao_row;
         INSERT INTO t VALUES (1, 1.5, '{1}', '{1 day}'), (2, 'NaN', '{{1,2},{3,4}}', '{3000000 hours}')",
    );
    for file in ["t.feather", "t.parquet"] {
        place.assert_round_trip(file).says("column \"grid\" goes as text");
    }
}

#[test]
fn a_failure_leaves_the_old_file_and_no_other() {
    let place = Place::new("CREATE TABLE t USING ao_column AS SELECT generate_series(1, 300000) AS id");
    place.write("out", "old");
    for format in ["parquet", "arrow", "csv"] {
        let failing = ["--query", "SELECT 1 / (id - 300000) FROM t;", "--format", format];
        place.export("out", &failing).exits(1).says("pg_aoexport: error: division by zero");
    }
    place.export("--table missing out.csv", &[]).exits(1).says("\"missing\" does not exist");
    place.export("--table t nowhere/out.csv", &[]).exits(1).says("cannot write nowhere/out.csv");
    place.export("--table t --format csv .", &[]).exits(1).says("not a regular file");
    place.export("--table t out", &[]).exits(2).says("--format");
    place.export("out.csv", &[]).exits(2);
    assert_eq!((place.files(), fs::read(place.path("out")).unwrap()), (vec!["out".into()], b"old".into()));
    assert!(place.export("--generate man", &[]).exits(0).stdout.contains("pg_aoexport"));
}

#[test]
fn only_csv_works_without_the_extension() {
    let place = Place::on(Server::shared().database_with(""), "CREATE VIEW \"A b\" AS SELECT 1 AS n");
    assert_eq!(place.export("--quiet out.csv --table", &["\"A b\""]).exits(0).stderr, "");
    assert_eq!(fs::read(place.path("out.csv")).unwrap(), b"n\n1\n");
    place.export("out.arrow --query", &["SELECT 1"]).exits(1).says("need pg_ao");
}
