//! Append-optimized row and column tables for PostgreSQL.

mod executor;
mod pg;

pgrx::pg_module_magic!();
