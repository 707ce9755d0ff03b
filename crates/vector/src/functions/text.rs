//! String functions. Those that return part of a string copy no bytes.

use std::ops::Range;
use std::rc::Rc;

use memchr::memmem::Finder;

use super::byte_positions::{self, BytePositions};
use super::characters::{CONTINUATION, CONTINUATION_BITS, Characters};
use super::entry::{Entry, Site, partial, stepping, total};
use super::operand::{Strings, each_string, fixed_bytes, fixed_int, map};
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
    stepping("{substr|substring}(text, int4)", |site| Characters::guarding(site, substring))
        .fixing(&[(1, "1|2|9|0|-1")])
        .costing(8),
    partial("{substr|substring}(text, int4, int4)", |site| Characters::guarding(site, substring))
        .only_where(|site| site.knows_characters())
        .fixing(&[(1, "1|2|9|0|-1"), (2, "2|0|1|12|-1")])
        .costing(8),
    stepping("left", |site| Characters::guarding(site, |characters| side(characters, true))).fixing(COUNT).costing(8),
    stepping("right", |site| Characters::guarding(site, |characters| side(characters, false))).fixing(COUNT).costing(8),
    searching(partial("split_part", |_| Kernel::new(split_part))).fixing(&[(1, "/|a|é|//|"), (2, "1|2|3|-1|0")]),
    searching(stepping("{strpos|position}(text, text)", |site| Characters::guarding(site, position)))
        .fixing(&[(1, "a|é|/|")]),
    searching(stepping("starts_with", |site| {
        Characters::guarding(site, |_| Kernel::new(starts_with).testing(Test::StartsWith))
    })),
    searching(partial("replace", |_| Kernel::new(replace))).fixing(&[(1, "a|ß|/|"), (2, "|я|--")]),
    partial("textcat", |_| Kernel::new(concatenate)).costing(8),
    searching(stepping("lower(text)", |site| Characters::guarding(site, |_| change_case(Case::Lower, site)))),
    searching(stepping("upper(text)", |site| Characters::guarding(site, |_| change_case(Case::Upper, site)))),
];

const COUNT: &[(usize, &str)] = &[(1, "3|0|1|-1|-4")];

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

/// The part of each string that `part` picks.
fn parts(values: &Vector, part: impl Fn(&[u8]) -> Range<usize>) -> Option<Output> {
    let values = each_string(values)?;
    let narrow = |(span, value): (&Span, &[u8])| {
        let range = part(value);
        Span { start: span.start + range.start as u32, len: range.len() as u32 }
    };
    let spans = Rc::new(values.spans.iter().zip(values.iter()).map(narrow).collect());
    Some(Output::Values(Data::Bytes(Bytes { spans, buffer: values.buffer.clone() })))
}

fn trim(leading: bool, trailing: bool) -> Kernel {
    Kernel::new(move |arguments| {
        parts(&arguments[0], |value| {
            let kept = if trailing { without_padding(value) } else { value };
            kept.iter().take_while(|&&byte| leading && byte == b' ').count()..kept.len()
        })
    })
}

fn substring(characters: Characters) -> Kernel {
    let kernel = move |arguments: &[Vector]| {
        let first = fixed_int(&arguments[1])?;
        let skipped = first.max(1) - 1;
        let taken = match arguments.get(2) {
            Some(count) => (first - 1 + fixed_int(count).filter(|&count| count >= 0)? - skipped).max(0) as usize,
            None => usize::MAX,
        };
        parts(&arguments[0], |value| {
            let start = characters.prefix(value, skipped as usize);
            start..start + characters.prefix(&value[start..], taken)
        })
    };
    Kernel::new(kernel)
}

/// `left` or `right`. A negative count is of the characters to leave out at the other end.
fn side(characters: Characters, is_left: bool) -> Kernel {
    let kernel = move |arguments: &[Vector]| {
        let count = fixed_int(&arguments[1]).filter(|&count| count != i64::from(i32::MIN))?;
        let (magnitude, counts_from_start) = (count.unsigned_abs() as usize, (count >= 0) == is_left);
        parts(&arguments[0], |value| {
            let before = if counts_from_start { magnitude } else { characters.count(value).saturating_sub(magnitude) };
            let cut = characters.prefix(value, before);
            if is_left { 0..cut } else { cut..value.len() }
        })
    };
    Kernel::new(kernel)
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

/// New strings, each of which takes at most `size(row)` bytes.
fn build(rows: usize, size: impl Fn(usize) -> usize, write: impl Fn(usize, &mut Vec<u8>)) -> Option<Output> {
    let bytes = Some((0..rows).map(size).sum()).filter(|&bytes| bytes <= MOST_RESULT_BYTES)?;
    let mut results = BytesBuilder::with_capacity(rows, bytes);
    (0..rows).for_each(|row| results.push_with(|out| write(row, out)));
    Some(Output::Values(Data::Bytes(results.finish())))
}

fn concatenate(arguments: &[Vector]) -> Option<Output> {
    let (left, right) = (Strings::of(&arguments[0])?, Strings::of(&arguments[1])?);
    build(
        arguments[0].len,
        |row| left.get(row).len() + right.get(row).len(),
        |row, out| {
            out.extend_from_slice(left.get(row));
            out.extend_from_slice(right.get(row));
        },
    )
}

fn replace(arguments: &[Vector]) -> Option<Output> {
    let old = fixed_bytes(&arguments[1]).filter(|old| !old.is_empty())?;
    let (values, finder, new) = (each_string(&arguments[0])?, Finder::new(old), fixed_bytes(&arguments[2])?);
    let growth = new.len().div_ceil(old.len()).max(1);
    build(
        arguments[0].len,
        |row| values.get(row).len() * growth,
        |row, out| {
            let mut rest = values.get(row);
            while let Some(found) = finder.find(rest) {
                out.extend_from_slice(&rest[..found]);
                out.extend_from_slice(new);
                rest = &rest[found + old.len()..];
            }
            out.extend_from_slice(rest);
        },
    )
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
