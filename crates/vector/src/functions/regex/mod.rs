//! Regular expressions that are the same in every row.
//!
//! A pattern that is not understood here has no kernel. A row for which the locale or the choice among matches might
//! make a difference goes to PostgreSQL's own function.

mod agreement;
mod matcher;
mod syntax;

use std::ops::Range;

use super::array::TextArrays;
use super::entry::{Entry, Failure, Site, partial};
use super::operand::{each_string, fixed_bytes};
use super::text::CaseChanger;
use super::{Case, Encoding, Kernel, Output, Prepared};
use crate::{Bytes, MOST_RESULT_BYTES, Vector, interrupts};
use matcher::{Matcher, Unsure, Wanted};
use syntax::{Expression, Node};

pub const ENTRIES: &[Entry] = &[
    search("{text|bpchar}regexeq; regexp_like(text, text)", |site| test(site, false, false)).implying(implied_like),
    search("{text|bpchar}regexne", |site| test(site, true, false)),
    search_ignoring_case("{text|bpchar}icregexeq", |site| test(site, false, true)),
    search_ignoring_case("{text|bpchar}icregexne", |site| test(site, true, true)),
    extraction("substring(text, text)", |site| substring(site, 1)),
    extraction("regexp_substr(text, text)", |site| substring(site, 0)),
    extraction("regexp_match(text, text)", groups),
    extraction("regexp_count(text, text)", count),
    extraction("regexp_replace(text, text, text)", replace).fixing(&[(1, PATTERNS), (2, REPLACEMENTS)]),
    partial("regexp_replace(text, text, text, text)", replace)
        .only_where(|site| applies(site, Wanted::Groups, false) && keeps_ascii_cases(site))
        .fixing(&[(1, PATTERNS), (2, REPLACEMENTS), (3, "g|gi|")])
        .costing(COST),
];

const COST: u32 = 60;
const PATTERNS: &str = r"^[a-m]|[0-9]+$|é|^https?://(?:www\.)?([^/]+)/.*$|(\w+)\s*(\S?)|a*|[?&]a=(\d{1,3})|(.*)/(.*)|(";
const REPLACEMENTS: &str = r"\1||<\&\2>|я\\\x";

const fn entry(patterns: &'static str, make: fn(&Site) -> Kernel) -> Entry {
    partial(patterns, make).fixing(&[(1, PATTERNS)]).costing(COST)
}

const fn search(patterns: &'static str, make: fn(&Site) -> Kernel) -> Entry {
    entry(patterns, make).only_where(|site| applies(site, Wanted::Presence, false)).failing_by_pattern(failure)
}

const fn search_ignoring_case(patterns: &'static str, make: fn(&Site) -> Kernel) -> Entry {
    search(patterns, make).only_where(|site| applies(site, Wanted::Presence, true) && keeps_ascii_cases(site))
}

const fn extraction(patterns: &'static str, make: fn(&Site) -> Kernel) -> Entry {
    entry(patterns, make).only_where(|site| applies(site, Wanted::Groups, false)).failing_by_pattern(failure)
}

fn failure(pattern: &[u8]) -> Failure {
    if Expression::parse(pattern, false).is_some() { Failure::OnDamagedText } else { Failure::OnSomeValues }
}

fn applies(site: &Site, wanted: Wanted, ignores_case: bool) -> bool {
    site.environment.encoding() == Encoding::Utf8
        && site.environment.equates_bytewise()
        && site.operands.literal(1).is_none_or(|pattern| wanted.parse(&pattern, ignores_case).is_some())
}

fn keeps_ascii_cases(site: &Site) -> bool {
    CaseChanger::new(Case::Lower, site.environment.case_rules()).one(b"I") == b"i"
}

/// A kernel whose `compute` gets the matcher, and notes the rows that it leaves to PostgreSQL.
fn kernel(
    site: &Site,
    wanted: Wanted,
    ignores_case: impl Fn(&[Vector]) -> Option<bool> + 'static,
    compute: impl Fn(&mut Rows, &[Vector]) -> Option<Output> + 'static,
) -> Kernel {
    let mut prepared = [Prepared(None), Prepared(None)];
    Kernel::with_exceptions(site, move |arguments, exceptions| {
        let ignores_case = ignores_case(arguments)?;
        let prepare = |pattern: &[u8]| Matcher::new(pattern, ignores_case, wanted);
        let matcher = prepared[usize::from(ignores_case)].get(&arguments[1], prepare)?;
        compute(&mut Rows { matcher, values: &arguments[0], exceptions }, arguments)
    })
}

struct Rows<'a> {
    matcher: &'a mut Matcher,
    values: &'a Vector,
    exceptions: &'a mut Vec<u32>,
}

impl Rows<'_> {
    /// The result of `step` for each row, and the default for those that are left to PostgreSQL.
    fn map<R: Default>(&mut self, mut step: impl FnMut(&mut Matcher, &[u8]) -> Result<R, Unsure>) -> Option<Vec<R>> {
        let mut results = Vec::with_capacity(self.values.len);
        for (row, text) in (0..).zip(each_string(self.values)?.iter()) {
            let result = if self.matcher.takes(text)? { step(self.matcher, text) } else { Err(Unsure) };
            results.push(result.unwrap_or_else(|Unsure| {
                self.exceptions.push(row);
                R::default()
            }));
            interrupts::check();
        }
        Some(results)
    }
}

fn test(site: &Site, is_negated: bool, ignores_case: bool) -> Kernel {
    kernel(
        site,
        Wanted::Presence,
        move |_| Some(ignores_case),
        move |rows, _| rows.map(|matcher, text| Ok(matcher.is_match(text) != is_negated)).map(Output::Flags),
    )
}

fn heeding_case(site: &Site, compute: impl Fn(&mut Rows) -> Option<Output> + 'static) -> Kernel {
    kernel(site, Wanted::Groups, |_| Some(false), move |rows, _| compute(rows))
}

/// The given group of the first match, or all of that if the pattern has no groups.
fn substring(site: &Site, group: usize) -> Kernel {
    heeding_case(site, move |rows| {
        let group = group.min(rows.matcher.groups());
        let parts = rows.map(|matcher, text| Ok(matcher.find(text, 0, group)?.and_then(|_| matcher.group(group))))?;
        let nulls = parts.iter().map(Option::is_none).collect();
        Some(
            Vector::of_strings(
                each_string(rows.values)?.parts(parts.into_iter().map(Option::unwrap_or_default)),
                nulls,
            )
            .into(),
        )
    })
}

fn groups(site: &Site) -> Kernel {
    heeding_case(site, |rows| {
        let (groups, mut arrays) = (rows.matcher.groups(), TextArrays::default());
        let places = rows.map(|matcher, text| {
            let elements =
                |matcher: &Matcher| (groups.min(1)..=groups).map(|group| matcher.group(group)).collect::<Vec<_>>();
            let found = matcher.find(text, 0, groups)?.map(|_| elements(matcher));
            Ok(found.and_then(|ranges| arrays.push(ranges.into_iter().map(|range| Some(&text[range?])))))
        })?;
        Some(arrays.finish(&places)?.into())
    })
}

fn count(site: &Site) -> Kernel {
    heeding_case(site, |rows| {
        let counts = rows.map(|matcher, text| {
            let mut count = 0i64;
            let note = |_: &Matcher, _| {
                count += 1;
                true
            };
            matcher.each_match(text, 0, note).map(|()| count)
        });
        counts.map(Output::from)
    })
}

/// Whether the flags of `regexp_replace` have this letter. `None` if they have any but `g` and `i`.
fn has_flag(arguments: &[Vector], flag: u8) -> Option<bool> {
    let flags = arguments.get(3).map_or(Some(&[][..]), fixed_bytes)?;
    flags.iter().all(|flag| b"gi".contains(flag)).then(|| flags.contains(&flag))
}

/// Plain text, each run with the group that follows it.
fn replacement(mut text: &[u8]) -> Vec<(&[u8], Option<usize>)> {
    let mut pieces = Vec::new();
    while let Some(at) = memchr::memchr(b'\\', text) {
        let (kept, group, skipped) = match text.get(at + 1) {
            Some(digit @ b'1'..=b'9') => (at, Some(usize::from(digit - b'0')), 2),
            Some(b'&') => (at, Some(0), 2),
            Some(b'\\') => (at + 1, None, 2),
            _ => (at + 1, None, 1),
        };
        pieces.push((&text[..kept], group));
        text = &text[at + skipped..];
    }
    pieces.push((text, None));
    pieces
}

fn replace(site: &Site) -> Kernel {
    let compute = |rows: &mut Rows, arguments: &[Vector]| {
        let (pieces, is_global) = (replacement(fixed_bytes(&arguments[2])?), has_flag(arguments, b'g')?);
        let groups = pieces.iter().filter_map(|piece| piece.1).max().unwrap_or(0);
        let mut buffer = Vec::with_capacity(each_string(rows.values)?.total_len());
        let places: Vec<Range<usize>> = rows.map(|matcher, text| {
            let (start, mut copied) = (buffer.len(), 0);
            matcher.each_match(text, groups, |matcher, found| {
                buffer.extend_from_slice(&text[copied..found.start]);
                for &(plain, group) in &pieces {
                    if buffer.len() <= MOST_RESULT_BYTES {
                        buffer.extend_from_slice(plain);
                        buffer
                            .extend_from_slice(&text[group.and_then(|group| matcher.group(group)).unwrap_or_default()]);
                    }
                }
                copied = found.end;
                is_global
            })?;
            buffer.extend_from_slice(&text[copied..]);
            Ok(start..buffer.len())
        })?;
        (buffer.len() <= MOST_RESULT_BYTES).then(|| Bytes::of_places(buffer, places).into())
    };
    kernel(site, Wanted::Groups, |arguments| has_flag(arguments, b'i'), compute)
}

/// A `LIKE` pattern that matches whatever the regular expression finds a match in. `None` if it would rule out little.
fn implied_like(pattern: &[u8]) -> Option<Vec<u8>> {
    let [parts] = &Expression::parse(pattern, false)?.branches[..] else { return None };
    let literal = |part: &Node| match part {
        Node::Set(set) => syntax::only_character(set).filter(|literal| !"%_\\".contains(*literal)),
        _ => None,
    };
    let text: String = parts.iter().map(|part| literal(part).unwrap_or('%')).collect();
    let runs: Vec<_> = text.split('%').filter(|run| !run.is_empty()).collect();
    runs.iter().any(|run| run.len() > 1).then(|| format!("%{}%", runs.join("%")).into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_that_every_match_has_is_kept() {
        for (expression, pattern) in [
            (r"^https?://(www\.)?example\.org/\d+", Some("%http%://%example.org/%")),
            ("fur.*ly (bold|final)", Some("%fur%ly %")),
            ("ab+?c{0,2}[]d)]e_é*fg", Some("%a%e%fg%")),
            ("abc|def", None),
            ("(?i)abc", None),
            ("***=a.bc", None),
            (r"ab\x41c", None),
            ("a.b", None),
        ] {
            assert_eq!(implied_like(expression.as_bytes()).as_deref(), pattern.map(str::as_bytes), "{expression}");
        }
    }
}
