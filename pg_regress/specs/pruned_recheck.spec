# A row's new version is tested in its own partition, although the join has gone on to later ones.

setup
{
    CREATE TABLE account (id int, mine int, theirs int) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF account FOR VALUES FROM (0) TO (150);
    CREATE TABLE middle PARTITION OF account FOR VALUES FROM (150) TO (400);
    CREATE TABLE high PARTITION OF account FOR VALUES FROM (400) TO (1000);
    INSERT INTO account SELECT i, 0, 0 FROM generate_series(1, 900) i;
    CREATE TABLE source AS SELECT i AS id, 0 AS found FROM generate_series(1, 100) i;
    ANALYZE account, source;
}
teardown { DROP TABLE account, source; }

session first
setup        { BEGIN; }
step touches { UPDATE account SET theirs = 1 WHERE id % 3 = 1; UPDATE source SET found = 1 WHERE id % 3 = 1; }
step commits { COMMIT; }

session second
step joins { UPDATE account a SET mine = 1 + theirs FROM source s WHERE a.id BETWEEN s.id * 5 AND s.id * 5 + 1; }
step looks { UPDATE source s SET found = found + 1 WHERE 0 < (SELECT max(id) FROM account a WHERE a.id = s.id * 5); }
step shows { SELECT (SELECT sum(mine) FROM account) AS mine, sum(found) AS found FROM source; }

permutation touches joins commits shows
permutation touches looks commits shows
