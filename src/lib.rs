//! Append-optimized row and column tables for PostgreSQL.

mod ddl;
mod executor;
mod pg;
mod planner;

pgrx::pg_module_magic!();

#[unsafe(no_mangle)]
extern "C-unwind" fn _PG_init() {
    pg::guard(|| {
        // Each module installs its own hooks and settings.
        ddl::install_hooks();
        executor::register_nodes();
        planner::install_hooks();
    });
}
