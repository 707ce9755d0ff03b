//! Everything that speaks to a server.

mod connection;
mod crew;
mod error;
pub mod indexes;
pub mod journal;
pub mod sequences;
mod table;
mod zone;

pub use connection::{Connection, Login, Row};
pub use crew::{Crew, Failure};
pub use error::{FOREIGN_KEY_VIOLATION, ServerError, UNIQUE_VIOLATION};
pub use table::{Column, NewColumn, Table, require_method};
pub use zone::session_zone;

use crate::value::quote_element;

pub fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The server reads it the same whatever `standard_conforming_strings` is.
pub fn quote_literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

/// The text form of an array, to pass as a parameter.
pub fn array_literal<T: AsRef<[u8]>>(elements: impl IntoIterator<Item = Option<T>>) -> Vec<u8> {
    let mut literal = vec![b'{'];
    for (index, element) in elements.into_iter().enumerate() {
        literal.extend((index > 0).then_some(b','));
        match element {
            Some(element) => quote_element(element.as_ref(), &mut literal),
            None => literal.extend_from_slice(b"NULL"),
        }
    }
    literal.push(b'}');
    literal
}
