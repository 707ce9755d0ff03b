//! Append-optimized row and column tables for PostgreSQL.

pgrx::pg_module_magic!();
