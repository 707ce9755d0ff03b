\echo Use "CREATE EXTENSION pg_ao" to load this file. \quit

CREATE SCHEMA ao;
GRANT USAGE ON SCHEMA ao TO PUBLIC;

CREATE FUNCTION ao.row_handler(internal) RETURNS table_am_handler LANGUAGE c AS 'MODULE_PATHNAME', 'ao_row_handler';
CREATE FUNCTION ao.column_handler(internal) RETURNS table_am_handler LANGUAGE c AS 'MODULE_PATHNAME', 'ao_column_handler';
CREATE ACCESS METHOD ao_row TYPE TABLE HANDLER ao.row_handler;
CREATE ACCESS METHOD ao_column TYPE TABLE HANDLER ao.column_handler;
COMMENT ON ACCESS METHOD ao_row IS 'append-optimized table, stored in blocks of whole rows';
COMMENT ON ACCESS METHOD ao_column IS 'append-optimized table, stored by column';

-- The library's hook takes our options out of a statement. This covers a connection's first one, by loading the library.
CREATE FUNCTION ao.prepare_ddl() RETURNS event_trigger LANGUAGE c AS 'MODULE_PATHNAME', 'ao_prepare_ddl';
CREATE EVENT TRIGGER ao_prepare_ddl ON ddl_command_start
    WHEN TAG IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO', 'CREATE MATERIALIZED VIEW', 'CREATE SCHEMA',
                 'CREATE INDEX', 'ALTER TABLE', 'ALTER MATERIALIZED VIEW')
    EXECUTE FUNCTION ao.prepare_ddl();
ALTER EVENT TRIGGER ao_prepare_ddl ENABLE ALWAYS;
