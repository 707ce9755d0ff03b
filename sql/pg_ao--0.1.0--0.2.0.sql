\echo Use "ALTER EXTENSION pg_ao UPDATE" to load this file. \quit
