//! The user's SQL before and after a load, and the transaction that ends a run.

use anyhow::{Context, Result, ensure};

use super::prepare::Planned;
use super::{Invocation, configure};
use crate::db::{Connection, ServerError};
use crate::load::TableLoad;

impl Invocation<'_> {
    fn run_step(&self, connection: &mut Connection, when: &'static str, sql: &str) -> Result<()> {
        self.report.timed(when, sql, || connection.execute(sql).with_context(|| format!("--{when} failed")))
    }

    /// Runs a step in the open transaction, and leaves one open even if the step has a `COMMIT` of its own.
    fn run_step_within(&self, connection: &mut Connection, when: &'static str, sql: &str) -> Result<()> {
        let transaction = connection.query_one("SELECT txid_current()", &[])?;
        self.run_step(connection, when, sql)?;
        let is_undone = connection.query_one("SELECT txid_status($1) = 'aborted'", &[&transaction.text(0)])?.flag(0);
        ensure!(!is_undone, "--{when} rolled back the loader's transaction: {sql}");
        if !connection.in_transaction() {
            connection.begin()?;
        }
        Ok(())
    }

    /// Runs the steps that no unfinished run has, and returns the keys under which to record them.
    pub(super) fn run_before(&self, connection: &mut Connection, first: &Planned) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        for (index, sql) in self.job.before.iter().enumerate() {
            let repeats = self.job.before[..index].iter().filter(|earlier| *earlier == sql).count();
            let key = format!("{repeats} {sql}");
            if self.job.dry_run {
                self.report.note(format_args!("a dry run leaves out: {sql}"));
            } else if let Some(journal) = &self.journal
                && journal.has_step(connection, &first.load.table, &first.locations(), &key)?
            {
                self.report.note(format_args!("the unfinished run has already done: {sql}"));
            } else {
                self.run_step_within(connection, "before", sql)?;
                keys.push(key);
            }
        }
        if !keys.is_empty() {
            self.undo_settings(connection)?;
        }
        Ok(keys)
    }

    /// A setting made by a step would hold on this connection alone, and not in a resumed run, so rows would be read
    /// in two ways.
    fn undo_settings(&self, connection: &mut Connection) -> Result<()> {
        let settings = |connection: &mut Connection| {
            let sql = "SELECT string_agg(name || setting, ' ') FROM pg_settings WHERE source = 'session'";
            connection.query_one(sql, &[]).map(|row| row.text(0).to_owned())
        };
        let after_steps = settings(connection)?;
        connection.execute("RESET ROLE; RESET ALL")?;
        configure(connection, self.job)?;
        if settings(connection)? != after_steps {
            self.report.warn("a SET in --before does not last into the load; use --set");
        }
        Ok(())
    }

    /// Runs the steps after the load and removes its records, in the open transaction, and commits that. Calls
    /// `rolled_back` if that fails.
    pub(super) fn finish(
        &self,
        connection: &mut Connection,
        loads: &[TableLoad],
        rolled_back: impl FnOnce(),
    ) -> Result<()> {
        if self.job.dry_run {
            return Ok(connection.execute("ROLLBACK")?);
        }
        let left = self.commit_with_steps(connection, loads).inspect_err(|_| rolled_back())?;
        let run = |sql: &String| self.run_step(connection, "after", sql);
        left.iter().try_for_each(run).context("the load is finished and must not be run again")
    }

    /// Returns the steps that are left, from the first that cannot run in a transaction, such as `VACUUM`.
    fn commit_with_steps(&self, connection: &mut Connection, loads: &[TableLoad]) -> Result<&[String]> {
        let mut steps = self.job.after.as_slice();
        // Before the steps, which may rename the tables, or commit.
        if let Some(journal) = &self.journal {
            loads.iter().try_for_each(|load| journal.forget(connection, &load.table.name, &load.locations()))?;
        }
        while let [sql, rest @ ..] = steps {
            connection.execute("SAVEPOINT step")?;
            match self.run_step_within(connection, "after", sql) {
                Err(error) if error.downcast_ref().is_some_and(ServerError::needs_own_transaction) => {
                    connection.execute("ROLLBACK TO step")?;
                    break;
                }
                result => result?,
            }
            steps = rest;
        }
        if let Some(journal) = &self.journal {
            journal.drop_if_unused(connection)?;
        }
        connection.execute("COMMIT")?;
        Ok(steps)
    }
}
