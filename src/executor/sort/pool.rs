//! One order across processes: each sorts its own rows, and one merges the runs of all.

use std::sync::atomic::{AtomicU32, Ordering};

use super::sorter::{MERGE_WIDTH, Sorter};
use crate::executor::exchange::Exchange;
use crate::pg::plan::sorting;
use crate::pg::team::{Block, Team};

pub(super) struct Pool {
    exchange: Exchange,
    /// The process that gets place 0 merges. Each other place has a partition for each of its runs.
    places_taken: Block<AtomicU32>,
    place: Option<usize>,
}

impl Pool {
    /// `None` if the other processes have been through the input.
    pub(super) fn join(team: &Team) -> Option<Self> {
        let others = team.processes() - 1;
        let exchange = Exchange::new(team, "runs", others * MERGE_WIDTH, sorting::work_memory() / 2 * others);
        let mut pool = exchange.begin().then(|| Self { exchange, places_taken: team.state("runs"), place: None })?;
        // The leader is best placed to merge, since its rows pass no queue.
        pool.place = team.is_leader().then(|| pool.take_place());
        Some(pool)
    }

    fn take_place(&self) -> usize {
        self.places_taken[0].fetch_add(1, Ordering::Relaxed) as usize
    }

    /// Follows this process's last row. It leaves the sorter with all rows, or with none.
    pub(super) fn settle(mut self, sorter: &mut Sorter) {
        if let Some(other) = self.place.unwrap_or_else(|| self.take_place()).checked_sub(1) {
            sorter.send(|run, rows| self.exchange.write(other * MERGE_WIDTH + run, rows));
            return self.exchange.finish();
        }
        self.exchange.finish();
        sorter.receive(|| {
            self.exchange.wait();
            let runs = (0..self.exchange.partitions()).map(|run| self.exchange.read(run));
            runs.filter(|run| run.rows() > 0).map(|run| run.oldest_first(true))
        });
    }
}
