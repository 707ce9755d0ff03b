//! The last resort, which works for any kind of bad row: sending parts of a piece until each bad one has been alone.

use std::ops::Range;

use anyhow::Result;

use super::format::{Formatted, Outcome, Place, Reject, Verdicts, Wire, format};
use crate::db::{Connection, ServerError, Table};
use crate::layout::Layout;

/// Rows to send after a bad one. It grows while all goes well.
const FIRST_WINDOW: usize = 64;

/// `copy` is the statement that takes the layout's columns as text.
pub fn sift(
    connection: &mut Connection,
    table: &Table,
    copy: &str,
    layout: &Layout,
    bytes: &[u8],
    first_line: u64,
) -> Result<Outcome> {
    let mut places: Vec<Place> = Vec::new();
    let formatted = format(layout, bytes, first_line, Wire::Text, &Verdicts::new(), |place| places.push(place));
    let Formatted { data, mut outcome } = formatted.expect("text carries any value");
    outcome.first_loaded_line = None;

    // Ending the last savepoint with the next COPY saves a round trip.
    let mut settle = "";
    let mut send = |rows: Range<usize>| -> Result<Result<(), ServerError>> {
        connection.execute(&format!("{settle} SAVEPOINT rows; {copy}"))?;
        connection.copy_write(&data[places[rows.start].data.start..places[rows.end - 1].data.end])?;
        match connection.copy_finish() {
            Err(error) if !error.blames_a_row(&table.bare_name) => Err(error.into()),
            result => {
                settle = if result.is_ok() { "RELEASE rows;" } else { "ROLLBACK TO rows; RELEASE rows;" };
                Ok(result)
            }
        }
    };
    let (mut next, mut window) = (0, FIRST_WINDOW);
    // The server's word on where it stopped is only a hint, so a row is rejected only when it fails alone.
    let mut suspect = None;
    while next < places.len() {
        let end = match suspect {
            Some(suspect) if suspect > next => suspect,
            Some(_) => next + 1,
            None => places.len().min(next + window),
        };
        let count = end - next;
        match send(next..end)? {
            Ok(()) => {
                outcome.first_loaded_line.get_or_insert(places[next].line);
                window = window.max(count + count / 2 + 1);
            }
            Err(error) if count == 1 => {
                let Place { line, text, .. } = &places[next];
                outcome.rejects.push(Reject {
                    line: *line,
                    reason: error.reason(),
                    text: bytes[text.clone()].to_vec(),
                });
                outcome.loaded -= 1;
                window = FIRST_WINDOW;
            }
            Err(error) => {
                suspect = error.copy_row(&table.bare_name).filter(|&row| row < count).map(|row| next + row);
                window = count / 2;
                continue;
            }
        }
        next = end;
        suspect = suspect.filter(|&suspect| suspect >= next);
    }
    connection.execute(settle)?;
    outcome.rejects.sort_by_key(|reject| reject.line);
    Ok(outcome)
}
