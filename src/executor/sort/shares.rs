//! Sorts rows as a whole, or spreads them by a hash of some keys and sorts one share after another.

use std::rc::Rc;

use ao_vector::key::KeyHasher;
use ao_vector::{Batch, BatchBuffer};

use super::order::{RowOrder, SortKey};
use super::pool::Pool;
use super::sorter::Sorter;
use crate::executor::partitioner::HashPartitioner;
use crate::pg::plan::{Expr, sorting};
use crate::pg::team::Team;

/// Rows wait until each share gets a good number, but not until they have left the CPU's cache.
const MOST_WAITING_BYTES: usize = 4 << 20;

/// Its calls go: `begin`; if that is true, `load`; then `next`. Without an error, call `clear` before it goes.
pub struct SortedShares {
    /// The columns that rows are spread by, if any.
    spread: Vec<(usize, KeyHasher)>,
    sorter: Sorter,
    partitioner: Option<HashPartitioner>,
    pool: Option<Pool>,
}

impl SortedShares {
    /// Rows are spread by the keys that have an equality. It lasts as long as the current memory context.
    pub fn new(keys: &[SortKey], columns: &[Expr]) -> Self {
        let hashed = |key: &SortKey| Some((key.column, KeyHasher::new(key.kind(columns[key.column])?)));
        Self {
            spread: keys.iter().filter_map(hashed).collect(),
            sorter: Sorter::new(Rc::new(RowOrder::new(keys, columns)), sorting::work_memory()),
            partitioner: None,
            pool: None,
        }
    }

    /// False if the other processes have been through the input.
    pub fn begin(&mut self, team: &Team) -> bool {
        if self.spread.is_empty() {
            self.pool = team.is_shared().then(|| Pool::join(team)).flatten();
            return self.pool.is_some() || !team.is_shared();
        }
        // With the sorter's, this stays within what a node that hashes may use by default.
        self.partitioner.insert(HashPartitioner::new(team, "shares", 1, sorting::work_memory())).takes_input()
    }

    pub fn load(&mut self, input: impl Iterator<Item = Batch>) {
        let Some(partitioner) = &mut self.partitioner else {
            input.for_each(|batch| self.sorter.push(batch));
            return self.pool.take().into_iter().for_each(|pool| pool.settle(&mut self.sorter));
        };
        let mut send = |rows: Batch| {
            let mut hashes = vec![0; rows.len];
            for (column, key) in self.spread.iter_mut().filter(|_| rows.len > 0) {
                let normalized = key.normalize(&rows.columns[*column]);
                key.hash(&normalized, &mut hashes);
            }
            let hashes: Vec<_> = hashes.into_iter().map(|hash| (hash >> 32) as u32).collect();
            partitioner.write(0, &partitioner.split(&hashes, 0), |positions| rows.take(positions));
        };
        let mut waiting = BatchBuffer::default();
        for batch in input {
            waiting.push(batch);
            if waiting.bytes() > MOST_WAITING_BYTES.min(sorting::work_memory() / 2) {
                send(waiting.take_all());
            }
        }
        send(waiting.take_all());
        partitioner.finish();
    }

    /// It may be asked again after its end.
    pub fn next(&mut self, team: &Team) -> Option<Batch> {
        loop {
            if let Some(batch) = self.sorter.next() {
                return Some(batch);
            }
            team.count_spill(self.sorter.clear());
            let Some((_, sources)) = self.partitioner.as_mut()?.claim() else {
                self.clear();
                return None;
            };
            sources.into_iter().flat_map(|source| source.oldest_first(true)).for_each(|batch| self.sorter.push(batch));
        }
    }

    pub fn clear(&mut self) {
        self.sorter.clear();
        self.pool = None;
        self.partitioner.take().into_iter().for_each(HashPartitioner::close);
    }
}
