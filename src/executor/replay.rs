//! Keeps what a node has returned, for rescans that change nothing. PostgreSQL's Sort and hash aggregate do so too, and
//! a nested loop that was planned for one outer row counts on it.

use ao_vector::{Batch, BatchBuffer};

use crate::pg::plan::sorting::work_memory;

pub enum Replay {
    /// Most nodes run once, so nothing is kept before the first such rescan.
    Off,
    On {
        /// The node goes on from the end of these, unless it has finished.
        kept: BatchBuffer,
        returned: usize,
        has_finished: bool,
    },
}

impl Replay {
    /// For a rescan. Returns whether the node is to stay where it is, and not start again.
    pub fn rewind(&mut self, is_unchanged: bool) -> bool {
        match self {
            Self::On { returned, .. } if is_unchanged => *returned = 0,
            _ if is_unchanged => *self = Self::On { kept: BatchBuffer::default(), returned: 0, has_finished: false },
            _ => *self = Self::Off,
        }
        self.has_started()
    }

    pub fn has_started(&self) -> bool {
        matches!(self, Self::On { kept, has_finished, .. } if kept.rows() > 0 || *has_finished)
    }

    /// `produce` runs the node.
    pub fn next(&mut self, produce: impl FnOnce() -> Option<Batch>) -> Option<Batch> {
        let Self::On { kept, returned, has_finished } = self else { return produce() };
        if let Some(batch) = kept.batches().get(*returned) {
            *returned += 1;
            return Some(batch.clone());
        }
        let batch = if *has_finished { None } else { produce() };
        *has_finished = batch.is_none();
        batch.iter().filter(|batch| batch.len > 0).for_each(|batch| kept.push(batch.clone()));
        *returned = kept.batches().len();
        if kept.bytes() > work_memory() {
            *self = Self::Off;
        }
        batch
    }
}
