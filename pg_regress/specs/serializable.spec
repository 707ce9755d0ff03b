# SERIALIZABLE finds write skew, though the scan skips the block that holds the other's row.

setup {
    CREATE TABLE t AS SELECT generate_series(1, 20000) AS id, true AS on_call;
}
teardown { DROP TABLE t; }

session first
setup              { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step count         { SELECT count(*) FROM t WHERE id < 3 AND on_call; }
step load          { INSERT INTO t SELECT generate_series(30000, 31000), false; }
step leave         { UPDATE t SET on_call = false WHERE id = 1; }
step commit        { COMMIT; }

session second
setup              { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step count_too     { SELECT count(*) FROM t WHERE id < 3 AND on_call; }
step load_too      { INSERT INTO t SELECT generate_series(40000, 41000), false; }
step leave_too     { DELETE FROM t WHERE id = 2; }
step commit_too    { COMMIT; }

permutation count count_too leave leave_too commit commit_too
permutation load load_too count count_too commit commit_too
permutation count leave commit count_too leave_too commit_too
