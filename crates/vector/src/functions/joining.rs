//! Functions that build strings from several others, or from a digest of one.

use md5::{Digest, Md5};

use super::array::TextArrays;
use super::characters::Characters;
use super::entry::{Entry, Site, partial, stepping, total};
use super::operand::{Strings, each_string, fixed_bytes, fixed_int};
use super::output::{hexadecimal, write_all};
use super::{Kernel, Output};
use crate::catalog::Type;
use crate::{BytesBuilder, Data, MOST_RESULT_BYTES, Scalar, Vector};

pub const ENTRIES: &[Entry] = &[
    partial("textcat", |_| Kernel::new(|arguments| join(arguments, b""))).costing(8),
    of_any("concat", |_| Kernel::new(|arguments| join(arguments, b""))),
    of_any("concat_ws", |_| Kernel::new(join_by_first)).fixing(&[(0, "-|, é|")]),
    of_any("format(text, any)", |_| Kernel::new(format))
        .only_where(|site| {
            site.knows_characters() && site.operands.literal(0).is_none_or(|text| template(&text).is_some())
        })
        .fixing(&[(0, "%s|<%s> 100%%|%s %s|%L")]),
    padding("lpad(text, int4, text)", |site| Characters::guarding(site, |characters| pad(characters, true))),
    padding("rpad(text, int4, text)", |site| Characters::guarding(site, |characters| pad(characters, false))),
    stepping("reverse(text)", |site| Characters::guarding(site, reverse)).costing(15),
    partial("string_to_array(text, text)", |site| Characters::guarding(site, |_| Kernel::new(split)))
        .only_where(|site| site.searches_bytes())
        .not_strict()
        .fixing(&[(1, "/|a|//|")])
        .costing(40),
    total("md5", |_| Kernel::new(md5)).costing(90),
];

const fn of_any(patterns: &'static str, make: fn(&Site) -> Kernel) -> Entry {
    partial(patterns, make).converting_to(Type::CString).not_strict().costing(15)
}

const fn padding(patterns: &'static str, make: fn(&Site) -> Kernel) -> Entry {
    partial(patterns, make)
        .only_where(|site| site.knows_characters())
        .fixing(&[(1, "8|2|0|-1|5"), (2, "0| |éx|")])
        .costing(15)
}

/// New strings that take at most `bytes` together.
pub fn build(rows: usize, bytes: usize, write: impl Fn(usize, &mut Vec<u8>)) -> Option<Output> {
    let mut results = BytesBuilder::with_capacity(rows, Some(bytes).filter(|&bytes| bytes <= MOST_RESULT_BYTES)?);
    (0..rows).for_each(|row| results.push_with(|out| write(row, out)));
    Some(results.finish().into())
}

/// The strings of each row that are not NULL, with a separator between them.
fn join(parts: &[Vector], separator: &[u8]) -> Option<Output> {
    let rows = parts.first()?.len;
    let bytes = parts.iter().map(|part| part.string_bytes() + rows * separator.len()).sum();
    let present = parts.iter().filter(|part| !matches!(part.data, Data::Null));
    let parts: Vec<_> = present.map(|part| Some((Strings::of(part)?, part.nulls.as_deref()))).collect::<Option<_>>()?;
    build(rows, bytes, |row, out| {
        let present = parts.iter().filter(|(_, nulls)| nulls.is_none_or(|nulls| !nulls[row]));
        for (position, (strings, _)) in present.enumerate() {
            if position > 0 && !separator.is_empty() {
                out.extend_from_slice(separator);
            }
            out.extend_from_slice(strings.get(row));
        }
    })
}

fn join_by_first(arguments: &[Vector]) -> Option<Output> {
    join(&arguments[1..], fixed_bytes(&arguments[0])?)
}

/// The text around each `%s`. `None` for any other specifier but `%%`.
fn template(text: &[u8]) -> Option<Vec<Vec<u8>>> {
    let (mut pieces, mut bytes) = (vec![Vec::new()], text.iter());
    while let Some(&byte) = bytes.next() {
        match (byte, if byte == b'%' { bytes.next() } else { None }) {
            (b'%', Some(b's')) => pieces.push(Vec::new()),
            (b'%', Some(b'%')) | (1..b'%' | b'&'.., _) => pieces.last_mut()?.push(byte),
            _ => return None,
        }
    }
    Some(pieces)
}

fn format(arguments: &[Vector]) -> Option<Output> {
    let mut parts = Vec::new();
    for (position, piece) in template(fixed_bytes(&arguments[0])?)?.iter().enumerate() {
        if position > 0 {
            parts.push(arguments.get(position)?.clone());
        }
        parts.push(Vector::constant(Scalar::Bytes(piece), arguments[0].len));
    }
    join(&parts, b"")
}

fn pad(characters: Characters, is_left: bool) -> Kernel {
    Kernel::new(move |arguments| {
        let (values, width) = (each_string(&arguments[0])?, fixed_int(&arguments[1])?.max(0) as usize);
        let fill = fixed_bytes(&arguments[2]).filter(|fill| fill.is_ascii() && !fill.contains(&0))?;
        build(arguments[0].len, arguments[0].len * width * 4, |row, out| {
            let kept = &values.get(row)[..characters.prefix(values.get(row), width)];
            let padding = fill.iter().cycle().take(width - characters.count(kept));
            if is_left { out.extend(padding.chain(kept)) } else { out.extend(kept.iter().chain(padding)) }
        })
    })
}

fn reverse(characters: Characters) -> Kernel {
    Kernel::new(move |arguments| {
        let values = each_string(&arguments[0])?;
        build(arguments[0].len, values.total_len(), |row, out| {
            let each =
                values.get(row).chunk_by(|_, &next| characters.is_utf8 && super::characters::is_continuation(next));
            each.rev().for_each(|character| out.extend(character));
        })
    })
}

fn split(arguments: &[Vector]) -> Option<Output> {
    let separator = fixed_bytes(&arguments[1]).filter(|separator| !separator.is_empty())?;
    let (finder, mut arrays, mut fields) = (memchr::memmem::Finder::new(separator), TextArrays::default(), Vec::new());
    let mut array = |text| {
        let mut rest: &[u8] = text;
        fields.clear();
        while let Some(found) = finder.find(rest) {
            fields.push(&rest[..found]);
            rest = &rest[found + separator.len()..];
        }
        fields.extend(Some(rest).filter(|_| !text.is_empty()));
        arrays.push(fields.iter().copied().map(Some))
    };
    let places: Vec<_> = each_string(&arguments[0])?.iter().map(&mut array).collect();
    Some(arrays.finish(&places)?.with_nulls(arguments[0].nulls.clone()).into())
}

fn md5(arguments: &[Vector]) -> Option<Output> {
    let write = |value: &[u8], out: &mut Vec<u8>| out.extend_from_slice(&hexadecimal(Md5::digest(value).into()));
    Some(write_all(each_string(&arguments[0])?.iter(), write).into())
}
