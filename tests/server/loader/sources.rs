//! Directories, archives, pipes and other servers.

use ao_tests::{Database, Run};

use super::{Place, Ran, numbered};

const TABLE: &str = "CREATE TABLE t (n int, word text)";

#[test]
fn archives_are_read_whole() {
    let mut place = Place::new(TABLE);
    place.write("a.csv", "1,a\n");
    place.write("dir/b.csv", "word,n\nb,2\n");
    place.write("c.csv", "2,b\n");
    place.shell(
        "gzip -c a.csv c.csv > members.csv.gz; zstd -qc a.csv c.csv > frames.csv.zst
         cat a.csv c.csv | zstd -q --long=28 > long.zst
         mkdir __MACOSX; echo junk > __MACOSX/._a.csv; zip -qr tree.zip a.csv dir __MACOSX
         cat a.csv c.csv | zip -q | cat > streamed.zip; tar czf a.tar.gz a.csv; head -c 20 members.csv.gz > cut.gz",
    );
    for name in ["members.csv.gz", "frames.csv.zst", "long.zst", "tree.zip", "streamed.zip"] {
        place.load(&format!("-t t --truncate {name}")).exits(0);
        assert_eq!(place.rows(), "(1,a)(2,b)", "{name}");
        Ran::from(place.command("-t t --truncate", &[]).try_run(&std::fs::read(place.path(name)).unwrap())).exits(0);
        assert_eq!(place.rows(), "(1,a)(2,b)", "{name} on standard input");
    }
    place.load("-t t cut.gz").exits(1).says("cut.gz");
    place.load("-t t a.tar.gz").exits(1).says("tar archives");
}

#[test]
fn a_directory_gives_the_files_that_match_and_each_loads_once() {
    let mut place = Place::new(TABLE);
    for (name, text) in [
        ("d/1.csv", "\u{FEFF}1,a"),
        ("d/2.csv", "\u{FEFF}2,b"),
        ("d/3.csv", ""),
        ("d/notes.txt", "x"),
        ("d/.4.csv", "4,d"),
    ] {
        place.write(name, text);
    }
    place.load("-t t d --pattern *.csv d/1.csv d/[12].csv").exits(0);
    assert_eq!(place.rows(), "(1,a)(2,b)");
}

#[test]
fn a_large_file_is_shared_among_connections_and_small_ones_share_a_batch() {
    let mut place = Place::new("CREATE TABLE t (n int, word text, batch bigint DEFAULT txid_current())");
    place.write("large.csv", numbered(150_000));
    place.load("-t t large.csv --columns n,word --jobs 2 --batch-size 2MB").exits(0);
    assert_eq!(
        place.sql.lines("SELECT count(DISTINCT n), count(*), count(DISTINCT batch) FROM t"),
        ["150000|150000|3"]
    );
    (0..200).for_each(|index| place.write(&format!("small/{index}.csv"), numbered(10)));
    place.sql.run("TRUNCATE t");
    place.load("-t t small --columns n,word --jobs 2").exits(0);
    assert_eq!(place.sql.lines("SELECT count(*), count(DISTINCT batch) FROM t"), ["2000|1"]);
}

/// A dBase III table whose fields have these names, types and lengths.
fn dbf(fields: &[(&str, u8, u8)], records: &[&str]) -> Vec<u8> {
    let sizes = [records.len() as u8, 0, 0, 0, 33 + 32 * fields.len() as u8, 0, records[0].len() as u8];
    let mut bytes = [&[0x83, 0, 0, 0][..], &sizes, &[0; 21]].concat();
    for &(name, code, length) in fields {
        bytes.extend([format!("{name:\0<11}").as_bytes(), &[code, 0, 0, 0, 0, length], &[0; 15]].concat());
    }
    [bytes, b"\r".to_vec(), records.concat().into_bytes()].concat()
}

#[test]
fn a_dbf_file_in_an_archive_finds_its_memos_and_its_rejects_load_again() {
    let mut place = Place::new("");
    let records = [" 20240229         1", "*20240101          ", " 20230229          "];
    place.write("T.DBF", dbf(&[("DAY", b'D', 8), ("NOTE", b'M', 10)], &records));
    place.write("T.DBT", [&[0; 512][..], b"memo\x1A"].concat());
    place.shell("zip -q t.zip T.DBF T.DBT");
    place.load("-t t --create t.zip").exits(3).says("t.zip/T.DBF:3:");
    place.shell("sed -i s/2023/2020/ pg_aoload-rejects/T.DBF.copy.rej");
    place.load("-t t pg_aoload-rejects/T.DBF.copy.rej T.DBF").exits(3);
    assert_eq!(place.rows(), "(2020-02-29,)(2024-02-29,memo)(2024-02-29,memo)");
}

#[test]
fn a_dbf_file_has_its_code_page_and_asterisks_for_null() {
    let mut place = Place::new("");
    let mut bytes = dbf(&[("A", b'C', 2), ("A", b'N', 2)], &[" ??**"]);
    let length = bytes.len();
    bytes[29] = 0x02;
    bytes[length - 4..length - 2].copy_from_slice("ó".as_bytes());
    place.write("t.dbf", bytes);
    place.load("-t t t.dbf --create").exits(0).says("a_2");
    place.write("t.cpg", "UTF-8\n");
    place.load("-t t t.dbf").exits(0);
    assert_eq!(place.sql.lines("SELECT t::text FROM t ORDER BY length(a)"), ["(ó,)", "(├│,)"]);
}

#[test]
fn bytes_become_text_only_in_a_column_of_text() {
    let mut place = Place::new("CREATE TABLE t (b bytea); CREATE TABLE words (b text)");
    place.write("b.dbf", dbf(&[("B", b'G', 1)], &[" 1", " 2"]));
    place.write("b.dbt", [&[0; 512][..], b"ab\x1A", &[0; 509], b"\xFF\x1A"].concat());
    place.load("-t t b.dbf").exits(0);
    place.load("-t words b.dbf").exits(3).says("is not UTF-8 text");
    assert_eq!(place.sql.lines("SELECT b::text FROM t UNION ALL TABLE words"), ["\\x6162", "\\xff", "ab"]);
}

fn source_database() -> (Database<'static>, String) {
    let source = Database::create();
    source.psql(&format!(
        "CREATE SCHEMA sales; CREATE TABLE sales.b_parent AS SELECT generate_series(1, 3) AS id;
         CREATE TABLE sales.a_child AS SELECT id, E'a\\t\\\\' AS \"Note\", 1 / 3::float8 AS f, date '2024-02-01' AS d,
                                              interval '-1 day 2 hours' AS v FROM sales.b_parent;
         ALTER DATABASE {0} SET DateStyle = 'SQL, DMY'; ALTER DATABASE {0} SET extra_float_digits = -5;
         ALTER DATABASE {0} SET IntervalStyle = sql_standard",
        source.name()
    ));
    let uri = format!("postgresql:///{}", source.name());
    (source, uri)
}

#[test]
fn tables_are_copied_from_another_server_with_their_exact_values() {
    let (_source, uri) = source_database();
    let mut place = Place::new("CREATE TABLE t (id int CHECK (id < 3), extra int DEFAULT 7)");
    place.load(&format!("--from {uri} --create")).exits(0);
    let row = place.sql.lines("SELECT * FROM sales.a_child WHERE id = 1");
    assert_eq!(row, ["1|a\t\\|0.3333333333333333|2024-02-01|-1 days +02:00:00"]);
    place.load(&format!("--from {uri} -t t sales.b_parent")).exits(3).says("sales.b_parent:3:");
    assert_eq!(place.rows(), "(1,7)(2,7)");
    place.load(&format!("--from dbname={} -t t --truncate", place.database.name())).exits(1).says("into itself");
    assert!(!place.has_journal());
}

#[test]
fn a_copy_leaves_nothing_out_in_silence() {
    let (source, uri) = source_database();
    source.psql(
        "CREATE TABLE sales.heir (more text) INHERITS (sales.b_parent); INSERT INTO sales.heir VALUES (4, 'x');
         CREATE ROLE tenant LOGIN IN ROLE pg_read_all_data; ALTER TABLE sales.a_child ENABLE ROW LEVEL SECURITY",
    );
    let mut place = Place::new("");
    place.load(&format!("--from {uri}?user=tenant --create")).exits(1).says("row-level security");
    place
        .load(&format!("--from {uri} --create --columns-only"))
        .exits(0)
        .says("sales.heir is copied only as part of its parent");
    assert_eq!(place.sql.number("SELECT count(*) FROM sales.b_parent"), 4);
}

#[test]
fn copied_tables_share_a_snapshot_follow_their_foreign_keys_and_resume() {
    let (source, uri) = source_database();
    let mut place = Place::new(
        "CREATE SCHEMA sales; CREATE TABLE sales.b_parent (id int PRIMARY KEY);
         CREATE TABLE sales.a_child (id int REFERENCES sales.b_parent CONSTRAINT few CHECK (id < 3),
                                     \"Note\" text, f float8, d date, v interval)",
    );
    let counts = "SELECT (SELECT count(*) FROM sales.b_parent), count(*) FROM sales.a_child";
    let words = format!("--from {uri} -t sales.a_child -t sales.b_parent --max-rejects 0");
    place.load(&words).exits(1);
    assert_eq!(place.sql.lines(counts), ["3|0"]);

    place.sql.run("ALTER TABLE sales.a_child DROP CONSTRAINT few; SELECT pg_advisory_lock(1)");
    let loader = place.start(&words, &["--before", "SELECT pg_advisory_xact_lock(1)"]);
    place.wait_until_loader_meets_lock();
    source.psql("DELETE FROM sales.a_child");
    place.sql.run("SELECT pg_advisory_unlock(1)");
    Ran::from(loader.wait_with_output().unwrap()).exits(0);
    assert_eq!(place.sql.lines(counts), ["3|3"]);
}
