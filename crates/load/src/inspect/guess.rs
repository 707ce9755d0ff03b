//! The narrowest type that holds all the values of a column of text or JSON.

use crate::parse::json;
use crate::typed::DataType;
use crate::value::Kind;
use crate::value::dates::{DateFormat, ShortDate};
use crate::value::decimals::DecimalMark;

#[derive(Clone, Default)]
pub struct Guess {
    data_type: DataType,
    /// Whether `F` and `T` were seen. One of them alone is more likely a code.
    letters: [bool; 2],
    has_boolean_word: bool,
    /// A value like `12E3`, which is a number only among fractions.
    has_bare_exponent: bool,
}

/// What is known about the spelling of a column's values.
pub struct Spelling<'a> {
    pub date_format: Option<&'a DateFormat>,
    pub decimal: Option<DecimalMark>,
    pub scratch: &'a mut [Vec<u8>; 2],
}

impl Guess {
    pub fn data_type(&self) -> DataType {
        match self.data_type {
            DataType::Boolean if !self.has_boolean_word && self.letters != [true; 2] => DataType::Text,
            DataType::Bigint if self.has_bare_exponent => DataType::Text,
            _ => self.data_type.clone(),
        }
    }

    pub fn add(&mut self, data_type: &DataType) {
        let is_nested = |data_type: &DataType| matches!(data_type, DataType::Array(_) | DataType::Jsonb);
        self.data_type = match (&self.data_type, data_type) {
            (so_far, next) if so_far == next || *next == DataType::Unknown => return,
            (DataType::Unknown, _) => data_type.clone(),
            (DataType::Array(one), DataType::Array(other)) => {
                one.joined(other).map_or(DataType::Jsonb, DataType::list_of)
            }
            (so_far, next) if is_nested(so_far) || is_nested(next) => DataType::Jsonb,
            (so_far, next) => so_far.joined(next).unwrap_or(DataType::Text),
        };
    }

    pub fn add_text(&mut self, text: &[u8], spelling: &mut Spelling) {
        if self.data_type == DataType::Text {
            return;
        }
        let text = text.trim_ascii();
        let is = |word: &str| text.eq_ignore_ascii_case(word.as_bytes());
        let found = if is("t") || is("f") {
            self.letters[usize::from(is("t"))] = true;
            DataType::Boolean
        } else if is("true") || is("false") {
            self.has_boolean_word = true;
            DataType::Boolean
        } else {
            type_of_moment_or_uuid(text, spelling)
                .or_else(|| self.type_of_number(text, spelling))
                .unwrap_or(DataType::Text)
        };
        self.add(&found);
    }

    fn type_of_number(&mut self, text: &[u8], spelling: &mut Spelling) -> Option<DataType> {
        // Postal codes and telephone numbers would lose their first character.
        if matches!(text, [b'0', b'0'..=b'9', ..] | [b'+', ..]) {
            return None;
        }
        let scratch = &mut spelling.scratch[0];
        if Kind::Int64.reads(text, scratch) {
            return Some(DataType::Bigint);
        }
        let marks = [DecimalMark::Point, DecimalMark::Comma];
        let mut marks = marks.into_iter().filter(|&mark| spelling.decimal.is_none_or(|given| given == mark));
        marks.find(|mark| mark.read(text, scratch).is_some())?;
        let is_bare = text.iter().all(u8::is_ascii_alphanumeric) && !text.iter().all(u8::is_ascii_digit);
        self.has_bare_exponent |= is_bare;
        Some(if is_bare { DataType::Bigint } else { DataType::Numeric(None) })
    }

    pub fn add_json(&mut self, value: &[u8], nulls: &[String], spelling: &mut Spelling) {
        self.has_boolean_word = true;
        let found = match value[0] {
            b'"' => match json::string(value) {
                Ok(text) if !nulls.iter().any(|null| null.as_bytes() == &*text) => {
                    type_of_moment_or_uuid(&text, spelling).unwrap_or(DataType::Text)
                }
                _ => DataType::Unknown,
            },
            b'[' => type_of_array(value),
            _ => type_of_element(value),
        };
        self.add(&found);
    }
}

fn type_of_element(value: &[u8]) -> DataType {
    match value[0] {
        b'n' => DataType::Unknown,
        b't' | b'f' => DataType::Boolean,
        b'"' => DataType::Text,
        b'[' | b'{' => DataType::Jsonb,
        _ if Kind::Int64.reads(value, &mut Vec::new()) => DataType::Bigint,
        _ => DataType::Numeric(None),
    }
}

/// Elements of mixed types keep them only as JSON.
fn type_of_array(array: &[u8]) -> DataType {
    let join = |so_far: DataType, element: &[u8]| match (so_far, type_of_element(element)) {
        (DataType::Unknown, only) | (only, DataType::Unknown) => Some(only),
        (one, other) if (one == DataType::Text) != (other == DataType::Text) => None,
        (one, other) => one.joined(&other),
    };
    let elements = json::elements(array).unwrap_or_default();
    elements.into_iter().try_fold(DataType::Unknown, join).map_or(DataType::Jsonb, DataType::list_of)
}

fn type_of_moment_or_uuid(text: &[u8], spelling: &mut Spelling) -> Option<DataType> {
    let [scratch, rewritten] = &mut *spelling.scratch;
    let iso = match (spelling.date_format, ShortDate::parse(text)) {
        // Which date it is gets settled when the table is loaded.
        (None, Some(date)) if date.has_full_year() => {
            rewritten.clear();
            rewritten.extend([b"2000-01-01", date.rest].concat());
            rewritten.as_slice()
        }
        (format, _) => DateFormat::rewrite(format, text, rewritten).unwrap_or(text),
    };
    const KINDS: [(Kind, DataType); 5] = [
        (Kind::Date, DataType::Date),
        (Kind::TimestampTz { session_is_utc: false }, DataType::TimestampTz),
        (Kind::Timestamp, DataType::Timestamp),
        (Kind::Time, DataType::Time),
        (Kind::Uuid, DataType::Uuid),
    ];
    let kinds: &[_] = const { &KINDS };
    kinds.iter().find(|(kind, _)| kind.reads(iso, scratch)).map(|(_, found)| found.clone())
}
