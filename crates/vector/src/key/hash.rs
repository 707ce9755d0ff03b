//! Hash functions with fixed seeds. All 64 bits are usable. They are never stored beyond one query.

use std::hash::{BuildHasher, Hasher};

#[inline(always)]
fn folded_product(left: u64, right: u64) -> u64 {
    let product = u128::from(left) * u128::from(right);
    product as u64 ^ (product >> 64) as u64
}

#[inline(always)]
pub fn hash_int(value: i64) -> u64 {
    folded_product(folded_product(value as u64 ^ 0x243f_6a88_85a3_08d3, 0x9e37_79b9_7f4a_7c15), 0xd6e8_feb8_6659_fd93)
}

#[inline(always)]
pub fn hash_bytes(value: &[u8]) -> u64 {
    let mut hasher = foldhash::quality::FixedState::default().build_hasher();
    hasher.write(value);
    hasher.finish()
}

/// The hash of several keys, from that of the earlier ones (zero if there are none) and that of the next.
#[inline(always)]
pub fn combine_hashes(earlier: u64, next: u64) -> u64 {
    earlier.rotate_left(27).wrapping_mul(0xbf58_476d_1ce4_e5b9) ^ next
}
