# Rows are held one by one, in four strengths, and a waiter goes on with the row's last version.

setup {
    CREATE TABLE t (id int PRIMARY KEY, n int);
    INSERT INTO t SELECT generate_series(1, 1000), 0;
}
teardown { DROP TABLE t; }

session first
setup              { BEGIN; SET deadlock_timeout = '100s'; }
step add           { UPDATE t SET n = n + 1 WHERE id = 500; }
step add_other     { UPDATE t SET n = n + 1 WHERE id = 7; }
step key_share     { SELECT * FROM t WHERE id = 500 FOR KEY SHARE; }
step share         { SELECT * FROM t WHERE id = 500 FOR SHARE; }
step remove        { DELETE FROM t WHERE id = 500; }
step commit        { COMMIT; }
step abort         { ROLLBACK; }

session second
setup              { BEGIN; SET deadlock_timeout = '10ms'; }
step repeatable    { SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t; }
step add_too       { UPDATE t SET n = n + 10 WHERE id = 500 RETURNING *; }
step add_other_too { UPDATE t SET n = n + 10 WHERE id = 7 RETURNING *; }
step share_too     { SELECT * FROM t WHERE id = 500 FOR SHARE; }
step no_wait       { SELECT * FROM t WHERE id = 500 FOR NO KEY UPDATE NOWAIT; }
step skip          { SELECT * FROM t WHERE id BETWEEN 499 AND 501 ORDER BY id FOR UPDATE SKIP LOCKED; }
step commit_too    { COMMIT; }

session third
step change_key    { UPDATE t SET id = -id WHERE id = 500 RETURNING *; }
step vacuum        { VACUUM (TRUNCATE off) t; }
step look          { SELECT * FROM t WHERE n > 0 ORDER BY id; }

permutation add add_other_too add_too vacuum commit commit_too look
permutation add add_too abort commit_too look
permutation remove add_too commit commit_too look
permutation repeatable add add_too commit commit_too
permutation share share_too skip no_wait commit commit_too
# The key-share lock goes to the new version, and outlasts VACUUM.
permutation key_share add_too commit_too vacuum change_key commit
permutation add_too key_share commit_too change_key commit
permutation add add_other_too add_other(add_too) add_too(*) commit commit_too look
