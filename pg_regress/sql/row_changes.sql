-- The first rows lie in the tail, the others in a segment file.
CREATE TABLE stock (id int PRIMARY KEY, amount int NOT NULL, doubled int GENERATED ALWAYS AS (amount * 2) STORED);
INSERT INTO stock SELECT i, i % 10 FROM generate_series(1, 3000) i;
UPDATE stock SET amount = amount + 1 WHERE id % 3 = 0;
DELETE FROM stock WHERE id BETWEEN 200 AND 400;
SELECT count(*), sum(amount), sum(doubled) FROM stock;

-- RETURNING, and the idiom that tells an upsert's insert from its update.
UPDATE stock SET amount = -1 WHERE id = 2999 RETURNING *, tableoid::regclass, xmin = pg_current_xact_id()::xid AS ours;
INSERT INTO stock VALUES (1000, 5), (5000, 5)
ON CONFLICT (id) DO UPDATE SET amount = stock.amount + excluded.amount RETURNING *, xmax = 0 AS inserted;
INSERT INTO stock VALUES (6000, 1), (6000, 2) ON CONFLICT (id) DO UPDATE SET amount = excluded.amount;
INSERT INTO stock SELECT i / 2, 0 FROM generate_series(5990, 6020) i ON CONFLICT DO NOTHING;
MERGE INTO stock USING (VALUES (1), (2), (300)) AS change (id) ON stock.id = change.id
WHEN MATCHED AND amount = 1 THEN DELETE WHEN MATCHED THEN UPDATE SET amount = 77 WHEN NOT MATCHED THEN INSERT VALUES (change.id, 88);
SELECT * FROM stock WHERE id IN (1, 2, 300, 3010) ORDER BY id;

-- A statement changes a row once, and does not see its own new versions.
WITH moved AS (DELETE FROM stock WHERE id > 2900 RETURNING id, amount) INSERT INTO stock SELECT -id, amount FROM moved;
UPDATE stock SET id = id + 10000;
SELECT count(*), min(id), max(id) FROM stock;

-- Savepoints undo changes and locks, and leave earlier ones.
BEGIN;
SELECT amount FROM stock WHERE id = 11000 FOR UPDATE;
SAVEPOINT before;
UPDATE stock SET amount = 0;
DELETE FROM stock WHERE id < 12000;
ROLLBACK TO before;
UPDATE stock SET amount = amount + 100 WHERE id = 11000 RETURNING amount;
COMMIT;
SELECT count(*), sum(amount) FROM stock;

-- Cursors keep their snapshot, scroll across parts, and name their row.
CREATE TABLE line AS SELECT generate_series(1, 5000) AS n;
INSERT INTO line VALUES (5001), (5002);
DELETE FROM line WHERE n IN (2048, 2049, 5000);
BEGIN;
DECLARE walk SCROLL CURSOR FOR SELECT n FROM line;
FETCH LAST FROM walk;
FETCH BACKWARD 2 FROM walk;
UPDATE line SET n = -n WHERE CURRENT OF walk RETURNING n;
UPDATE line SET n = n * 2 WHERE CURRENT OF walk RETURNING n;
FETCH ABSOLUTE 2048 FROM walk;
FETCH PRIOR FROM walk;
DELETE FROM line WHERE CURRENT OF walk RETURNING n;
FETCH RELATIVE 0 FROM walk;
COMMIT;

-- Rows move between partitions, and foreign keys follow them.
CREATE TABLE parent (id int PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE parent_low PARTITION OF parent FOR VALUES FROM (0) TO (1000);
CREATE TABLE parent_high PARTITION OF parent DEFAULT;
CREATE TABLE child (parent int REFERENCES parent ON UPDATE CASCADE ON DELETE SET NULL DEFERRABLE);
INSERT INTO parent SELECT generate_series(1, 900);
INSERT INTO child SELECT i % 900 + 1 FROM generate_series(1, 1800) i;
UPDATE parent SET id = id + 1000 WHERE id > 500;
DELETE FROM parent WHERE id <= 100;
SELECT tableoid::regclass, count(*) FROM parent GROUP BY 1 ORDER BY 2, min(id);
SELECT count(parent), max(parent) FROM child;
BEGIN;
SET CONSTRAINTS ALL DEFERRED;
INSERT INTO child VALUES (7);
COMMIT;

-- Triggers see old and new rows, buffered or not.
CREATE FUNCTION report() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE NOTICE '% to %', (SELECT sum(n) FROM before), (SELECT sum(n) FROM after);
    RETURN NULL;
END $$;
CREATE FUNCTION clamp() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.n := least(NEW.n, OLD.n + 1); RETURN NEW; END $$;
CREATE TRIGGER report AFTER UPDATE ON line REFERENCING OLD TABLE before NEW TABLE after EXECUTE FUNCTION report();
CREATE TRIGGER clamp BEFORE UPDATE ON line FOR EACH ROW EXECUTE FUNCTION clamp();
UPDATE line SET n = n + 5;
