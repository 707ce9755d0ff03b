//! What a regular expression says of the plain text in its matches.

use super::entry::{Entry, Failure, without_kernel};

pub const ENTRIES: &[Entry] = &[
    without_kernel("textregexeq", Failure::OnSomeValues).failing_by_pattern(|_| Failure::Never).implying(implied_like),
    without_kernel("textregexne; texticregex{eq|ne}", Failure::OnSomeValues).failing_by_pattern(|_| Failure::Never),
];

/// A `LIKE` pattern that matches whatever the regular expression finds a match in. `None` if it would rule out little,
/// or the expression has syntax that is not understood here.
fn implied_like(mut expression: &[u8]) -> Option<Vec<u8>> {
    if expression.starts_with(b"***") {
        return None;
    }
    let (mut pattern, mut depth, mut ends_in_text) = (vec![b'%'], 0usize, false);
    while let Some(&byte) = expression.split_off_first() {
        let mut text = None;
        match byte {
            b'\\' => match *expression.split_off_first()? {
                escaped if escaped.is_ascii_punctuation() => text = Some(escaped),
                escaped if b"dswDSWmMyYAZ".contains(&escaped) => {}
                _ => return None,
            },
            b'[' => expression = after_brackets(expression)?,
            b'(' if expression.starts_with(b"?") => {
                (expression, depth) = (expression.strip_prefix(b"?:")?, depth + 1);
            }
            b'(' => depth += 1,
            b')' => depth = depth.checked_sub(1)?,
            b'|' if depth == 0 => return None,
            b'*' | b'?' | b'{' => {
                // What comes before may be absent.
                pattern.truncate(pattern.len() - usize::from(ends_in_text));
                if byte == b'{' {
                    let bounds = expression.iter().take_while(|byte| b"0123456789,".contains(byte)).count();
                    expression.first().filter(|first| first.is_ascii_digit())?;
                    expression = expression[bounds..].strip_prefix(b"}")?;
                }
            }
            b'+' | b'.' | b'^' | b'$' => {}
            _ => text = Some(byte),
        }
        let text = text.filter(|byte| depth == 0 && byte.is_ascii() && !b"%_\\".contains(byte));
        ends_in_text = text.is_some();
        pattern.extend(text.or((!pattern.ends_with(b"%")).then_some(b'%')));
    }
    pattern.extend((!pattern.ends_with(b"%")).then_some(b'%'));
    pattern.split(|&byte| byte == b'%').any(|text| text.len() > 1).then_some(pattern)
}

/// What follows a bracket expression, unless it has classes or escapes.
fn after_brackets(expression: &[u8]) -> Option<&[u8]> {
    let members = expression.strip_prefix(b"^").unwrap_or(expression);
    // The first member may be a bracket.
    let end = 1 + members.get(1..)?.iter().position(|&byte| byte == b']')?;
    (!members[..end].iter().any(|byte| b"[\\".contains(byte))).then(|| &members[end + 1..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_that_every_match_has_is_kept() {
        for (expression, pattern) in [
            (r"^https?://(www\.)?example\.org/\d+", Some("%http%://%example.org/%")),
            ("fur.*ly (bold|final)", Some("%fur%ly %")),
            ("ab+?c{0,2}[]d)]e_é*fg", Some("%ab%e%fg%")),
            ("abc|def", None),
            ("(?i)abc", None),
            ("***=a.bc", None),
            (r"ab\x41c", None),
            ("ab[[:alpha:]]c", None),
            ("a.b", None),
        ] {
            assert_eq!(implied_like(expression.as_bytes()).as_deref(), pattern.map(str::as_bytes), "{expression}");
        }
    }
}
