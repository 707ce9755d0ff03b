//! Tables on another server. The SQL here is old enough for Greenplum, which descends from PostgreSQL 8.

use std::collections::{HashMap, HashSet};
use std::io::Read;

use anyhow::{Context, Result, ensure};

use super::{Dump, Input, Origin, produced};
use crate::cli::Format;
use crate::db::sequences::{Position, sequences_of};
use crate::db::{Connection, Login, NewColumn, Row, quote_identifier};
use crate::typed::DataType;

/// Values are written so that they read back the same under any settings.
const BEGIN: &str = "SET DateStyle = ISO; SET statement_timeout = 0; BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
/// Settings that only newer servers have, or allow that value of, each with the version that brought it.
const LATER_SETTINGS: [(i32, &str); 6] = [
    (0, "SET extra_float_digits = 2"),
    (80400, "SET IntervalStyle = iso_8601"),
    (90000, "SET extra_float_digits = 3"),
    // A reader could otherwise queue for ever behind DDL that waits for the snapshot's holder.
    (90300, "SET lock_timeout = '1min'"),
    // A policy would otherwise leave rows out without a word.
    (90500, "SET row_security = off"),
    (90600, "SET idle_in_transaction_session_timeout = 0"),
];

/// The tables that users made, and whether each has columns, and any that it does not inherit.
const ALL_TABLES: &str = "
    SELECT quote_ident(nspname) || '.' || quote_ident(relname), c.oid,
           EXISTS (SELECT 1 FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
           EXISTS (SELECT 1 FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attinhcount = 0)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND nspname !~ '^(pg_|gp_toolkit$|information_schema$)' AND relname !~ '^pg_aoload_'
      AND NOT EXISTS (SELECT 1 FROM pg_depend WHERE objid = c.oid AND deptype = 'e')
    ORDER BY 1";

const COLUMNS: &str = "
    SELECT attname, format_type(atttypid, atttypmod), quote_ident(nspname) || '.' || quote_ident(relname), c.oid, relkind
    FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
    WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped
    ORDER BY attnum";

const CHILDREN: &str = "
    SELECT c.oid, quote_ident(nspname) || '.' || quote_ident(relname), relkind
    FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid JOIN pg_namespace n ON n.oid = relnamespace
    WHERE inhparent = $1::oid ORDER BY 2";

/// Holds the snapshot from which all tables are read, for as long as it lives.
pub struct SourceServer {
    connection: Connection,
    login: Login,
    snapshot: Option<String>,
    has_unknown_encoding: bool,
}

/// The tables that match a pattern.
#[derive(Default)]
pub struct Listing {
    /// Those to copy. Reading one reads its partitions and children too.
    pub roots: Vec<String>,
    /// The children that have columns of their own.
    pub wider_children: Vec<String>,
    /// The names and OIDs of those that have no column to copy.
    pub columnless: Vec<(String, String)>,
}

pub struct RemoteTable {
    login: Login,
    snapshot: Option<String>,
    name: String,
    pub columns: Vec<NewColumn>,
    /// Where the sequences of its columns stand.
    pub positions: Vec<(String, Position)>,
    /// Its own, and those of its partitions.
    pub oids: Vec<String>,
    /// Whether its copy is made from the source's schema.
    pub keeps_definition: bool,
    /// The tables that inherit from it and are copied on their own, so that its rows do not include theirs.
    pub heirs: Vec<String>,
    /// A database in SQL_ASCII holds bytes of any encoding.
    pub(super) has_unknown_encoding: bool,
}

fn begin(login: &Login) -> Result<Connection> {
    let mut connection = Connection::open(login).context("cannot connect to the source server")?;
    let version = connection.server_version();
    for (_, setting) in LATER_SETTINGS.iter().filter(|(since, _)| version >= *since) {
        connection.execute(setting)?;
    }
    connection.execute(BEGIN)?;
    Ok(connection)
}

impl SourceServer {
    pub fn connect(uri: &str) -> Result<Self> {
        let login = Login::default().with("dbname", Some(uri));
        let mut connection = begin(&login)?;
        // A savepoint cannot guard this, since a subtransaction cannot export a snapshot.
        let snapshot = connection.query_one("SELECT pg_export_snapshot()", &[]).ok().map(|row| row.text(0).to_owned());
        if snapshot.is_none() {
            connection = begin(&login)?;
        }
        let has_unknown_encoding = connection.query_one("SHOW server_encoding", &[])?.text(0) == "SQL_ASCII";
        Ok(Self { connection, login, snapshot, has_unknown_encoding })
    }

    pub fn dump(&self, uri: &str) -> Result<Dump> {
        Dump::take(uri, self.snapshot.as_deref())
    }

    pub fn position_of(&mut self, sequence: &str) -> Result<Option<Position>> {
        Position::of(&mut self.connection, sequence)
    }

    /// The table's children, their children and so on.
    fn descendants(&mut self, oid: &str) -> Result<Vec<Row>> {
        let (mut found, mut next) = (self.connection.query(CHILDREN, &[&oid])?, 0);
        while let Some(child) = found.get(next) {
            let children = self.connection.query(CHILDREN, &[&child.text(0)])?;
            found.extend(children);
            next += 1;
        }
        Ok(found)
    }

    pub fn shares_snapshot(&self) -> bool {
        self.snapshot.is_some()
    }

    /// Whether `other` is connected to the same database, which is when the two see the same advisory locks.
    pub fn is_also(&mut self, other: &mut Connection) -> Result<bool> {
        let key =
            other.query_one("SELECT key, pg_advisory_lock(key) FROM (SELECT (random() * 9e18)::int8 AS key) k", &[])?;
        let probe = "SELECT pg_try_advisory_lock($1::int8)";
        let probe = self.connection.try_or_undo(|connection| connection.query_one(probe, &[&key.text(0)]))?;
        Ok(probe.is_some_and(|locked| !locked.flag(0)))
    }

    pub fn list(&mut self, pattern: Option<&glob::Pattern>) -> Result<Listing> {
        let mut tables = self.connection.query(ALL_TABLES, &[])?;
        tables.retain(|table| pattern.is_none_or(|pattern| pattern.matches(table.text(0))));
        let (tables, columnless): (Vec<_>, Vec<_>) = tables.iter().partition(|table| table.flag(2));
        let links = self.connection.query("SELECT inhparent, inhrelid FROM pg_inherits", &[])?;
        let mut children: HashMap<_, Vec<_>> = HashMap::new();
        links.iter().for_each(|link| children.entry(link.text(0)).or_default().push(link.text(1)));
        let (mut covered, mut waiting) = (HashSet::new(), Vec::from_iter(tables.iter().map(|table| table.text(1))));
        while let Some(parent) = waiting.pop() {
            waiting.extend(children.get(parent).into_iter().flatten().filter(|&&child| covered.insert(child)));
        }
        let (inner, roots): (Vec<&Row>, Vec<&Row>) = tables.iter().partition(|table| covered.contains(table.text(1)));
        let name = |table: &Row| table.text(0).to_owned();
        Ok(Listing {
            roots: roots.into_iter().map(name).collect(),
            wider_children: inner.into_iter().filter(|table| table.flag(3)).map(name).collect(),
            columnless: columnless.into_iter().map(|table| (name(table), table.text(1).to_owned())).collect(),
        })
    }

    /// `defined_as` is the name for which the source's schema is wanted, if it is.
    pub fn input(&mut self, name: &str, defined_as: Option<&str>) -> Result<Input> {
        let rows = self.connection.query(COLUMNS, &[&name]).context("on the source server")?;
        ensure!(!rows.is_empty(), "table {name} on the source server has no columns");
        let name = rows[0].text(2).to_owned();
        // Reading takes a lock, which keeps the table from being truncated or altered before its turn.
        self.connection.execute(&format!("SELECT 1 FROM {name} LIMIT 0")).context("on the source server")?;
        let column =
            |row: &Row| NewColumn { name: row.text(0).to_owned(), data_type: DataType::Named(row.text(1).to_owned()) };
        let mut positions = Vec::new();
        for (column, sequence) in sequences_of(&mut self.connection, &name)? {
            positions.extend(self.position_of(&sequence)?.map(|position| (column, position)));
        }
        let is_wanted = defined_as == Some(&name) && matches!(rows[0].text(4), "r" | "p");
        let descendants = if is_wanted { self.descendants(rows[0].text(3))? } else { Vec::new() };
        // Rows would be routed through a foreign partition, into the very table that they come from.
        let keeps_definition = is_wanted && descendants.iter().all(|child| child.text(2) != "f");
        let all =
            |field| descendants.iter().filter(|_| keeps_definition).map(|child| child.text(field).to_owned()).collect();
        let (mut oids, heirs): (Vec<_>, _) =
            if rows[0].text(4) == "p" { (all(0), Vec::new()) } else { (Vec::new(), all(1)) };
        oids.push(rows[0].text(3).to_owned());
        let table = RemoteTable {
            login: self.login.clone(),
            snapshot: self.snapshot.clone(),
            name: name.clone(),
            columns: rows.iter().map(column).collect(),
            positions,
            oids,
            keeps_definition,
            heirs,
            has_unknown_encoding: self.has_unknown_encoding,
        };
        Ok(Input {
            location: format!("{}:{name}", self.connection.address()),
            name,
            format: Format::Text,
            folders: Vec::new(),
            origin: Origin::Server(table),
        })
    }
}

impl RemoteTable {
    /// Connects when the first row is asked for.
    pub fn rows(&self) -> Box<dyn Read + '_> {
        let mut connection = None;
        produced(move |out| {
            let connection = match &mut connection {
                Some(connection) => connection,
                None => connection.insert(self.start_copy()?),
            };
            Ok(connection.copy_read(out)?)
        })
    }

    fn start_copy(&self) -> Result<Connection> {
        let mut connection = begin(&self.login)?;
        if let Some(snapshot) = &self.snapshot {
            ensure!(snapshot.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'), "odd snapshot name");
            connection.execute(&format!("SET TRANSACTION SNAPSHOT '{snapshot}'"))?;
        }
        let columns: Vec<_> = self.columns.iter().map(|column| quote_identifier(&column.name)).collect();
        // Such a server would only check the bytes, and stop at the first that is not UTF-8.
        if self.has_unknown_encoding {
            connection.execute("SET client_encoding = SQL_ASCII")?;
        }
        let only = if self.heirs.is_empty() { "" } else { "ONLY " };
        connection.execute(&format!("COPY (SELECT {} FROM {only}{}) TO STDOUT", columns.join(", "), self.name))?;
        Ok(connection)
    }
}
