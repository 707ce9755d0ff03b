//! Errors from a server, and which of them blame a row.

use std::fmt;

pub const FOREIGN_KEY_VIOLATION: &str = "23503";
pub const UNIQUE_VIOLATION: &str = "23505";
const EXCLUSION_VIOLATION: &str = "23P01";

#[derive(Debug, Default)]
pub struct ServerError {
    /// The SQLSTATE; empty when the connection itself failed.
    pub code: String,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    pub context: Box<str>,
    pub names_a_type: bool,
}

/// SQLSTATE classes and codes that describe the server, the session or the statement rather than a row.
const NOT_ABOUT_A_ROW: [&str; 17] =
    ["08", "0A", "2200H", "25", "28", "2D", "3B", "3D", "3F", "40", "42", "53", "55", "57", "58", "F0", "XX"];

/// Codes with which some types' input functions refuse a value.
const ALSO_FROM_INPUT_FUNCTIONS: [&str; 7] = ["0A000", "42601", "42602", "42622", "42704", "42P01", "XX000"];

impl ServerError {
    /// Whether the rows that a COPY into `table` sent are at fault, so that it may succeed without one of them.
    pub fn blames_a_row(&self, table: &str) -> bool {
        // The innermost context then shows the value.
        let while_reading_value =
            self.context.strip_prefix(&format!("COPY {table}, ")).is_some_and(|place| place.contains(": \""));
        !self.code.is_empty()
            && (!NOT_ABOUT_A_ROW.iter().any(|class| self.code.starts_with(class))
                || ALSO_FROM_INPUT_FUNCTIONS.contains(&self.code.as_str()) && while_reading_value)
    }

    /// Which of a COPY's rows the server was at, counting from 0. It is a hint: constraints may be checked later.
    pub fn copy_row(&self, table: &str) -> Option<usize> {
        let number =
            self.copy_context(table)?.split(|next: char| !next.is_ascii_digit()).find(|run| !run.is_empty())?;
        number.parse::<usize>().ok()?.checked_sub(1)
    }

    /// Whether `copy_row` is more than a hint. The server keeps each buffered row's line for errors from its indexes.
    pub fn is_sure_of_its_row(&self) -> bool {
        matches!(self.code.as_str(), UNIQUE_VIOLATION | EXCLUSION_VIOLATION)
    }

    fn copy_context(&self, table: &str) -> Option<&str> {
        Some(self.context.split_once(&format!("COPY {table}, "))?.1)
    }

    /// Whether a type or a domain refused a value, whatever the rest of its row is.
    pub fn is_about_a_value(&self) -> bool {
        self.code.starts_with("22") || self.names_a_type
    }

    pub fn is_deadlock(&self) -> bool {
        self.code == "40P01"
    }

    /// Whether another try may succeed: after a conflict with another session.
    pub fn may_pass(&self) -> bool {
        self.code.starts_with("40") || self.code == "55P03"
    }

    /// Whether what was to be created exists.
    pub fn is_about_a_duplicate(&self) -> bool {
        matches!(self.code.as_str(), "42710" | "42723" | "42P06" | "42P07")
    }

    /// Whether the session can go on after a rollback, and has no reason to stop.
    pub fn is_recoverable(&self) -> bool {
        !self.code.is_empty() && !["08", "53", "57", "58"].iter().any(|class| self.code.starts_with(class))
    }

    pub fn needs_own_transaction(&self) -> bool {
        matches!(self.code.as_str(), "25001" | "2D000")
    }

    /// The reason to give for a rejected row.
    pub fn reason(&self) -> String {
        // A "failing row" detail would only repeat the row.
        let repeats_row = matches!(self.code.as_str(), "23502" | "23514");
        match self.detail.as_ref().filter(|_| !repeats_row) {
            Some(detail) => format!("{}: {detail}", self.message),
            None => self.message.clone(),
        }
    }
}

impl fmt::Display for ServerError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)?;
        for (label, text) in [("detail", &self.detail), ("hint", &self.hint)] {
            if let Some(text) = text {
                write!(formatter, "\n{label}: {text}")?;
            }
        }
        Ok(())
    }
}

impl std::error::Error for ServerError {}
