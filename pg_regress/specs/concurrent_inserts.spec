# Writers do not wait for each other, and a reader sees each one's rows from its commit on.

setup    { CREATE TABLE t (writer int, n int); }
teardown { DROP TABLE t; }

session first
setup              { BEGIN; }
step first_loads   { INSERT INTO t SELECT 1, generate_series(1, 20000); }
step first_commits { COMMIT; }

session second
setup               { BEGIN; }
step second_loads   { INSERT INTO t SELECT 2, generate_series(1, 30000); }
step second_commits { COMMIT; }
step second_aborts  { ROLLBACK; }

session reader
step count { SELECT writer, count(*), sum(n) FROM t GROUP BY writer ORDER BY writer; }

permutation first_loads second_loads count second_commits count first_commits count
permutation first_loads second_loads second_aborts first_commits count
