//! Emptying tables and dropping their indexes before a load, and bringing the indexes back after it.

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::Invocation;
use crate::cli::DropIndexes;
use crate::db::indexes::{BUILD_STAGE, Rebuild, drop_indexes};
use crate::db::journal::Saved;
use crate::db::{Connection, Crew, Table};
use crate::load::TableLoad;

impl Invocation<'_> {
    /// Returns the rebuilds that the journal does not hold, since this transaction will do them.
    pub(super) fn clear_tables(
        &self,
        connection: &mut Connection,
        loads: &[TableLoad],
        is_journaled: bool,
    ) -> Result<Vec<Rebuild>> {
        let mut unsaved = Vec::new();
        if self.job.dry_run {
            return Ok(unsaved);
        }
        // One statement for all, as foreign keys between them demand.
        let truncated: Vec<_> =
            loads.iter().filter(|load| load.load.truncate).map(|load| load.table.name.as_str()).collect();
        if !truncated.is_empty() {
            let tables = truncated.join(", ");
            self.report.timed("truncate", &tables, || Ok(connection.execute(&format!("TRUNCATE {tables}"))?))?;
        }
        for TableLoad { load, table, .. } in loads {
            let Some(which) = load.drop_indexes else { continue };
            let kept =
                |index: &str, reason: &str| self.report.note(format_args!("index {index} stays, since {reason}"));
            let rebuilds = self.report.timed("drop indexes", &table.name, || {
                drop_indexes(connection, table, which == DropIndexes::All, kept).context("--drop-indexes")
            })?;
            match self.journal.as_ref().filter(|_| is_journaled) {
                Some(journal) => rebuilds
                    .iter()
                    .try_for_each(|rebuild| journal.save_rebuild(connection, table, Saved::Index, rebuild))?,
                None => unsaved.extend(rebuilds),
            }
        }
        Ok(unsaved)
    }

    pub(super) fn rebuild(&self, connection: &mut Connection, rebuild: &Rebuild) -> Result<()> {
        let step = if rebuild.stage == BUILD_STAGE { "build index" } else { "attach index" };
        self.report.timed(step, &rebuild.index, || {
            connection.execute(&rebuild.sql).with_context(|| format!("cannot restore index {}", rebuild.index))
        })
    }

    pub(super) fn restore_indexes(&self, crew: &mut Crew, loads: &[TableLoad]) -> Result<()> {
        self.do_saved(crew, loads, Saved::Index, |connection, rebuild| self.rebuild(connection, rebuild))
            .context("the rows are loaded; fix this and run the same command to restore the indexes")
    }

    /// Does all the rebuilds that the journal holds for the tables, whichever run saved them. One that fails stays
    /// there, and does not stop those of other indexes.
    pub(super) fn do_saved(
        &self,
        crew: &mut Crew,
        loads: &[TableLoad],
        saved: Saved,
        work: impl Fn(&mut Connection, &Rebuild) -> Result<()> + Sync,
    ) -> Result<()> {
        let Some(journal) = &self.journal else { return Ok(()) };
        let mut rebuilds = Vec::new();
        for load in loads {
            rebuilds.extend(
                journal.rebuilds(crew.own, &load.table, saved)?.into_iter().map(|rebuild| (&load.table, rebuild)),
            );
        }
        let failures = Mutex::new(Vec::new());
        let restore = |connection: &mut Connection, (table, rebuild): &(&Table, Rebuild)| {
            let take_and_do = |connection: &mut Connection| {
                if journal.take_rebuild(connection, table, rebuild)? { work(connection, rebuild) } else { Ok(()) }
            };
            if connection.in_transaction() {
                return take_and_do(connection);
            }
            failures.lock().extend(connection.atomically(take_and_do).err());
            Ok(())
        };
        let (builds, attachments): (Vec<_>, Vec<_>) =
            rebuilds.iter().partition(|(_, rebuild)| rebuild.stage == BUILD_STAGE);
        crew.share_all(builds, restore)?;
        for task in attachments {
            // A foreign key would be left out for want of its index.
            if saved == Saved::Index || failures.lock().is_empty() {
                restore(crew.own, task)?;
            }
        }
        failures.into_inner().into_iter().next().map_or(Ok(()), Err)
    }
}
