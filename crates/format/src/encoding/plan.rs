//! Chooses the encoding of an array of integers.
//!
//! Bit-packing decodes fastest, so another encoding must be smaller by a margin: its cost is its size in bits, plus a
//! surcharge for the time that it takes.

use std::borrow::Cow;

use super::bitmap::Bitmap;
use super::delta::DeltaPlan;
use super::ints::tag;
use super::layout::Output;
use super::packed::Frame;
use crate::wire::Put;

/// About what the parameters of one more encoding take in the header and the footer.
const PARAMETER_BITS: usize = 96;

fn surcharged(bits: usize) -> usize {
    bits + bits / 4 + PARAMETER_BITS
}

enum PlannedDensity {
    Dense,
    Runs { ends: Bitmap },
    Sparse { usual: i64, exceptions: Bitmap },
}

enum Stored<'a> {
    Packed(Frame, Cow<'a, [i64]>),
    Delta(DeltaPlan),
}

pub struct IntsPlan<'a> {
    density: PlannedDensity,
    stored: Stored<'a>,
    pub cost: usize,
}

impl<'a> IntsPlan<'a> {
    /// There is at least one value.
    pub fn new(values: &'a [i64]) -> Self {
        let mut best = Self::dense(Cow::Borrowed(values));
        if best.cost <= PARAMETER_BITS {
            return best;
        }
        let ends = Bitmap::of_differences(values.len(), values, &values[1..]);
        if ends.count() * 4 < values.len() * 3 {
            let mut run_values = ends.gather(values);
            run_values.extend(values.last());
            best.consider(run_values, ends, |ends| PlannedDensity::Runs { ends });
        }
        if let Some(usual) = commonest(values) {
            let exceptions = Bitmap::of_differences(values.len(), values, &vec![usual; values.len()]);
            best.consider(exceptions.gather(values), exceptions, |exceptions| PlannedDensity::Sparse {
                usual,
                exceptions,
            });
        }
        best
    }

    fn dense(values: Cow<'a, [i64]>) -> Self {
        let frame = Frame::fit(&values);
        let cost = frame.bits(values.len());
        if cost > PARAMETER_BITS {
            let delta = DeltaPlan::new(&values);
            let delta_cost = surcharged(delta.bits() + delta.bits().min(values.len()));
            if delta_cost < cost {
                return Self { density: PlannedDensity::Dense, stored: Stored::Delta(delta), cost: delta_cost };
            }
        }
        Self { density: PlannedDensity::Dense, stored: Stored::Packed(frame, values), cost }
    }

    fn consider(&mut self, stored: Vec<i64>, flags: Bitmap, density: impl FnOnce(Bitmap) -> PlannedDensity) {
        let plan = Self::dense(Cow::Owned(stored));
        let cost = surcharged(plan.cost + 2 * flags.stored_bits());
        if cost < self.cost {
            *self = Self { density: density(flags), stored: plan.stored, cost };
        }
    }

    pub fn write(&self, out: &mut Output) {
        let delta = if matches!(self.stored, Stored::Delta(_)) { tag::DELTA } else { 0 };
        match &self.density {
            PlannedDensity::Dense => out.header.push(delta),
            PlannedDensity::Runs { ends } => {
                out.header.push(tag::RUNS | delta);
                ends.write(out);
            }
            PlannedDensity::Sparse { usual, exceptions } => {
                out.header.push(tag::SPARSE | delta);
                out.header.put_signed(*usual);
                exceptions.write(out);
            }
        }
        match &self.stored {
            Stored::Packed(frame, values) => frame.write(values, out),
            Stored::Delta(delta) => delta.write(out),
        }
    }
}

/// About `count` values from all over the array, at uneven steps so as not to fall in with a period.
pub fn sample<T: Copy>(values: &[T], count: usize) -> Vec<T> {
    let strata = values.chunks(values.len().div_ceil(count).max(1)).enumerate();
    strata.map(|(index, stratum)| stratum[((index * index * 2_654_435_761) >> 8) % stratum.len()]).collect()
}

/// A value that seems to fill a third of the rows or more.
fn commonest(values: &[i64]) -> Option<i64> {
    let mut sample = sample(values, 48);
    sample.sort_unstable();
    let longest = sample.chunk_by(i64::eq).max_by_key(|run| run.len())?;
    (longest.len() * 3 >= sample.len()).then(|| longest[0])
}

/// Gives NULL rows the values that cost least to store. `nulls` is ascending, and leaves out at least one row.
pub fn fill_nulls(values: &mut [i64], nulls: &[u32]) {
    let first = values[nulls.iter().enumerate().take_while(|(index, row)| *index == **row as usize).count()];
    // Many NULLs share one value, which makes the others exceptions. A few repeat their neighbour, which keeps runs.
    let share = nulls.len() * 3 >= values.len();
    for &row in nulls {
        values[row as usize] = if share || row == 0 { first } else { values[row as usize - 1] };
    }
}
