//! Everything that speaks to a server.

mod connection;
mod crew;
mod error;
pub mod indexes;
pub mod journal;
mod table;

pub use connection::{Connection, Login, Row};
pub use crew::{Crew, Failure};
pub use error::{FOREIGN_KEY_VIOLATION, ServerError, UNIQUE_VIOLATION};
pub use table::{Column, NewColumn, Table};

pub fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// The text form of an array, to pass as a parameter.
pub fn array_literal<T: AsRef<[u8]>>(elements: impl IntoIterator<Item = Option<T>>) -> Vec<u8> {
    let mut literal = vec![b'{'];
    for (index, element) in elements.into_iter().enumerate() {
        literal.extend((index > 0).then_some(b','));
        let Some(element) = element else {
            literal.extend_from_slice(b"NULL");
            continue;
        };
        literal.push(b'"');
        for &byte in element.as_ref() {
            literal.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
            literal.push(byte);
        }
        literal.push(b'"');
    }
    literal.push(b'}');
    literal
}
