//! A rewrite by `ALTER TABLE` copies the columns of `ao_column` that it leaves alone.

use ao_tests::{Database, Twins};

const CREATE: &str = "
    CREATE TABLE t (id int PRIMARY KEY, n int, price numeric NOT NULL, label text, note text, u uuid, doc jsonb)
    WITH (autovacuum_enabled = off)";

fn load(ids: &str) -> String {
    format!(
        "INSERT INTO t SELECT i, nullif(i % 7, 5), i % 900 * 0.25, 'label ' || i % 5, repeat('a note ', 9) || i,
             md5(i::text)::uuid, jsonb_build_object('a', i % 3, 'b', jsonb_build_object('c', i))
         FROM generate_series({ids}) i"
    )
}

/// Returns the columns of which some blocks still have the codec that the table has had first.
fn rewrite(twins: &mut Twins, change: &str) -> String {
    twins.run(&format!("ALTER TABLE t {change}"));
    twins.run("SELECT count(*), sum(hashtext(t::text)), sum((doc #>> '{b,c}')::int) FROM t");
    twins.run("SELECT * FROM t WHERE id IN (300, 4000, 5256) OR u = md5('2000')::uuid");
    let session = twins.ao_column();
    assert_eq!(session.number("SELECT count(*) FROM ao.verify('t')"), 0, "{change}");
    session.value(
        "SELECT coalesce(string_agg(column_name, ' '), '') FROM ao.columns('t')
         WHERE 'zlib' = ANY (codecs) AND column_name IN ('price', 'note')",
    )
}

fn prepare(twins: &mut Twins, options: &str) {
    twins.run(&format!("DROP TABLE IF EXISTS t; {CREATE}"));
    twins.ao_column().run(&format!("ALTER TABLE t SET (compresstype = zlib{options})"));
    twins.run(&load("1, 5256"));
    twins.ao_column().run("ALTER TABLE t SET (compresstype = none)");
}

#[test]
fn unchanged_columns_keep_their_bytes() {
    let database = Database::create();
    let mut twins = database.twins();
    prepare(&mut twins, "");
    twins.run(&format!("{}; DELETE FROM t WHERE id = 9000", load("6001, 11000")));
    twins.run("CREATE SEQUENCE s; ALTER TABLE t ADD missing int DEFAULT 4");
    for (change, kept) in [
        ("ALTER n TYPE bigint, DROP label", "price note"),
        (
            "ADD drawn int DEFAULT nextval('s') / 1000000, ADD twice int GENERATED ALWAYS AS (id * 2) STORED",
            "price note",
        ),
        ("SET UNLOGGED", "price note"),
        // These look unchanged up to a late row.
        (
            "ALTER price TYPE numeric USING CASE id WHEN 5000 THEN 0 ELSE price END, ALTER n TYPE bigint USING n % 6",
            "note",
        ),
        ("ALTER note TYPE text USING nullif(note, repeat('a note ', 9) || 5256)", ""),
    ] {
        assert_eq!(rewrite(&mut twins, change), kept, "{change}");
    }
    assert!(twins.check("ALTER TABLE t ALTER n TYPE int USING 1 / (id - 3000)").is_err());

    // The changed column outgrows the buffer halfway through the file.
    prepare(&mut twins, "");
    twins.run("SET ao.write_buffer_size = '512kB'");
    assert_eq!(rewrite(&mut twins, "ALTER label TYPE text USING repeat(md5(id::text), 20)"), "");
}

#[test]
fn a_sorted_file_is_reused_while_its_key_is() {
    let database = Database::create();
    let mut twins = database.twins();
    prepare(&mut twins, ", sortkey = 'n, label DESC'");
    for (change, is_kept) in
        [("ALTER id TYPE bigint", true), ("ALTER n TYPE int USING CASE n WHEN 4 THEN -1 ELSE n END", false)]
    {
        assert_eq!(rewrite(&mut twins, change).contains("note"), is_kept, "{change}");
        assert_eq!(twins.ao_column().value("SELECT sorted_share FROM ao.tables WHERE table_name = 't'::regclass"), "1");
    }
    assert_eq!(twins.ao_column().value("SELECT n FROM t WHERE id > 256 AND n < 1 AND id % 7 = 4 LIMIT 1"), "-1");
}
