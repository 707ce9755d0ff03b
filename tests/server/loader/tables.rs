//! What the loader does to tables, and jobs.

use ao_tests::{METHODS, Run};

use super::{Place, numbered};

#[test]
fn truncate_replaces_the_rows_or_leaves_them() {
    for method in METHODS {
        let mut place = Place::new(&format!("CREATE TABLE t USING {method} AS SELECT 0 AS n, 'old' AS word"));
        place.write("in.csv", numbered(20_000) + "bad\n");
        place.load("-t t in.csv --truncate --batch-size 256kB --max-rejects 0").exits(1);
        assert_eq!(place.rows(), "(0,old)");
        place.load("-t t in.csv --truncate --batch-size 256kB").exits(3);
        assert_eq!(place.sql.lines("SELECT count(*), min(n) FROM t"), ["20000|1"]);
    }
}

#[test]
fn dropped_indexes_come_back_exactly_as_they_were() {
    let mut place = Place::new(
        "CREATE TABLE t (n int PRIMARY KEY, word text NOT NULL, CONSTRAINT \"One Word\" UNIQUE (word) DEFERRABLE,
                         EXCLUDE ((n + 1) WITH =));
         CREATE INDEX lowered ON t (lower(word) DESC) INCLUDE (n) WITH (fillfactor = 50) WHERE n > 5;
         CREATE UNIQUE INDEX pair ON t (n, word); CREATE UNIQUE INDEX needed ON t (word, n);
         CREATE TABLE child (word text, n int); DROP INDEX pair;
         ALTER TABLE child ADD FOREIGN KEY (word, n) REFERENCES t (word, n);
         COMMENT ON INDEX lowered IS 'it''s'; COMMENT ON CONSTRAINT t_pkey ON t IS 'key';
         ALTER INDEX lowered ALTER 1 SET STATISTICS 7; ALTER TABLE t CLUSTER ON t_pkey, REPLICA IDENTITY USING INDEX t_pkey;
         CREATE TABLE parts (n int PRIMARY KEY, word text) PARTITION BY HASH (n);
         CREATE TABLE part0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE part1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         CREATE INDEX ON parts (word); ALTER INDEX part0_word_idx RENAME TO renamed; CREATE INDEX own ON part1 (n, word)",
    );
    place.write("in.csv", numbered(100));
    let schema = |place: &Place| {
        let dump = place.database.client("pg_dump").arg("--schema-only").run();
        dump.lines().filter(|line| !line.starts_with('\\')).collect::<Vec<_>>().join("\n")
    };
    let before = schema(&place);
    let cases = [
        ("t --drop-indexes", 1),
        ("t --drop-indexes=all", 3),
        ("t --drop-indexes=all -1", 3),
        ("parts --drop-indexes=all", 6),
    ];
    for (words, builds) in cases {
        let ran = place.load(&format!("in.csv -t {words}")).exits(0);
        assert_eq!(ran.stdout.matches("build index").count(), builds, "{}", ran.stdout);
        assert_eq!(schema(&place), before, "{words}");
        place.sql.run("TRUNCATE t, child, parts");
    }
}

#[test]
fn a_duplicate_keeps_only_its_own_index_from_coming_back() {
    let mut place = Place::new("CREATE TABLE t (n int PRIMARY KEY, word text); CREATE INDEX ON t (word)");
    place.write("in.csv", "1,a\n1,b\n");
    let indexes = "SELECT count(*) FROM pg_indexes WHERE tablename = 't'";
    place.load("-t t in.csv --drop-indexes=all").exits(1).says("cannot restore index public.t_pkey");
    assert_eq!(place.sql.number(indexes), 1);
    place.sql.run("DELETE FROM t WHERE word = 'b'");
    place.load("-t t in.csv --drop-indexes=all").exits(0);
    assert_eq!((place.rows().as_str(), place.sql.number(indexes)), ("(1,a)", 2));
}

#[test]
fn triggers_are_disabled_for_the_load_alone() {
    let mut place = Place::new("CREATE TABLE known (n int PRIMARY KEY); CREATE TABLE t (n int REFERENCES known)");
    place.write("in.csv", "1\n");
    let after = ["--after", "CREATE TABLE seen AS SELECT current_setting('session_replication_role')"];
    place.load_with("-t t in.csv --disable-triggers", &after).exits(0).says("foreign keys go unchecked");
    assert_eq!((place.count(), place.sql.value("TABLE seen").as_str()), (1, "origin"));
    place.load("-t t in.csv").exits(3);
}

#[test]
fn a_dry_run_finds_bad_rows_and_changes_nothing() {
    let mut place = Place::new("CREATE TABLE t (id serial, n int UNIQUE CHECK (n > 0)); INSERT INTO t (n) VALUES (9)");
    place.write("in.csv", "n\n1\nx\n-1\n9\n1\n");
    let ran = place.load_with("-t t in.csv --dry-run --drop-indexes --json", &["--before", "DELETE FROM t"]).exits(3);
    assert_eq!(ran.summary()["tables"][0]["rejected"], 4);
    place.load("-t t in.csv --dry-run --truncate").exits(3);
    place.load("-t fresh in.csv --dry-run --create").exits(0);
    assert_eq!(place.sql.lines("SELECT n, to_regclass('fresh') IS NULL, nextval('t_id_seq') FROM t"), ["9|t|2"]);
    assert!(!place.path("pg_aoload-rejects").exists());
}

#[test]
fn a_created_table_has_types_that_hold_every_row() {
    let mut place = Place::new("");
    let header = "Stock\nID;Unit Price;Zip;Day;Seen at;OK;Late;\"x\"\"); DROP TABLE y\"\n";
    let rows = "1;2,5;01234;01.02.2024;2024-01-01T10:00:00Z;true;1;\n".repeat(9000);
    place.write("in.csv", format!("{header}{rows}2;3;99999;31.01.2024;2024-01-02;FALSE;word;\n"));
    place.load_with("in.csv --create -t", &["fresh.\"My Table\""]).exits(0);
    let columns = "SELECT string_agg(attname || ' ' || atttypid::regtype, ', ' ORDER BY attnum), min(amname)
                   FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_am am ON am.oid = relam
                   WHERE relname = 'My Table' AND attnum > 0";
    let expected = "id bigint, unit_price numeric, zip text, day date, seen_at timestamp with time zone, ok boolean, \
                    late text, x_drop_table_y text|ao_column";
    assert_eq!(place.sql.lines(columns), [expected]);
    assert_eq!(
        place.sql.lines("SELECT count(*), max(day), min(unit_price) FROM fresh.\"My Table\""),
        ["9001|2024-02-01|2.5"]
    );

    place.write("bare.csv", "1|a|\n2|b|\n");
    place.load("-t t bare.csv --create --using heap").exits(0);
    assert_eq!(place.sql.number("SELECT sum(column1) FROM t WHERE column2 = 'b'"), 2);
}

#[test]
fn odd_names_stay_names_and_generated_columns_are_left_to_the_server() {
    let mut place = Place::new(
        r#"CREATE TABLE "a'b""; --" ("x'""y" int UNIQUE, twice int GENERATED ALWAYS AS ("x'""y" * 2) STORED)"#,
    );
    place.write("it's.csv", "twice,x'\"y\n0,4\n0,4\n0,'\n");
    place.load_with("it's.csv -t", &[r#""a'b""; --""#]).exits(3);
    assert_eq!(place.sql.lines(r#"TABLE "a'b""; --""#), ["4|8"]);
}

#[test]
fn a_job_loads_several_tables_between_its_steps() {
    let mut place = Place::new("");
    place.write("export/people.csv", "id,name\n1,Ann\n");
    place.write("export/visits-1.csv", "1;01/02/2024\n");
    place.write("export/visits-2.csv", "2;01/02/2024\n");
    place.shell("mkdir jobs; zip -qr jobs/export.zip export");
    let job = r#"
        before = "CREATE TABLE people (id int PRIMARY KEY, name text); CREATE TABLE t (id int REFERENCES people, day date)"
        after = ["INSERT INTO people VALUES (9, 'after')", "VACUUM ANALYZE t"]
        [[table]]
        name = "people"
        files = "export.zip"
        pattern = "people.csv"
        [[table]]
        name = "t"
        files = ["export.zip"]
        pattern = "visits-*"
        date-format = "dmy"
    "#;
    place.write("jobs/job.toml", job.replace("date-format = \"dmy\"", ""));
    place.load("--job jobs/job.toml").exits(1).says("--date-format");
    place.write("jobs/job.toml", job.replace("date-format", "date-formt"));
    place.load("--job jobs/job.toml").exits(2).says("date-formt");
    place.write("jobs/job.toml", job);
    let summary = place.load("--job jobs/job.toml --json").exits(3).says("export.zip/export/visits-2.csv:1:").summary();
    assert_eq!((place.rows().as_str(), place.sql.number("SELECT count(*) FROM people")), ("(1,2024-02-01)", 2));
    let visits = &summary["tables"][1];
    assert_eq!(["read", "loaded", "rejected", "bytes"].map(|key| visits[key].as_u64().unwrap()), [2, 1, 1, 26]);
    assert_eq!((&summary["status"], &summary["steps"][2]["subject"]), (&"rejects".into(), &"VACUUM ANALYZE t".into()));
}

#[test]
fn a_step_may_commit_but_one_that_rolls_the_rows_back_fails_the_load() {
    let mut place = Place::new("");
    place.load_new("n int", "1\n", "--after ROLLBACK").exits(1).says("rolled back");
    place.load("-t t in.csv --before COMMIT --after COMMIT").exits(0);
    assert_eq!(place.rows(), "(1)");
}

#[test]
fn wrong_usage_has_its_own_status() {
    let place = Place::new("");
    for words in
        ["in.csv", "-t t --jobs 0", "-t t --delimiter ab", "-t t --format fixed", "-t t --encoding x", "--nope"]
    {
        place.load(words).exits(2);
    }
    place.load("-t t --set client_encoding=latin1").exits(2).says("--encoding");
    place.load("-t t missing.csv").exits(1).says("missing.csv");
    place.load("-t t *.csv").exits(1).says("no file matches");
    place.load("-t t").exits(1).says("table t does not exist");
    for what in ["man", "bash", "zsh", "fish"] {
        assert!(place.load(&format!("--generate {what}")).exits(0).stdout.contains("truncate"));
    }
}
