//! Every row comes from exactly one chunk, wherever the edges fall.

use ao_tests::{Database, FORCE_PARALLEL, Session};

use super::for_both_methods;

/// Two integers take 16 bytes before encoding, so these chunks are one block of `ao_column` each.
const CHUNK_ROWS: i64 = 8192;
const SMALL_CHUNKS: &str = "SET ao.min_chunk_size = '128kB'";

fn load(session: &mut Session, options: &str, rows: i64) {
    session.run(&format!(
        "DROP TABLE IF EXISTS t; CREATE TABLE t {options} AS SELECT i, i / 10000 AS run FROM generate_series(1, {rows}) i"
    ));
}

fn chunk_rows(session: &mut Session) -> Vec<String> {
    session.lines("SELECT rows FROM ao.chunks('t') ORDER BY chunk")
}

/// Checks that `t` holds 1 to `rows`, through our scan node and through PostgreSQL's Parallel Seq Scan.
#[track_caller]
fn assert_each_row_once(session: &mut Session, rows: i64) {
    let query = "SELECT count(*), count(DISTINCT i), min(i), max(i), count(*) FILTER (WHERE run <> i / 10000) FROM t";
    for (vectorized, node) in [("on", "AoScan"), ("off", "Seq Scan")] {
        session.run(&format!("{FORCE_PARALLEL}; SET ao.enable_vectorization = {vectorized}"));
        let fenced = query.replace("FROM t", "FROM (SELECT * FROM t WHERE i > 0 OFFSET 0) t");
        let plan = session.explain(&fenced);
        assert!(plan.has("Gather") && plan.has(node), "{fenced}");
        assert_eq!(session.lines(&fenced), [format!("{rows}|{rows}|1|{rows}|0")]);
    }
    session.run("RESET ao.enable_vectorization");
}

#[test]
fn a_table_of_three_chunks_one_row_fewer_and_one_more() {
    for_both_methods(|_, session| {
        session.run(SMALL_CHUNKS);
        for (extra, expected) in
            [(0, &["8192"; 3][..]), (-1, &["8192", "8192", "8191"]), (1, &["8192", "8192", "8192", "1"])]
        {
            load(session, "", 3 * CHUNK_ROWS + extra);
            assert_eq!(chunk_rows(session), expected);
            assert_each_row_once(session, 3 * CHUNK_ROWS + extra);
        }
    });
}

#[test]
fn a_large_table_has_about_2048_chunks() {
    let database = Database::create();
    let mut session = database.session_using("ao_column");
    load(&mut session, "", 2_200_000);
    session.run("SET ao.min_chunk_size = '1kB'");
    let chunks = session.number("SELECT count(*) FROM ao.chunks('t')");
    assert!((1900..=2200).contains(&chunks), "{chunks} chunks");
    assert_eq!(session.number("SELECT count(DISTINCT segment_file) FROM ao.chunks('t')"), 3);
    session.run(FORCE_PARALLEL);
    let plan = session.explain_analyze("SELECT sum(i % 7) FROM t");
    assert_eq!(plan.total("Chunks Claimed"), chunks as u64);

    session.run("RESET ao.min_chunk_size");
    assert_eq!(session.value("SELECT max(rows) * 16 FROM ao.chunks('t')"), (512 << 10).to_string());
}

#[test]
fn chunks_stay_within_uneven_and_invisible_segment_files() {
    for_both_methods(|_, session| {
        session.run(SMALL_CHUNKS);
        load(session, "", 10_000);
        let add = |first: i64, last: i64| {
            format!("INSERT INTO t SELECT i, i / 10000 FROM generate_series({first}, {last}) i")
        };
        session.run(&format!("BEGIN; {}; ROLLBACK", add(1, 20_000)));
        session.run(&add(10_001, 10_257));
        session.run(&add(1, 0));
        session.run(&add(10_258, 30_513));
        assert_eq!(
            session.lines("SELECT state, rows FROM ao.segment_files('t')"),
            ["committed|10000", "aborted|19744", "committed|1", "committed|20000"]
        );
        let overruns = "SELECT count(*) FROM ao.chunks('t') c JOIN ao.segment_files('t') f USING (segment_file) \
                        WHERE c.first_row + c.rows > f.rows";
        assert_eq!(session.number(overruns), 0);
        assert_each_row_once(session, 30_513);
    });
}

#[test]
fn edges_inside_blocks_and_runs_with_every_codec_and_block_size() {
    for_both_methods(|_, session| {
        session.run("SET ao.min_chunk_size = '11kB'");
        let codecs = ["none", "zlib", "zstd", "lz4", "rle_type", "auto"].map(|codec| format!("compresstype = {codec}"));
        let is_row = session.value("SHOW default_table_access_method") == "ao_row";
        for options in codecs.iter().map(String::as_str).chain(["blocksize = 8192", "blocksize = 2097152"]) {
            load(session, &format!("WITH ({options})"), 25_000);
            let first_rows = session.lines("SELECT first_row FROM ao.chunks('t') WHERE rows > 0");
            assert!(is_row || first_rows[1] == "704", "{options}: {first_rows:?}");
            assert_each_row_once(session, 25_000);
        }
    });
}

#[test]
fn any_number_of_processes_may_take_part() {
    for_both_methods(|_, session| {
        load(session, "", 1000);
        assert_eq!(chunk_rows(session).len(), 1);
        assert_each_row_once(session, 1000);

        session.run(SMALL_CHUNKS);
        load(session, "", 50_000);
        for setting in ["max_parallel_workers = 0", "max_parallel_workers = 1", "parallel_leader_participation = off"] {
            session.run(&format!("SET {setting}"));
            assert_each_row_once(session, 50_000);
        }
    });
}

#[test]
fn workers_are_sized_by_the_uncompressed_table() {
    let database = Database::create();
    let mut twins = database.twins();
    twins.run("CREATE TABLE t AS SELECT i, repeat('x', 200) AS filler FROM generate_series(1, 150000) i");
    twins.run("ANALYZE t; SET max_parallel_workers_per_gather = 8; SET ao.enable_vectorization = off");
    let workers =
        |session: &mut Session| session.explain("SELECT count(filler) FROM t").node("Gather").number("Workers Planned");
    assert_eq!(workers(twins.heap()), 2);
    for session in twins.ao() {
        assert!(session.number("SELECT pg_relation_size('t')") < 1 << 20);
        assert_eq!(workers(session), 2);
        session.run("ALTER TABLE t SET (parallel_workers = 3)");
        assert_eq!(workers(session), 3);
    }
}

#[test]
fn an_error_in_a_worker_or_a_cancel_ends_the_scan() {
    for_both_methods(|_, session| {
        session.run(SMALL_CHUNKS);
        load(session, "", 50_000);
        session.run(&format!("{FORCE_PARALLEL}; SET parallel_leader_participation = off"));
        assert_eq!(session.error("SELECT sum(1 / (i - 33333)) FROM t").code, "22012");
        let slow = "SELECT count(*) FROM t WHERE pg_sleep(0.01 + i * 0) IS NOT NULL";
        assert_eq!(session.error(&format!("SET LOCAL statement_timeout = '100ms'; {slow}")).code, "57014");
        assert_each_row_once(session, 50_000);
    });
}
