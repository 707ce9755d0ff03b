//! Append-optimized row and column tables for PostgreSQL.

mod executor;
mod pg;

pgrx::pg_module_magic!();

#[unsafe(no_mangle)]
extern "C-unwind" fn _PG_init() {
    pg::guard(|| {
        // Each module installs its own hooks and settings.
    });
}
