//! Expands paths, globs, directories and archives into inputs.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, IsTerminal};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use glob::MatchOptions;

use super::content::{format_of_content, starts_with_object};
use super::stored::Stored;
use super::{Companions, Input, Origin, hive};
use crate::cli::Format;
use crate::job::Load;

pub const REJECT_SUFFIX: &str = ".rej";
const WILDCARDS: [char; 3] = ['*', '?', '['];
/// Memos, the encoding and indexes, which accompany a DBF file.
const COMPANION_EXTENSIONS: [&str; 6] = ["dbt", "fpt", "cpg", "cdx", "mdx", "ndx"];

/// A file's name without its directories, and without the suffix of a compressed file or a reject file.
pub fn plain_name(name: &str) -> &str {
    let name = name.rsplit('/').next().unwrap_or(name);
    match extension(name).as_str() {
        "gz" | "gzip" | "zst" | "zstd" | "rej" => name.rsplit_once('.').map_or(name, |(stem, _)| stem),
        _ => name,
    }
}

fn extension(name: &str) -> String {
    Path::new(name).extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

fn format_of_name(name: &str) -> Option<Format> {
    Some(match extension(plain_name(name)).as_str() {
        "csv" | "tsv" => Format::Csv,
        "dbf" => Format::Dbf,
        "parquet" | "parq" | "pq" => Format::Parquet,
        "arrow" | "arrows" | "feather" | "ipc" => Format::Arrow,
        "jsonl" | "ndjson" | "json" => Format::Jsonl,
        "copy" => Format::Text,
        _ => return None,
    })
}

pub fn find_inputs(load: &Load) -> Result<Vec<Input>> {
    let mut finder = Finder { load, inputs: Vec::new(), seen: HashSet::new(), spelled_out: 0 };
    if load.sources.is_empty() {
        ensure!(!io::stdin().is_terminal(), "name the files to load, or pipe the rows to standard input");
        finder.add_source("-")?;
    }
    for source in &load.sources {
        finder.add_source(source).with_context(|| source.clone())?;
    }
    ensure!(!finder.inputs.is_empty(), "{}: there is no file to load", load.sources.join(" "));
    Ok(finder.inputs)
}

struct Finder<'a> {
    load: &'a Load,
    inputs: Vec<Input>,
    /// Sources that overlap must not load a file twice.
    seen: HashSet<String>,
    /// How many parts of the current source's paths come before any wildcard.
    spelled_out: usize,
}

impl Finder<'_> {
    fn add_source(&mut self, source: &str) -> Result<()> {
        if source == "-" {
            return self.add_stored("stdin", "-".to_owned(), || Stored::pipe(io::stdin()));
        }
        let is_path = Path::new(source).exists() || !source.contains(WILDCARDS);
        self.spelled_out = hive::parts(source).take_while(|part| is_path || !part.contains(WILDCARDS)).count();
        if is_path {
            return self.add_path(Path::new(source));
        }
        let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        let mut paths = glob::glob_with(source, options)?.collect::<Result<Vec<_>, _>>()?;
        paths.retain(|path| {
            let name = path.to_string_lossy();
            let is_data = path.is_file() || hive::parts(&name).last().is_some_and(hive::is_partition);
            is_data && is_wanted_by(source, &name) && !hive::parts(&name).skip(self.spelled_out).any(hive::is_marker)
        });
        ensure!(!paths.is_empty(), "no file matches");
        paths.iter().try_for_each(|path| self.add_path(path))
    }

    fn add_path(&mut self, path: &Path) -> Result<()> {
        if !path.is_dir() {
            let location = path.canonicalize().or_else(|_| path::absolute(path))?.to_string_lossy().into_owned();
            return self.add_stored(&path.to_string_lossy(), location, || Stored::at(path));
        }
        ensure!(
            !path.join("_delta_log").is_dir(),
            "this is a Delta Lake table, whose files also hold deleted rows; export it as Parquet"
        );
        let mut paths = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<PathBuf>>>()?;
        paths.sort();
        let is_inside = hive::parts(&path.to_string_lossy()).skip(self.spelled_out).any(hive::is_partition);
        for path in paths {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is_wanted = match path.is_dir() {
                true => (is_inside || hive::is_partition(&name)) && is_listed(None, &name),
                false => path.is_file() && is_listed(self.load.pattern.as_ref(), &name),
            };
            if is_wanted {
                self.add_path(&path)?;
            }
        }
        Ok(())
    }

    fn add_stored(&mut self, name: &str, location: String, open: impl FnOnce() -> Result<Stored>) -> Result<()> {
        if !self.seen.insert(location.clone()) {
            return Ok(());
        }
        let data = open()?;
        let head = data.head()?;
        let Some(members) = data.members(&head)? else {
            return self.push(name.to_owned(), location, data, &head, |extension| {
                let beside = |extension| Path::new(name).with_file_name(plain_name(name)).with_extension(extension);
                let paths = [extension.to_owned(), extension.to_uppercase()].map(beside);
                paths.iter().find(|path| path.is_file()).map(|path| Stored::at(path)).transpose()
            });
        };
        ensure!(
            !members.iter().any(|(member, _)| member == "[Content_Types].xml" || member == "mimetype"),
            "this is a spreadsheet or another office document; save it as CSV"
        );
        let key = |member: &str| PathBuf::from(member.to_lowercase());
        let (companions, members): (Vec<_>, Vec<_>) =
            members.into_iter().partition(|(member, _)| COMPANION_EXTENSIONS.contains(&extension(member).as_str()));
        let mut companions: BTreeMap<_, _> =
            companions.into_iter().map(|(member, data)| (key(&member), data)).collect();
        // A pattern that chose the archive itself says nothing about its members.
        let pattern = self.load.pattern.as_ref().filter(|pattern| !pattern.matches(plain_name(name)));
        let found = self.inputs.len();
        for (member, data) in members.into_iter().filter(|(member, _)| is_listed(pattern, member)) {
            let head = data.head().with_context(|| member.clone())?;
            self.push(format!("{name}/{member}"), format!("{location}/{member}"), data, &head, |extension| {
                Ok(companions.remove(&key(&member).with_extension(extension)))
            })?;
        }
        ensure!(self.inputs.len() > found, "the archive has no file to load");
        Ok(())
    }

    /// `companion` finds the file that has the same name with another extension.
    fn push(
        &mut self,
        name: String,
        location: String,
        data: Stored,
        head: &[u8],
        mut companion: impl FnMut(&str) -> Result<Option<Stored>>,
    ) -> Result<()> {
        let reading = &self.load.reading;
        let of_content = match format_of_content(head) {
            Err(error) if !self.load.sources.contains(&name) => return Err(error.context(name)),
            result => result?,
        };
        let guessed =
            format_of_name(&name).unwrap_or(if starts_with_object(head) { Format::Jsonl } else { Format::Csv });
        // With a separator that it lacks, a file of JSON is one of a single column.
        let guessed = if guessed == Format::Jsonl && reading.delimiter.is_some() { Format::Csv } else { guessed };
        let format = of_content.or(reading.format).unwrap_or(guessed);
        let mut companions = Companions::default();
        if format == Format::Dbf {
            companions.memo = companion("dbt").transpose().or_else(|| companion("fpt").transpose()).transpose()?;
            companions.code_page = companion("cpg")?;
        }
        let folders = if reading.ignores_folders { Vec::new() } else { hive::folders_of(&name, self.spelled_out)? };
        let origin = Origin::Stored { data, companions: Box::new(companions) };
        self.inputs.push(Input { format, name, location, folders, origin });
        Ok(())
    }
}

/// Whether to load an entry of a directory or an archive.
fn is_listed(pattern: Option<&glob::Pattern>, entry: &str) -> bool {
    let is_hidden = |part: &str| part.starts_with('.') && part != ".." || part == "__MACOSX" || hive::is_marker(part);
    let file_name = entry.rsplit('/').next().unwrap_or(entry);
    !hive::parts(entry).any(is_hidden)
        && is_wanted_by(pattern.map_or("", glob::Pattern::as_str), entry)
        && pattern.is_none_or(|pattern| pattern.matches(entry) || pattern.matches(file_name))
}

/// Reject files are loaded only by a pattern that asks for them, and the companions of DBF files never.
fn is_wanted_by(pattern: &str, name: &str) -> bool {
    (pattern.ends_with(REJECT_SUFFIX) || !name.ends_with(REJECT_SUFFIX))
        && !COMPANION_EXTENSIONS.contains(&extension(name).as_str())
}
