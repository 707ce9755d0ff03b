CREATE TABLE place (id int, name text, tags int[], spot point, hours int4range);
INSERT INTO place SELECT i, 'p' || i % 997, ARRAY[i % 50, i % 7], point(i % 100, i / 100), int4range(i, i + 2)
FROM generate_series(1, 12000) i;
CREATE UNIQUE INDEX ON place (id) INCLUDE (name);
CREATE INDEX ON place USING hash (name);
DELETE FROM place WHERE id % 5 = 0;
UPDATE place SET id = -id WHERE id % 7 = 0;
BEGIN;
INSERT INTO place SELECT i, 'p1', '{1}', '(1,1)' FROM generate_series(20001, 21000) i;
ROLLBACK;
CREATE INDEX ON place USING gin (tags);
CREATE INDEX CONCURRENTLY ON place USING gist (hours);
CREATE INDEX ON place USING spgist (spot);
SET min_parallel_table_scan_size = 0;
SET maintenance_work_mem = '128MB';
CREATE INDEX ON place (upper(name)) WHERE id > 0;

CREATE VIEW answers AS
          SELECT 'btree' AS index, count(*), sum(id) FROM place WHERE id BETWEEN -3000 AND 300
UNION ALL SELECT 'hash', count(*), sum(id) FROM place WHERE name = 'p1'
UNION ALL SELECT 'gin', count(*), sum(id) FROM place WHERE tags @> '{1}'
UNION ALL SELECT 'gist', count(*), sum(id) FROM place WHERE hours && '[250,300)'
UNION ALL SELECT 'spgist', count(*), sum(id) FROM place WHERE spot <@ box '(0,0),(9,9)'
UNION ALL SELECT 'partial', count(*), sum(id) FROM place WHERE upper(name) = 'P2' AND id > 0
UNION ALL SELECT 'nearest', count(*), sum(id) FROM (SELECT id FROM place ORDER BY spot <-> '(50.1,50.3)' LIMIT 3) nearest;
TABLE answers;
SET enable_seqscan = off;
TABLE answers;
SET enable_bitmapscan = off;
TABLE answers;
VACUUM place;
TABLE answers;
RESET enable_bitmapscan;
SET enable_indexscan = off;
SET work_mem = '64kB';
TABLE answers;
RESET ALL;

-- A ctid finds its row again, alone and in a range.
SELECT id FROM place WHERE ctid = (SELECT ctid FROM place WHERE id = 5001);
SELECT count(*) FROM place WHERE ctid >= (SELECT ctid FROM place WHERE id = 11) AND ctid < (SELECT ctid FROM place WHERE id = 13);
SELECT count(*) FROM place WHERE ctid = '(4000000000,1)' OR ctid = '(0,0)' OR ctid = '(0,60000)';
SELECT count(*) FROM place TABLESAMPLE SYSTEM (100);
SELECT count(*) BETWEEN 4400 AND 5200 FROM place TABLESAMPLE BERNOULLI (50) REPEATABLE (1);

-- Constraints hold within a load, and against stored rows.
INSERT INTO place (id) SELECT least(i, 30900) FROM generate_series(30000, 31000) i;
INSERT INTO place (id) VALUES (5), (-7);
CREATE TABLE booking (during int4range, EXCLUDE USING gist (during WITH &&));
INSERT INTO booking SELECT int4range(i * 2, i * 2 + 2) FROM generate_series(1, 1000) i;
INSERT INTO booking VALUES ('[1501,1502)');
CREATE TABLE seat (number int UNIQUE DEFERRABLE);
INSERT INTO seat SELECT generate_series(1, 2000);
UPDATE seat SET number = number + 1;
UPDATE seat SET number = least(number, 2000);

-- A deleted duplicate does not keep an index from being unique.
BEGIN;
INSERT INTO booking VALUES ('[-3,-2)');
DELETE FROM booking WHERE during = '[-3,-2)';
INSERT INTO booking VALUES ('[-3,-2)');
CREATE UNIQUE INDEX ON booking (during);
COMMIT;

-- Circles' distances are rechecked, so their rows wait in a queue. They keep their system columns.
CREATE TABLE circles AS SELECT i, circle(point(i % 50, i / 50), i % 7 * 0.4) AS c FROM generate_series(1, 2000) i;
CREATE INDEX ON circles USING gist (c);
SET enable_seqscan = off;
SET enable_indexscan = on;
EXPLAIN (COSTS OFF) SELECT xmin FROM circles ORDER BY c <-> point(25.3, 20.2) LIMIT 200;
-- Some minor releases of PostgreSQL lose their ctid, on heap too.
SELECT bool_and(inserter = (SELECT xmin FROM circles LIMIT 1)) AS right
FROM (SELECT CASE WHEN ctid <> '(4294967295,0)' THEN xmin END AS inserter
      FROM circles ORDER BY c <-> point(25.3, 20.2) LIMIT 200) nearest;
