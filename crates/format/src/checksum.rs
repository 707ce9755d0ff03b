//! CRC-32C (Castagnoli).

/// The polynomial, lowest power in the highest bit.
const POLYNOMIAL: u32 = 0x82f6_3b78;

/// The checksum of `bytes`.
pub fn crc32c(bytes: &[u8]) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("sse4.2") && is_x86_feature_detected!("pclmulqdq") {
        // SAFETY: the CPU has both features.
        return !unsafe { x86::update(!0, bytes) };
    }
    #[cfg(target_arch = "aarch64")]
    if std::arch::is_aarch64_feature_detected!("crc") {
        // SAFETY: the CPU has the feature.
        return !unsafe { update_arm(!0, bytes) };
    }
    !update_by_table(!0, bytes)
}

/// Multiplies by `x^power`, modulo the polynomial.
const fn shift(mut crc: u32, mut power: usize) -> u32 {
    while power > 0 {
        crc = (crc >> 1) ^ (POLYNOMIAL * (crc & 1));
        power -= 1;
    }
    crc
}

fn update_by_table(crc: u32, bytes: &[u8]) -> u32 {
    const TABLE: [u32; 256] = {
        let mut table = [0; 256];
        let mut byte = 0;
        while byte < 256 {
            table[byte] = shift(byte as u32, 8);
            byte += 1;
        }
        table
    };
    bytes.iter().fold(crc, |crc, &byte| (crc >> 8) ^ TABLE[usize::from(crc as u8 ^ byte)])
}

#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "crc")]
fn update_arm(crc: u32, bytes: &[u8]) -> u32 {
    let (words, rest) = bytes.as_chunks::<8>();
    let crc = words.iter().fold(crc, |crc, word| std::arch::aarch64::__crc32cd(crc, u64::from_le_bytes(*word)));
    update_by_table(crc, rest)
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    /// Of eight bytes, in a cache line.
    const LINE_WORDS: usize = 8;
    const PREFETCH_WORDS: usize = 8 * LINE_WORDS;

    #[target_feature(enable = "sse4.2,pclmulqdq")]
    pub fn update(mut crc: u32, bytes: &[u8]) -> u32 {
        let (words, rest) = bytes.as_chunks::<8>();
        let words = three_streams::<336>(&mut crc, words);
        let words = three_streams::<16>(&mut crc, words);
        let crc = words.iter().fold(u64::from(crc), |crc, word| _mm_crc32_u64(crc, u64::from_le_bytes(*word)));
        rest.iter().fold(crc as u32, |crc, &byte| _mm_crc32_u8(crc, byte))
    }

    /// The instruction takes three cycles but one can start in each, so three runs of `WORDS` are summed at once.
    /// Returns the words that are left over.
    #[target_feature(enable = "sse4.2,pclmulqdq")]
    fn three_streams<'a, const WORDS: usize>(crc: &mut u32, words: &'a [[u8; 8]]) -> &'a [[u8; 8]] {
        // The carry-less product and its reduction add 33 to the power.
        let past_one_run = _mm_cvtsi32_si128(const { super::shift(1 << 31, WORDS * 64 - 33) } as i32);
        let advance = |crc: u64| {
            let product = _mm_clmulepi64_si128::<0>(_mm_cvtsi32_si128(crc as i32), past_one_run);
            _mm_crc32_u64(0, _mm_cvtsi128_si64(product) as u64)
        };
        let mut groups = words.chunks_exact(3 * WORDS);
        for group in &mut groups {
            let mut sums = [u64::from(*crc), 0, 0];
            // Pages mostly come from main memory, and runs are too short for the processor to see what is next.
            let prefetch = |word: usize| {
                (0..3).for_each(|run| {
                    _mm_prefetch::<_MM_HINT_T0>(group.as_ptr().wrapping_add(run * WORDS + word).cast())
                });
            };
            (0..PREFETCH_WORDS.min(WORDS)).step_by(LINE_WORDS).for_each(prefetch);
            for line in 0..WORDS / LINE_WORDS {
                if line * LINE_WORDS + PREFETCH_WORDS < WORDS {
                    prefetch(line * LINE_WORDS + PREFETCH_WORDS);
                }
                for word in line * LINE_WORDS..(line + 1) * LINE_WORDS {
                    for (run, sum) in sums.iter_mut().enumerate() {
                        *sum = _mm_crc32_u64(*sum, u64::from_le_bytes(group[run * WORDS + word]));
                    }
                }
            }
            *crc = (advance(advance(sums[0]) ^ sums[1]) ^ sums[2]) as u32;
        }
        groups.remainder()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_the_check_value() {
        assert_eq!(crc32c(b"123456789"), 0xe306_9283);
    }

    #[test]
    fn instructions_agree_with_the_table() {
        let bytes: Vec<u8> = (0..20_000u32).map(|i| (i.wrapping_mul(2_654_435_761) >> 19) as u8).collect();
        for len in (0..900).chain([8063, 8064, 8065, 8160, 8192, 20_000]) {
            assert_eq!(crc32c(&bytes[..len]), !update_by_table(!0, &bytes[..len]), "{len} bytes");
        }
    }
}
