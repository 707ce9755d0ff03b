//! From a job's names and patterns to tables and inputs that are ready to load.

use anyhow::{Context, Result, ensure};

use super::Run;
use crate::db::{Connection, Table};
use crate::inspect::{Estimate, infer_columns, inspect};
use crate::job::{Job, Load};
use crate::load::{Source, TableLoad};
use crate::report::{Report, TableSummary};
use crate::source::{Input, SourceServer, find_inputs};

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

pub fn plan(job: &Job, report: &Report, connection: &mut Connection) -> Result<(Vec<Planned>, Option<SourceServer>)> {
    let Some(uri) = &job.from else {
        let plan = |load: &Load| Ok(Planned { load: load.clone(), inputs: find_inputs(load)? });
        return Ok((job.loads.iter().map(plan).collect::<Result<_>>()?, None));
    };
    let mut server = SourceServer::connect(uri)?;
    if !server.shares_snapshot() {
        report.warn("the source server cannot share a snapshot, so each table is read as of its own moment");
    }
    let loads = match job.loads.as_slice() {
        [all] if all.table.is_empty() => {
            let (names, children) = server.table_names(all.pattern.as_ref())?;
            for child in children {
                report.warn(format_args!(
                    "{child} is copied only as part of its parent, without its own columns; --table copies it whole"
                ));
            }
            ensure!(!names.is_empty(), "the source server has no table to copy");
            names.into_iter().map(|table| Load { table, ..all.clone() }).collect()
        }
        loads => loads.to_vec(),
    };
    let is_same_database = server.is_also(connection)?;
    let mut planned = Vec::new();
    for load in loads {
        ensure!(load.sources.len() <= 1, "with --from, a table has one source");
        let input = server.input(load.sources.first().unwrap_or(&load.table))?;
        let target = if is_same_database { Table::find(connection, &load.table)? } else { None };
        ensure!(target.is_none_or(|target| target.name != input.name), "{} would be copied into itself", input.name);
        planned.push(Planned { load, inputs: vec![input] });
    }
    Ok((planned, Some(server)))
}

impl Run<'_> {
    pub(super) fn prepare(&self, connection: &mut Connection, planned: Vec<Planned>) -> Result<Vec<TableLoad>> {
        planned.into_iter().map(|planned| self.prepare_table(connection, planned)).collect()
    }

    fn prepare_table(&self, connection: &mut Connection, Planned { load, inputs }: Planned) -> Result<TableLoad> {
        let mut table = Table::find(connection, &load.table)?;
        if let (None, Some(method)) = (&table, &load.create) {
            self.report.timed("create", &load.table, || {
                let columns = infer_columns(&inputs, &load.reading)?;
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
        for input in inputs {
            let inspection = inspect(&input, &load.reading, &table.columns)?;
            if !inspection.choices.is_empty() {
                self.report.note(format_args!("{}: {}", input.name, inspection.choices.join("; ")));
            }
            estimate.bytes += inspection.estimate.bytes;
            estimate.lines += inspection.estimate.lines;
            sources.push(Source::new(input, inspection.layout));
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
