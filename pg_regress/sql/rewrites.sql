CREATE TABLE item (id int PRIMARY KEY, price numeric(6, 2), note varchar(10));
INSERT INTO item SELECT i, i / 100.0, 'n' || i % 10 FROM generate_series(1, 3000) i;
DELETE FROM item WHERE id % 4 = 0;
CREATE FUNCTION digest() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT count(*) || ' ' || md5(string_agg(item::text, ';' ORDER BY id)) FROM item);
END $$;
SELECT pg_relation_filenode('item') AS first_file \gset

-- These need no rewrite.
ALTER TABLE item ADD COLUMN added text DEFAULT 'old', ADD COLUMN empty float8, DROP COLUMN note;
INSERT INTO item VALUES (0, 1, NULL, 1);
ALTER TABLE item ALTER price TYPE numeric(12, 2), ALTER added SET DEFAULT 'new';
INSERT INTO item (id, price) VALUES (-1, 1e9);
SELECT pg_relation_filenode('item') = :first_file;
SELECT added, count(*), max(price), count(empty) FROM item GROUP BY 1 ORDER BY 1;
SELECT * FROM item WHERE id = 2999;
VACUUM item;
SELECT digest();

-- These keep every row.
VACUUM FULL item;
CLUSTER item USING item_pkey;
SELECT id FROM item LIMIT 3;
ALTER TABLE item SET UNLOGGED;
ALTER TABLE item SET LOGGED;
SET allow_in_place_tablespaces = on;
SELECT current_database() || '_space' AS space \gset
CREATE TABLESPACE :"space" LOCATION '';
BEGIN;
ALTER TABLE item SET TABLESPACE :"space";
INSERT INTO item SELECT generate_series(5000, 6000);
ROLLBACK;
-- On heap too, the index still points into the file that was rolled back.
REINDEX TABLE item;
ALTER TABLE item SET TABLESPACE :"space";
SELECT digest();
ALTER TABLE item SET TABLESPACE pg_default;
DROP TABLESPACE :"space";
ALTER TABLE item SET ACCESS METHOD ao_row;
ALTER TABLE item SET ACCESS METHOD heap;
ALTER TABLE item SET ACCESS METHOD ao_column;
ALTER TABLE item SET ACCESS METHOD ao_row;
ALTER TABLE item SET ACCESS METHOD ao_column;
SELECT digest();
ALTER TABLE item ALTER price TYPE text USING price || '!', ALTER id TYPE bigint, ADD COLUMN serial serial;
SELECT count(*), max(price), max(serial) FROM item;

-- A rewrite keeps what its own transaction has done, and an index that is not a B-tree may set the order.
CREATE TABLE spot (at point);
CREATE INDEX spot_at ON spot USING gist (at);
BEGIN;
INSERT INTO spot SELECT point(i, -i) FROM generate_series(1, 1000) i;
DELETE FROM spot WHERE at[0] > 600;
CLUSTER spot USING spot_at;
SELECT count(*), max(at[0]) FROM spot;
TRUNCATE spot;
INSERT INTO spot VALUES ('(1,1)');
COMMIT;
TABLE spot;

-- Materialized views, and temporary tables.
CREATE MATERIALIZED VIEW by_digit AS SELECT id % 1000 AS digits, count(*) FROM item GROUP BY 1;
CREATE UNIQUE INDEX ON by_digit (digits);
DELETE FROM item WHERE id > 1500;
REFRESH MATERIALIZED VIEW CONCURRENTLY by_digit;
SELECT count(*), sum(count) FROM by_digit;
REFRESH MATERIALIZED VIEW by_digit;
SELECT count(*), sum(count) FROM by_digit;
CREATE TEMPORARY TABLE scratch (n int) ON COMMIT DELETE ROWS;
BEGIN;
INSERT INTO scratch SELECT generate_series(1, 1000);
UPDATE scratch SET n = 1;
SELECT sum(n) FROM scratch;
COMMIT;
BEGIN;
INSERT INTO scratch SELECT generate_series(1, 500);
SELECT sum(n) FROM scratch;
COMMIT;

-- Statistics come from all parts of the table.
CREATE TABLE sampled AS SELECT i AS id, i % 10 AS digit FROM generate_series(1, 20000) i;
DELETE FROM sampled WHERE digit = 0;
INSERT INTO sampled VALUES (20001, NULL);
ANALYZE sampled;
SELECT reltuples FROM pg_class WHERE relname = 'sampled';
SELECT attname, n_distinct, round(correlation::numeric, 1), null_frac > 0 FROM pg_stats WHERE tablename = 'sampled' ORDER BY 1;
