# A statement that changes or locks rows through a join tests a row's new version against the join again.

setup
{
    CREATE TABLE account AS SELECT i AS id, i % 10 AS branch, 0 AS balance FROM generate_series(1, 2000) i;
    CREATE TABLE bonus AS SELECT i AS branch, 100 * i AS amount FROM generate_series(1, 3) i;
    ANALYZE account, bonus;
}
teardown { DROP TABLE account, bonus; }

session first
setup        { BEGIN; }
step credits { UPDATE account SET balance = balance + 1 WHERE id IN (1, 2, 3); }
step moves   { UPDATE account SET branch = 9 WHERE id = 2; }
step commits { COMMIT; }

session second
setup       { SET enable_nestloop = off; SET enable_mergejoin = off; }
step pays   { UPDATE account a SET balance = balance + amount FROM bonus b WHERE b.branch = a.branch; }
step locks  { SELECT id, balance, amount FROM account JOIN bonus USING (branch) WHERE id < 12 ORDER BY id FOR UPDATE; }
step closes { DELETE FROM account a WHERE EXISTS (SELECT FROM bonus b WHERE b.branch = a.branch); }
step shows  { SELECT * FROM account WHERE id < 5 ORDER BY id; }

permutation credits moves pays commits shows
permutation credits moves locks commits
permutation credits moves closes commits shows
