//! The survey for a table that refers to itself, whose batch cannot be split and may be of any size.
//!
//! The pieces are surveyed a few at a time, and their verdicts shelved. The keys of the rows that pass are staged in a
//! temporary table on the server, which finds the repeats and the orphans among them.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::Result;

use super::format::Verdicts;
use super::screen::{Reference, Screen, Test};
use super::shelf::{Shelf, Shelved};
use super::survey::{Caution, Finding, Survey, Surveyor, TakenKeys};
use super::{Piece, TableLoad};
use crate::db::{Connection, Row, ServerError, array_literal, quote_literal};

const CREATE_ROWS: &str = "CREATE TEMPORARY TABLE pg_aoload_rows USING heap AS";
const ADD_ROWS: &str = "INSERT INTO pg_aoload_rows";
const CREATE_GONE: &str = "
    CREATE TEMPORARY TABLE pg_aoload_gone (LIKE pg_aoload_rows, pg_aoload_reason text, pg_aoload_round int8) USING heap;
    CREATE INDEX ON pg_aoload_gone (pg_aoload_round); CREATE INDEX ON pg_aoload_rows (pg_aoload_row);
    ANALYZE pg_aoload_rows; SET LOCAL cursor_tuple_fraction = 1";
/// The round of the rows that go for repeating a key.
const REPEATS_ROUND: &str = "-1";
const FETCH: &str = "FETCH 10000 FROM pg_aoload_cursor";

pub fn survey_whole(
    connection: &mut Connection,
    load: &TableLoad,
    pieces: &[Piece],
    caution: &Caution,
    memory_limit: usize,
) -> Result<Survey> {
    let screens = caution.screens_for(load, &pieces[0]);
    let of_test = |test| screens.iter().copied().filter(|screen| screen.test == test).collect::<Vec<_>>();
    let (repeats, mut orphans) = (of_test(Test::Repeats), of_test(Test::Orphans));
    let columns: BTreeSet<usize> = repeats.iter().chain(&orphans).flat_map(|screen| screen.columns.clone()).collect();
    let columns = Vec::from_iter(columns);
    // Rows are numbered by their lines, through all the pieces.
    let mut lines = 0;
    let start = |piece: &Piece| {
        let start = lines;
        lines += piece.lines.end - piece.lines.start;
        start
    };
    let starts: Vec<u64> = pieces.iter().map(start).collect();

    let mut whole = Survey { verdicts: Vec::new(), shelved: Vec::new(), wire: caution.wire, prefers_text: false };
    let (mut shelf, mut is_staged) = (Shelf::default(), !columns.is_empty());
    connection.execute("SAVEPOINT stage")?;
    while let (done, false) = (whole.shelved.len(), whole.prefers_text)
        && done < pieces.len()
    {
        let mut part = Surveyor::start(connection, load, &pieces[done..], caution, &screens, memory_limit)?;
        is_staged =
            is_staged && part.export(if done == 0 { CREATE_ROWS } else { ADD_ROWS }, &columns, &starts[done..])?;
        if part.has_gaps() {
            orphans.clear();
        }
        if part.survey.wire != caution.wire {
            (whole.wire, whole.prefers_text) = (part.survey.wire, part.survey.prefers_text);
        }
        for verdicts in &part.survey.verdicts {
            whole.shelved.push((!verdicts.is_empty()).then(|| shelf.put(verdicts)).transpose()?);
        }
    }
    if is_staged
        && !whole.prefers_text
        && connection.try_or_undo(|connection| remove_bad(connection, &repeats, &orphans))?.is_some()
    {
        shelve_gone(connection, pieces, &starts, &mut shelf, &mut whole.shelved)?;
    }
    connection.execute("ROLLBACK TO stage; RELEASE stage")?;
    Ok(whole)
}

/// Moves the bad rows from `pg_aoload_rows` to `pg_aoload_gone`.
fn remove_bad(connection: &mut Connection, repeats: &[&Screen], orphans: &[&Screen]) -> Result<(), ServerError> {
    connection.execute(CREATE_GONE)?;
    for Reference { from, to, .. } in orphans.iter().map(|screen| &screen.reference) {
        connection
            .execute(&format!("CREATE INDEX ON pg_aoload_rows ({from}); CREATE INDEX ON pg_aoload_rows ({to})"))?;
    }
    // An orphan must not claim a key, and a repeat that goes may leave new orphans.
    remove_orphans(connection, orphans)?;
    if remove_repeats(connection, repeats)? {
        remove_orphans(connection, orphans)?;
    }
    Ok(())
}

/// A statement that moves the rows which `found` gives, each with its reason.
fn removal(found: &str, round: &str) -> String {
    format!(
        "WITH found (number, reason) AS ({found}),
              moved AS (DELETE FROM pg_aoload_rows r USING found WHERE r.pg_aoload_row = found.number
                        RETURNING r.*, found.reason AS pg_aoload_reason)
         INSERT INTO pg_aoload_gone SELECT moved.*, {round} FROM moved"
    )
}

/// The first round looks at every row. Each later one looks, by index, only at the children of the rows that went in the
/// round before, so a chain costs no more than its length.
fn remove_orphans(connection: &mut Connection, screens: &[&Screen]) -> Result<(), ServerError> {
    if screens.is_empty() {
        return Ok(());
    }
    let (mut first, mut later) = (String::new(), String::new());
    for Screen { query, reason, reference: Reference { to, condition, .. }, .. } in screens {
        let select = format!("SELECT orphan.number, {} || ': key (' || orphan.key || ')' FROM", quote_literal(reason));
        let children = format!(
            "{select} (SELECT DISTINCT {to} FROM pg_aoload_gone g WHERE g.pg_aoload_round = pg_aoload_now - 1) gone,
                      LATERAL ({query} AND {condition} OFFSET 0) orphan (number, key)"
        );
        for (block, found) in [(&mut first, format!("{select} ({query}) orphan (number, key)")), (&mut later, children)]
        {
            write!(block, "{};", removal(&found, "pg_aoload_now")).expect("a string takes any text");
        }
    }
    let block = format!(
        "#variable_conflict use_column
         DECLARE pg_aoload_now int8 := coalesce((SELECT max(pg_aoload_round) FROM pg_aoload_gone), 0) + 1;
         BEGIN
             {first}
             SET LOCAL enable_seqscan = off; SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off;
             SET LOCAL enable_material = off; SET LOCAL plan_cache_mode = force_generic_plan;
             WHILE EXISTS (SELECT FROM pg_aoload_gone WHERE pg_aoload_round = pg_aoload_now) LOOP
                 pg_aoload_now := pg_aoload_now + 1;
                 {later}
             END LOOP;
             SET LOCAL enable_seqscan = on; SET LOCAL enable_hashjoin = on; SET LOCAL enable_mergejoin = on;
         END"
    );
    connection.execute(&format!("DO {}", quote_literal(&block)))
}

/// Returns whether there were any.
fn remove_repeats(connection: &mut Connection, screens: &[&Screen]) -> Result<bool, ServerError> {
    if screens.is_empty() {
        return Ok(false);
    }
    let numbered = |(number, screen): (usize, &&Screen)| format!("SELECT *, {number} FROM ({}) screen", screen.query);
    let query = screens.iter().enumerate().map(numbered).collect::<Vec<_>>().join(" UNION ALL ");
    connection.execute(&format!("DECLARE pg_aoload_cursor CURSOR FOR {query} ORDER BY 1, 4"))?;
    let remove = removal("SELECT unnest($1::int8[]), unnest($2::text[])", REPEATS_ROUND);
    let (mut taken, mut waiting, mut has_any) = (TakenKeys::default(), Vec::new(), false);
    loop {
        let rows = connection.query(FETCH, &[])?;
        waiting.extend(rows.iter().map(|row| (row.number(3), Finding::new(screens[row.number::<usize>(3)], row))));
        // The last row's other keys may come with the next fetch.
        let last = rows.last().map_or(usize::MAX, |row| row.number(0));
        let ready: Vec<_> = waiting.drain(..waiting.partition_point(|(_, finding)| finding.row < last)).collect();
        let clashes: Vec<_> =
            ready.chunk_by(|one, next| one.1.row == next.1.row).filter_map(|keys| taken.clash(keys)).collect();
        let numbers = array_literal(clashes.iter().map(|finding| Some(finding.row.to_string())));
        connection.query(&remove, &[&numbers, &array_literal(clashes.iter().map(|finding| Some(&finding.reason)))])?;
        has_any |= !clashes.is_empty();
        if rows.is_empty() {
            return connection.execute("CLOSE pg_aoload_cursor").map(|()| has_any);
        }
    }
}

/// Adds the rows in `pg_aoload_gone` to their pieces' verdicts.
fn shelve_gone(
    connection: &mut Connection,
    pieces: &[Piece],
    starts: &[u64],
    shelf: &mut Shelf,
    shelved: &mut [Option<Shelved<Verdicts>>],
) -> Result<()> {
    let query = "SELECT pg_aoload_row, pg_aoload_reason FROM pg_aoload_gone ORDER BY 1";
    connection.execute(&format!("DECLARE pg_aoload_cursor CURSOR FOR {query}"))?;
    let piece_of = |row: &Row| starts.partition_point(|&start| start <= row.number(0)) - 1;
    while let rows @ [_, ..] = connection.query(FETCH, &[])?.as_slice() {
        for rows in rows.chunk_by(|one, next| piece_of(one) == piece_of(next)) {
            let piece = piece_of(&rows[0]);
            let mut verdicts = shelved[piece].as_ref().map_or(Ok(Verdicts::new()), Shelved::fetch)?;
            let line = |row: &Row| pieces[piece].lines.start + (row.number::<u64>(0) - starts[piece]);
            verdicts.extend(rows.iter().map(|row| (line(row), row.text(1).to_owned())));
            shelved[piece] = Some(shelf.put(&verdicts)?);
        }
    }
    Ok(())
}
