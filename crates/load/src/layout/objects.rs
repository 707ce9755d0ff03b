//! The objects of JSON Lines as rows.

use std::collections::HashMap;

use super::Target;
use crate::names::{Names, Slot};
use crate::parse::{Field, Spelling, json};
use crate::value::dates::DateFormat;
use crate::value::{Kind, quote_element};

/// The most dimensions that an array can have.
const MAX_DIMENSIONS: usize = 6;

pub enum Objects {
    /// Each object is one field.
    Whole,
    ByKey(Box<Keys>),
}

pub struct Keys {
    /// The keys that the inspection met.
    pub known: HashMap<String, Slot>,
    /// For the others.
    pub names: Names,
    pub ignores_others: bool,
    /// The field for each column that keys fill.
    pub fields: HashMap<usize, usize>,
}

#[derive(Clone, Copy)]
enum Use {
    Field(usize),
    Ignored,
    Unknown,
}

/// The keys of the last object in order, which the next one most likely repeats.
#[derive(Default)]
pub struct RecentKeys(Vec<(String, Use)>);

impl Keys {
    fn find(&self, key: &str) -> Use {
        let slot = self.known.get(key).copied().or_else(|| self.names.find(key));
        match slot.and_then(Slot::column).and_then(|column| self.fields.get(&column)) {
            Some(&field) => Use::Field(field),
            None if self.ignores_others || slot == Some(Slot::Ignored) => Use::Ignored,
            None => Use::Unknown,
        }
    }
}

impl Objects {
    /// Replaces the one field that is a line with the fields that its object fills.
    pub(super) fn split(&self, fields: &mut Vec<Field>, recent: &mut RecentKeys) -> Result<(), String> {
        let line = fields[0].text.trim_ascii();
        fields.clear();
        let Self::ByKey(keys) = self else {
            fields.push(Field { text: line, form: Spelling::Spelled });
            return json::members(line, |_, _| {});
        };
        fields.resize(keys.fields.len(), Field::NULL);
        let (mut position, mut problem) = (0, None);
        json::members(line, |key, value| {
            if recent.0.get(position).is_none_or(|(last, _)| last != key) {
                recent.0.truncate(position);
                recent.0.push((key.to_owned(), keys.find(key)));
            }
            match recent.0[position].1 {
                Use::Field(field) if fields[field].form == Spelling::Null => {
                    fields[field] = Field { text: value, form: Spelling::Json };
                }
                Use::Field(_) => problem = Some(format!("key \"{key}\" fills a column a second time")),
                Use::Unknown => problem = Some(format!("key \"{key}\" belongs to no column; see --columns")),
                Use::Ignored => {}
            }
            position += 1;
        })?;
        problem.map_or(Ok(()), Err)
    }
}

/// A JSON value as a field of another form, for its column. `out` holds the text if that had to be rewritten.
#[inline]
pub(super) fn convert<'a>(value: &'a [u8], target: &Target, out: &'a mut Vec<u8>) -> Result<Field<'a>, String> {
    Ok(match (value[0], target.kind) {
        (b'n', _) => Field::NULL,
        (_, Kind::Json | Kind::Jsonb) => Field { text: value, form: Spelling::Spelled },
        (b'"', _) => match json::string(value)? {
            std::borrow::Cow::Borrowed(text) => Field { text, form: Spelling::String },
            std::borrow::Cow::Owned(text) => {
                *out = text;
                Field { text: out, form: Spelling::String }
            }
        },
        (b'[', Kind::Array) => {
            out.clear();
            write_array(value, target.element.map_or(Kind::Other, |element| element.kind), 1, out)?;
            Field { text: out, form: Spelling::Spelled }
        }
        (b'-' | b'0'..=b'9', _)
            if target.kind.has_date() && matches!(target.date_format, Some(DateFormat::Pattern(_))) =>
        {
            Field { text: value, form: Spelling::String }
        }
        _ => Field { text: value, form: Spelling::Spelled },
    })
}

fn write_array(array: &[u8], kind: Kind, dimension: usize, out: &mut Vec<u8>) -> Result<(), String> {
    out.push(b'{');
    for (index, element) in json::elements(array)?.into_iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        match element[0] {
            b'n' => out.extend_from_slice(b"NULL"),
            _ if kind.is_json() => quote_element(element, out),
            b'[' if dimension == MAX_DIMENSIONS => return Err("the arrays nest too deeply".to_owned()),
            b'[' => write_array(element, kind, dimension + 1, out)?,
            b'"' => quote_element(&json::string(element)?, out),
            _ => quote_element(kind.without_zero_fraction(element), out),
        }
    }
    out.push(b'}');
    Ok(())
}
