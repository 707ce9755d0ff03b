//! Steps at which a test build can be made to fail.

#[inline(always)]
pub fn point(_name: &str) {}
