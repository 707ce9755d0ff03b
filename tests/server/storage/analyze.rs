//! `ANALYZE` of wide values.

use ao_tests::{AO_METHODS, Database, process_kilobytes};

#[test]
fn the_sample_does_not_hold_wide_values() {
    let database = Database::create();
    for method in AO_METHODS {
        let mut session = database.session_using(method);
        session.run(
            "CREATE TABLE t (id int, body text) WITH (autovacuum_enabled = off);
             INSERT INTO t SELECT i, repeat(md5(i::text), 1600) FROM generate_series(1, 4000) i;
             CREATE INDEX ON t (left(body, 2))",
        );
        let table = format!("{}.t", session.value("SELECT current_schema()"));
        let mut analyzer = database.session();
        analyzer.run(&format!("ANALYZE {table} (id); ANALYZE {table}"));
        let peak = process_kilobytes(analyzer.pid(), "VmHWM").expect("the backend is running");
        assert!(peak < 100 << 10, "{peak} kB for 200 MB of values");
    }
}

/// The sample is the whole table, so nothing is left to chance.
#[test]
fn statistics_of_wide_values_are_heaps() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(
        "CREATE TABLE parent (id int, body text, part text, tags int[], words tsvector, query tsquery, big numeric);
         CREATE TABLE child (big numeric, query tsquery, words tsvector, tags int[], part text, body text, id int);
         ALTER TABLE child INHERIT parent;
         CREATE INDEX child_start ON child (left(body, 3), md5(part)) WHERE length(body) > 3000;
         CREATE STATISTICS of_child ON (right(body, 2)), part FROM child;
         CREATE STATISTICS of_parent ON (right(body, 2)), part FROM parent;
         INSERT INTO child (id, body, part, tags, words, query, big)
         SELECT i, repeat(md5((i % 7)::text), nullif(i % 5, 0) * 50), repeat(md5((i % 3)::text), 30),
                array_fill(i % 4, ARRAY[300]), to_tsvector('simple', repeat('w' || i % 6 || ' ', 200)),
                (repeat('q' || i % 2 || ' & ', 30) || 'z')::tsquery, repeat((1 + i % 8)::text, 1500)::numeric
         FROM generate_series(1, 600) i;
         ALTER TABLE parent ADD COLUMN added text DEFAULT repeat('d', 5000);
         CREATE INDEX child_added ON child (length(added));
         ANALYZE parent, child",
    );
    let columns = twins.run(
        "SELECT tablename, attname, inherited, null_frac, n_distinct, md5(most_common_vals::text), most_common_freqs,
                md5(histogram_bounds::text), correlation, most_common_elems::text, most_common_elem_freqs
         FROM pg_stats WHERE schemaname = current_schema",
    );
    assert_eq!(columns.len(), 8 + 8 + 3);
    let extended = twins.run(
        "SELECT statistics_name, n_distinct::text, dependencies::text, md5(most_common_vals::text), most_common_freqs
         FROM pg_stats_ext WHERE schemaname = current_schema",
    );
    assert_eq!(extended.len(), 2);
}
