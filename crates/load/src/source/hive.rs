//! The layout in which Hive, Spark and their kin write a table: folders named `column=value`, and markers among the files.

use anyhow::{Context, Result};
use percent_encoding::percent_decode_str;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const MARKERS: [&str; 8] = [
    "_SUCCESS",
    "_metadata",
    "_common_metadata",
    "_started_",
    "_committed_",
    "_temporary",
    "_spark_metadata",
    "_impala_insert_staging",
];

/// A folder that gives a column's value for all the rows in it.
#[derive(Clone)]
pub struct Folder {
    /// As it is on disk.
    pub name: String,
    pub column: String,
    pub value: Option<String>,
}

pub fn is_partition(name: &str) -> bool {
    name.split_once('=').is_some_and(|(column, _)| !column.is_empty())
}

pub fn is_marker(name: &str) -> bool {
    let is_one = |marker: &&str| name.strip_prefix(marker).is_some_and(|rest| !rest.contains(['.', '=']));
    MARKERS.iter().any(is_one) || name.ends_with("_$folder$")
}

/// The folders on a file's path, of whose parts the user spelled out the first few. Those count only if none but other
/// such folders lie between them and the rest. Of two for a column, the inner counts.
pub fn folders_of(path: &str, spelled_out: usize) -> Result<Vec<Folder>> {
    let names: Vec<_> = parts(path.rsplit_once('/').map_or("", |(directory, _)| directory)).collect();
    let outside = names.iter().take(spelled_out).rposition(|name| !is_partition(name)).map_or(0, |last| last + 1);
    let mut folders: Vec<Folder> = Vec::new();
    for name in names[outside..].iter().filter(|name| is_partition(name)) {
        let decode = |text| {
            let decoded = percent_decode_str(text).decode_utf8().ok().filter(|decoded| !decoded.contains('\0'));
            decoded
                .map(String::from)
                .with_context(|| format!("folder {name} does not spell UTF-8 text; see --ignore-folders"))
        };
        let (column, value) = name.split_once('=').expect("it is a partition");
        let (column, value) = (decode(column)?, (value != NULL).then(|| decode(value)).transpose()?);
        folders.retain(|folder| folder.column != column);
        folders.push(Folder { name: (*name).to_owned(), column, value });
    }
    Ok(folders)
}

pub fn parts(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|part| !matches!(*part, "" | "."))
}
