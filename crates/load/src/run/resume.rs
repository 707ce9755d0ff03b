//! Picks up where an unfinished run stopped.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::Run;
use super::prepare::Planned;
use crate::db::Connection;
use crate::db::journal::Progress;
use crate::load::TableLoad;

impl Run<'_> {
    pub(super) fn restart_if_asked(&self, connection: &mut Connection, planned: &[Planned]) -> Result<()> {
        let Some(journal) = self.journal.as_ref().filter(|_| self.job.restart) else { return Ok(()) };
        planned.iter().try_for_each(|planned| journal.forget(connection, &planned.load.table, &planned.locations()))
    }

    /// Marks the lines that the journal has as done.
    pub(super) fn resume(&self, connection: &mut Connection, load: &mut TableLoad) -> Result<()> {
        let Some(journal) = &self.journal else { return Ok(()) };
        let progress = journal.progress(connection, &load.table)?;
        if progress.is_empty() {
            return Ok(());
        }
        // The records of rows that are gone would keep those rows from being loaded.
        if load.load.truncate || progress.iter().any(|part| part.loaded > 0) && load.table.is_empty(connection)? {
            return journal.forget_rows(connection, &load.table);
        }
        let mut by_source: BTreeMap<String, Vec<Progress>> = BTreeMap::new();
        for part in progress {
            by_source.entry(part.source.clone()).or_default().push(part);
        }
        let by_location: Vec<_> = load.locations().into_iter().map(|location| by_source.remove(location)).collect();
        let (mut loaded, mut rejected) = (0, 0);
        for (source, mut parts) in load.sources.iter_mut().zip(by_location) {
            let input = &source.input;
            if input.is_pipe() || parts.is_none() && by_source.is_empty() {
                continue;
            }
            let content = input.content()?;
            // A file is the same file under another name.
            if parts.is_none()
                && let Some((old_name, moved)) = by_source.extract_if(.., |_, parts| parts[0].content == content).next()
            {
                journal.rename_source(connection, &load.table, &old_name, &input.location)?;
                parts = Some(moved);
            }
            for part in parts.into_iter().flatten() {
                ensure!(
                    part.content == content,
                    "{} has changed since an unfinished run loaded part of it into {}\n\
                     hint: restore the file, or delete its rows from the table and add --restart",
                    input.name,
                    load.table.name
                );
                source.done.push(part.lines);
                loaded += part.loaded;
                rejected += part.rejected;
            }
        }
        if loaded + rejected > 0 {
            let table = &load.table.name;
            self.report.note(format_args!("{table}: resuming after {loaded} rows loaded and {rejected} rejected"));
            self.report.update(load.id, |table| (table.loaded_earlier, table.rejected_earlier) = (loaded, rejected));
        }
        Ok(())
    }
}
