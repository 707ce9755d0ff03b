//! Joins what does not fit in memory: both sides go to partitions, which are joined one by one.
//!
//! A partition that is still too large is partitioned again. Where that does not help, because a few keys have most
//! of the rows, its build rows are loaded a part at a time and its probe rows are read once for each part.

use std::iter::Peekable;

use ao_vector::join::{Condition, Encoder, Table};
use ao_vector::{BATCH_ROWS, Batch, BatchBuffer};

use super::build::{build_private, table_bytes, table_limit};
use super::matching::{Matching, Passes};
use super::{EXTRA_PASSES, JoinContext, PARTITIONS};
use crate::executor::counters::NodeCounters;
use crate::executor::exchange::{Exchange, Partition};
use crate::pg::team::Team;

/// Smaller writes cost more in calls than in bytes.
const MIN_CHUNK_BYTES: usize = 8 << 10;
const MAX_BUFFER_BYTES: usize = 8 << 20;
const MIN_PARTITIONS: usize = 8;
const MAX_PARTITIONS: usize = 512;

/// How much a process collects before it writes to the partitions.
pub(super) fn buffer_bytes(context: &JoinContext) -> usize {
    (context.memory_limit / 4).min(MAX_BUFFER_BYTES)
}

/// How many partitions to make of a table of `bytes`, with room for uneven ones.
pub(super) fn partition_count(bytes: f64, memory_limit: usize) -> usize {
    let affordable = (memory_limit / 4 / MIN_CHUNK_BYTES).clamp(MIN_PARTITIONS, MAX_PARTITIONS);
    ((2.0 * bytes / memory_limit as f64) as usize).clamp(MIN_PARTITIONS, affordable)
}

/// Writes one side's batches to the partitions of their keys.
pub(super) struct Scatter {
    exchange: Exchange,
    level: u32,
    buffer_bytes: usize,
    buffered: BatchBuffer,
}

impl Scatter {
    pub(super) fn new(exchange: Exchange, level: u32, context: &JoinContext) -> Self {
        Self { exchange, level, buffer_bytes: buffer_bytes(context), buffered: BatchBuffer::default() }
    }

    pub(super) fn push(&mut self, batch: Batch, keys: &mut Encoder) {
        self.buffered.push(batch);
        if self.buffered.bytes() >= self.buffer_bytes {
            self.flush(keys);
        }
    }

    pub(super) fn flush(&mut self, keys: &mut Encoder) {
        let Some(width) = self.buffered.batches().first().map(|batch| batch.columns.len()) else { return };
        let batch = self.buffered.take(width, |_| true);
        for (partition, rows) in
            keys.encode(&batch).partition(self.exchange.partitions(), self.level).iter().enumerate()
        {
            rows.chunks(BATCH_ROWS).for_each(|rows| self.exchange.write(partition, &batch.take(rows)));
        }
    }

    pub(super) fn finish(mut self, keys: &mut Encoder) -> Exchange {
        self.flush(keys);
        self.exchange
    }

    /// Writes all of `input`, unless the rest of the team has done so, and waits for them.
    fn drain(mut self, input: &mut dyn Iterator<Item = Batch>, keys: &mut Encoder) -> Exchange {
        if self.exchange.begin() {
            input.for_each(|batch| self.push(batch, keys));
            self.flush(keys);
            self.exchange.finish();
        }
        self.exchange.wait();
        self.exchange
    }
}

/// The build side in partitions, and the size that it would have as one table.
pub(super) struct Partitions {
    pub exchange: Exchange,
    pub rows: u64,
    pub bytes: u64,
}

/// Both sides, partitioned alike.
struct Level {
    team: Team,
    build: Exchange,
    probe: Exchange,
    build_rows: u64,
}

/// The partition being joined.
struct Current {
    partition: usize,
    /// The build rows that are not yet in a table.
    build: Peekable<Partition>,
    pass: Option<(Table, Partition, Matching)>,
    passes: Passes,
}

pub(super) struct Partitioned {
    /// The team's partitions, then those that this process has made of one of them, and so on.
    levels: Vec<Level>,
    bytes_per_row: u64,
    current: Option<Current>,
}

impl Partitioned {
    /// Partitions the probe side, together with the rest of the team.
    pub(super) fn new(
        team: &Team,
        context: &mut JoinContext,
        build: Partitions,
        probe: &mut dyn Iterator<Item = Batch>,
    ) -> Self {
        let Partitions { exchange: build, rows: build_rows, bytes } = build;
        let bytes_per_row = bytes / build_rows.max(1);
        let scatter = Scatter::new(Exchange::new(team, "probe", build.partitions(), 0), 0, context);
        let probe = scatter.drain(probe, &mut context.spec.probe_keys);
        Self { levels: vec![Level { team: team.clone(), build, probe, build_rows }], bytes_per_row, current: None }
    }

    /// Does a bounded amount of joining and returns its rows, which may be none. `None` at the end.
    pub(super) fn step(
        &mut self,
        context: &mut JoinContext,
        condition: Condition<'_>,
        counters: &NodeCounters,
    ) -> Option<Batch> {
        let Some(current) = &mut self.current else {
            return self.open_partition(context, counters).then(Batch::default);
        };
        let Some((table, probe, matching)) = &mut current.pass else {
            let mut buffered = BatchBuffer::default();
            while let Some(batch) = current.build.next_if(|_| table_bytes(&buffered) < table_limit(context)) {
                buffered.push(batch);
            }
            current.passes.start(current.build.peek().is_none());
            let probe = self.levels.last()?.probe.read(current.partition);
            current.pass = Some((build_private(context, buffered), probe, Matching::new(None)));
            return Some(Batch::default());
        };
        let rows = matching.step(&mut context.spec, table, probe, condition, Some(&mut current.passes));
        if rows.is_none() {
            current.pass = None;
            if current.build.peek().is_none() {
                self.current = None;
            } else {
                counters.add(&EXTRA_PASSES, 1);
            }
        }
        Some(rows.unwrap_or_default())
    }

    /// Takes up the next partition, or divides it. False if none is left.
    fn open_partition(&mut self, context: &mut JoinContext, counters: &NodeCounters) -> bool {
        let depth = self.levels.len();
        let level = &self.levels[depth - 1];
        let Some(partition) = level.probe.claim() else {
            self.close_level();
            return depth > 1;
        };
        counters.add(&PARTITIONS, 1);
        let (mut build, mut probe) = (level.build.read(partition), level.probe.read(partition));
        let kind = context.spec.kind;
        if (build.rows() == 0 && !kind.keeps_unmatched_probe_rows())
            || (probe.rows() == 0 && !kind.keeps_unmatched_build_rows())
        {
            return true;
        }
        let (build_rows, bytes) = (build.rows(), build.rows() * self.bytes_per_row);
        // Dividing costs as much as two more passes, and is of no use if it did little the last time.
        if bytes <= 3 * table_limit(context) as u64 || build_rows > level.build_rows / 4 * 3 {
            self.current = Some(Current { partition, build: build.peekable(), pass: None, passes: Passes::default() });
            return true;
        }
        let (team, count) = (Team::alone(), partition_count(bytes as f64, table_limit(context)));
        let scatter =
            |name, context: &JoinContext| Scatter::new(Exchange::new(&team, name, count, 0), depth as u32, context);
        let build = scatter("build", context).drain(&mut build, &mut context.spec.build_keys);
        let probe = scatter("probe", context).drain(&mut probe, &mut context.spec.probe_keys);
        self.levels[0].team.count_spill(team.spilled_bytes());
        self.levels.push(Level { team, build, probe, build_rows });
        true
    }

    /// Removes the file of the last level, unless that is the team's.
    fn close_level(&mut self) {
        if self.levels.len() > 1
            && let Some(mut level) = self.levels.pop()
        {
            level.team.restart();
        }
    }

    /// Removes this process's own files.
    pub(super) fn close(mut self) {
        (1..self.levels.len()).for_each(|_| self.close_level());
    }
}
