//! The bytes of a file, a member of a zip archive or a pipe, decompressed.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use twox_hash::XxHash3_128;
use zip::ZipArchive;

use super::content::HEAD_BYTES;
use super::{Pass, peek};

const BUFFER_BYTES: usize = 256 << 10;
/// The largest window that `zstd --long` can choose.
const ZSTD_MAX_WINDOW_LOG: u32 = 31;

pub enum Stored {
    File { path: PathBuf, stamp: Stamp, digest: Mutex<Option<String>> },
    Member { archive: ZipArchive<FileReader>, index: usize, size: u64, checksum: u32 },
    Pipe(Mutex<Pipe>),
}

#[derive(PartialEq)]
pub struct Stamp {
    size: u64,
    modified: SystemTime,
}

impl Stamp {
    fn of(path: &Path) -> io::Result<Self> {
        let metadata = path.metadata()?;
        Ok(Self { size: metadata.len(), modified: metadata.modified()? })
    }
}

/// Reads a file from a position of its own, so that threads can share the file.
#[derive(Clone)]
pub struct FileReader {
    file: Arc<File>,
    position: u64,
}

impl Read for FileReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(into, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for FileReader {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.file.metadata()?.len().checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// A stream that can be read from its start again, as far as it has been kept.
pub struct Pipe {
    kept: File,
    kept_bytes: u64,
    rest: Box<dyn Read + Send>,
}

struct PipeReader<'a> {
    pipe: &'a mut Pipe,
    position: u64,
    pass: Pass,
}

impl Read for PipeReader<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let pipe = &mut *self.pipe;
        let is_kept = self.position < pipe.kept_bytes;
        let count = if is_kept { pipe.kept.read_at(into, self.position)? } else { pipe.rest.read(into)? };
        if !is_kept && self.pass == Pass::Look {
            pipe.kept.write_all_at(&into[..count], pipe.kept_bytes)?;
            pipe.kept_bytes += count as u64;
        }
        self.position += count as u64;
        Ok(count)
    }
}

pub struct Counted<'a, R>(pub R, pub &'a AtomicU64);

impl<R: Seek> Seek for Counted<'_, R> {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        self.0.seek(target)
    }
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(into)?;
        self.1.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

pub fn temporary_file() -> Result<File> {
    tempfile::tempfile().with_context(|| format!("cannot make a temporary file in {}", std::env::temp_dir().display()))
}

impl Stored {
    pub fn at(path: &Path) -> Result<Self> {
        if path.metadata()?.is_file() {
            Ok(Self::File { path: path.to_owned(), stamp: Stamp::of(path)?, digest: Mutex::default() })
        } else {
            Self::pipe(File::open(path)?)
        }
    }

    pub fn pipe(stream: impl Read + Send + 'static) -> Result<Self> {
        Ok(Self::Pipe(Mutex::new(Pipe { kept: temporary_file()?, kept_bytes: 0, rest: Box::new(stream) })))
    }

    /// The first decompressed bytes.
    pub fn head(&self) -> Result<Vec<u8>> {
        self.read(Pass::Look, &AtomicU64::new(0), |bytes, _| Ok(peek(bytes, HEAD_BYTES)?.0))
    }

    /// The names and contents of the files in it, if its `head` is that of a zip archive.
    pub fn members(&self, head: &[u8]) -> Result<Option<Vec<(String, Self)>>> {
        if !matches!(head, [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..]) {
            return Ok(None);
        }
        let mut archive = ZipArchive::new(FileReader { file: Arc::new(self.as_file()?), position: 0 })?;
        ensure!(!archive.has_duplicate_names(), "the archive has two members with one name; unpack them under two");
        let mut members = Vec::new();
        for index in 0..archive.len() {
            let copy = archive.clone();
            let member = archive.by_index_raw(index)?;
            if !member.is_dir() {
                let stored = Self::Member { archive: copy, index, size: member.size(), checksum: member.crc32() };
                members.push((member.name()?.into_owned(), stored));
            }
        }
        Ok(Some(members))
    }

    /// Gives `work` the decompressed bytes, and the file if it holds just those.
    pub fn read<T>(
        &self,
        pass: Pass,
        consumed: &AtomicU64,
        work: impl FnOnce(Box<dyn Read + '_>, Option<Arc<File>>) -> Result<T>,
    ) -> Result<T> {
        let decompress = |raw: &mut dyn Read, file| {
            let (head, raw) = peek(Counted(raw, consumed), 4)?;
            let buffered = |raw| BufReader::with_capacity(32 << 10, raw);
            match head.as_slice() {
                [0x1F, 0x8B, ..] => work(Box::new(flate2::bufread::MultiGzDecoder::new(buffered(raw))), None),
                // The second is a frame to skip, with which pzstd starts.
                [0x28, 0xB5, 0x2F, 0xFD] | [0x50..=0x5F, 0x2A, 0x4D, 0x18] => {
                    let mut decoder = zstd::Decoder::with_buffer(buffered(raw))?;
                    decoder.window_log_max(ZSTD_MAX_WINDOW_LOG)?;
                    work(Box::new(decoder), None)
                }
                _ => work(raw, file),
            }
        };
        match self {
            Self::File { path, .. } => {
                let file = Arc::new(File::open(path)?);
                decompress(&mut FileReader { file: Arc::clone(&file), position: 0 }, Some(file))
            }
            Self::Member { archive, index, .. } => decompress(&mut archive.clone().by_index(*index)?, None),
            Self::Pipe(pipe) => decompress(&mut PipeReader { pipe: &mut pipe.lock(), position: 0, pass }, None),
        }
    }

    /// The decompressed bytes as a file, for formats that are not read in order.
    pub fn as_file(&self) -> Result<File> {
        self.read(Pass::Look, &AtomicU64::new(0), |mut bytes, file| match file {
            Some(file) => Ok(file.try_clone()?),
            None => {
                let mut copy = temporary_file()?;
                io::copy(&mut bytes, &mut copy)?;
                Ok(copy)
            }
        })
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::File { stamp: Stamp { size, .. }, .. } | Self::Member { size, .. } => *size,
            Self::Pipe(_) => 0,
        }
    }

    pub fn is_pipe(&self) -> bool {
        matches!(self, Self::Pipe(_))
    }

    pub fn check_unchanged(&self) -> Result<()> {
        if let Self::File { path, stamp, .. } = self {
            ensure!(Stamp::of(path)? == *stamp, "the file changed while it was being loaded");
        }
        Ok(())
    }

    /// Computed on first use, which is at the first commit of a fresh load, when other connections are busy.
    pub fn digest(&self) -> Result<String> {
        match self {
            Self::File { path, digest, .. } => {
                let mut digest = digest.lock();
                let text = digest.take().map_or_else(|| hash_file(path), Ok)?;
                self.check_unchanged()?;
                Ok(digest.insert(text).clone())
            }
            Self::Member { size, checksum, .. } => Ok(format!("{size}:{checksum:08x}")),
            Self::Pipe(_) => Ok(String::new()),
        }
    }
}

fn hash_file(path: &Path) -> io::Result<String> {
    let (mut file, mut hasher, mut buffer) = (File::open(path)?, XxHash3_128::new(), vec![0; BUFFER_BYTES]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(format!("{:032x}", hasher.finish_128())),
            count => hasher.write(&buffer[..count]),
        }
    }
}
