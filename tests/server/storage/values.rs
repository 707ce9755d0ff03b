//! Every kind of value comes back as it went in: from the tail, from a segment file, and after `VACUUM` has moved it.

use ao_tests::{AO_METHODS, Database, Twins};

const VALUES: &[&str] = &[
    "i % 2 = 0",
    "chr(32 + i % 90)::\"char\"",
    "(i - 300)::smallint",
    "i * -65537",
    "9223372036854775807 - i",
    "(4294967295 - i)::oid",
    "('{NaN,-0,1e-45,Infinity,0.1}'::real[])[i % 6]",
    "('{NaN,-0,5e-324,-Infinity,0.1}'::float8[])[i % 6]",
    "('{NaN,1.50,1e-40,-Infinity,1e60,2}'::numeric[])[i % 7]",
    "(i / 7.0)::numeric(12, 3)",
    "i::numeric::money",
    "('n' || i)::name",
    "repeat('é', i % 9)",
    "(i % 5)::char(4)",
    "int4send(i)",
    "date '2000-01-01' - i",
    "time '00:00' + i * interval '1 s'",
    "timetz '01:00+03' + i * interval '1 ms'",
    "timestamptz '1999-12-31 00:00+00' + i * interval '1 h'",
    "make_interval(months => i, days => -i, secs => i)",
    "md5(i::text)::uuid",
    "jsonb_build_object('k', i, 'list', ARRAY[i, NULL])",
    "json_build_array(i)",
    "ARRAY[[i, NULL], [0, -i]]",
    "point(i, 0.5)",
    "polygon(box(point(0, 0), point(i, i)))",
    "inet '10.0.0.0' + i",
    "macaddr '08:00:2b:01:02:03'",
    "i::bit(12)::varbit",
    "int4range(i, i + 3)",
    "int4multirange(int4range(0, i))",
    "to_tsvector('simple', 'word' || i)",
    "format('(%s,7)', i)::tid",
    "pg_lsn '0/0' + i",
    "('{sad,glad}'::mood[])[i % 3]",
    "ROW(i, 'x')::pair",
    "(i / 4.0)::price",
    "NULL::int",
];

fn compare_everywhere(twins: &mut Twins, query: &str) {
    for (vectorized, full_scans) in [("off", "on"), ("on", "off"), ("on", "on")] {
        twins.run(&format!("SET ao.enable_vectorization = {vectorized}; SET enable_seqscan = {full_scans}"));
        twins.run(query);
    }
}

#[test]
fn every_type() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run("CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TYPE pair AS (a int, b text); CREATE DOMAIN price AS numeric(9, 2)");
    let columns: Vec<_> = VALUES
        .iter()
        .enumerate()
        .map(|(at, value)| format!("CASE WHEN i % 11 <> 0 THEN {value} END AS c{at}"))
        .collect();
    let select = format!("SELECT i, {} FROM generate_series(1, 700) i", columns.join(", "));
    twins.run(&format!("CREATE TABLE t AS {select} WITH NO DATA; CREATE INDEX ON t (i)"));
    twins.run(&format!("INSERT INTO t {select}"));
    for change in
        ["SELECT", "UPDATE t SET i = i + 1 WHERE i % 2 = 0", "VACUUM t", "VACUUM FULL t", "CLUSTER t USING t_i_idx"]
    {
        twins.run(change);
        compare_everywhere(&mut twins, "SELECT * FROM t WHERE i > 0");
    }
}

#[test]
fn from_no_columns_to_1600() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run("CREATE TABLE empty (); INSERT INTO empty SELECT FROM generate_series(1, 3000)");
    twins.run("DELETE FROM empty WHERE ctid IN (SELECT ctid FROM empty LIMIT 1000)");
    twins.run("VACUUM empty");
    twins.run("ALTER TABLE empty ADD COLUMN added int DEFAULT 7");
    twins.run("SELECT count(*), sum(added) FROM empty");

    let columns: Vec<_> = (0..1600).map(|at| format!("nullif(i + {at}, 500)::smallint AS c{at}")).collect();
    let select = format!("SELECT {} FROM generate_series(1, 300) i", columns.join(", "));
    twins.run(&format!("CREATE TABLE wide AS {select}; CREATE INDEX ON wide (c0)"));
    twins.run("UPDATE wide SET c1599 = 0 WHERE c0 < 10");
    compare_everywhere(&mut twins, "SELECT md5(wide::text), c1599, c800 FROM wide WHERE c0 > 0");
    twins.run("VACUUM wide");
    twins.run("SELECT md5(wide::text) FROM wide");
}

#[test]
fn values_of_hundreds_of_megabytes() {
    let database = Database::create();
    for method in AO_METHODS {
        let mut session = database.session_using(method);
        let value = "repeat(repeat(md5('x'), 1000), 6500)";
        session.run(&format!("CREATE TABLE t AS SELECT 1 AS i, {value} AS body"));
        session.run("INSERT INTO t SELECT 2, left(body, 20000000) FROM t");
        let lengths = "SELECT i, octet_length(body), right(left(body, 64), 32) = md5('x') FROM t ORDER BY i";
        assert_eq!(session.lines(lengths), ["1|208000000|t", "2|20000000|t"]);
        session.run("DELETE FROM t WHERE i = 1");
        session.run("VACUUM t");
        assert_eq!(session.lines(lengths), ["2|20000000|t"]);
        session.run("DROP TABLE t");
    }
}
