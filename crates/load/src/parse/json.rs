//! JSON, one level at a time. Values keep their spelling, so no number loses a digit.

use std::borrow::Cow;
use std::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer as _};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Error};

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Members<F>(F);

impl<'a, F: FnMut(&str, &'a [u8])> Visitor<'a> for Members<F> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<(), A::Error> {
        while let Some((key, value)) = members.next_entry::<Text, &RawValue>()? {
            self.0(&key.0, value.get().as_bytes());
        }
        Ok(())
    }
}

/// Shows `visit` each key of an object with its value, up to any fault.
pub fn members<'a>(object: &'a [u8], visit: impl FnMut(&str, &'a [u8])) -> Result<(), String> {
    let mut parser = Deserializer::from_str(simdutf8::basic::from_utf8(object).map_err(|error| error.to_string())?);
    parser.deserialize_map(Members(visit)).and_then(|()| parser.end()).map_err(problem)
}

/// What follows the value with which the text starts, if that is whole.
pub fn after_value(text: &[u8]) -> Option<&[u8]> {
    let mut values = Deserializer::from_slice(text).into_iter::<IgnoredAny>();
    values.next()?.ok().map(|_| &text[values.byte_offset()..])
}

pub fn elements(array: &[u8]) -> Result<Vec<&[u8]>, String> {
    let elements: Vec<&RawValue> = serde_json::from_slice(array).map_err(problem)?;
    Ok(elements.into_iter().map(|element| element.get().as_bytes()).collect())
}

/// The text of a string that `members` or `elements` gave.
#[inline]
pub fn string(quoted: &[u8]) -> Result<Cow<'_, [u8]>, String> {
    if memchr::memchr(b'\\', quoted).is_none() {
        return Ok(quoted[1..quoted.len() - 1].into());
    }
    match serde_json::from_slice::<String>(quoted).map_err(problem)? {
        text if text.contains('\0') => Err("a string has \\u0000, which text cannot hold".to_owned()),
        text => Ok(text.into_bytes().into()),
    }
}

fn problem(error: Error) -> String {
    format!("bad JSON: {}", error.to_string().replace(" at line 1 column ", " at byte "))
}
