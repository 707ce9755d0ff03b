//! Compresses strings in several parts at once, since each step of one part waits for the step before.

use crate::encoding::texts::Texts;
use crate::payload::PADDING;

/// Stands in for the bytes past the end of a string, so no symbol of several bytes may contain it. UTF-8 never does.
pub const FILLER: u8 = 0xff;

/// The bits of the first so many bytes of a word.
pub static FIRST_BYTES: [u128; 17] = {
    let mut masks = [u128::MAX; 17];
    let mut len = 0;
    while len < 16 {
        masks[len] = !(u128::MAX << (8 * len));
        len += 1;
    }
    masks
};

/// The first `count` of `codes` stand for `len` bytes.
pub struct Step<C> {
    pub codes: [C; 2],
    pub count: usize,
    pub len: usize,
}

/// # Safety
/// A step has one or two codes. It takes from one to `LONGEST` bytes, of which only a sole one may be [`FILLER`].
pub unsafe trait Coder {
    type Code: Copy;
    const LONGEST: usize;

    /// Each word is the next sixteen bytes of a lane, from the lowest. Calls `take` once for each lane, with its number.
    fn steps<const LANES: usize>(&self, words: &[u128; LANES], take: impl FnMut(usize, Step<Self::Code>));
}

/// The codes of strings, end to end.
pub struct Codes<C> {
    pub codes: Vec<C>,
    /// Where each string starts, and then where the last one ends.
    pub offsets: Vec<u32>,
}

impl<C> Codes<C> {
    pub fn strings(&self) -> impl Iterator<Item = &[C]> {
        self.offsets.windows(2).map(|bounds| &self.codes[bounds[0] as usize..bounds[1] as usize])
    }
}

/// A part of the strings that is being compressed.
#[derive(Clone, Copy)]
struct Lane {
    /// In the text.
    at: usize,
    /// Among the strings that are not empty.
    string: usize,
    /// In the codes.
    out: usize,
}

/// What all lanes read and write.
struct Work<'a, C: Coder> {
    coder: &'a C,
    text: &'a [u8],
    bounds: &'a [u32],
    codes: *mut C::Code,
    /// Of each string's codes.
    ends: *mut u32,
}

impl<C: Coder> Work<'_, C> {
    /// # Safety
    /// No lane has reached the start of the next.
    #[inline(always)]
    unsafe fn step<const LANES: usize>(&self, lanes: &mut [Lane; LANES]) {
        let (mut words, mut lefts) = ([0; LANES], [0; LANES]);
        for index in 0..LANES {
            let Lane { at, string, .. } = lanes[index];
            // SAFETY: the lane is within a string, since no symbol matches past the end of one. The text is padded.
            let (end, word) = unsafe {
                (*self.bounds.get_unchecked(string + 1), self.text.as_ptr().add(at).cast::<u128>().read_unaligned())
            };
            lefts[index] = end as usize - at;
            words[index] = u128::from_le(word) | !FIRST_BYTES[lefts[index].min(16)];
        }
        self.coder.steps(
            &words,
            #[inline(always)]
            |index, step| {
                let lane = &mut lanes[index];
                // SAFETY: there is room for two codes for each byte, and for an end for each string.
                unsafe {
                    self.codes.add(lane.out).cast::<[C::Code; 2]>().write(step.codes);
                    lane.out += step.count;
                    self.ends.add(lane.string).write(lane.out as u32);
                }
                lane.at += step.len;
                lane.string += usize::from(step.len == lefts[index]);
            },
        );
    }
}

pub fn compress<C: Coder, const LANES: usize>(coder: &C, texts: &Texts) -> Codes<C::Code> {
    let mut bounds = texts.offsets().to_vec();
    bounds.dedup();
    // A byte takes at most two codes, so a lane that writes from twice its start never reaches the next.
    let start_of = |lane: usize| {
        let string = bounds.partition_point(|&bound| (bound as usize) < texts.size() * lane / LANES);
        Lane { at: bounds[string] as usize, string, out: 2 * bounds[string] as usize }
    };
    let starts: [Lane; LANES] = std::array::from_fn(start_of);
    let limits: [usize; LANES] = std::array::from_fn(|lane| start_of(lane + 1).at);
    let mut codes = Vec::<C::Code>::with_capacity(2 * texts.size());
    let mut ends = vec![0u32; bounds.len()];
    let work =
        Work { coder, text: texts.padded(), bounds: &bounds, codes: codes.as_mut_ptr(), ends: ends[1..].as_mut_ptr() };
    let mut lanes = starts;
    while let Some(steps @ 1..) = (0..LANES).map(|lane| (limits[lane] - lanes[lane].at).div_ceil(C::LONGEST)).min() {
        // SAFETY: each lane has at least so many steps left.
        (0..steps).for_each(|_| unsafe { work.step(&mut lanes) });
    }
    while lanes.iter().zip(limits).any(|(lane, limit)| lane.at < limit) {
        for (lane, _) in lanes.iter_mut().zip(limits).filter(|(lane, limit)| lane.at < *limit) {
            // SAFETY: the lane is short of its limit.
            unsafe { work.step(std::array::from_mut(lane)) };
        }
    }

    let size = lanes.iter().zip(&starts).map(|(lane, start)| lane.out - start.out).sum::<usize>();
    let mut joined = Vec::with_capacity(size + PADDING);
    for (lane, start) in lanes.iter().zip(&starts) {
        let gap = (start.out - joined.len()) as u32;
        ends[1..][start.string..lane.string].iter_mut().for_each(|end| *end -= gap);
        // SAFETY: the lane wrote these codes.
        joined
            .extend_from_slice(unsafe { std::slice::from_raw_parts(work.codes.add(start.out), lane.out - start.out) });
    }
    if bounds.len() < texts.offsets().len() {
        let (mut string, mut previous) = (0, 0);
        let of_all = texts.offsets().iter().map(|&offset| {
            string += usize::from(offset != std::mem::replace(&mut previous, offset));
            ends[string]
        });
        ends = of_all.collect();
    }
    Codes { codes: joined, offsets: ends }
}
