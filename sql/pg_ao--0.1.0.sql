\echo Use "CREATE EXTENSION pg_ao" to load this file. \quit

CREATE SCHEMA ao;
GRANT USAGE ON SCHEMA ao TO PUBLIC;
