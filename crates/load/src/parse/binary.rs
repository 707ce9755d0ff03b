//! The form in which the rows of a typed source wait for their `COPY`. It is that of binary COPY, except that a field
//! may hold text instead, which the upper bits of its length then say.

use super::{Field, Record, Records, Spelling};

const NULL: u32 = u32::MAX;
const STRING: u32 = 0b10 << 30;
const SPELLED: u32 = 0b11 << 30;
pub const MAX_BINARY_FIELD: usize = (1 << 30) - 2;

/// Appends a field of the form `String` or `Spelled`, whose text `write` appends.
pub fn put_text_field(form: Spelling, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    write(out);
    let word = (out.len() - start - 4) as u32 | if form == Spelling::String { STRING } else { SPELLED };
    out[start..start + 4].copy_from_slice(&word.to_be_bytes());
}

impl Records<'_> {
    #[inline]
    pub(super) fn binary_record(&mut self) -> Option<Record> {
        let (count, mut rest) = self.bytes[self.position..].split_first_chunk()?;
        for _ in 0..u16::from_be_bytes(*count) {
            let (word, after) = rest.split_first_chunk()?;
            let (form, length) = match u32::from_be_bytes(*word) {
                length @ ..STRING => (Spelling::Binary, length),
                NULL => (Spelling::Null, 0),
                word @ SPELLED.. => (Spelling::Spelled, word - SPELLED),
                word => (Spelling::String, word - STRING),
            };
            let text;
            (text, rest) = after.split_at(length as usize);
            self.fields.push(Field { text, form });
        }
        let span = self.position..self.bytes.len() - rest.len();
        self.position = span.end;
        Some(Record { span, lines: 1, fault: None })
    }
}
