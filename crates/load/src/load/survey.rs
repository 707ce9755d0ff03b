//! Finds a batch's bad rows before it is sent, so that one COPY can take all the others.
//!
//! A survey costs a second reading, so a load starts without, and looks for each kind of fault once it has met one.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;

use super::format::{Verdicts, Wire};
use super::judge::Questions;
use super::screen::{Screen, Test};
use super::shelf::Shelved;
use super::{Piece, TableLoad};
use crate::db::{Column, Connection, Row, array_literal, quote_identifier};
use crate::layout::{Cell, Layout, Rows};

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
    /// The verdicts instead, if they must cover all the pieces.
    pub shelved: Vec<Option<Shelved<Verdicts>>>,
    pub wire: Wire,
    /// The input has too many good values that only the server can read for binary COPY to pay.
    pub prefers_text: bool,
}

impl Survey {
    pub fn each_pieces_verdicts(&self) -> impl Iterator<Item = Result<Cow<'_, Verdicts>>> {
        let fetch =
            |shelved: &Option<Shelved<_>>| shelved.as_ref().map_or(Ok(Verdicts::new()), Shelved::fetch).map(Cow::Owned);
        self.verdicts.iter().map(|verdicts| Ok(Cow::Borrowed(verdicts))).chain(self.shelved.iter().map(fetch))
    }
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
    /// Rows that may be good were left out, so a key that is missing here may still be in the batch.
    has_gaps: bool,
    scratch: Vec<u8>,
}

impl Keys {
    fn add_row(&mut self, place: (u32, u32), layout: &Layout, rows: &mut Rows) {
        let is_added = layout.targets.iter().all(|target| {
            let values = self.columns.get_mut(&target.column);
            let value = match rows.cell(target) {
                // The server never sees a row that the formatter rejects, so that row must not claim a key.
                Err(_) => return false,
                Ok(Cell::Text(text)) if target.kind.refuses(text, &mut self.scratch) => return false,
                Ok(Cell::Text(text)) => Some(text),
                Ok(Cell::Null) => None,
                Ok(Cell::Escaped(_)) => {
                    self.has_gaps |= values.is_some();
                    return values.is_none();
                }
            };
            if let Some(values) = values {
                values.push(value);
            }
            true
        });
        if is_added {
            self.rows.push(place);
        } else {
            self.columns.values_mut().for_each(|values| values.truncate(self.rows.len()));
        }
    }
}

/// A row that a screen gave.
pub struct Finding {
    pub row: usize,
    pub reason: String,
    /// The same for rows that share their key.
    group: usize,
}

impl Finding {
    pub fn new(screen: &Screen, row: &Row) -> Self {
        let reason =
            row.optional(1).map_or_else(|| screen.reason.clone(), |key| format!("{}: key ({key})", screen.reason));
        Self { row: row.number(0), reason, group: row.number(2) }
    }
}

/// The repeated keys that rows have taken so far: a bit for each screen and group.
#[derive(Default)]
pub struct TakenKeys(HashMap<(usize, usize), u64>);

impl TakenKeys {
    /// The first row with a key stays, unless another of its keys is taken by then. Rows must come in order, each with
    /// what the screens of these numbers found.
    pub fn clash<'a>(&mut self, keys: &'a [(usize, Finding)]) -> Option<&'a Finding> {
        let place = |(screen, finding): &(usize, Finding)| ((*screen, finding.group / 64), 1 << (finding.group % 64));
        let is_taken = |(word, bit): (_, u64)| self.0.get(&word).is_some_and(|bits| bits & bit != 0);
        let clash = keys.iter().find(|key| is_taken(place(key)));
        for (word, bit) in keys.iter().map(place).filter(|_| clash.is_none()) {
            *self.0.entry(word).or_default() |= bit;
        }
        clash.map(|(_, finding)| finding)
    }
}

pub struct Surveyor<'a> {
    pub connection: &'a mut Connection,
    load: &'a TableLoad,
    pieces: &'a [Piece],
    caution: &'a Caution,
    pub survey: Survey,
    keys: Keys,
}

impl Caution {
    /// The screens that read only columns which the piece fills.
    pub fn screens_for(&self, load: &TableLoad, piece: &Piece) -> Vec<&Screen> {
        let targets = &load.sources[piece.source].layout.targets;
        let is_filled = |column: &usize| targets.iter().any(|target| target.column == *column);
        self.screens.iter().map(Arc::as_ref).filter(|screen| screen.columns.iter().all(is_filled)).collect()
    }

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
    let screens = caution.screens_for(load, &pieces[0]);
    let mut surveyor = Surveyor::start(connection, load, pieces, caution, &screens, memory_limit)?;
    surveyor.blame_repeats(&screens)?;
    Ok(surveyor.survey)
}

impl<'a> Surveyor<'a> {
    /// Finds the rows of the first pieces that are bad whatever the batch's other rows are.
    pub fn start(
        connection: &'a mut Connection,
        load: &'a TableLoad,
        pieces: &'a [Piece],
        caution: &'a Caution,
        screens: &[&Screen],
        memory_limit: usize,
    ) -> Result<Self> {
        let survey = Survey { verdicts: Vec::new(), shelved: Vec::new(), wire: caution.wire, prefers_text: false };
        let columns =
            screens.iter().flat_map(|screen| &screen.columns).map(|&column| (column, Values::default())).collect();
        let mut surveyor =
            Self { connection, load, pieces, caution, survey, keys: Keys { columns, ..Keys::default() } };
        if screens.is_empty() && !caution.asks_about_values() {
            surveyor.survey.verdicts.resize(pieces.len(), Verdicts::new());
            return Ok(surveyor);
        }
        let (mut buffer, mut verdict_count) = (Vec::new(), 0);
        for piece in pieces {
            let (rows, verdicts) = surveyor.add_piece(piece, piece.read(&mut buffer)?)?;
            verdict_count += verdicts;
            let keys = surveyor.keys.columns.values().map(Values::memory).sum::<usize>();
            // Rows that refer to each other are surveyed in parts, which may be small enough for all their rows to be bad.
            let may_be_bad = if load.table.refers_to_itself() { surveyor.keys.rows.len() } else { 0 };
            let memory = (verdict_count + may_be_bad) * VERDICT_BYTES + keys;
            // A piece of nothing but bad rows may be reason to stop the load.
            if rows > 0 && verdicts == rows || surveyor.survey.prefers_text || memory > memory_limit {
                break;
            }
        }
        // Compiling a screen would take longer than running it.
        surveyor.connection.execute("SET LOCAL jit = off")?;
        for screen in screens.iter().filter(|screen| screen.test == Test::Bad) {
            surveyor.run(screen)?.iter().for_each(|finding| surveyor.blame(finding));
        }
        Ok(surveyor)
    }

    /// Whether rows that may be good were left out of the keys.
    pub fn has_gaps(&self) -> bool {
        self.keys.has_gaps
    }

    /// Judges the piece's values and collects its keys. Returns the numbers of its rows and of its verdicts.
    fn add_piece(&mut self, piece: &Piece, bytes: &[u8]) -> Result<(usize, usize)> {
        let (layout, columns) = (&self.load.sources[piece.source].layout, &self.load.table.columns);
        let mut questions =
            self.caution.asks_about_values().then(|| Questions::new(layout, columns, self.caution.asks_about_all));
        let (mut rows, mut row_count) = (layout.rows(bytes, piece.lines.start), 0);
        while let Some(row) = rows.next_row() {
            if row.problem.is_some() {
                continue;
            }
            row_count += 1;
            if let Some(questions) = &mut questions {
                questions.add_row(row.line, &mut rows);
            }
            if !self.keys.columns.is_empty() {
                let place = (self.survey.verdicts.len() as u32, (row.line - piece.lines.start) as u32);
                self.keys.add_row(place, layout, &mut rows);
            }
        }
        let (verdicts, need_text) =
            questions.map_or(Ok(Default::default()), |questions| questions.ask(self.connection))?;
        if need_text > 0 && self.caution.wire == Wire::Binary {
            self.survey.wire = Wire::Text;
            self.survey.prefers_text = verdicts.is_empty() || need_text > row_count / 10;
        }
        let verdict_count = verdicts.len();
        self.survey.verdicts.push(verdicts);
        Ok((row_count, verdict_count))
    }

    fn blame_repeats(&mut self, screens: &[&Screen]) -> Result<()> {
        let mut repeats: BTreeMap<usize, Vec<(usize, Finding)>> = BTreeMap::new();
        for (index, screen) in screens.iter().enumerate().filter(|(_, screen)| screen.test == Test::Repeats) {
            for finding in self.run(screen)? {
                repeats.entry(finding.row).or_default().push((index, finding));
            }
        }
        let mut taken = TakenKeys::default();
        repeats.values().filter_map(|keys| taken.clash(keys)).for_each(|finding| self.blame(finding));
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

    /// The rows that have no verdict: their places among the keys, a select list with `columns` of them, and its parameters.
    fn open_rows(&self, columns: &[usize]) -> (Vec<usize>, String, Vec<Vec<u8>>) {
        let is_open = |&row: &usize| {
            let (piece, line) = self.place(row);
            !self.survey.verdicts[piece].contains_key(&line)
        };
        let open: Vec<usize> = (0..self.keys.rows.len()).filter(is_open).collect();
        let literal = |column| array_literal(open.iter().map(|&row| self.keys.columns[column].get(row)));
        let arrays = columns.iter().map(literal).collect();
        let column = |(index, &column): (usize, &usize)| {
            let Column { name, sql_type, collation, .. } = &self.load.table.columns[column];
            format!(", unnest(${}::text[])::{sql_type}{collation} AS {}", index + 1, quote_identifier(name))
        };
        (open, columns.iter().enumerate().map(column).collect(), arrays)
    }

    /// Gives `None` if a value makes the statement fail.
    fn try_query(&mut self, sql: &str, arrays: &[Vec<u8>]) -> Result<Option<Vec<Row>>> {
        let parameters: Vec<&dyn AsRef<[u8]>> = arrays.iter().map(|array| array as _).collect();
        Ok(self.connection.try_or_undo(|connection| connection.query(sql, &parameters))?)
    }

    /// Runs a screen over the rows that have no verdict. It finds nothing if it fails.
    fn run(&mut self, screen: &Screen) -> Result<Vec<Finding>> {
        let (open, columns, arrays) = self.open_rows(&screen.columns);
        let sql = format!(
            "WITH pg_aoload_rows AS NOT MATERIALIZED (SELECT generate_series(0, {}) AS pg_aoload_row{columns}) {}",
            open.len() as i64 - 1,
            screen.query
        );
        let finding = |row: &Row| Finding { row: open[row.number::<usize>(0)], ..Finding::new(screen, row) };
        Ok(self.try_query(&sql, &arrays)?.unwrap_or_default().iter().map(finding).collect())
    }

    /// Runs `statement` with a query after it that gives the rows without a verdict, each numbered by `starts`, which has
    /// the number of each piece's first line. Returns whether that worked.
    pub fn export(&mut self, statement: &str, columns: &[usize], starts: &[u64]) -> Result<bool> {
        let (open, columns, mut arrays) = self.open_rows(columns);
        let number = |&row: &usize| {
            let (piece, line) = self.keys.rows[row];
            Some((starts[piece as usize] + u64::from(line)).to_string())
        };
        arrays.push(array_literal(open.iter().map(number)));
        let sql = format!("{statement} SELECT unnest(${}::int8[]) AS pg_aoload_row{columns}", arrays.len());
        Ok(self.try_query(&sql, &arrays)?.is_some())
    }
}
