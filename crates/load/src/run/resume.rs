//! Picks up where an unfinished run stopped.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::Invocation;
use super::prepare::Planned;
use crate::db::journal::Progress;
use crate::db::{Connection, Table};
use crate::load::TableLoad;

fn by_source(progress: Vec<Progress>) -> BTreeMap<String, Vec<Progress>> {
    let mut sources: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for part in progress {
        sources.entry(part.source.clone()).or_default().push(part);
    }
    sources
}

impl Invocation<'_> {
    /// Brings the journal's names for the inputs up to date, or with `--restart` forgets them.
    pub(super) fn revise_journal(&self, connection: &mut Connection, planned: &Planned) -> Result<()> {
        let Some(journal) = &self.journal else { return Ok(()) };
        let Some(table) = Table::find(connection, &planned.load.table)? else { return Ok(()) };
        let mut others = by_source(journal.progress(connection, &table)?);
        let unknown: Vec<_> = planned.inputs.iter().filter(|input| others.remove(&input.location).is_none()).collect();
        for input in unknown {
            if others.is_empty() {
                break;
            }
            let content = input.content()?;
            if let Some((old_name, _)) = others.extract_if(.., |_, parts| parts[0].content == content).next() {
                journal.rename_source(connection, &table, &old_name, &input.location)?;
            }
        }
        if self.job.restart { journal.forget(connection, &table.name, &planned.locations()) } else { Ok(()) }
    }

    /// Marks the lines that the journal has as done.
    pub(super) fn resume(&self, connection: &mut Connection, load: &mut TableLoad) -> Result<()> {
        let Some(journal) = &self.journal else { return Ok(()) };
        let progress = journal.progress(connection, &load.table)?;
        // The records of rows that are gone would keep those rows from being loaded.
        if load.load.truncate || progress.iter().any(|part| part.loaded > 0) && load.table.is_empty(connection)? {
            return journal.forget_rows(connection, &load.table);
        }
        let mut by_source = by_source(progress);
        let (mut loaded, mut rejected) = (0, 0);
        for source in &mut load.sources {
            let input = &source.input;
            let Some(parts) = by_source.remove(&input.location) else { continue };
            let content = input.content()?;
            for part in parts {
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
