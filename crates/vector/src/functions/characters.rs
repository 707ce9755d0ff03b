//! Where characters start, in UTF-8 and in single-byte encodings.

use std::ops::Range;

use super::entry::Site;
use super::operand::each_string;
use super::{Encoding, Kernel};
use crate::{Bytes, Span, kernel};

/// How the bytes of a UTF-8 character start, except for its first.
pub const CONTINUATION: u8 = 0x80;
pub const CONTINUATION_BITS: u8 = 0xC0;

/// Testing a string on its own takes about as long as testing this many bytes between two strings.
const MOST_GAP_BYTES: usize = 128;

#[inline(always)]
pub fn is_continuation(byte: u8) -> bool {
    byte & CONTINUATION_BITS == CONTINUATION
}

#[derive(Clone, Copy)]
pub struct Characters {
    pub is_utf8: bool,
}

impl Characters {
    #[inline]
    pub fn count(self, value: &[u8]) -> usize {
        value.len() - value.iter().filter(|&&byte| self.is_utf8 && is_continuation(byte)).count()
    }

    /// The length in bytes of the first `count` characters, or of all.
    #[inline]
    pub fn prefix(self, value: &[u8], count: usize) -> usize {
        if count >= value.len() {
            return value.len();
        }
        if !self.is_utf8 || value[..count].is_ascii() {
            return count;
        }
        (0..value.len()).filter(|&at| !is_continuation(value[at])).nth(count).unwrap_or(value.len())
    }

    /// A kernel that declines unless its first argument is well formed. PostgreSQL finds a character's end by its first
    /// byte and may stop at a zero byte, which only then comes to the same as counting here.
    pub fn guarding(site: &Site, make: impl FnOnce(Self) -> Kernel) -> Kernel {
        let characters = Self { is_utf8: site.environment.encoding() == Encoding::Utf8 };
        make(characters)
            .only_if(move |arguments| {
                each_string(&arguments[0]).is_some_and(|values| characters.are_well_formed(values))
            })
            .flattening_first()
    }

    /// Tests the strings together, with what lies between them, unless that is much.
    pub fn are_well_formed(self, values: &Bytes) -> bool {
        let (range, filled) = hull(&values.spans);
        let Some(all) = values.buffer.get(range.clone()) else { return true };
        let is_edge = |at: usize| all.get(at.wrapping_sub(range.start)).is_none_or(|&byte| !is_continuation(byte));
        let has_edges = |span: &Span| is_edge(span.start as usize) & is_edge(span.end());
        match (all.len() <= filled + values.spans.len() * MOST_GAP_BYTES).then(|| form_of(all, self.is_utf8)) {
            Some(Content::SingleBytes) => true,
            Some(Content::Multibyte) if values.spans.iter().all(has_edges) => true,
            _ => values.iter().all(|value| form_of(value, self.is_utf8) != Content::Malformed),
        }
    }
}

#[derive(PartialEq)]
enum Content {
    SingleBytes,
    Multibyte,
    Malformed,
}

/// Whether a byte of UTF-8 is out of place after the three before it.
#[inline(always)]
fn is_misplaced([third, second, first, byte]: [u8; 4]) -> bool {
    let is_awaited = (first >= 0xC0) | (second >= 0xE0) | (third >= 0xF0);
    (is_awaited != is_continuation(byte)) | (byte >= 0xF8)
}

kernel! {
    /// The part of the buffer that holds all strings that are not empty, and the sum of their lengths.
    fn hull(spans: &[Span]) -> (Range<usize>, usize) {
        let (mut start, mut end, mut filled) = (u32::MAX, 0, 0);
        for span in spans {
            start = start.min(if span.len == 0 { u32::MAX } else { span.start });
            end = end.max(span.start + span.len);
            filled += span.len as usize;
        }
        (start as usize..end as usize, filled)
    }

    fn form_of(text: &[u8], is_utf8: bool) -> Content {
        // Zero becomes the greatest byte.
        let greatest = text.iter().fold(0, |greatest, byte| byte.wrapping_sub(1).max(greatest));
        if greatest == u8::MAX {
            return Content::Malformed;
        } else if greatest < 0x7F || !is_utf8 {
            return Content::SingleBytes;
        }
        let from = |skipped: usize| text.get(skipped..).unwrap_or_default();
        let inside = text.iter().zip(from(1)).zip(from(2)).zip(from(3));
        let mut is_malformed = inside.fold(0, |any, (((&a, &b), &c), &d)| any | u8::from(is_misplaced([a, b, c, d]))) != 0;
        for at in [0, 1, 2, text.len()] {
            is_malformed |= is_misplaced([3, 2, 1, 0].map(|back| text.get(at.wrapping_sub(back)).map_or(0, |&byte| byte)));
        }
        if is_malformed { Content::Malformed } else { Content::Multibyte }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::BytesBuilder;

    fn by_definition(mut value: &[u8]) -> bool {
        while let Some((&first, rest)) = value.split_first() {
            let following = match first.leading_ones() {
                0 if first > 0 => 0,
                ones @ 2..=4 => ones as usize - 1,
                _ => return false,
            };
            match rest.split_at_checked(following) {
                Some((tail, rest)) if tail.iter().all(|&byte| is_continuation(byte)) => value = rest,
                _ => return false,
            }
        }
        true
    }

    proptest! {
        #[test]
        fn strings_are_judged_one_by_one(text in "[aé語😀]{0,60}", cut: usize, damage: Option<(usize, u8)>) {
            let mut bytes = text.into_bytes();
            if let Some((at, byte)) = damage {
                bytes.insert(at % (bytes.len() + 1), byte);
            }
            let (head, tail) = bytes.split_at(cut % (bytes.len() + 1));
            let mut values = BytesBuilder::default();
            [head, tail].into_iter().for_each(|value| values.push(value));
            let is_well_formed = Characters { is_utf8: true }.are_well_formed(&values.finish());
            prop_assert_eq!(is_well_formed, by_definition(head) && by_definition(tail));
        }
    }
}
