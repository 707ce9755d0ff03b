//! Bad rows cost only themselves.

use std::os::unix::fs::PermissionsExt;

use ao_tests::METHODS;

use super::{PAIR, Place, lines, numbered};

#[test]
fn bad_rows_are_reported_and_kept_as_they_were_written() {
    let mut place = Place::new("");
    let good_and_bad: [(&[u8], &[u8]); 5] = [
        (b"1;\"a\r\nb\"\r\n", b"2;x;y\r\n"),
        (b"3;c\r\n", b"\"4,000\";\"d\r\ne\"\r\n"),
        (b"5;f\r\n", b"6;\"g\"h\r\n"),
        (b"7;i\r\n", b"8;\xE9\r\n"),
        (b"9;j\r\n", b"10;\0\r\n"),
    ];
    let start = &b"\xEF\xBB\xBFTitle\r\nn;word\r\n"[..];
    let ran =
        place.load_new(PAIR, [start, &good_and_bad.map(|(good, bad)| [good, bad].concat()).concat()].concat(), "");
    ran.exits(3)
        .says("in.csv:5: expected 2 fields, found 3")
        .says("in.csv:7: column \"n\": not an integer: \"4,000\"")
        .says("in.csv:10: a quoted field")
        .says("in.csv:12: a byte is not valid UTF-8")
        .says("in.csv:14: the row has a zero byte");
    assert_eq!(place.sql.lines("SELECT n FROM t"), ["1", "3", "5", "7", "9"]);
    assert_eq!(place.rejects("in.csv.rej"), [start, &good_and_bad.map(|(_, bad)| bad).concat()].concat());
}

#[test]
fn a_malformed_character_stays_as_it_was_in_its_own_encoding() {
    let mut place = Place::new("");
    place
        .load_new(PAIR, b"\xFE\xFF\x001\0,\xD8\0\0\n\x002\0,\0x\0\n", "")
        .exits(3)
        .says("in.csv:1: a byte is not valid UTF-16BE");
    assert_eq!(place.rows(), "(2,x)");
    assert_eq!(place.rejects("in.csv.rej"), b"\xFE\xFF\x001\0,\xD8\0\0\n");
}

#[test]
fn reject_files_are_private_never_overwritten_out_of_the_way_and_ready_to_load() {
    let mut place = Place::new("CREATE TABLE t (n int CHECK (n > 0), word text)");
    place.write("in.csv", "word,n\nx,1\ny,-2");
    place.load("-t t **/*").exits(3).says("pg_aoload-rejects/in.csv.rej");
    let ran = place.load("-t t **/* pg_aoload-rejects --json").exits(3).says("pg_aoload-rejects/in.2.csv.rej");
    assert_eq!(ran.summary()["tables"][0]["files"], 1);
    assert_eq!(place.path("pg_aoload-rejects/in.csv.rej").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    place.sql.run("TRUNCATE t; ALTER TABLE t DROP CONSTRAINT t_n_check");
    place.load("-t t pg_aoload-rejects/*.rej").exits(0);
    assert_eq!(place.rows(), "(-2,y)(-2,y)");
}

/// Row 50 of every hundred is bad. The faults that have a screen must leave the good rows to go in one statement.
#[test]
fn the_server_may_refuse_a_row_for_any_reason() {
    let mut place = Place::new(
        "CREATE TABLE known AS SELECT 1 AS k; ALTER TABLE known ADD PRIMARY KEY (k);
         CREATE DOMAIN short AS text CHECK (length(VALUE) < 3);
         CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS
         $$ BEGIN IF new.v = 0 THEN RAISE 'no zeros'; END IF; RETURN new; END $$",
    );
    let trigger = |when| format!("CREATE TRIGGER refuse {when} INSERT ON t FOR EACH ROW EXECUTE FUNCTION refuse()");
    let (before, after) = (trigger("BEFORE"), trigger("AFTER"));
    let cases = [
        ("v int", "", "1", "x", "not an integer", true),
        ("v date", "", "2024-01-01", "soon", "invalid input syntax for type date", true),
        ("v varchar(2)", "", "ab", "abc", "too long", true),
        ("v inet", "", "::1", "x", "invalid input syntax for type inet", true),
        ("v jsonb", "", "1", "{", "invalid input syntax for type json", true),
        ("v short", "", "a", "abc", "short_check", true),
        ("v int NOT NULL", "", "1", "", "not-null", true),
        ("v int, CHECK (v < n)", "", "0", "5000", "t_check", true),
        ("v int REFERENCES known DEFERRABLE INITIALLY DEFERRED", "", "1", "2", "t_v_fkey", true),
        ("v int", "CREATE UNIQUE INDEX once ON t ((n - v))", "0", "1", "once", true),
        ("v int, EXCLUDE ((n - v) WITH =)", "", "0", "1", "exclusion constraint", false),
        ("v tsquery", "", "a", "a b", "syntax error in tsquery", false),
        ("v int", &before, "1", "0", "no zeros", false),
        ("v int", &after, "1", "0", "no zeros", false),
    ];
    for method in METHODS {
        for (column, more, good, bad, reason, has_screen) in cases {
            place.sql.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (n int, {column}) USING {method}; {more}"));
            place.write("in.csv", lines(1000, |n| format!("{n},{}", if n % 100 == 50 { bad } else { good })));
            place.load("-t t in.csv").exits(3).says("in.csv:950: ").says(reason);
            let loaded =
                place.sql.lines("SELECT count(DISTINCT n), count(*), count(*) FILTER (WHERE n % 100 = 50) FROM t");
            assert_eq!(loaded, ["990|990|0"], "{column} {more} on {method}");
            if method == "heap" {
                assert_eq!(
                    place.sql.number("SELECT count(DISTINCT xmin::text) FROM t") == 1,
                    has_screen,
                    "{column} {more}"
                );
            }
        }
    }
}

#[test]
fn a_key_belongs_to_the_first_row_that_loads() {
    let mut place = Place::new("");
    let text = "1,1,-1\n1,2,1\n2,2,1\n2,3,1\n3,4,x\n3,5,1\n3,6,1\n,,1\n,,1\n";
    place.load_new("a int UNIQUE, b int UNIQUE, c int CHECK (c > 0)", text, "").exits(3);
    assert_eq!(place.rows(), "(1,2,1)(2,3,1)(3,5,1)(,,1)(,,1)");
    place.load_new("a int UNIQUE, d date", "1,1/13/2024\n1,1/2/2024\n1,3/4/2024\n", "--date-format dmy").exits(3);
    assert_eq!(place.rows(), "(1,2024-02-01)");
    place.load_new("a int UNIQUE, c int", "1,1\n1,2\n3,x\n3,5\nx,6\n", "").exits(3);
    assert_eq!(place.rows(), "(1,1)(3,5)");
    place.load_new("k varchar(3) UNIQUE", "x\nx\nabcd\nabc\n", "").exits(3);
    assert_eq!(place.rows(), "(abc)(x)");
    place.load_new("a int PRIMARY KEY, parent int REFERENCES t", "1,9\n1,\n2,1\n2,\n", "").exits(3);
    assert_eq!(place.rows(), "(1,)(2,1)");
}

#[test]
fn duplicates_across_connections_are_rejected_once() {
    for method in METHODS {
        let mut place = Place::new(&format!("CREATE TABLE t (n int PRIMARY KEY, word text) USING {method}"));
        let line = |n: u32| format!("{},{n:040}", if n.is_multiple_of(100) { 30_001 - n } else { n });
        place.write("in.csv", lines(30_000, line));
        let ran = place.load("-t t in.csv --jobs 3 --batch-size 256kB --set deadlock_timeout=20ms --json").exits(3);
        assert_eq!((place.count(), &ran.summary()["tables"][0]["rejected"]), (29_700, &300.into()));
    }
}

#[test]
fn a_role_that_cannot_read_the_table_loses_only_the_rows_whose_keys_are_taken() {
    let mut place = Place::new("CREATE ROLE blind LOGIN");
    place.write("in.csv", numbered(60_000));
    for method in METHODS {
        place.sql.run(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (n int PRIMARY KEY, word text) USING {method};
             INSERT INTO t SELECT i * i FROM generate_series(1, 240) i;
             GRANT INSERT ON t TO blind; GRANT CREATE ON SCHEMA public TO blind"
        ));
        place.load("-t t in.csv -U blind --jobs 2 --batch-size 1MB").exits(3).says("in.csv:57600: duplicate key");
        assert_eq!(place.sql.lines("SELECT count(*), count(word) FROM t"), ["60000|59760"]);
    }
}

#[test]
fn rows_may_refer_to_later_rows_and_orphans_take_their_children_along() {
    let mut place = Place::new("");
    let text = "0,30000\n-1,-2\n-2,-3\n-4,x\n".to_owned() + &lines(30_000, |n| format!("{n:020},0"));
    place.load_new("n int PRIMARY KEY, parent int REFERENCES t", text, "--batch-size 256kB").exits(3).says("in.csv:2:");
    assert_eq!(place.sql.lines("SELECT count(*), min(n) FROM t"), ["30001|0"]);
}

/// With this many connections, each one's share of memory holds only a few pieces' keys and rejects.
#[test]
fn a_long_chain_of_orphans_goes_and_leaves_the_other_rows_in_one_statement() {
    let mut place = Place::new("");
    let text = "0,-1\n".to_owned() + &lines(8000, |n| format!("{n:060},{}", n + 1)) + "-1,0\n0,\n";
    let ran = place.load_new("n int PRIMARY KEY, parent int REFERENCES t", text, "--jobs 256 --json").exits(3);
    assert_eq!((place.rows().as_str(), &ran.summary()["tables"][0]["rejected"]), ("(-1,0)(0,-1)", &8001.into()));
    assert_eq!(place.rejects("in.csv.rej").iter().filter(|&&byte| byte == b'\n').count(), 8001);
}

#[test]
fn a_key_may_be_in_any_partition_of_the_table_referred_to() {
    let mut place = Place::new(
        "CREATE TABLE known (k int PRIMARY KEY) PARTITION BY LIST (k);
         CREATE TABLE one PARTITION OF known FOR VALUES IN (1); CREATE TABLE others PARTITION OF known DEFAULT;
         INSERT INTO known VALUES (1), (2)",
    );
    place.load_new("k int REFERENCES known", "1\n2\n3\n\n", "").exits(3).says("t_k_fkey\": key (3)");
    assert_eq!(place.rows(), "(1)(2)()");
}

#[test]
fn rows_without_a_partition_are_rejected() {
    let mut place = Place::new(
        "CREATE TABLE t (gone int, n int, word text) PARTITION BY RANGE (n); ALTER TABLE t DROP gone;
         CREATE TABLE low PARTITION OF t (CHECK (n <> 3)) FOR VALUES FROM (0) TO (5)",
    );
    place.write("in.csv", "1,a\n7,b\n3,c\n4,d\n");
    place.load("-t t in.csv").exits(3).says("in.csv:2: no partition").says("in.csv:3: new row for relation \"low\"");
    assert_eq!(place.rows(), "(1,a)(4,d)");
}

#[test]
fn too_many_bad_rows_stop_the_load() {
    let mut place = Place::new("");
    place.load_new(PAIR, "1,a\nx,b\ny,c\n", "--max-rejects 2").exits(3);
    place.load_new(PAIR, "1,a\nx,b\ny,c\n", "--max-rejects 1").exits(1).says("--max-rejects 1");
    assert_eq!(place.count(), 0);
    let bad = format!("x,{}\n", "y".repeat(500));
    place.load_new(PAIR, bad.repeat(999) + "1,a\n" + &bad, "").exits(3);
    place.load_new(PAIR, bad.repeat(1000) + "1,a\n", "").exits(1).says("the first 1000 rows are all bad");
    assert_eq!(place.count(), 0);
}

#[test]
fn a_load_with_the_wrong_options_leaves_every_row_for_the_next() {
    let mut place = Place::new("");
    place.load_new(PAIR, numbered(40_000), "--delimiter ; --jobs 3 --batch-size 256kB").exits(1).says("all bad");
    assert!(!place.has_journal());
    place.load("-t t in.csv").exits(0);
    assert_eq!(place.count(), 40_000);
}

#[test]
fn a_full_disk_is_a_failure_and_no_bad_row() {
    let mut place = Place::new(
        "CREATE TABLE t (n int, word text);
         CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
         CREATE TRIGGER fail BEFORE INSERT ON t FOR EACH ROW WHEN (new.n = 5) EXECUTE FUNCTION fail()",
    );
    place.write("in.csv", numbered(9));
    place.load("-t t in.csv").exits(1).says("disk_full");
    assert!(!place.path("pg_aoload-rejects").exists());

    place.write("in.csv", "1,a\nx,b\n");
    place.load("-t t in.csv --reject-dir in.csv/rejects").exits(1).says("cannot write rejected rows");
    assert_eq!(place.count(), 0);
}
