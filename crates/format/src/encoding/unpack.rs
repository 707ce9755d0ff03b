//! Turns bit fields back into integers.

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

fn unpack_portably<T: Lane>(bytes: &[u8], phase: usize, frame: Frame, count: usize) -> Vec<T> {
    let mut values = Vec::with_capacity(count + SPARE_LANES);
    values.extend((0..count).map(|row| T::narrow(frame.value(field(bytes, phase + frame.bits(row), frame.width)))));
    values
}

/// Eight fields take `width` bytes, so one byte shuffle and one set of shifts serve every group of eight.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{Frame, Lane, SPARE_LANES};

    /// Declines fields that are too wide for the lanes or for the multiplier.
    #[target_feature(enable = "avx2")]
    pub fn unpack<T: Lane>(bytes: &[u8], phase: usize, frame: Frame, count: usize) -> Option<Vec<T>> {
        let factor = frame.factor;
        Some(match (size_of::<T>(), factor, frame.width) {
            (8, 1, _) => groups::<T, 2, false>(bytes, phase, frame, count),
            (8, ..=0xffff_ffff, ..=32) => groups::<T, 2, true>(bytes, phase, frame, count),
            (4, 1, ..=25) => groups::<T, 1, false>(bytes, phase, frame, count),
            (4, _, ..=25) => groups::<T, 1, true>(bytes, phase, frame, count),
            _ => return None,
        })
    }

    /// Where the lanes of one vector come from.
    #[derive(Clone, Copy)]
    struct Gather {
        /// The byte of the group at which each half of the vector is loaded.
        halves: [usize; 2],
        shuffle: __m256i,
        shifts: __m256i,
    }

    impl Gather {
        #[inline(always)]
        fn new<T: Lane>(first_bit: usize, width: usize) -> Self {
            let lanes = 32 / size_of::<T>();
            let bit = |lane: usize| first_bit + lane * width;
            let halves = [bit(0) / 8, bit(lanes / 2) / 8];
            let (mut shuffle, mut shifts) = ([0u8; 32], [0u8; 32]);
            for lane in 0..lanes {
                let byte = (bit(lane) / 8 - halves[lane / (lanes / 2)]) as i64;
                shuffle[lane * size_of::<T>()..][..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&T::narrow(
                    0x0706_0504_0302_0100 + byte * 0x0101_0101_0101_0101,
                )));
                shifts[lane * size_of::<T>()] = (bit(lane) % 8) as u8;
            }
            Self { halves, shuffle: cast(shuffle), shifts: cast(shifts) }
        }
    }

    /// `VECTORS` hold the eight values of a group.
    #[target_feature(enable = "avx2")]
    fn groups<T: Lane, const VECTORS: usize, const SCALED: bool>(
        bytes: &[u8],
        phase: usize,
        frame: Frame,
        count: usize,
    ) -> Vec<T> {
        let width = usize::from(frame.width);
        let groups = count.div_ceil(8);
        assert!(size_of::<T>() == 4 * VECTORS && phase < 8 && bytes.len() >= groups * width + 16);
        let gathers = [Gather::new::<T>(phase, width), Gather::new::<T>(phase + 4 * width, width)];
        let splat = |value: i64| if VECTORS == 2 { _mm256_set1_epi64x(value) } else { _mm256_set1_epi32(value as i32) };
        let (mask, base, factor) =
            (splat((u64::MAX >> (64 - width)) as i64), splat(frame.base), splat(frame.factor as i64));
        let mut values = Vec::<T>::with_capacity(count + SPARE_LANES);
        let out = values.as_mut_ptr().cast::<__m256i>();
        for group in 0..groups {
            for (vector, gather) in gathers[..VECTORS].iter().enumerate() {
                // SAFETY: each half starts within its group or right after it, and 16 bytes follow the last group.
                let loaded = unsafe {
                    let [low, high] = gather.halves.map(|half| bytes.as_ptr().add(group * width + half).cast());
                    _mm256_loadu2_m128i(high, low)
                };
                let lanes = _mm256_shuffle_epi8(loaded, gather.shuffle);
                let lanes = if VECTORS == 2 {
                    let fields = _mm256_and_si256(_mm256_srlv_epi64(lanes, gather.shifts), mask);
                    _mm256_add_epi64(if SCALED { _mm256_mul_epu32(fields, factor) } else { fields }, base)
                } else {
                    let fields = _mm256_and_si256(_mm256_srlv_epi32(lanes, gather.shifts), mask);
                    _mm256_add_epi32(if SCALED { _mm256_mullo_epi32(fields, factor) } else { fields }, base)
                };
                // SAFETY: the spare lanes hold the rest of the last group.
                unsafe { out.add(group * VECTORS + vector).write_unaligned(lanes) };
            }
        }
        // SAFETY: the groups cover `count` values.
        unsafe { values.set_len(count) };
        values
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vector_instructions_agree_with_the_plain_loop() {
        let bytes: Vec<u8> = (0..500u32).map(|i| (i.wrapping_mul(2_654_435_761) >> 21) as u8).collect();
        for width in (1..=56).chain([64]) {
            for phase in 0..if width == 64 { 1 } else { 8 } {
                for factor in [1, 100, 1 << 40] {
                    let frame = Frame { base: -7, factor, width };
                    assert_eq!(
                        unpack::<i64>(&bytes, phase, frame, 43),
                        unpack_portably::<i64>(&bytes, phase, frame, 43)
                    );
                    assert_eq!(
                        unpack::<u32>(&bytes, phase, frame, 43),
                        unpack_portably::<u32>(&bytes, phase, frame, 43)
                    );
                }
            }
        }
    }
}
