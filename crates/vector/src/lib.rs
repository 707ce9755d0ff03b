//! Batches of values and the kernels that work on them. No PostgreSQL.
