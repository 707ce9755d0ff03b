//! Chooses how the values of a block are stored, and summarizes them.

use ao_vector::functions::min_max;
use ao_vector::{Kind, kernel, numeric};

use super::pending::Pending;
use crate::block::{MAX_SHARED_BLOCK_BYTES, nulls_tag, values_tag};
use crate::codec::Codec;
use crate::encoding::bitmap::Bitmap;
use crate::encoding::decimals::{self, rescale};
use crate::encoding::dictionary::DictionaryWriter;
use crate::encoding::fsst::FsstWriter;
use crate::encoding::layout::Output;
use crate::encoding::numbers::NumbersWriter;
use crate::encoding::plan::{IntsPlan, fill_nulls};
use crate::encoding::texts::Texts;
use crate::encoding::wide::WidePlan;
use crate::encoding::{Backoff, floats, strings};
use crate::{BlockSummary, Bounds, ColumnSpec, Compression};

/// Strings that average this length are better served by a codec than by FSST. Heap compresses them too.
const LONG_STRING_BYTES: usize = 2048;

/// Under `Auto`, a codec is tried where rows still average this size. Below it, lookups would lose too much.
const BULKY_ROW_BYTES: usize = 48;

/// A block's values, encoded.
pub struct Encoded {
    pub output: Output,
    pub compressed: Option<(Codec, Vec<u8>)>,
}

/// What the blocks of one column share.
pub struct Encoder {
    pub spec: ColumnSpec,
    pub numbers: NumbersWriter,
    pub dictionary: DictionaryWriter,
    pub fsst: FsstWriter,
    dictionary_backoff: Backoff,
    codec_backoff: Backoff,
}

impl Encoder {
    pub fn new(spec: ColumnSpec) -> Self {
        Self {
            spec,
            numbers: NumbersWriter::default(),
            dictionary: DictionaryWriter::default(),
            fsst: FsstWriter::default(),
            dictionary_backoff: Backoff::default(),
            codec_backoff: Backoff::default(),
        }
    }

    pub fn memory(&self) -> usize {
        size_of::<Self>() + self.numbers.memory() + self.dictionary.memory() + self.fsst.memory()
    }

    pub fn encode(&mut self, mut block: Pending, first_row: u32) -> (Encoded, BlockSummary) {
        let (rows, present) = (block.rows(), block.rows() - block.nulls.len());
        let mut summary = BlockSummary {
            rows: first_row..first_row + rows as u32,
            nulls: block.nulls.len() as u32,
            raw_bytes: block.raw_bytes() as u64,
            ..BlockSummary::EMPTY
        };
        let is_long = has_long_strings(&block);
        let mut out = Output::default();
        if present == 0 {
            out.header.extend([nulls_tag::NONE, values_tag::ALL_NULL]);
        } else {
            write_nulls(&block, &mut out);
            if !self.write_numbers(&mut block, &mut summary, &mut out) {
                summary.bounds = self.write_strings(&mut block, is_long, &mut out);
            }
        }
        (self.compress(out, rows, is_long), summary)
    }

    /// The entries of the dictionary as a block, if there are any.
    pub fn encode_dictionary(&mut self) -> Option<(Encoded, usize)> {
        let entries = std::mem::take(&mut self.dictionary).entries;
        let rows = Some(entries.len()).filter(|&rows| rows > 0)?;
        let mut out = Output { header: vec![nulls_tag::NONE, values_tag::STRINGS], payload: Vec::new() };
        self.write_texts(entries, false, &mut out);
        Some((self.compress(out, rows, false), rows))
    }

    /// Declines values that can only be stored as strings.
    fn write_numbers(&mut self, block: &mut Pending, summary: &mut BlockSummary, out: &mut Output) -> bool {
        let scales = match block.kind {
            Kind::Bytes => return false,
            Kind::Numeric => match align_scales(block) {
                None => return self.write_wide(block, summary, out).is_some(),
                scales => scales,
            },
            Kind::Int | Kind::Float => None,
        };
        out.header.push(values_tag::NUMBERS);
        let words = &mut block.words;
        let total = sum(words);
        fill_nulls(words, &block.nulls);
        if block.kind == Kind::Float {
            summary.bounds = Some(float_bounds(words));
            floats::write(words, &mut self.numbers, out);
            return true;
        }
        let (min, max) = min_max(words);
        if let Some((scale, shown)) = scales {
            summary.bounds = Some(Bounds::Decimal { min, max, scale, uniform: shown.is_none() });
            summary.sum = shown.is_none().then_some(total);
            decimals::write(words, scale, shown.as_deref(), &mut self.numbers, out);
        } else {
            (summary.bounds, summary.sum) = (Some(Bounds::Int(min, max)), Some(total));
            self.numbers.write(words, out);
        }
        true
    }

    fn write_wide(&mut self, block: &Pending, summary: &mut BlockSummary, out: &mut Output) -> Option<()> {
        let present = block.present_rows();
        let values = present.iter().map(|&row| Some((row, numeric::of_scalar(block.get(row as usize))?)));
        let plan = WidePlan::new(block.rows(), &values.collect::<Option<Vec<_>>>()?)?;
        summary.bounds = plan.bounds(&present);
        out.header.push(values_tag::WIDE_DECIMALS);
        plan.write(&block.nulls, &mut self.numbers, out);
        Some(())
    }

    fn write_strings(&mut self, block: &mut Pending, is_long: bool, out: &mut Output) -> Option<Bounds> {
        let (mut texts, present) = (block.take_texts(), block.present_rows());
        let is_ordered = block.kind == Kind::Bytes;
        if is_ordered && let Some(mut codes) = self.intern(&texts, &present) {
            fill_nulls(&mut codes, &block.nulls);
            out.header.push(values_tag::STRING_CODES);
            IntsPlan::new(&codes).write(out);
            return self.bounds_of_codes(&codes);
        }
        let extremes = is_ordered.then(|| texts.min_max(present.iter().map(|&row| row as usize))).flatten();
        let bounds = extremes.map(|(min, max)| Bounds::of_bytes(min, max));
        match collapse_runs(&texts) {
            Some((ends, runs)) => {
                out.header.push(values_tag::STRING_RUNS);
                ends.write(out);
                texts = runs;
            }
            None => out.header.push(values_tag::STRINGS),
        }
        self.write_texts(texts, is_long, out);
        bounds
    }

    fn intern(&mut self, texts: &Texts, rows: &[u32]) -> Option<Vec<i64>> {
        if texts.size() > MAX_SHARED_BLOCK_BYTES || !self.dictionary_backoff.is_due() {
            return None;
        }
        let codes = self.dictionary.encode(texts, rows);
        match codes {
            Some(_) => self.dictionary_backoff.succeed(),
            None => self.dictionary_backoff.fail(),
        }
        codes
    }

    fn bounds_of_codes(&self, codes: &[i64]) -> Option<Bounds> {
        let entries = &self.dictionary.entries;
        let (min, max) = if entries.len() > codes.len() {
            entries.min_max(codes.iter().map(|&code| code as usize))?
        } else {
            let mut is_used = vec![false; entries.len()];
            codes.iter().for_each(|&code| is_used[code as usize] = true);
            entries.min_max((0..entries.len()).filter(|&code| is_used[code]))?
        };
        Some(Bounds::of_bytes(min, max))
    }

    fn write_texts(&mut self, texts: Texts, is_long: bool, out: &mut Output) {
        let has_codec = Codec::asked(self.spec.compression, self.spec.level).0 != Codec::None;
        let is_left_to_codec = is_long && (has_codec || self.spec.compression == Compression::Auto);
        let suits_fsst = !is_left_to_codec && texts.size() <= MAX_SHARED_BLOCK_BYTES;
        match suits_fsst.then(|| self.fsst.compress(&texts)).flatten() {
            Some(compressed) => strings::write_compressed(compressed, out),
            None => strings::write_plain(texts, out),
        }
    }

    fn compress(&mut self, output: Output, rows: usize, is_long: bool) -> Encoded {
        let (payload, len) = (&output.payload, output.payload.len());
        let attempt = |codec: Codec, level, most| codec.compress(level, payload, most).map(|bytes| (codec, bytes));
        let mut compressed = None;
        if self.spec.compression != Compression::Auto {
            let (codec, level) = Codec::asked(self.spec.compression, self.spec.level);
            compressed = attempt(codec, level, len * 63 / 64);
        } else if len >= rows * BULKY_ROW_BYTES && (len > MAX_SHARED_BLOCK_BYTES / 16 || self.codec_backoff.is_due()) {
            compressed = if is_long { attempt(Codec::Zstd, 1, len * 7 / 8) } else { attempt(Codec::Lz4, 0, len / 2) };
            match compressed {
                Some(_) => self.codec_backoff.succeed(),
                None => self.codec_backoff.fail(),
            }
        }
        Encoded { output, compressed }
    }
}

pub fn has_long_strings(block: &Pending) -> bool {
    block.string_bytes() >= LONG_STRING_BYTES * (block.rows() - block.nulls.len()).max(1)
}

fn write_nulls(block: &Pending, out: &mut Output) {
    if block.nulls.is_empty() {
        return out.header.push(nulls_tag::NONE);
    }
    let mut flags = Bitmap::of_rows(block.rows(), block.nulls.iter().map(|&row| row as usize));
    if block.nulls.len() * 2 > block.rows() {
        flags.invert();
        out.header.push(nulls_tag::OTHER_ROWS);
    } else {
        out.header.push(nulls_tag::NULL_ROWS);
    }
    flags.write(out);
}

/// Brings numerics to their greatest scale. Returns it, and what each row shows if they differ. Changes nothing if
/// one does not fit.
fn align_scales(block: &mut Pending) -> Option<(u8, Option<Vec<i64>>)> {
    let scale = block.scales.iter().copied().max().filter(|_| !block.has_unscaled())?;
    block.nulls.iter().for_each(|&row| block.scales[row as usize] = scale);
    if block.scales.iter().copied().min() == Some(scale) {
        return Some((scale, None));
    }
    let aligned = block.words.iter().zip(&block.scales).map(|(&units, shown)| rescale(units, scale - shown));
    block.words = aligned.collect::<Option<_>>()?;
    Some((scale, Some(block.scales.iter().map(|&shown| shown.into()).collect())))
}

/// The ends of the runs and one string for each, if that drops a quarter of the bytes.
fn collapse_runs(texts: &Texts) -> Option<(Bitmap, Texts)> {
    let differs = |&row: &usize| texts.head(row) != texts.head(row + 1) || texts.get(row) != texts.get(row + 1);
    if texts.len() > 1024 && (0..texts.len() - 1).step_by(13).all(|row| differs(&row) || texts.get(row).is_empty()) {
        return None;
    }
    let ends = Bitmap::of_rows(texts.len(), (0..texts.len() - 1).filter(differs));
    let last = texts.get(texts.len() - 1);
    let mut size = last.len();
    ends.for_each(|row| size += texts.get(row).len());
    (size + ends.stored_bits() / 4 < texts.size() * 3 / 4).then(|| {
        let mut runs = Texts::default();
        ends.for_each(|row| runs.push(texts.get(row)));
        runs.push(last);
        (ends, runs)
    })
}

kernel! {
    /// Of fewer than 2^31 values, whose halves can therefore be added in 64 bits.
    fn sum(values: &[i64]) -> i128 {
        let (high, low) = values.iter().fold((0, 0), |(high, low), value| (high + (value >> 32), low + (value & 0xffff_ffff)));
        (i128::from(high) << 32) + i128::from(low)
    }

    /// Of the bits of floats.
    fn float_bounds(values: &[i64]) -> Bounds {
        // With the other bits of negative floats flipped, integers are in the same order. Flipping again undoes it.
        let flip = |bits: i64| bits ^ ((bits >> 63) & i64::MAX);
        let key = |&bits: &i64| if f64::from_bits(bits as u64).is_nan() { f64::NAN.to_bits() as i64 & i64::MAX } else { flip(bits) };
        let (min, max) = values.iter().map(key).fold((i64::MAX, i64::MIN), |(min, max), key| (min.min(key), max.max(key)));
        Bounds::Float(f64::from_bits(flip(min) as u64), f64::from_bits(flip(max) as u64))
    }
}
