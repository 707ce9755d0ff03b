//! Steps at which a test build can be made to fail. Without the feature `failure-points`, nothing is left of them.

#[cfg(feature = "failure-points")]
pub use crate::pg::failure::{define_settings, point};

#[cfg(not(feature = "failure-points"))]
pub fn define_settings() {}

#[cfg(not(feature = "failure-points"))]
#[inline(always)]
pub fn point(_name: &str) {}
