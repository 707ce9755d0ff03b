-- methods: ao_row ao_column
CREATE VIEW stored AS
SELECT relname, nullif(amname, current_setting('default_table_access_method')) AS other_method, reloptions,
       ARRAY(SELECT attname || ' ' || option FROM pg_attribute, unnest(attoptions) option
             WHERE attrelid = c.oid AND NOT attisdropped AND option NOT LIKE 'pg\_%' ORDER BY attnum, option) AS columns
FROM pg_class c JOIN pg_am am ON am.oid = relam
WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'm') ORDER BY relname;

-- Every way to create a table takes options, beside PostgreSQL's own.
CREATE TABLE t (id serial, note text) WITH (compresstype = ZSTD, compresslevel = '9', fillfactor = 70, blocksize = '32kB', checksum = off);
CREATE TABLE made WITH (compresstype = none, checksum) AS SELECT 1 AS id;
CREATE MATERIALIZED VIEW kept WITH (compresstype = rle_type, compresslevel = 2) AS SELECT 1 AS id;
DO $$ BEGIN EXECUTE 'EXPLAIN ANALYZE CREATE TABLE explained WITH (compresstype = lz4) AS SELECT 1 AS id'; END $$;
TABLE stored;
DROP TABLE made, explained;

-- A bad value lists the good ones.
CREATE TABLE bad (id int) WITH (compresstype = quicklz);
CREATE TABLE bad (id int) WITH (compresslevel = 20);
CREATE TABLE bad (id int) WITH (compresstype = zlib, compresslevel = 10);
CREATE TABLE bad (id int) WITH (blocksize = 10000);
CREATE TABLE bad (id int) WITH (blocksize = 4194304);
CREATE TABLE bad (id int) WITH (checksum = maybe);
CREATE TABLE bad (id int) WITH (compresstype = zlib, compresstype = zstd);
CREATE TABLE bad (id int) WITH (compression = zlib);
CREATE TABLE bad (id int) WITH (toast.compresstype = zlib);
CREATE TABLE bad (id int) USING heap WITH (compresstype = zlib);
ALTER TABLE t SET (compresslevel = -1);
ALTER TABLE t SET (fillfactor = 1);
ALTER TABLE t SET (orientation = column);
ALTER TABLE t RESET (compresstype = zlib);
ALTER TABLE t ALTER note SET (checksum = off);
ALTER TABLE t ALTER nothing SET (compresstype = zlib);
ALTER TABLE IF EXISTS nothing SET (compresstype = zlib);

-- Ours and PostgreSQL's are changed alone and together. A level goes with its codec.
ALTER TABLE t SET (fillfactor = 50);
ALTER TABLE t SET (compresstype = zlib, autovacuum_enabled = off), RESET (checksum, fillfactor);
ALTER TABLE t ALTER note SET (compresstype = zstd, compresslevel = 19), ALTER id SET (n_distinct = -1, blocksize = 8192);
ALTER TABLE t ALTER note SET (n_distinct = 5), ALTER id RESET (blocksize);
ALTER TABLE t ADD extra int, ALTER extra SET (compresstype = lz4);
ALTER MATERIALIZED VIEW kept SET (compresslevel = 4);
TABLE stored;

-- Rewrites keep them, and heap drops them.
INSERT INTO t (note) VALUES ('one');
ALTER TABLE t ALTER id TYPE bigint;
ALTER TABLE t RENAME note TO remark;
TRUNCATE t;
REFRESH MATERIALIZED VIEW kept;
TABLE stored;
DROP MATERIALIZED VIEW kept;
ALTER TABLE t SET ACCESS METHOD heap;
TABLE stored;
ALTER TABLE t SET (compresstype = zstd);
ALTER TABLE t SET (compresstype = zstd), SET ACCESS METHOD ao_row;
SELECT reloptions FROM stored;
DROP TABLE t;

-- A statement that is skipped, fails or runs again leaves nothing for another.
CREATE TABLE t (id int);
CREATE TABLE IF NOT EXISTS t (id int) WITH (compresstype = zstd);
DROP TABLE t;
CREATE TABLE t (id int, id int) WITH (compresstype = zstd);
CREATE TABLE t (id int);
CREATE PROCEDURE recreate() LANGUAGE plpgsql AS $$
BEGIN
    FOR round IN 1..3 LOOP
        DROP TABLE IF EXISTS again;
        CREATE TABLE again (id int) WITH (blocksize = 8192);
        ALTER TABLE again SET (compresstype = lz4);
    END LOOP;
END $$;
CALL recreate();
TABLE stored;

-- Only the owner changes them, and not in a read-only transaction.
SET ROLE pg_monitor;
ALTER TABLE t SET (compresstype = zlib);
RESET ROLE;
BEGIN READ ONLY;
ALTER TABLE t SET (compresstype = zlib);
ROLLBACK;

-- BRIN is refused before any work is done.
CREATE INDEX ON t USING brin (id);
CREATE TABLE ranged (id int) USING heap;
CREATE INDEX ON ranged USING brin (id);
ALTER TABLE ranged SET ACCESS METHOD ao_column;
CREATE TABLE parted (id int) PARTITION BY RANGE (id) USING ao_column;
CREATE INDEX ON parted USING brin (id);
