//! Reject files: the bad rows of one input as they were written, under its own title and header.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::Source;
use super::format::Reject;
use crate::cli::Format;
use crate::source::{REJECT_SUFFIX, plain_name};

const DEFAULT_DIRECTORY: &str = "pg_aoload-rejects";
const MAX_STEM_BYTES: usize = 200;

/// Made at the first reject, and open only while it is written, since there may be thousands.
#[derive(Default)]
pub struct RejectFile(Mutex<Option<PathBuf>>);

impl Source {
    /// Appends the rows durably. Returns the file's path if it is new.
    pub(super) fn save_rejects(&self, rejects: &[&Reject], directory: Option<&Path>) -> Result<Option<PathBuf>> {
        let (charset, newline) = (self.layout.charset, self.layout.dialect.newline);
        let mut text = Vec::new();
        for reject in rejects {
            text.extend_from_slice(&reject.text);
            text.extend((!reject.text.ends_with(&[newline])).then_some(newline));
        }
        let write = |file: &mut File, bytes: &[u8]| file.write_all(bytes).and_then(|()| file.sync_data());
        let failed = |path: &Path| format!("cannot write rejected rows to {}", path.display());

        let mut known_path = self.rejects.0.lock();
        if let Some(path) = &*known_path {
            let file = OpenOptions::new().append(true).open(path);
            file.and_then(|mut file| write(&mut file, &charset.encode(&text))).with_context(|| failed(path))?;
            return Ok(None);
        }
        let (path, mut file) = match directory {
            Some(directory) => self.create_reject_file(directory).with_context(|| failed(directory)),
            None => self
                .create_default_reject_file()
                .with_context(|| failed(Path::new(DEFAULT_DIRECTORY)) + "; --reject-dir names another place"),
        }?;
        let start = [charset.byte_order_mark(), charset.encode(&self.layout.preamble.text), charset.encode(&text)];
        write(&mut file, &start.concat()).with_context(|| failed(&path))?;
        *known_path = Some(path.clone());
        Ok(Some(path))
    }

    /// Exports often lie in a directory that their reader may not write to.
    fn create_default_reject_file(&self) -> io::Result<(PathBuf, File)> {
        self.create_reject_file(Path::new(DEFAULT_DIRECTORY)).or_else(|error| match error.kind() {
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                self.create_reject_file(&tempfile::Builder::new().prefix(DEFAULT_DIRECTORY).tempdir()?.keep())
            }
            _ => Err(error),
        })
    }

    /// `events.csv` gives `events.csv.rej`, or if that exists `events.2.csv.rej`, and so on.
    fn create_reject_file(&self, directory: &Path) -> io::Result<(PathBuf, File)> {
        // The rows keep the values that their folders give.
        let folders = self.input.folders.iter().map(|folder| folder.name.as_str());
        let directory = &directory.join(folders.collect::<PathBuf>());
        DirBuilder::new().recursive(true).create(directory)?;
        let name = plain_name(&self.input.name).trim_start_matches('.');
        let name = &name[..name.floor_char_boundary(MAX_STEM_BYTES)];
        let (stem, extension) = match (self.input.format, name.rfind('.')) {
            (format, _) if format == Format::Text || format.is_typed() => (name.trim_end_matches(".copy"), ".copy"),
            (_, Some(dot)) => name.split_at(dot),
            (Format::Jsonl, None) => (name, ".jsonl"),
            (_, None) => (name, ""),
        };
        let mut number = 1;
        loop {
            let infix = if number == 1 { String::new() } else { format!(".{number}") };
            let path = directory.join(format!("{stem}{infix}{extension}{REJECT_SUFFIX}"));
            match OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
                Err(error) => return Err(error),
                Ok(file) => return File::open(directory)?.sync_all().map(|()| (path, file)),
            }
        }
    }
}
