//! What `--from` carries over besides the rows: the schema, before them and after them, and the sequences' positions.

use std::collections::HashSet;

use anyhow::{Context, Result};

use super::Invocation;
use super::prepare::Planned;
use crate::db::indexes::{BUILD_STAGE, Rebuild};
use crate::db::journal::Saved;
use crate::db::sequences::{Position, sequences_of};
use crate::db::{Connection, Crew, Table, quote_identifier, quote_literal, require_method};
use crate::load::TableLoad;
use crate::source::{Dump, SourceServer};

/// What a dump's statements expect.
const SETTINGS: &str = "
    SELECT name, setting, pg_catalog.set_config(name, wanted, true)
    FROM pg_catalog.pg_settings JOIN (VALUES ('search_path', ''), ('check_function_bodies', 'off'), ('xmloption', 'content'),
                                             ('standard_conforming_strings', 'on'), ('client_min_messages', 'error'),
                                             ('default_table_access_method', $1)) wanted (name, wanted) USING (name)";

/// The source of a run with `--from`. It holds its snapshot for as long as it lives.
pub struct Migration {
    pub server: SourceServer,
    /// With `--create`: the source's schema, or why it cannot be had.
    pub dump: Option<Result<Dump>>,
    /// Whether the whole database is copied.
    pub takes_all: bool,
    /// The names and OIDs of the tables that are only defined, having no column to copy.
    pub columnless: Vec<(String, String)>,
}

impl Invocation<'_> {
    /// Makes the tables that are missing, with all that they need. Returns what must wait until they have their rows.
    pub(super) fn create_schema(
        &self,
        connection: &mut Connection,
        planned: &[Planned],
        migration: &mut Migration,
    ) -> Result<Vec<Rebuild>> {
        let (Some(dump), Some(method)) = (migration.dump.take(), &planned[0].load.create) else {
            return Ok(Vec::new());
        };
        let (mut tables, mut bare) = (HashSet::new(), Vec::new());
        for Planned { load, inputs } in planned {
            if Table::find(connection, &load.table)?.is_none() {
                match inputs[0].remote().filter(|remote| dump.is_ok() && remote.keeps_definition) {
                    Some(remote) => tables.extend(remote.oids.iter().cloned()),
                    None => bare.push(load.table.as_str()),
                }
            }
        }
        for (name, oid) in &migration.columnless {
            if Table::find(connection, name)?.is_none() {
                tables.insert(oid.clone());
            }
        }
        if !bare.is_empty() {
            let cause = match &dump {
                Ok(_) => {
                    "only a table that keeps its name, and has no foreign partition, keeps its definition".to_owned()
                }
                Err(error) => format!("{error:#}"),
            };
            self.report
                .warn(format_args!("not carried over: all but the columns and types of {}: {cause}", bare.join(", ")));
        }
        let Some(dump) = dump.ok().filter(|_| !tables.is_empty()) else { return Ok(Vec::new()) };
        require_method(connection, method)?;
        self.report.note(
            "not carried over: roles, owners, the database's settings, rows in extensions' tables, tablespaces, \
             large objects, publications, subscriptions and security labels",
        );
        let (mut later, mut refreshes) = (Vec::new(), Vec::new());
        for entry in dump.select(&tables, migration.takes_all) {
            let name = format!("{}.{}", quote_identifier(&entry.schema), quote_identifier(&entry.name));
            let is_build = matches!(entry.kind.as_str(), "INDEX" | "CONSTRAINT");
            let stage = if is_build { BUILD_STAGE } else { BUILD_STAGE + 1 + later.len() as u32 };
            let mut step = Rebuild { index: entry.title(), stage, sql: entry.sql };
            // One that depends on a key is defined only after the rows.
            if entry.kind == "MATERIALIZED VIEW" {
                refreshes.push((format!("the rows of {}", step.index), format!("REFRESH MATERIALIZED VIEW {name}")));
            }
            if entry.follows_rows {
                later.push(step);
                continue;
            }
            if entry.kind == "SEQUENCE" {
                match migration.server.position_of(&name)? {
                    Some(Position { value, is_used }) => {
                        let (name, value) = (quote_literal(&name), quote_literal(&value));
                        step.sql += &format!("\nSELECT setval({name}, {value}, {is_used});");
                    }
                    None => self.report.warn(format_args!("not carried over: the position of {}", step.index)),
                }
            }
            self.define(connection, &step)?;
        }
        let stages = BUILD_STAGE + 1 + later.len() as u32..;
        later.extend(refreshes.into_iter().zip(stages).map(|((index, sql), stage)| Rebuild { index, stage, sql }));
        Ok(later)
    }

    /// Runs a part of the schema in the open transaction. One that this database refuses is reported and left out.
    fn define(&self, connection: &mut Connection, step: &Rebuild) -> Result<()> {
        let method = self.job.loads[0].create.as_deref().unwrap_or("heap");
        connection.execute("SAVEPOINT definition")?;
        let settings = connection.query(SETTINGS, &[&method])?;
        match connection.execute(&step.sql) {
            Ok(()) => {
                for setting in settings {
                    connection.query("SELECT set_config($1, $2, true)", &[&setting.text(0), &setting.text(1)])?;
                }
            }
            Err(error) if error.is_recoverable() && !error.may_pass() => {
                connection.execute("ROLLBACK TO definition")?;
                if error.is_about_a_duplicate() {
                    self.report.note(format_args!("{} exists, and stays as it is", step.index));
                } else {
                    self.report.warn(format_args!("not carried over: {}: {}", step.index, error.reason()));
                }
            }
            Err(error) => return Err(error).with_context(|| format!("cannot create {}", step.index)),
        }
        Ok(connection.execute("RELEASE definition")?)
    }

    /// Once all the rows are in: runs `unsaved` and what the journal holds, and moves the sequences on.
    pub(super) fn finish_migration(&self, crew: &mut Crew, loads: &[TableLoad], unsaved: &[Rebuild]) -> Result<()> {
        if self.job.from.is_none() {
            return Ok(());
        }
        let timed = |connection: &mut Connection, step: &Rebuild| match step.stage {
            BUILD_STAGE => self.report.timed("build index", &step.index, || self.define(connection, step)),
            _ => self.define(connection, step),
        };
        unsaved.iter().try_for_each(|step| timed(crew.own, step))?;
        self.do_saved(crew, loads, Saved::Definition, timed)
            .context("the rows are loaded; run the same command to finish the schema")?;
        crew.own.atomically(|connection| loads.iter().try_for_each(|load| self.advance_sequences(connection, load)))
    }

    fn advance_sequences(&self, connection: &mut Connection, load: &TableLoad) -> Result<()> {
        let source = &load.sources[0];
        for (column, sequence) in sequences_of(connection, &load.table.name)? {
            let Some(target) = source.layout.targets.iter().find(|target| target.name == column) else { continue };
            let Some(remote) = source.input.remote() else { continue };
            let known = remote.positions.iter().find(|(name, _)| *name == remote.columns[target.field].name);
            let position = match known {
                Some((_, position)) => Some(position.clone()),
                None if target.kind.is_text() => None,
                None => Position::in_column(connection, &load.table, &column, &sequence)?,
            };
            if !position.map_or(Ok(false), |position| position.apply(connection, &sequence))? {
                self.report
                    .warn(format_args!("sequence {sequence} may be behind the copied rows; move it on with setval"));
            }
        }
        Ok(())
    }
}
