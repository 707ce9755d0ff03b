//! Append-optimized row and column tables for PostgreSQL.

#![feature(alloc_error_hook)]
#![deny(unsafe_code)]

mod am;
mod ddl;
mod executor;
mod export;
mod failure;
mod functions;
mod parallel;
#[allow(unsafe_code, reason = "the one layer that calls PostgreSQL")]
mod pg;
mod planner;
mod storage;

pgrx::pg_module_magic!();
// `CREATE EXTENSION` runs the first script and then each update. `cargo pgrx install` joins them into one.
pgrx::extension_sql_file!("../sql/pg_ao--0.1.0.sql", name = "install", bootstrap);
pgrx::extension_sql_file!("../sql/pg_ao--0.1.0--0.2.0.sql", name = "update_to_0_2_0", requires = ["install"]);

#[allow(unsafe_code, reason = "PostgreSQL finds it by its symbol")]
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
        export::install_hooks();
        pg::import::install(pg::import::Callbacks {
            is_enabled: planner::is_vectorization_enabled,
            load: executor::write::copy::load,
        });
    });
}
