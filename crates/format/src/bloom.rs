//! A column's Bloom filters: one for each zone of rows, split into buckets.
//!
//! All zones of a column have as many buckets, and the buckets of one number lie together. So one read tells which of
//! the file's zones may hold a value.

use std::ops::Range;

use ao_vector::functions::Order;
use ao_vector::key::KeyKind;
use ao_vector::{Kind, Scalar, numeric, without_padding};
use twox_hash::XxHash64;

use crate::footer::ByteRange;
use crate::wire::ensure;
use crate::{Damage, Source};

const ZONE_ROWS: u32 = 8192;
const BITS_PER_VALUE: usize = 10;

/// A value sets one bit in each word of its bucket.
type Bucket = [u32; 8];

/// The rows of the zone that holds `position`.
pub fn zone_of(position: u32) -> Range<u32> {
    let start = position - position % ZONE_ROWS;
    start..start.saturating_add(ZONE_ROWS)
}

/// The same for values that any [`Sought::kind_of`] counts as equal. `None` for NULL.
#[inline]
fn fingerprint(kind: Kind, value: Scalar<'_>) -> Option<u64> {
    let hash = |bytes: &[u8]| XxHash64::oneshot(0, bytes);
    Some(match value {
        Scalar::Null => return None,
        Scalar::Int(value) => hash(&value.to_le_bytes()),
        Scalar::Float(value) => hash(&Order::float_rank(value).to_le_bytes()),
        Scalar::Bytes(value) if kind == Kind::Bytes => hash(without_padding(value)),
        number => hash(&numeric::unscaled_payload(number)),
    })
}

/// Which of `buckets` a fingerprint belongs to, and its bits there.
#[inline]
fn locate(fingerprint: u64, buckets: usize) -> (usize, Bucket) {
    let bits = fingerprint.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let bucket = ((fingerprint >> 32) * buckets as u64) >> 32;
    (bucket as usize, std::array::from_fn(|word| 1 << (bits >> (24 + 5 * word) & 31)))
}

/// A few values to look for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sought {
    /// Of the columns that can tell.
    pub kind: Kind,
    pub fingerprints: Vec<u64>,
}

impl Sought {
    /// With more values, most zones would seem to hold one.
    pub const MOST: usize = 64;

    /// The kind of the columns whose filters serve an equality.
    pub fn kind_of(equality: &KeyKind) -> Option<Kind> {
        match equality {
            KeyKind::Int => Some(Kind::Int),
            KeyKind::Float => Some(Kind::Float),
            KeyKind::Numeric => Some(Kind::Numeric),
            KeyKind::Bytes | KeyKind::PaddedBytes => Some(Kind::Bytes),
            KeyKind::Foreign(_) => None,
        }
    }

    /// `None` if filters do not serve the equality, or there are too many distinct values.
    pub fn new<'a>(equality: &KeyKind, values: impl IntoIterator<Item = Scalar<'a>>) -> Option<Self> {
        Self { kind: Self::kind_of(equality)?, fingerprints: Vec::new() }.with(values)
    }

    /// `None` if there are now too many distinct values.
    pub fn with<'a>(mut self, values: impl IntoIterator<Item = Scalar<'a>>) -> Option<Self> {
        for fingerprint in values.into_iter().filter_map(|value| fingerprint(self.kind, value)) {
            if !self.fingerprints.contains(&fingerprint) {
                (self.fingerprints.len() < Self::MOST).then(|| self.fingerprints.push(fingerprint))?;
            }
        }
        Some(self)
    }
}

/// The zones of a column that may hold a sought value.
pub struct Zones(Vec<bool>);

impl Zones {
    /// `filters` is the section of a column of `rows`, in a file of `file_len` bytes.
    pub(crate) fn find(
        source: &mut dyn Source,
        (filters, file_len): (ByteRange, u64),
        rows: u32,
        sought: &Sought,
    ) -> Result<Self, Damage> {
        let mut zones = vec![false; rows.div_ceil(ZONE_ROWS) as usize];
        let len = (zones.len() * size_of::<Bucket>()) as u32;
        ensure(filters.len > 0 && filters.len.is_multiple_of(len), "a Bloom filter does not fit its column's rows")?;
        for &fingerprint in &sought.fingerprints {
            let (bucket, bits) = locate(fingerprint, (filters.len / len) as usize);
            let start = filters.start.saturating_add(bucket as u64 * u64::from(len));
            let buckets = ByteRange { start, len }.read(source, file_len)?;
            for (may_hold, words) in zones.iter_mut().zip(buckets.as_chunks().0.chunks(bits.len())) {
                *may_hold |= words.iter().zip(bits).all(|(word, bit)| u32::from_le_bytes(*word) & bit != 0);
            }
        }
        Ok(Self(zones))
    }

    pub fn any(&self) -> bool {
        self.0.contains(&true)
    }

    /// Whether the zone of `position` is one of them.
    pub fn include(&self, position: u32) -> bool {
        self.0[(position / ZONE_ROWS) as usize]
    }
}

/// Collects a column's fingerprints, until it is known how many buckets its fullest zone needs.
#[derive(Default)]
pub struct BloomWriter {
    /// The distinct ones of each zone.
    zones: Vec<Vec<u64>>,
    open_zone: Vec<u64>,
    rows: u32,
}

impl BloomWriter {
    #[inline]
    pub fn push(&mut self, kind: Kind, value: Scalar<'_>) {
        self.open_zone.extend(fingerprint(kind, value));
        self.rows += 1;
        if self.rows.is_multiple_of(ZONE_ROWS) {
            self.close_zone();
        }
    }

    fn close_zone(&mut self) {
        self.open_zone.sort_unstable();
        self.open_zone.dedup();
        self.zones.push(self.open_zone.clone());
        self.open_zone.clear();
    }

    pub fn memory(&self) -> usize {
        self.zones.iter().chain([&self.open_zone]).map(|zone| size_of::<u64>() * zone.capacity()).sum()
    }

    /// The column's section, unless all its values are NULL.
    pub fn finish(mut self) -> Option<Vec<u8>> {
        if !self.rows.is_multiple_of(ZONE_ROWS) {
            self.close_zone();
        }
        let fullest = self.zones.iter().map(Vec::len).max().filter(|&values| values > 0)?;
        let buckets = (fullest * BITS_PER_VALUE).div_ceil(8 * size_of::<Bucket>());
        let mut filters = vec![Bucket::default(); buckets * self.zones.len()];
        for (zone, fingerprints) in self.zones.iter().enumerate() {
            for (bucket, bits) in fingerprints.iter().map(|&fingerprint| locate(fingerprint, buckets)) {
                let words = &mut filters[bucket * self.zones.len() + zone];
                words.iter_mut().zip(bits).for_each(|(word, bit)| *word |= bit);
            }
        }
        Some(filters.as_flattened().iter().flat_map(|word| word.to_le_bytes()).collect())
    }
}
