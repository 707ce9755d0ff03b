//! `ao.export`. That every value arrives is tested by the round trip through `pg_aoexport` and the loader.

use ao_tests::{Database, FORCE_PARALLEL, Server, Session, process_kilobytes};
use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Int32Type, Int64Type, TimestampMicrosecondType};
use arrow_ipc::reader::StreamReader;

use super::EVERY_TYPE;

fn stream(session: &mut Session, query: &str) -> Vec<u8> {
    let pieces = session.client().query("SELECT ao.export($1)", &[&query]).expect(query);
    pieces.iter().map(|piece| piece.get(0)).collect::<Vec<&[u8]>>().concat()
}

fn batches(session: &mut Session, query: &str) -> Vec<RecordBatch> {
    StreamReader::try_new(&stream(session, query)[..], None).unwrap().map(Result::unwrap).collect()
}

#[test]
fn types_map_to_arrows_own_or_to_text() {
    let database = Database::create_using("ao_column");
    database.session().run(EVERY_TYPE);
    let mut first = database.session();
    let empty = stream(&mut first, "SELECT * FROM t WHERE false");
    let mut reader = StreamReader::try_new(&empty[..], None).unwrap();
    assert!(reader.next().is_none());
    let describe = |field: &arrow_schema::FieldRef| {
        let label = field.extension_type_name().map(|name| format!(" as {name}")).unwrap_or_default();
        let is_list = matches!(field.data_type(), arrow_schema::DataType::List(_));
        format!("{} {}{label}", field.name(), if is_list { "List".into() } else { field.data_type().to_string() })
    };
    let fields: Vec<_> = reader.schema().fields().iter().map(describe).collect();
    let typed: Vec<_> = fields.iter().filter(|field| !field.ends_with(" Utf8")).map(String::as_str).collect();
    assert_eq!(
        typed.join("; "),
        "id Int32; flag Boolean; small Int16; big Int64; object UInt32; single Float32; double Float64; \
         cost Decimal128(9, 2); wide Decimal128(38, 10); day Date32; clock Time64(µs); local Timestamp(µs); \
         moment Timestamp(µs, \"UTC\"); span Interval(MonthDayNano); key FixedSizeBinary(16) as arrow.uuid; bytes Binary; \
         document Utf8 as arrow.json; parsed Utf8 as arrow.json; numbers List; words List; keys List"
    );
    let row = &batches(&mut first, "SELECT cost, day, local, couple FROM t WHERE id = 2 ORDER BY big")[0];
    assert_eq!(row.num_columns(), 4);
    assert_eq!(row["cost"].as_primitive::<Decimal128Type>().value(0), 250);
    assert_eq!(row["day"].as_primitive::<Date32Type>().value(0), 10_928);
    assert_eq!(row["local"].as_primitive::<TimestampMicrosecondType>().value(0), -86_199_999_998);
    assert_eq!(row["couple"].as_string::<i32>().value(0), r#"(2,"a ""b""")"#);
    assert_eq!(batches(&mut first, "SELECT FROM t")[0].num_rows(), 3003);
}

#[test]
fn what_arrow_cannot_hold_is_refused_or_goes_as_text() {
    let database = Database::create();
    let mut session = database.session();
    for value in [
        "'NaN'::numeric(5, 2)",
        "interval '3000000 hours'",
        "timestamp '294276-01-01'",
        "'{{1}}'::int[]",
        "'[0:0]={1}'::int[]",
    ] {
        let error = session.error(&format!("SELECT ao.export($$SELECT {value} AS odd$$)"));
        assert_eq!(error.message, "Arrow cannot hold a value of column \"odd\"");
        let [named, cast] =
            [format!("$$SELECT {value} AS odd$$, '{{odd}}'"), format!("$$SELECT ({value})::text AS odd$$")];
        assert_eq!(
            session.rows(&format!("SELECT ao.export({named})")),
            session.rows(&format!("SELECT ao.export({cast})"))
        );
    }
    session.run("CREATE TABLE t (id int)");
    for (arguments, code) in [
        ("''", "0A000"),
        ("'SELECT 1; SELECT 2'", "0A000"),
        ("'DELETE FROM t RETURNING id'", "0A000"),
        ("'WITH gone AS (DELETE FROM t RETURNING id) TABLE gone'", "0A000"),
        ("'SELECT 1 INTO other'", "0A000"),
        ("'COMMIT'", "0A000"),
        ("'t'", "42601"),
        ("'SELECT $1'", "42P02"),
        ("'SELECT 1 / (3000 - i) FROM generate_series(1, 3000) i'", "22012"),
        ("'TABLE t', '{other}'", "42703"),
        ("'TABLE t', '{NULL}'", "22004"),
    ] {
        assert_eq!(session.error(&format!("SELECT ao.export({arguments})")).code, code, "{arguments}");
    }
}

#[test]
fn text_is_utf8_in_any_database() {
    let database = Server::shared().database_with("ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0");
    let mut session = database.session();
    session.run("CREATE EXTENSION pg_ao");
    let row = &batches(&mut session, "SELECT 'ä' AS ß, ARRAY['ö'] AS list")[0];
    assert_eq!(["ß", "list"].map(|name| row[name].as_string::<i32>().value(0)), ["ä", "{ö}"]);
}

#[test]
fn it_has_the_callers_rights_and_leaves_nothing_under_a_null() {
    let database = Database::create();
    let (mut session, role) = (database.session(), format!("{}_reader", database.name()));
    session.run(&format!(
        "CREATE ROLE {role}; CREATE TABLE closed (); CREATE TABLE t USING ao_column AS
             SELECT i AS id, 'secret' || i AS word FROM generate_series(1, 5000) i;
         GRANT SELECT ON t TO {role}; ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (id <= 4000);
         SET ROLE {role}"
    ));
    assert_eq!(session.error("SELECT ao.export('TABLE closed')").code, "42501");
    assert_eq!(batches(&mut session, "TABLE t")[0].num_rows(), 4000);
    let masked = "SELECT nullif(id, id) AS id, nullif(word, word) AS word FROM t";
    assert!(stream(&mut session, masked) == stream(&mut session, "SELECT NULL::int AS id, NULL AS word FROM t"));
}

#[test]
fn pieces_come_as_they_are_asked_for_or_from_a_parallel_plan() {
    let database = Database::create();
    let mut session = database.session();
    session.run("CREATE TABLE t USING ao_column AS SELECT i AS id, i % 7 AS kind FROM generate_series(1, 300000) i");
    let ids = |batches: Vec<RecordBatch>| -> Vec<i32> {
        batches.iter().flat_map(|batch| batch["id"].as_primitive::<Int32Type>().values().to_vec()).collect()
    };
    assert!(ids(batches(&mut session, "TABLE t")).into_iter().eq(1..=300_000));
    // The rows that would fail are never reached.
    let failing = "ao.export('SELECT 1 / (id - 300000) FROM t')";
    assert_eq!(
        session
            .number(&format!("SELECT count(*) FROM generate_series(1, 3) i, LATERAL (SELECT i, {failing} LIMIT 1) x")),
        3
    );
    session.run(&format!("BEGIN; DECLARE pieces CURSOR FOR SELECT length({failing}); FETCH pieces; SAVEPOINT s"));
    assert_eq!(session.error("FETCH ALL pieces").code, "22012");
    session.run(
        "ROLLBACK TO s; CLOSE pieces; DECLARE open CURSOR FOR SELECT length(ao.export('TABLE t')); FETCH open; COMMIT",
    );
    assert_eq!(session.notices(), [""; 0]);

    session.run(&format!(
        "{FORCE_PARALLEL}; SET work_mem = 64;
         CREATE FUNCTION take_id(int) RETURNS xid8 PARALLEL SAFE LANGUAGE plpgsql AS 'BEGIN RETURN pg_current_xact_id(); END'"
    ));
    let mut all = ids(batches(&mut session, "SELECT id FROM t WHERE id % 3 = 0"));
    all.sort_unstable();
    assert!(all.into_iter().eq((3..=300_000).step_by(3)));
    assert_eq!(
        batches(&mut session, "SELECT sum(id) FROM t WHERE kind < 9")[0]["sum"].as_primitive::<Int64Type>().value(0),
        45_000_150_000
    );
    let error = session.error("SELECT ao.export('SELECT take_id(id) FROM t WHERE id % 3 = 0')");
    assert!(error.message.contains("parallel operation"), "{error}");
}

#[test]
fn memory_does_not_grow_with_the_result() {
    let database = Database::create();
    let mut session = database.session();
    session.run("CREATE TABLE t USING ao_column AS SELECT generate_series(1, 3000) AS id");
    let (pid, query) = (session.pid(), "ao.export('SELECT repeat(id::text, 20000) FROM t')");
    let before = process_kilobytes(pid, "VmHWM");
    let sizes = format!("SELECT sum(size) > 2e8, max(size) <= 4 << 20 FROM (SELECT length({query}) AS size) pieces");
    assert_eq!(session.value(&sizes), "t|t");
    assert!(before.zip(process_kilobytes(pid, "VmHWM")).is_none_or(|(before, after)| after - before < 150_000));
}
