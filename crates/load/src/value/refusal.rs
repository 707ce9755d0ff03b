//! Values that no version of the server would take. Asking it about one costs as much as loading dozens of rows.

use super::{Kind, digits, is_longer, split_sign, time};

const BOOLEAN_WORDS: [&str; 8] = ["true", "false", "yes", "no", "on", "off", "1", "0"];

impl Kind {
    /// Why the value is bad, if that is certain. Only for values that `write_binary` does not take.
    #[cold]
    pub fn refusal(self, column: &str, value: &[u8]) -> Option<String> {
        let problem = self.problem(value)?;
        Some(format!("column \"{column}\": {problem}: \"{}\"", String::from_utf8_lossy(value)))
    }

    /// Whether the loader itself rejects the value.
    #[inline]
    pub fn refuses(self, value: &[u8], scratch: &mut Vec<u8>) -> bool {
        !self.reads(value, scratch) && self.problem(value).is_some()
    }

    fn problem(self, value: &[u8]) -> Option<&'static str> {
        // The server's idea of a blank is a little wider than Rust's.
        if value.contains(&0x0B) {
            return None;
        }
        let text = value.trim_ascii();
        let unsigned = split_sign(text).1;
        let starts_with = |words: &[&str]| {
            words
                .iter()
                .any(|word| unsigned.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes())))
        };
        let has_only_digits_and = |others: &[u8]| {
            unsigned.iter().any(u8::is_ascii_digit)
                && unsigned.iter().all(|byte| byte.is_ascii_digit() || others.contains(byte))
        };
        let has_radix = starts_with(&["0x", "0o", "0b"]);
        let (is_bad, problem) = match self {
            _ if self.is_integer() && has_only_digits_and(b"") => {
                (unsigned.len() <= 19 && !self.reads(text, &mut Vec::new()), "out of range")
            }
            _ if self.is_integer() => (!has_radix && !has_only_digits_and(b"_"), "not an integer"),
            Self::Float32 | Self::Float64 | Self::Numeric { .. } => (
                !has_radix && !starts_with(&["nan", "inf"]) && !has_only_digits_and(b"_.eE+- \t\n\r\x0C"),
                "not a number",
            ),
            Self::Bool => {
                let lower = text.to_ascii_lowercase();
                (!BOOLEAN_WORDS.iter().any(|word| word.as_bytes().starts_with(&lower)), "not a boolean")
            }
            Self::Uuid => (value.iter().filter(|byte| byte.is_ascii_hexdigit()).count() != 32, "not a UUID"),
            Self::Text { max_characters } => {
                let unpadded = value.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1);
                (is_longer(&value[..unpadded], max_characters), "too long")
            }
            _ if self.has_date() => (is_impossible_date(text), "no such date"),
            _ => return None,
        };
        is_bad.then_some(problem)
    }
}

/// `YYYY-MM-DD` alone or before a time. Anything else might be ` BC`, under which other years are leap years.
fn is_impossible_date(text: &[u8]) -> bool {
    let &[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1, ref rest @ ..] = text else { return false };
    let is_plain = match rest {
        [b' ' | b'T', clock @ ..] => time::time(clock).is_some(),
        _ => rest.is_empty(),
    };
    is_plain && digits(&[y0, y1, y2, y3, m0, m1, d0, d1]).is_some() && time::date(&text[..10]).is_none()
}
