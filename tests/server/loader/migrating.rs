//! What `--from` carries over besides the rows.

use ao_tests::{Database, Run};

use super::Place;

const APPLICATION: &str = "
    CREATE SCHEMA shop; CREATE TYPE shop.mood AS ENUM ('low', 'high'); CREATE SEQUENCE tickets START 50;
    CREATE TABLE shop.people (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, mood shop.mood[], ticket int DEFAULT nextval('tickets'),
                              twice int GENERATED ALWAYS AS (id * 2) STORED);
    CREATE TABLE visits (id serial, person int REFERENCES shop.people, day date NOT NULL CHECK (day > '2000-01-01'))
        PARTITION BY RANGE (day);
    CREATE TABLE early PARTITION OF visits FOR VALUES FROM (MINVALUE) TO ('2024-01-01'); CREATE TABLE late PARTITION OF visits DEFAULT;
    CREATE INDEX ON visits (person); COMMENT ON TABLE visits IS 'it''s';
    CREATE TABLE notes (word text); CREATE TABLE heir (more int) INHERITS (notes);
    CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.word := NEW.word || ''!''; RETURN NEW; END';
    CREATE TRIGGER shout BEFORE INSERT ON notes FOR EACH ROW EXECUTE FUNCTION shout();
    INSERT INTO shop.people (mood) VALUES ('{low}'), (NULL), (NULL); DELETE FROM shop.people WHERE id = 3;
    INSERT INTO visits (person, day) VALUES (1, '2023-05-05'), (2, '2024-05-05');
    INSERT INTO notes VALUES ('a'); INSERT INTO heir VALUES ('b', 1);
    CREATE VIEW busy AS SELECT person FROM visits; CREATE MATERIALIZED VIEW total AS SELECT count(*) FROM visits";

fn schema(database: &Database) -> String {
    let dump = database.client("pg_dump").args(["--schema-only", "--no-table-access-method"]).run();
    dump.lines().filter(|line| !line.starts_with('\\')).collect::<Vec<_>>().join("\n")
}

#[test]
fn an_application_runs_on_the_copy_even_after_a_failure() {
    let source = Database::create();
    source.psql(APPLICATION);
    for words in ["--single-transaction", "--jobs 2"] {
        let mut place = Place::new("");
        let words = format!("--from dbname={} --create {words}", source.name());
        place.load(&format!("{words} --after SELECT(1/0)")).exits(1);
        place.load(&words).exits(0);
        assert_eq!(schema(&place.database), schema(&source));
        assert_eq!(place.sql.lines("INSERT INTO shop.people DEFAULT VALUES RETURNING id, ticket"), ["4|53"]);
        assert_eq!(place.sql.lines("SELECT tableoid::regclass, word FROM notes ORDER BY word"), ["notes|a!", "heir|b"]);
        assert_eq!(place.sql.lines("SELECT *, (SELECT count(*) FROM ao.tables) >= 5 FROM total"), ["2|t"]);
    }
}

#[test]
fn keys_wait_in_the_journal_until_all_rows_are_in() {
    let source = Database::create();
    source.psql("CREATE TABLE t (n int PRIMARY KEY, word text); CREATE TABLE u (n int REFERENCES t); INSERT INTO t VALUES (1, repeat('x', 2000))");
    let place = Place::new("");
    let words = format!("--from dbname={} --create", source.name());
    place.load(&format!("{words} --max-record-size 1kB")).exits(1);
    place.load(&words).exits(0);
    assert_eq!(schema(&place.database), schema(&source));
}

#[test]
fn chosen_tables_bring_what_they_need_and_the_rest_is_listed() {
    let source = Database::create();
    source.psql(APPLICATION);
    let from = format!("--from dbname={} --create", source.name());
    let mut place = Place::new("");
    place.load(&format!("{from} -t visits")).exits(0).says("not carried over: fk constraint visits");
    let relations = "SELECT string_agg(relname, ' ' ORDER BY relname) FROM pg_class
                     WHERE relnamespace::regnamespace::text IN ('public', 'shop') AND relkind NOT IN ('i', 'I')";
    assert_eq!(place.sql.value(relations), "early late visits visits_id_seq");
    place.load(&format!("{from} -t shop.people")).exits(0);
    assert_eq!(place.sql.value(relations), "early late people people_id_seq tickets visits visits_id_seq");
    place.load(&format!("{from} -t other notes")).exits(0).says("all but the columns and types of other");
}

#[test]
fn the_sequences_of_existing_tables_move_on_and_values_stay_as_they_are() {
    let source = Database::create();
    source.psql("CREATE TABLE t (a serial, b int, kg numeric); INSERT INTO t (b, kg) VALUES (8, 1.250); SELECT setval('t_a_seq', 20)");
    let mut place = Place::new("CREATE TABLE t (a int GENERATED ALWAYS AS IDENTITY, b serial, kg numeric)");
    place.load(&format!("--from dbname={} --decimal comma --null 8", source.name())).exits(0);
    place.sql.run("INSERT INTO t DEFAULT VALUES");
    assert_eq!(place.rows(), "(1,8,1.250)(21,9,)");
}

#[test]
fn a_database_without_an_encoding_takes_the_one_given() {
    let mut place = Place::new("CREATE DATABASE without_encoding ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0");
    let fill = "CREATE TABLE t (s text); INSERT INTO t VALUES ('ok'), (E'caf\\xe9')";
    place.database.client("psql").args(["-Xd", "without_encoding", "-c", fill]).run();
    place.load("--from dbname=without_encoding --create").exits(3).says("--encoding");
    place.load("--from dbname=without_encoding --truncate --encoding latin1").exits(0);
    assert_eq!(place.rows(), "(café)(ok)");
}

#[test]
fn no_table_is_passed_over_for_what_its_parent_is() {
    let source = Database::create();
    source.psql(
        "CREATE TABLE nothing (); CREATE TABLE heir (n int) INHERITS (nothing); INSERT INTO heir VALUES (1);
         CREATE TABLE whole (n int) PARTITION BY LIST (n); CREATE TABLE t PARTITION OF whole DEFAULT; INSERT INTO t VALUES (2)",
    );
    let from = format!("--from dbname={} --create", source.name());
    let mut place = Place::new("");
    place.load(&from).exits(0).says("any rows of public.nothing, which has no columns");
    assert_eq!(schema(&place.database), schema(&source));
    assert_eq!(place.sql.lines("TABLE heir UNION ALL TABLE whole"), ["1", "2"]);
    let mut place = Place::new("");
    place.load(&format!("{from} --pattern public.t")).exits(0);
    assert_eq!(place.rows(), "(2)");
}

#[test]
fn a_materialized_view_that_needs_a_key_gets_its_rows() {
    let source = Database::create();
    source.psql(
        "CREATE TABLE u (n int PRIMARY KEY, word text); INSERT INTO u VALUES (1, 'a');
         CREATE MATERIALIZED VIEW t AS SELECT n, word FROM u GROUP BY n",
    );
    let mut place = Place::new("");
    place.load(&format!("--from dbname={} --create", source.name())).exits(0);
    assert_eq!(place.rows(), "(1,a)");
}
