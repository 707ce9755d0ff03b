//! Masks, which hold one flag a row, and selections, which list rows.

use std::ops::RangeInclusive;
use std::rc::Rc;

use crate::kernel;

/// Below one set row in this many, searching for each is faster than looking at every group of rows.
const SPARSE: usize = 64;

/// The rows that are set in either mask. An absent mask has none.
pub fn union(left: Option<Rc<Vec<bool>>>, right: Option<Rc<Vec<bool>>>) -> Option<Rc<Vec<bool>>> {
    match (left, right) {
        (Some(mut left), Some(right)) => {
            or(Rc::<Vec<bool>>::make_mut(&mut left), &right);
            Some(left)
        }
        (left, right) => left.or(right),
    }
}

pub fn not(mask: &[bool]) -> Vec<bool> {
    mask.iter().map(|flag| !flag).collect()
}

pub fn or(mask: &mut [bool], other: &[bool]) {
    mask.iter_mut().zip(other).for_each(|(flag, other)| *flag |= other);
}

pub fn and(mask: &mut [bool], other: &[bool]) {
    mask.iter_mut().zip(other).for_each(|(flag, other)| *flag &= other);
}

pub fn and_not(mask: &mut [bool], other: &[bool]) {
    mask.iter_mut().zip(other).for_each(|(flag, other)| *flag &= !other);
}

/// The flag of each code.
pub fn look_up(flags: &[bool], codes: &[u32]) -> Vec<bool> {
    codes.iter().map(|&code| flags[code as usize]).collect()
}

/// For each byte, the positions of its set bits.
static SET_BITS: [[u8; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut byte = 0;
    while byte < table.len() {
        let (mut rest, mut found) = (byte, 0);
        while rest != 0 {
            table[byte][found] = rest.trailing_zeros() as u8;
            rest &= rest - 1;
            found += 1;
        }
        byte += 1;
    }
    table
};

/// Eight flags, each 0 or 1, as the bits of one byte.
#[inline(always)]
fn pack(flags: [u8; 8]) -> u8 {
    // The product gathers them in its top byte.
    (u64::from_le_bytes(flags).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
}

kernel! {
    /// Marks the values in a range that is not empty, or those outside it.
    pub fn within(values: &[i64], range: RangeInclusive<i64>, is_negated: bool) -> Vec<bool> {
        // Moving the range's start to the least integer leaves one comparison.
        let shift = i64::MIN.wrapping_sub(*range.start());
        let limit = range.end().wrapping_add(shift);
        let mut mask = vec![false; values.len()];
        for (flag, value) in mask.iter_mut().zip(values) {
            *flag = (value.wrapping_add(shift) > limit) == is_negated;
        }
        mask
    }

    pub fn equal(left: &[i64], right: &[i64], is_negated: bool) -> Vec<bool> {
        let mut mask = vec![false; left.len()];
        for ((flag, left), right) in mask.iter_mut().zip(left).zip(right) {
            *flag = (left == right) != is_negated;
        }
        mask
    }

    pub fn greater(left: &[i64], right: &[i64], is_negated: bool) -> Vec<bool> {
        let mut mask = vec![false; left.len()];
        for ((flag, left), right) in mask.iter_mut().zip(left).zip(right) {
            *flag = (left > right) != is_negated;
        }
        mask
    }

    pub(crate) fn choose<T: Copy>(own: &[T], other: &[T], is_other: &[bool]) -> Vec<T> {
        let mut chosen = own.to_vec();
        for ((chosen, &other), &is_other) in chosen.iter_mut().zip(other).zip(is_other) {
            *chosen = std::hint::select_unpredictable(is_other, other, *chosen);
        }
        chosen
    }

    /// How many rows are set in a mask.
    pub fn count(mask: &[bool]) -> usize {
        // Sums of bytes, which vectorize best, cannot overflow in runs this short.
        mask.chunks(128).map(|run| usize::from(run.iter().fold(0u8, |sum, &flag| sum.wrapping_add(flag.into())))).sum()
    }

    /// The rows that are set in a mask, in order.
    pub fn selection(mask: &[bool]) -> Vec<u32> {
        let set = count(mask);
        if set * SPARSE < mask.len() {
            return memchr::memchr_iter(1, bytemuck::cast_slice(mask)).map(|row| row as u32).collect();
        }
        let (groups, rest) = bytemuck::cast_slice::<bool, u8>(mask).as_chunks::<8>();
        let mut rows = vec![0u32; set + 8];
        let (mut found, mut first) = (0, 0u32);
        for group in groups {
            let bits = pack(*group);
            let positions = SET_BITS[usize::from(bits)].map(|offset| first.wrapping_add(offset.into()));
            rows[found..found + 8].copy_from_slice(&positions);
            found += bits.count_ones() as usize;
            first = first.wrapping_add(8);
        }
        rows.truncate(found);
        rows.extend((first..).zip(rest).filter(|&(_, &flag)| flag != 0).map(|(row, _)| row));
        rows
    }
}
