\echo Use "CREATE EXTENSION pg_ao" to load this file. \quit

CREATE SCHEMA ao;
GRANT USAGE ON SCHEMA ao TO PUBLIC;

-- The library's hook takes our options out of a statement. This covers a connection's first one, by loading the library.
CREATE FUNCTION ao.prepare_ddl() RETURNS event_trigger LANGUAGE c AS 'MODULE_PATHNAME', 'ao_prepare_ddl';
CREATE EVENT TRIGGER ao_prepare_ddl ON ddl_command_start
    WHEN TAG IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO', 'CREATE MATERIALIZED VIEW', 'CREATE SCHEMA',
                 'CREATE INDEX', 'ALTER TABLE', 'ALTER MATERIALIZED VIEW')
    EXECUTE FUNCTION ao.prepare_ddl();
ALTER EVENT TRIGGER ao_prepare_ddl ENABLE ALWAYS;
