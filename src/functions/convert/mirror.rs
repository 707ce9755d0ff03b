//! Makes the copy equal to the original, and keeps it so.
//!
//! The log says only where something has happened. For each such place, the copy's row for it goes, and the row that is
//! there now is copied. That is right however often and in whatever order it is done, and needs no key.

use super::manners::{Manners, Waiting, start_over};
use crate::pg::convert::Place;
use crate::pg::convert::change_log::LogReader;
use crate::pg::convert::procedure::{holds_up_dump, is_dump_running};
use crate::pg::convert::progress::{Phase, Progress};
use crate::pg::convert::row_map::RowMap;
use crate::pg::convert::work_tables::WorkTables;
use crate::pg::convert::writer::Writer;
use crate::pg::settings::with_settings;
use crate::pg::storage::relation::Relation;
use crate::pg::{Snapshot, check_for_interrupts};

/// So many places are sorted at a time.
const BATCH_ROWS: usize = 1 << 18;
/// Between two looks at who is waiting.
const STRETCH_ROWS: u64 = 4096;
/// The entries of the log that may be left for the time under the strongest lock, at first.
const FIRST_ALLOWANCE: u64 = 2000;

pub struct Mirror<'a> {
    work: &'a WorkTables,
    pub original: Relation,
    copy: Relation,
    log: Option<LogReader>,
    map: RowMap,
    rows: u64,
    allowance: u64,
    has_met_dump: bool,
    progress: Progress,
    manners: Manners,
}

impl<'a> Mirror<'a> {
    pub fn with(work: &'a WorkTables, manners: Manners, body: impl FnOnce(&mut Self)) {
        Relation::with(work.table, |original| {
            Relation::with(work.copy, |copy| {
                Relation::with(work.log, |log| {
                    let (log, map, progress) = (Some(LogReader::new(log)), RowMap::new(), Progress::new(original));
                    let (rows, allowance, has_met_dump) = (0, FIRST_ALLOWANCE, false);
                    let mut mirror =
                        Self { work, original, copy, log, map, rows, allowance, has_met_dump, progress, manners };
                    body(&mut mirror);
                    mirror.map.close();
                });
            });
        });
    }

    pub fn copy_rows(&mut self) {
        self.progress.start(Phase::Copying);
        let mut moves = Vec::new();
        // Rows keep their order, by which scans skip.
        with_settings(&[(c"synchronize_seqscans", c"off")], || {
            Snapshot::with_fresh(|snapshot| {
                Writer::with(self.copy, true, |writer| {
                    self.original.scan_rows(snapshot, |row| {
                        moves.push((row.place(), writer.insert(row)));
                        if moves.len() == BATCH_ROWS {
                            self.record(&mut moves);
                        }
                        self.progress.scanned_rows += 1;
                        self.count_written(Phase::Copying);
                    });
                });
            });
        });
        self.record(&mut moves);
        self.progress.show(Phase::Copying);
    }

    fn record(&mut self, moves: &mut Vec<(Place, Place)>) {
        moves.sort_unstable();
        moves.drain(..).for_each(|(from, to)| _ = self.map.replace(from, Some(to)));
    }

    fn count_written(&mut self, phase: Phase) {
        self.rows += 1;
        self.progress.written_rows += 1;
        if self.progress.written_rows.is_multiple_of(STRETCH_ROWS) {
            self.progress.show(phase);
            // Under the strongest lock, the end is nearer than a new start.
            if !matches!(phase, Phase::Swapping) {
                self.manners.give_way(self.original);
            }
        }
    }

    pub fn build_indexes(&mut self) {
        for &(_, index) in &self.work.indexes {
            self.manners.give_way(self.original);
            self.progress.show(Phase::Indexing);
            self.copy.build_index(index);
            self.progress.built_indexes += 1;
            self.progress.show(Phase::Indexing);
        }
    }

    fn catch_up(&mut self, phase: Phase) {
        self.progress.start(phase);
        let (mut log, mut places) = (self.log.take().expect("it is put back"), Vec::new());
        log.read(|place| {
            places.push(place);
            if places.len() == BATCH_ROWS {
                self.copy_again(&mut places, phase);
            }
        });
        self.copy_again(&mut places, phase);
        self.log = Some(log);
    }

    /// Its snapshot is newer than that by which the places were read.
    fn copy_again(&mut self, places: &mut Vec<Place>, phase: Phase) {
        if places.is_empty() {
            return;
        }
        places.sort_unstable();
        places.dedup();
        Snapshot::with_fresh(|snapshot| {
            self.original.with_slot(|row| {
                Writer::with(self.copy, false, |writer| {
                    for place in places.drain(..) {
                        check_for_interrupts();
                        let new = self.original.fetch_into(place, snapshot, row).then(|| writer.insert(row));
                        if new.is_some() {
                            self.count_written(phase);
                        }
                        if let Some(old) = self.map.replace(place, new) {
                            writer.delete(old, snapshot);
                            self.rows -= 1;
                        }
                    }
                });
            });
        });
    }

    /// Nobody else has the original open, so all changes to it have been committed or undone.
    pub fn finish(&mut self) {
        self.catch_up(Phase::Swapping);
        self.copy.record_size(self.rows);
    }
}

impl Waiting for Mirror<'_> {
    fn get_ready(&mut self) {
        // The wait for a dump is on no lock, so PostgreSQL would not find this deadlock.
        if self.has_met_dump && holds_up_dump() {
            start_over("to let pg_dump go on");
        }
        self.catch_up(Phase::CatchingUp);
    }

    /// A dump locks its tables after it has taken its snapshot, to which a table swapped in between would be empty.
    fn is_ready(&mut self) -> bool {
        let is_near = self.log.as_ref().is_some_and(|log| log.unread() <= self.allowance);
        // Writers may always be ahead by more.
        if !is_near {
            self.allowance += self.allowance / 2;
        }
        let is_dumped = is_dump_running();
        if is_dumped && !std::mem::replace(&mut self.has_met_dump, true) {
            pgrx::notice!("waiting for pg_dump to end");
        }
        is_near && !is_dumped
    }
}
