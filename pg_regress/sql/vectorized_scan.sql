-- methods: ao_row ao_column
CREATE TABLE visits AS
SELECT i AS id, date '2026-01-01' + i / 1000 AS day, (ARRAY['view', 'click', NULL])[i % 3 + 1] AS kind,
       (i % 977 / 10.0)::numeric(6, 2) AS price
FROM generate_series(1, 30000) i;
ANALYZE visits;

-- EXPLAIN names what has no kernel.
EXPLAIN (COSTS OFF) SELECT id FROM visits WHERE day >= '2026-01-30' AND initcap(kind) = 'View';
SELECT count(*), sum(price * 1.19) FROM visits WHERE day >= '2026-01-30' AND initcap(kind) = 'View';

-- Top-N, with the other columns fetched for its winners.
EXPLAIN (COSTS OFF) SELECT * FROM visits ORDER BY price DESC, id LIMIT 3;
SELECT id, day - date '2026-01-01' AS days, kind, price FROM visits ORDER BY price DESC, id LIMIT 3;

-- A nested loop hands its conditions to the scan.
CREATE TABLE spans (low int, high int) USING heap;
INSERT INTO spans VALUES (5, 7), (29999, 40000), (NULL, 3);
ANALYZE spans;
EXPLAIN (COSTS OFF) SELECT low, id FROM spans LEFT JOIN visits ON id BETWEEN low AND high;
SELECT low, id FROM spans LEFT JOIN visits ON id BETWEEN low AND high ORDER BY 1, 2;

-- One row is looked up in an index, in a table of a single block too.
CREATE TABLE keyed AS SELECT id, kind FROM visits WHERE id <= 5000;
ALTER TABLE keyed ADD PRIMARY KEY (id);
ANALYZE keyed;
EXPLAIN (COSTS OFF) SELECT kind FROM keyed WHERE id = 7;

-- What is left to Seq Scan.
EXPLAIN (COSTS OFF) SELECT visits FROM visits WHERE id = 1;
EXPLAIN (COSTS OFF) SELECT xmin FROM visits WHERE id = 1;
SET ao.enable_vectorization = off;
EXPLAIN (COSTS OFF) SELECT count(*) FROM visits WHERE id = 1;
