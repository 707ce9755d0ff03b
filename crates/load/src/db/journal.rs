//! The table in which unfinished loads record what they have committed. It exists only while there are some.
//!
//! Every entry is written in the transaction that does what it records, so the two never disagree. Each role has its
//! own table, since a run executes the index definitions that it finds there.

use std::ops::Range;

use anyhow::Result;

use super::indexes::Rebuild;
use super::{Connection, Table, array_literal};

/// The first half of the keys of the loader's advisory locks.
#[derive(Clone, Copy)]
enum Lock {
    /// Shared by all of a role's runs. The journal is dropped only by a run that is alone.
    Journal = 0x616F_6C00,
    /// Held by a run, so that the same command given twice does not load the same part twice at once.
    Run,
    /// Shared by a run's other connections, which may outlive a killed run long enough to commit.
    Helpers,
}

const FIND: &str = "
    SELECT format('%s.%I', relnamespace::regnamespace, relname)
    FROM pg_class JOIN pg_roles ON pg_roles.oid = relowner
    WHERE relname LIKE 'pg\\_aoload\\_progress\\_%' AND relkind = 'r' AND rolname = current_user
    ORDER BY pg_class.oid LIMIT 1";

const DEFINITION: &str = "(
    kind text NOT NULL, target regclass, source text, content text,
    first_line bigint, end_line bigint, loaded bigint, rejected bigint, statement text) USING heap";

/// Lines of one source that a transaction has dealt with.
#[derive(Clone)]
pub struct Progress {
    pub source: String,
    pub content: String,
    pub lines: Range<u64>,
    pub loaded: u64,
    pub rejected: u64,
}

/// SQL that waits for a table's rows.
#[derive(Clone, Copy, PartialEq)]
pub enum Saved {
    /// Restores an index that was dropped.
    Index,
    /// A part of another server's schema.
    Definition,
}

impl Saved {
    fn kind(self) -> &'static str {
        match self {
            Self::Index => "index",
            Self::Definition => "definition",
        }
    }
}

/// Identifies a command, by its tables and sources.
#[derive(Clone, Copy)]
pub struct RunKey(pub i32);

impl RunKey {
    /// Waits until no connection of another run of this command is left. Calls `waiting` if that will take a while.
    pub fn claim(self, connection: &mut Connection, waiting: impl FnOnce()) -> Result<()> {
        let (run, helpers) = (self.arguments(Lock::Run), self.arguments(Lock::Helpers));
        if !connection.query_one(&format!("SELECT pg_try_advisory_lock({run})"), &[])?.flag(0) {
            waiting();
            connection.execute(&format!("SELECT pg_advisory_lock({run})"))?;
        }
        Ok(connection.execute(&format!("SELECT pg_advisory_xact_lock({helpers})"))?)
    }

    pub fn join(self, connection: &mut Connection) -> Result<()> {
        Ok(connection.execute(&format!("SELECT pg_advisory_lock_shared({})", self.arguments(Lock::Helpers)))?)
    }

    fn arguments(self, lock: Lock) -> String {
        format!("{}, ({})::int", lock as i32, i64::from(self.0))
    }
}

fn journal_lock() -> String {
    format!("{}, hashtext(current_user)", Lock::Journal as i32)
}

pub struct Journal {
    name: String,
}

impl Journal {
    /// Finds this role's journal, and keeps other runs from dropping it, or one made later, while the session lasts.
    pub fn find(connection: &mut Connection) -> Result<Option<Self>> {
        connection.execute(&format!("SELECT pg_advisory_lock_shared({})", journal_lock()))?;
        Ok(connection.query(FIND, &[])?.first().map(|row| Self { name: row.text(0).to_owned() }))
    }

    /// Creates the journal beside `table`, or else in the current schema. Gives `None` if the role may do neither.
    pub fn create(connection: &mut Connection, table: &Table) -> Result<Option<Self>> {
        let place = "SELECT quote_ident(current_schema()), oid FROM pg_roles WHERE rolname = current_user";
        let place = connection.query_one(place, &[])?;
        for schema in [Some(table.schema.as_str()), place.optional(0)].into_iter().flatten() {
            let name = format!("{schema}.pg_aoload_progress_{}", place.text(1));
            // A publication of all tables refuses deletes from a table without a replica identity.
            let sql = format!("CREATE TABLE {name} {DEFINITION}; ALTER TABLE {name} REPLICA IDENTITY FULL");
            if connection.try_or_undo(|connection| connection.execute(&sql))?.is_some() {
                return Ok(Some(Self { name }));
            }
            // Another run may have made it just now.
            if let Some(journal) = Self::find(connection)? {
                return Ok(Some(journal));
            }
        }
        Ok(None)
    }

    /// Drops the journal if no run needs it any longer.
    pub fn drop_if_unused(&self, connection: &mut Connection) -> Result<()> {
        let name = &self.name;
        let alone = connection.query_one(&format!("SELECT pg_try_advisory_xact_lock({})", journal_lock()), &[])?;
        let needed = format!("SELECT EXISTS (SELECT FROM {name} WHERE target::oid IN (SELECT oid FROM pg_class))");
        if alone.flag(0) && !connection.query_one(&needed, &[])?.flag(0) {
            connection.execute(&format!("DROP TABLE {name}"))?;
        }
        Ok(())
    }

    pub fn record_progress(&self, connection: &mut Connection, table: &Table, progress: &Progress) -> Result<()> {
        let Progress { source, content, lines, loaded, rejected } = progress;
        let sql = format!(
            "INSERT INTO {} VALUES ('rows', $1::oid, $2, $3, {}, {}, {loaded}, {rejected})",
            self.name, lines.start, lines.end
        );
        connection.query(&sql, &[&table.oid, source, content])?;
        Ok(())
    }

    /// The progress of all unfinished loads into the table, in order of lines.
    pub fn progress(&self, connection: &mut Connection, table: &Table) -> Result<Vec<Progress>> {
        let sql = format!(
            "SELECT source, content, first_line, end_line, loaded, rejected FROM {}
             WHERE kind = 'rows' AND target = $1::oid ORDER BY first_line",
            self.name
        );
        let rows = connection.query(&sql, &[&table.oid])?;
        let progress = rows.iter().map(|row| Progress {
            source: row.text(0).to_owned(),
            content: row.text(1).to_owned(),
            lines: row.number(2)..row.number(3),
            loaded: row.number(4),
            rejected: row.number(5),
        });
        Ok(progress.collect())
    }

    pub fn rename_source(&self, connection: &mut Connection, table: &Table, old: &str, new: &str) -> Result<()> {
        let sql = format!("UPDATE {} SET source = $3 WHERE target = $1::oid AND source = $2", self.name);
        connection.query(&sql, &[&table.oid, &old, &new])?;
        Ok(())
    }

    /// Forgets the progress and the steps of loads of these sources into the table.
    pub fn forget(&self, connection: &mut Connection, table: &str, sources: &[&str]) -> Result<()> {
        let sql = format!(
            "DELETE FROM {} WHERE kind IN ('rows', 'step') AND target = to_regclass($1) AND source = ANY ($2)",
            self.name
        );
        connection.query(&sql, &[&table, &array_literal(sources.iter().map(Some))])?;
        Ok(())
    }

    /// Forgets which rows any load has put in the table, once they are gone from it.
    pub fn forget_rows(&self, connection: &mut Connection, table: &Table) -> Result<()> {
        let sql = format!("DELETE FROM {} WHERE kind = 'rows' AND target = $1::oid", self.name);
        connection.query(&sql, &[&table.oid])?;
        Ok(())
    }

    pub fn record_step(&self, connection: &mut Connection, table: &Table, sources: &[&str], step: &str) -> Result<()> {
        let sql = format!("INSERT INTO {} SELECT 'step', $1::oid, unnest($2::text[]), md5($3)", self.name);
        connection.query(&sql, &[&table.oid, &array_literal(sources.iter().map(Some)), &step])?;
        Ok(())
    }

    /// Whether an unfinished load of any of these sources into the table has run the step.
    pub fn has_step(&self, connection: &mut Connection, table: &str, sources: &[&str], step: &str) -> Result<bool> {
        let sql = format!(
            "SELECT EXISTS (SELECT FROM {} WHERE kind = 'step' AND target = to_regclass($1)
                                             AND source = ANY ($2) AND content = md5($3))",
            self.name
        );
        Ok(connection.query_one(&sql, &[&table, &array_literal(sources.iter().map(Some)), &step])?.flag(0))
    }

    pub fn save_rebuild(
        &self,
        connection: &mut Connection,
        table: &Table,
        saved: Saved,
        rebuild: &Rebuild,
    ) -> Result<()> {
        let sql = format!(
            "INSERT INTO {} (kind, target, source, first_line, statement) VALUES ($4, $1::oid, $2, {}, $3)",
            self.name, rebuild.stage
        );
        connection.query(&sql, &[&table.oid, &rebuild.index, &rebuild.sql, &saved.kind()])?;
        Ok(())
    }

    pub fn rebuilds(&self, connection: &mut Connection, table: &Table, saved: Saved) -> Result<Vec<Rebuild>> {
        let sql = format!(
            "SELECT source, first_line, statement FROM {} WHERE kind = $2 AND target = $1::oid ORDER BY 2, 1",
            self.name
        );
        Ok(connection.query(&sql, &[&table.oid, &saved.kind()])?.iter().map(Rebuild::from_row).collect())
    }

    /// Removes a saved rebuild for this transaction to do. Returns false if another run has done it.
    pub fn take_rebuild(&self, connection: &mut Connection, table: &Table, rebuild: &Rebuild) -> Result<bool> {
        let sql = format!("DELETE FROM {} WHERE target = $1::oid AND statement = $2 RETURNING 1", self.name);
        Ok(!connection.query(&sql, &[&table.oid, &rebuild.sql])?.is_empty())
    }
}
