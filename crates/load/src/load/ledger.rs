//! Accounts for every line of a transaction before it commits: as loaded, rejected or skipped.

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::format::{Outcome, Reject};
use super::{Commit, Piece, Scope, Source};
use crate::db::Connection;
use crate::db::journal::Progress;
use crate::report::{Counts, printable};

/// A load that starts with this many bad rows is the wrong file, or is being read the wrong way.
const MAX_LEADING_REJECTS: u64 = 1000;
const MAX_REASON_CHARACTERS: usize = 300;

pub struct Ledger<'a> {
    scope: Scope<'a>,
    /// While no row of the first source has loaded: the bad rows so far, and the line that follows them.
    leading_rejects: Mutex<Option<(u64, u64)>>,
}

impl<'a> Ledger<'a> {
    pub fn new(scope: Scope<'a>) -> Self {
        let first_line = scope.load.sources[0].layout.preamble.lines + 1;
        Self { scope, leading_rejects: Mutex::new(Some((0, first_line))) }
    }

    /// Saves the rejects, records the progress and runs `commit`. In that order, a crash loses no row.
    pub fn close(
        &self,
        connection: &mut Connection,
        pieces: &[Piece],
        outcomes: &[Outcome],
        commit: &str,
    ) -> Result<()> {
        let finished: Vec<_> = pieces.iter().zip(outcomes).collect();
        let runs =
            || finished.chunk_by(|(one, _), (next, _)| one.source == next.source && one.lines.end == next.lines.start);
        let mut counts = Counts::default();
        for run in runs() {
            let source = &self.scope.load.sources[run[0].0.source];
            let mut rejected = 0;
            for part in run.chunk_by(|(_, one), (_, next)| one.shelved.is_none() && next.shelved.is_none()) {
                let (piece, outcome) = part[0];
                rejected += match &outcome.shelved {
                    Some(rejects) => {
                        let fetched = Outcome { rejects: rejects.fetch()?, shelved: None, ..*outcome };
                        self.account_for_rejects(source, &[(piece, &fetched)])?
                    }
                    None => self.account_for_rejects(source, part)?,
                };
            }
            source.input.check_unchanged()?;
            let loaded = run.iter().map(|(_, outcome)| outcome.loaded).sum();
            // Lines that loaded nothing are left for the next run, which may have the options that they need.
            if let Commit::EachBatch(journal) = self.scope.commit
                && loaded > 0
            {
                let progress = Progress {
                    source: source.input.location.clone(),
                    content: source.input.content()?,
                    lines: run[0].0.lines.start..run[run.len() - 1].0.lines.end,
                    loaded,
                    rejected,
                };
                journal.record_progress(connection, &self.scope.load.table, &progress)?;
            }
            let skipped = run.iter().map(|(_, outcome)| outcome.skipped).sum();
            let is_typed = source.layout.typed().is_some();
            let bytes =
                run.iter().map(|(piece, _)| if is_typed { piece.stored_bytes } else { piece.length as u64 }).sum();
            counts.add(Counts { read: loaded, loaded, rejected: 0, skipped, bytes });
        }
        connection.execute(commit)?;
        self.scope.report.count(self.scope.load.id, counts);
        Ok(())
    }

    /// Returns their number.
    fn account_for_rejects(&self, source: &Source, run: &[(&Piece, &Outcome)]) -> Result<u64> {
        let mut rejects: Vec<_> = run.iter().flat_map(|(_, outcome)| &outcome.rejects).collect();
        let starts_badly = self.starts_badly(run);
        if starts_badly {
            rejects.truncate(MAX_LEADING_REJECTS as usize);
        }
        self.reject(source, &rejects)?;
        ensure!(
            !starts_badly,
            "{}: the first {MAX_LEADING_REJECTS} rows are all bad; check the table, the format and the options",
            source.input.name
        );
        Ok(rejects.len() as u64)
    }

    fn starts_badly(&self, run: &[(&Piece, &Outcome)]) -> bool {
        let mut leading = self.leading_rejects.lock();
        for (piece, outcome) in run {
            let Some((before, _)) = leading.filter(|&(_, line)| piece.source == 0 && piece.lines.start == line) else {
                break;
            };
            let is_leading = |reject: &&Reject| outcome.first_loaded_line.is_none_or(|line| reject.line < line);
            let count = before + outcome.rejects.iter().take_while(is_leading).count() as u64;
            if count >= MAX_LEADING_REJECTS {
                return true;
            }
            *leading = (outcome.loaded == 0).then_some((count, piece.lines.end));
        }
        false
    }

    fn reject(&self, source: &Source, rejects: &[&Reject]) -> Result<()> {
        if rejects.is_empty() {
            return Ok(());
        }
        let limit = self.scope.job.max_rejects.unwrap_or(u64::MAX);
        let rejects = &rejects[..rejects.len().min(limit.saturating_add(1) as usize)];
        let total = self.scope.report.count_rejects(self.scope.load.id, rejects.len() as u64);
        let message = |reject: &&Reject| {
            format!("{}:{}: {}\n", source.input.name, reject.line, printable(&reject.reason, MAX_REASON_CHARACTERS))
        };
        self.scope.report.print(&rejects.iter().map(message).collect::<String>());
        if !self.scope.job.dry_run
            && let Some(path) = source.save_rejects(rejects, self.scope.job.reject_dir.as_deref())?
        {
            self.scope.report.update(self.scope.load.id, |table| table.reject_files.push(path.display().to_string()));
        }
        ensure!(total <= limit, "more rows are bad than --max-rejects {limit} allows");
        Ok(())
    }
}
