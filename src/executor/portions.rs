//! Keeps every batch that passes between nodes within [`BATCH_BYTES`].
//!
//! A join can repeat a wide value for all rows of a batch, and an expression can make values of any size. So results are
//! computed for as many rows at a time as fit.

use ao_vector::{BATCH_BYTES, Batch, size};

pub struct Portions {
    rows: Batch,
    done: usize,
    /// How many rows are tried at once.
    most: usize,
}

impl Default for Portions {
    fn default() -> Self {
        Self { rows: Batch::default(), done: 0, most: usize::MAX }
    }
}

impl Portions {
    pub fn is_empty(&self) -> bool {
        self.done == self.rows.len
    }

    pub fn start(&mut self, rows: Batch) {
        (self.rows, self.done) = (rows, 0);
    }

    /// The results for the next rows. `evaluate` may decline several rows whose results are too large, but not one.
    pub fn next(&mut self, mut evaluate: impl FnMut(&mut Batch) -> Option<Batch>) -> Option<Batch> {
        while !self.is_empty() {
            let count = self.most.min(self.rows.len - self.done);
            let results = if count == self.rows.len {
                evaluate(&mut self.rows)
            } else {
                evaluate(&mut self.rows.slice(self.done..self.done + count))
            };
            let Some(results) = results.filter(|results| size::fit(&results.columns, BATCH_BYTES)) else {
                assert!(count > 1, "PostgreSQL evaluates what kernels decline");
                self.most = count.div_ceil(4);
                continue;
            };
            if count == self.most && results.widest_row() * count <= BATCH_BYTES / 2 {
                self.most *= 2;
            }
            self.done += count;
            if self.is_empty() {
                self.start(Batch::default());
            }
            return Some(results);
        }
        None
    }
}
