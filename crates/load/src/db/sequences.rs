//! The sequences that fill a table's columns. The SQL that reads them suits old source servers too.

use anyhow::Result;

use super::{Connection, Row, Table, quote_identifier};

/// Those that a column owns, and those that its default uses.
const SEQUENCES: &str = "
    SELECT attname, quote_ident(nspname) || '.' || quote_ident(relname)
    FROM (SELECT refobjsubid AS position, objid AS id FROM pg_depend
          WHERE classid = 'pg_class'::regclass AND refclassid = classid AND refobjid = $1::regclass
          UNION
          SELECT adnum, refobjid FROM pg_attrdef d JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
          WHERE refclassid = 'pg_class'::regclass AND adrelid = $1::regclass) used
    JOIN pg_attribute ON attrelid = $1::regclass AND attnum = used.position
    JOIN pg_class s ON s.oid = used.id JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind = 'S'";

/// Moves sequence `$1` past the value `$2`, or up to it if `$3` says that it is not used yet. It never moves back.
const ADVANCE: &str = "
    SELECT setval(seqrelid, $2, $3) FROM pg_sequence
    WHERE seqrelid = $1::regclass AND sign(seqincrement::numeric) * ($2::int8::numeric - $4::numeric) >= $5::bool::int";

/// Where a sequence stands.
#[derive(Clone)]
pub struct Position {
    pub value: String,
    pub is_used: bool,
}

/// Each column that has one, with its sequence's name for SQL.
pub fn sequences_of(connection: &mut Connection, table: &str) -> Result<Vec<(String, String)>> {
    let rows = connection.query(SEQUENCES, &[&table])?;
    Ok(rows.iter().map(|row| (row.text(0).to_owned(), row.text(1).to_owned())).collect())
}

impl Position {
    /// Gives `None` without the right to read it.
    pub fn of(connection: &mut Connection, sequence: &str) -> Result<Option<Self>> {
        Self::query(connection, &format!("SELECT last_value, is_called FROM {sequence}"))
    }

    /// The last value of the sequence that a column of the table holds.
    pub fn in_column(connection: &mut Connection, table: &Table, column: &str, sequence: &str) -> Result<Option<Self>> {
        let rises = connection
            .query_one("SELECT seqincrement > 0 FROM pg_sequence WHERE seqrelid = $1::regclass", &[&sequence])?;
        let last = if rises.flag(0) { "max" } else { "min" };
        Self::query(connection, &format!("SELECT {last}({})::int8, true FROM {}", quote_identifier(column), table.name))
    }

    fn query(connection: &mut Connection, sql: &str) -> Result<Option<Self>> {
        let position = |row: Row| Self { value: row.text(0).to_owned(), is_used: row.flag(1) };
        Ok(connection.try_or_undo(|connection| connection.query_one(sql, &[]))?.map(position))
    }

    /// Returns whether the sequence is now at least this far.
    pub fn apply(&self, connection: &mut Connection, sequence: &str) -> Result<bool> {
        let Some(now) = Self::of(connection, sequence)? else { return Ok(false) };
        let (is_used, was_used) = (self.is_used.to_string(), now.is_used.to_string());
        let advance = |connection: &mut Connection| {
            connection.query(ADVANCE, &[&sequence, &self.value, &is_used, &now.value, &was_used])
        };
        // An empty table has no last value.
        Ok(self.value.is_empty() || connection.try_or_undo(advance)?.is_some())
    }
}
