//! Returns the rows of batches as tuples.
//!
//! A parent of PostgreSQL's may stop after any row, and heap would then not have evaluated the rest. So a batch is
//! worked on only as far as no error is raised, and PostgreSQL does the remainder as each row is asked for.

use ao_vector::{Batch, Scalar, Vector};
use pgrx::pg_sys;

use super::expression::{Filter, Projection};
use crate::pg::check_for_interrupts;
use crate::pg::plan::Node;
use crate::pg::plan::tuple_writer::TupleWriter;
use crate::pg::plan::tuples::{self, Slot};

/// How far a batch has got.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    Unfiltered,
    Filtered,
    Projected,
}

pub struct TupleOutput {
    plan: Node<pg_sys::CustomScan>,
    state: Node<pg_sys::CustomScanState>,
    batch: Batch,
    /// For a cursor's scan, the `ctid` of each row.
    row_ids: Option<Vector>,
    next_row: usize,
    progress: Progress,
    results: Option<TupleWriter>,
    /// For the columns that the filter reads, and for those that only the target list does.
    columns: Option<[TupleWriter; 2]>,
}

impl TupleOutput {
    pub fn new(plan: Node<pg_sys::CustomScan>, state: Node<pg_sys::CustomScanState>) -> Self {
        Self {
            plan,
            state,
            batch: Batch::default(),
            row_ids: None,
            next_row: 0,
            progress: Progress::Projected,
            results: None,
            columns: None,
        }
    }

    pub fn clear(&mut self) {
        self.batch = Batch::default();
        if self.row_ids.take().is_some() {
            self.state.set_current_row(None);
        }
    }

    pub fn identify_by(&mut self, row_ids: Option<Vector>) {
        self.row_ids = row_ids;
    }

    pub fn start(&mut self, batch: Batch, progress: Progress, filter: &Filter, projection: &Projection) {
        (self.batch, self.next_row, self.progress) = (batch, 0, progress);
        if progress == Progress::Projected {
            return self.results.get_or_insert_with(|| TupleWriter::of_results(self.state)).start_batch();
        }
        let writers = self.columns.get_or_insert_with(|| {
            let is_tested = |column| filter.columns().any(|tested| tested == column);
            let is_only_projected = |column| projection.columns().contains(&column) && !is_tested(column);
            [
                TupleWriter::of_columns(self.state, self.plan, is_tested),
                TupleWriter::of_columns(self.state, self.plan, is_only_projected),
            ]
        });
        writers.iter_mut().for_each(TupleWriter::start_batch);
    }

    /// `None` at the end of the batch.
    #[inline]
    pub fn next_tuple(&mut self) -> Option<Slot> {
        while self.next_row < self.batch.len {
            let (row, node) = (self.next_row, self.state.base());
            self.next_row += 1;
            if let Some(Scalar::Bytes(row_id)) = self.row_ids.as_ref().map(|row_ids| row_ids.get(row)) {
                self.state.set_current_row(Some(row_id));
            }
            if self.progress == Progress::Projected {
                return Some(self.results.as_mut()?.write(&self.batch.columns, row));
            }
            let [tested, others] = self.columns.as_mut()?;
            tuples::start_row(node, tested.write(&self.batch.columns, row));
            if self.progress == Progress::Filtered || tuples::passes_filter(node) {
                return Some(tuples::project(node, others.write(&self.batch.columns, row)));
            }
            check_for_interrupts();
        }
        None
    }
}
