//! Finds a batch's bad rows before it is sent, so that one COPY can take all the others.
//!
//! A survey costs a second reading, so a load starts without, and looks for each kind of fault once it has met one.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::Result;

use super::format::{Verdicts, Wire};
use super::screen::{Screen, Test};
use super::{Piece, TableLoad};
use crate::db::{Column, Connection, Row, array_literal, quote_identifier};
use crate::layout::{Cell, Notation, Target};

/// Roughly what a verdict takes, with the row that it will become.
const VERDICT_BYTES: usize = 400;

/// What the load has learnt about its rows. Each part only ever changes one way, so retries come to an end.
#[derive(Clone)]
pub struct Caution {
    pub wire: Wire,
    /// Have the server judge the values that the loader cannot convert.
    pub asks_about_doubts: bool,
    /// Have it judge the values of types that the loader does not know, too.
    pub asks_about_all: bool,
    pub screens: Vec<Arc<Screen>>,
    /// Batches have got in each other's way, so only one transaction runs at a time.
    pub takes_turns: bool,
}

pub struct Survey {
    /// For as many of the pieces as fit in memory, and at least one.
    pub verdicts: Vec<Verdicts>,
    pub wire: Wire,
    /// The input has too many good values that only the server can read for binary COPY to pay.
    pub prefers_text: bool,
}

/// The values of one column, end to end.
#[derive(Default)]
struct Values {
    bytes: Vec<u8>,
    /// Each value's end, and whether it is present.
    ends: Vec<(u32, bool)>,
}

impl Values {
    fn push(&mut self, value: Option<&[u8]>) {
        self.bytes.extend_from_slice(value.unwrap_or_default());
        self.ends.push((self.bytes.len() as u32, value.is_some()));
    }

    fn get(&self, index: usize) -> Option<&[u8]> {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before].0);
        let (end, is_present) = self.ends[index];
        is_present.then(|| &self.bytes[start as usize..end as usize])
    }

    fn truncate(&mut self, length: usize) {
        self.ends.truncate(length);
        self.bytes.truncate(self.ends.last().map_or(0, |&(end, _)| end as usize));
    }

    fn memory(&self) -> usize {
        // An array literal, and libpq's copy of it, come on top.
        4 * self.bytes.len() + 16 * self.ends.len()
    }
}

/// The values that screens need, for the rows that have no verdict yet.
#[derive(Default)]
struct Keys {
    /// Each row's piece, and its line within that.
    rows: Vec<(u32, u32)>,
    /// By the table's column.
    columns: BTreeMap<usize, Values>,
}

/// A row that a screen gave.
struct Finding {
    row: usize,
    reason: String,
    /// The same for rows that share their key.
    group: usize,
}

struct Surveyor<'a> {
    connection: &'a mut Connection,
    load: &'a TableLoad,
    pieces: &'a [Piece],
    caution: &'a Caution,
    survey: Survey,
    keys: Keys,
    /// Rows were left out of the keys, so a key that is missing from them may still be there.
    keys_have_gaps: bool,
}

impl Caution {
    fn asks_about_values(&self) -> bool {
        self.asks_about_all || self.asks_about_doubts && self.wire == Wire::Binary
    }
}

/// All the pieces must fill the same columns.
pub fn survey(
    connection: &mut Connection,
    load: &TableLoad,
    pieces: &[Piece],
    caution: &Caution,
    memory_limit: usize,
) -> Result<Survey> {
    let mut survey = Survey { verdicts: Vec::new(), wire: caution.wire, prefers_text: false };
    let targets = &load.sources[pieces[0].source].layout.targets;
    let is_filled = |column: &usize| targets.iter().any(|target| target.column == *column);
    let screens: Vec<&Screen> =
        caution.screens.iter().map(Arc::as_ref).filter(|screen| screen.columns.iter().all(is_filled)).collect();
    if screens.is_empty() && !caution.asks_about_values() {
        survey.verdicts.resize(pieces.len(), Verdicts::new());
        return Ok(survey);
    }
    let columns =
        screens.iter().flat_map(|screen| &screen.columns).map(|&column| (column, Values::default())).collect();
    let keys = Keys { rows: Vec::new(), columns };
    let mut surveyor = Surveyor { connection, load, pieces, caution, survey, keys, keys_have_gaps: false };
    let (mut buffer, mut verdict_count) = (Vec::new(), 0);
    for piece in pieces {
        verdict_count += surveyor.add_piece(piece, piece.read(&mut buffer)?)?;
        let memory = verdict_count * VERDICT_BYTES + surveyor.keys.columns.values().map(Values::memory).sum::<usize>();
        if surveyor.survey.prefers_text || memory > memory_limit {
            break;
        }
    }
    surveyor.apply(&screens)?;
    Ok(surveyor.survey)
}

impl Surveyor<'_> {
    /// Judges the piece's values and collects its keys. Returns the number of verdicts.
    fn add_piece(&mut self, piece: &Piece, bytes: &[u8]) -> Result<usize> {
        let (layout, columns) = (&self.load.sources[piece.source].layout, &self.load.table.columns);
        let is_opaque = |target: &Target| columns[target.column].is_domain || !target.kind.is_checked_here();
        let mut asked: Vec<(Values, Vec<u64>)> = layout.targets.iter().map(|_| Default::default()).collect();
        let (mut doubtful_lines, mut escaped_lines, mut scratch, mut row_count) = (Vec::new(), 0, Vec::new(), 0);
        let mut rows = layout.rows(bytes, piece.lines.start);
        let asks_about_values = self.caution.asks_about_values();
        while let Some(row) = rows.next_row() {
            if row.problem.is_some() {
                continue;
            }
            row_count += 1;
            let (mut is_doubtful, mut has_keys) = (false, !self.keys.columns.is_empty());
            for (target, (values, lines)) in layout.targets.iter().zip(&mut asked) {
                let key = self.keys.columns.get_mut(&target.column);
                // A value in the wrong notation rejects its row, which then must not claim a key.
                if key.is_none() && !asks_about_values && matches!(target.notation, Notation::AsIs) {
                    continue;
                }
                let value = match rows.cell(target) {
                    Ok(Cell::Null) => None,
                    Ok(Cell::Text(text)) => Some(text),
                    Ok(Cell::Escaped(_)) => {
                        escaped_lines += 1;
                        has_keys &= key.is_none();
                        self.keys_have_gaps |= key.is_some();
                        continue;
                    }
                    Err(_) => {
                        has_keys = false;
                        continue;
                    }
                };
                if let Some(key) = key {
                    key.push(value);
                }
                if let Some(text) = value.filter(|_| asks_about_values) {
                    let converts = target.kind.reads(text, &mut scratch);
                    is_doubtful |= !converts;
                    if !converts || self.caution.asks_about_all && is_opaque(target) {
                        values.push(value);
                        lines.push(row.line);
                    }
                }
            }
            doubtful_lines.extend(is_doubtful.then_some(row.line));
            if has_keys {
                self.keys.rows.push((self.survey.verdicts.len() as u32, (row.line - piece.lines.start) as u32));
            } else {
                self.keys.columns.values_mut().for_each(|values| values.truncate(self.keys.rows.len()));
            }
        }

        let mut verdicts = Verdicts::new();
        for (target, (values, lines)) in layout.targets.iter().zip(&asked).filter(|(_, (_, lines))| !lines.is_empty()) {
            for (index, message) in judge(self.connection, &columns[target.column], values)? {
                verdicts.entry(lines[index]).or_insert_with(|| format!("column \"{}\": {message}", target.name));
            }
        }
        let need_text = escaped_lines + doubtful_lines.iter().filter(|line| !verdicts.contains_key(line)).count();
        if need_text > 0 && self.caution.wire == Wire::Binary {
            self.survey.wire = Wire::Text;
            self.survey.prefers_text = verdicts.is_empty() || need_text > row_count / 10;
        }
        let count = verdicts.len();
        self.survey.verdicts.push(verdicts);
        Ok(count)
    }

    fn apply(&mut self, screens: &[&Screen]) -> Result<()> {
        // Compiling a screen would take longer than running it.
        self.connection.execute("SET LOCAL jit = off")?;
        for screen in screens.iter().filter(|screen| screen.test == Test::Bad) {
            self.run(screen)?.iter().for_each(|finding| self.blame(finding));
        }
        self.blame_repeats(screens)?;
        for screen in screens.iter().filter(|screen| screen.test == Test::Orphans) {
            while !self.keys_have_gaps
                && let findings @ [_, ..] = self.run(screen)?.as_slice()
            {
                findings.iter().for_each(|finding| self.blame(finding));
            }
        }
        Ok(())
    }

    /// The first row with a key stays, unless another of its keys is taken by then.
    fn blame_repeats(&mut self, screens: &[&Screen]) -> Result<()> {
        let mut repeats: BTreeMap<usize, Vec<(usize, Finding)>> = BTreeMap::new();
        for (index, screen) in screens.iter().enumerate().filter(|(_, screen)| screen.test == Test::Repeats) {
            for finding in self.run(screen)? {
                repeats.entry(finding.row).or_default().push((index, finding));
            }
        }
        let mut taken = HashSet::new();
        let key = |(screen, finding): &(usize, Finding)| (*screen, finding.group);
        for keys in repeats.values() {
            match keys.iter().find(|repeat| taken.contains(&key(repeat))) {
                Some((_, finding)) => self.blame(finding),
                None => taken.extend(keys.iter().map(key)),
            }
        }
        Ok(())
    }

    fn place(&self, row: usize) -> (usize, u64) {
        let (piece, line) = self.keys.rows[row];
        (piece as usize, self.pieces[piece as usize].lines.start + u64::from(line))
    }

    fn blame(&mut self, finding: &Finding) {
        let (piece, line) = self.place(finding.row);
        self.survey.verdicts[piece].insert(line, finding.reason.clone());
    }

    /// Runs a screen over the rows that have no verdict. It finds nothing if a value makes the query fail.
    fn run(&mut self, screen: &Screen) -> Result<Vec<Finding>> {
        let is_open = |&row: &usize| {
            let (piece, line) = self.place(row);
            !self.survey.verdicts[piece].contains_key(&line)
        };
        let open: Vec<usize> = (0..self.keys.rows.len()).filter(is_open).collect();
        let literal = |column| array_literal(open.iter().map(|&row| self.keys.columns[column].get(row)));
        let arrays: Vec<Vec<u8>> = screen.columns.iter().map(literal).collect();
        let column = |(index, &column): (usize, &usize)| {
            let Column { name, sql_type, collation, .. } = &self.load.table.columns[column];
            format!(", unnest(${}::text[])::{sql_type}{collation} AS {}", index + 1, quote_identifier(name))
        };
        let sql = format!(
            "WITH pg_aoload_rows AS NOT MATERIALIZED (SELECT generate_series(0, {}) AS pg_aoload_row{}) {}",
            open.len() as i64 - 1,
            screen.columns.iter().enumerate().map(column).collect::<String>(),
            screen.query
        );
        let parameters: Vec<&dyn AsRef<[u8]>> = arrays.iter().map(|array| array as _).collect();
        let rows = self.connection.try_or_undo(|connection| connection.query(&sql, &parameters))?.unwrap_or_default();
        let finding = |row: &Row| Finding {
            row: open[row.number::<usize>(0)],
            reason: row
                .optional(1)
                .map_or_else(|| screen.reason.clone(), |key| format!("{}: key ({key})", screen.reason)),
            group: row.number(2),
        };
        Ok(rows.iter().map(finding).collect())
    }
}

/// The positions of the values that the column's type refuses, with the server's messages.
fn judge(connection: &mut Connection, column: &Column, values: &Values) -> Result<Vec<(usize, String)>> {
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
    let block = format!("DO E'{}'", block.replace('\\', "\\\\").replace('\'', "''"));
    let literal = array_literal((0..values.ends.len()).map(|index| values.get(index)));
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
