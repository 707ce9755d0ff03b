//! One process's side of a scan, parallel or not.

use std::ops::Range;

use ao_format::{Orientation, ROW_ALIGNMENT};

use super::{Layout, SharedScan};
use crate::pg::storage::relation::Relation;
use crate::pg::{Snapshot, check_for_interrupts};
use crate::storage::{self, Part, PartReader, Table};

pub struct Scan {
    table: Table,
    snapshot: Snapshot,
    shared: Option<SharedScan>,
    layout: Layout,
    /// For each part, judged at the start: the commit log may be cut once `VACUUM` has frozen it.
    may_be_visible: Vec<bool>,
    next_chunk: usize,
    is_reversed: bool,
    is_rescanned: bool,
    reader: Option<(usize, PartReader)>,
}

impl Scan {
    pub fn new(relation: Relation, snapshot: Snapshot, shared: Option<SharedScan>) -> Self {
        relation.count_scan();
        Self::uncounted(relation, snapshot, shared)
    }

    /// For maintenance, which `pg_stat_user_tables` does not count as a scan.
    pub fn uncounted(relation: Relation, snapshot: Snapshot, shared: Option<SharedScan>) -> Self {
        storage::flush_visible(relation, snapshot);
        let table = Table::open(relation);
        storage::record_table_read(&table, snapshot);
        let layout = shared.map_or_else(|| Layout::now(&table), |shared| shared.layout(&table));
        let may_be_visible = layout.parts.iter().map(|part| part.may_be_visible(snapshot)).collect();
        Self {
            table,
            snapshot,
            shared,
            layout,
            may_be_visible,
            next_chunk: 0,
            is_reversed: false,
            is_rescanned: false,
            reader: None,
        }
    }

    /// The leader resets a shared scan's counter.
    pub fn rescan(&mut self) {
        self.table.relation.count_scan();
        (self.next_chunk, self.is_rescanned) = (0, true);
    }

    /// Lets go of blocks and dictionaries, unless rescans come: a plan may have thousands of finished scans.
    pub fn rest(&mut self) {
        self.reader.take_if(|_| !self.is_rescanned);
    }

    /// Claims chunks from the last to the first. All processes of a shared scan must agree, before the first claim.
    pub fn set_reversed(&mut self, is_reversed: bool) {
        self.is_reversed = is_reversed;
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn chunk_count(&self) -> u32 {
        self.layout.chunk_count() as u32
    }

    /// By this process or, in a shared scan, by any before its last claim.
    pub fn chunks_passed(&self) -> usize {
        self.next_chunk
    }

    /// Claims chunks until one has rows that the snapshot may see. Returns their positions in [`Self::part`].
    pub fn next_chunk(&mut self) -> Option<Range<u32>> {
        loop {
            let index = self.shared.map_or(self.next_chunk, |shared| shared.claim());
            if index >= self.layout.chunk_count() {
                return None;
            }
            let rows = self.open_chunk(if self.is_reversed { self.layout.chunk_count() - 1 - index } else { index });
            self.next_chunk = index + 1;
            if rows.is_some() {
                return rows;
            }
        }
    }

    /// Like [`Self::next_chunk`], but leaves each block to the chunk that holds its first row, where that still shares
    /// the table evenly. A vectorized scan takes about as long to open a block as to decode it. The rows may be none.
    ///
    /// A block is left whole only where chunks have `least_rows`.
    pub fn next_blocks(&mut self, least_rows: usize) -> Option<Range<u32>> {
        let rows = self.next_chunk()?;
        let is_column_oriented = self.table.relation.orientation() == Some(Orientation::Column);
        let is_segment = matches!(self.layout.parts[self.part_index()], Part::Segment(_));
        let has_large_chunks = self.layout.chunk_rows >= least_rows as u64;
        let step = if is_column_oriented && is_segment && has_large_chunks { ROW_ALIGNMENT } else { 1 };
        let end = self.part().rows();
        Some(rows.start.next_multiple_of(step).min(end)..rows.end.next_multiple_of(step).min(end))
    }

    /// Goes to any chunk, for a scan that is not shared. `None` if it has no rows that the snapshot may see.
    pub fn open_chunk(&mut self, index: usize) -> Option<Range<u32>> {
        check_for_interrupts();
        self.next_chunk = index + 1;
        let chunk = self.layout.chunk(index);
        let is_row_oriented = self.table.relation.orientation() == Some(Orientation::Row);
        let reader = self.open_part(chunk.part)?;
        let rows = match chunk.rows {
            None => 0..reader.rows(),
            // A block of whole rows belongs to the chunk that holds its first row.
            Some(rows) if is_row_oriented => reader.row_block_edge(rows.start)..reader.row_block_edge(rows.end),
            Some(rows) => rows,
        };
        (!rows.is_empty()).then_some(rows)
    }

    /// `None` if the snapshot sees none of its rows.
    pub fn open_part(&mut self, index: usize) -> Option<&mut PartReader> {
        if !self.may_be_visible[index] {
            return None;
        }
        self.reader.take_if(|(open, _)| *open != index);
        let part: &Part = &self.layout.parts[index];
        Some(&mut self.reader.get_or_insert_with(|| (index, PartReader::open(&self.table, part, self.snapshot))).1)
    }

    /// The position in the layout of the current chunk's part.
    pub fn part_index(&self) -> usize {
        self.reader.as_ref().expect("a chunk has been claimed").0
    }

    /// The rows of the current chunk's part.
    pub fn part(&mut self) -> &mut PartReader {
        &mut self.reader.as_mut().expect("a chunk has been claimed").1
    }
}
