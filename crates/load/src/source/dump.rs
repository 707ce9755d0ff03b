//! Another server's schema, as `pg_dump` gives it, and the part of it that a copy of some tables needs.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// What the copy leaves out, as both programs name it.
const OMISSIONS: [&str; 6] = [
    "--no-owner",
    "--no-tablespaces",
    "--no-table-access-method",
    "--no-publications",
    "--no-subscriptions",
    "--no-security-labels",
];
/// The kinds of entry that are part of what they depend on.
const PARTS: [&str; 16] = [
    "ACL",
    "CHECK CONSTRAINT",
    "COMMENT",
    "CONSTRAINT",
    "DEFAULT",
    "FK CONSTRAINT",
    "INDEX",
    "INDEX ATTACH",
    "POLICY",
    "ROW SECURITY",
    "RULE",
    "SEQUENCE",
    "SEQUENCE OWNED BY",
    "STATISTICS",
    "TABLE ATTACH",
    "TRIGGER",
];
const ENTRY_START: &str = "\n--\n-- TOC entry ";

pub struct Entry {
    id: u32,
    pub oid: String,
    dependencies: Vec<u32>,
    pub kind: String,
    pub schema: String,
    pub name: String,
    pub sql: String,
    pub follows_rows: bool,
}

/// The entries, in an order in which they can run.
pub struct Dump(Vec<Entry>);

/// Runs one of PostgreSQL's programs: the one that is installed beside this one, or else the one on the path.
fn output_of(program: &str, arguments: &[&str]) -> Result<String> {
    let beside = std::env::current_exe().map(|own| own.with_file_name(program)).ok().filter(|path| path.is_file());
    let mut command = Command::new(beside.unwrap_or_else(|| PathBuf::from(program)));
    let output =
        command.args(arguments).stdin(Stdio::null()).output().with_context(|| format!("cannot run {program}"))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim_end());
    String::from_utf8(output.stdout).context("the schema is not valid UTF-8")
}

impl Dump {
    pub(super) fn take(uri: &str, snapshot: Option<&str>) -> Result<Self> {
        let archive = tempfile::NamedTempFile::new()?;
        let path = archive.path().to_str().context("TMPDIR is not valid UTF-8")?;
        let mut arguments =
            vec!["--dbname", uri, "--file", path, "--format=custom", "--schema-only", "--encoding=UTF8"];
        arguments.extend(["--no-password", "--lock-wait-timeout=60000"]);
        arguments.extend(snapshot.iter().flat_map(|snapshot| ["--snapshot", snapshot]));
        output_of("pg_dump", &arguments)?;
        let mut entries = Vec::new();
        for (section, follows_rows) in [("--section=pre-data", false), ("--section=post-data", true)] {
            let restore =
                |options: &[&str]| output_of("pg_restore", &[&OMISSIONS[..], options, &[section, path]].concat());
            let (script, list) = (restore(&["--verbose", "--file=-"])?, restore(&["--list"])?);
            let mut parts =
                script.rsplit_once("\n-- Completed on ").map_or(script.as_str(), |(body, _)| body).split(ENTRY_START);
            let has_plain_strings =
                parts.next().is_some_and(|start| !start.contains("standard_conforming_strings = off"));
            ensure!(has_plain_strings, "the source has standard_conforming_strings off");
            let parsed: Option<Vec<_>> = parts.map(|text| Entry::parse(text, follows_rows)).collect();
            // Text in a comment or a function could look like the start of an entry.
            let listed = list.lines().filter(|line| !line.is_empty() && !line.starts_with(';')).count();
            entries.extend(
                parsed.filter(|parsed| parsed.len() == listed).context("cannot tell the dump's entries apart")?,
            );
        }
        Ok(Self(entries))
    }

    /// What the tables with these OIDs are made of and need. With `takes_all`, also all that belongs to no other table.
    pub fn select(self, tables: &HashSet<String>, takes_all: bool) -> Vec<Entry> {
        let by_id: HashMap<u32, &Entry> = self.0.iter().map(|entry| (entry.id, entry)).collect();
        let needs =
            |entry: &Entry| entry.dependencies.iter().filter_map(|id| by_id.get(id).copied()).collect::<Vec<_>>();
        // A foreign key depends on the table that it refers to as well as on its own.
        let owners = |entry: &Entry| {
            let mut owners = if PARTS.contains(&entry.kind.as_str()) { needs(entry) } else { Vec::new() };
            let is_own = |table: &&Entry| {
                table.kind == "TABLE"
                    && table.schema == entry.schema
                    && entry.name.starts_with(&format!("{} ", table.name))
            };
            owners.retain(|owner| entry.kind != "FK CONSTRAINT" || is_own(owner));
            owners
        };
        let mut barred = HashSet::new();
        for entry in &self.0 {
            // A default needs its sequence, whichever table owns that.
            let is_others_part =
                entry.kind != "SEQUENCE" && owners(entry).iter().any(|owner| barred.contains(&owner.id));
            if entry.kind == "TABLE" && !tables.contains(&entry.oid) || is_others_part {
                barred.insert(entry.id);
            }
        }
        let mut chosen = HashSet::new();
        loop {
            let count = chosen.len();
            for entry in self.0.iter().filter(|entry| !barred.contains(&entry.id)) {
                let owners = owners(entry);
                let is_seed =
                    entry.kind == "TABLE" || takes_all && !owners.iter().any(|owner| barred.contains(&owner.id));
                // Everything depends on its schema, and only a comment or a privilege is part of it.
                let is_part_of = |owner: &&Entry| match owner.kind.as_str() {
                    _ if matches!(entry.kind.as_str(), "ACL" | "COMMENT") => true,
                    kind => matches!(kind, "TABLE" | "DOMAIN") || PARTS.contains(&kind),
                };
                if is_seed
                    || chosen.contains(&entry.id)
                    || owners.into_iter().filter(is_part_of).any(|owner| chosen.contains(&owner.id))
                {
                    chosen.insert(entry.id);
                    chosen.extend(needs(entry).iter().map(|needed| needed.id).filter(|id| !barred.contains(id)));
                }
            }
            if chosen.len() == count {
                return self.0.into_iter().filter(|entry| chosen.contains(&entry.id)).collect();
            }
        }
    }
}

impl Entry {
    /// Reads `7 (class 1259 OID 16385)`, any `-- Dependencies:`, `-- Name: t; Type: TABLE; Schema: public; Owner: -`,
    /// and the statements.
    fn parse(text: &str, follows_rows: bool) -> Option<Self> {
        let (head, sql) = text.split_once("\n--\n")?;
        let (id, rest) = head.split_once(' ')?;
        let (oid, rest) = rest.split_once(" OID ")?.1.split_once(')')?;
        let (dependencies, title) = rest.split_once("\n-- Name: ")?;
        let (title, schema) = title.rsplit_once("; Owner: ")?.0.rsplit_once("; Schema: ")?;
        let (name, kind) = title.rsplit_once("; Type: ")?;
        Some(Self {
            id: id.parse().ok()?,
            oid: oid.to_owned(),
            dependencies: dependencies.split_whitespace().filter_map(|word| word.parse().ok()).collect(),
            kind: kind.to_owned(),
            schema: schema.to_owned(),
            name: name.to_owned(),
            sql: sql.trim().to_owned(),
            follows_rows,
        })
    }

    /// For messages.
    pub fn title(&self) -> String {
        let schema = if self.schema == "-" { String::new() } else { format!(" in {}", self.schema) };
        format!("{} {}{schema}", self.kind.to_lowercase(), self.name)
    }
}
