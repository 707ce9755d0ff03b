//! `LIKE` and `ILIKE` with a pattern that is the same in every row.

use memchr::memmem::Finder;

use super::characters::{Characters, is_continuation};
use super::entry::{Entry, Failure, Site, partial};
use super::operand::each_string;
use super::text::CaseChanger;
use super::{Case, CaseRules, Encoding, Kernel, Prepared, Test};
use crate::{Bytes, Vector, mask};

pub const ENTRIES: &[Entry] = &[
    entry("{text|bpchar}like; like(text, text)", |site| like(site, false, false).testing(Test::Like)),
    entry("{text|bpchar}nlike; notlike(text, text)", |site| like(site, true, false).testing(Test::NotLike)),
    entry("{text|bpchar}iclike", |site| like(site, false, true)).only_where(ignores_case_by_lower).costing(20),
    entry("{text|bpchar}icnlike", |site| like(site, true, true)).only_where(ignores_case_by_lower).costing(20),
];

const fn entry(patterns: &'static str, make: fn(&Site) -> Kernel) -> Entry {
    partial(patterns, make)
        .only_where(|site| site.searches_bytes())
        .fixing(&[(1, r"%a%|a%|%1|_|__%|%|%é%|%ß%|%ПОИСК%|%e%1%2%|%\%%|%a_b%||a\")])
        .costing(8)
        // A pattern that ends in an escape is an error for the rows that match up to there.
        .failing_by_pattern(
            |pattern| if pattern.ends_with(b"\\") { Failure::OnSomeValues } else { Failure::OnDamagedText },
        )
}

/// In a single-byte encoding, `ILIKE` does not go through `lower`.
fn ignores_case_by_lower(site: &Site) -> bool {
    site.searches_bytes()
        && (site.environment.encoding() == Encoding::Utf8 || matches!(site.environment.case_rules(), CaseRules::Ascii))
}

fn like(site: &Site, is_negated: bool, ignores_case: bool) -> Kernel {
    let encoding = site.environment.encoding();
    let lower = ignores_case.then(|| CaseChanger::new(Case::Lower, site.environment.case_rules()));
    let mut prepared = Prepared(None);
    let kernel = move |arguments: &[Vector]| {
        let pattern = prepared.get(&arguments[1], |pattern| match &lower {
            Some(lower) => Pattern::new(&lower.one(pattern), encoding),
            None => Pattern::new(pattern, encoding),
        })?;
        let values = each_string(&arguments[0])?;
        let steps =
            ignores_case || pattern.segments.iter().flat_map(|segment| &segment.0).any(|piece| piece.skipped > 0);
        if steps && !(Characters { is_utf8: pattern.is_utf8 }).are_well_formed(values) {
            return None;
        }
        let flags = match &lower {
            Some(lower) => pattern.test(&lower.all(values)),
            None => pattern.test(values),
        };
        Some(if is_negated { mask::not(&flags) } else { flags }.into())
    };
    Kernel::new(kernel)
}

/// The bytes that every match of a `LIKE` pattern starts with.
pub fn literal_prefix(pattern: &[u8]) -> &[u8] {
    &pattern[..memchr::memchr3(b'%', b'_', b'\\', pattern).unwrap_or(pattern.len())]
}

/// Bytes that every match of a `LIKE` pattern has in it. There are none for a pattern with an escape.
pub fn longest_literal(pattern: &[u8]) -> &[u8] {
    if pattern.contains(&b'\\') {
        return &[];
    }
    pattern.split(|byte| b"%_".contains(byte)).max_by_key(|literal| literal.len()).unwrap_or_default()
}

/// What lies between two `%`: literals, each after some number of `_`.
#[derive(Default)]
struct Segment(Vec<Piece>);

struct Piece {
    skipped: usize,
    literal: Finder<'static>,
}

struct Pattern {
    /// One more than there are `%`.
    segments: Vec<Segment>,
    is_utf8: bool,
}

impl Pattern {
    fn new(pattern: &[u8], encoding: Encoding) -> Option<Self> {
        let mut segments: Vec<Vec<(usize, Vec<u8>)>> = vec![Vec::new()];
        let mut bytes = pattern.iter().copied();
        while let Some(byte) = bytes.next() {
            let pieces = segments.last_mut()?;
            if pieces.last().is_none_or(|(_, literal)| byte == b'_' && !literal.is_empty()) && byte != b'%' {
                pieces.push((0, Vec::new()));
            }
            match byte {
                b'%' => segments.push(Vec::new()),
                b'_' => pieces.last_mut()?.0 += 1,
                b'\\' => pieces.last_mut()?.1.push(bytes.next()?),
                _ => pieces.last_mut()?.1.push(byte),
            }
        }
        let piece =
            |(skipped, literal): (usize, Vec<u8>)| Piece { skipped, literal: Finder::new(&literal).into_owned() };
        let segments = segments.into_iter().map(|pieces| Segment(pieces.into_iter().map(piece).collect())).collect();
        Some(Self { segments, is_utf8: encoding == Encoding::Utf8 })
    }

    fn test(&self, values: &Bytes) -> Vec<bool> {
        let floating = self.segments.get(1..self.segments.len() - 1).unwrap_or_default();
        let longest = floating.iter().flat_map(|segment| &segment.0).max_by_key(|piece| piece.literal.needle().len());
        match (longest, values.packed_range()) {
            (Some(piece), Some(range)) if !piece.literal.needle().is_empty() => {
                self.test_packed(values, &piece.literal, range.start, &values.buffer[..range.end])
            }
            _ => values.iter().map(|value| self.matches(value)).collect(),
        }
    }

    /// Searches all strings at once for a literal that each match has, and looks only at the rows where it is found.
    fn test_packed(&self, values: &Bytes, literal: &Finder, mut position: usize, buffer: &[u8]) -> Vec<bool> {
        let mut flags = vec![false; values.spans.len()];
        let mut spans = values.spans.iter().enumerate();
        while let Some(found) = literal.find(&buffer[position..]) {
            let Some((row, span)) = spans.find(|(_, span)| span.len > 0 && span.end() > position + found) else {
                break;
            };
            flags[row] = self.matches(values.get(row));
            position = span.end();
        }
        flags
    }

    #[inline]
    fn matches(&self, value: &[u8]) -> bool {
        let matched = || {
            let (first, others) = self.segments.split_first()?;
            let rest = self.strip_start(&first.0, value)?;
            let Some((last, floating)) = others.split_last() else { return Some(rest.is_empty()) };
            let rest = self.strip_end(&last.0, rest)?;
            floating.iter().try_fold(rest, |rest, segment| self.after_first(&segment.0, rest)).map(|_| true)
        };
        matched() == Some(true)
    }

    #[inline]
    fn skip<'a>(&self, characters: usize, value: &'a [u8]) -> Option<&'a [u8]> {
        (0..characters).try_fold(value, |rest, _| {
            let rest = rest.get(1..)?;
            Some(&rest[rest.iter().take_while(|&&byte| self.is_utf8 && is_continuation(byte)).count()..])
        })
    }

    #[inline]
    fn strip_start<'a>(&self, pieces: &[Piece], value: &'a [u8]) -> Option<&'a [u8]> {
        pieces
            .iter()
            .try_fold(value, |rest, piece| self.skip(piece.skipped, rest)?.strip_prefix(piece.literal.needle()))
    }

    #[inline]
    fn strip_end<'a>(&self, pieces: &[Piece], value: &'a [u8]) -> Option<&'a [u8]> {
        pieces.iter().rev().try_fold(value, |rest, piece| {
            (0..piece.skipped).try_fold(rest.strip_suffix(piece.literal.needle())?, |rest, _| {
                Some(&rest[..rest.iter().rposition(|&byte| !self.is_utf8 || !is_continuation(byte))?])
            })
        })
    }

    /// What follows the leftmost match of a segment.
    #[inline]
    fn after_first<'a>(&self, pieces: &[Piece], value: &'a [u8]) -> Option<&'a [u8]> {
        let Some((first, others)) = pieces.split_first() else { return Some(value) };
        let mut rest = self.skip(first.skipped, value)?;
        loop {
            rest = &rest[first.literal.find(rest)?..];
            if let Some(after) = self.strip_start(others, &rest[first.literal.needle().len()..]) {
                return Some(after);
            }
            rest = rest.get(1..)?;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::BytesBuilder;

    fn by_definition(value: &[char], pattern: &[char]) -> bool {
        match pattern {
            [] => value.is_empty(),
            ['%', rest @ ..] => (0..=value.len()).any(|skipped| by_definition(&value[skipped..], rest)),
            ['_', rest @ ..] => !value.is_empty() && by_definition(&value[1..], rest),
            ['\\', literal, rest @ ..] | [literal, rest @ ..] => {
                value.first() == Some(literal) && by_definition(&value[1..], rest)
            }
        }
    }

    #[test]
    fn declines_a_pattern_that_ends_in_an_escape() {
        assert!(Pattern::new(b"a%\\", Encoding::Utf8).is_none());
    }

    proptest! {
        #[test]
        fn matches_as_defined(values in prop::collection::vec("[abé_%]{0,6}", 0..40), pattern in r"([abé_%%]|\\[a_%]){0,6}") {
            let mut strings = BytesBuilder::default();
            values.iter().for_each(|value| strings.push(value.as_bytes()));
            let characters = |text: &str| text.chars().collect::<Vec<_>>();
            let expected: Vec<_> = values.iter().map(|value| by_definition(&characters(value), &characters(&pattern))).collect();
            prop_assert_eq!(Pattern::new(pattern.as_bytes(), Encoding::Utf8).unwrap().test(&strings.finish()), expected);
        }
    }
}
