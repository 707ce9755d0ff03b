//! `ao.default_storage_options`.

use std::ffi::{CStr, CString};

use crate::pg::ddl::TextSetting;
use crate::pg::options::{Invalid, Name, Options};

pub struct Defaults(pub Options);

impl TextSetting for Defaults {
    const NAME: &CStr = c"ao.default_storage_options";
    const DESCRIPTION: &CStr = c"Storage options for new tables that do not give their own, as name=value pairs.";

    fn parse(text: &CStr) -> Result<Self, Invalid> {
        let text = text.to_string_lossy().to_ascii_lowercase();
        let pairs = text.split(',').map(str::trim).filter(|pair| !pair.is_empty());
        Options::parse(pairs.map(parse_pair).collect::<Result<Vec<_>, _>>()?).map(Defaults)
    }
}

fn parse_pair(pair: &str) -> Result<(Name, CString), Invalid> {
    // A sort key is about one table's columns.
    let names = || Name::ALL.into_iter().filter(|&name| name != Name::SortKey);
    let parse = |(name, value): (&str, &str)| {
        let name = Name::parse(name.trim().as_bytes()).filter(|&name| names().any(|known| known == name))?;
        Some((name, CString::new(value.trim()).ok()?))
    };
    pair.split_once('=').and_then(parse).ok_or_else(|| Invalid {
        message: format!("invalid storage option \"{pair}\""),
        detail: format!(
            "Write name=value, with one of the names {}.",
            names().map(Name::text).collect::<Vec<_>>().join(", ")
        ),
    })
}
