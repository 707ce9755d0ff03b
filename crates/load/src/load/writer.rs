//! Sends batches to the server, and gets their good rows in when it refuses some.

use std::ops::Range;
use std::sync::Arc;
use std::thread;

use anyhow::{Result, ensure};
use parking_lot::{Mutex, RwLock};

use super::format::{Formatted, Outcome, Wire, format};
use super::ledger::Ledger;
use super::screen::{Screen, Test, screens_of};
use super::shelf::Shelf;
use super::sift::sift;
use super::stage::survey_whole;
use super::survey::{Caution, Survey, survey};
use super::{Commit, Piece, Scope};
use crate::db::{Connection, FOREIGN_KEY_VIOLATION, ServerError, UNIQUE_VIOLATION, quote_identifier};
use crate::layout::Layout;
use crate::memory::{Budget, LONG_RECORD_WRITING, REJECTS_AND_KEYS, UNSPLIT_BATCH};
use crate::parse::PIECE_BYTES;

/// A piece as it was read, the one being formatted, and the one being sent.
const PIECES_IN_FLIGHT: usize = 3;
/// Deadlocks with other sessions after which a batch gives up.
const MAX_DEADLOCKS: u32 = 5;
/// How fast the pieces in a statement grow after a success, and shrink after a failure that names no row.
const SPAN_FACTOR: usize = 4;
/// While piece after piece has to be sifted, one in this many is still tried whole.
const MAX_SIFTS_IN_A_ROW: usize = 16;

/// What the writers of one table share.
pub struct Writers<'a> {
    scope: Scope<'a>,
    ledger: Ledger<'a>,
    caution: Mutex<Caution>,
    /// All the table's screens, once one has been wanted.
    screens: Mutex<Option<Vec<Arc<Screen>>>>,
    /// Every transaction holds this: alone, once they take turns.
    turn: RwLock<()>,
    long_records: Budget,
}

/// How one transaction ended.
enum Attempt {
    /// This many pieces are dealt with.
    Done(usize),
    /// Nothing was sent, and the caution has changed.
    Again,
    /// The server refused a row of `pieces`.
    Refused { error: ServerError, pieces: Range<usize>, caution: Caution },
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    OneCopy,
    Sift,
}

impl<'a> Writers<'a> {
    pub(super) fn new(scope: Scope<'a>) -> Self {
        let Scope { load, job, .. } = scope;
        let caution = Caution {
            wire: if load.sources.iter().all(|source| source.layout.suits_binary()) {
                Wire::Binary
            } else {
                Wire::Text
            },
            asks_about_doubts: false,
            // Rows that refer to each other must go in one statement, which a doubt would end.
            asks_about_all: job.dry_run || load.table.refers_to_itself(),
            screens: Vec::new(),
            takes_turns: false,
        };
        let ledger = Ledger::new(scope);
        let (screens, turn) = Default::default();
        Self {
            scope,
            ledger,
            caution: Mutex::new(caution),
            screens,
            turn,
            long_records: Budget::new(LONG_RECORD_WRITING),
        }
    }

    fn layout(&self, piece: &Piece) -> &'a Layout {
        &self.scope.load.sources[piece.source].layout
    }

    fn memory_limit(&self) -> usize {
        let share = REJECTS_AND_KEYS / self.scope.job.jobs;
        if self.scope.load.table.refers_to_itself() { share.min(UNSPLIT_BATCH) } else { share }
    }

    pub fn write(&self, connection: &mut Connection, batch: &[Piece]) -> Result<()> {
        let longest = batch.iter().map(|piece| piece.length).max().unwrap_or(0);
        let _memory = self.long_records.take(PIECES_IN_FLIGHT * longest.saturating_sub(PIECE_BYTES));
        if self.scope.job.dry_run {
            let load = &self.scope.load.load;
            let applies = |code: &str| {
                !(load.truncate && code == UNIQUE_VIOLATION || load.disable_triggers && code == FOREIGN_KEY_VIOLATION)
            };
            self.add_screens(connection, applies)?;
        }
        let mut runs = batch.chunk_by(|one, other| self.layout(one).fills_same_columns(self.layout(other)));
        runs.try_for_each(|pieces| self.write_alike(connection, pieces))
    }

    /// Tries all the pieces in one COPY. After a refusal it learns what to look for, or else narrows down the piece.
    fn write_alike(&self, connection: &mut Connection, mut pieces: &[Piece]) -> Result<()> {
        let (mut span, mut deadlocks) = (pieces.len(), 0);
        let (mut sifts_left, mut sifts_next_time) = (0, 1);
        while !pieces.is_empty() {
            let method = if sifts_left > 0 { Method::Sift } else { Method::OneCopy };
            match self.transaction(connection, &pieces[..span.min(pieces.len())], method) {
                Ok(Attempt::Done(count)) => {
                    (pieces, deadlocks) = (&pieces[count..], 0);
                    match method {
                        Method::Sift => sifts_left -= 1,
                        Method::OneCopy => (span, sifts_next_time) = (span.saturating_mul(SPAN_FACTOR), 1),
                    }
                }
                Ok(Attempt::Again) => {}
                Ok(Attempt::Refused { error, caution, .. }) if self.learn(connection, &error, &caution)? => {}
                Ok(Attempt::Refused { pieces: Range { start: 0, end: 1 }, .. }) => {
                    (span, sifts_left) = (1, sifts_next_time);
                    sifts_next_time = MAX_SIFTS_IN_A_ROW.min(2 * sifts_next_time);
                }
                Ok(Attempt::Refused { pieces: suspects, .. }) if suspects.start > 0 => span = suspects.start,
                Ok(Attempt::Refused { pieces: suspects, .. }) => span = suspects.len().div_ceil(SPAN_FACTOR),
                Err(error)
                    if error.downcast_ref().is_some_and(ServerError::is_deadlock) && deadlocks < MAX_DEADLOCKS =>
                {
                    deadlocks += 1;
                    self.caution.lock().takes_turns = true;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Returns whether the caution is now greater than that under which the server refused a row.
    fn learn(&self, connection: &mut Connection, error: &ServerError, before: &Caution) -> Result<bool> {
        if error.is_about_a_value() {
            self.caution.lock().asks_about_all = true;
            return Ok(!before.asks_about_all);
        }
        if before.screens.iter().any(|screen| screen.code == error.code) {
            // A screen that reads the table misses only the keys of other batches in flight.
            let reads_table = |screen: &Arc<Screen>| screen.code == UNIQUE_VIOLATION && screen.test == Test::Bad;
            let is_clash = error.code == UNIQUE_VIOLATION && before.screens.iter().any(reads_table);
            self.caution.lock().takes_turns |= is_clash;
            return Ok(is_clash && !before.takes_turns);
        }
        self.add_screens(connection, |code| code == error.code)
    }

    fn add_screens(&self, connection: &mut Connection, is_wanted: impl Fn(&str) -> bool) -> Result<bool> {
        let mut known = self.screens.lock();
        let screens = match &mut *known {
            Some(screens) => screens,
            None => known.insert(screens_of(connection, &self.scope.load.table)?.into_iter().map(Arc::new).collect()),
        };
        let active = &mut self.caution.lock().screens;
        let was_active = |code: &str| active.iter().any(|screen| screen.code == code);
        *active = screens
            .iter()
            .filter(|screen| is_wanted(&screen.code) || was_active(&screen.code))
            .map(Arc::clone)
            .collect();
        Ok(screens.iter().any(|screen| is_wanted(&screen.code)))
    }

    fn transaction(&self, connection: &mut Connection, pieces: &[Piece], method: Method) -> Result<Attempt> {
        let caution = self.caution.lock().clone();
        let _alone = caution.takes_turns.then(|| self.turn.write());
        let _shared = (!caution.takes_turns).then(|| self.turn.read());
        ensure!(!self.scope.failure.happened(), "stopped");
        let (begin, commit, undo) = match self.scope.commit {
            Commit::EachBatch(_) => ("BEGIN ISOLATION LEVEL READ COMMITTED", "COMMIT", "ROLLBACK"),
            Commit::ByCaller => ("SAVEPOINT batch", "RELEASE batch", "ROLLBACK TO batch; RELEASE batch"),
        };
        let (mut begin, mut commit) = (begin.to_owned(), commit.to_owned());
        // Deferred constraints would otherwise fail at the commit, when it is too late to set rows aside.
        begin += "; SET CONSTRAINTS ALL IMMEDIATE";
        // Opening an AO table loads the library, which reads a COPY by columns only if it is there beforehand.
        if let Some(oid) = self.scope.load.table.ao_part {
            begin += &format!("; SELECT pg_catalog.pg_relation_size({oid})");
        }
        if self.scope.load.load.disable_triggers {
            begin += "; SET LOCAL session_replication_role = replica";
            commit.insert_str(0, "SET LOCAL session_replication_role TO DEFAULT; ");
        }
        connection.execute(&begin)?;
        let mut shown = 0;
        let attempt = self.send(connection, pieces, method, caution, &mut shown).and_then(|sent| match sent {
            Ok(outcomes) => {
                self.ledger.close(connection, pieces, &outcomes, &commit)?;
                Ok(Attempt::Done(outcomes.len()))
            }
            Err(attempt) => Ok(attempt),
        });
        if !matches!(attempt, Ok(Attempt::Done(_))) {
            self.scope.report.advance(-(shown as i64));
            let undone = connection.execute(undo);
            return attempt.and_then(|attempt| Ok(undone.map(|()| attempt)?));
        }
        attempt
    }

    /// Gives the outcomes of the first pieces, or why there are none. `shown` counts what the progress bar was told.
    fn send(
        &self,
        connection: &mut Connection,
        pieces: &[Piece],
        method: Method,
        caution: Caution,
        shown: &mut u64,
    ) -> Result<Result<Vec<Outcome>, Attempt>> {
        let (table, layout) = (&self.scope.load.table, self.layout(&pieces[0]));
        let columns: Vec<_> = layout.targets.iter().map(|target| quote_identifier(&target.name)).collect();
        let mut copy = format!("COPY {} ({}) FROM STDIN", table.name, columns.join(", "));
        let mut show = |piece: &Piece| {
            self.scope.report.advance(piece.stored_bytes as i64);
            *shown += piece.stored_bytes;
        };
        if method == Method::Sift {
            let (piece, buffer) = (&pieces[0], &mut Vec::new());
            let outcome = sift(connection, table, &copy, layout, piece.read(buffer)?, piece.lines.start, caution.wire)?;
            show(piece);
            return Ok(Ok(vec![outcome]));
        }

        let survey = if table.refers_to_itself() { survey_whole } else { survey };
        let survey = survey(connection, self.scope.load, pieces, &caution, self.memory_limit())?;
        if survey.prefers_text {
            self.caution.lock().wire = Wire::Text;
            return Ok(Err(Attempt::Again));
        }
        let mut outcomes = Vec::new();
        if self.scope.job.dry_run {
            self.format_ahead(pieces, &survey, Wire::Text, |piece, formatted| {
                show(piece);
                outcomes.push(formatted.outcome);
                Ok(())
            })?;
            return Ok(Ok(outcomes));
        }
        copy.push_str(survey.wire.option());
        connection.execute(&copy)?;
        connection.copy_write(survey.wire.header())?;
        let formatted = self.format_ahead(pieces, &survey, survey.wire, |piece, formatted| {
            connection.copy_write(&formatted.data)?;
            show(piece);
            outcomes.push(formatted.outcome);
            Ok(())
        });
        let finished = connection.copy_write(survey.wire.trailer()).and_then(|()| connection.copy_finish());
        formatted?;
        match finished {
            Ok(()) if outcomes.is_empty() => Ok(Err(Attempt::Again)),
            Ok(()) => Ok(Ok(outcomes)),
            Err(error) if error.blames_a_row(&table.bare_name) => {
                let piece = error.copy_row(&table.bare_name).and_then(|row| piece_with_row(&outcomes, row as u64));
                Ok(Err(Attempt::Refused {
                    error,
                    pieces: piece.map_or(0..outcomes.len().max(1), |piece| piece..piece + 1),
                    caution,
                }))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Formats the pieces that have verdicts on another thread, a step ahead of `take`. It stops early at a doubtful
    /// value, or when the rejected rows fill their share of memory and the batch may be split.
    fn format_ahead(
        &self,
        pieces: &[Piece],
        survey: &Survey,
        wire: Wire,
        mut take: impl FnMut(&Piece, Formatted) -> Result<()>,
    ) -> Result<()> {
        let (sender, receiver) = crossbeam_channel::bounded(0);
        let formatter = move || {
            let (mut buffer, mut memory, mut shelf) = (Vec::new(), 0, Shelf::default());
            for (piece, verdicts) in pieces.iter().zip(survey.each_pieces_verdicts()) {
                ensure!(!self.scope.failure.happened(), "stopped");
                let bytes = piece.read(&mut buffer)?;
                let Some(mut formatted) = format(self.layout(piece), bytes, piece.lines.start, wire, &*verdicts?, drop)
                else {
                    self.caution.lock().asks_about_doubts = true;
                    break;
                };
                let outcome = &mut formatted.outcome;
                if self.scope.load.table.refers_to_itself() && memory + outcome.memory() > self.memory_limit() {
                    outcome.shelved = Some(shelf.put(&std::mem::take(&mut outcome.rejects))?);
                }
                memory += outcome.memory();
                if sender.send((piece, formatted)).is_err() || memory > self.memory_limit() {
                    break;
                }
            }
            Ok(())
        };
        thread::scope(|threads| {
            let formatter = threads.spawn(formatter);
            receiver.into_iter().try_for_each(|(piece, formatted)| take(piece, formatted))?;
            formatter.join().expect("the formatter does not panic")
        })
    }
}

fn piece_with_row(outcomes: &[Outcome], row: u64) -> Option<usize> {
    let mut rows = 0;
    outcomes.iter().position(|outcome| {
        rows += outcome.loaded;
        row < rows
    })
}
