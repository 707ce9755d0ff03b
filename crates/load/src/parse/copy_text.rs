//! COPY's text format. Fields keep their backslashes: the server reads those.

use super::{Field, Record, Records, Spelling};

pub const COPY_NULL: &[u8] = b"\\N";
/// The line with which a dump ends a table's rows.
pub const COPY_END_MARKER: &[u8] = b"\\.";

/// Appends a value as a field of tab-separated COPY text.
pub fn escape_copy_text(value: &[u8], out: &mut Vec<u8>) {
    if !value.iter().fold(false, |special, &byte| special | (byte < b' ') | (byte == b'\\')) {
        return out.extend_from_slice(value);
    }
    for &byte in value {
        match byte {
            b'\\' => out.extend_from_slice(b"\\\\"),
            b'\t' => out.extend_from_slice(b"\\t"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            _ => out.push(byte),
        }
    }
}

fn ends_in_escape(text: &[u8]) -> bool {
    text.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
}

impl Records<'_> {
    pub(super) fn copy_text_record(&mut self) -> Option<Record> {
        let bytes = self.bytes;
        let mut start = self.position;
        let mut lines = 1;
        loop {
            let mut end = self.marks.next_from(start);
            while end < bytes.len() && ends_in_escape(&bytes[start..end]) {
                lines += u64::from(bytes[end] == self.dialect.newline && end + 1 < bytes.len());
                end = self.marks.next_from(end + 1);
            }
            let ends_line = bytes.get(end) != Some(&self.dialect.delimiter);
            let mut text = &bytes[start..end];
            if ends_line && !ends_in_escape(self.up_to_line_end(start, end)) {
                text = self.up_to_line_end(start, end);
            }
            let form = if text.contains(&b'\\') { Spelling::Backslashes } else { Spelling::Bare };
            self.fields.push(Field { text, form });
            if ends_line {
                return self.finish(end, lines, ends_in_escape(text).then_some("the file ends in a backslash"));
            }
            start = end + 1;
        }
    }
}
