//! Where rows come from. A source gives either a stream of UTF-8 text, or typed values.

pub mod arrow;
mod charset;
mod content;
mod dbf;
mod dump;
mod find;
mod hive;
mod ipc;
mod parquet;
mod parquet_footer;
mod server;
mod stored;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::ops::ControlFlow;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anyhow::{Context, Result, anyhow};
pub use charset::Charset;
pub use dump::Dump;
pub use find::{REJECT_SUFFIX, find_inputs, plain_name};
pub use hive::Folder;
pub use server::{Listing, RemoteTable, SourceServer};
use stored::Stored;
pub use stored::temporary_file;

use crate::cli::Format;
use crate::db::NewColumn;
use crate::encoding::Encoding;
use crate::job::Reading;
use crate::typed::Value;

/// One file, member of an archive, pipe or remote table.
pub struct Input {
    /// For messages.
    pub name: String,
    /// Identifies the input from one run to the next.
    pub location: String,
    pub format: Format,
    pub folders: Vec<Folder>,
    origin: Origin,
}

enum Origin {
    Stored { data: Stored, companions: Box<Companions> },
    Server(RemoteTable),
}

/// The files that belong to a DBF file.
#[derive(Default)]
struct Companions {
    memo: Option<Stored>,
    code_page: Option<Stored>,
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
    /// A file that holds the text as it is, and the offset where it starts, so that parts can be read again.
    pub file: Option<(Arc<File>, u64)>,
    /// Counts up to `Input::size` as the text is read.
    pub consumed: Arc<AtomicU64>,
}

/// What a source says about itself.
pub struct Description {
    pub columns: Vec<NewColumn>,
    pub rows: Option<u64>,
    /// Roughly the size of the values.
    pub bytes: u64,
}

/// Takes the values of a typed source, each row's in order.
pub trait RowSink {
    fn put(&mut self, field: usize, value: Value);

    /// A row without values is one that is skipped. `consumed` counts up to `Input::size`.
    fn end_row(&mut self, consumed: u64) -> Result<ControlFlow<()>>;
}

impl Input {
    /// Opens an input of text at its start. Errors name it.
    pub fn read<T>(&self, reading: &Reading, pass: Pass, work: impl FnOnce(Stream) -> Result<T>) -> Result<T> {
        let consumed = Arc::new(AtomicU64::new(0));
        let counter = || Arc::clone(&consumed);
        let result = match &self.origin {
            Origin::Server(table) => {
                let encoding = reading.encoding.filter(|_| table.has_unknown_encoding);
                let (charset, text) = Charset::decode(&[], table.rows(), encoding)?;
                work(Stream { text, charset, file: None, consumed: counter() })
            }
            Origin::Stored { data, .. } => data.read(pass, &consumed, |bytes, file| {
                let (head, bytes) = peek(bytes, 3)?;
                let (charset, text) = Charset::decode(&head, bytes, reading.encoding)?;
                let (head, text) = peek(text, content::HEAD_BYTES)?;
                if reading.format.is_none() {
                    content::require_text(&head)?;
                }
                work(Stream { text, charset, file: file.zip(charset.text_offset()), consumed: counter() })
            }),
        };
        result.with_context(|| self.name.clone())
    }

    /// For a server's table, and for the formats that have typed values.
    pub fn describe(&self, reading: &Reading) -> Result<Option<Description>> {
        let (data, companions) = match &self.origin {
            Origin::Server(table) => {
                return Ok(Some(Description { columns: table.columns.clone(), rows: None, bytes: 0 }));
            }
            Origin::Stored { data, companions } => (data, companions),
        };
        self.guarded(|| match self.format {
            Format::Parquet => parquet::describe(&data.as_file()?).map(Some),
            Format::Arrow => ipc::describe(data).map(Some),
            Format::Dbf => companions.open_dbf(data, reading, Pass::Look, |table| Ok(Some(table.describe()))),
            _ => Ok(None),
        })
    }

    /// That of the reject file of an input that describes itself.
    pub fn described_charset(&self, reading: &Reading) -> Charset {
        match (reading.encoding, self.remote()) {
            (None, _) => Charset::unmarked(Encoding::UTF_8),
            (Some(encoding), Some(table)) if table.has_unknown_encoding => Charset::unmarked(encoding),
            // The mark outranks the same option when the rejects are loaded.
            (Some(_), _) => Charset::MARKED_UTF_8,
        }
    }

    /// Reads an input whose format is typed. Errors name it.
    pub fn read_values(&self, reading: &Reading, pass: Pass, sink: &mut impl RowSink) -> Result<()> {
        let Origin::Stored { data, companions } = &self.origin else { unreachable!("servers give text") };
        self.guarded(|| match self.format {
            Format::Parquet => parquet::read(data.as_file()?, data.size(), sink),
            Format::Arrow => ipc::read(data, pass, sink),
            _ => companions.open_dbf(data, reading, pass, |table| table.read(data.size(), sink)),
        })
    }

    /// The libraries panic on some damaged files.
    fn guarded<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let result = panic::catch_unwind(AssertUnwindSafe(work));
        result.unwrap_or_else(|_| Err(anyhow!("the file is damaged"))).with_context(|| self.name.clone())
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

    pub fn remote(&self) -> Option<&RemoteTable> {
        if let Origin::Server(table) = &self.origin { Some(table) } else { None }
    }

    /// A digest of the content, of which the folders' values are a part. It fails if the file has changed since it was found.
    pub fn content(&self) -> Result<String> {
        match &self.origin {
            Origin::Stored { data, companions } => [data]
                .into_iter()
                .chain(&companions.memo)
                .map(Stored::digest)
                .chain(self.folders.iter().map(|folder| Ok(format!("/{}", folder.name))))
                .collect::<Result<_>>()
                .context(self.name.clone()),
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

impl Companions {
    fn open_dbf<T>(
        &self,
        data: &Stored,
        reading: &Reading,
        pass: Pass,
        work: impl FnOnce(dbf::Table<Box<dyn Read + '_>>) -> Result<T>,
    ) -> Result<T> {
        let encoding = if reading.encoding.is_some() { reading.encoding } else { self.encoding()? };
        let memo = self.memo.as_ref().map(Stored::as_file).transpose()?;
        data.read(pass, &AtomicU64::new(0), |bytes, _| work(dbf::open(bytes, memo, encoding)?))
    }

    fn encoding(&self) -> Result<Option<Encoding>> {
        let head = self.code_page.as_ref().map(Stored::head).transpose()?.unwrap_or_default();
        let name = String::from_utf8_lossy(&head);
        let name = name.trim_start_matches('\u{FEFF}').trim();
        let unknown = |_| anyhow!("its .cpg file has the unknown encoding {name:?}; name one with --encoding");
        (!name.is_empty()).then(|| name.parse().map_err(unknown)).transpose()
    }
}

fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[offset + index])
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
