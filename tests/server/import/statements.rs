//! What surrounds the rows: options, triggers, rights, programs, progress and statistics.

use std::io::Write;

use ao_tests::{Database, Installation, Twins};

use super::{Ending, compare, execute, send};

const ROWS: u64 = 20_000;
const TABLE: &str = "CREATE TABLE t (k int, s text)";

fn lines(rows: u64) -> Vec<u8> {
    (1..=rows).flat_map(|row| format!("{row}\trow {}\n", row % 7).into_bytes()).collect()
}

fn load(twins: &mut Twins, setup: &str, sql: &str) -> (Ending, u64) {
    twins.run(&format!("DROP TABLE IF EXISTS t CASCADE; {setup}"));
    compare(twins, setup, |session| send(session, sql, &lines(ROWS), 8192))
}

#[test]
fn what_could_tell_the_difference_goes_row_by_row() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(
        "CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF TG_LEVEL = 'STATEMENT' OR NEW.k % 5000 = 0 THEN RAISE NOTICE '%', (SELECT count(*) FROM t); END IF;
             RETURN NEW;
         END $$",
    );
    let trigger = |table, event| format!("{table}; CREATE TRIGGER tell {event} EXECUTE FUNCTION tell()");
    let parted = "CREATE TABLE t (k int, s text) PARTITION BY RANGE (k); CREATE TABLE t2 PARTITION OF t DEFAULT;
                  CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (9000) TO (11000)";
    for (is_batched, setup, options) in [
        (true, trigger(TABLE, "AFTER INSERT ON t"), ""),
        (true, format!("{parted}; ALTER TABLE t1 ADD EXCLUDE (k WITH =)"), ""),
        (true, "CREATE TABLE t (k int, s text, n int GENERATED ALWAYS AS IDENTITY UNIQUE)".into(), ""),
        (false, trigger(TABLE, "AFTER INSERT ON t REFERENCING NEW TABLE AS added"), ""),
        (false, trigger(TABLE, "AFTER INSERT ON t FOR EACH ROW"), ""),
        (false, trigger(parted, "BEFORE INSERT ON t1 FOR EACH ROW"), ""),
        (false, format!("{parted} USING heap"), ""),
        (false, "CREATE TABLE t (k int, s text, twice int GENERATED ALWAYS AS (2 * k) STORED)".into(), ""),
        (false, "CREATE TABLE t (k int UNIQUE DEFERRABLE, s text)".into(), ""),
        (false, "CREATE DOMAIN drawn AS int CHECK (random() < 2); CREATE TABLE t (k drawn, s text)".into(), ""),
        (false, TABLE.into(), "WHERE k % 3 = 0"),
    ] {
        let (ending, batched) = load(&mut twins, &setup, &format!("COPY t (k, s) FROM STDIN {options}"));
        assert!(ending.is_ok() && (batched > 0) == is_batched, "{setup}: {ending:?}, {batched}");
    }
    let newer = [(16, "DEFAULT 'row 3'"), (17, "ON_ERROR ignore")];
    for (_, options) in newer.into_iter().filter(|(since, _)| Installation::current().major() >= *since) {
        let setup = "CREATE TABLE t (k int, s varchar(5) DEFAULT 'none')";
        assert_eq!(load(&mut twins, setup, &format!("COPY t FROM STDIN ({options})")).1, 0);
    }
    let partition = "CREATE TABLE whole (k int, s text) PARTITION BY RANGE (k);
                     CREATE TABLE t PARTITION OF whole FOR VALUES FROM (0) TO (15000)";
    assert_eq!(
        load(&mut twins, partition, "COPY t FROM STDIN").0.unwrap_err().1,
        "COPY t, line 15000: \"15000\trow 6\""
    );
}

#[test]
fn an_index_key_without_an_order_fails_at_its_line() {
    let database = Database::create();
    let setup = "CREATE TABLE t (k int, s text, parts json[] DEFAULT '{1}'); CREATE INDEX ON t (k, parts);
                 INSERT INTO t VALUES (3000)";
    let (_, context) = load(&mut database.twins(), setup, "COPY t (k, s) FROM STDIN").0.unwrap_err();
    assert!(context.starts_with("COPY t, line 3000"), "{context}");
}

#[test]
fn an_error_shows_only_the_columns_that_the_user_may_see() {
    let database = Database::create();
    let (mut twins, role) = (database.twins(), format!("{}_loader", database.name()));
    twins.heap().run(&format!("CREATE ROLE {role}"));
    let setup = format!(
        "DO $$ BEGIN EXECUTE format('GRANT USAGE ON SCHEMA %I TO {role}', current_schema); END $$;
         CREATE TABLE t (k int CHECK (k < 9000), s text, hidden text DEFAULT 'secret'); GRANT INSERT (k, s) ON t TO {role}"
    );
    twins.run(&setup);
    let (ending, _) = compare(&mut twins, &setup, |session| {
        session.run(&format!("SET ROLE {role}"));
        let ending = send(session, "COPY t (k, s) FROM STDIN", &lines(ROWS), 8192);
        session.run("RESET ROLE");
        ending
    });
    assert_eq!(ending.unwrap_err().0.detail, "Failing row contains (k, s) = (9000, row 5).");
}

#[test]
fn a_program_may_fail_or_go_on_after_the_end_marker() {
    let database = Database::create();
    let mut twins = database.twins();
    for (rest, rows) in [("true", Some(50_000)), ("echo '\\.'; exec yes", Some(50_000)), ("exit 3", None)] {
        twins.run("DROP TABLE IF EXISTS t; CREATE TABLE t (k int)");
        let sql = format!("COPY t FROM PROGRAM $$seq 50000; {rest}$$");
        let (ending, batched) = compare(&mut twins, &sql, |session| execute(session, &sql));
        assert_eq!((ending.ok(), batched), (rows, 49_000));
    }
}

#[test]
fn rows_keep_their_order_and_a_few_go_to_the_tail() {
    let database = Database::create_using("ao_column");
    let mut session = database.session();
    session.run(
        "CREATE TABLE t (k int, s text) PARTITION BY RANGE (k); CREATE TABLE many PARTITION OF t DEFAULT;
         CREATE TABLE few PARTITION OF t FOR VALUES FROM (9000) TO (9100)",
    );
    let odd = String::from_utf8(lines(ROWS)).unwrap().replace("00\trow", "00\t\\162ow");
    assert_eq!(send(&mut session, "COPY t FROM STDIN", odd.as_bytes(), 8192), Ok(ROWS));
    assert_eq!(send(&mut session, "COPY few FROM STDIN", b"9000\tlast\n", 8192), Ok(1));
    let keys: Vec<_> = (1..9000).chain(9100..=ROWS).map(|key| key.to_string()).collect();
    assert!(session.lines("SELECT k FROM many") == keys);
    let layout = "SELECT segment_files, tail_rows FROM ao.tables ORDER BY table_name::text";
    assert_eq!(session.lines(layout), ["0|101", "1|0"]);
    session.run("SELECT pg_stat_force_next_flush()");
    assert_eq!(
        session.lines("SELECT n_tup_ins FROM pg_stat_user_tables WHERE relname IN ('few', 'many') ORDER BY relname"),
        ["101", "19900"]
    );

    // This one's library loads in the middle of the statement.
    assert_eq!(send(&mut database.session(), "COPY t FROM STDIN", &lines(ROWS), 8192), Ok(ROWS));
    assert_eq!(session.number("SELECT count(*) FROM t") as u64, 2 * ROWS + 1);
}

#[test]
fn frozen_rows_are_seen_by_older_snapshots() {
    let database = Database::create_using("ao_column");
    let (mut writer, mut reader) = (database.session(), database.session());
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    writer.run(&format!("BEGIN; {TABLE}"));
    assert_eq!(send(&mut writer, "COPY t FROM STDIN (FREEZE)", &lines(ROWS), 8192), Ok(ROWS));
    writer.run("COMMIT");
    assert_eq!(reader.number("SELECT count(*) FROM t") as u64, ROWS);
}

#[test]
fn progress_is_shown_and_a_load_can_be_given_up() {
    let database = Database::create_using("ao_column");
    let (mut session, mut watcher, data) = (database.session(), database.session(), lines(ROWS));
    session.run(TABLE);
    let mut writer = session.client().copy_in("COPY t FROM STDIN").unwrap();
    data.chunks(8192).for_each(|part| writer.write_all(part).and_then(|()| writer.flush()).unwrap());
    // The driver may hold back the last of the data.
    watcher.wait_until(&format!(
        "SELECT tuples_processed BETWEEN 5000 AND {ROWS} AND bytes_processed BETWEEN 10 * tuples_processed AND {}
         FROM pg_stat_progress_copy WHERE datname = current_database()",
        data.len()
    ));
    drop(writer);
    assert_eq!(session.number("SELECT count(*) FROM t"), 0);
}
