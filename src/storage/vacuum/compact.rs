//! Packs the tail, merges small segment files and rewrites those with many dead rows. Rows keep their numbers.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;

use ao_format::SortingBuilder;
use ao_format::table::{Entry, EntryId, Inserters, PAGE_BYTES, RowNumber, RowRange};
use foldhash::HashMap;

use super::Vacuum;
use super::freeze::Packable;
use super::purge::holds_dropped_values;
use crate::pg::storage::vacuum;
use crate::pg::storage::xact::{self, Status};
use crate::pg::{Snapshot, options};
use crate::storage::packer::{self, Packer};
use crate::storage::segments::SegmentCursor;
use crate::storage::{COMPACTION_THRESHOLD, Part, PartReader, SEGMENT_ROWS, Table, write_budget};

const TAIL_PAGES_AT_ONCE: usize = 64;
/// Files below this are merged whenever there is anything to merge them with.
pub const TINY_ROWS: u64 = 16_384;
/// A larger file is merged only with a quarter of its size or more, so that a row is rewritten only a few times.
const MERGE_RATIO: u64 = 4;

impl Vacuum<'_> {
    pub(super) fn compact(&mut self, packable: Vec<Packable>) {
        let tail_rows = packable.iter().map(|page| page.entry.span().end.0 - page.entry.span().start.0).sum();
        self.pack(packable, self.choose_segments(tail_rows));
    }

    /// Replaces tail pages and segment files by new files of their surviving rows.
    pub(super) fn pack(&mut self, packable: Vec<Packable>, files: Vec<Rc<Entry>>) {
        let overflow: HashMap<EntryId, Vec<EntryId>> =
            packable.iter().map(|page| (page.entry.id, page.overflow.clone())).collect();
        let chosen = packable.into_iter().map(|page| page.entry).chain(files).collect();

        // Each group is switched on its own, so a cancel keeps what has been done.
        let (mut group, mut group_rows) = (Vec::new(), 0);
        let mut parts = Part::group(chosen, TAIL_PAGES_AT_ONCE).into_iter().peekable();
        while let Some(part) = parts.next() {
            group_rows += self.surviving_rows(&part);
            group.push(part);
            if parts.peek().is_none_or(|next| group_rows + self.surviving_rows(next) > SEGMENT_ROWS.into()) {
                self.merge(&std::mem::take(&mut group), &overflow);
                group_rows = 0;
            }
        }
    }

    fn surviving_rows(&self, part: &Part) -> u64 {
        part.rows() - if let Part::Segment(entry) = part { dead_rows_in(&self.table, entry) } else { 0 }
    }

    pub(super) fn stored_dead_rows(&self) -> u64 {
        self.table.stored_at(self.table.meta().clock).iter().map(|entry| dead_rows_in(&self.table, entry)).sum()
    }

    fn choose_segments(&self, tail_rows: u64) -> Vec<Rc<Entry>> {
        let segments: Vec<_> = self.table.directory().segments().filter(|entry| is_committed(entry)).cloned().collect();
        let (mut chosen, mut small, mut loose_rows) = (Vec::new(), Vec::new(), tail_rows);
        // A search by a sort key reads some pages of every file, so such files are merged up to twice the rows.
        let scale = if options::sort_key(self.table.relation).is_empty() { 1 } else { 2 };
        for entry in segments {
            vacuum::pause();
            let (rows, dead) = (Part::Segment(Rc::clone(&entry)).rows(), dead_rows_in(&self.table, &entry));
            let is_small = is_small(&entry, (rows - dead) / scale);
            let needs_erasing = self.is_purging && (dead > 0 || holds_dropped_values(&self.table, &entry));
            if needs_erasing || dead == rows || dead * 100 > rows * COMPACTION_THRESHOLD.get() as u64 {
                loose_rows += if is_small { rows - dead } else { 0 };
                chosen.push(entry);
            } else if is_small {
                small.push((rows - dead, entry));
            }
        }
        small.sort_by_key(|(rows, _)| *rows);
        loose_rows += small.iter().map(|(rows, _)| rows).sum::<u64>();
        while let Some(&(rows, _)) = small.last() {
            let others = loose_rows - rows;
            if others > 0 && (rows < TINY_ROWS || rows <= others * MERGE_RATIO) {
                break;
            }
            small.pop();
            loose_rows = others;
        }
        chosen.extend(small.into_iter().map(|(_, entry)| entry));
        chosen
    }

    /// Copies the surviving rows, and switches the directory over. Parts may interleave, so they take turns by row
    /// number. A sorted one is copied in one go.
    fn merge(&mut self, parts: &[Part], overflow: &HashMap<EntryId, Vec<EntryId>>) {
        let columns: Vec<_> = (0..self.table.relation.descriptor().columns()).collect();
        let is_in_order = |part: &Part| match part {
            Part::Segment(entry) => SegmentCursor::open(&self.table, entry, true).is_in_number_order(),
            Part::Tail(_) => true,
        };
        let mut packer = Packer::new(&self.table, self.horizon, parts.iter().all(is_in_order));
        let mut sources: Vec<Option<(PartReader, u32)>> = parts.iter().map(|_| None).collect();
        let mut queue: BinaryHeap<_> =
            parts.iter().enumerate().map(|(index, part)| Reverse((part.span().start, index))).collect();
        let mut dropped_rows = parts.iter().map(Part::rows).sum::<u64>();
        while let Some(Reverse((_, index))) = queue.pop() {
            let (reader, position) = sources[index]
                .get_or_insert_with(|| (PartReader::open(&self.table, &parts[index], Snapshot::any()), 0));
            let limit = queue.peek().map_or(RowNumber(u64::MAX), |Reverse((next, _))| next.plus(1u8));
            let end = match reader.is_in_number_order() {
                true => reader.positions_of(RowNumber(0)..limit).range.end,
                false => reader.rows(),
            };
            while *position < end {
                vacuum::pause();
                let rows = *position..reader.batch_end(&columns, *position..end);
                let picked = reader.visible(rows.clone()).unwrap_or_else(|| (0..rows.len() as u32).collect());
                *position = rows.end;
                dropped_rows -= picked.len() as u64;
                if !picked.is_empty() {
                    packer.append(packer::read(reader, columns.len(), rows, &picked), |number| number);
                }
            }
            if *position < reader.rows() {
                queue.push(Reverse((reader.row_number(*position), index)));
            } else {
                sources[index] = None;
            }
        }
        self.announce(packer.newest_frozen);
        packer.finish(|update| {
            // Otherwise the planner would subtract them a second time, and could take a busy table for empty.
            update.meta.unlive_rows = update.meta.unlive_rows.saturating_sub(dropped_rows);
            let ids = parts.iter().flat_map(Part::entries).map(|entry| entry.id);
            for id in ids.flat_map(|id| overflow.get(&id).into_iter().flatten().copied().chain([id])) {
                if let Some(entry) = update.directory.get(id) {
                    update.retire(entry);
                }
            }
        });
        self.outcome.rewritten_pages +=
            parts.iter().flat_map(Part::entries).map(|entry| entry.page_count()).sum::<u64>();
        self.command.report_pages_done(self.outcome.rewritten_pages);
    }
}

/// Whether a segment file gains from being merged.
pub fn is_small(entry: &Entry, live_rows: u64) -> bool {
    live_rows < u64::from(SEGMENT_ROWS) / 4
        && entry.segment().is_none_or(|file| file.raw_bytes < SortingBuilder::MOST_RAW_BYTES as u64 / 4)
        && (entry.page_count() as usize * PAGE_BYTES) < write_budget() / 4
}

pub(super) fn is_committed(entry: &Entry) -> bool {
    match entry.segment().map(|file| file.inserters) {
        Some(Inserters::One(origin)) => origin.frozen || xact::status(origin.xid) == Status::Committed,
        _ => true,
    }
}

/// Of a segment file or a tail page.
pub fn dead_rows_in(table: &Table, entry: &Rc<Entry>) -> u64 {
    if table.directory().dead.first_overlapping(entry.span()).is_none() {
        return 0;
    }
    let mut bits = (RowRange(u32::MAX), None);
    let mut dead = 0;
    for_each_run(table, entry, |range, rows| {
        if bits.0 != range {
            bits = (range, table.dead_rows(range));
        }
        dead += bits.1.as_ref().map_or(0, |bits| u64::from(bits.count(rows)));
    });
    dead
}

/// Calls `each` with the row numbers that an entry has or may yet have, cut at the edges of ranges.
pub(super) fn for_each_run(
    table: &Table,
    entry: &Rc<Entry>,
    mut each: impl FnMut(RowRange, std::ops::Range<RowNumber>),
) {
    let mut split = |rows| RowRange::split(rows).for_each(|(range, rows)| each(range, rows));
    match entry.segment() {
        Some(file) if file.row_set_bytes > 0 => {
            SegmentCursor::open(table, entry, true).row_set().runs(0..file.rows).for_each(|(_, rows)| split(rows));
        }
        _ => split(entry.span()),
    }
}
