//! Bindings that `build.rs` generates from the server's headers, beside pgrx's.
//!
//! They have none of pgrx's wrappers. A call that can raise an error needs `pg_guard_ffi_boundary`, unless it runs in a
//! critical section or inside PostgreSQL's error handling, or the error is meant to leave by PostgreSQL's long jump.
//! The buffer locks raise errors only when they are misused.

#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals, dead_code, reason = "the names are C's")]
#![allow(clippy::undocumented_unsafe_blocks, reason = "the code is generated")]

use pgrx::pg_sys::*;

include!(concat!(env!("OUT_DIR"), "/sys.rs"));
