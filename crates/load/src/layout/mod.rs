//! How one input maps to a table's columns, and the rows that a piece of it holds.

mod objects;
mod typed;

use std::io::{self, Read};
use std::ops::Range;

use anyhow::Result;
use objects::RecentKeys;
pub use objects::{Keys, Objects};
pub use typed::{Encoder, Typed};

use crate::db::Column;
use crate::parse::{COPY_END_MARKER, COPY_NULL, Dialect, Field, Pieces, Records, Spelling};
use crate::source::Charset;
use crate::value::dates::DateFormat;
use crate::value::decimals::{DecimalMark, whole_number};
use crate::value::{Element, Kind};

pub struct Layout {
    pub dialect: Dialect,
    pub charset: Charset,
    pub preamble: Preamble,
    pub content: Content,
    /// The number of fields in a row.
    pub width: usize,
    /// The values that the input's folders give. They follow each row's own fields.
    pub constants: Vec<Option<String>>,
    pub targets: Vec<Target>,
    /// Fields that belong to no column and must be empty, such as the one after a closing separator.
    pub spare_fields: Vec<usize>,
    /// Whether a row of bare separators is padding, rather than a row of NULLs.
    pub is_padded: bool,
    pub trims: bool,
    pub max_record_bytes: usize,
}

/// What the records are.
pub enum Content {
    Text,
    Objects(Objects),
    Typed(Typed),
}

/// What comes before the first row: skipped lines, a title, a header.
#[derive(Default)]
pub struct Preamble {
    pub bytes: u64,
    pub lines: u64,
    /// What a reject file starts with, so that it is read the same way.
    pub text: Vec<u8>,
}

/// A field that fills a column.
pub struct Target {
    pub field: usize,
    pub column: usize,
    pub name: String,
    pub kind: Kind,
    pub element: Option<Element>,
    /// Whether the field holds text that a person may have written, as opposed to typed values.
    pub is_written: bool,
    pub notation: Notation,
    /// For a column of integers, the mark that the file has settled.
    pub decimal_mark: Option<DecimalMark>,
    /// What the user gave.
    pub date_format: Option<DateFormat>,
    pub nulls: Vec<String>,
    pub empty_is_null: bool,
}

pub enum Notation {
    AsIs,
    /// Without a format, dates that would need one are rejected, since the server would guess.
    Dates(Option<DateFormat>),
    Numbers(DecimalMark),
}

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Null,
    Text(&'a [u8]),
    /// COPY text that has backslashes.
    Escaped(&'a [u8]),
}

pub struct Row {
    pub line: u64,
    pub span: Range<usize>,
    /// Why the row has no cells.
    pub problem: Option<String>,
}

pub struct Rows<'a> {
    layout: &'a Layout,
    bytes: &'a [u8],
    records: Records<'a>,
    is_all_text: bool,
    line: u64,
    /// Whether rows take more than splitting, checked once to keep plain text quick.
    is_elaborate: bool,
    recent_keys: RecentKeys,
    unquoted: Vec<u8>,
    rewritten: Vec<u8>,
    whole: Vec<u8>,
    /// Blank lines, padding and deleted records so far.
    pub skipped: u64,
}

impl Target {
    /// For a field of typed values.
    pub fn new(field: usize, index: usize, column: &Column) -> Self {
        Self {
            field,
            column: index,
            name: column.name.clone(),
            kind: column.kind,
            element: column.element,
            is_written: false,
            notation: Notation::AsIs,
            decimal_mark: None,
            date_format: None,
            nulls: Vec::new(),
            empty_is_null: false,
        }
    }

    /// Its own, or that of an array's elements.
    #[inline]
    fn scalar_kind(&self) -> Kind {
        self.element.map_or(self.kind, |element| element.kind)
    }

    #[inline(always)]
    fn is_null(&self, text: &[u8]) -> bool {
        self.nulls.iter().any(|null| null.as_bytes() == text)
    }
}

impl Layout {
    /// Skips the preamble of a stream that is at its start.
    pub fn pieces<'a>(&'a self, text: &'a mut dyn Read) -> Result<Pieces<'a>> {
        io::copy(&mut text.take(self.preamble.bytes), &mut io::sink())?;
        Ok(Pieces::new(text, &self.dialect, self.preamble.lines + 1, self.max_record_bytes))
    }

    pub fn rows<'a>(&'a self, bytes: &'a [u8], first_line: u64) -> Rows<'a> {
        Rows {
            layout: self,
            bytes,
            records: self.dialect.records(bytes, true),
            is_all_text: self.typed().is_none() && self.text_problem(bytes).is_none(),
            is_elaborate: self.trims || !self.constants.is_empty() || !matches!(self.content, Content::Text),
            recent_keys: RecentKeys::default(),
            whole: Vec::new(),
            line: first_line,
            unquoted: Vec::new(),
            rewritten: Vec::new(),
            skipped: 0,
        }
    }

    pub fn typed(&self) -> Option<&Typed> {
        if let Content::Typed(typed) = &self.content { Some(typed) } else { None }
    }

    /// Whether binary COPY is likely to carry all the values.
    pub fn suits_binary(&self) -> bool {
        self.targets.iter().all(|target| match target.scalar_kind() {
            Kind::Money | Kind::Array | Kind::Other => false,
            _ => target.kind.has_binary_form() || self.typed().is_some() && !target.is_written,
        })
    }

    /// A row for the reject file.
    pub fn as_written(&self, row: &[u8]) -> Vec<u8> {
        self.typed().map_or_else(|| row.to_vec(), |typed| typed.as_copy_text(self, row))
    }

    pub fn fills_same_columns(&self, other: &Self) -> bool {
        self.targets.iter().map(|target| target.column).eq(other.targets.iter().map(|target| target.column))
    }

    fn text_problem(&self, bytes: &[u8]) -> Option<String> {
        if simdutf8::basic::from_utf8(bytes).is_err() {
            Some(format!("a byte is not valid {}; --encoding names another encoding", self.charset.encoding.name()))
        } else {
            memchr::memchr(0, bytes).map(|_| "the row has a zero byte, which text cannot hold".to_owned())
        }
    }
}

impl<'a> Rows<'a> {
    #[inline]
    pub fn next_row(&mut self) -> Option<Row> {
        loop {
            let record = self.records.next()?;
            let line = self.line;
            self.line += record.lines;
            if record.fault.is_none() && self.is_filler() {
                self.skipped += 1;
                continue;
            }
            let bytes = &self.bytes[record.span.clone()];
            let problem = match record.fault {
                Some(fault) => Some(fault.to_owned()),
                None if self.is_elaborate => self.complete_fields(bytes).err(),
                None => self.text_problem(bytes).or_else(|| self.width_problem()),
            };
            return Some(Row { line, span: record.span, problem });
        }
    }

    #[inline]
    fn is_filler(&self) -> bool {
        let layout = self.layout;
        match self.records.fields.as_slice() {
            [] => true,
            [only] if only.form == Spelling::Backslashes => only.text == COPY_END_MARKER,
            // In a file of one column, a blank line is a row.
            [only] if layout.width > 1 || matches!(layout.content, Content::Objects(_)) => only.is_blank(),
            fields => layout.is_padded && fields.iter().all(|field| field.text.trim_ascii().is_empty()),
        }
    }

    /// Checks the record's fields, and makes them those that the targets refer to.
    fn complete_fields(&mut self, record: &[u8]) -> Result<(), String> {
        let layout = self.layout;
        let problem = match &layout.content {
            Content::Text => self.text_problem(record).or_else(|| self.width_problem()),
            Content::Objects(objects) => self
                .text_problem(record)
                .or_else(|| objects.split(&mut self.records.fields, &mut self.recent_keys).err()),
            Content::Typed(_) => self.records.fields.iter().zip(&layout.targets).find_map(|(field, target)| {
                let problem = layout.text_problem(Some(field.text).filter(|_| !field.is_binary())?);
                problem
                    .map(|_| format!("the value for column \"{}\" is not UTF-8 text, or has a zero byte", target.name))
            }),
        };
        let constant = |value: &'a Option<String>| {
            value.as_ref().map_or(Field::NULL, |text| Field { text: text.as_bytes(), form: Spelling::String })
        };
        self.records.fields.extend(layout.constants.iter().map(constant));
        if layout.trims {
            for field in
                self.records.fields.iter_mut().filter(|field| matches!(field.form, Spelling::Bare | Spelling::String))
            {
                field.text = field.text.trim_ascii();
            }
        }
        problem.map_or(Ok(()), Err)
    }

    #[inline]
    fn text_problem(&self, record: &[u8]) -> Option<String> {
        if self.is_all_text { None } else { self.layout.text_problem(record) }
    }

    #[inline]
    fn width_problem(&self) -> Option<String> {
        let (layout, fields) = (self.layout, &self.records.fields);
        if fields.len() != layout.width {
            return Some(format!("expected {} fields, found {}", layout.width, fields.len()));
        }
        let stray = layout.spare_fields.iter().find(|&&field| !fields[field].text.trim_ascii().is_empty())?;
        Some(format!("field {} belongs to no column, and is not empty", stray + 1))
    }

    /// Whether all the row's own fields are in their form for binary COPY.
    #[inline]
    pub fn is_all_binary(&self) -> bool {
        self.records.fields[..self.layout.width].iter().all(Field::is_binary)
    }

    /// A field of the current row, if it is in its form for binary COPY.
    #[inline(always)]
    pub fn binary(&self, target: &Target) -> Option<&'a [u8]> {
        Some(self.records.fields[target.field]).filter(|field| field.form == Spelling::Binary).map(|field| field.text)
    }

    /// A cell of the current row in the server's notation, or why it cannot be put in that.
    #[inline(always)]
    pub fn cell(&mut self, target: &Target) -> Result<Cell<'_>, String> {
        self.read_cell::<true>(target)
    }

    /// The same for a caller that parses the value anyway, and turns to `cell` if that fails: `3.0` stays as it is.
    #[inline(always)]
    pub fn quick_cell(&mut self, target: &Target) -> Result<Cell<'_>, String> {
        self.read_cell::<false>(target)
    }

    #[inline(always)]
    fn read_cell<const MAKES_WHOLE: bool>(&mut self, target: &Target) -> Result<Cell<'_>, String> {
        let field = self.records.fields[target.field];
        let (text, is_written) = match field.form {
            Spelling::Bare if field.text.is_empty() && target.empty_is_null || target.is_null(field.text) => {
                return Ok(Cell::Null);
            }
            Spelling::Bare => (field.text, true),
            _ => match unpack(field, target, &self.layout.dialect, &mut self.unquoted)? {
                Field { form: Spelling::Null, .. } => return Ok(Cell::Null),
                Field { form: Spelling::Backslashes, text } => return Ok(Cell::Escaped(text)),
                Field { form, text } => (text, form != Spelling::Spelled),
            },
        };
        let rewritten = match &target.notation {
            Notation::AsIs => Some(text),
            _ if !is_written => Some(text),
            Notation::Dates(format) => DateFormat::rewrite(format.as_ref(), text, &mut self.rewritten),
            Notation::Numbers(mark) => mark.rewrite(text, &mut self.rewritten),
        };
        let text = rewritten.ok_or_else(|| misfit(target, text))?;
        if MAKES_WHOLE && target.kind.is_integer() && !text.iter().all(|&byte| byte.is_ascii_digit() || byte == b'-') {
            let is_rewritten = !is_written || matches!(target.notation, Notation::Numbers(_));
            let mark = if is_rewritten { Some(DecimalMark::Point) } else { target.decimal_mark };
            if whole_number(text, mark, &mut self.whole).is_some() {
                return Ok(Cell::Text(&self.whole));
            }
        }
        Ok(Cell::Text(text))
    }
}

/// Takes a field out of its quotes or its encoding, and sees whether it stands for NULL.
#[inline(always)]
fn unpack<'a>(
    mut field: Field<'a>,
    target: &Target,
    dialect: &Dialect,
    out: &'a mut Vec<u8>,
) -> Result<Field<'a>, String> {
    let is_null = match field.form {
        Spelling::Quoted | Spelling::QuotedEscapes => {
            let is_null = target.is_null(field.text) && !target.kind.is_text();
            field.text = dialect.unquote(field, out);
            is_null
        }
        Spelling::Backslashes => field.text == COPY_NULL || target.is_null(field.text),
        Spelling::Binary => return Ok(Field { text: typed::spell(field.text, target, out), form: Spelling::Spelled }),
        _ => {
            if field.form == Spelling::Json {
                let blame = |problem| format!("column \"{}\": {problem}", target.name);
                field = objects::convert(field.text, target, out).map_err(blame)?;
            }
            if field.form == Spelling::Spelled && target.scalar_kind().is_temporal() {
                require_unit(field.text, target)?;
            }
            field.form == Spelling::String && target.is_null(field.text)
        }
    };
    Ok(if is_null { Field::NULL } else { field })
}

/// Refuses a stored number as a time. The server would read its digits as a date's or a clock's, or as seconds, whatever
/// the writer counted. Only `20240131` is plain enough.
fn require_unit(spelled: &[u8], target: &Target) -> Result<(), String> {
    let is_count = |text: &&str| {
        let is_day = target.scalar_kind().has_date() && text.len() == 8 && text.parse::<u32>().is_ok();
        !is_day && text.parse().is_ok_and(f64::is_finite)
    };
    let text = str::from_utf8(spelled).unwrap_or_default();
    let count = match target.element {
        Some(_) => text.split(['{', '}', ',', '"']).find(is_count),
        None => Some(text).filter(is_count),
    };
    count.map_or(Ok(()), |count| Err(format!("column \"{}\": {count} is a number of unknown units", target.name)))
}

#[cold]
fn misfit(target: &Target, text: &[u8]) -> String {
    let expected = match &target.notation {
        Notation::Numbers(mark) => format!("a number with a {mark} (see --decimal)"),
        Notation::Dates(Some(DateFormat::Order(order))) => format!("a date with the {order} (see --date-format)"),
        Notation::Dates(Some(DateFormat::Pattern(_))) => "a date that fits --date-format".to_owned(),
        _ => "a date in a known order (see --date-format)".to_owned(),
    };
    format!("\"{}\" in column \"{}\" is not {expected}", String::from_utf8_lossy(text), target.name)
}
