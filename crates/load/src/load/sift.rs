//! The last resort, which works for any kind of bad row: sending parts of a piece until each bad one is singled out.

use std::ops::Range;

use anyhow::Result;

use super::format::{Formatted, Outcome, Place, Reject, Verdicts, Wire, format};
use crate::db::{Connection, ServerError, Table};
use crate::layout::Layout;

/// Rows to send after a bad one. It grows while all goes well.
const FIRST_WINDOW: usize = 64;

/// `copy` is the statement that takes the layout's columns, without options.
pub fn sift(
    connection: &mut Connection,
    table: &Table,
    copy: &str,
    layout: &Layout,
    bytes: &[u8],
    first_line: u64,
    wire: Wire,
) -> Result<Outcome> {
    let format_as = |wire| {
        let mut places = Vec::new();
        let formatted = format(layout, bytes, first_line, wire, &Verdicts::new(), |place| places.push(place))?;
        Some((wire, formatted, places))
    };
    let (wire, Formatted { data, mut outcome }, places) =
        format_as(wire).or_else(|| format_as(Wire::Text)).expect("text carries any value");
    outcome.first_loaded_line = None;

    // Ending the last savepoint with the next COPY saves a round trip.
    let mut settle = "";
    let mut send = |rows: Range<usize>| -> Result<Result<(), ServerError>> {
        connection.execute(&format!("{settle} SAVEPOINT rows; {copy}{}", wire.option()))?;
        let data = &data[places[rows.start].data.start..places[rows.end - 1].data.end];
        [wire.header(), data, wire.trailer()].into_iter().try_for_each(|part| connection.copy_write(part))?;
        match connection.copy_finish() {
            Err(error) if !error.blames_a_row(&table.bare_name) => Err(error.into()),
            result => {
                settle = if result.is_ok() { "RELEASE rows;" } else { "ROLLBACK TO rows; RELEASE rows;" };
                Ok(result)
            }
        }
    };
    let (mut next, mut window) = (0, FIRST_WINDOW);
    // The row at which the server last stopped, and why. It is judged once the rows before it are in.
    let mut suspect: Option<(usize, ServerError)> = None;
    while next < places.len() {
        let (end, verdict) = match suspect.take_if(|(row, _)| *row == next) {
            Some((_, error)) => (next + 1, error.is_sure_of_its_row().then_some(error)),
            None => (suspect.as_ref().map_or(places.len().min(next + window), |(row, _)| *row), None),
        };
        let count = end - next;
        match verdict.map_or_else(|| send(next..end), |error| Ok(Err(error)))? {
            Ok(()) => {
                outcome.first_loaded_line.get_or_insert(places[next].line);
                window = window.max(count + count / 2 + 1);
            }
            Err(error) if count == 1 => {
                let Place { line, text, .. } = &places[next];
                outcome.rejects.push(Reject {
                    line: *line,
                    reason: error.reason(),
                    text: layout.as_written(&bytes[text.clone()]),
                });
                outcome.loaded -= 1;
                // The suspect may have failed only for this row's sake.
                (suspect, window) = (None, FIRST_WINDOW);
            }
            Err(error) => {
                suspect = error.copy_row(&table.bare_name).filter(|&row| row < count).map(|row| (next + row, error));
                window = count / 2;
                continue;
            }
        }
        next = end;
    }
    connection.execute(settle)?;
    outcome.rejects.sort_by_key(|reject| reject.line);
    Ok(outcome)
}
