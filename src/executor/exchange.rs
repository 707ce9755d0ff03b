//! Partitions of batches that every process of a node writes, and that are then claimed one by one.
//!
//! Batches stay in the team's memory while they fit a budget, and go to temporary files beyond it. Each partition
//! is a linked list of chunks, so that nothing in memory grows with what is on disk.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use ao_vector::{Batch, wire};
use bytemuck::{Pod, Zeroable};

use crate::pg::team::{Block, FilePlace, Stage, Tasks, Team, shareable};

const MIN_BLOCK_BYTES: usize = 16 << 10;
/// Shared memory is paid for when it is allocated, private memory when it is used, and least in huge pages.
const MAX_SHARED_BLOCK_BYTES: usize = 4 << 20;
const MAX_PRIVATE_BLOCK_BYTES: usize = 32 << 20;

shareable! {
    struct State {
        writing: Stage,
        claims: Tasks,
        memory: AtomicU64,
        /// A block with the address of the writer before, then this writer's lists.
        last_writer: AtomicU64,
    }
}

/// Where a chunk is: the link to the next chunk, then a batch. All zeros ends a list.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Link {
    /// The block's address, or zero for a file.
    block: u64,
    file: u64,
    offset: u64,
    len: u64,
}

/// What one process wrote to one partition.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct List {
    first: Link,
    rows: u64,
}

/// One process's handle. Its calls go: `begin`; if that is true, `write` and `finish`; `wait`; then the rest.
pub struct Exchange {
    team: Team,
    state: Block<State>,
    budget: usize,
    lists: Vec<List>,
    /// The block being filled, and how much of it is used.
    block: Option<(Block<AtomicU8>, usize)>,
    scratch: Vec<u8>,
}

impl Exchange {
    /// Members give the same arguments. `name` is for [`Team::state`]; `budget` is the memory of all together.
    pub fn new(team: &Team, name: &str, partitions: usize, budget: usize) -> Self {
        let lists = vec![List::zeroed(); partitions];
        Self { team: team.clone(), state: team.state(name), budget, lists, block: None, scratch: Vec::new() }
    }

    pub fn partitions(&self) -> usize {
        self.lists.len()
    }

    /// False if the others have finished writing: the input is used up, and this process must not run it.
    pub fn begin(&self) -> bool {
        self.state[0].writing.enter()
    }

    pub fn write(&mut self, partition: usize, batch: &Batch) {
        self.scratch.clear();
        self.scratch.extend_from_slice(bytemuck::bytes_of(&self.lists[partition].first));
        wire::write(batch, &mut self.scratch);
        let first = self.keep_in_memory().unwrap_or_else(|| {
            let FilePlace { file, offset } = self.team.append(&self.scratch);
            Link { block: 0, file: file.into(), offset, len: self.scratch.len() as u64 }
        });
        self.lists[partition] = List { first, rows: self.lists[partition].rows + batch.len as u64 };
    }

    fn keep_in_memory(&mut self) -> Option<Link> {
        let len = self.scratch.len();
        if self.block.as_ref().is_none_or(|(block, used)| block.len() - used < len) {
            let last = self.block.as_ref().map_or(0, |(block, _)| block.len());
            let most = if self.team.is_shared() { MAX_SHARED_BLOCK_BYTES } else { MAX_PRIVATE_BLOCK_BYTES };
            let size = (last * 2).clamp(MIN_BLOCK_BYTES, most).min(self.budget / 8).max(len) as u64;
            let reserve = |used| (used + size <= self.budget as u64).then_some(used + size);
            self.state[0].memory.fetch_update(Ordering::Relaxed, Ordering::Relaxed, reserve).ok()?;
            self.block = Some((self.team.allocate(size as usize), 0));
        }
        let (block, used) = self.block.as_mut()?;
        block.write(*used, &self.scratch);
        *used += len;
        Some(Link { block: block.address(), file: 0, offset: (*used - len) as u64, len: len as u64 })
    }

    /// Hands what this process wrote to the team.
    pub fn finish(&mut self) {
        self.publish();
        self.state[0].writing.leave(&self.team);
    }

    /// Like [`Exchange::finish`], for a node that waits for the writers by its own means and never calls `begin`.
    pub fn publish(&mut self) {
        let lists: &[u8] = bytemuck::cast_slice(&self.lists);
        let block = self.team.allocate::<AtomicU8>(size_of::<u64>() + lists.len());
        let previous = self.state[0].last_writer.swap(block.address(), Ordering::AcqRel);
        block.write(0, &previous.to_ne_bytes());
        block.write(size_of::<u64>(), lists);
        self.scratch = Vec::new();
    }

    /// Waits until all who began have finished. They must not return a row to their parent in between.
    pub fn wait(&self) {
        self.state[0].writing.wait(&self.team);
    }

    /// A partition that no other process gets.
    pub fn claim(&self) -> Option<usize> {
        self.state[0].claims.claim(self.lists.len())
    }

    /// The batches of a partition, in no particular order. It can be read again, and by any process.
    pub fn read(&self, partition: usize) -> Partition {
        let mut reader = Partition {
            team: self.team.clone(),
            rows: 0,
            pending: Vec::new(),
            has_all_links: false,
            scratch: Vec::new(),
        };
        let mut address = self.state[0].last_writer.load(Ordering::Acquire);
        while address != 0 {
            let block = self.team.block::<AtomicU8>(address);
            let (previous, lists) = block.read(0..block.len()).split_at(size_of::<u64>());
            let list = bytemuck::cast_slice::<u8, List>(lists)[partition];
            reader.rows += list.rows;
            reader.pending.push(list.first);
            address = bytemuck::pod_read_unaligned(previous);
        }
        reader
    }
}

/// Reads one partition.
pub struct Partition {
    team: Team,
    rows: u64,
    pending: Vec<Link>,
    has_all_links: bool,
    scratch: Vec<u8>,
}

impl Partition {
    /// The rows of the whole partition.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// With `wanted`, each writer's batches come in the order in which it wrote them. That costs a pass over the links.
    pub fn oldest_first(mut self, wanted: bool) -> Self {
        let mut next = 0;
        while let Some(&link) = self.pending.get(next).filter(|_| wanted) {
            if link.len > 0 {
                let older =
                    self.with_chunk(Link { len: size_of::<Link>() as u64, ..link }, bytemuck::pod_read_unaligned);
                self.pending.push(older);
            }
            next += 1;
        }
        self.has_all_links = wanted;
        self
    }

    fn with_chunk<R>(&mut self, link: Link, read: impl FnOnce(&[u8]) -> R) -> R {
        crate::pg::check_for_interrupts();
        if link.block == 0 {
            self.scratch.resize(link.len as usize, 0);
            self.team.read(FilePlace { file: link.file as u32, offset: link.offset }, &mut self.scratch);
            return read(&self.scratch);
        }
        read(self.team.block::<AtomicU8>(link.block).read(link.offset as usize..(link.offset + link.len) as usize))
    }
}

impl Iterator for Partition {
    type Item = Batch;

    fn next(&mut self) -> Option<Batch> {
        let link = std::iter::from_fn(|| self.pending.pop()).find(|link| link.len > 0)?;
        let (older, batch) = self.with_chunk(link, |chunk| {
            let (older, batch) = chunk.split_at(size_of::<Link>());
            (bytemuck::pod_read_unaligned::<Link>(older), wire::read(batch))
        });
        self.pending.extend((!self.has_all_links).then_some(older));
        Some(batch)
    }
}
