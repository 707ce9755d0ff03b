-- methods: heap
CREATE VIEW stored AS
SELECT relname, amname, reloptions,
       ARRAY(SELECT attname || ' ' || option FROM pg_attribute, unnest(attoptions) option
             WHERE attrelid = c.oid AND option NOT LIKE 'pg\_%' ORDER BY attnum, option) AS columns
FROM pg_class c JOIN pg_am am ON am.oid = relam
WHERE relnamespace = 'public'::regnamespace AND relkind = 'r' ORDER BY relname;

-- The legacy clauses choose the method.
CREATE TABLE a (id int) WITH (appendonly = true);
CREATE TABLE b (id int) WITH (APPENDONLY = TRUE, ORIENTATION = COLUMN, COMPRESSTYPE = ZLIB, COMPRESSLEVEL = 5, OIDS = FALSE);
CREATE TABLE c (id int) WITH (appendoptimized = 'true', orientation = 'row', checksum = 'true');
CREATE TABLE d (id int) WITH (appendonly = false);
CREATE TABLE e WITH (appendoptimized, orientation = column) AS SELECT 1 AS id;
CREATE TABLE f (id int) USING ao_column WITH (appendonly = true);
TABLE stored;
DROP TABLE a, b, c, d, e, f;
CREATE TABLE bad (id int) WITH (appendonly = true, orientation = diagonal);
CREATE TABLE bad (id int) WITH (appendonly = false, orientation = column);
CREATE TABLE bad (id int) WITH (appendonly = false, compresstype = zlib);
CREATE TABLE bad (id int) USING ao_row WITH (orientation = column);
CREATE TABLE bad (id int) USING heap WITH (appendonly = true);

-- Defaults fill in what the statement leaves open.
SET ao.default_storage_options = 'compresstype=gzip';
SET ao.default_storage_options = 'fillfactor=50';
SET ao.default_storage_options = 'orientation=column, CompressType = zstd,compresslevel=12';
CREATE TABLE a (id int);
CREATE TABLE b (id int) USING ao_row;
CREATE TABLE c (id int) WITH (appendonly = true, compresstype = zlib);
SET ao.default_storage_options = 'appendonly=true,blocksize=65536';
CREATE TABLE d (id int);
CREATE TABLE e (id int) WITH (appendonly = false);
CREATE TABLE f (id int) USING heap;
ALTER TABLE f SET ACCESS METHOD ao_column;
SET default_table_access_method = heap;
CREATE TABLE g (id int);
TABLE stored;
DROP TABLE a, b, c, d, e, f, g;
RESET ao.default_storage_options;

-- New partitions get their parent's method and options, at any depth, unless they give their own.
CREATE TABLE sales (day int, shop int, note text) PARTITION BY RANGE (day) USING ao_column WITH (compresstype = zstd, compresslevel = 3);
ALTER TABLE sales ALTER note SET (compresslevel = 15);
CREATE TABLE day_1 PARTITION OF sales FOR VALUES FROM (1) TO (2);
CREATE TABLE day_2 PARTITION OF sales FOR VALUES FROM (2) TO (3) USING heap;
CREATE TABLE day_3 PARTITION OF sales FOR VALUES FROM (3) TO (4) WITH (appendonly = true, compresstype = lz4);
CREATE TABLE day_4 PARTITION OF sales FOR VALUES FROM (4) TO (5) PARTITION BY LIST (shop) WITH (blocksize = 16384);
CREATE TABLE day_4_shop_1 PARTITION OF day_4 FOR VALUES IN (1);
CREATE TABLE day_5 (note text, shop int, day int) PARTITION BY LIST (shop);
ALTER TABLE sales ATTACH PARTITION day_5 FOR VALUES FROM (5) TO (6);
CREATE TABLE day_5_shop_1 PARTITION OF day_5 FOR VALUES IN (1);
CREATE TABLE day_6 PARTITION OF sales FOR VALUES FROM (6) TO (7) PARTITION BY LIST (shop) WITH (appendonly = false);
CREATE TABLE day_6_shop_1 PARTITION OF day_6 FOR VALUES IN (1);
TABLE stored;
DROP TABLE day_2, day_3, day_4, day_5, day_6;

-- A change to the parent is for the partitions that come after it.
ALTER TABLE sales SET ACCESS METHOD ao_row, SET (compresstype = zlib), ALTER note RESET (compresslevel);
CREATE TABLE day_2 PARTITION OF sales FOR VALUES FROM (2) TO (3);
ALTER TABLE sales SET ACCESS METHOD heap;
CREATE TABLE day_3 PARTITION OF sales FOR VALUES FROM (3) TO (4);
ALTER TABLE sales SET (compresstype = zlib);
TABLE stored;
CREATE TABLE bad (id int) PARTITION BY HASH (id) WITH (compresstype = zlib);
