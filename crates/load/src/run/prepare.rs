//! From a job's names and patterns to tables and inputs that are ready to load.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::Invocation;
use super::migrate::Migration;
use crate::db::{Connection, Table, session_zone};
use crate::inspect::{Estimate, infer_columns, inspect};
use crate::job::{Job, Load};
use crate::layout::Content;
use crate::load::{Source, TableLoad};
use crate::report::{Report, TableSummary};
use crate::source::{Input, Listing, SourceServer, find_inputs};

/// A load whose inputs have been found.
pub struct Planned {
    pub load: Load,
    pub inputs: Vec<Input>,
}

impl Planned {
    pub fn locations(&self) -> Vec<&str> {
        self.inputs.iter().map(|input| input.location.as_str()).collect()
    }
}

pub fn plan(job: &Job, report: &Report, connection: &mut Connection) -> Result<(Vec<Planned>, Option<Migration>)> {
    let Some(uri) = &job.from else {
        let plan = |load: &Load| Ok(Planned { load: load.clone(), inputs: find_inputs(load)? });
        return Ok((job.loads.iter().map(plan).collect::<Result<_>>()?, None));
    };
    let mut server = SourceServer::connect(uri)?;
    if !server.shares_snapshot() {
        report.warn("the source server cannot share a snapshot, so each table is read as of its own moment");
    }
    let dump = job.loads.iter().any(|load| load.create.is_some() && !load.columns_only).then(|| server.dump(uri));
    let (mut loads, listing, takes_all): (VecDeque<_>, _, _) = match job.loads.as_slice() {
        [all] if all.table.is_empty() => {
            let listing = server.list(all.pattern.as_ref())?;
            ensure!(!listing.roots.is_empty(), "the source server has no table to copy");
            let loads = listing.roots.iter().map(|table| Load { table: table.clone(), ..all.clone() }).collect();
            (loads, listing, all.pattern.is_none())
        }
        loads => (loads.iter().cloned().collect(), Listing::default(), false),
    };
    for (name, _) in &listing.columnless {
        let what = if matches!(dump, Some(Ok(_))) { "any rows of " } else { "" };
        report.warn(format_args!("not carried over: {what}{name}, which has no columns"));
    }
    let is_same_database = server.is_also(connection)?;
    let (mut planned, mut names) = (Vec::new(), HashSet::new());
    while let Some(load) = loads.pop_front() {
        ensure!(load.sources.len() <= 1, "with --from, a table has one source");
        let full_name = Table::full_name(connection, &load.table)?;
        let defined_as = matches!(dump, Some(Ok(_))).then_some(full_name.as_str());
        let input = server.input(load.sources.first().unwrap_or(&load.table), defined_as)?;
        let target = if is_same_database { Table::find(connection, &load.table)? } else { None };
        ensure!(target.is_none_or(|target| target.name != input.name), "{} would be copied into itself", input.name);
        if names.insert(full_name) {
            let heirs = input.remote().into_iter().flat_map(|remote| &remote.heirs);
            loads.extend(heirs.map(|heir| Load { table: heir.clone(), sources: Vec::new(), ..load.clone() }));
            planned.push(Planned { load, inputs: vec![input] });
        }
    }
    for child in listing.wider_children.iter().filter(|child| !names.contains(*child)) {
        report.warn(format_args!(
            "{child} is copied only as part of its parent, without its own columns; --table copies it whole"
        ));
    }
    Ok((planned, Some(Migration { server, dump, takes_all, columnless: listing.columnless })))
}

impl Invocation<'_> {
    pub(super) fn prepare(&self, connection: &mut Connection, planned: Vec<Planned>) -> Result<Vec<TableLoad>> {
        planned.into_iter().map(|planned| self.prepare_table(connection, planned)).collect()
    }

    fn prepare_table(&self, connection: &mut Connection, Planned { load, inputs }: Planned) -> Result<TableLoad> {
        let mut table = Table::find(connection, &load.table)?;
        if let (None, Some(method)) = (&table, &load.create) {
            self.report.timed("create", &load.table, || {
                let (columns, notes) = infer_columns(&inputs, &load.reading)?;
                notes.iter().for_each(|note| self.report.note(note));
                self.report.note(Table::create(connection, &load.table, &columns, method)?);
                Ok(())
            })?;
            table = Table::find(connection, &load.table)?;
        }
        let table = table.with_context(|| format!("table {} does not exist; --create makes it", load.table))?;
        if load.disable_triggers {
            let may =
                "SELECT set_config('session_replication_role', current_setting('session_replication_role'), true)";
            connection.query(may, &[]).context("--disable-triggers")?;
            self.report
                .warn(format_args!("triggers on {} will not fire, and its foreign keys go unchecked", table.name));
        }

        let (mut sources, mut estimate) = (Vec::new(), Estimate::default());
        let (mut zone, mut unused_folders) = (None, BTreeSet::new());
        for input in inputs {
            let mut inspection = inspect(&input, &load.reading, &table.columns)?;
            unused_folders.extend(inspection.unused_folders);
            if let Content::Typed(typed) = &mut inspection.layout.content
                && typed.needs_zone
            {
                typed.zone = zone.map_or_else(|| session_zone(connection).map(Arc::new), Ok)?;
                zone = Some(Arc::clone(&typed.zone));
            }
            if !inspection.choices.is_empty() {
                self.report.note(format_args!("{}: {}", input.name, inspection.choices.join("; ")));
            }
            estimate.bytes += inspection.estimate.bytes;
            estimate.lines += inspection.estimate.lines;
            sources.push(Source::new(input, inspection.layout));
        }
        for name in unused_folders {
            self.report.warn(format_args!(
                "{} has no column \"{name}\", so the folders' values for it are left out",
                table.name
            ));
        }
        let id = self.report.add_table(TableSummary {
            table: table.name.clone(),
            files: sources.len(),
            ..Default::default()
        });
        let mut load = TableLoad { load, table, sources, estimate, id };
        self.resume(connection, &mut load)?;
        Ok(load)
    }
}
