//! A block: a header, and then the payload that it describes. The footer has a copy of each header.

use std::ops::Range;
use std::rc::Rc;

use ao_vector::{Data, Dictionary, Kind, Scalar, Vector};

use crate::codec::Codec;
use crate::encoding::bitmap::{Bitmap, StoredFlags, Window};
use crate::encoding::decimals::Decimals;
use crate::encoding::floats::Floats;
use crate::encoding::fsst::{Search, SymbolTable};
use crate::encoding::ints::Ints;
use crate::encoding::layout::{Layout, Output};
use crate::encoding::numbers::{Numbers, check_codes};
use crate::encoding::runs;
use crate::encoding::strings::Strings;
use crate::encoding::wide::WideDecimals;
use crate::payload::Payload;
use crate::selection::Selection;
use crate::wire::{Put, Wire, damage, ensure};
use crate::{Damage, Probe};

/// Rows are numbered in 16 bits, and strings have one offset more than rows.
pub const MAX_BLOCK_ROWS: usize = 65_535;

/// Only a block of one row holds more than this, before or after encoding.
pub const MAX_SHARED_BLOCK_BYTES: usize = 16 << 20;

/// Which rows the flags before the values are.
pub mod nulls_tag {
    pub const NONE: u8 = 0;
    pub const NULL_ROWS: u8 = 1;
    pub const OTHER_ROWS: u8 = 2;
}

/// How the values are stored.
pub mod values_tag {
    pub const ALL_NULL: u8 = 0;
    pub const NUMBERS: u8 = 1;
    pub const STRINGS: u8 = 2;
    pub const STRING_RUNS: u8 = 3;
    pub const STRING_CODES: u8 = 4;
    pub const WIDE_DECIMALS: u8 = 5;
}

/// The bytes of a block, and how many of them are its header. `compressed` replaces the encoded payload.
pub fn assemble(
    first_row: u32,
    rows: usize,
    encoded: Output,
    compressed: Option<(Codec, Vec<u8>)>,
) -> (Vec<u8>, usize) {
    let (codec, mut block) = compressed.unwrap_or((Codec::None, encoded.payload));
    let mut header = Vec::new();
    header.put(first_row.into());
    header.put_count(rows);
    header.push(codec as u8);
    header.put_count(block.len());
    header.extend(encoded.header);
    block.reserve_exact(header.len());
    block.splice(..0, header.iter().copied());
    block.shrink_to_fit();
    (block, header.len())
}

#[derive(Clone, Copy, Debug)]
struct Nulls {
    flags: StoredFlags,
    are_flagged: bool,
}

#[derive(Clone, Copy, Debug)]
enum Values {
    AllNull,
    Ints(Numbers),
    Floats(Floats),
    Decimals(Decimals),
    WideDecimals(WideDecimals),
    Strings(Strings),
    StringRuns {
        ends: StoredFlags,
        strings: Strings,
    },
    /// Into the column's dictionary.
    StringCodes(Ints),
}

/// Which of its column's tables a block refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needs {
    Nothing,
    Numbers,
    Symbols(usize),
    Dictionary,
}

/// What a block [`Needs`]. One value can be read without the dictionary.
#[derive(Clone, Copy, Default)]
pub struct Tables<'a> {
    pub numbers: &'a [i64],
    pub symbols: Option<&'a SymbolTable>,
    /// For a probe's needle.
    pub search: Option<&'a Search>,
    pub dictionary: Option<&'a Rc<Dictionary>>,
}

/// One row of a block.
pub enum Item<'a> {
    Value(Scalar<'a>),
    /// Not yet checked against the dictionary.
    Code(u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub first_row: u32,
    pub rows: usize,
    pub codec: Codec,
    pub stored_len: usize,
    pub payload_len: usize,
    nulls: Option<Nulls>,
    values: Values,
}

impl Header {
    pub fn parse(bytes: &[u8], kind: Kind) -> Result<Self, Damage> {
        let mut wire = Wire(bytes);
        let (first_row, rows) = (wire.count(u32::MAX as usize)? as u32, wire.count(MAX_BLOCK_ROWS)?);
        let (codec, stored_len) = (Codec::from_tag(wire.byte()?)?, wire.count(i32::MAX as usize)?);
        let layout = &mut Layout { header: wire, payload_len: 0 };
        let nulls = match layout.header.count(nulls_tag::OTHER_ROWS.into())? as u8 {
            nulls_tag::NONE => None,
            tag => Some(Nulls { flags: StoredFlags::parse(layout, rows)?, are_flagged: tag == nulls_tag::NULL_ROWS }),
        };
        let values = match (layout.header.byte()?, kind) {
            (values_tag::ALL_NULL, _) => Values::AllNull,
            (values_tag::NUMBERS, Kind::Int) => Values::Ints(Numbers::parse(layout, rows)?),
            (values_tag::NUMBERS, Kind::Float) => Values::Floats(Floats::parse(layout, rows)?),
            (values_tag::NUMBERS, Kind::Numeric) => Values::Decimals(Decimals::parse(layout, rows)?),
            (values_tag::WIDE_DECIMALS, Kind::Numeric) => Values::WideDecimals(WideDecimals::parse(layout, rows)?),
            (values_tag::STRINGS, Kind::Bytes | Kind::Numeric) => Values::Strings(Strings::parse(layout, rows)?),
            (values_tag::STRING_RUNS, Kind::Bytes | Kind::Numeric) => {
                let ends = StoredFlags::parse(layout, rows)?;
                Values::StringRuns { ends, strings: Strings::parse(layout, ends.count() + 1)? }
            }
            (values_tag::STRING_CODES, Kind::Bytes) => Values::StringCodes(Ints::parse(layout, rows)?),
            _ => return Err(damage("a block's encoding does not suit its column")),
        };
        let header = Self { first_row, rows, codec, stored_len, payload_len: layout.payload_len, nulls, values };
        let may_be_huge = rows == 1 && header.needs() == Needs::Nothing;
        ensure(
            rows > 0
                && layout.header.0.is_empty()
                && (stored_len..=stored_len * codec.greatest_ratio()).contains(&header.payload_len)
                && (may_be_huge || header.payload_len <= MAX_SHARED_BLOCK_BYTES),
            "a block's lengths disagree",
        )?;
        Ok(header)
    }

    #[inline]
    pub fn needs(&self) -> Needs {
        match &self.values {
            Values::Ints(numbers)
            | Values::Floats(Floats { numbers, .. })
            | Values::Decimals(Decimals { units: numbers, .. })
            | Values::WideDecimals(WideDecimals { low: Decimals { units: numbers, .. }, .. })
                if numbers.coded =>
            {
                Needs::Numbers
            }
            Values::Strings(strings) | Values::StringRuns { strings, .. } => {
                strings.symbols.map_or(Needs::Nothing, Needs::Symbols)
            }
            Values::StringCodes(_) => Needs::Dictionary,
            _ => Needs::Nothing,
        }
    }

    pub fn has_null_flags(&self) -> bool {
        self.nulls.is_some()
    }

    pub fn name_encodings(&self, names: &mut Vec<&'static str>) {
        match &self.values {
            Values::AllNull => names.push("null"),
            Values::Ints(numbers) => numbers.name_encodings(names),
            Values::Floats(floats) => floats.name_encodings(names),
            Values::Decimals(decimals) | Values::WideDecimals(WideDecimals { low: decimals, .. }) => {
                names.push("scaled");
                decimals.units.name_encodings(names);
            }
            Values::Strings(strings) => strings.name_encodings(names),
            Values::StringRuns { strings, .. } => {
                names.push("run-length");
                strings.name_encodings(names);
            }
            Values::StringCodes(codes) => {
                names.push("dictionary");
                codes.name_encodings(names);
            }
        }
    }

    /// Where in the payload a row's string would be, if all were of one length.
    pub fn likely_string_offset(&self, row: usize) -> Option<usize> {
        let Values::Strings(strings) = &self.values else { return None };
        Some(strings.bytes()).filter(|bytes| !bytes.is_empty()).map(|bytes| bytes.start + bytes.len() * row / self.rows)
    }

    /// `buffer` holds the value if the payload does not.
    #[inline]
    pub fn get<'a>(
        &self,
        mut payload: Payload<'a, '_>,
        tables: Tables<'_>,
        row: usize,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Item<'a>, Damage> {
        if let Some(nulls) = &self.nulls
            && nulls.flags.locate(&mut payload, row)?.1 == nulls.are_flagged
        {
            return Ok(Item::Value(Scalar::Null));
        }
        Ok(Item::Value(match &self.values {
            Values::Strings(strings) => Scalar::Bytes(strings.get(payload, tables.symbols, row, buffer)?),
            Values::StringRuns { ends, strings } => {
                let (run, _) = ends.locate(&mut payload, row)?;
                Scalar::Bytes(strings.get(payload, tables.symbols, run, buffer)?)
            }
            Values::StringCodes(codes) => return Ok(Item::Code(codes.get(&mut payload, row)? as u32)),
            _ => self.number(&mut payload, tables, row)?,
        }))
    }

    #[inline]
    fn number(&self, payload: &mut Payload, tables: Tables<'_>, row: usize) -> Result<Scalar<'static>, Damage> {
        match &self.values {
            Values::Ints(numbers) => numbers.get(payload, tables.numbers, row).map(Scalar::Int),
            Values::Floats(floats) => floats.get(payload, tables.numbers, row).map(Scalar::Float),
            Values::Decimals(decimals) => decimals.get(payload, tables.numbers, row),
            Values::WideDecimals(decimals) => decimals.get(payload, tables.numbers, row),
            _ => Ok(Scalar::Null),
        }
    }

    fn is_constant_number(&self) -> bool {
        match &self.values {
            Values::Ints(numbers) => numbers.ints.is_constant(),
            Values::Floats(floats) => floats.is_constant(),
            Values::Decimals(decimals) => decimals.is_constant(),
            _ => false,
        }
    }

    pub fn read(&self, payload: &mut Payload, tables: Tables<'_>, rows: &Selection<'_>) -> Result<Vector, Damage> {
        let nulls = self.read_nulls(payload, rows)?;
        if nulls.is_none() && self.is_constant_number() {
            return Ok(Vector::constant(self.number(payload, tables, 0)?, rows.len()));
        }
        let data = match &self.values {
            Values::AllNull => return Ok(Vector::null(rows.len())),
            Values::Ints(numbers) => Data::Int(Rc::new(numbers.read(payload, tables.numbers, rows)?)),
            Values::Floats(floats) => Data::Float(Rc::new(floats.read(payload, tables.numbers, rows)?)),
            Values::Decimals(decimals) => Data::Decimal(decimals.read(payload, tables.numbers, rows)?),
            Values::WideDecimals(decimals) => Data::WideDecimal(decimals.read(payload, tables.numbers, rows)?),
            Values::Strings(strings) => Data::Bytes(strings.read(payload, tables.symbols, rows)?),
            Values::StringRuns { ends, strings } => {
                let data = read_string_runs(ends, strings, payload, tables, rows)?;
                if self.nulls.is_some() { without_placeholders(data, nulls.as_deref()) } else { data }
            }
            Values::StringCodes(codes) => {
                let dictionary = tables.dictionary.ok_or_else(|| damage("a block's dictionary is missing"))?.clone();
                let codes = codes.read(payload, rows)?;
                check_codes(&codes, dictionary.values.len)?;
                Data::Dictionary { codes: Rc::new(codes), dictionary }
            }
        };
        Ok(Vector { len: rows.len(), data, nulls })
    }

    /// Whether `probe` can be answered without decoding.
    pub fn answers(&self, probe: &Probe) -> bool {
        match (probe, &self.values) {
            (Probe::IsNull | Probe::IsNotNull, _) => true,
            (Probe::MayContain(needle), Values::Strings(strings)) => strings.symbols.is_some() && !needle.is_empty(),
            (
                Probe::Between(..) | Probe::DiffersFrom(_),
                Values::Ints(numbers) | Values::Decimals(Decimals { units: numbers, .. }),
            ) => !numbers.coded,
            (Probe::Among(_), Values::Ints(numbers)) => !numbers.coded && numbers.ints.has_runs(),
            _ => false,
        }
    }

    /// Flags the rows that pass a probe that the block answers, unless its numbers are beyond reach.
    pub fn test(
        &self,
        payload: &mut Payload,
        tables: Tables<'_>,
        rows: Range<usize>,
        probe: &Probe,
    ) -> Result<Option<Bitmap>, Damage> {
        let nulls = self.flag_nulls(payload, rows.clone())?;
        let mut flag_numbers = |numbers: &Numbers, scale| {
            let Some((range, is_outside)) = probe.units(scale) else { return Ok(None) };
            let mut flags = numbers.ints.flag(payload, rows.clone(), &range)?;
            if is_outside {
                flags.invert();
            }
            Ok(Some(flags))
        };
        let mut flags = match (probe, &self.values, tables.search) {
            (Probe::IsNull, Values::AllNull, _) => return Ok(Some(Bitmap::uniform(rows.len(), true))),
            (Probe::IsNull, ..) => return Ok(nulls.or_else(|| Some(Bitmap::uniform(rows.len(), false)))),
            (Probe::IsNotNull, values, _) => Some(Bitmap::uniform(rows.len(), !matches!(values, Values::AllNull))),
            (Probe::MayContain(_), Values::Strings(strings), Some(search)) => {
                Some(strings.flag(payload, tables.symbols, rows, search)?)
            }
            (Probe::Among(keys), Values::Ints(numbers), _) => numbers.ints.flag_runs(payload, rows, keys)?,
            (_, Values::Ints(numbers), _) => flag_numbers(numbers, 0)?,
            (_, Values::Decimals(decimals), _) => flag_numbers(&decimals.units, decimals.scale)?,
            _ => None,
        };
        if let (Some(flags), Some(nulls)) = (&mut flags, &nulls) {
            flags.remove(nulls);
        }
        Ok(flags)
    }

    fn flag_nulls(&self, payload: &mut Payload, rows: Range<usize>) -> Result<Option<Bitmap>, Damage> {
        let Some(nulls) = &self.nulls else { return Ok(None) };
        let mut bitmap = nulls.flags.window(payload, rows)?.bitmap;
        if !nulls.are_flagged {
            bitmap.invert();
        }
        Ok(Some(bitmap))
    }

    fn read_nulls(&self, payload: &mut Payload, rows: &Selection<'_>) -> Result<Option<Rc<Vec<bool>>>, Damage> {
        let Some(bitmap) = self.flag_nulls(payload, rows.span.clone())? else { return Ok(None) };
        let nulls = match rows.offsets() {
            Some(offsets) => offsets.map(|row| bitmap.contains(row)).collect(),
            None => bitmap.to_bools(),
        };
        Ok(nulls.contains(&true).then(|| Rc::new(nulls)))
    }
}

/// The runs become the entries of a dictionary, so that work on them is done once.
fn read_string_runs(
    ends: &StoredFlags,
    strings: &Strings,
    payload: &mut Payload,
    tables: Tables<'_>,
    rows: &Selection<'_>,
) -> Result<Data, Damage> {
    let Window { ranks, bitmap } = ends.window(payload, rows.span.clone())?;
    let mut wanted_runs: Vec<u32> = (0..ranks.len() as u32 + 1).collect();
    let mut codes = rows.keep(runs::expand(wanted_runs.clone(), &bitmap));
    let mut last = 0;
    if rows.offsets().is_some() {
        let mut previous = 0;
        for code in &mut codes {
            last += usize::from(*code != previous);
            (wanted_runs[last], previous) = (*code, *code);
            *code = last as u32;
        }
    } else {
        last = codes[codes.len() - 1] as usize;
    }
    let values =
        Data::Bytes(strings.read(payload, tables.symbols, &Selection::picked(ranks.start, &wanted_runs[..=last]))?);
    if last + 1 == codes.len() {
        return Ok(values);
    }
    let dictionary = Dictionary::new(Vector { len: last + 1, data: values, nulls: None });
    Ok(Data::Dictionary { codes: Rc::new(codes), dictionary })
}

/// A run of NULLs is stored as an empty string, which is no value of most types. So entries that no row shows become NULL.
fn without_placeholders(data: Data, nulls: Option<&Vec<bool>>) -> Data {
    let Data::Dictionary { codes, dictionary } = data else { return data };
    let mut is_unused = vec![true; dictionary.values.len];
    for (row, &code) in codes.iter().enumerate() {
        is_unused[code as usize] &= nulls.is_some_and(|nulls| nulls[row]);
    }
    let values = Vector { nulls: Some(Rc::new(is_unused)), ..dictionary.values.clone() };
    Data::Dictionary { codes, dictionary: Dictionary::new(values) }
}
