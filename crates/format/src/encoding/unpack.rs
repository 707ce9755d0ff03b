//! Turns bit fields back into integers.

use std::ops::RangeInclusive;

use bytemuck::Pod;

use super::packed::Frame;

/// Values past the end of a decoded array that a kernel may load or overwrite. Arrays are allocated with this room.
pub const SPARE_LANES: usize = 8;

/// What integers are decoded to: `i64` for values, `u32` for codes and offsets. Both wrap.
pub trait Lane: Pod + Default {
    fn narrow(value: i64) -> Self;

    fn plus(self, other: Self) -> Self;

    fn filled(value: i64, count: usize) -> Vec<Self> {
        let mut values = Vec::with_capacity(count + SPARE_LANES);
        values.resize(count, Self::narrow(value));
        values
    }
}

impl Lane for i64 {
    #[inline(always)]
    fn narrow(value: i64) -> Self {
        value
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }
}

impl Lane for u32 {
    #[inline(always)]
    fn narrow(value: i64) -> Self {
        value as u32
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }
}

/// The eight bytes at `at`, as a little-endian number.
#[inline(always)]
pub fn word_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le(bytemuck::pod_read_unaligned(&bytes[at..at + 8]))
}

/// The field of one or more bits that starts at `bit`.
#[inline(always)]
pub fn field(bytes: &[u8], bit: usize, width: u8) -> u64 {
    word_at(bytes, bit / 8) >> (bit % 8) & u64::MAX >> (64 - width)
}

/// The values of `count` fields, of which the first starts at bit `phase` of the first of the padded `bytes`.
pub fn unpack<T: Lane>(bytes: &[u8], phase: usize, frame: Frame, count: usize) -> Vec<T> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the CPU has the feature.
        if let Some(values) = unsafe { x86::unpack(bytes, phase, frame, count) } {
            return values;
        }
    }
    unpack_portably(bytes, phase, frame, count)
}

ao_vector::kernel! {
    /// The values of the fields that are `picked`, counting from the first of those.
    pub fn unpack_picked<T: Lane>(bytes: &[u8], phase: usize, frame: Frame, picked: &[u32]) -> Vec<T> {
        assert!(bytes.len() >= 8);
        let (width, mask, last_word) = (usize::from(frame.width), u64::MAX >> (64 - frame.width), bytes.len() - 8);
        let origin = phase.wrapping_sub(picked[0] as usize * width);
        let mut values = Vec::with_capacity(picked.len());
        for (slot, &row) in values.spare_capacity_mut().iter_mut().zip(picked) {
            let bit = origin.wrapping_add(row as usize * width);
            // SAFETY: eight bytes start at `last_word`.
            let word = unsafe { bytes.as_ptr().add((bit / 8).min(last_word)).cast::<u64>().read_unaligned() };
            slot.write(T::narrow(frame.value(u64::from_le(word) >> (bit % 8) & mask)));
        }
        // SAFETY: one value was written for each of `picked`.
        unsafe { values.set_len(picked.len()) };
        values
    }
}

/// Flags the fields, as they are stored, that lie in `wanted`. Declines unless vector instructions can do it.
pub fn flag_fields(
    bytes: &[u8],
    phase: usize,
    width: u8,
    count: usize,
    wanted: RangeInclusive<u64>,
) -> Option<Vec<u64>> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && width <= x86::WIDEST_IN_32_BITS {
        // SAFETY: the CPU has the feature.
        return Some(unsafe { x86::flag_fields(bytes, phase, width, count, wanted) });
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (bytes, phase, width, count, wanted);
    None
}

fn unpack_portably<T: Lane>(bytes: &[u8], phase: usize, frame: Frame, count: usize) -> Vec<T> {
    let mut values = Vec::with_capacity(count + SPARE_LANES);
    values.extend((0..count).map(|row| T::narrow(frame.value(field(bytes, phase + frame.bits(row), frame.width)))));
    values
}

/// Eight fields take `width` bytes, so one byte shuffle and one set of shifts serve every group of eight.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Frame, Lane, RangeInclusive, SPARE_LANES};

    /// A field may start at any bit of its first byte.
    pub const WIDEST_IN_32_BITS: u8 = 25;

    /// Declines fields that are too wide for the lanes or for the multiplier.
    #[target_feature(enable = "avx2")]
    pub fn unpack<T: Lane>(bytes: &[u8], phase: usize, frame: Frame, count: usize) -> Option<Vec<T>> {
        let unpack_groups = match (size_of::<T>(), frame.factor, frame.width) {
            (8, 1, _) => store_groups::<2, false>,
            (8, ..=0xffff_ffff, ..=32) => store_groups::<2, true>,
            (4, 1, ..=WIDEST_IN_32_BITS) => store_groups::<1, false>,
            (4, _, ..=WIDEST_IN_32_BITS) => store_groups::<1, true>,
            _ => return None,
        };
        let mut values = Vec::<T>::with_capacity(count + SPARE_LANES);
        let out = values.as_mut_ptr();
        // A store that straddles cache lines takes twice as long, so all but the first group start at aligned places.
        let skipped = match out.align_offset(32) {
            lanes @ 1..8 if count >= 64 => lanes,
            _ => 0,
        };
        let bit = phase + frame.bits(skipped);
        // SAFETY: the lanes have the size that the function is for, and the spare ones hold the rest of the last group.
        unsafe {
            if skipped > 0 {
                unpack_groups(bytes, phase, frame, 1, out.cast());
            }
            unpack_groups(&bytes[bit / 8..], bit % 8, frame, (count - skipped).div_ceil(8), out.add(skipped).cast());
            values.set_len(count);
        }
        Some(values)
    }

    /// `_mm256_mul_epu32`, which the compiler turns into two multiplications when a factor is the same all through a loop.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn multiply_low_halves(mut left: __m256i, right: __m256i) -> __m256i {
        // SAFETY: the instruction touches only these registers.
        unsafe {
            std::arch::asm!("vpmuludq {0}, {0}, {1}", inout(ymm_reg) left, in(ymm_reg) right, options(pure, nomem, nostack));
        }
        left
    }

    #[target_feature(enable = "avx2")]
    pub fn flag_fields(bytes: &[u8], phase: usize, width: u8, count: usize, wanted: RangeInclusive<u64>) -> Vec<u64> {
        // Moving the range's end to the greatest integer leaves one comparison, since the fields above it wrap around.
        let frame = Frame { base: i64::from(i32::MAX) - *wanted.end() as i64, factor: 1, width };
        let below_range = _mm256_set1_epi32((frame.value(*wanted.start()) - 1) as i32);
        let mut words = vec![0u64; count.div_ceil(64)];
        let flags = words.as_mut_ptr().cast::<u8>();
        for_each_vector::<1, false>(bytes, phase, frame, count.div_ceil(8), |group, lanes| {
            let within = _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpgt_epi32(lanes, below_range)));
            // SAFETY: the words have a byte for each group.
            unsafe { flags.add(group).write(within as u8) };
        });
        words
    }

    /// # Safety
    /// `out` has room for `VECTORS` vectors for each group.
    #[target_feature(enable = "avx2")]
    unsafe fn store_groups<const VECTORS: usize, const SCALED: bool>(
        bytes: &[u8],
        phase: usize,
        frame: Frame,
        groups: usize,
        out: *mut __m256i,
    ) {
        // SAFETY: the caller promises the room.
        let store = |vector: usize, lanes| unsafe { out.add(vector).write_unaligned(lanes) };
        for_each_vector::<VECTORS, SCALED>(bytes, phase, frame, groups, store);
    }

    /// Calls `each` with the number and the values of each vector. `VECTORS` of them hold a group.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn for_each_vector<const VECTORS: usize, const SCALED: bool>(
        bytes: &[u8],
        phase: usize,
        frame: Frame,
        groups: usize,
        each: impl Fn(usize, __m256i),
    ) {
        let width = usize::from(frame.width);
        assert!(phase < 8 && bytes.len() >= groups * width + 16);
        let splat = |value: i64| if VECTORS == 2 { _mm256_set1_epi64x(value) } else { _mm256_set1_epi32(value as i32) };
        let (mask, base, factor) =
            (splat((u64::MAX >> (64 - width)) as i64), splat(frame.base), splat(frame.factor as i64));

        // Each half of a vector is loaded on its own, from the byte in which its first field starts.
        let half_bits = width * 4 / VECTORS;
        let (lane_in_half, first_byte_of_lane, byte_in_lane) = match VECTORS {
            2 => (_mm256_setr_epi64x(0, 1, 0, 1), _mm_set_epi64x(0x0808_0808_0808_0808, 0), 0x0706_0504_0302_0100),
            _ => (
                _mm256_setr_epi32(0, 1, 2, 3, 0, 1, 2, 3),
                _mm_setr_epi32(0, 0x0404_0404, 0x0808_0808, 0x0c0c_0c0c),
                0x0302_0100,
            ),
        };
        let mut plans = [([0; 2], mask, mask); VECTORS];
        for (vector, (halves, shuffle, shifts)) in plans.iter_mut().enumerate() {
            let (low, high) = (phase + 2 * vector * half_bits, phase + (2 * vector + 1) * half_bits);
            let phases = _mm256_blend_epi32::<0xf0>(splat(low as i64 % 8), splat(high as i64 % 8));
            let bits = _mm256_add_epi32(_mm256_mullo_epi32(lane_in_half, splat(width as i64)), phases);
            let starts =
                _mm256_shuffle_epi8(_mm256_srli_epi32::<3>(bits), _mm256_broadcastsi128_si256(first_byte_of_lane));
            (*halves, *shifts) = ([low / 8, high / 8], _mm256_and_si256(bits, splat(7)));
            *shuffle = _mm256_add_epi8(starts, splat(byte_in_lane));
        }
        for group in 0..groups {
            for (vector, &([low, high], shuffle, shifts)) in plans.iter().enumerate() {
                // SAFETY: each half starts within its group or right after it, and 16 bytes follow the last group.
                let loaded = unsafe {
                    let start = bytes.as_ptr().add(group * width);
                    _mm256_loadu2_m128i(start.add(high).cast(), start.add(low).cast())
                };
                let lanes = _mm256_shuffle_epi8(loaded, shuffle);
                let lanes = if VECTORS == 2 {
                    let fields = _mm256_and_si256(_mm256_srlv_epi64(lanes, shifts), mask);
                    _mm256_add_epi64(if SCALED { multiply_low_halves(fields, factor) } else { fields }, base)
                } else {
                    let fields = _mm256_and_si256(_mm256_srlv_epi32(lanes, shifts), mask);
                    _mm256_add_epi32(if SCALED { _mm256_mullo_epi32(fields, factor) } else { fields }, base)
                };
                each(group * VECTORS + vector, lanes);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vector_instructions_agree_with_the_plain_loop() {
        let bytes: Vec<u8> = (0..900u32).map(|i| (i.wrapping_mul(2_654_435_761) >> 21) as u8).collect();
        for width in (1..=56).chain([64]) {
            for phase in 0..if width == 64 { 1 } else { 8 } {
                for factor in [1, 100, 1 << 40] {
                    let frame = Frame { base: -7, factor, width };
                    assert_eq!(
                        unpack::<i64>(&bytes, phase, frame, 83),
                        unpack_portably::<i64>(&bytes, phase, frame, 83)
                    );
                    assert_eq!(
                        unpack::<u32>(&bytes, phase, frame, 83),
                        unpack_portably::<u32>(&bytes, phase, frame, 83)
                    );
                }
            }
        }
    }
}
