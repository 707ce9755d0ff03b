//! Append-optimized row and column tables for PostgreSQL.

#![feature(alloc_error_hook)]

#[cfg(target_os = "linux")]
mod allocator;
mod am;
mod ddl;
mod executor;
mod failure;
mod functions;
mod parallel;
mod pg;
mod planner;
mod storage;

pgrx::pg_module_magic!();
// `CREATE EXTENSION` runs the first script and then each update. `cargo pgrx install` joins them into one.
pgrx::extension_sql_file!("../sql/pg_ao--0.1.0.sql", name = "install", bootstrap);
pgrx::extension_sql_file!("../sql/pg_ao--0.1.0--0.2.0.sql", name = "update_to_0_2_0", requires = ["install"]);

#[unsafe(no_mangle)]
extern "C-unwind" fn _PG_init() {
    pg::guard(|| {
        pg::out_of_memory::install();
        // Each module installs its own hooks and settings.
        storage::define_settings();
        parallel::define_settings();
        failure::define_settings();
        am::install();
        ddl::install_hooks();
        executor::install();
        planner::install_hooks();
    });
}
