//! Expands paths, globs, directories and archives into inputs.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, IsTerminal};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use glob::MatchOptions;

use super::stored::Stored;
use super::{Input, Origin};
use crate::cli::Format;
use crate::job::Load;

pub const REJECT_SUFFIX: &str = ".rej";
const MEMO_EXTENSIONS: [&str; 4] = ["dbt", "fpt", "DBT", "FPT"];
/// Memos and indexes, which accompany a DBF file.
const COMPANION_EXTENSIONS: [&str; 5] = ["dbt", "fpt", "cdx", "mdx", "ndx"];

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

fn format_of(name: &str) -> Format {
    match extension(plain_name(name)).as_str() {
        "dbf" => Format::Dbf,
        "parquet" | "parq" | "pq" => Format::Parquet,
        "copy" => Format::Text,
        _ => Format::Csv,
    }
}

pub fn find_inputs(load: &Load) -> Result<Vec<Input>> {
    let mut finder = Finder { load, inputs: Vec::new(), seen: HashSet::new() };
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
}

impl Finder<'_> {
    fn add_source(&mut self, source: &str) -> Result<()> {
        if source == "-" {
            return self.add_stored("stdin".to_owned(), "-".to_owned(), || Stored::pipe(io::stdin()), None);
        }
        if Path::new(source).exists() || !source.contains(['*', '?', '[']) {
            return self.add_path(Path::new(source));
        }
        let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        let mut paths = glob::glob_with(source, options)?.collect::<Result<Vec<_>, _>>()?;
        paths.retain(|path| path.is_file() && is_wanted_by(source, &path.to_string_lossy()));
        ensure!(!paths.is_empty(), "no file matches");
        paths.iter().try_for_each(|path| self.add_path(path))
    }

    fn add_path(&mut self, path: &Path) -> Result<()> {
        let name = path.to_string_lossy().into_owned();
        if path.is_dir() {
            let mut paths = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<PathBuf>>>()?;
            paths.sort();
            for path in paths.iter().filter(|path| path.is_file()) {
                if is_listed(self.load.pattern.as_ref(), &path.file_name().unwrap_or_default().to_string_lossy()) {
                    self.add_path(path)?;
                }
            }
            return Ok(());
        }
        let location = path.canonicalize().or_else(|_| path::absolute(path))?.to_string_lossy().into_owned();
        let mut memos = MEMO_EXTENSIONS.iter().map(|memo| path.with_file_name(plain_name(&name)).with_extension(memo));
        let memo = if self.format(&name) == Format::Dbf { memos.find(|memo| memo.is_file()) } else { None };
        self.add_stored(name, location, || Stored::at(path), memo.as_deref().map(Stored::at).transpose()?)
    }

    fn add_stored(
        &mut self,
        name: String,
        location: String,
        open: impl FnOnce() -> Result<Stored>,
        memo: Option<Stored>,
    ) -> Result<()> {
        if !self.seen.insert(location.clone()) {
            return Ok(());
        }
        let data = open()?;
        let Some(members) = data.members()? else {
            self.push(name, location, data, memo);
            return Ok(());
        };
        ensure!(
            !members.iter().any(|(member, _)| member == "[Content_Types].xml" || member == "mimetype"),
            "this is a spreadsheet or another office document; save it as CSV"
        );
        let memo_key = |member: &str| Path::new(&member.to_lowercase()).with_extension("");
        let (memos, members): (Vec<_>, Vec<_>) =
            members.into_iter().partition(|(member, _)| MEMO_EXTENSIONS.contains(&extension(member).as_str()));
        let mut memos: BTreeMap<_, _> = memos.into_iter().map(|(member, memo)| (memo_key(&member), memo)).collect();
        // A pattern that chose the archive itself says nothing about its members.
        let pattern = self.load.pattern.as_ref().filter(|pattern| !pattern.matches(plain_name(&name)));
        let found = self.inputs.len();
        for (member, data) in members {
            if is_listed(pattern, &member) {
                let memo = (self.format(&member) == Format::Dbf).then(|| memos.remove(&memo_key(&member))).flatten();
                self.push(format!("{name}/{member}"), format!("{location}/{member}"), data, memo);
            }
        }
        ensure!(self.inputs.len() > found, "the archive has no file to load");
        Ok(())
    }

    fn push(&mut self, name: String, location: String, data: Stored, memo: Option<Stored>) {
        self.inputs.push(Input { format: self.format(&name), name, location, origin: Origin::Stored { data, memo } });
    }

    fn format(&self, name: &str) -> Format {
        self.load.reading.format.unwrap_or_else(|| format_of(name))
    }
}

/// Whether to load an entry of a directory or an archive.
fn is_listed(pattern: Option<&glob::Pattern>, entry: &str) -> bool {
    let is_hidden = |part: &str| part.starts_with('.') && !matches!(part, "." | "..") || part == "__MACOSX";
    let file_name = entry.rsplit('/').next().unwrap_or(entry);
    !entry.split('/').any(is_hidden)
        && is_wanted_by(pattern.map_or("", glob::Pattern::as_str), entry)
        && pattern.is_none_or(|pattern| pattern.matches(entry) || pattern.matches(file_name))
}

/// Reject files are loaded only by a pattern that asks for them, and the companions of DBF files never.
fn is_wanted_by(pattern: &str, name: &str) -> bool {
    (pattern.ends_with(REJECT_SUFFIX) || !name.ends_with(REJECT_SUFFIX))
        && !COMPANION_EXTENSIONS.contains(&extension(name).as_str())
}
