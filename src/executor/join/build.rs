//! Drains a join's build side into a table, or into partitions if it does not fit.
//!
//! Each process keeps what it drained until all know the totals. The table is then made once, at its final size, and
//! each process adds its own rows.

use std::ops::Deref;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use ao_vector::join::{Codes, Encoder, Index, IndexLayout, JoinSpec, KeyFilter, KeyRange, KeySet, Slab, Store, Table};
use ao_vector::{Batch, BatchBuffer, wire};

use super::JoinContext;
use super::key_filter::{FewKeys, JoinFilter};
use super::spill::{self, Partitions, Scatter};
use crate::executor::exchange::Exchange;
use crate::pg::team::{Block, Shareable, Stage, Tasks, Team, shareable};

/// Keys after these get no run-time filter.
const FILTERED_KEYS: usize = 4;
/// Rows are numbered, and a process's strings addressed, in 32 bits.
const MAX_TABLE_BYTES: usize = 3 << 30;

shareable! {
    /// An array that the first process to need it allocates for all.
    struct Common {
        allocating: Tasks,
        address: AtomicU64,
    }
}

impl Common {
    fn get<T: Shareable>(&self, team: &Team, len: usize) -> Block<T> {
        self.allocating.run(team, 1, |_| self.address.store(team.allocate::<T>(len).address(), Relaxed));
        team.block(self.address.load(Relaxed))
    }
}

shareable! {
    /// What the processes know together of one key.
    struct KeyState {
        /// Both count from their own end of the integers, so that zero is the empty range.
        below_greatest: AtomicU64,
        above_least: AtomicU64,
        words: Common,
        few: FewKeys,
    }
}

impl KeyState {
    fn include(&self, range: KeyRange) {
        self.below_greatest.fetch_max(i64::MAX.abs_diff(range.min), Relaxed);
        self.above_least.fetch_max(i64::MIN.abs_diff(range.max), Relaxed);
    }

    fn range(&self) -> KeyRange {
        KeyRange {
            min: i64::MAX.wrapping_sub_unsigned(self.below_greatest.load(Relaxed)),
            max: i64::MIN.wrapping_add_unsigned(self.above_least.load(Relaxed)),
        }
    }
}

shareable! {
    struct State {
        draining: Stage,
        publishing: Stage,
        indexing: Stage,
        rows: AtomicU64,
        bytes: AtomicU64,
        widest_row: AtomicU64,
        overflowed: AtomicU32,
        numbered_rows: AtomicU32,
        /// A block with the address of the slab before, the number of the first row, and a written batch.
        last_slab: AtomicU64,
        keys: [KeyState; FILTERED_KEYS],
        narrow: Common,
        wide: Common,
        matches: Common,
    }
}

const SLAB_HEADER: usize = size_of::<[u64; 2]>();

/// The batch in a slab's block.
struct SlabBytes(Block<AtomicU8>);

impl Deref for SlabBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.read(SLAB_HEADER..self.0.len())
    }
}

pub(super) enum Contents {
    Table(Table),
    Partitions(Partitions),
}

pub(super) struct Built {
    pub contents: Contents,
    pub rows: u64,
    pub bytes: u64,
    /// Each with the position of its key. None if the join keeps unmatched probe rows.
    pub filters: Vec<(usize, Rc<JoinFilter>)>,
}

/// The memory that buffered rows take as a table.
pub(super) fn table_bytes(buffered: &BatchBuffer) -> usize {
    buffered.bytes() + buffered.rows() * Index::BYTES_PER_ROW
}

/// The most bytes that one process puts in a table.
pub(super) fn table_limit(context: &JoinContext) -> usize {
    context.memory_limit.min(MAX_TABLE_BYTES)
}

/// Builds with the rest of the team, and returns when all is built. A process that comes late never reads `input`.
pub(super) fn build(team: &Team, context: &mut JoinContext, input: &mut dyn Iterator<Item = Batch>) -> Built {
    let state = team.state::<State>("table");
    let mut builder = Builder::new(team, &state[0], context);
    // The later stages cannot end before the first does, so whoever enters that is in time for them.
    let takes_part = state[0].draining.enter() && state[0].publishing.enter() && state[0].indexing.enter();
    if takes_part {
        builder.drain(input);
        state[0].draining.leave(team);
    }
    state[0].draining.wait(team);
    builder.finish(takes_part)
}

/// A private table of rows that are known to fit.
pub(super) fn build_private(context: &mut JoinContext, buffered: BatchBuffer) -> Table {
    let team = Team::alone();
    let state = team.state::<State>("table");
    let mut builder = Builder::new(&team, &state[0], context);
    buffered.batches().iter().for_each(|batch| builder.note_keys(batch));
    state[0].rows.store(buffered.rows() as u64, Relaxed);
    builder.buffered = buffered;
    state[0].publishing.enter();
    state[0].indexing.enter();
    builder.make_table(true).0
}

struct Builder<'a> {
    team: &'a Team,
    state: &'a State,
    context: &'a mut JoinContext,
    /// The keys whose values are collected in sets.
    set_keys: Vec<(usize, Encoder)>,
    buffered: BatchBuffer,
    scatter: Option<Scatter>,
}

impl<'a> Builder<'a> {
    fn new(team: &'a Team, state: &'a State, context: &'a mut JoinContext) -> Self {
        let JoinSpec { build_keys, kind, .. } = &context.spec;
        let filters = !kind.keeps_unmatched_probe_rows();
        let useful = |&key: &usize| filters || (build_keys.key_count() == 1 && build_keys.is_integer(key));
        let keys = (0..build_keys.key_count().min(FILTERED_KEYS)).filter(useful);
        let set_keys = keys.filter_map(|key| Some((key, build_keys.of_key(key)?)));
        Self { team, state, set_keys: set_keys.collect(), context, buffered: BatchBuffer::default(), scatter: None }
    }

    fn note_keys(&self, batch: &Batch) {
        for (key, encoder) in &self.set_keys {
            let range = || KeyRange::EMPTY.including(&Codes::of(&batch.columns[*key]));
            self.state.keys[*key].include(if encoder.is_integer(0) { range() } else { KeyRange::FULL });
            self.state.keys[*key].few.include(encoder.kind(0), &batch.columns[*key]);
        }
    }

    fn drain(&mut self, input: &mut dyn Iterator<Item = Batch>) {
        let team_limit = self.context.memory_limit.saturating_mul(self.team.processes()) as u64;
        for batch in input {
            self.note_keys(&batch);
            let rows = self.state.rows.fetch_add(batch.len as u64, Relaxed) + batch.len as u64;
            let before = table_bytes(&self.buffered);
            self.buffered.push(batch);
            let added = (table_bytes(&self.buffered) - before) as u64;
            let bytes = self.state.bytes.fetch_add(added, Relaxed) + added;
            if bytes > team_limit || table_bytes(&self.buffered) > MAX_TABLE_BYTES || rows > i32::MAX as u64 {
                self.state.overflowed.store(1, Relaxed);
            }
            if self.has_overflowed() && self.buffered.bytes() >= spill::buffer_bytes(self.context) {
                self.spill_buffered();
            }
        }
    }

    fn has_overflowed(&self) -> bool {
        self.state.overflowed.load(Relaxed) != 0
    }

    fn exchange(&self) -> Exchange {
        Exchange::new(self.team, "build", self.context.partitions, 0)
    }

    fn spill_buffered(&mut self) {
        let mut scatter = self.scatter.take().unwrap_or_else(|| Scatter::new(self.exchange(), 0, self.context));
        for batch in std::mem::take(&mut self.buffered).into_batches() {
            scatter.push(batch, &mut self.context.spec.build_keys);
        }
        scatter.flush(&mut self.context.spec.build_keys);
        self.scatter = Some(scatter);
    }

    fn finish(mut self, takes_part: bool) -> Built {
        let (rows, bytes) = (self.state.rows.load(Relaxed), self.state.bytes.load(Relaxed));
        let (contents, sets) = if self.has_overflowed() {
            let (exchange, sets) = self.make_partitions(takes_part);
            (Contents::Partitions(Partitions { exchange, rows, bytes }), sets)
        } else {
            let (table, sets) = self.make_table(takes_part);
            (Contents::Table(table), sets)
        };
        let keys = self.set_keys.into_iter().zip(sets).filter(|_| !self.context.spec.kind.keeps_unmatched_probe_rows());
        let filter = |((key, encoder), set): ((usize, Encoder), _)| {
            let few = self.state.keys[key].few.sought(encoder.kind(0));
            (key, Rc::new(JoinFilter { keys: KeyFilter::new(set, encoder), few }))
        };
        let filters = keys.map(filter).collect();
        Built { contents, rows, bytes, filters }
    }

    /// Leaves a stage, and waits for the others to.
    fn pass(&self, stage: &Stage, takes_part: bool) {
        if takes_part {
            stage.leave(self.team);
        }
        stage.wait(self.team);
    }

    fn make_partitions(&mut self, takes_part: bool) -> (Exchange, Vec<Rc<KeySet>>) {
        if takes_part {
            self.spill_buffered();
        }
        if let Some(scatter) = self.scatter.take() {
            scatter.finish(&mut self.context.spec.build_keys).publish();
        }
        self.pass(&self.state.publishing, takes_part);

        // Reading the rows once more is cheap beside the probe rows that the filters keep off the disk.
        let exchange = self.exchange();
        let mut sets = self.empty_sets();
        if takes_part && !sets.is_empty() && !self.context.spec.kind.keeps_unmatched_probe_rows() {
            while let Some(partition) = exchange.claim() {
                exchange.read(partition).for_each(|batch| add_keys(&mut sets, &mut self.set_keys, &batch));
            }
            self.share_sets(&mut sets);
        }
        self.pass(&self.state.indexing, takes_part);
        (exchange, self.complete_sets(sets))
    }

    fn make_table(&mut self, takes_part: bool) -> (Table, Vec<Rc<KeySet>>) {
        let (team, state) = (self.team, self.state);
        let rows = state.rows.load(Relaxed) as usize;
        let mut sets = self.empty_sets();
        let mut codes = Vec::new();
        for batch in self.buffered.batches() {
            crate::pg::check_for_interrupts();
            let encoded = self.context.spec.build_keys.encode(batch);
            match &mut sets[..] {
                [only] if self.context.spec.build_keys.key_count() == 1 => only.insert(&encoded),
                sets => add_keys(sets, &mut self.set_keys, batch),
            }
            codes.push(encoded);
        }
        let width = self.context.build_width;
        let own = self.buffered.take(width, |column| self.context.spec.stores(column));
        let first_row = state.numbered_rows.fetch_add(own.len as u32, Relaxed) as usize;
        let is_sole_writer = own.len == rows;
        if team.is_shared() && own.len > 0 {
            self.share_sets(&mut sets);
            state.widest_row.fetch_max(own.widest_row() as u64, Relaxed);
            self.publish(&own, first_row);
        }
        let private = is_sole_writer.then_some(own);
        self.pass(&state.publishing, takes_part);

        let sets = self.complete_sets(sets);
        let layout = IndexLayout::new(rows, sets.first().filter(|_| self.context.spec.build_keys.key_count() == 1));
        let (narrow, wide) = layout.lengths();
        let index = Index::new(layout, Box::new(state.narrow.get(team, narrow)), Box::new(state.wide.get(team, wide)));
        codes.into_iter().fold(first_row, |first_row, codes| {
            crate::pg::check_for_interrupts();
            index.insert(&codes, first_row, is_sole_writer);
            first_row + codes.values.len()
        });
        let store = private.map_or_else(|| Store::shared(self.slabs(), rows, width), Store::private);
        let matches =
            Box::new(state.matches.get(team, if self.context.spec.kind.tracks_build_matches() { rows } else { 0 }));
        self.pass(&state.indexing, takes_part);
        (Table { rows, index, store, widest_row: state.widest_row.load(Relaxed) as usize, matches }, sets)
    }

    fn publish(&self, rows: &Batch, first_row: usize) {
        let mut bytes = Vec::new();
        wire::write(rows, &mut bytes);
        let block = self.team.allocate::<AtomicU8>(SLAB_HEADER + bytes.len());
        let previous = self.state.last_slab.swap(block.address(), Relaxed);
        block.write(0, bytemuck::bytes_of(&[previous, first_row as u64]));
        block.write(SLAB_HEADER, &bytes);
    }

    fn slabs(&self) -> Vec<Slab> {
        let mut slabs = Vec::new();
        let mut address = self.state.last_slab.load(Relaxed);
        while address != 0 {
            let block = self.team.block::<AtomicU8>(address);
            let [previous, first_row]: [u64; 2] = bytemuck::pod_read_unaligned(block.read(0..SLAB_HEADER));
            slabs.push(Slab::new(first_row as u32, Box::new(SlabBytes(block))));
            address = previous;
        }
        slabs
    }

    fn empty_sets(&self) -> Vec<KeySet> {
        let max_bytes = self.context.memory_limit / 4 / self.set_keys.len().max(1);
        let set = |&(key, _): &(usize, _)| {
            KeySet::new(self.state.keys[key].range(), self.state.rows.load(Relaxed), max_bytes)
        };
        self.set_keys.iter().map(set).collect()
    }

    /// Calls `each` with every word of this process's sets and the same word of the team's.
    fn zip_words(&self, sets: &mut [KeySet], each: impl Fn(&mut u64, &AtomicU64)) {
        for (set, &(key, _)) in sets.iter_mut().zip(&self.set_keys).filter(|_| self.team.is_shared()) {
            let shared = self.state.keys[key].words.get::<AtomicU64>(self.team, set.words_mut().len());
            set.words_mut().iter_mut().zip(shared.iter()).for_each(|(own, shared)| each(own, shared));
        }
    }

    fn share_sets(&self, sets: &mut [KeySet]) {
        self.zip_words(sets, |own, shared| {
            if *own != 0 {
                shared.fetch_or(*own, Relaxed);
            }
        });
    }

    fn complete_sets(&self, mut sets: Vec<KeySet>) -> Vec<Rc<KeySet>> {
        self.zip_words(&mut sets, |own, shared| *own = shared.load(Relaxed));
        sets.into_iter().map(Rc::new).collect()
    }
}

fn add_keys(sets: &mut [KeySet], keys: &mut [(usize, Encoder)], batch: &Batch) {
    sets.iter_mut().zip(keys).for_each(|(set, (key, encoder))| set.insert(&encoder.encode_key(&batch.columns[*key])));
}
