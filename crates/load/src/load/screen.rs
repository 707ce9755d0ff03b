//! Queries that find all the rows of a batch that break a constraint, at once.
//!
//! COPY stops at the first such row, and a retry for each would be slow and would cut the batch into tiny segment
//! files. A screen may miss rows, which the server then refuses as usual, but it must never blame a good one. So only
//! constraints whose verdict the loader can reproduce exactly get one.

use anyhow::Result;

use crate::db::{Connection, Table};

#[derive(Clone, Copy, PartialEq)]
pub enum Test {
    /// The query gives the rows that are bad.
    Bad,
    /// The query gives the rows that share their key, each with the first row that has it.
    Repeats,
    /// Like `Bad`, but each row that it blames may make others bad. The query ends in its `WHERE` clause.
    Orphans,
}

/// The query reads the relation `pg_aoload_rows`: the columns, and `pg_aoload_row` to tell rows apart.
pub struct Screen {
    /// The SQLSTATE of the violation that it finds.
    pub code: String,
    pub test: Test,
    /// Indexes into the table's columns.
    pub columns: Vec<usize>,
    pub query: String,
    pub reason: String,
    pub reference: Reference,
}

/// For `Orphans`: how a row `r` refers to another.
pub struct Reference {
    /// Lists of columns.
    pub from: String,
    pub to: String,
    /// The condition under which `r` refers to `gone`.
    pub condition: String,
}

pub fn screens_of(connection: &mut Connection, table: &Table) -> Result<Vec<Screen>> {
    let rows = connection.query(include_str!("screens.sql"), &[&table.oid])?;
    let screens = rows.iter().map(|row| Screen {
        code: row.text(0).to_owned(),
        test: match row.text(1) {
            "repeats" => Test::Repeats,
            "orphans" => Test::Orphans,
            _ => Test::Bad,
        },
        query: row.text(2).to_owned(),
        reason: row.text(3).to_owned(),
        columns: row.text(4).split(' ').filter_map(|position| position.parse().ok()).collect(),
        reference: Reference {
            from: row.text(5).to_owned(),
            to: row.text(6).to_owned(),
            condition: row.text(7).to_owned(),
        },
    });
    Ok(screens.collect())
}
