//! The options' names and values, and how one set of them overrides another.

use std::ffi::{CStr, CString};
use std::ops::RangeInclusive;
use std::ptr::null_mut;

use ao_format::{ColumnSpec, Compression, Orientation};
use ao_vector::Kind;
use pgrx::{PgSqlErrorCode, pg_sys};

use super::sort_key::SortKey;
use crate::pg::Error;

const CODECS: [(&str, Compression); 6] = [
    ("auto", Compression::Auto),
    ("none", Compression::None),
    ("zlib", Compression::Zlib),
    ("zstd", Compression::Zstd),
    ("lz4", Compression::Lz4),
    ("rle_type", Compression::RleType),
];
const ORIENTATIONS: [(&str, Orientation); 2] = [("row", Orientation::Row), ("column", Orientation::Column)];
const HIGHEST_LEVEL: u8 = 19;
const BLOCK_UNIT: i32 = 8192;
const BLOCK_BYTES: RangeInclusive<i32> = BLOCK_UNIT..=2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name {
    AppendOptimized,
    Orientation,
    CompressType,
    CompressLevel,
    BlockSize,
    Checksum,
    Decoded,
    Bloom,
    SortKey,
}

impl Name {
    pub const ALL: [Name; 9] = [
        Self::AppendOptimized,
        Self::Orientation,
        Self::CompressType,
        Self::CompressLevel,
        Self::BlockSize,
        Self::Checksum,
        Self::Decoded,
        Self::Bloom,
        Self::SortKey,
    ];

    pub fn parse(text: &[u8]) -> Option<Name> {
        if text == b"appendonly" {
            return Some(Self::AppendOptimized);
        }
        Self::ALL.into_iter().find(|name| name.text().as_bytes() == text)
    }

    pub fn text(self) -> &'static str {
        match self {
            Self::AppendOptimized => "appendoptimized",
            Self::Orientation => "orientation",
            Self::CompressType => "compresstype",
            Self::CompressLevel => "compresslevel",
            Self::BlockSize => "blocksize",
            Self::Checksum => "checksum",
            Self::Decoded => "decoded",
            Self::Bloom => "bloom",
            Self::SortKey => "sortkey",
        }
    }

    pub fn chooses_method(self) -> bool {
        matches!(self, Self::AppendOptimized | Self::Orientation)
    }

    pub fn applies_to_columns(self) -> bool {
        matches!(self, Self::CompressType | Self::CompressLevel | Self::BlockSize | Self::Bloom)
    }

    fn valid_values(self) -> String {
        match self {
            Self::AppendOptimized | Self::Checksum | Self::Decoded | Self::Bloom => "true and false".to_owned(),
            Self::Orientation => list(&ORIENTATIONS),
            Self::CompressType => list(&CODECS),
            Self::CompressLevel => format!("0 to {HIGHEST_LEVEL}"),
            Self::BlockSize => format!("the multiples of {BLOCK_UNIT} up to {}", BLOCK_BYTES.end()),
            Self::SortKey => SortKey::SYNTAX.to_owned(),
        }
    }
}

/// Why options were refused.
pub struct Invalid {
    pub message: String,
    pub detail: String,
}

impl Invalid {
    pub fn raise(self) -> ! {
        Error::new(PgSqlErrorCode::ERRCODE_INVALID_PARAMETER_VALUE, self.message).detail(self.detail).raise()
    }
}

/// `None` means not given. Only a partitioned table stores the first two: they name the method of its new partitions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub append_optimized: Option<bool>,
    pub orientation: Option<Orientation>,
    pub compression: Option<Compression>,
    pub level: Option<u8>,
    pub block_bytes: Option<u32>,
    pub checksum: Option<bool>,
    pub decoded: Option<bool>,
    pub bloom: Option<bool>,
    pub sort_key: Option<SortKey>,
}

impl Options {
    pub fn parse(given: impl IntoIterator<Item = (Name, CString)>) -> Result<Options, Invalid> {
        let mut options = Options::default();
        for (name, value) in given {
            if options.value(name).is_some() {
                let message = format!("parameter \"{}\" specified more than once", name.text());
                return Err(Invalid { message, detail: "Each option takes one value.".to_owned() });
            }
            options.set(name, &value).ok_or_else(|| Invalid {
                message: format!("invalid value for option \"{}\": \"{}\"", name.text(), value.to_string_lossy()),
                detail: format!("Valid values are {}.", name.valid_values()),
            })?;
        }
        options.check_level().map(|()| options)
    }

    /// `None` if the value is not valid.
    pub(super) fn set(&mut self, name: Name, value: &CStr) -> Option<()> {
        match name {
            Name::AppendOptimized => self.append_optimized = Some(boolean(value)?),
            Name::Orientation => self.orientation = Some(keyword(&ORIENTATIONS, value)?),
            Name::CompressType => self.compression = Some(keyword(&CODECS, value)?),
            Name::CompressLevel => self.level = Some(integer(value, 0, 0..=HIGHEST_LEVEL.into())? as u8),
            Name::BlockSize => {
                let bytes = integer(value, pg_sys::GUC_UNIT_BYTE, BLOCK_BYTES).filter(|bytes| bytes % BLOCK_UNIT == 0);
                self.block_bytes = Some(bytes? as u32);
            }
            Name::Checksum => self.checksum = Some(boolean(value)?),
            Name::Decoded => self.decoded = Some(boolean(value)?),
            Name::Bloom => self.bloom = Some(boolean(value)?),
            Name::SortKey => self.sort_key = Some(SortKey::parse(value)?),
        }
        Some(())
    }

    pub fn reset(&mut self, name: Name) {
        match name {
            Name::AppendOptimized => self.append_optimized = None,
            Name::Orientation => self.orientation = None,
            Name::CompressType => self.compression = None,
            Name::CompressLevel => self.level = None,
            Name::BlockSize => self.block_bytes = None,
            Name::Checksum => self.checksum = None,
            Name::Decoded => self.decoded = None,
            Name::Bloom => self.bloom = None,
            Name::SortKey => self.sort_key = None,
        }
    }

    /// The value as it is stored and shown.
    pub fn value(&self, name: Name) -> Option<CString> {
        let text = match name {
            Name::SortKey => return self.sort_key.as_ref().map(SortKey::text),
            Name::AppendOptimized => self.append_optimized.map(|value| value.to_string()),
            Name::Orientation => self.orientation.map(|value| spelling(&ORIENTATIONS, value).to_owned()),
            Name::CompressType => self.compression.map(|value| spelling(&CODECS, value).to_owned()),
            Name::CompressLevel => self.level.map(|value| value.to_string()),
            Name::BlockSize => self.block_bytes.map(|value| value.to_string()),
            Name::Checksum => self.checksum.map(|value| value.to_string()),
            Name::Decoded => self.decoded.map(|value| value.to_string()),
            Name::Bloom => self.bloom.map(|value| value.to_string()),
        };
        CString::new(text?).ok()
    }

    pub fn is_empty(&self) -> bool {
        *self == Options::default()
    }

    /// These options, and those of `base` that they leave open. A level belongs to its codec and goes with it.
    pub fn over(self, base: &Options) -> Options {
        let keeps_codec = self.compression.is_none() || self.compression == base.compression;
        Options {
            append_optimized: self.append_optimized.or(base.append_optimized),
            orientation: self.orientation.or(base.orientation),
            compression: self.compression.or(base.compression),
            level: self.level.or(base.level.filter(|_| keeps_codec)),
            block_bytes: self.block_bytes.or(base.block_bytes),
            checksum: self.checksum.or(base.checksum),
            decoded: self.decoded.or(base.decoded),
            bloom: self.bloom.or(base.bloom),
            sort_key: self.sort_key.or_else(|| base.sort_key.clone()),
        }
    }

    pub fn without_method(&self) -> Options {
        Options { append_optimized: None, orientation: None, ..self.clone() }
    }

    /// The access method that these options name, if they name one.
    pub fn method(&self) -> Option<&'static CStr> {
        let ours = super::method_name(self.orientation.unwrap_or(Orientation::Row));
        self.append_optimized.map(|is_ours| if is_ours { ours } else { c"heap" })
    }

    pub fn check_level(&self) -> Result<(), Invalid> {
        let codec = self.compression.unwrap_or_default();
        let highest = highest_level(codec);
        match self.level {
            Some(level) if level > highest => Err(Invalid {
                message: format!("compresslevel {level} is out of range for compresstype {}", spelling(&CODECS, codec)),
                detail: format!("Valid values are 0 to {highest}."),
            }),
            _ => Ok(()),
        }
    }

    pub(super) fn column_spec(&self, kind: Kind) -> ColumnSpec {
        let compression = self.compression.unwrap_or_default();
        // A column's level may have been set under a codec that its table no longer has.
        let level = self.level.unwrap_or(0).min(highest_level(compression));
        ColumnSpec { compression, level, block_bytes: self.block_bytes, ..ColumnSpec::new(kind) }
    }
}

fn highest_level(codec: Compression) -> u8 {
    match codec {
        Compression::Auto | Compression::Zstd => HIGHEST_LEVEL,
        Compression::Zlib => 9,
        Compression::RleType => 6,
        Compression::Lz4 => 1,
        Compression::None => 0,
    }
}

fn keyword<T: Copy>(choices: &[(&str, T)], text: &CStr) -> Option<T> {
    choices.iter().find(|(word, _)| word.as_bytes().eq_ignore_ascii_case(text.to_bytes())).map(|&(_, value)| value)
}

fn spelling<T: PartialEq>(choices: &[(&'static str, T)], value: T) -> &'static str {
    choices.iter().find(|(_, choice)| *choice == value).expect("every value has a name").0
}

fn list<T>(choices: &[(&str, T)]) -> String {
    let words: Vec<&str> = choices.iter().map(|&(word, _)| word).collect();
    let (last, others) = words.split_last().expect("there are choices");
    format!("{} and {last}", others.join(", "))
}

fn boolean(text: &CStr) -> Option<bool> {
    let mut value = false;
    // SAFETY: both pointers outlive the call.
    unsafe { pg_sys::parse_bool(text.as_ptr(), &mut value) }.then_some(value)
}

fn integer(text: &CStr, unit: u32, range: RangeInclusive<i32>) -> Option<i32> {
    let mut value = 0;
    // SAFETY: both pointers outlive the call, and the hint is optional.
    let parsed = unsafe { pg_sys::parse_int(text.as_ptr(), &mut value, unit as i32, null_mut()) };
    (parsed && range.contains(&value)).then_some(value)
}
