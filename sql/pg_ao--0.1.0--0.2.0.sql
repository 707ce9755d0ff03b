\echo Use "ALTER EXTENSION pg_ao UPDATE" to load this file. \quit

CREATE FUNCTION ao.update_tables() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'update_tables_of_0_1_0_wrapper';
SELECT ao.update_tables();
DROP FUNCTION ao.update_tables();

-- The statements that can drop the extension now load the library too, which takes its options off heap tables.
DROP EVENT TRIGGER ao_prepare_ddl;
CREATE EVENT TRIGGER ao_prepare_ddl ON ddl_command_start
    WHEN TAG IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO', 'CREATE MATERIALIZED VIEW', 'CREATE SCHEMA',
                 'CREATE INDEX', 'ALTER TABLE', 'ALTER MATERIALIZED VIEW', 'DROP EXTENSION', 'DROP SCHEMA', 'DROP OWNED')
    EXECUTE FUNCTION ao.prepare_ddl();
ALTER EVENT TRIGGER ao_prepare_ddl ENABLE ALWAYS;

-- Keeps tables with decoded = false out of publications, whichever of the two comes first.
CREATE FUNCTION ao.check_publications() RETURNS event_trigger LANGUAGE c AS 'MODULE_PATHNAME', 'ao_check_publications';
CREATE EVENT TRIGGER ao_check_publications ON ddl_command_end
    WHEN TAG IN ('CREATE PUBLICATION', 'ALTER PUBLICATION', 'CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO',
                 'CREATE SCHEMA', 'ALTER TABLE')
    EXECUTE FUNCTION ao.check_publications();
ALTER EVENT TRIGGER ao_check_publications ENABLE ALWAYS;
