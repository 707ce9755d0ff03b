# A parallel scan that is paused after its first rows returns its snapshot's rows, whatever happens to the table meanwhile.

setup {
    CREATE TABLE t AS SELECT generate_series(1, 40000) AS n;
    INSERT INTO t SELECT generate_series(40001, 40100);
    DELETE FROM t WHERE n % 4 = 0;
    CREATE FUNCTION gate(n int) RETURNS int PARALLEL SAFE LANGUAGE plpgsql AS
    $$ BEGIN IF n % 1000 = 1 THEN PERFORM pg_advisory_xact_lock_shared(1); END IF; RETURN n; END $$;
}
teardown { DROP TABLE t; DROP FUNCTION gate; }

session reader
setup {
    SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0;
    SET max_parallel_workers_per_gather = 2; SET ao.min_chunk_size = '8kB';
}
step plain_nodes { SET ao.enable_vectorization = off; }
step scan        { SELECT count(*), sum(n) FROM t WHERE gate(n) IS NOT NULL; }

session gatekeeper
step close { DO $$ BEGIN PERFORM pg_advisory_lock(1); END $$; }
step open  { DO $$ BEGIN PERFORM pg_advisory_unlock(1); END $$; }

session writer
step insert { INSERT INTO t SELECT -generate_series(1, 30000); }
step delete { DELETE FROM t WHERE n % 3 = 0; }
step update { UPDATE t SET n = n + 100000 WHERE n % 5 = 0; }
step vacuum { VACUUM (TRUNCATE off) t; }

permutation close scan insert delete update open scan
permutation close scan vacuum insert vacuum update delete vacuum open scan
permutation plain_nodes close scan vacuum insert vacuum update delete vacuum open scan
