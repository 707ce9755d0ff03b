//! String functions. Those that return part of a string copy no bytes.

use std::ops::Range;
use std::rc::Rc;

use memchr::memmem::Finder;

use super::byte_positions::{self, BytePositions};
use super::characters::{CONTINUATION, CONTINUATION_BITS, Characters};
use super::entry::{Entry, Site, partial, stepping, total};
use super::joining::build;
use super::operand::{Strings, each_string, fixed_bytes, fixed_int, ints, map};
use super::{Case, CaseRules, Kernel, Output, Test};
use crate::{Bytes, BytesBuilder, Data, MOST_RESULT_BYTES, Span, Vector, size, without_padding};

pub const ENTRIES: &[Entry] = &[
    total("octet_length({text|bpchar|bytea}); length(bytea)", |_| {
        Kernel::new(|arguments| Some(map(&each_string(&arguments[0])?.spans, |span| i64::from(span.len)).into()))
    }),
    stepping("{length|char_length|character_length|textlen}(text)", |site| Characters::guarding(site, length))
        .costing(8),
    stepping("{length|char_length|character_length}(bpchar)", |site| Characters::guarding(site, padded_length))
        .costing(8),
    stepping("rtrim(text); text(bpchar)", |site| Characters::guarding(site, |_| trim(false, true))).costing(8),
    stepping("ltrim(text)", |site| Characters::guarding(site, |_| trim(true, false))).costing(8),
    stepping("btrim(text)", |site| Characters::guarding(site, |_| trim(true, true))).costing(8),
    stepping("{substr|substring}(text, int4)", |site| Characters::guarding(site, substring)).costing(8),
    partial("{substr|substring}(text, int4, int4)", |site| Characters::guarding(site, substring))
        .only_where(|site| site.knows_characters())
        .costing(8),
    stepping("left", |site| Characters::guarding(site, |characters| side(characters, true))).costing(8),
    stepping("right", |site| Characters::guarding(site, |characters| side(characters, false))).costing(8),
    searching(partial("split_part", |_| Kernel::new(split_part))).fixing(&[(1, "/|a|é|//|"), (2, "1|2|3|-1|0")]),
    searching(stepping("{strpos|position}(text, text)", |site| Characters::guarding(site, position)))
        .fixing(&[(1, "a|é|/|")]),
    searching(stepping("starts_with", |site| {
        Characters::guarding(site, |_| Kernel::new(starts_with).testing(Test::StartsWith))
    })),
    searching(partial("replace", |_| Kernel::new(replace))).fixing(&[(1, "a|ß|/|"), (2, "|я|--")]),
    trimming("rtrim(text, text)", |site| Characters::guarding(site, |_| trim_set(false, true))),
    trimming("ltrim(text, text)", |site| Characters::guarding(site, |_| trim_set(true, false))),
    trimming("btrim(text, text)", |site| Characters::guarding(site, |_| trim_set(true, true))),
    partial("varchar(varchar, int4, bool)", |site| Characters::guarding(site, limit))
        .only_where(|site| site.knows_characters())
        .fixing(&[(1, "7|5|54|-1"), (2, "t|t|f")])
        .costing(8),
    searching(stepping("lower(text)", |site| Characters::guarding(site, |_| change_case(Case::Lower, site)))),
    searching(stepping("upper(text)", |site| Characters::guarding(site, |_| change_case(Case::Upper, site)))),
];

const fn trimming(patterns: &'static str, make: fn(&Site) -> Kernel) -> Entry {
    stepping(patterns, make).fixing(&[(1, "r|/ ac||é")]).costing(8)
}

const fn searching(entry: Entry) -> Entry {
    entry.only_where(|site| site.searches_bytes()).costing(8)
}

fn measure(values: &Bytes, length: impl Fn(&[u8]) -> usize) -> Output {
    values.iter().map(|value| length(value) as i64).collect::<Vec<_>>().into()
}

fn length(characters: Characters) -> Kernel {
    Kernel::new(move |arguments| {
        let values = each_string(&arguments[0])?;
        Some(match characters.is_utf8.then(|| BytePositions::new(values, CONTINUATION_BITS, CONTINUATION)).flatten() {
            Some(continuations) => byte_positions::count_others(&continuations, values).into(),
            None => measure(values, |value| characters.count(value)),
        })
    })
}

fn padded_length(characters: Characters) -> Kernel {
    Kernel::new(move |arguments| {
        Some(measure(each_string(&arguments[0])?, |value| characters.count(without_padding(value))))
    })
}

/// The part of each row's string that `part` picks.
fn parts(values: &Vector, part: impl Fn(usize, &[u8]) -> Range<usize>) -> Option<Output> {
    let values = each_string(values)?;
    Some(values.parts(values.iter().enumerate().map(|(row, value)| part(row, value))).into())
}

fn trim(leading: bool, trailing: bool) -> Kernel {
    Kernel::new(move |arguments| trimmed(&arguments[0], leading, trailing, |byte| byte == b' '))
}

fn trim_set(leading: bool, trailing: bool) -> Kernel {
    Kernel::new(move |arguments| {
        let set = fixed_bytes(&arguments[1]).filter(|set| set.is_ascii() && !set.contains(&0))?;
        let members = set.iter().fold(0u128, |members, byte| members | 1 << byte);
        trimmed(&arguments[0], leading, trailing, |byte| byte.is_ascii() && members >> byte & 1 == 1)
    })
}

fn trimmed(values: &Vector, leading: bool, trailing: bool, is_trimmed: impl Fn(u8) -> bool) -> Option<Output> {
    parts(values, |_, value| {
        let end = value.len() - value.iter().rev().take_while(|&&byte| trailing && is_trimmed(byte)).count();
        value[..end].iter().take_while(|&&byte| leading && is_trimmed(byte)).count()..end
    })
}

fn substring(characters: Characters) -> Kernel {
    Kernel::new(move |arguments| {
        let (firsts, counts) = (ints(&arguments[1])?, arguments.get(2).map(ints));
        let counts = match counts {
            Some(counts) => Some(counts.filter(|counts| (0..arguments[0].len).all(|row| counts.get(row) >= 0))?),
            None => None,
        };
        parts(&arguments[0], |row, value| {
            let first = i64::from(firsts.get(row) as i32);
            let skipped = first.max(1) - 1;
            let taken = counts
                .map_or(usize::MAX, |counts| (first - 1 - skipped).saturating_add(counts.get(row)).max(0) as usize);
            let start = characters.prefix(value, skipped as usize);
            start..start + characters.prefix(&value[start..], taken)
        })
    })
}

/// `left` or `right`. A negative count is of the characters to leave out at the other end.
fn side(characters: Characters, is_left: bool) -> Kernel {
    Kernel::new(move |arguments| {
        let counts =
            ints(&arguments[1]).filter(|counts| (0..arguments[0].len).all(|row| counts.get(row) > i32::MIN.into()))?;
        parts(&arguments[0], |row, value| {
            let (magnitude, counts_from_start) =
                (counts.get(row).unsigned_abs() as usize, (counts.get(row) >= 0) == is_left);
            let before = if counts_from_start { magnitude } else { characters.count(value).saturating_sub(magnitude) };
            let cut = characters.prefix(value, before);
            if is_left { 0..cut } else { cut..value.len() }
        })
    })
}

/// Casts to `varchar(n)`, whose typmod is 4 more than `n`. Only an explicit cast may cut a value short.
fn limit(characters: Characters) -> Kernel {
    Kernel::new(move |arguments| {
        let most = usize::try_from(fixed_int(&arguments[1])? - 4).unwrap_or(usize::MAX);
        (fixed_int(&arguments[2])? != 0 || arguments[0].longest_string() <= most).then_some(())?;
        parts(&arguments[0], |_, value| 0..characters.prefix(value, most))
    })
}

fn split_part(arguments: &[Vector]) -> Option<Output> {
    let separator = fixed_bytes(&arguments[1]).filter(|separator| !separator.is_empty())?;
    let number = fixed_int(&arguments[2]).filter(|&number| number != 0)?;
    let values = each_string(&arguments[0])?;
    let positions = if let [byte] = separator { BytePositions::new(values, u8::MAX, *byte) } else { None };
    let spans = match positions {
        Some(positions) => fields(values, number, 1, |within| positions.find(within)),
        None => {
            let finder = Finder::new(separator);
            fields(values, number, separator.len(), |within| Some(within.start + finder.find(&values.buffer[within])?))
        }
    };
    Some(Output::Values(Data::Bytes(Bytes { spans: Rc::new(spans), buffer: values.buffer.clone() })))
}

/// Field `number` of each string, counted from its end if negative. `find` finds a separator in the buffer.
fn fields(
    values: &Bytes,
    number: i64,
    separator_len: usize,
    find: impl Fn(Range<usize>) -> Option<usize>,
) -> Vec<Span> {
    let field = |span: Span| {
        let (start, end) = (span.start as usize, span.end());
        let after = |from: usize| find(from..end).map(|found| found + separator_len);
        let before = if number > 0 {
            number - 1
        } else {
            std::iter::successors(Some(start), |&from| after(from)).count() as i64 + number
        };
        let start = (0..usize::try_from(before).ok()?).try_fold(start, |from, _| after(from))?;
        Some(Span { start: start as u32, len: (find(start..end).unwrap_or(end) - start) as u32 })
    };
    values.spans.iter().map(|&span| field(span).unwrap_or_default()).collect()
}

fn position(characters: Characters) -> Kernel {
    let kernel = move |arguments: &[Vector]| {
        let finder = Finder::new(fixed_bytes(&arguments[1])?);
        let find = |value: &[u8]| finder.find(value).map_or(0, |found| characters.count(&value[..found]) + 1);
        Some(measure(each_string(&arguments[0])?, find))
    };
    Kernel::new(kernel)
}

fn starts_with(arguments: &[Vector]) -> Option<Output> {
    let (values, prefixes) = (Strings::of(&arguments[0])?, Strings::of(&arguments[1])?);
    Some((0..arguments[0].len).map(|row| values.get(row).starts_with(prefixes.get(row))).collect::<Vec<_>>().into())
}

fn replace(arguments: &[Vector]) -> Option<Output> {
    let old = fixed_bytes(&arguments[1]).filter(|old| !old.is_empty())?;
    let (values, finder, new) = (each_string(&arguments[0])?, Finder::new(old), fixed_bytes(&arguments[2])?);
    let growth = new.len().div_ceil(old.len()).max(1);
    build(arguments[0].len, values.total_len() * growth, |row, out| {
        let mut rest = values.get(row);
        while let Some(found) = finder.find(rest) {
            out.extend_from_slice(&rest[..found]);
            out.extend_from_slice(new);
            rest = &rest[found + old.len()..];
        }
        out.extend_from_slice(rest);
    })
}

fn change_case(case: Case, site: &Site) -> Kernel {
    let changer = CaseChanger::new(case, site.environment.case_rules());
    Kernel::new(move |arguments| Some(Output::Values(Data::Bytes(changer.all(each_string(&arguments[0])?)))))
        .only_if(|arguments| size::fit(arguments, MOST_RESULT_BYTES))
}

pub struct CaseChanger {
    case: Case,
    rules: CaseRules,
    /// False in Turkish, for one, where `I` and `i` are different letters.
    is_plain_for_ascii: std::cell::OnceCell<bool>,
}

impl CaseChanger {
    pub fn new(case: Case, rules: CaseRules) -> Self {
        Self { case, rules, is_plain_for_ascii: std::cell::OnceCell::new() }
    }

    fn change_ascii(&self, text: &mut [u8]) {
        match self.case {
            Case::Lower => text.make_ascii_lowercase(),
            Case::Upper => text.make_ascii_uppercase(),
        }
    }

    #[inline]
    fn append(&self, value: &[u8], out: &mut Vec<u8>) {
        if let CaseRules::Locale(change) = &self.rules {
            let is_plain = || {
                let (mut letters, mut changed): (Vec<u8>, _) = ((b'A'..=b'z').collect(), Vec::new());
                change(self.case, &letters, &mut changed);
                self.change_ascii(&mut letters);
                changed == letters
            };
            if !value.is_ascii() || !self.is_plain_for_ascii.get_or_init(is_plain) {
                return change(self.case, value, out);
            }
        }
        let start = out.len();
        out.extend_from_slice(value);
        self.change_ascii(&mut out[start..]);
    }

    pub fn one(&self, value: &[u8]) -> Vec<u8> {
        let mut changed = Vec::new();
        self.append(value, &mut changed);
        changed
    }

    pub fn all(&self, values: &Bytes) -> Bytes {
        if let (CaseRules::Ascii, Some(range)) = (&self.rules, values.packed_range()) {
            let first = range.start as u32;
            let spans =
                map(&values.spans, |span| Span { start: if span.len == 0 { 0 } else { span.start - first }, ..span });
            return Bytes { spans: Rc::new(spans), buffer: Rc::new(self.one(&values.buffer[range])) };
        }
        let mut results = BytesBuilder::with_capacity(values.spans.len(), values.iter().map(<[u8]>::len).sum());
        values.iter().for_each(|value| results.push_with(|out| self.append(value, out)));
        results.finish()
    }
}
