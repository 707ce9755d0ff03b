//! Run-length: one value for each run, and a flag on each row after which the value changes.

use super::bitmap::Bitmap;
use super::unpack::{Lane, SPARE_LANES};

/// Repeats each of `values` up to and including the next flagged row. There is one more value than flags.
pub fn expand<T: Lane>(mut values: Vec<T>, ends: &Bitmap) -> Vec<T> {
    assert!(values.len() > ends.count());
    values.extend([T::default(); SPARE_LANES - 1]);
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") {
        // SAFETY: the CPU has both features, and a whole vector of values starts at each run.
        return unsafe { x86::expand(&values, ends) };
    }
    expand_portably(&values, ends)
}

/// Flags the rows of the runs that are flagged.
pub fn expand_flags(runs: &Bitmap, ends: &Bitmap) -> Bitmap {
    if let Some(is_flagged) = runs.as_uniform() {
        return Bitmap::uniform(ends.rows, is_flagged);
    }
    // Of the ends of runs, keep those after which the flag changes.
    let next_words = runs.words[1..].iter().chain([&0]);
    let differ_from_next = runs.words.iter().zip(next_words).map(|(word, next)| word ^ (word >> 1 | next << 63));
    let mut changes = ends.clone();
    changes.keep_flags(&Bitmap::of_words(runs.rows, differ_from_next.collect()));
    let mut current = if runs.contains(0) { u64::MAX } else { 0 };
    for word in &mut changes.words {
        // Each bit becomes the parity of the changes up to it.
        let parity = [1, 2, 4, 8, 16, 32].iter().fold(*word, |parity, shift| parity ^ parity << shift);
        *word = current ^ parity << 1;
        current ^= ((parity as i64) >> 63) as u64;
    }
    Bitmap::of_words(ends.rows, changes.words)
}

fn expand_portably<T: Lane>(values: &[T], ends: &Bitmap) -> Vec<T> {
    let mut run = 0;
    let expanded = (0..ends.rows).map(|row| {
        let value = values[run];
        run += usize::from(ends.contains(row));
        value
    });
    expanded.collect()
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Bitmap, Lane};

    /// For each pattern of flags, the 32-bit part of the loaded values that goes to each part of the result.
    const fn permutations<const PATTERNS: usize>(parts_per_lane: usize) -> [[u8; 8]; PATTERNS] {
        let mut table = [[0; 8]; PATTERNS];
        let mut entry = 0;
        while entry < PATTERNS * 8 {
            let (flags, part) = (entry / 8, entry % 8);
            let run = (flags & ((1 << (part / parts_per_lane)) - 1)).count_ones() as usize;
            table[flags][part] = (run * parts_per_lane + part % parts_per_lane) as u8;
            entry += 1;
        }
        table
    }

    static FOUR_LANES: [[u8; 8]; 16] = permutations(2);
    static EIGHT_LANES: [[u8; 8]; 256] = permutations(1);

    /// # Safety
    /// `values` must be at least eight longer than the count of `ends`.
    #[target_feature(enable = "avx2,popcnt")]
    pub unsafe fn expand<T: Lane>(values: &[T], ends: &Bitmap) -> Vec<T> {
        let lanes = 32 / size_of::<T>();
        let table: &[[u8; 8]] = if lanes == 4 { &FOUR_LANES } else { &EIGHT_LANES };
        let mut expanded = Vec::<T>::with_capacity(ends.words.len() * 64 + lanes);
        let mut run = 0;
        for (index, word) in ends.words.iter().enumerate() {
            for vector in 0..64 / lanes {
                let flags = (word >> (vector * lanes)) as usize & (table.len() - 1);
                let permutation = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(i64::from_le_bytes(table[flags])));
                // SAFETY: `run` is at most the count of flags, and there is room for 64 values for each word.
                unsafe {
                    let loaded = values.as_ptr().add(run).cast::<__m256i>().read_unaligned();
                    let out = expanded.as_mut_ptr().add(index * 64 + vector * lanes).cast::<__m256i>();
                    out.write_unaligned(_mm256_permutevar8x32_epi32(loaded, permutation));
                }
                run += flags.count_ones() as usize;
            }
        }
        // SAFETY: 64 values were written for each word.
        unsafe { expanded.set_len(ends.rows.min(ends.words.len() * 64)) };
        expanded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vector_instructions_agree_with_the_plain_loop() {
        let ends = Bitmap::of_rows(5003, (0..5003usize).filter(|row| (row * row * 2_654_435_761) >> 20 & 1 == 1));
        let (wide, narrow): (Vec<i64>, Vec<u32>) = (0..=ends.count()).map(|run| (-(run as i64), run as u32)).unzip();
        assert_eq!(expand_portably(&wide, &ends), expand(wide, &ends));
        assert_eq!(expand_portably(&narrow, &ends), expand(narrow, &ends));
    }
}
