//! A temporary file for what a batch must keep and memory cannot.

use std::fs::File;
use std::marker::PhantomData;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::source::temporary_file;

/// The file is made when it is first needed.
#[derive(Default)]
pub struct Shelf(Option<(Arc<File>, u64)>);

pub struct Shelved<T> {
    file: Arc<File>,
    offset: u64,
    length: usize,
    content: PhantomData<T>,
}

impl Shelf {
    /// Gives the file and the offset at which the bytes are.
    pub fn append(&mut self, bytes: &[u8]) -> Result<(Arc<File>, u64)> {
        let (file, offset) = match self.0.take() {
            Some(end) => end,
            None => (Arc::new(temporary_file()?), 0),
        };
        file.write_all_at(bytes, offset).context("cannot write a temporary file; TMPDIR sets their place")?;
        self.0 = Some((Arc::clone(&file), offset + bytes.len() as u64));
        Ok((file, offset))
    }

    pub fn put<T: Serialize>(&mut self, value: &T) -> Result<Shelved<T>> {
        let bytes = serde_json::to_vec(value)?;
        let (file, offset) = self.append(&bytes)?;
        Ok(Shelved { file, offset, length: bytes.len(), content: PhantomData })
    }
}

impl<T: DeserializeOwned> Shelved<T> {
    pub fn fetch(&self) -> Result<T> {
        let mut bytes = vec![0; self.length];
        self.file.read_exact_at(&mut bytes, self.offset).context("cannot read a temporary file")?;
        Ok(serde_json::from_slice(&bytes)?)
    }
}
