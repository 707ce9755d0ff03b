//! The sort node, under `ORDER BY`, `DISTINCT ON` and window functions.

use ao_tests::{Database, FORCE_PARALLEL, Twins};

use crate::top_n::TABLE;

const MEMORY: [&str; 2] = ["SET work_mem = '64MB'", "SET work_mem = '64kB'"];

fn twins(database: &Database) -> Twins {
    let mut twins = database.twins();
    twins.run(TABLE);
    twins
}

#[test]
fn rows_come_in_heaps_order() {
    let database = Database::create();
    let mut twins = twins(&database);
    for memory in MEMORY {
        twins.run(memory);
        for sql in [
            "SELECT * FROM t ORDER BY few DESC, noise, id",
            "SELECT id, id + few FROM t ORDER BY n NULLS FIRST, f DESC, id",
            "SELECT id FROM t ORDER BY 'same start ' || note COLLATE \"C\" DESC NULLS LAST, span, id",
            "SELECT id FROM t ORDER BY few, note COLLATE \"en-x-icu\" DESC, id",
            "SELECT DISTINCT ON (few, id / 2) id, note FROM t ORDER BY few, id / 2 DESC, noise, id",
            "SELECT id, rank() OVER (PARTITION BY few ORDER BY noise, id) FROM t",
        ] {
            twins.run_ordered(sql);
            let sort = twins.ao_column().explain_analyze(sql).node("AoSort");
            assert_eq!(sort["Disk Usage"].is_null(), memory == MEMORY[0], "{sort}");
        }
    }
}

#[test]
fn ties_keep_their_order_through_merges() {
    let database = Database::create();
    let mut twins = twins(&database);
    let expected = twins.heap().rows("SELECT id FROM t WHERE id > 0 ORDER BY few, id");
    twins.ao_column().run(MEMORY[1]);
    let sql = "SELECT id FROM t WHERE id > 0 ORDER BY few";
    let sort = twins.ao_column().explain_analyze(sql).node("AoSort");
    assert!(sort.number("Disk Usage") > 0, "{sort}");
    assert!(twins.ao_column().rows(sql) == expected);
}

#[test]
fn windows_are_shared_by_all_processes() {
    let database = Database::create();
    let mut twins = twins(&database);
    twins.run(FORCE_PARALLEL);
    for memory in MEMORY {
        twins.run(memory);
        for sql in [
            "SELECT id, lag(id) OVER (PARTITION BY few ORDER BY noise, id), sum(id) OVER (PARTITION BY few, span) FROM t",
            "SELECT id, count(*) OVER (PARTITION BY left(note, 3) COLLATE \"en-x-icu\" ORDER BY note COLLATE \"en-x-icu\") FROM t",
            "SELECT id FROM (SELECT id, dense_rank() OVER (PARTITION BY n ORDER BY id) AS place FROM t) w WHERE place <= 2",
            "SELECT DISTINCT few, max(f) OVER (PARTITION BY few ORDER BY span) FROM t",
            "SELECT few, noise % 999, rank() OVER (PARTITION BY few ORDER BY count(*)) FROM t GROUP BY 1, 2",
        ] {
            twins.run(sql);
            let plan = twins.ao_column().explain(sql);
            assert!(
                plan.nodes().iter().any(|node| node["Parallel Aware"] == true && !node["Spread By"].is_null()),
                "{plan}"
            );
        }
    }
    twins.run(
        "CREATE FUNCTION alone(int) RETURNS int LANGUAGE plpgsql STABLE PARALLEL RESTRICTED AS 'BEGIN RETURN $1; END'",
    );
    for sql in [
        "SELECT max(alone(id)) OVER (PARTITION BY few) FROM t",
        "SELECT count(*) OVER (PARTITION BY few ORDER BY id ROWS alone(3) PRECEDING) FROM t",
    ] {
        twins.run(sql);
        assert!(twins.ao_column().explain(sql).nodes().iter().all(|node| node["Spread By"].is_null()), "{sql}");
    }
}

#[test]
fn all_processes_sort_for_one_order() {
    let database = Database::create();
    let mut twins = twins(&database);
    twins.run(FORCE_PARALLEL);
    for settings in [MEMORY[0], MEMORY[1], "SET parallel_leader_participation = off"] {
        twins.run(settings);
        for sql in [
            "SELECT id, note FROM t ORDER BY note COLLATE \"en-x-icu\", id",
            "SELECT tile, sum(id) FROM (SELECT id, ntile(9) OVER (ORDER BY noise, id) AS tile FROM t) w GROUP BY 1 ORDER BY 1",
        ] {
            twins.run_ordered(sql);
            assert_eq!(twins.ao_column().explain(sql).node("AoSort")["Parallel Aware"], true, "{sql}");
        }
    }
}

#[test]
fn text_sorts_right_where_single_letters_mislead() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(
        "CREATE TABLE t AS
         SELECT i AS id, (SELECT string_agg(('{a,A,å,ä,c,h,ch,ß,ss,s,z,-,\" \",1,10,й,и,日,😀,NULL}'::text[])[1 + abs(hashint4(i * 7 + k)) % 20], '')
                          FROM generate_series(0, i % 6) k) AS word
         FROM generate_series(1, 12000) i;
         ANALYZE t",
    );
    for key in [
        "word COLLATE \"cs-x-icu\"",
        "word COLLATE \"da-x-icu\" DESC",
        "word::char(9) COLLATE \"en-x-icu\" NULLS FIRST",
    ] {
        let sql = format!("SELECT id FROM t ORDER BY {key}, id");
        twins.run_ordered(&sql);
        assert!(twins.ao_column().explain(&sql).has("AoSort"), "{sql}");
    }
}

#[test]
fn latin_text_compares_as_under_its_collation() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run(
        "CREATE COLLATION numbers (provider = icu, locale = 'en-u-kn');
         CREATE TABLE t AS
         SELECT i AS id, repeat('long start', i % 2) || (
             SELECT string_agg(chr(CASE abs(hashint4(i * 5 + k)) % 8 WHEN 0 THEN 1 + abs(hashint4(-i - k)) % 900
                                                                     WHEN 1 THEN 160 + abs(hashint4(-i - k)) % 230
                                   ELSE ascii(substr('alLs 129·', 1 + abs(hashint4(-i * 5 - k)) % 9)) END), '')
             FROM generate_series(0, i % 5) k) AS word
         FROM generate_series(1, 24000) i;
         ANALYZE t",
    );
    for collation in ["\"en-x-icu\"", "\"de-AT-x-icu\"", "\"fr-CA-x-icu\"", "numbers"] {
        twins.run_ordered(&format!("SELECT id FROM t ORDER BY word COLLATE {collation}, id"));
        twins.run_ordered(&format!("SELECT id FROM t ORDER BY word COLLATE {collation} DESC, id LIMIT 900"));
        twins.run(&format!(
            "SELECT min(word COLLATE {collation}), max(word COLLATE {collation}) FROM t GROUP BY id / 3"
        ));
    }
}

#[test]
fn a_rescan_that_changes_nothing_replays_the_rows() {
    let database = Database::create();
    let mut twins = twins(&database);
    twins.run("SET enable_material = off; SET enable_hashjoin = off; SET enable_mergejoin = off");
    for inner in ["SELECT id FROM t ORDER BY id OFFSET 0", "SELECT id / 2 AS id FROM t GROUP BY 1"] {
        let sql = format!(
            "SELECT x FROM generate_series(0, 120000, 6000) x WHERE EXISTS (SELECT FROM ({inner}) r WHERE r.id > x)"
        );
        twins.run(&sql);
        assert!(twins.ao_column().explain_analyze(&sql).node("AoScan").number("Actual Loops") <= 2, "{sql}");
    }
    // These rows do not fit.
    twins.run(MEMORY[1]);
    twins.run("SELECT x, count(*) FROM generate_series(1, 4) x LEFT JOIN (SELECT id FROM t ORDER BY id OFFSET 0) r ON id > x GROUP BY 1");
}

#[test]
fn a_sort_runs_again_and_a_cursor_still_scrolls() {
    let database = Database::create();
    let mut twins = twins(&database);
    twins.run(MEMORY[1]);
    twins.run_with_node(
        "AoSort",
        "SELECT x, (SELECT sum(id * place) FROM (SELECT id, rank() OVER (ORDER BY noise) AS place FROM t WHERE few > x) w)
         FROM generate_series(1, 3) x",
    );
    twins.run("BEGIN; DECLARE sorted CURSOR FOR SELECT id FROM t ORDER BY noise, id; MOVE 100 IN sorted");
    twins.run_ordered("FETCH BACKWARD 5 FROM sorted");
}

#[test]
fn percentiles_and_modes_are_heaps_in_memory_and_beyond() {
    let database = Database::create();
    let mut twins = twins(&database);
    for memory in MEMORY {
        twins.run(memory);
        twins.run_with_node(
            "AoAggregate",
            "SELECT few % 3, percentile_cont(0.31) WITHIN GROUP (ORDER BY f), mode() WITHIN GROUP (ORDER BY noise % 99 DESC),
                    percentile_cont('{{0.9,0},{1,0.5}}'::float8[]) WITHIN GROUP (ORDER BY f),
                    percentile_disc(0.7) WITHIN GROUP (ORDER BY noise DESC) FILTER (WHERE few > 3),
                    mode() WITHIN GROUP (ORDER BY left(note, 3) COLLATE \"en-x-icu\")
             FROM t GROUP BY 1",
        );
    }
}
