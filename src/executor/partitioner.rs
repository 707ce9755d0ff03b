//! Where rows or groups go, split by hash, until they are finished a partition at a time.
//!
//! Shared memory costs several times what private memory does, page for page. So each process that takes part has
//! partitions of its own, and shares only what belongs to the others. Those of a process that never came go to whoever
//! is free.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use ao_vector::grouping::Partitions;
use ao_vector::{BATCH_ROWS, Batch};

use crate::executor::exchange::{Exchange, Partition};
use crate::pg;
use crate::pg::team::{Block, Team};

/// How many bits of the hash choose a partition, at first and when one is split again.
const FIRST_BITS: u32 = 7;
const LATER_BITS: u32 = 4;

/// It has one lane of partitions for each of `members`.
pub(super) struct HashPartitioner {
    /// The node's team, which counts what is spilled.
    team: Team,
    members: Range<usize>,
    /// Which bits of the hash choose the partition.
    shift: u32,
    bits: u32,
    own: Own,
    shared: Option<Shared>,
}

/// The partitions of this process.
struct Own {
    team: Team,
    budget: usize,
    /// Opened by the first write.
    exchange: Option<Exchange>,
    /// Its partitions are those that leave this remainder when divided by `processes`. `None` if it came too late.
    place: Option<usize>,
    processes: usize,
    claimed: usize,
}

struct Shared {
    exchange: Exchange,
    places_taken: Block<AtomicU32>,
}

impl Own {
    fn new(budget: usize) -> Self {
        Self { team: Team::alone(), budget, exchange: None, place: Some(0), processes: 1, claimed: 0 }
    }
}

impl HashPartitioner {
    /// `name` tells it from the node's other partitioners. It uses `budget` bytes for each process.
    pub(super) fn new(team: &Team, name: &str, members: usize, budget: usize) -> Self {
        let mut own = Own::new(budget / team.processes());
        let shared = (team.is_shared() && members > 0).then(|| {
            let shared_budget = budget.saturating_mul(team.processes() - 1);
            let exchange = Exchange::new(team, name, members << FIRST_BITS, shared_budget);
            let places_taken = team.state::<AtomicU32>(name);
            own.processes = team.processes();
            own.place = exchange.begin().then(|| places_taken[0].fetch_add(1, Ordering::Relaxed) as usize);
            Shared { exchange, places_taken }
        });
        Self { team: team.clone(), members: 0..members, shift: 0, bits: FIRST_BITS, own, shared }
    }

    /// Files of this process alone, for splitting one partition of `member` again.
    pub(super) fn nested(&self, member: usize) -> Self {
        let (members, shift) = (member..member + 1, self.shift + self.bits);
        Self { team: self.team.clone(), members, shift, bits: LATER_BITS, own: Own::new(0), shared: None }
    }

    pub(super) fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    /// False if the other processes had finished writing before this one came.
    pub(super) fn takes_input(&self) -> bool {
        self.own.place.is_some()
    }

    pub(super) fn has_bits_left(&self) -> bool {
        self.shift + self.bits <= u32::BITS
    }

    fn partitions(&self) -> usize {
        self.members.len() << self.bits
    }

    /// Writes what `batch_of` makes of the positions in each list.
    pub(super) fn write(&mut self, member: usize, lists: &Partitions, mut batch_of: impl FnMut(&[u32]) -> Batch) {
        let (partitions, own) = (self.partitions(), &mut self.own);
        for (partition, list) in ((member - self.members.start) << self.bits..).zip(lists.iter()) {
            pg::check_for_interrupts();
            for chunk in list.chunks(BATCH_ROWS) {
                let exchange = match &mut self.shared {
                    Some(shared) if own.place != Some(partition % own.processes) => &mut shared.exchange,
                    _ => own.exchange.get_or_insert_with(|| {
                        let exchange = Exchange::new(&own.team, "own", partitions, own.budget);
                        exchange.begin();
                        exchange
                    }),
                };
                exchange.write(partition, &batch_of(chunk));
            }
        }
    }

    /// Positions that count from `first` and have these hashes, by partition.
    pub(super) fn split(&self, hashes: &[u32], first: usize) -> Partitions {
        Partitions::new(hashes, first as u32, self.shift, self.bits)
    }

    /// Follows this process's last write.
    pub(super) fn finish(&mut self) {
        self.team.count_spill(self.own.team.spilled_bytes());
        self.own.exchange.iter_mut().for_each(Exchange::finish);
        self.shared.iter_mut().for_each(|shared| shared.exchange.finish());
    }

    /// A member, and the batches of one of its partitions that no other process gets. It first waits for the others to
    /// `finish`.
    pub(super) fn claim(&mut self) -> Option<(usize, Vec<Partition>)> {
        let exchanges = self.own.exchange.iter().chain(self.shared.as_ref().map(|shared| &shared.exchange));
        exchanges.clone().next()?;
        exchanges.clone().for_each(Exchange::wait);
        let own = self.own.place.map(|place| place + self.own.claimed * self.own.processes);
        self.own.claimed += 1;
        let partition = own.filter(|&own| own < self.partitions()).or_else(|| {
            let shared = self.shared.as_ref()?;
            let taken = shared.places_taken[0].load(Ordering::Relaxed) as usize;
            std::iter::from_fn(|| shared.exchange.claim()).find(|partition| partition % self.own.processes >= taken)
        })?;
        Some((
            self.members.start + (partition >> self.bits),
            exchanges.map(|exchange| exchange.read(partition)).collect(),
        ))
    }

    /// Removes this process's own files.
    pub(super) fn close(mut self) {
        self.own.team.restart();
    }
}
