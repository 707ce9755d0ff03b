//! Where rows come from. Every source is read as a stream of UTF-8 text: DBF, Parquet and servers give COPY text.

mod charset;
mod dbf;
mod find;
mod parquet;
mod parquet_value;
mod server;
mod stored;
#[cfg(test)]
mod tests;
mod typed;

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anyhow::{Context, Result, ensure};
pub use charset::Charset;
pub use find::{REJECT_SUFFIX, find_inputs, plain_name};
pub use server::SourceServer;
use stored::Stored;
pub use stored::temporary_file;

use crate::cli::Format;
use crate::db::NewColumn;
use crate::job::Reading;

/// One file, member of an archive, pipe or remote table.
pub struct Input {
    /// For messages.
    pub name: String,
    /// Identifies the input from one run to the next.
    pub location: String,
    pub format: Format,
    origin: Origin,
}

enum Origin {
    Stored { data: Stored, memo: Option<Stored> },
    Server(server::RemoteTable),
}

/// Whether an input will be read again. What has been read of a pipe must then be kept.
#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    Look,
    Last,
}

pub struct Stream<'a> {
    pub text: Box<dyn Read + 'a>,
    pub charset: Charset,
    /// The columns of a format that describes them itself.
    pub columns: Option<Vec<NewColumn>>,
    /// A file that holds the text as it is, and the offset where it starts, so that parts can be read again.
    pub file: Option<(Arc<File>, u64)>,
    /// Counts up to `Input::size` as the text is read.
    pub consumed: Arc<AtomicU64>,
}

impl<'a> Stream<'a> {
    fn described(columns: Vec<NewColumn>, text: Box<dyn Read + 'a>, consumed: &Arc<AtomicU64>) -> Self {
        Self { text, charset: Charset::PLAIN, columns: Some(columns), file: None, consumed: Arc::clone(consumed) }
    }
}

impl Input {
    /// Opens the input at its start. Errors name it.
    pub fn read<T>(&self, reading: &Reading, pass: Pass, work: impl FnOnce(Stream) -> Result<T>) -> Result<T> {
        let consumed = Arc::new(AtomicU64::new(0));
        let result = match (&self.origin, self.format) {
            (Origin::Server(table), _) => work(Stream::described(table.columns.clone(), table.rows(), &consumed)),
            (Origin::Stored { data, .. }, Format::Parquet) => data.as_file().and_then(|file| {
                let (columns, text) = parquet::open(file, data.size(), Arc::clone(&consumed))?;
                work(Stream::described(columns, text, &consumed))
            }),
            (Origin::Stored { data, memo }, Format::Dbf) => data.read(pass, &consumed, |bytes, _| {
                let memo = memo.as_ref().map(Stored::as_file).transpose()?;
                let (columns, text) = dbf::open(bytes, memo, reading.encoding)?;
                work(Stream::described(columns, text, &consumed))
            }),
            (Origin::Stored { data, .. }, _) => data.read(pass, &consumed, |bytes, file| {
                let (head, bytes) = peek(bytes, 265)?;
                ensure!(
                    !matches!(head.get(257..), Some(b"ustar\x0000" | b"ustar  \0")),
                    "tar archives are not supported; unpack it, or pipe tar -xO to standard input"
                );
                let (charset, text) = Charset::decode(&head, bytes, reading.encoding)?;
                let file = file.zip(charset.text_offset());
                work(Stream { text, charset, columns: None, file, consumed: Arc::clone(&consumed) })
            }),
        };
        result.with_context(|| self.name.clone())
    }

    /// The stored size in bytes, or zero if it is not known.
    pub fn size(&self) -> u64 {
        match &self.origin {
            Origin::Stored { data, .. } => data.size(),
            Origin::Server(_) => 0,
        }
    }

    pub fn is_pipe(&self) -> bool {
        matches!(&self.origin, Origin::Stored { data, .. } if data.is_pipe())
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.origin, Origin::Server(_))
    }

    /// A digest of the content. It fails if the file has changed since it was found.
    pub fn content(&self) -> Result<String> {
        match &self.origin {
            Origin::Stored { data, memo } => {
                [data].into_iter().chain(memo).map(Stored::digest).collect::<Result<_>>().context(self.name.clone())
            }
            Origin::Server(_) => Ok(self.location.clone()),
        }
    }

    pub fn check_unchanged(&self) -> Result<()> {
        match &self.origin {
            Origin::Stored { data, .. } => data.check_unchanged().with_context(|| self.name.clone()),
            Origin::Server(_) => Ok(()),
        }
    }
}

/// The first bytes of a stream, and the whole stream again.
pub fn peek<'a>(mut stream: impl Read + 'a, length: usize) -> io::Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut head = Vec::with_capacity(length);
    stream.by_ref().take(length as u64).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(stream))))
}

/// A stream of what `produce` appends to a buffer, call after call, until it returns false.
fn produced<'a>(produce: impl FnMut(&mut Vec<u8>) -> Result<bool> + 'a) -> Box<dyn Read + 'a> {
    struct Produced<F> {
        produce: F,
        buffer: Cursor<Vec<u8>>,
        has_more: bool,
    }

    impl<F: FnMut(&mut Vec<u8>) -> Result<bool>> Read for Produced<F> {
        fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
            if self.buffer.position() == self.buffer.get_ref().len() as u64 {
                self.buffer.set_position(0);
                let buffer = self.buffer.get_mut();
                buffer.clear();
                while self.has_more && buffer.len() < into.len() {
                    self.has_more = (self.produce)(buffer).map_err(|error| io::Error::other(format!("{error:#}")))?;
                }
            }
            self.buffer.read(into)
        }
    }

    Box::new(Produced { produce, buffer: Cursor::default(), has_more: true })
}
