//! Has the server judge the values of a piece that the loader cannot, all of a column's in one statement.

use std::collections::HashMap;

use anyhow::Result;

use super::format::Verdicts;
use crate::db::{Column, Connection, Row, array_literal, quote_literal};
use crate::layout::{Cell, Layout, Rows};

pub struct Questions<'a> {
    layout: &'a Layout,
    columns: &'a [Column],
    /// Whether to include the values of types that can refuse what the loader converts.
    about_all: bool,
    /// For each target, its values to ask about, with the lines that have each.
    values: Vec<HashMap<Vec<u8>, Vec<u64>>>,
    verdicts: Verdicts,
    /// Lines with a value that binary COPY cannot carry.
    doubtful_lines: Vec<u64>,
    scratch: Vec<u8>,
}

impl<'a> Questions<'a> {
    pub fn new(layout: &'a Layout, columns: &'a [Column], about_all: bool) -> Self {
        let (values, (verdicts, doubtful_lines, scratch)) =
            (vec![HashMap::new(); layout.targets.len()], Default::default());
        Self { layout, columns, about_all, values, verdicts, doubtful_lines, scratch }
    }

    pub fn add_row(&mut self, line: u64, rows: &mut Rows) {
        let mut is_doubtful = false;
        for (target, values) in self.layout.targets.iter().zip(&mut self.values) {
            let may_be_refused =
                self.about_all && (self.columns[target.column].is_domain || !target.kind.is_checked_here());
            let is_binary = rows.binary(target).is_some();
            if is_binary && !may_be_refused {
                continue;
            }
            match rows.cell(target) {
                Ok(Cell::Text(text)) => {
                    let converts = is_binary || target.kind.reads(text, &mut self.scratch);
                    if !converts && let Some(reason) = target.kind.refusal(&target.name, text) {
                        self.verdicts.insert(line, reason);
                        return;
                    }
                    is_doubtful |= !converts;
                    if !converts || may_be_refused {
                        values.entry(text.to_vec()).or_default().push(line);
                    }
                }
                Ok(Cell::Escaped(_)) => is_doubtful = true,
                Ok(Cell::Null) | Err(_) => {}
            }
        }
        self.doubtful_lines.extend(is_doubtful.then_some(line));
    }

    /// Also gives the number of good rows that must be sent as text.
    pub fn ask(mut self, connection: &mut Connection) -> Result<(Verdicts, usize)> {
        for (target, values) in self.layout.targets.iter().zip(&self.values).filter(|(_, values)| !values.is_empty()) {
            let (texts, lines): (Vec<_>, Vec<_>) = values.iter().map(|(text, lines)| (text.as_slice(), lines)).unzip();
            for (index, message) in judge(connection, &self.columns[target.column], &texts)? {
                for &line in lines[index] {
                    self.verdicts.entry(line).or_insert_with(|| format!("column \"{}\": {message}", target.name));
                }
            }
        }
        let need_text = self.doubtful_lines.iter().filter(|line| !self.verdicts.contains_key(line)).count();
        Ok((self.verdicts, need_text))
    }
}

/// The positions of the values that the column's type refuses, with the server's messages.
fn judge(connection: &mut Connection, column: &Column, values: &[&[u8]]) -> Result<Vec<(usize, String)>> {
    // One subtransaction runs up to each bad value. A block can take and give values only through a setting.
    let block = format!(
        "DECLARE texts text[] := current_setting('pg_aoload.values'); n int := 1; refused text[]; value {};
         BEGIN
             WHILE n <= cardinality(texts) LOOP
                 BEGIN
                     WHILE n <= cardinality(texts) LOOP value := texts[n]; n := n + 1; END LOOP;
                 EXCEPTION WHEN data_exception OR integrity_constraint_violation THEN
                     refused := array_append(refused, n - 1 || ' ' || SQLERRM); n := n + 1;
                 END;
             END LOOP;
             PERFORM set_config('pg_aoload.values', coalesce(refused, '{{}}')::text, true);
         END",
        column.sql_type
    );
    let block = format!("DO {}", quote_literal(&block));
    let literal = array_literal(values.iter().map(Some));
    let refused = connection.try_or_undo(|connection| {
        connection.query("SELECT set_config('pg_aoload.values', $1, true) IS NULL", &[&literal])?;
        connection.execute(&block)?;
        connection.query("SELECT unnest(current_setting('pg_aoload.values')::text[])", &[])
    })?;
    let verdict = |row: &Row| {
        let (index, message) = row.text(0).split_once(' ')?;
        Some((index.parse().ok()?, message.to_owned()))
    };
    Ok(refused.unwrap_or_default().iter().filter_map(verdict).collect())
}
