\echo Use "CREATE EXTENSION pg_ao" to load this file. \quit

CREATE SCHEMA ao;
GRANT USAGE ON SCHEMA ao TO PUBLIC;

CREATE FUNCTION ao.row_handler(internal) RETURNS table_am_handler LANGUAGE c AS 'MODULE_PATHNAME', 'ao_row_handler';
CREATE FUNCTION ao.column_handler(internal) RETURNS table_am_handler LANGUAGE c AS 'MODULE_PATHNAME', 'ao_column_handler';
CREATE ACCESS METHOD ao_row TYPE TABLE HANDLER ao.row_handler;
CREATE ACCESS METHOD ao_column TYPE TABLE HANDLER ao.column_handler;
COMMENT ON ACCESS METHOD ao_row IS 'append-optimized table, stored in blocks of whole rows';
COMMENT ON ACCESS METHOD ao_column IS 'append-optimized table, stored by column';

CREATE FUNCTION ao.table_summary(table_name regclass)
RETURNS TABLE (rows bigint, deleted_rows bigint, tail_rows bigint, segment_files integer, file_bytes bigint,
               live_bytes bigint, uncompressed_bytes bigint, compression_ratio double precision)
STRICT ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME', 'table_summary_wrapper';

-- The figures are NULL for a table that the user may not read in full.
CREATE VIEW ao.tables AS
SELECT class.oid::pg_catalog.regclass AS table_name, method.amname AS access_method,
       summary.rows, summary.deleted_rows,
       pg_catalog.round(summary.deleted_rows OPERATOR(pg_catalog./) pg_catalog.numeric_larger(
           summary.rows OPERATOR(pg_catalog.+) summary.deleted_rows, 1), 4) AS deleted_share,
       summary.tail_rows, summary.segment_files, summary.file_bytes, summary.live_bytes, summary.uncompressed_bytes,
       summary.compression_ratio, class.reloptions AS options
FROM pg_catalog.pg_class AS class
JOIN pg_catalog.pg_am AS method ON method.oid OPERATOR(pg_catalog.=) class.relam
LEFT JOIN LATERAL ao.table_summary(class.oid) AS summary ON true
WHERE method.amname OPERATOR(pg_catalog.=) ANY ('{ao_row,ao_column}')
  AND class.relkind OPERATOR(pg_catalog.=) ANY ('{r,m}');
GRANT SELECT ON ao.tables TO PUBLIC;

CREATE FUNCTION ao.compression_ratio(table_name regclass) RETURNS double precision
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'compression_ratio_wrapper';

CREATE FUNCTION ao.segment_files(table_name regclass)
RETURNS TABLE (segment_file bigint, state text, rows bigint, deleted_rows bigint, first_ctid tid, last_ctid tid,
               first_page bigint, stored_bytes bigint, uncompressed_bytes bigint)
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'segment_files_wrapper';

CREATE FUNCTION ao.columns(table_name regclass)
RETURNS TABLE (column_name text, encodings text[], codecs text[], blocks bigint, stored_bytes bigint,
               uncompressed_bytes bigint, compression_ratio double precision)
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'columns_wrapper';

CREATE FUNCTION ao.chunks(table_name regclass)
RETURNS TABLE (chunk integer, segment_file bigint, first_row bigint, rows bigint)
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'chunks_wrapper';

CREATE FUNCTION ao.verify(regclass)
RETURNS TABLE (table_name regclass, structure text, page bigint, first_ctid tid, last_ctid tid, problem text)
STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'verify_wrapper';

CREATE FUNCTION ao.salvage(row_type anyelement) RETURNS SETOF anyelement
LANGUAGE c AS 'MODULE_PATHNAME', 'ao_salvage';

CREATE FUNCTION ao.purge(regclass)
RETURNS TABLE (table_name regclass, removed_rows bigint, erased_pages bigint, held_rows bigint, held_pages bigint)
STRICT ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME', 'purge_wrapper';

-- The library's hook takes our options out of a statement. This covers a connection's first one, by loading the library.
CREATE FUNCTION ao.prepare_ddl() RETURNS event_trigger LANGUAGE c AS 'MODULE_PATHNAME', 'ao_prepare_ddl';
CREATE EVENT TRIGGER ao_prepare_ddl ON ddl_command_start
    WHEN TAG IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO', 'CREATE MATERIALIZED VIEW', 'CREATE SCHEMA',
                 'CREATE INDEX', 'ALTER TABLE', 'ALTER MATERIALIZED VIEW')
    EXECUTE FUNCTION ao.prepare_ddl();
ALTER EVENT TRIGGER ao_prepare_ddl ENABLE ALWAYS;
