//! The general codecs that go on top of a block's encodings.

use std::alloc::{Layout, handle_alloc_error};
use std::cell::RefCell;
use std::io::Write;

use zstd::zstd_safe::{self, CCtx, DCtx};

use crate::payload::PADDING;
use crate::wire::{damage, ensure};
use crate::{Compression, Damage};

/// A compression context larger than this is not kept for the next block.
const KEPT_CONTEXT_BYTES: usize = 8 << 20;

thread_local! {
    static COMPRESSOR: RefCell<Option<CCtx<'static>>> = const { RefCell::new(None) };
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(allocated(DCtx::try_create()));
}

/// Zstd allocates its own contexts. If it cannot, that ends as any other failed allocation does.
fn allocated<T>(context: Option<T>) -> T {
    context.unwrap_or_else(|| handle_alloc_error(Layout::new::<T>()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    None = 0,
    Zlib = 1,
    Zstd = 2,
    Lz4 = 3,
}

impl Codec {
    pub fn from_tag(tag: u8) -> Result<Self, Damage> {
        let codec = [Self::None, Self::Zlib, Self::Zstd, Self::Lz4].get(usize::from(tag)).copied();
        codec.ok_or_else(|| damage("a block has an unknown codec"))
    }

    /// The codec and level that the options ask for. `Auto` asks for none: it decides block by block.
    pub fn asked(compression: Compression, level: u8) -> (Self, u8) {
        match (compression, level) {
            (Compression::Auto | Compression::None, _) | (Compression::RleType, 0 | 1) => (Self::None, 0),
            (Compression::Zlib, 0) | (Compression::RleType, 2) => (Self::Zlib, 1),
            (Compression::RleType, 3) => (Self::Zlib, 5),
            (Compression::RleType, 4) => (Self::Zlib, 9),
            (Compression::RleType, 5) => (Self::Zstd, 1),
            (Compression::Zstd, 0) | (Compression::RleType, _) => (Self::Zstd, 3),
            (Compression::Zlib, _) => (Self::Zlib, level.min(9)),
            (Compression::Zstd, _) => (Self::Zstd, level),
            (Compression::Lz4, _) => (Self::Lz4, 0),
        }
    }

    pub fn name(self) -> &'static str {
        ["none", "zlib", "zstd", "lz4"][self as usize]
    }

    /// No stream of this codec expands by more.
    pub fn greatest_ratio(self) -> usize {
        [1, 1032, 1 << 15, 255][self as usize]
    }

    /// The compressed form of `bytes`, if it takes at most `most` bytes.
    pub fn compress(self, level: u8, bytes: &[u8], most: usize) -> Option<Vec<u8>> {
        let mut compressed = match self {
            Self::None => return None,
            Self::Zlib => {
                let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::new(level.into()));
                encoder.write_all(bytes).ok()?;
                encoder.finish().ok()?
            }
            Self::Zstd => {
                let mut context = COMPRESSOR.take().unwrap_or_else(|| allocated(CCtx::try_create()));
                let mut compressed = Vec::with_capacity(zstd_safe::compress_bound(bytes.len()));
                context.compress(&mut compressed, bytes, level.into()).ok()?;
                COMPRESSOR.set((context.sizeof() <= KEPT_CONTEXT_BYTES).then_some(context));
                compressed
            }
            Self::Lz4 => lz4_flex::block::compress(bytes),
        };
        (compressed.len() <= most).then(|| {
            compressed.shrink_to_fit();
            compressed
        })
    }

    /// The `len` bytes that were compressed, with room for padding after them.
    pub fn decompress(self, compressed: &[u8], len: usize) -> Result<Vec<u8>, Damage> {
        let mut bytes = Vec::with_capacity(len + PADDING);
        let complete = match self {
            Self::None => false,
            Self::Zlib => flate2::Decompress::new(true)
                .decompress_vec(compressed, &mut bytes, flate2::FlushDecompress::Finish)
                .is_ok_and(|status| status == flate2::Status::StreamEnd),
            Self::Zstd => DECOMPRESSOR.with_borrow_mut(|context| context.decompress(&mut bytes, compressed).is_ok()),
            Self::Lz4 => {
                bytes.resize(len, 0);
                lz4_flex::block::decompress_into(compressed, &mut bytes).is_ok_and(|written| written == len)
            }
        };
        ensure(complete && bytes.len() == len, "a block does not decompress")?;
        Ok(bytes)
    }
}
