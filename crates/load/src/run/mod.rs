//! One run of the program, from the first step to the last.
//!
//! A run opens with one transaction: the steps before, new tables, the inspection of every input, dropped indexes.
//! So an input that is refused leaves no trace. That transaction then either goes on to hold the whole load, or
//! commits, after which batches commit one by one and the journal knows which have.

mod migrate;
mod prepare;
mod rebuild;
mod resume;
mod steps;

use std::hash::Hasher;
use std::ops::Range;

use anyhow::{Context, Result};
use migrate::Migration;
use prepare::Planned;
use twox_hash::XxHash3_64;

use crate::db::indexes::Rebuild;
use crate::db::journal::{Journal, Progress, RunKey, Saved};
use crate::db::{Connection, Crew, Login};
use crate::job::Job;
use crate::load::{Commit, TableLoad};
use crate::report::Report;

/// The lines of a source that is loaded whole.
const WHOLE_SOURCE: Range<u64> = 0..i64::MAX as u64;

struct Invocation<'a> {
    job: &'a Job,
    report: &'a Report,
    login: Login,
    key: RunKey,
    journal: Option<Journal>,
}

pub fn run(job: &Job, report: &Report) -> Result<()> {
    let mut login = job.login.clone();
    let mut connection = Connection::open_asking(&mut login, job.may_ask_password)?;
    configure(&mut connection, job)?;
    let (planned, mut migration) = prepare::plan(job, report, &mut connection)?;
    let key = run_key(&planned);
    if !planned.iter().flat_map(|planned| &planned.inputs).any(|input| input.is_pipe()) && !job.dry_run {
        key.claim(&mut connection, || report.note("waiting for another run of this command to end"))?;
    }
    let journal = Journal::find(&mut connection)?;
    Invocation { job, report, login, key, journal }.execute(&mut connection, planned, migration.as_mut())
}

fn configure(connection: &mut Connection, job: &Job) -> Result<()> {
    // Otherwise a killed run's index build would go on to its end, with the next run waiting for it.
    if connection.server_version() >= 140000 {
        connection.execute("SET client_connection_check_interval = '1s'")?;
    }
    for (name, value) in &job.settings {
        connection
            .query("SELECT set_config($1, $2, false)", &[name, value])
            .with_context(|| format!("--set {name}"))?;
    }
    Ok(())
}

fn drop_journal_if_unused(connection: &mut Connection, journal: &Journal) -> Result<()> {
    connection.begin()?;
    journal.drop_if_unused(connection)?;
    Ok(connection.execute("COMMIT")?)
}

fn run_key(planned: &[Planned]) -> RunKey {
    let mut hasher = XxHash3_64::new();
    for planned in planned {
        hasher.write(planned.load.table.as_bytes());
        planned.locations().iter().for_each(|location| hasher.write(location.as_bytes()));
    }
    RunKey(hasher.finish() as i32)
}

impl Invocation<'_> {
    fn connect(&self) -> Result<Connection> {
        let mut connection =
            Connection::open(&self.login).context("cannot open another connection; --jobs sets their number")?;
        configure(&mut connection, self.job)?;
        self.key.join(&mut connection)?;
        Ok(connection)
    }

    fn execute(
        &mut self,
        connection: &mut Connection,
        planned: Vec<Planned>,
        migration: Option<&mut Migration>,
    ) -> Result<()> {
        connection.begin()?;
        planned.iter().try_for_each(|planned| self.revise_journal(connection, planned))?;
        let steps_run = self.run_before(connection, &planned[0])?;
        let definitions =
            migration.map_or(Ok(Vec::new()), |migration| self.create_schema(connection, &planned, migration))?;
        let loads = self.prepare(connection, planned)?;
        let is_journaled = self.open_journal(connection, &loads)?;
        let rebuilds = self.clear_tables(connection, &loads, is_journaled)?;

        let inputs = || loads.iter().flat_map(|load| &load.sources).map(|source| &source.input);
        let is_sized = !inputs().any(|input| input.is_pipe() || input.remote().is_some());
        self.report.start_bar(is_sized.then(|| inputs().map(|input| input.size()).sum()));
        match self.journal.as_ref().filter(|_| is_journaled) {
            Some(journal) => {
                for step in steps_run {
                    journal.record_step(connection, &loads[0].table, &loads[0].locations(), &step)?;
                }
                for definition in &definitions {
                    journal.save_rebuild(connection, &loads[0].table, Saved::Definition, definition)?;
                }
                connection.execute("COMMIT")?;
                self.load_in_batches(connection, journal, &loads)?;
                connection.begin()?;
                self.finish(connection, &loads, || {})
            }
            None => {
                let unload = || loads.iter().for_each(|load| self.report.unload(load.id));
                self.load_in_one_transaction(connection, &loads, &rebuilds, &definitions).inspect_err(|_| unload())?;
                self.finish(connection, &loads, unload)
            }
        }
    }

    /// Decides whether the load commits in batches, and if so makes sure that there is a journal.
    fn open_journal(&mut self, connection: &mut Connection, loads: &[TableLoad]) -> Result<bool> {
        let job = self.job;
        let has_pipe = loads.iter().flat_map(|load| &load.sources).any(|source| source.input.is_pipe());
        let has_nothing_to_gain = match loads {
            [only] if job.from.is_some() => only.load.drop_indexes.is_none(),
            _ => {
                job.from.is_none()
                    && !has_pipe
                    && loads.iter().all(|load| load.is_small(job) && load.load.drop_indexes.is_none())
            }
        };
        let reason = if job.single_transaction || job.dry_run || has_nothing_to_gain {
            return Ok(false);
        } else if loads.iter().any(|load| load.load.truncate) {
            "--truncate keeps the old rows until all the new ones are in".to_owned()
        } else if has_pipe {
            "a pipe cannot be read again".to_owned()
        } else if let Some(load) = loads.iter().find(|load| !load.table.is_durable) {
            format!("{} is not a logged table", load.table.name)
        } else {
            if self.journal.is_none() {
                self.journal = Journal::create(connection, &loads[0].table)?;
            }
            if self.journal.is_some() {
                return Ok(true);
            }
            "this role cannot create a table in which to record progress".to_owned()
        };
        self.report.note(format_args!("loading in one transaction, since {reason}"));
        Ok(false)
    }

    fn load_in_one_transaction(
        &self,
        connection: &mut Connection,
        loads: &[TableLoad],
        dropped: &[Rebuild],
        definitions: &[Rebuild],
    ) -> Result<()> {
        let mut crew = Crew { own: connection, connect: &|| self.connect(), jobs: 1 };
        for load in self.in_waves(loads).into_iter().flatten() {
            self.load_whole(crew.own, load)?;
        }
        if !self.job.dry_run {
            dropped.iter().try_for_each(|rebuild| self.rebuild(crew.own, rebuild))?;
            self.restore_indexes(&mut crew, loads)?;
            self.finish_migration(&mut crew, loads, definitions)?;
        }
        Ok(())
    }

    /// Loads a table within the connection's transaction.
    fn load_whole(&self, connection: &mut Connection, load: &TableLoad) -> Result<()> {
        if load.sources.iter().all(|source| source.done == [WHOLE_SOURCE]) {
            return Ok(());
        }
        load.run(
            self.job,
            self.report,
            Commit::ByCaller,
            &mut Crew { own: connection, connect: &|| self.connect(), jobs: 1 },
        )
    }

    fn load_in_batches(&self, connection: &mut Connection, journal: &Journal, loads: &[TableLoad]) -> Result<()> {
        let mut crew = Crew { own: connection, connect: &|| self.connect(), jobs: self.job.jobs };
        let loaded = self.in_waves(loads).into_iter().try_for_each(|wave| match self.job.from {
            None => {
                wave.iter().try_for_each(|load| load.run(self.job, self.report, Commit::EachBatch(journal), &mut crew))
            }
            Some(_) => crew.share_all(wave, |connection, load| {
                self.copy_table(connection, journal, load).inspect_err(|_| self.report.unload(load.id))
            }),
        });
        // The table needs its indexes whether or not the load gets finished.
        crew.own.abandon_transaction();
        let restored = self.restore_indexes(&mut crew, loads);
        if loaded.is_err() {
            if restored.is_err() && loads.iter().any(|load| load.load.drop_indexes.is_some()) {
                self.report.warn("indexes are still missing; the next load into the table restores them");
            }
            self.report.note("what is committed is recorded, and the same command loads the rest");
            // Nothing may have been committed, and the failure is the one to report.
            drop_journal_if_unused(crew.own, journal).ok();
        }
        loaded.and(restored)?;
        self.finish_migration(&mut crew, loads, &[])
    }

    /// A remote table gives its rows in no fixed order, so it is copied whole or not at all.
    fn copy_table(&self, connection: &mut Connection, journal: &Journal, load: &TableLoad) -> Result<()> {
        let source = &load.sources[0];
        if source.done.is_empty() {
            connection.begin()?;
            self.load_whole(connection, load)?;
            let mut counts = Default::default();
            self.report.update(load.id, |table| counts = (table.counts.loaded, table.counts.rejected));
            let (input, (loaded, rejected)) = (&source.input, counts);
            let progress = Progress {
                source: input.location.clone(),
                content: input.content()?,
                lines: WHOLE_SOURCE,
                loaded,
                rejected,
            };
            journal.record_progress(connection, &load.table, &progress)?;
            connection.execute("COMMIT")?;
        }
        Ok(())
    }

    /// Groups copied tables so that each comes after those that it refers to. A job's tables keep their order.
    fn in_waves<'a>(&self, loads: &'a [TableLoad]) -> Vec<Vec<&'a TableLoad>> {
        let (mut waves, mut waiting): (Vec<_>, Vec<_>) = (Vec::new(), loads.iter().collect());
        while !waiting.is_empty() {
            let is_ready = |load: &&TableLoad| {
                let awaits = |other: &&TableLoad| {
                    other.table.oid != load.table.oid && load.table.references.contains(&other.table.oid)
                };
                self.job.from.is_none() || !waiting.iter().any(awaits)
            };
            let (mut ready, mut later): (Vec<_>, Vec<_>) = waiting.iter().copied().partition(is_ready);
            // Tables that refer to each other have no right order.
            if ready.is_empty() {
                ready.push(later.remove(0));
            }
            waves.push(ready);
            waiting = later;
        }
        waves
    }
}
