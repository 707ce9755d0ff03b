\echo Use "ALTER EXTENSION pg_ao UPDATE" to load this file. \quit

CREATE FUNCTION ao.update_tables() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'update_tables_of_0_1_0_wrapper';
SELECT ao.update_tables();
DROP FUNCTION ao.update_tables();

-- The statements that can drop the extension now load the library too, which takes its options off heap tables.
-- So do those that can cascade to a column, which then leaves its table's sort key.
DROP EVENT TRIGGER ao_prepare_ddl;
CREATE EVENT TRIGGER ao_prepare_ddl ON ddl_command_start
    WHEN TAG IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO', 'CREATE MATERIALIZED VIEW', 'CREATE SCHEMA',
                 'CREATE INDEX', 'ALTER TABLE', 'ALTER MATERIALIZED VIEW', 'DROP EXTENSION', 'DROP SCHEMA', 'DROP OWNED',
                 'DROP TYPE', 'DROP DOMAIN', 'DROP COLLATION', 'DROP FUNCTION', 'DROP ROUTINE', 'DROP TABLE', 'DROP VIEW')
    EXECUTE FUNCTION ao.prepare_ddl();
ALTER EVENT TRIGGER ao_prepare_ddl ENABLE ALWAYS;

-- Keeps tables with decoded = false out of publications, whichever of the two comes first.
CREATE FUNCTION ao.check_publications() RETURNS event_trigger LANGUAGE c AS 'MODULE_PATHNAME', 'ao_check_publications';
CREATE EVENT TRIGGER ao_check_publications ON ddl_command_end
    WHEN TAG IN ('CREATE PUBLICATION', 'ALTER PUBLICATION', 'CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO',
                 'CREATE SCHEMA', 'ALTER TABLE')
    EXECUTE FUNCTION ao.check_publications();
ALTER EVENT TRIGGER ao_check_publications ENABLE ALWAYS;

CREATE FUNCTION ao.estimate(table_name regclass, method text DEFAULT 'ao_column')
RETURNS TABLE (rows bigint, heap_bytes bigint, estimated_bytes bigint, index_bytes bigint)
STRICT ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME', 'estimate_wrapper';

CREATE FUNCTION ao.needs_vacuum(table_name regclass) RETURNS boolean
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'needs_vacuum_wrapper';

CREATE FUNCTION ao.sorted_share(table_name regclass) RETURNS double precision
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'sorted_share_wrapper';

CREATE OR REPLACE VIEW ao.tables AS
SELECT class.oid::pg_catalog.regclass AS table_name, method.amname AS access_method,
       summary.rows, summary.deleted_rows,
       pg_catalog.round(summary.deleted_rows OPERATOR(pg_catalog./) pg_catalog.numeric_larger(
           summary.rows OPERATOR(pg_catalog.+) summary.deleted_rows, 1), 4) AS deleted_share,
       summary.tail_rows, summary.segment_files, summary.file_bytes, summary.live_bytes, summary.uncompressed_bytes,
       summary.compression_ratio, class.reloptions AS options, ao.needs_vacuum(class.oid) AS needs_vacuum,
       ao.sorted_share(class.oid) AS sorted_share
FROM pg_catalog.pg_class AS class
JOIN pg_catalog.pg_am AS method ON method.oid OPERATOR(pg_catalog.=) class.relam
LEFT JOIN LATERAL ao.table_summary(class.oid) AS summary ON true
WHERE method.amname OPERATOR(pg_catalog.=) ANY ('{ao_row,ao_column}')
  AND class.relkind OPERATOR(pg_catalog.=) ANY ('{r,m}');

CREATE PROCEDURE ao.convert(table_name regclass, method text, options text DEFAULT '')
LANGUAGE c AS 'MODULE_PATHNAME', 'ao_convert';

CREATE PROCEDURE ao.convert_partitions(parent regclass, older_than interval, method text DEFAULT 'ao_column',
                                       options text DEFAULT '')
LANGUAGE c AS 'MODULE_PATHNAME', 'ao_convert_partitions';

-- The trigger that a table has while it is converted.
CREATE FUNCTION ao.log_change() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'ao_log_change';
REVOKE ALL ON FUNCTION ao.log_change() FROM PUBLIC;

CREATE FUNCTION ao.export(query text, as_text text[] DEFAULT '{}') RETURNS SETOF bytea
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'ao_export';
