//! Fixed-width text. Positions count characters, and the blanks around a value are padding.

use std::ops::Range;

use super::{Field, Record, Records};

#[derive(Clone, Debug, PartialEq)]
pub struct FixedField {
    pub name: String,
    pub characters: Range<usize>,
}

impl FixedField {
    /// Reads entries of the forms `name:width` and `name:first-last`, where the first character is number 1.
    pub fn parse_list(entries: &[String]) -> Result<Vec<Self>, String> {
        let mut next = 0;
        let mut parse = |entry: &str| {
            let (name, place) = entry.rsplit_once(':')?;
            let number = |text: &str| text.trim().parse::<u32>().ok().filter(|&n| n > 0).map(|n| n as usize);
            let characters = match place.split_once('-') {
                Some((first, last)) => number(first)? - 1..number(last)?,
                None => next..next + number(place)?,
            };
            next = characters.end;
            (!characters.is_empty() && !name.contains(':')).then(|| Self { name: name.trim().to_owned(), characters })
        };
        entries
            .iter()
            .map(|entry| parse(entry).ok_or_else(|| format!("field \"{entry}\" is not name:width or name:first-last")))
            .collect()
    }
}

fn byte_offset(line: &[u8], character: usize) -> usize {
    let mut starts = line.iter().enumerate().filter(|&(_, byte)| byte & 0xC0 != 0x80);
    starts.nth(character).map_or(line.len(), |(offset, _)| offset)
}

impl Records<'_> {
    pub(super) fn fixed_record(&mut self, fields: &[FixedField]) -> Option<Record> {
        let end = self.end_of_line();
        let line = self.up_to_line_end(self.position, end);
        if line.is_empty() {
            self.fields.push(Field::bare(line));
        } else {
            let is_ascii = line.is_ascii();
            let offset =
                |character: usize| if is_ascii { character.min(line.len()) } else { byte_offset(line, character) };
            let values = fields.iter().map(|field| &line[offset(field.characters.start)..offset(field.characters.end)]);
            self.fields.extend(values.map(|value| Field::bare(value.trim_ascii())));
        }
        self.finish(end, 1, None)
    }
}
