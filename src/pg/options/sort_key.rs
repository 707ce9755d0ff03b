//! The `sortkey` option. It names its columns, since their numbers differ between partitions and after a restore.

use std::ffi::{CStr, CString};

use ao_format::KeyColumn;
use pgrx::PgSqlErrorCode::ERRCODE_UNDEFINED_COLUMN;
use pgrx::pg_sys::{self, Oid};

use super::Options;
use super::catalog::{self, Holder, Table};
use crate::pg::Error;

#[derive(Clone, Debug, PartialEq, Eq)]
struct Item {
    /// In the database's encoding.
    name: CString,
    is_descending: bool,
    nulls_first: bool,
}

/// One or more distinct columns, as in `ORDER BY`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SortKey(Vec<Item>);

/// Takes an identifier from the start of `text`, as SQL reads one.
fn take_name(text: &mut &[u8]) -> Option<CString> {
    *text = text.trim_ascii_start();
    let mut name = Vec::new();
    if !text.starts_with(b"\"") {
        let is_letter = |byte: &&u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..);
        name = text.split_off(..text.iter().take_while(is_letter).count())?.to_ascii_lowercase();
    } else {
        // A doubled quote ends one quoted piece and starts the next.
        while let Some(piece) = text.strip_prefix(b"\"") {
            let end = piece.iter().position(|&byte| byte == b'"')?;
            *text = &piece[end + 1..];
            name.extend(&piece[..end + usize::from(text.starts_with(b"\""))]);
        }
    }
    let most = pg_sys::NAMEDATALEN as i32 - 1;
    // SAFETY: the pointer and the length are those of the name.
    name.truncate(unsafe { pg_sys::pg_mbcliplen(name.as_ptr().cast(), name.len() as i32, most) } as usize);
    CString::new(name).ok().filter(|name| !name.is_empty())
}

impl SortKey {
    pub const SYNTAX: &str =
        "lists of distinct columns, each with an optional ASC or DESC and NULLS FIRST or NULLS LAST";

    pub fn parse(text: &CStr) -> Option<Self> {
        let (mut text, mut items) = (text.to_bytes(), Vec::<Item>::new());
        loop {
            let name = take_name(&mut text).filter(|name| items.iter().all(|item| item.name != *name))?;
            let words = text.split_off(..text.iter().take_while(|&&byte| byte != b',').count())?;
            let words = str::from_utf8(words).ok()?.to_ascii_lowercase();
            let words: Vec<_> = words.split_ascii_whitespace().collect();
            let is_descending = words.first() == Some(&"desc");
            let nulls_first = match words[usize::from(is_descending || words.first() == Some(&"asc"))..] {
                [] => is_descending,
                ["nulls", place @ ("first" | "last")] => place == "first",
                _ => return None,
            };
            items.push(Item { name, is_descending, nulls_first });
            if text.split_off_first().is_none() {
                return Some(Self(items));
            }
        }
    }

    /// What [`Self::parse`] reads back.
    pub fn text(&self) -> CString {
        let spell = |Item { name, is_descending, nulls_first }: &Item| {
            let name = name.to_bytes();
            let is_plain = name.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
            let pieces: Vec<_> = name.split(|&byte| byte == b'"').collect();
            let quote: &[u8] = if is_plain { b"" } else { b"\"" };
            let order = match (is_descending, nulls_first) {
                (false, false) => "",
                (false, true) => " NULLS FIRST",
                (true, true) => " DESC",
                (true, false) => " DESC NULLS LAST",
            };
            [quote, &pieces.join(&b"\"\""[..]), quote, order.as_bytes()].concat()
        };
        CString::new(self.0.iter().map(spell).collect::<Vec<_>>().join(&b", "[..])).expect("names have no zero byte")
    }

    /// Raises an error unless each column exists.
    pub fn check(&self, exists: impl Fn(&CStr) -> bool) {
        if let Some(item) = self.0.iter().find(|item| !exists(&item.name)) {
            let message = format!("column \"{}\" named in sortkey does not exist", item.name.to_string_lossy());
            Error::new(ERRCODE_UNDEFINED_COLUMN, message).raise();
        }
    }

    /// `find` gives a column's attribute. One that it does not know is left out.
    pub(super) fn columns(&self, find: impl Fn(&CStr) -> Option<usize>) -> Vec<KeyColumn> {
        let column = |&Item { ref name, is_descending, nulls_first }: &Item| {
            Some(KeyColumn { attribute: find(name)?, is_descending, nulls_first })
        };
        self.0.iter().filter_map(column).collect()
    }
}

/// Call when a column is being changed or dropped, while the catalog's cache still has its old name. `new_name` gives
/// the name that it will have, if any.
pub(in crate::pg) fn follow_column(relation: Oid, number: i16, new_name: impl FnOnce() -> Option<CString>) {
    let Some(table) = Table::find(relation).filter(Table::can_be_ao) else { return };
    let options = table.options();
    let Some(SortKey(mut items)) = options.sort_key.clone() else { return };
    let column = Some(Holder::Column(relation, number));
    let Some(place) = items.iter().position(|item| table.column(&item.name) == column) else { return };
    match new_name() {
        Some(name) => items[place].name = name,
        None => drop(items.remove(place)),
    }
    catalog::write(
        Holder::Table(relation),
        &Options { sort_key: (!items.is_empty()).then_some(SortKey(items)), ..options },
    );
}
